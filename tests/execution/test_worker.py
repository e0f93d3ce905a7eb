import math

import numpy as np
import pytest

from support.kernel_factory import IN, OUT

pytestmark = pytest.mark.slow


def test_each_fault_has_a_specific_message(sweep):
    faults = {
        "": None,
        "if (i == 7) b[i] = NAN;": "output 'b': 1 of 1,024 values are NaN",
        "if (i >= 512) return;": "512 of 1,024 values were not written",
        "if (i == 0) b[1024] = x[1024];": "past the end of buffer 'b'",
        "if (i == 0) a[-1] += 1;": "before the start of buffer 'a'",
        "v = 0;": "rel_error 1 is over",
        "if (i == 9) v = INFINITY;": "1 of 1,024 values are NaN or infinite",
    }
    cases = "".join(
        f"#if FAULT == {index}\n{code}\n#endif\n" for index, code in enumerate(faults) if index != 1
    )
    body = f"float v = x[i];\n{cases}a[i] = v; b[i] = 2 * v;\n#if FAULT == 1\n{list(faults)[1]}\n#endif"
    rows = sweep(
        "@float* a, @float* b, @const float* x",
        body,
        defines={"FAULT": list(range(len(faults)))},
        args={"a": OUT, "b": OUT, "x": IN},
        reference={"a": "x", "b": "2 * x"},
    )
    assert rows[0]["status"] == "ok"
    assert rows[0]["time_low_s"] <= rows[0]["time_s"] <= rows[0]["time_high_s"]
    for row, cause in list(zip(rows, faults.values(), strict=True))[1:]:
        assert (row["status"], row["time_s"]) == ("wrong", None)
        assert cause in row["message"]
    assert rows[1]["rel_error"] == math.inf


@pytest.mark.parametrize(("kind", "write"), [("float", "i"), ("int", "i"), ("unsigned char", "165")])
def test_unwritten_outputs_are_wrong_when_the_kernel_is_its_own_reference(sweep, kind, write):
    rows = sweep(
        f"@{kind}* y", f"if (i < LIMIT) y[i] = {write};", defines={"LIMIT": [1024, 512]}, args={"y": OUT}
    )
    assert [row["status"] for row in rows] == ["ok", "wrong"]
    assert "512 of 1,024" in rows[1]["message"]


def test_nan_is_wrong_unless_a_stated_reference_has_it(sweep):
    kernel = ("@float* y, @const float* x", "y[i] = sqrt(x[i] - 1.5f);")
    (unstated,) = sweep(*kernel, args={"y": OUT, "x": IN})
    (stated,) = sweep(*kernel, args={"y": OUT, "x": IN}, reference={"y": "sqrt(x - 1.5)"})
    assert (unstated["status"], unstated["rel_error"]) == ("wrong", math.inf)
    assert stated["status"] == "ok"


def test_a_kernel_in_place_starts_every_run_from_its_inputs(sweep):
    # From anything but the inputs, this would run until the timeout.
    body = "while (x[i] > 2.5f) y[i]++;\nx[i] += 2;"
    args = {"x": IN | {"output": True}, "y": {"shape": "n", "constant": 0}}
    parameters = "@volatile float* x, @volatile int* y"
    (row,) = sweep(parameters, body, args=args, reference={"x": "x + 2"}, settings={"timeout": 20})
    assert row["status"] == "ok"
    assert len(row["samples_s"]) >= 7


@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
def test_error_metrics_equal_those_worked_out_on_the_host(sweep, tmp_path, scale):
    generator = np.random.default_rng(5)
    expected = np.r_[0, np.inf, -np.inf, generator.normal(size=1021)] * scale
    actual = expected * (1 + generator.normal(size=1024) * 1e-13)
    (tmp_path / "k").mkdir()
    np.save(tmp_path / "k/got.npy", actual)
    np.save(tmp_path / "k/want.npy", expected)
    args = {"y": OUT, "got": {"shape": "n", "file": "got.npy"}, "want": {"shape": "n", "file": "want.npy"}}
    parameters = "@double* y, @const double* got, @const double* want"
    (row,) = sweep(parameters, "y[i] = got[i];", args=args, reference={"y": "want"})
    error = np.abs(actual[3:] - expected[3:])
    assert row["status"] == "ok"
    assert row["rel_error"] == pytest.approx(
        np.linalg.norm(error / scale) / np.linalg.norm(expected[3:] / scale), rel=1e-9, abs=0
    )
    assert row["max_abs_error"] == error.max()
    assert row["max_ulp"] == (error / np.spacing(np.abs(expected[3:]))).max()
    assert sum(row["ulp_histogram"]) == 1024


def test_a_reference_of_zeros_allows_only_zeros(sweep):
    rows = sweep(
        "@float* y", "y[i] = Y;", defines={"Y": ["0", "1e-9f"]}, args={"y": OUT}, reference={"y": "0"}
    )
    assert [(row["status"], row["rel_error"]) for row in rows] == [("ok", 0), ("wrong", math.inf)]


def test_integers_are_exact_past_53_bits(sweep):
    args = {"y": OUT, "x": {"shape": "n", "integers": ["2**60", "2**61"]}}
    rows = sweep(
        "@long* y, @const long* x",
        "y[i] = x[i] + (i == 3) * D;",
        defines={"D": [0, 1]},
        args=args,
        reference={"y": "x"},
    )
    assert [(row["status"], row["max_abs_error"]) for row in rows] == [("ok", 0), ("wrong", 1)]


def test_one_garbage_value_in_a_large_output_is_wrong(sweep):
    (row,) = sweep(
        "@float* y", "y[i] = i == 5 ? 1.05f : 1;", params={"n": 2**20}, args={"y": OUT}, reference={"y": "1"}
    )
    assert row["rel_error"] < row["tolerance"]
    assert (row["status"], "one value is off" in row["message"]) == ("wrong", True)


def test_structs_and_vectors_reach_the_kernel_as_laid_out(sweep):
    head = "typedef struct { char tag; float mass; short id; } Body;"
    fields = {"tag": {"integers": [0, 9]}, "mass": {"uniform": [1, 2]}, "id": {"integers": [-99, 99]}}
    args = {"y": OUT, "c": 3, "v": [1, 2, 3, 4], "b": {"shape": "n", "fields": fields}}
    body = "y[i] = b[i]; y[i].mass *= (c == 3 && v.x == 1 && v.w == 4) ? 1 : NAN;"
    rows = sweep(
        "@Body* y, char c, float4 v, @const Body* b", body, ("original", "fp64"), head=head, args=args
    )
    assert [(row["status"], row["message"]) for row in rows] == [("ok", None)] * 2


def test_the_cache_setting_is_recorded(sweep):
    for cache in ("hot", "cold"):
        (row,) = sweep("@float* y", "y[i] = i;", args={"y": OUT}, settings={"cache": cache})
        assert (row["status"], row["cache"]) == ("ok", cache)
        assert row["peak_bandwidth"] > 0


def test_an_overrun_of_one_byte_is_seen_at_any_length(sweep):
    body = "if (i < n + OVER) y[i] = 1;"
    config = {"params": {"n": [61, 62, 63]}, "defines": {"OVER": [0, 1]}, "reference": {"y": "1"}}
    rows = sweep("@char* y, int n", body, args={"y": OUT}, **config)
    assert {(row["OVER"], row["status"]) for row in rows} == {(0, "ok"), (1, "wrong")}
