"""A worker process that runs functions for its parent, and is replaced after a crash or timeout."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from kernelsweep.core.errors import (
    CrashError,
    KernelsweepError,
    StoppedError,
    TimeLimitError,
    TransientError,
    VariantError,
)
from kernelsweep.core.fork_server import ForkedProcess, fork_worker

START_TIMEOUT_S = 300.0
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class WorkerProcess:
    """A lazily started worker. Calls must come from one thread at a time; any thread may call `close`."""

    def __init__(self, role: str, on_bad_address: str = "") -> None:
        self.role, self.on_bad_address = role, on_bad_address
        self.process: ForkedProcess | None = None
        self._closed = False
        self._lock = threading.Lock()

    def _ensure_started(self) -> ForkedProcess:
        with self._lock:
            if self._closed:
                raise StoppedError("the run was stopped")
            self.process = self.process or fork_worker(_serve_calls)
            return self.process

    def call[T](self, function: Callable[..., T], *args: Any, timeout: float = START_TIMEOUT_S) -> T:
        """Return `function(*args)`, evaluated in the worker. Raises its exception, or a crash or timeout."""
        result = next(self.call_many(function, [args], timeout))
        if isinstance(result, VariantError):
            raise result
        return result

    def call_many[T](
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], timeout: float
    ) -> Iterator[T | VariantError]:
        """Yield the result or VariantError of `function(*args)` for each tuple in `calls`.

        All calls are sent at once, so the worker never idles. `timeout` applies to each call. After a crash
        or timeout the process is stopped, and that error is the last item.
        """
        process = self._ensure_started()
        with suppress(ConnectionError):
            process.connection.send((function, calls))
        for _ in calls:
            result = self._receive_result(process, timeout)
            if isinstance(result, VariantError) and result.status in ("crashed", "timeout"):
                self.stop()
                yield result
                return
            if isinstance(result, Exception) and not isinstance(result, VariantError):
                self.stop()
                raise result
            yield result

    def _receive_result(self, process: ForkedProcess, timeout: float) -> Any:
        try:
            if process.connection.poll(timeout):
                return process.connection.recv()
        except (EOFError, OSError):
            return self._diagnose_exit(process)
        return TimeLimitError(f"{self.role} did not finish in {timeout:g} s; see `timeout` in the study")

    def _diagnose_exit(self, process: ForkedProcess) -> KernelsweepError:
        if self._closed:
            return StoppedError("the run was stopped")
        try:
            exit_code, stderr_text = process.control_pipe.recv()
        except (EOFError, OSError):
            return TransientError(f"the process for {self.role} could not be started, or was killed")
        if -exit_code in _EXTERNAL_SIGNALS:
            return TransientError(
                f"the process for {self.role} was terminated by {signal.Signals(-exit_code).name}; "
                "for SIGKILL, check the system log for the OOM killer"
            )
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        if -exit_code in (signal.SIGSEGV, signal.SIGBUS) and self.on_bad_address:
            return CrashError(f"{self.role} crashed: {cause}; {self.on_bad_address}")
        return CrashError(f"{self.role} crashed: {cause}\n{stderr_text}".strip())

    def stop(self) -> None:
        """Kill the worker. The next call starts a new one."""
        with self._lock:
            process, self.process = self.process, None
        if process:
            with suppress(OSError):
                process.control_pipe.send(None)

    def close(self) -> None:
        self._closed = True
        self.stop()


def _serve_calls(connection: Connection) -> None:
    while True:
        function, calls = connection.recv()
        for args in calls:
            connection.send(_call_capturing_errors(function, args))


def _call_capturing_errors(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    except (KernelsweepError, OSError) as error:
        return error
    except MemoryError:
        return TransientError("the host is out of memory")
    except Exception:
        return CrashError(f"internal error in kernelsweep:\n{traceback.format_exc(limit=-4)}")
