"""Kernels that a comparison of norms alone would pass."""

import numpy as np
import pytest

import kernelsweep
from kernelsweep.results.reader import read_results
from support.kernel_factory import IN, OUT, write_kernel

pytestmark = pytest.mark.slow

STATE = {"shape": "n", "uniform": [10, 100]}
VELOCITY = {"shape": "n", "uniform": [-1, 1]}
ZEROS = {"shape": "n", "constant": 0}
ARGMAX = (
    "int best = 8 * i;\n"
    "for (int j = 8 * i + 1; j < 8 * i + 8; j++) if (x[j] COMPARE x[best]) best = j;\n"
    "where[i] = best;"
)


def get_statuses(rows):
    return [row["status"] for row in rows]


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize("target", ["x", "y"])
def test_a_lost_update_is_wrong_and_its_cause_is_named(sweep, target, has_reference):
    args = {"x": STATE, "v": VELOCITY, "y": ZEROS}
    args[target] = args[target] | {"output": True}
    original, wide, narrow = sweep(
        "@float* x, @const float* v, @float* y",
        f"{target}[i] = x[i] + 0.001f * v[i];",
        ("original", "fp64", "fp16-naive"),
        args=args,
        reference={target: "x + 0.001 * v"} if has_reference else {},
    )
    assert get_statuses([original, wide, narrow]) == ["ok", "ok", "wrong"]
    assert wide["update_error"] < 1e-9 < original["update_error"] < 0.01
    assert narrow["rel_error"] < narrow["tolerance"]
    assert narrow["checked_error"] == narrow["update_error"] == pytest.approx(1, abs=0.01)
    assert f"`k.{target}`" in narrow["message"].partition("caused by narrowing")[2]
    assert "k.v" not in narrow["message"]


def test_a_wrong_update_fails_in_the_original_too(sweep):
    rows = sweep(
        "@float* x, @const float* v",
        "x[i] += STEP * v[i];",
        defines={"STEP": ["0.001f", "0.002f"]},
        args={"x": STATE | {"output": True}, "v": VELOCITY},
        reference={"x": "x + 0.001 * v"},
    )
    assert get_statuses(rows) == ["ok", "wrong"]
    assert rows[1]["rel_error"] < rows[1]["tolerance"]


@pytest.mark.parametrize("body", ["y[i] = x[i];", "y[i] = i % 64 ? x[i] : 3 * x[i];"])
def test_a_copy_or_a_sparse_update_passes_in_16_bits(sweep, body):
    rows = sweep("@float* y, @const float* x", body, ("original", "fp16-naive"), args={"y": OUT, "x": IN})
    assert get_statuses(rows) == ["ok", "ok"]


def test_indices_are_judged_by_the_share_that_differ(sweep):
    rows = sweep(
        "@int* where, @const float* x",
        ARGMAX,
        params={"n": 2**15},
        defines={"COMPARE": [">", "<"]},
        args={"where": OUT, "x": {"shape": ["n", 8], "normal": [300, 0.05]}},
        reference={"where": "argmax(x, axis=1) + 8 * arange(n)"},
    )
    assert [(row["status"], row["mismatch_fraction"]) for row in rows] == [("ok", 0), ("wrong", 1)]
    assert rows[1]["rel_error"] < rows[1]["tolerance"]
    assert "32,768 of 32,768 values differ" in rows[1]["message"]


def test_labels_that_rounding_decides_may_match_either_fp64_or_the_original(sweep):
    rows = sweep(
        "@int* label, @const float* x",
        "label[i] = (x[i] + 4096) - 4096 > x[i];",
        ("original", "fp64"),
        args={"label": ZEROS | {"output": True, "constant": 7}, "x": IN},
    )
    assert [row["mismatch_fraction"] for row in rows] == [0, 0]
    assert rows[0]["output_hash"] != rows[1]["output_hash"]


def test_losing_every_label_of_a_sparse_mask_is_wrong(sweep):
    (row,) = sweep(
        "@int* mask", "mask[i] = 0;", args={"mask": OUT}, reference={"mask": "arange(n) == 5"}, tolerance=0.02
    )
    assert (row["status"], row["mismatch_fraction"]) == ("wrong", 1 / 1024)


def test_pixels_keep_the_norm_even_where_one_equals_the_poison(sweep):
    rows = sweep(
        "@unsigned char* pixel, @const float* x",
        "pixel[i] = (unsigned char)(x[i] * 8 + 153);",
        ("original", "fp16-naive"),
        args={"pixel": OUT, "x": IN},
    )
    assert [(row["status"], row["mismatch_fraction"]) for row in rows] == [("ok", None)] * 2
    assert rows[1]["max_abs_error"] == 1


