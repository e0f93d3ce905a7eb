"""Runs the command line in a subprocess, which a test can block at a variant or send a signal."""

import json
import multiprocessing
import os
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from kernelsweep.core.errors import InputError
from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.results.parquet import read_rows

# Forking from a process that has imported the libraries saves most of a short run's time.
FORKS = multiprocessing.get_context("forkserver")
WRITERS = ("analysis.dataset", "analysis.speedup", "report.html", "report.markdown", "report.terminal")
FORKS.set_forkserver_preload(
    ["pytest", "pandas", "snakemake.cli", "snakemake.workflow", "kernelsweep.api.run", "kernelsweep.cli"]
    + [f"kernelsweep.{name}" for name in WRITERS]
)

SOURCE = """\
kernel void scale(int n, global const float *x, global float *y)
{
    int i = get_global_id(0);
    if (i < n) y[i] = FACTOR * x[i];
}
"""
# A test holds a variant in flight by making the file hold-FACTOR beside the study.
REFERENCE = """\
import os, platform, time
from pathlib import Path

def scaled(x, FACTOR):
    gates = Path({gates!r})
    (gates / f"at-{{FACTOR}}-{{os.environ.get('SLURM_JOB_ID', os.getpid())}}").write_text(platform.node())
    while (gates / f"hold-{{FACTOR}}").exists():
        time.sleep(0.05)
    return FACTOR * x
"""


def write_study(directory, factors, **study):
    """One variant for each factor and precision, in that order."""
    kernel = directory / "scale"
    kernel.mkdir(parents=True, exist_ok=True)
    (kernel / "scale.cl").write_text(SOURCE)
    (kernel / "reference.py").write_text(REFERENCE.format(gates=str(directory)))
    config = {
        "source": "scale.cl",
        "params": {"n": 256},
        "defines": {"FACTOR": list(factors)},
        "args": {"x": {"shape": "n", "uniform": [1, 2]}, "y": {"shape": "n", "output": True}},
        "launch": {"global": "n", "local": 64},
        "reference": {"y": "reference.py:scaled"},
    }
    (kernel / "kernel.yaml").write_text(json.dumps(config))
    (directory / "study.yaml").write_text(
        json.dumps({"kernels": ["./scale"], "devices": ["cpu"], "timeout": 300} | study)
    )
    return directory / "study.yaml"


def wait_until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not hold within the timeout"
        time.sleep(0.01)
    return result


def read_measurement_times(out):
    """Return `measured_at` by variant id. Raises if a result file is incomplete."""
    times = {}
    for subdirectory in (".work/ready", "variants", "baselines"):  # a running job moves files in this order
        for path in out.glob(f"{subdirectory}/*.parquet"):
            try:
                times |= {row["id"]: row["measured_at"] for row in read_rows(path) if not row["transient"]}
            except InputError:
                if path.exists():
                    raise
    return times


def read_result_rows(out):
    return read_rows(out / "results.parquet")


def find_processes(*markers):
    """Return the ids of the processes whose environment contains every marker."""
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            environment = os.fsdecode(path.read_bytes())
            if all(marker in environment for marker in markers):
                process_ids.append(int(path.parent.name))
    return process_ids


def _main(arguments, directory, environment, log):
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = arguments
    if arguments[0] == "snakemake":
        from snakemake.cli import main
    else:
        from kernelsweep.cli import main
    main()


class CliProcess:
    def __init__(self, directory, *arguments):
        """Runs in one `directory` share a device lock; other runs do not wait for them."""
        self.mark = uuid.uuid4().hex
        self.log = directory / f"{self.mark}.log"
        self.log.touch()
        environment = {**os.environ, "TEST_RUN": self.mark, "KERNELSWEEP_LOCK_DIR": str(directory)}
        self.process = FORKS.Process(
            target=_main, args=(list(map(str, arguments)), directory, environment, self.log)
        )
        self.process.daemon = True
        self.process.start()

    @classmethod
    def start_study(cls, study, out, command="kernelsweep"):
        if command == "kernelsweep":
            return cls(study.parent, "kernelsweep", "run", study, "--out", out)
        snakefile = ("--snakefile", SHIPPED_DIRECTORY / "Snakefile", "--cores", "2")
        return cls(study.parent, "snakemake", *snakefile, "--configfile", study, "--config", f"out={out}")

    @property
    def output_text(self):
        return self.log.read_text()

    def send(self, signal_number):
        """Ctrl-C goes to the terminal's whole process group, and `kill` to one process."""
        with suppress(ProcessLookupError):
            (os.killpg if signal_number == signal.SIGINT else os.kill)(self.process.pid, signal_number)

    def wait(self, timeout_s=240):
        """The exit code, once the run and all that it started have ended."""
        self.process.join(timeout_s)
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"the run did not end:\n{self.output_text}")
        wait_until(lambda: not find_processes(self.mark), 30)
        return self.process.exitcode

    def assert_success(self):
        assert self.wait() == 0, self.output_text
        return self
