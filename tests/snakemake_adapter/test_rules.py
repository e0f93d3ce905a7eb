"""The job graph of a study with hundreds of variants. They differ in a size, so few are compiled."""

import json
import os
import re
import signal
from contextlib import suppress

import pytest

from kernelsweep.core.files import SHIPPED_DIRECTORY
from support.cli_process import (
    CliProcess,
    find_processes,
    read_measurement_times,
    read_result_rows,
    wait_until,
)
from support.kernel_factory import OUT, write_kernel

pytestmark = pytest.mark.slow
VARIANT_COUNT = 400


@pytest.fixture
def study(tmp_path):
    axes = {"params": {"n": list(range(1, VARIANT_COUNT // 2 + 1))}, "defines": {"FAULT": [0, 1]}}
    body = "#if FAULT\n#error as planned\n#endif\ny[i] = 1;"
    write_kernel(tmp_path / "k", "@float* y", body, "cuda", args={"y": OUT}, **axes)
    (tmp_path / "study.yaml").write_text(json.dumps({"kernels": ["./k"], "devices": ["sm_90"]}))
    return tmp_path / "study.yaml"


def run_snakemake(study, *arguments):
    fixed = ("--snakefile", SHIPPED_DIRECTORY / "Snakefile", "--cores", "2", "--configfile", study)
    process = CliProcess(study.parent, "snakemake", *arguments, *fixed, "--config", "out=out")
    return process.assert_success().output_text


def count_measure_jobs(output_text):
    return int(re.search(r"^measure +(\d+)", output_text, re.MULTILINE)[1])


def test_each_pending_variant_is_one_job_that_writes_its_file_and_log(tmp_path, study):
    output_directory = tmp_path / "out"
    dry_run_text = run_snakemake(study, "--dry-run")
    assert count_measure_jobs(dry_run_text) == VARIANT_COUNT

    target = re.search(r"out/variants/(\w+)\.parquet", dry_run_text)
    assert count_measure_jobs(run_snakemake(study, target[0])) == 1
    assert list(read_measurement_times(output_directory)) == [target[1]]

    assert count_measure_jobs(run_snakemake(study)) == VARIANT_COUNT - 1
    rows = read_result_rows(output_directory)
    assert {path.stem for path in output_directory.glob("variants/*")} == {row["id"] for row in rows}
    assert [row["status"] for row in rows] == ["compiled", "compile_error"] * (VARIANT_COUNT // 2)
    for row in rows[1::2]:
        assert "as planned" in (output_directory / f"logs/variants/{row['id']}.log").read_text()
    assert count_measure_jobs(run_snakemake(study, "--dry-run", "--forceall")) == VARIANT_COUNT

    # One result file is deleted. Another is measured again by name, which runs no aggregation.
    deleted, forced = (f"out/variants/{row['id']}.parquet" for row in (rows[0], rows[200]))
    (tmp_path / deleted).unlink()
    assert count_measure_jobs(run_snakemake(study)) == 1
    run_snakemake(study, forced, "--force")
    run_snakemake(study)
    new_rows = read_result_rows(output_directory)
    assert [index for index, row in enumerate(new_rows) if row != rows[index]] == [0, 200]
    assert "Nothing to be done" in run_snakemake(study)


@pytest.mark.parametrize(
    ("signal_number", "command"), [(signal.SIGINT, "snakemake"), (signal.SIGKILL, "kernelsweep")]
)
def test_signal_with_many_pending_jobs_loses_no_row(tmp_path, study, signal_number, command):
    run = CliProcess.start_study(study, output_directory := tmp_path / "out", command)
    wait_until(lambda: next(output_directory.glob("variants/*.parquet"), None))
    run.send(signal_number)
    assert run.wait() != 0
    assert "Error in rule" not in run.output_text
    before = read_measurement_times(output_directory)
    CliProcess.start_study(study, output_directory).assert_success()
    after = {row["id"]: row["measured_at"] for row in read_result_rows(output_directory)}
    assert len(after) == VARIANT_COUNT
    assert before
    assert before.items() <= after.items()


def test_sigterm_to_every_process_leaves_no_temporary_files(tmp_path, study, monkeypatch):
    (temporary_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    run = CliProcess.start_study(study, output_directory := tmp_path / "out")
    wait_until(lambda: next(output_directory.glob("variants/*.parquet"), None))
    assert list(temporary_directory.glob("kernelsweep-*"))
    for pid in find_processes(run.mark):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    run.send(signal.SIGTERM)
    run.wait()
    assert not list(temporary_directory.glob("kernelsweep-*"))
