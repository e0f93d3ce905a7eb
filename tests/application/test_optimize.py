"""`optimize` on a program whose rounding errors compound, end to end."""

import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

import kernelsweep
from kernelsweep.application.optimization import runner, search, timing
from kernelsweep.application.optimization.terminal import print_optimization_result
from kernelsweep.application.substitution import read_manifest
from kernelsweep.core.errors import InputError, KernelsweepError
from kernelsweep.core.row import complete_row
from kernelsweep.tuning.evaluator import CandidateEvaluator
from support.page_checks import assert_page_is_legible
from support.programs import build_c_program, select_cpu_runtime

pytestmark = pytest.mark.slow
MAX_ERROR = 2e-3
SIMULATED_TIMES = {"original": 1.0, "fp16-storage": 0.8, "fp16": 0.9, "fp16-packed": 0.5}


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("orbit")
    with pytest.MonkeyPatch.context() as monkeypatch:
        select_cpu_runtime(monkeypatch, directory)
        yield build_c_program("orbit", directory)


@pytest.fixture(scope="module")
def result(command, tmp_path_factory):
    """The objective `time`, with real errors, and with the times of a device on which packing gains."""

    def simulate_rows(evaluator, candidates):
        return [
            complete_row(
                {
                    "status": "ok",
                    "checked_error": 1e-4,
                    "time_s": SIMULATED_TIMES[candidate.precision.name]
                    - 0.1 * (candidate.precision.get_option("pack") == 8),
                }
            )
            for candidate in candidates
        ]

    def simulate_times(run, kernels):
        summary = summarize_run(run, kernels)
        times = {name: 0.4 if count else 1.0 for name, count in summary.substituted_counts.items()}
        return replace(summary, kernel_times_s=times, conversion_time_s=0.01 * (min(times.values()) < 1))

    summarize_run = runner.summarize_run
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(CandidateEvaluator, "measure_candidates", simulate_rows)
        monkeypatch.setattr(runner, "summarize_run", simulate_times)
        monkeypatch.setattr(timing, "MIN_PAIR_COUNT", 1)
        monkeypatch.setattr(search, "MAX_VALIDATION_RUNS", 5)
        directory = tmp_path_factory.mktemp("it's optimized")
        return kernelsweep.optimize(command, MAX_ERROR, directory, precisions=["fp16", "fp16-packed"])


def test_state_whose_error_compounds_is_widened(result):
    assert result.trials[0].error > MAX_ERROR
    assert result.trials[0].worst_read == "shade.shades"
    assert 0 < result.error <= MAX_ERROR
    types = {buffer.name.partition(".")[2]: buffer.type_after for buffer in result.buffers}
    assert types == {"points": "fp32", "weights": "fp16", "shades": "fp16"}


def test_fastest_variant_is_chosen_and_conversions_are_counted(result):
    shade = next(kernel for kernel in result.kernels if kernel.name == "shade")
    assert (shade.precision, shade.pack, shade.substituted_launch_count) == ("fp16-packed", 8, 200)
    kernel_time_s = sum(kernel.time_after_s for kernel in result.kernels)
    assert result.device_time.after_s == pytest.approx(kernel_time_s + 0.01)
    assert result.device_time.verdict == "faster"


def test_exec_runs_the_table_that_was_validated(result, command, tmp_path):
    with (tmp_path / "stdout").open("wb") as stdout:
        run = kernelsweep.exec(result.directory, command, stdout=stdout)
    assert (run.return_code, list(run.describe_problems())) == (0, [])
    validated = next(trial for trial in result.trials if trial.error == result.error)
    logs = result.directory / "logs"
    assert (tmp_path / "stdout").read_bytes() == (logs / validated.log / "stdout").read_bytes()
    actual, expected = np.loadtxt(tmp_path / "stdout"), np.loadtxt(logs / "01-original" / "stdout")
    assert 0 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 2 * MAX_ERROR


def test_page_opens_with_the_whole_program(result, browser):
    browser.open(result.directory / "report.html")
    assert browser.get_texts(".answer") == [result.answer]
    assert browser.get_texts(".command") == [result.exec_command]
    assert {*(kernel.name for kernel in result.kernels), "(conversions)"} == set(browser.get_texts(".ytick"))
    assert "shade.weights" in browser.get_texts("#opening td")
    assert "changes.patch" in browser.get_texts(".links a")
    assert_page_is_legible(browser)


def test_last_run_is_the_original(result):
    logs = sorted(path.name for path in (result.directory / "logs").iterdir())
    assert len(logs) == result.run_count
    assert logs[-1].endswith("original")


def test_patch_applies_to_the_captured_sources(result, tmp_path):
    program = shutil.which("patch") or pytest.skip("no patch")
    shutil.copytree(result.directory / "capture" / "sources", tmp_path / "capture" / "sources")
    subprocess.run([program, "-p1", "-d", tmp_path, "-i", result.directory / "changes.patch"], check=True)
    assert "kp_size" in (tmp_path / "patched" / "shade" / "program_1.cl").read_text()
    host_changes = (result.directory / "host-changes.txt").read_text()
    assert "shade: build it from patched/shade/program_1.cl" in host_changes
    assert "shade.weights: fp32 is now fp16" in host_changes
    assert "points: fp32" not in host_changes


def test_json_and_terminal_show_the_result(result):
    summary = json.loads((result.directory / "optimization.json").read_text())
    assert (summary["error"], summary["device_time"]["speedup"]) == (result.error, result.speedup)
    print_optimization_result(result, Console(file=(text := io.StringIO()), width=200))
    assert summary["answer"] in text.getvalue()
    assert summary["exec_command"] in text.getvalue()


def test_failing_rerun_leaves_no_earlier_result(result, tmp_path):
    directory = shutil.copytree(result.directory, tmp_path / "copy")
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(KernelsweepError, match="status 3"):
        kernelsweep.optimize(["sh", "-c", "exit 3"], MAX_ERROR, directory)
    with pytest.raises(InputError):
        read_manifest(directory / "table")
    files = {path.name for path in directory.rglob("[!.]*") if path.is_file()}
    assert files == {"notes.txt", "stdout", "stderr", "lock"}
