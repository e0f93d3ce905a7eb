import subprocess
import sys

import pytest

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.results.reader import read_results
from support.kernel_factory import OUT, write_kernel

pytestmark = pytest.mark.slow


def run_command(directory, *arguments, module="kernelsweep"):
    return subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=directory, capture_output=True, text=True, timeout=500
    )


def test_the_default_study_is_ok_throughout_from_any_directory(tmp_path):
    process = run_command(tmp_path, "run")
    assert process.returncode == 0, process.stderr
    assert str(tmp_path / "results/default/report.html") in process.stdout
    rows = read_results(tmp_path / "results/default").rows
    assert len({row["kernel"] for row in rows}) == 7
    assert [(row["kernel"], row["precision"], row["message"]) for row in rows if row["status"] != "ok"] == []
    assert len(list(tmp_path.glob("results/default/variants/*.parquet"))) == len(rows)
    on_cpu = [row for row in rows if row["device_kind"] == "cpu" and row["precision"] == "fp16"]
    assert not any(row["indicative"] for row in on_cpu)
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_exit_codes(tmp_path):
    write_kernel(tmp_path / "broken", "@float* y", "y[i] = nonsense;", args={"y": OUT})
    for _ in range(2):
        assert run_command(tmp_path, "run", "broken", "--devices", "cpu").returncode == 1
    assert read_results(tmp_path / "results/broken").rows[0]["status"] == "compile_error"
    for arguments, cause in [(["absent.yaml"], "absent.yaml"), (["broken", "--devices", "gpsu"], "'gpus'")]:
        process = run_command(tmp_path, "run", *arguments)
        assert (process.returncode, cause in process.stderr, "Traceback" in process.stderr) == (
            2,
            True,
            False,
        )


def test_plain_snakemake_lints_dry_runs_runs_and_reports(tmp_path):
    (tmp_path / "s.yaml").write_text("kernels: [axpy]\nprecisions: [fp16]\ndevices: [sm_90]\n")

    def run_snakemake(*arguments):
        fixed = ["-s", SHIPPED_DIRECTORY / "Snakefile", "--configfile", "s.yaml", "--cores", "all"]
        process = run_command(tmp_path, *fixed, *arguments, module="snakemake")
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    run_snakemake("--lint")
    assert "rule measure" in run_snakemake("--dry-run")
    assert not (tmp_path / "results").exists()
    run_snakemake()
    (row,) = read_results(tmp_path / "results/s").rows
    assert (row["status"], row["isa"], bool(row["baseline_id"])) == ("compiled", "sass", True)
    assert "Nothing to be done" in run_snakemake()
    assert run_command(tmp_path, "run", "s.yaml", "--", "--report", "all.html").returncode == 0
    assert "report.html" in (tmp_path / "all.html").read_text()


def test_devices_lists_available_devices_and_reasons_for_missing_ones(tmp_path, cpu):
    stdout_text = run_command(tmp_path, "devices").stdout
    assert all(word in stdout_text for word in ("opencl:", "sm_90", "gfx900", "cuda:"))
    assert cpu.name.split()[0] in stdout_text
