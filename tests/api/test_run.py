import json
import subprocess
import sys

import numpy as np
import pytest

import kernelsweep
from kernelsweep.core.errors import InputError
from kernelsweep.results.reader import read_results
from support.kernel_factory import IN, OUT, write_kernel

pytestmark = pytest.mark.slow


def read_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*.parquet")} | {
        name: (directory / name).stat().st_mtime_ns for name in ("report.html", "report.md", "dataset.nc")
    }


def test_an_edit_reruns_the_affected_variants_and_only_them(tmp_path):
    plain = {
        "parameters": "@float* y, @const float* x",
        "body": "y[i] = 2 * x[i];",
        "args": {"y": OUT, "x": IN},
    }
    for name in ("source", "untouched"):
        write_kernel(tmp_path / name, **plain)
    write_kernel(tmp_path / "header", **plain, head='#include "h.h"')
    (tmp_path / "header/h.h").write_text("")
    write_kernel(tmp_path / "data", **plain | {"args": {"y": OUT, "x": {"shape": "n", "file": "x.npy"}}})
    np.save(tmp_path / "data/x.npy", np.ones(1024))
    out = tmp_path / "résultats {1} *"

    def run_study(option="-DA=1", kernels=("source", "untouched", "header", "data")):
        flags = ["default", {"name": "own", "opencl": [option]}]
        study = {"kernels": [str(tmp_path / name) for name in kernels], "flags": flags, "devices": "cpu"}
        kernelsweep.run(study, out)
        return {(row["kernel"], row["flags"]): row["measured_at"] for row in read_results(out).rows}

    def find_remeasured(before, after):
        return {key for key in after if after[key] != before[key]}

    first, mtimes = run_study(), read_mtimes(out)
    assert (run_study(), read_mtimes(out)) == (first, mtimes)

    write_kernel(tmp_path / "source", **plain | {"body": "y[i] = 3 * x[i];"})
    (tmp_path / "header/h.h").write_text("#define UNUSED 1\n")
    np.save(tmp_path / "data/x.npy", np.zeros(1024))
    second = run_study()
    assert find_remeasured(first, second) == {key for key in first if key[0] != "untouched"}
    assert find_remeasured(second, run_study("-DA=2")) == {key for key in first if key[1] == "own"}

    # Every variant file exists already, but the aggregated files must follow the study.
    assert run_study(kernels=["data"]) == {key: second[key] for key in second if key[0] == "data"}
    assert "untouched" not in (out / "report.md").read_text()
    assert run_study() == second
    assert set(kernelsweep.load(out)["kernel"].values) == {"source", "untouched", "header", "data"}


def test_the_fastest_variant_is_never_best_when_it_returns_zeros(tmp_path):
    body = "float v = 0;\n#if !ZERO\nfor (int t = 0; t < 999; t++) v = v / 2 + x[i] / 2;\n#endif\ny[i] = v;"
    config = {"defines": {"ZERO": [0, 1]}, "args": {"y": OUT, "x": IN}, "reference": {"y": "x"}}
    directory = write_kernel(tmp_path / "k", "@float* y, @const float* x", body, **config)
    kernelsweep.run({"kernels": str(directory)}, tmp_path / "out", devices=["cpu"])
    correct, zeros = read_results(tmp_path / "out").rows
    assert (correct["status"], zeros["status"], zeros["speedup"], zeros["verdict"]) == (
        "ok",
        "wrong",
        None,
        None,
    )
    assert "ZERO=0" in (tmp_path / "out/report.md").read_text().split("## Why")[0]


def test_a_mismatch_with_the_signature_is_reported_before_anything_runs(tmp_path):
    write_kernel(tmp_path / "bad", "@float* y, float gain", "y[i] = gain;", args={"y": OUT})
    with pytest.raises(InputError, match="gain"):
        kernelsweep.run({"kernels": ["axpy", str(tmp_path / "bad")], "devices": "cpu"}, tmp_path / "out")
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_script_needs_no_main_guard_and_a_failing_reference_becomes_rows(tmp_path):
    write_kernel(tmp_path / "k", "@float* y", "y[i] = 1;", args={"y": OUT}, reference={"y": "r.py:r"})
    (tmp_path / "k/r.py").write_text("def r(n):\n    raise ValueError('no answer')\n")
    (tmp_path / "script.py").write_text(
        f"import kernelsweep\nprint('once')\nprint(kernelsweep.run({json.dumps('./k')})['message'].values)\n"
    )
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert process.stdout.count("once") == 1
    assert process.returncode == 0, process.stderr
    assert "r.py:2: ValueError: no answer" in process.stdout


def test_a_directory_with_a_user_written_report_is_rejected(tmp_path):
    (tmp_path / "report.md").write_text("my thesis")
    with pytest.raises(InputError, match=r"report\.md is not from a run"):
        kernelsweep.run({"kernels": "axpy", "devices": "cpu"}, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my thesis"]
