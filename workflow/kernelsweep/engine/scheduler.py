"""The engine: compiles variants ahead in a pool, and measures one at a time on each physical device."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import closing
from pathlib import Path

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.device import Device
from kernelsweep.core.errors import StoppedError, VariantError
from kernelsweep.core.row import Row, get_axis_column_name
from kernelsweep.engine.batch import Batch
from kernelsweep.engine.batch_measurement import measure_batch
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.engine.device_executor import DeviceExecutor
from kernelsweep.engine.futures import resolve_future, run_in_thread
from kernelsweep.engine.partitioning import partition_batches
from kernelsweep.engine.program_cache import ProgramCache
from kernelsweep.execution.static_metrics import get_failure_columns
from kernelsweep.results.parquet import compact_row
from kernelsweep.study.case import Variant

PREFETCH_BATCH_COUNT = 8
"""Batches that are prepared while a GPU measures an earlier one. For a CPU device there are none."""


class Engine:
    def __init__(self) -> None:
        self.pool = CompilePool()
        self.programs = ProgramCache()
        self.run_id = uuid.uuid4().hex[:12]
        self.closed = False
        self._executors: dict[Device, DeviceExecutor] = {}
        self._lock = threading.Lock()

    def submit_variants(
        self, variants: Mapping[str, Variant], output_directory: Path | None = None
    ) -> dict[str, Future[Row]]:
        """Start measuring `variants`, and return a future of each one's row, by id.

        A variant that fails is a row too. Any other error closes the engine, and is raised by the remaining
        futures. Done callbacks run in the device's thread, so on a CPU they never overlap a timing.
        Sources and listings are written under `output_directory`, if given.
        """
        futures = {variant_id: Future[Row]() for variant_id in variants}
        by_device = group_by(variants.items(), lambda item: item[1].device)

        def measure_device(device: Device) -> None:
            with closing(
                self._measure_variants(device, dict(by_device[device]), output_directory)
            ) as results:
                for variant_id, columns in results:
                    row = _create_row(variant_id, variants[variant_id], columns | {"run_id": self.run_id})
                    resolve_future(futures[variant_id], row)

        def measure_devices() -> None:
            try:
                self.visit_devices(by_device, measure_device)
            except BaseException as error:
                for future in futures.values():
                    resolve_future(future, error)

        run_in_thread(measure_devices)
        return futures

    def wait_for_results[T](self, futures: Collection[Future[T]]) -> list[T]:
        """Return the results in order. The first exception, or an interrupt, closes the engine."""
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            self.close()
            raise
        return [future.result() for future in futures]

    def visit_devices(self, devices: Iterable[Device], visit: Callable[[Device], None]) -> None:
        """Call `visit` for each device: physical devices in parallel, and the views of one in sequence."""

        def visit_views(views: list[Device]) -> None:
            for device in sorted(views, key=lambda view: view not in self._executors):
                for other in list(self._executors):
                    if other.physical_id == device.physical_id and other != device:
                        self._close_executor(other)  # a GPU in exclusive mode admits one process
                visit(device)

        view_groups = group_by(devices, lambda device: device.physical_id).values()
        self.wait_for_results([run_in_thread(visit_views, views) for views in view_groups])

    def get_executor(self, device: Device) -> DeviceExecutor:
        """Return the executor of `device`, opening it on first use. Raises VariantError if that fails."""
        with self._lock:
            if self.closed:
                raise StoppedError("the run was stopped")
            if device in self._executors:
                return self._executors[device]
            executor = self._executors[device] = DeviceExecutor(device, self.pool)
        try:
            executor.open()
        except VariantError:
            self._close_executor(device)
            raise
        return executor

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self.pool.close()
        for device in list(self._executors):
            self._close_executor(device)

    def _close_executor(self, device: Device) -> None:
        if executor := self._executors.pop(device, None):
            executor.close()

    def _measure_variants(
        self, device: Device, variants: Mapping[str, Variant], output_directory: Path | None
    ) -> Generator[tuple[str, Row]]:
        try:
            executor = self.get_executor(device)
        except VariantError as error:
            yield from ((variant_id, get_failure_columns(error)) for variant_id in variants)
            return
        for batch in _prepare_batches(executor, variants, output_directory):
            for variant_id, prepared in batch.prepared.items():
                if executor.can_execute and prepared.program:
                    self.programs.add(variant_id, prepared.program)
            yield from measure_batch(batch)


def _prepare_batches(
    executor: DeviceExecutor, variants: Mapping[str, Variant], output_directory: Path | None
) -> Iterator[Batch]:
    """Yield the prepared batches in order, while the following ones are prepared in other threads."""
    prefetch_count = 0 if executor.device.kind == "cpu" else PREFETCH_BATCH_COUNT
    pending: deque[Future[Batch]] = deque()
    for batch_variants in partition_batches(variants):
        pending.append(
            run_in_thread(Batch(executor, batch_variants, output_directory, len(variants)).prepare)
        )
        if len(pending) > prefetch_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _create_row(variant_id: str, variant: Variant, columns: Row) -> Row:
    case, device = variant.case, variant.device
    axes = {get_axis_column_name(name): value for name, value in {**case.params, **case.defines}.items()}
    row: Row = {
        "id": variant_id,
        "kernel": case.kernel,
        "precision": variant.precision.name,
        "flags": variant.flags.name,
        "device": device.name,
        "language": device.language,
        "params": [get_axis_column_name(name) for name in case.params],
        "defines": [get_axis_column_name(name) for name in case.defines],
        "derived_axes": sorted(map(get_axis_column_name, case.derived_names)),
        "keep": list(variant.precision.get_option("keep", ())),
        "narrow": list(variant.precision.get_option("narrow", ())),
        "pack": variant.precision.get_option("pack") or 1,
        "transient": False,
        "cache": None if device.kind == "target" else variant.settings.cache,
        "cache_bytes": device.cache_bytes or None,
        "max_clock_mhz": device.max_clock_mhz or None,
        "device_kind": device.kind,
        "device_uuid": device.uuid,
        "arch": device.arch,
        "driver": device.driver,
        "compiler": device.compiler,
        "measured_at": time.time(),
    }
    return compact_row({**axes, **row, **columns})
