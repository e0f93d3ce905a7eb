"""Runs the program repeatedly, with its output in logs, and evaluates `--verify`."""

import math
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kernelsweep.application.captured import Capture
from kernelsweep.application.optimization.run_summary import RunSummary, summarize_run
from kernelsweep.application.process import ProgramRun, Recording, run_program, wait_for_process_group
from kernelsweep.core.errors import KernelsweepError

TIMEOUT_FACTOR, MIN_TIMEOUT_S = 50, 60.0
"""A run with substitutes may take this multiple of the original's wall time: half is slow on a CPU."""
MAX_QUOTED_BYTES = 500


@contextmanager
def open_standard_input() -> Iterator[IO[bytes] | int]:
    """Yield our standard input from its start if it is a regular file, which every run can read alike."""
    try:
        is_file = stat.S_ISREG(os.fstat(0).st_mode)
    except OSError:
        is_file = False
    if not is_file:
        yield subprocess.DEVNULL
        return
    os.lseek(0, 0, os.SEEK_SET)
    with open(0, "rb", closefd=False) as stream:
        yield stream


@contextmanager
def open_logs(log_directory: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    log_directory.mkdir(parents=True)
    with (log_directory / "stdout").open("wb") as stdout, (log_directory / "stderr").open("wb") as stderr:
        yield stdout, stderr


def describe_exit(return_code: int) -> str:
    return f"exited with status {return_code}" if return_code >= 0 else f"was ended by signal {-return_code}"


def describe_failure(run: ProgramRun) -> str:
    """Return how `run` failed, or "" if it succeeded."""
    if run.has_timed_out:
        return f"the program was still running after {run.wall_time_s:.0f} s"
    if run.return_code:
        return f"the program {describe_exit(run.return_code)}"
    return "" if run.is_shim_loaded else "the program did not load the shim"


@dataclass(frozen=True)
class LoggedRun:
    summary: RunSummary
    log_directory: Path


class ProgramRunner:
    def __init__(self, capture: Capture, work_directory: Path, log_directory: Path) -> None:
        self.capture, self.work_directory, self.log_directory = capture, work_directory, log_directory
        self.timeout_s = max(TIMEOUT_FACTOR * capture.wall_time_s, MIN_TIMEOUT_S)
        self.run_count = 0
        self.original_runs: list[RunSummary] = []
        self.has_substituted_last = False

    def run_once(self, table_directory: Path | None, saves_reads: bool = False) -> LoggedRun:
        """Run the program. With `saves_reads` the trace remains, until `delete_trace`."""
        self.run_count += 1
        self.has_substituted_last = table_directory is not None
        name = f"{self.run_count:02}-{'substituted' if table_directory else 'original'}"
        trace_directory, log_directory = self.work_directory / f"trace-{name}", self.log_directory / name
        trace_directory.mkdir()
        with open_standard_input() as stdin, open_logs(log_directory) as (stdout, stderr):
            run = run_program(
                self.capture.command,
                trace_directory,
                Recording.LAUNCHES | (Recording.READS if saves_reads else Recording.NOTHING),
                table_directory,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                timeout_s=self.timeout_s,
            )
        if table_directory is None and (failure := describe_failure(run)):
            raise KernelsweepError(
                f"{failure} when it was run again, unchanged; its output is in {log_directory}"
            )
        logged = LoggedRun(summarize_run(run, self.capture.kernels), log_directory)
        if table_directory is None:
            self.original_runs.append(logged.summary)
        if not saves_reads:
            self.delete_trace(logged)
        return logged

    def delete_trace(self, logged: LoggedRun) -> None:
        shutil.rmtree(logged.summary.run.trace_directory, ignore_errors=True)
        logged.summary.reads.clear()


class VerifyError(KernelsweepError):
    """The `--verify` command failed, or printed no error."""


def run_verify_command(
    command: str, log_directory: Path, reference_directory: Path, timeout_s: float
) -> float:
    """Return the number on the last line that the shell `command` prints."""
    variables = {"KERNELSWEEP_RUN": str(log_directory), "KERNELSWEEP_REFERENCE": str(reference_directory)}
    with open_logs(log_directory / "verify") as (stdout, stderr):
        process = subprocess.Popen(
            command,
            shell=True,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        has_finished = wait_for_process_group(process, timeout_s)
    hint = f"its output is in {log_directory / 'verify'}"
    if not has_finished:
        raise VerifyError(f"--verify was still running after {timeout_s:.0f} s; {hint}")
    if process.returncode:
        raise VerifyError(f"--verify {describe_exit(process.returncode)}; {hint}")
    last_line = (log_directory / "verify" / "stdout").read_bytes().strip().rpartition(b"\n")[2]
    with suppress(ValueError):
        if math.isnan(error := float(last_line)):
            return math.inf
        if error >= 0:
            return error
    text = last_line[:MAX_QUOTED_BYTES].decode(errors="replace")
    raise VerifyError(f"--verify must print a number of 0 or more on its last line, not {text!r}; {hint}")
