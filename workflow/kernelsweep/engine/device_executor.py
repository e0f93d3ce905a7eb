"""The controller's handle on one device: its worker process, capabilities, peaks and profiled ranges."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from kernelsweep.backends import compilation
from kernelsweep.core import device_locks
from kernelsweep.core.device import Device
from kernelsweep.core.errors import CrashError, KernelsweepError, TransientError, VariantError
from kernelsweep.core.row import Row
from kernelsweep.core.worker_process import WorkerProcess
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.execution import output_comparison, roofline_benchmarks, worker
from kernelsweep.study.case import Variant

COMPILER_START_S = 10.0
"""Added to a variant's `timeout`, since its compiler may be a process that has yet to start."""
_BYTES_PER_COMPILE_CONTEXT = 8 * 2**30
"""Each process that builds OpenCL for a GPU holds a context on it, of some hundred megabytes."""


class DeviceExecutor:
    def __init__(self, device: Device, pool: CompilePool) -> None:
        self.device, self.pool = device, pool
        self.can_execute = device.kind != "target"
        self.observed_ranges: dict[str, bytes | None] = {}
        """By case key: the value ranges that its probe recorded, or None if the probe failed."""
        self._worker = WorkerProcess(
            "the kernel", "check that its buffers' shapes cover all that the launch indexes"
        )
        self._worker_lock = threading.Lock()
        self._initialized_process: object = None
        self._call_count = 0
        self._process_limit = None
        if device.kind == "gpu" and compilation.uses_driver_compiler(device):
            self._process_limit = max(1, device.memory_bytes // _BYTES_PER_COMPILE_CONTEXT)
        self._peaks: roofline_benchmarks.DevicePeaks | VariantError | None = None

    def open(self) -> None:
        if self.can_execute:
            threading.Thread(target=self._warm_up, daemon=True).start()
        self.capabilities = self.submit_compile_call(compilation.query_capabilities, self.device).result()
        if self.can_execute:
            self._checker_binary = self.submit_compile_call(
                output_comparison.build_checker, self.device, self.capabilities
            )
            self._peak_binary = self.submit_compile_call(
                roofline_benchmarks.build_peaks, self.device, self.capabilities
            )

    def _warm_up(self) -> None:
        """Create the context while the first variants compile. An error recurs at the first real call."""
        with self._worker_lock, suppress(KernelsweepError):
            self._worker.call(worker.open_device, self.device)

    def submit_compile_call[T](self, function: Callable[..., T], *args: Any) -> Future[T]:
        return self.submit_compile_calls(function, [args], 120, 0)[0]

    def submit_compile_calls[T](
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], timeout: float, priority: int
    ) -> list[Future[T]]:
        return self.pool.submit_calls(
            function, calls, timeout + COMPILER_START_S, self._process_limit, priority
        )

    def get_observed_ranges(self, variant: Variant) -> bytes | None:
        """Return the profiled ranges that the conversion of `variant` uses, if any."""
        return self.observed_ranges.get(variant.case.key) if variant.precision.planned else None

    def get_peak_columns(self, arithmetic: str | None) -> Row:
        return (
            self._peaks.get_columns(arithmetic)
            if isinstance(self._peaks, roofline_benchmarks.DevicePeaks)
            else {}
        )

    def measure_peaks(self) -> None:
        if not self._peaks:
            try:
                (self._peaks,) = self.run_calls(
                    roofline_benchmarks.measure_peaks, [(self.capabilities, self._peak_binary.result())], 120
                )
            except VariantError as error:
                self._peaks = error

    def run_calls[T](
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], timeout: float
    ) -> list[T | VariantError]:
        return list(self.iterate_calls(function, calls, timeout))

    def iterate_calls[T](
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], timeout: float
    ) -> Generator[T | VariantError]:
        """Yield the outcome of `function(device, *call)` in the worker for each of `calls`.

        The device lock is held until the generator is exhausted or closed. `calls` is read again for each new
        worker, so the consumer may edit the remaining calls after a failure.
        """
        if not calls:
            return
        self._checker_binary.exception()  # wait now: the lock on a CPU device blocks compilation
        finished_count = 0
        with self._worker_lock, device_locks.lock_device(self.device):
            while remaining_calls := calls[finished_count:]:
                try:
                    self._initialize_worker()
                except VariantError as error:
                    yield from [error] * len(remaining_calls)
                    return
                if self.device.kind == "cpu":
                    remaining_calls = remaining_calls[:1]  # the consumer must not overlap the next timing
                arguments = [(self.device, *call) for call in remaining_calls]
                for result in self._worker.call_many(function, arguments, timeout):
                    if self._call_count and isinstance(result, CrashError | TransientError):
                        break  # an earlier kernel may have corrupted the worker, so retry in a new one
                    self._call_count += 1
                    finished_count += 1
                    yield result

    def _initialize_worker(self) -> None:
        if not self._worker.process or self._worker.process is not self._initialized_process:
            self._worker.call(
                worker.initialize_worker, self.device, self.capabilities, self._checker_binary.result()
            )
            self._initialized_process, self._call_count = self._worker.process, 0

    def close(self) -> None:
        self._worker.close()
