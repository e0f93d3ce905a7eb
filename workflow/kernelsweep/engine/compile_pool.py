"""The processes that convert and compile."""

import bisect
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from kernelsweep.core import device_locks
from kernelsweep.core.errors import CompileError, CrashError, StoppedError
from kernelsweep.core.worker_process import START_TIMEOUT_S, WorkerProcess
from kernelsweep.engine.futures import resolve_future
from kernelsweep.execution import variant_compilation

MAX_PROCESSES = 32


def _count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _CompileTask(NamedTuple):
    priority: int
    process_limit: int
    function: Callable[..., Any]
    timeout: float
    calls: deque[tuple[tuple[Any, ...], Future[Any]]]


class CompilePool:
    def __init__(self) -> None:
        core_count = _count_usable_cores()
        # A large machine keeps cores free for the device's worker and for Snakemake.
        self.size = min(core_count - core_count // 8, MAX_PROCESSES)
        self._processes = [WorkerProcess("the compiler") for _ in range(self.size)]
        self._tasks: list[_CompileTask] = []
        self._idle_waiters: dict[int, threading.Lock] = {}
        self._lock = threading.Lock()
        self._closed = False
        for index in range(self.size):
            threading.Thread(target=self._run_tasks, args=(index,), daemon=True).start()

    def warm_up(self) -> None:
        for _ in self._processes:
            self.submit(variant_compilation.preload_parser)

    def submit[T](self, function: Callable[..., T], *args: Any) -> Future[T]:
        return self.submit_calls(function, [args])[0]

    def submit_calls[T](
        self,
        function: Callable[..., T],
        calls: Sequence[tuple[Any, ...]],
        timeout: float = START_TIMEOUT_S,
        process_limit: int | None = None,
        priority: int = 0,
    ) -> list[Future[T]]:
        """Run `function(*call)` for each of `calls` in sequence in one process, so they share its caches.

        Tasks with a lower `priority` run first. Only the first `process_limit` processes may take the task.
        """
        futures = [Future[T]() for _ in calls]
        task = _CompileTask(
            priority, process_limit or self.size, function, timeout, deque(zip(calls, futures, strict=True))
        )
        with self._lock:
            if self._closed:
                raise StoppedError("the run was stopped")
            bisect.insort(self._tasks, task, key=lambda queued_task: queued_task.priority)
            if (idle_index := min(self._idle_waiters, default=self.size)) < min(
                task.process_limit, self.size
            ):
                self._idle_waiters.pop(idle_index).release()
        return futures

    def map_chunks[T, U](self, function: Callable[[Sequence[T]], U], items: Sequence[T]) -> list[U]:
        """Call `function` on consecutive chunks of `items` in parallel, and return one result per chunk."""
        chunk_size = min(64, len(items) // self.size + 1)
        futures = [
            self.submit(function, items[start : start + chunk_size])
            for start in range(0, len(items), chunk_size)
        ]
        return [future.result() for future in futures]

    def _take_task(self, index: int) -> _CompileTask | None:
        while True:
            with self._lock:
                for position, task in enumerate(self._tasks):
                    if index < task.process_limit:
                        return self._tasks.pop(position)
                if self._closed:
                    return None
                waiter = self._idle_waiters[index] = threading.Lock()
                waiter.acquire()
            waiter.acquire()

    def _run_tasks(self, index: int) -> None:
        process = self._processes[index]
        while task := self._take_task(index):
            try:
                with device_locks.lock_cpu_shared():
                    while task.calls:  # after a crash or a timeout, a new process runs the remaining calls
                        calls = [args for args, _ in task.calls]
                        for result in process.call_many(task.function, calls, task.timeout):
                            _resolve_call(task.calls.popleft()[1], result)
            except Exception as error:
                for _, future in task.calls:
                    _resolve_call(future, error)

    def close(self) -> None:
        for process in self._processes:
            process.close()
        with self._lock:
            self._closed = True
            while self._idle_waiters:
                self._idle_waiters.popitem()[1].release()


def _resolve_call(future: Future[Any], outcome: object) -> None:
    """A crash of the compile process is a compile error of the call."""
    resolve_future(future, CompileError(str(outcome)) if isinstance(outcome, CrashError) else outcome)
