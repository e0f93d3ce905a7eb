"""Entry points of a device's worker process. The context, inputs and references persist between calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelsweep.backends.base import open_runtime
from kernelsweep.compilers.binary import Binary
from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.row import Row
from kernelsweep.execution import dependencies, timing
from kernelsweep.execution.buffers import BufferStore
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.observers import OBSERVERS
from kernelsweep.execution.observers.base import TimedKernel
from kernelsweep.execution.output_comparison import OutputChecker
from kernelsweep.execution.output_files import save_outputs
from kernelsweep.execution.output_statistics import measure_output_statistics
from kernelsweep.execution.program import CompiledVariant, MeasurementTask
from kernelsweep.execution.stopping_criteria import STOPPING_CRITERIA
from kernelsweep.execution.validation import CheckedRun, Validator, list_checked_buffers

_workers: dict[Device, "DeviceWorker"] = {}


class VariantMeasurement(NamedTuple):
    columns: Row
    is_original_correct: bool


def open_device(device: Device) -> None:
    open_runtime(device)


def initialize_worker(device: Device, capabilities: DeviceCapabilities, checker: Binary) -> None:
    with open_runtime(device).translate_driver_errors():
        _workers[device] = DeviceWorker(device, capabilities, checker)


@contextmanager
def use_worker(device: Device) -> Iterator["DeviceWorker"]:
    """Yield the worker of `device` for one call: a new cache generation, with driver errors translated."""
    worker = _workers[device]
    worker.store.advance_generation()
    with worker.runtime.translate_driver_errors():
        yield worker


def profile_ranges(device: Device, probe: CompiledVariant) -> bytes:
    with use_worker(device) as worker:
        return worker.profile_ranges(probe)


def run_reference(device: Device, reference: CompiledVariant) -> None:
    """Run `reference` and cache its outputs, so that its failure is not attributed to a variant."""
    with use_worker(device) as worker:
        worker.validator.get_run_reference(reference)


def has_unmarked_outputs(device: Device, original: CompiledVariant) -> bool:
    """Return whether `original` writes a buffer that is neither an output nor `scratch`."""
    with use_worker(device) as worker:
        integrity, _ = LoadedProgram(original, worker.store).run_from_inputs()
        return len(list_checked_buffers(original, integrity)) > len(original.outputs)


def measure_variant(device: Device, task: MeasurementTask) -> VariantMeasurement:
    with use_worker(device) as worker:
        return worker.measure_variant(task)


class DeviceWorker:
    def __init__(self, device: Device, capabilities: DeviceCapabilities, checker: Binary) -> None:
        self.device = device
        self.runtime = open_runtime(device)
        self.checker = OutputChecker(self.runtime, checker, capabilities.fp64)
        self.store = BufferStore(self.runtime, self.checker)
        self.validator = Validator(self.store)
        self.observers = [create_observer(device) for create_observer in OBSERVERS]

    def profile_ranges(self, probe: CompiledVariant) -> bytes:
        words = np.array([0] * (probe.record_bytes // 4) + [*probe.record_tail], np.int32)
        record = self.runtime.allocate_buffer(words.nbytes)
        self.runtime.write_buffer(record, words.view(np.uint8))
        loaded = LoadedProgram(probe, self.store, record)
        loaded.restore_buffers(loaded.buffers)
        loaded.time_runs()
        ranges = self.runtime.read_buffer(record, probe.record_bytes).tobytes()
        return ranges + measure_output_statistics(loaded)

    def measure_variant(self, task: MeasurementTask) -> VariantMeasurement:
        deadline = timing.compute_deadline(task.timeout)
        run = self.validator.check_variant(task, deadline)
        columns = run.columns | dependencies.get_dependency_columns(task.program.case)
        if task.output_directory:
            columns["output_files"] = save_outputs(run, task.output_directory)
        if task.timed and columns["status"] == "ok":
            columns |= self._time_variant(run, task.cold, deadline)
        return VariantMeasurement(columns, run.is_original_correct)

    def _time_variant(self, run: CheckedRun, cold: bool, deadline: float) -> Row:
        time_runs = partial(run.loaded.time_runs, restored_names=run.changed_inputs, cold=cold)
        result = timing.measure_time(time_runs, run.duration_s, STOPPING_CRITERIA[self.device.kind], deadline)
        columns: Row = {
            "time_s": result.median,
            "time_low_s": result.low,
            "time_high_s": result.high,
            "samples_s": result.samples,
            "timer": self.runtime.timer,
        }
        kernel = TimedKernel(time_runs, result, deadline)
        for observer in self.observers:
            columns |= observer.collect_columns(kernel)
        return columns
