"""Runs a written kernel directory in the engine's worker, and compares it with the recorded outputs."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from kernelsweep.application.sample_spec import SampledBuffer, view_fields
from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError, VariantError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.engine.device_executor import DeviceExecutor
from kernelsweep.execution import variant_compilation, worker
from kernelsweep.execution.buffers import GUARD_BYTES
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.execution.verdict import NOISE_FACTOR
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases

_MIN_RUN_COUNT, _MAX_RUN_COUNT, _REPEAT_BUDGET_S = 3, 256, 1.0
"""Limits on the runs that measure the repeat error, if the first run differs from the recording."""

type Fields = dict[tuple[str, int], np.ndarray]
"""By buffer name and field index."""


@contextmanager
def open_executor(device: Device) -> Iterator[DeviceExecutor]:
    with ExitStack() as stack:
        pool = CompilePool()
        stack.callback(pool.close)
        executor = DeviceExecutor(device, pool)
        stack.callback(executor.close)
        executor.open()
        yield executor


def replay_directories(
    executor: DeviceExecutor, recordings: Mapping[Path, Sequence[SampledBuffer]], timeout: float
) -> dict[Path, str]:
    """Replay each kernel directory in `recordings`. Return the reasons of those that fail."""
    failures, futures = {}, {}
    for directory in recordings:
        try:
            (case,) = load_cases(directory)
        except InputError as error:
            failures[directory] = str(error)
            continue
        variant = Variant(
            case, PRECISIONS["original"], PRESETS["default"], executor.device, Settings(timeout)
        )
        (futures[directory],) = executor.submit_compile_calls(
            variant_compilation.prepare_program, [(variant, executor.capabilities)], timeout, 0
        )
    calls = {}
    for directory, future in futures.items():
        try:
            calls[directory] = (future.result(), recordings[directory])
        except (InputError, VariantError) as error:
            failures[directory] = f"it does not build from its kernel directory: {error}"
    results = executor.run_calls(compare_replay, list(calls.values()), timeout)
    for directory, result in zip(calls, results, strict=True):
        if result:
            failures[directory] = (
                f"the replay failed: {result}" if isinstance(result, VariantError) else result
            )
    return failures


def compare_replay(device: Device, program: CompiledVariant, buffers: Sequence[SampledBuffer]) -> str | None:
    """In the worker: return None if `program` reproduces the recorded `buffers`, or else the difference."""
    with worker.use_worker(device) as device_worker:
        loaded = LoadedProgram(program, device_worker.store)
        integrity, _ = loaded.run_from_inputs()
        outputs = [buffer for buffer in buffers if buffer.is_written]
        for name in loaded.buffers.keys() - {buffer.name for buffer in buffers}:
            if integrity[name].body_changed:
                return f"the replay differs: it writes '{name}', which was a null pointer"
        outputs += [
            buffer for buffer in buffers if not buffer.is_written and integrity[buffer.name].body_changed
        ]
        first_run = _download_fields(loaded, outputs)
        expected = _get_expected_fields(loaded, outputs, first_run)
        errors = {key: compute_error(first_run[key], expected[key]) for key in expected}
        repeat_errors = dict.fromkeys(expected, 0.0)
        deadline = time.monotonic() + _REPEAT_BUDGET_S
        for run_count in range(1, _MAX_RUN_COUNT + 1):
            failing_keys = [key for key in expected if errors[key] > NOISE_FACTOR * repeat_errors[key]]
            if not failing_keys:
                return None
            if run_count >= _MIN_RUN_COUNT and time.monotonic() > deadline:
                break
            loaded.run_from_inputs()
            for key, array in _download_fields(loaded, outputs).items():
                errors[key] = min(errors[key], compute_error(array, expected[key]))
                if math.isfinite(repeat_error := compute_error(array, first_run[key])):
                    repeat_errors[key] = max(repeat_errors[key], repeat_error)
    key = failing_keys[0]
    difference_count = np.count_nonzero(~_are_equal(first_run[key], expected[key]))
    return (
        f"the replay differs in {difference_count:,} of {expected[key].size:,} values of '{key[0]}'; "
        "look for a race, or a read outside a buffer or of uninitialised local memory"
    )


def _download_fields(
    loaded: LoadedProgram, buffers: Sequence[SampledBuffer], pristine: bool = False
) -> Fields:
    fields = {}
    for buffer in buffers:
        stored, size = loaded.buffers[buffer.name], loaded.program.buffer_slots[buffer.name].size
        raw = loaded.runtime.read_buffer(
            stored.pristine.memory if pristine else stored.memory, size, GUARD_BYTES
        )
        for index, array in enumerate(view_fields(raw, buffer.parameter.layout)):
            fields[buffer.name, index] = array
    return fields


def _get_expected_fields(loaded: LoadedProgram, buffers: Sequence[SampledBuffer], replayed: Fields) -> Fields:
    """A value that neither the program nor the replay changed is expected as the directory gives it."""
    expected, inputs = {}, _download_fields(loaded, buffers, pristine=True)
    for buffer in buffers:
        before, after = (
            view_fields(np.fromfile(path, np.uint8), buffer.parameter.layout)
            for path in (buffer.before_path, buffer.after_path)
        )
        for index in range(len(after)):
            key = (buffer.name, index)
            is_unchanged = _are_equal(before[index], after[index]) & _are_equal(inputs[key], replayed[key])
            expected[key] = np.where(is_unchanged, inputs[key], after[index])
    return expected


def _are_equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare bits, except that any NaN equals any other."""
    bits_type = f"u{first.dtype.itemsize}"
    with np.errstate(invalid="ignore"):
        return (first.view(bits_type) == second.view(bits_type)) | (np.isnan(first) & np.isnan(second))


def compute_error(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Euclidean distance. It is 0 only for equal bits, and infinite if one side is not finite."""
    differs = ~_are_equal(first, second)
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        distance = float(
            np.linalg.norm(first[differs].astype(np.float64) - second[differs].astype(np.float64))
        )
    return math.inf if math.isnan(distance) else max(distance, math.ulp(0.0))
