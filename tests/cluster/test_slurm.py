"""Studies on a real two-node Slurm, with CPU OpenCL behind its fake GPUs."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kernelsweep.core.files import SHIPPED_DIRECTORY
from support.cli_process import (
    find_processes,
    read_measurement_times,
    read_result_rows,
    wait_until,
    write_study,
)

pytestmark = [pytest.mark.slow, pytest.mark.slurm]

SCRIPT = Path(__file__).parents[2] / ".ci/slurm"
# The plugin waits 10 s longer after each poll, which would be most of these tests' time.
FAST_POLLING_SCRIPT = """\
import asyncio, sys
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
RemoteExecutor.sleep = lambda self: asyncio.sleep(0.5)
from {}.cli import main
main()
"""


class SlurmCluster:
    def __init__(self, directory, cluster):
        self.directory, self.log = directory, directory / "output.log"
        self.environment = json.loads(cluster.stdout.readline())
        namespaces = {"net": "net", "uts": "uts", "mount": "mnt", "pid": "pid_for_children"}
        self.enter = ["nsenter", f"--wd={directory}"]
        self.enter += [f"--{kind}=/proc/{cluster.pid}/ns/{name}" for kind, name in namespaces.items()]

    def run_command(self, *command):
        return subprocess.check_output([*self.enter, *command], env=self.environment, text=True).strip()

    def start(self, program, *arguments):
        with self.log.open("a") as log:
            command = [*self.enter, sys.executable, "-c", FAST_POLLING_SCRIPT.format(program), *arguments]
            return subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def assert_succeeds(self, run):
        assert run.wait(300) == 0, self.log.read_text()

    def list_jobs(self, field):
        listing = self.run_command("squeue", "--noheader", "--states=all", f"--format=%i {field}")
        return dict(line.partition(" ")[::2] for line in listing.splitlines())

    def find_processes(self, job):
        return find_processes(str(self.directory / "slurm"), f"SLURM_JOB_ID={job}\0")

    def wait_until_blocked(self, factor, count, run):
        """Wait until `count` jobs are blocked in the variant `factor`, and return the node of each job."""
        wait_until(lambda: len(read_start_markers(self.directory, factor)) >= count or run.poll() is not None)
        assert run.poll() is None, self.log.read_text()
        return read_start_markers(self.directory, factor)


def read_start_markers(directory, factor):
    texts = {path.name.rpartition("-")[2]: path.read_text() for path in directory.glob(f"at-{factor}-*")}
    return {job: host for job, host in texts.items() if host}


def get_command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    except OSError:
        return ""


def has_signal_handler(pid, signal_number):
    mask = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return bool(int(mask, 16) >> (signal_number - 1) & 1)


@pytest.fixture
def slurm(tmp_path):
    pytest.importorskip("snakemake_executor_plugin_slurm", reason="needs the `slurm` extra")
    report = "import json, os; print(json.dumps(dict(os.environ)), flush=True); open(0).read()"
    command = [SCRIPT, "run", tmp_path / "slurm", sys.executable, "-c", report]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as cluster:
        if not cluster.stdout.peek():
            pytest.skip(cluster.stderr.read().decode().strip())
        yield SlurmCluster(tmp_path, cluster)


def test_two_models_complete_after_a_cancelled_job_and_a_failed_node(slurm, tmp_path):
    devices = [{"partition": "gpu", "gpu_model": model, "device": "cpu"} for model in ("a100", "v100")]
    write_study(tmp_path, [1, 2, 3], devices=devices, baseline={"defines": {"FACTOR": 1}})
    output_directory, command = (
        tmp_path / "$out put",
        ("kernelsweep", "run", "study.yaml", "--out", "$out put"),
    )
    (hold := tmp_path / "hold-3").touch()
    run = slurm.start(*command)
    job_on = {host: job for job, host in slurm.wait_until_blocked(3, 2, run).items()}
    before = read_measurement_times(output_directory)
    assert (job_on.keys(), len(before)) == ({"n1", "n2"}, 4)

    # Slurm starts a failed node's job again under the same id, so the id alone does not tell old from new.
    initial_pids = {job: set(slurm.find_processes(job)) for job in job_on.values()}
    # Snakemake's SIGTERM handler deadlocks only now and then, so look for the handler itself.
    snakemakes = [
        pid for pids in initial_pids.values() for pid in pids if "-m snakemake" in get_command_line(pid)
    ]
    assert [has_signal_handler(pid, signal.SIGTERM) for pid in snakemakes] == [False] * 4
    slurm.run_command("scancel", job_on["n2"])
    slurm.run_command("scontrol", "update", "nodename=n1", "state=down", "reason=test")
    wait_until(
        lambda: not any(pids.intersection(slurm.find_processes(job)) for job, pids in initial_pids.items())
    )
    hold.unlink()
    slurm.assert_succeeds(run)

    rows = read_result_rows(output_directory)
    assert before.items() <= read_measurement_times(output_directory).items()
    assert [(row["device"].rpartition(" ")[2], row["FACTOR"]) for row in rows] == [
        (model, factor) for model in ("[a100]", "[v100]") for factor in (1, 2, 3)
    ]
    assert [row["id"] in before for row in rows] == [True, True, False] * 2
    assert all(row["status"] == "ok" and row["speedup"] for row in rows)
    # The last a100 variant moved to n2, and its baseline was measured there too.
    assert rows[1]["device_uuid"] != rows[2]["device_uuid"]
    assert rows[1]["baseline_id"] != rows[2]["baseline_id"]

    jobs = slurm.list_jobs("%T").keys()
    slurm.assert_succeeds(slurm.start(*command))
    assert (slurm.list_jobs("%T").keys(), read_result_rows(output_directory)) == (jobs, rows)


def test_submission_error_is_shown(slurm, tmp_path):
    write_study(tmp_path, [1], devices=[{"partition": "nowhere"}])
    assert slurm.start("kernelsweep", "run", "study.yaml").wait(300) == 1
    assert "invalid partition" in slurm.log.read_text()


def test_plain_snakemake_resumes_after_its_own_kill_and_notices_a_restarted_node(slurm, tmp_path):
    write_study(tmp_path, [1, 2], devices=[{"gpu_model": "v100"}])
    output_directory, command = tmp_path / "results/study", ["snakemake", "--configfile", "study.yaml"]
    command += [
        "--snakefile",
        SHIPPED_DIRECTORY / "Snakefile",
        "--profile",
        SHIPPED_DIRECTORY / "profiles/slurm",
    ]
    (hold := tmp_path / "hold-2").touch()
    run = slurm.start(*command)
    (orphan,) = slurm.wait_until_blocked(2, 1, run)
    before = read_measurement_times(output_directory)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert slurm.find_processes(orphan)

    run = slurm.start(*command)
    wait_until(lambda: not slurm.find_processes(orphan))
    hold.unlink()
    slurm.assert_succeeds(run)
    assert [row["id"] in before for row in read_result_rows(output_directory)] == [True, False]
    assert before.items() <= read_measurement_times(output_directory).items()

    slurm.run_command("kill", (tmp_path / "slurm/n2.pid").read_text().strip())
    slurm.run_command("start-node", "n2")
    slurm.log.write_text("")
    slurm.assert_succeeds(slurm.start(*command, "--dry-run"))
    assert "rule shard" in slurm.log.read_text()
