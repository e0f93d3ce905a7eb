"""Runs the user's program with the shim loaded."""

import os
import signal
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import IntFlag
from pathlib import Path
from typing import IO

from kernelsweep.application.shim_build import build_shim
from kernelsweep.backends import icd
from kernelsweep.core.errors import InputError

DEFAULT_DISK_LIMIT = 8 * 2**30
_FORWARDED_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


class Recording(IntFlag):
    """What the shim records besides programs, kernels and the outcomes of substitution."""

    NOTHING = 0
    LAUNCHES = 1
    SAMPLES = 2
    """Needs `LAUNCHES`."""
    READS = 4


@dataclass(frozen=True)
class ProgramRun:
    return_code: int
    """As in `subprocess`: negative if a signal ended the program."""
    wall_time_s: float
    trace_directory: Path
    is_shim_loaded: bool
    has_timed_out: bool = False


@contextmanager
def create_trace_directory(parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".trace-", dir=parent, ignore_cleanup_errors=True) as directory:
        yield Path(directory).absolute()


def run_program(
    command: Sequence[str],
    trace_directory: Path,
    recording: Recording = Recording.NOTHING,
    table_directory: Path | None = None,
    disk_limit: int = DEFAULT_DISK_LIMIT,
    stdin: IO[bytes] | int | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    timeout_s: float | None = None,
    sample_glob: str = "*",
) -> ProgramRun:
    """Run `command` to its end, with its trace in the empty `trace_directory`.

    The program inherits the streams that are None, and any other open descriptor. `disk_limit` bounds the
    bytes of saved buffers. With `timeout_s`, which may be infinite, the program is detached from the terminal
    and supervised by `wait_for_process_group`. Only kernels that match `sample_glob` are sampled.
    """
    if not command:
        raise InputError("name the program after --, as in `-- ./program ARGUMENTS`")
    (trace_directory / "disk").write_bytes(struct.pack("=qq", disk_limit, 0))
    layers = [str(build_shim(trace_directory)), *filter(None, [os.environ.get("OPENCL_LAYERS")])]
    variables = {
        "OPENCL_LAYERS": os.pathsep.join(layers),
        "KERNELSWEEP_TRACE": str(trace_directory),
        "KERNELSWEEP_RECORD": str(int(recording)),
        "KERNELSWEEP_SAMPLE": sample_glob,
        # From a warm cache, PyOpenCL loads a binary and the layer never sees the source.
        "PYOPENCL_NO_CACHE": "1",
    }
    if table_directory:
        variables["KERNELSWEEP_TABLE"] = str(table_directory.absolute())
    with ExitStack() as stack:
        # A further platform could change the program's choice, so ours is offered only if it has none.
        if "OCL_ICD_VENDORS" not in os.environ and not any(icd.SYSTEM_VENDORS[0].glob("*.icd")):
            stack.enter_context(icd.register_vendors())
        environment = {name: value for name, value in os.environ.items() if name != "KERNELSWEEP_TABLE"}
        started = time.perf_counter()
        try:
            process = subprocess.Popen(
                command,
                env=environment | variables,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                close_fds=False,
                start_new_session=timeout_s is not None,
            )
        except OSError as error:
            raise InputError(f"{command[0]}: cannot be run: {error.strerror}") from None
        has_timed_out = timeout_s is not None and not wait_for_process_group(process, timeout_s)
        with _forward_signals(process):
            return_code = process.wait()
    wall_time_s = time.perf_counter() - started
    is_shim_loaded = any(trace_directory.glob("process-*"))
    return ProgramRun(return_code, wall_time_s, trace_directory, is_shim_loaded, has_timed_out)


def wait_for_process_group(process: subprocess.Popen[bytes], timeout_s: float) -> bool:
    """Wait for the leader of a process group, and return False if `timeout_s` passed first.

    The group is killed at the timeout, and if this process is interrupted or terminated.
    """
    has_timed_out = threading.Event()

    def kill_group() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def handle_timeout() -> None:
        has_timed_out.set()
        kill_group()

    def raise_exit(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    # Unlike `wait(timeout)`, which polls, a timer does not distort the wall time.
    timer = threading.Timer(min(timeout_s, threading.TIMEOUT_MAX), handle_timeout)
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT) if is_main_thread else ()
    previous_handlers = {
        number: signal.signal(number, raise_exit)
        for number in numbers
        if signal.getsignal(number) == signal.SIG_DFL
    }
    try:
        timer.start()
        process.wait()
    except BaseException:
        kill_group()
        process.wait()
        raise
    finally:
        timer.cancel()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    return not has_timed_out.is_set()


@contextmanager
def _forward_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Let the program decide what a signal means. A terminal sends Ctrl-C to it directly."""

    def forward_signal(number: int, _: object) -> None:
        if number not in _TERMINAL_SIGNALS or not _is_in_foreground():
            process.send_signal(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (*_FORWARDED_SIGNALS, *_TERMINAL_SIGNALS) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, forward_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    return any(os.isatty(descriptor) and os.tcgetpgrp(descriptor) == os.getpgrp() for descriptor in range(3))


def exit_like_program(return_code: int) -> None:
    """End this process with the program's exit status, or by the signal that ended it."""
    if return_code < 0:
        if -return_code != signal.SIGKILL:
            signal.signal(-return_code, signal.SIG_DFL)
        os.kill(os.getpid(), -return_code)
    raise SystemExit(return_code)
