"""The plan uses the change that the probe's run made to each buffer."""

import pytest

from support.kernel_factory import OUT, measure_kernel, write_kernel

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("noise", "storage"), [(0.002, "float32"), (0.9, "float16")])
def test_neighbour_average_keeps_only_a_smooth_field(tmp_path, device, noise, storage):
    args = {"x": {"shape": "n", "uniform": [1 - noise, 1 + noise]}, "y": OUT}
    write_kernel(
        tmp_path, "@float* x, @float* y", "y[i] = (x[i ^ 1] + x[i ^ 2]) / 2;", device.language, args=args
    )
    (row,) = measure_kernel(tmp_path, device, ["fp16"])
    assert (row["status"], row["storage"]) == ("ok", storage)


def test_heavy_tailed_update_is_judged_by_its_norm(tmp_path, device):
    args = {
        "v": {"shape": "n", "expr": "where(i == 0, 0.1, uniform(-0.002, 0.002))"},
        "x": {"shape": "n", "uniform": [1, 2], "output": True},
    }
    write_kernel(tmp_path, "@float* v, @float* x", "x[i] += v[i];", device.language, args=args)
    (row,) = measure_kernel(tmp_path, device, ["fp16"])
    assert (row["status"], row["storage"]) == ("ok", "float16")
    assert row["plan"][0].startswith("k.x stays fp32: changes by")
