"""The rules as a module of another workflow, which has none of our profiles."""

import signal

import pytest

from support.cli_process import CliProcess, read_measurement_times, read_result_rows, wait_until, write_study

pytestmark = pytest.mark.slow

SNAKEFILE = """\
from kernelsweep.core.files import SHIPPED


module sweep:
    snakefile:
        str(SHIPPED / "Snakefile")
    config:
        {"study": "study.yaml", "out": "swept"}


use rule * from sweep as sweep_*


rule copy:
    default_target: True
    input:
        "swept/report.md",
    output:
        "copy.md",
    shell:
        "cp {input} {output}"
"""


def start_blocked_run(directory):
    write_study(directory, [1])
    (directory / "Snakefile").write_text(SNAKEFILE)
    (directory / "hold-1").touch()
    run = CliProcess(directory, "snakemake", "--cores", "2")
    wait_until(lambda: list(directory.glob("at-1-*")) or not run.process.is_alive())
    assert run.process.is_alive(), run.output_text
    return run


def test_ctrl_c_does_not_wait_for_the_variant_in_flight(tmp_path):
    run = start_blocked_run(tmp_path)
    run.send(signal.SIGINT)
    assert run.wait() == 1
    assert not read_measurement_times(tmp_path / "swept")


def test_another_workflow_builds_on_the_results(tmp_path):
    run = start_blocked_run(tmp_path)
    assert CliProcess.start_study(tmp_path / "study.yaml", tmp_path / "swept").wait() == 2, run.output_text
    (tmp_path / "hold-1").unlink()
    run.assert_success()
    assert [row["status"] for row in read_result_rows(tmp_path / "swept")] == ["ok"]
    assert "scale" in (tmp_path / "copy.md").read_text()
    measured = read_measurement_times(tmp_path / "swept")
    assert (
        "Nothing to be done" in CliProcess(tmp_path, "snakemake", "--cores", "2").assert_success().output_text
    )
    assert read_measurement_times(tmp_path / "swept") == measured
