import pytest

from support.kernel_factory import OUT, measure_kernel, write_kernel

pytestmark = pytest.mark.slow

PARAMETERS = "@const float *x, @float *y"
NEAR_THRESHOLD = {"shape": "n", "uniform": [100.299, 100.301]}


def test_floating_mask_may_flip_against_the_fp64_reference(tmp_path, device):
    body = "y[i] = x[i] > 100.3f ? 1.0f : 0.0f;"
    kernel_directory = write_kernel(
        tmp_path, PARAMETERS, body, device.language, args={"x": NEAR_THRESHOLD, "y": OUT}
    )
    (row,) = measure_kernel(kernel_directory, device)
    assert (row["status"], row["mismatch_fraction"]) == ("ok", 0)


def test_data_that_is_zeroed_in_place_keeps_the_norm(tmp_path, device):
    args = {"y": OUT | {"uniform": [-1, 1]}}
    kernel_directory = write_kernel(
        tmp_path, "@float *y", "if (y[i] < 0) y[i] = 0;", device.language, args=args
    )
    (row,) = measure_kernel(kernel_directory, device)
    assert (row["status"], row.get("mismatch_fraction")) == ("ok", None)