@pytest.mark.parametrize(
    ("declaration", "expected"), [(ZEROS, "wrong"), ({"shape": "n", "scratch": True}, "ok")]
)
def test_every_written_buffer_is_checked_unless_it_is_scratch(sweep, declaration, expected):
    rows = sweep(
        "@float* y, @float* z, @float* x",
        "y[i] = 2 * x[i]; z[i] = x[i] - 100;",
        ("original", "fp64", "fp16-naive"),
        args={"y": OUT, "z": declaration, "x": {"shape": "n", "uniform": [100, 100.1]}},
        reference={"y": "2 * x"},
    )
    assert get_statuses(rows) == ["ok", "ok", expected]
    assert ("buffer 'z'" in (rows[2]["message"] or "")) == (expected == "wrong")


def test_a_buffer_that_only_the_variant_writes_is_checked(sweep):
    rows = sweep(
        "@float* y, @int* flag, @const float* x",
        "y[i] = x[i]; float big = x[i] * 60000; if (big * 0.5f > 60000) flag[i] = 1;",
        ("original", "fp16-naive"),
        args={"y": OUT, "flag": ZEROS, "x": IN},
        reference={"y": "x"},
    )
    assert get_statuses(rows) == ["ok", "wrong"]
    assert "buffer 'flag'" in rows[1]["message"]


@pytest.mark.parametrize(
    ("body", "output"), [("y[i] = x[i] > 9 ? x[i] : 0;", OUT), ("if (x[i] > 9) y[i] = 0;", IN | OUT)]
)
def test_outputs_that_are_zero_or_unchanged_are_unverified(sweep, body, output):
    rows = sweep("@float* y, @const float* x", body, ("original", "fp16"), args={"y": output, "x": IN})
    assert [(row["status"], row["time_s"]) for row in rows] == [("unverified", None)] * 2


@pytest.mark.parametrize("precisions", [("original", "fp16"), ("fp16",)])
def test_a_narrow_variant_does_not_pass_where_its_original_is_wrong(sweep, precisions):
    rows = sweep(
        "@float* y, @const float* x",
        "if (i > 0) y[i] = 3 * x[i];",
        precisions,
        params={"n": 2**14},
        args={"y": ZEROS | OUT, "x": IN},
        reference={"y": "3 * x"},
    )
    assert get_statuses(rows) == ["wrong"] * len(precisions)
    assert rows[-1]["tolerance"] == 1e-4 < rows[-1]["rel_error"] < 2e-2


def test_a_variant_is_measured_although_its_original_crashes(sweep, device):
    if device.kind == "gpu":
        pytest.skip("a fault would end the context of the other tests")
    (row,) = sweep(
        "@float* y, @const float* x",
        "y[i + (x[i] + 1e-10f == x[i] ? 1L << 40 : 0)] = 3 * x[i];",
        ("fp64",),
        args={"y": OUT, "x": IN},
        reference={"y": "3 * x"},
    )
    assert row["status"] == "ok"


def test_verify_replaces_the_comparison(sweep, tmp_path):
    (tmp_path / "k").mkdir()
    (tmp_path / "k/check.py").write_text(
        "import numpy as np\n"
        "def compare_sorted(outputs, references):\n"
        "    return np.abs(np.sort(outputs['y']) - np.sort(references['y'])).max()\n"
    )
    rows = sweep(
        "@float* y, @const float* x",
        "y[i] = x[1023 - i] + OFFSET;",
        defines={"OFFSET": [0, 2]},
        args={"y": OUT, "x": IN},
        reference={"y": "x"},
        verify="check.py:compare_sorted",
    )
    assert get_statuses(rows) == ["ok", "wrong"]
    assert [row["checked_error"] for row in rows] == pytest.approx([0, 2], abs=1e-6)
    assert rows[0]["repeat_error"] == 0


def test_save_outputs_writes_each_buffer_in_its_own_type(tmp_path):
    kernel_directory = write_kernel(
        tmp_path / "k",
        "@float2* y, @int* count",
        "y[i] = (float2)(0.25f, 0.5f) * (i % 8); count[i] = i;",
        args={"y": OUT, "count": ZEROS},
    )
    study = {"kernels": [str(kernel_directory)], "precisions": ["original", "fp16-naive"], "devices": ["cpu"]}
    kernelsweep.run(study | {"save_outputs": True}, out=tmp_path / "out")
    rows = read_results(tmp_path / "out").rows
    for row, dtype in zip(rows, (np.float32, np.float16), strict=True):
        y, count = (np.load(tmp_path / "out" / name) for name in row["output_files"])
        assert y.dtype == dtype
        np.testing.assert_array_equal(y, np.outer(np.arange(1024) % 8, [0.25, 0.5]))
        np.testing.assert_array_equal(count, np.arange(1024))


def test_an_index_that_its_floating_type_rounds_is_a_mismatch(sweep):
    rows = sweep(
        "@float* where, @const float* x",
        "int best = x[2 * i] < x[2 * i + 1] - 9 ? 2 * i : 2 * i + 1; where[i] = best + 4096;",
        ("original", "fp16-naive"),
        args={"where": OUT, "x": IN | {"shape": "2 * n"}},
    )
    assert [(row["status"], row["mismatch_fraction"]) for row in rows] == [("ok", 0), ("wrong", 1)]
