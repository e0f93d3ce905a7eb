"""Inputs and references in device memory, cached between variants."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelsweep.backends.base import Bytes, Memory, Runtime, ValueArgument
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution import dependencies, inputs, reference
from kernelsweep.execution.lru_cache import SizeBoundedLruCache
from kernelsweep.execution.output_comparison import DeviceArray, MemoryRegion, OutputChecker
from kernelsweep.execution.program import ArgumentSlot, CompiledVariant
from kernelsweep.study.case import Case

GUARD_BYTES = 4096
HOST_BUDGET_BYTES = 256 * 2**20
_MIN_FLUSH_BYTES = 128 * 2**20
"""CPU runtimes report the size of one core's cache, not of the last level."""


@dataclass
class GuardedBuffer:
    """A device array between two guard zones. It is never passed to a user's kernel."""

    memory: Memory
    layout: Layout
    body_size: int
    hash: str = ""

    @property
    def size(self) -> int:
        return _get_guarded_size(self.body_size)

    @property
    def array(self) -> DeviceArray:
        return DeviceArray(self.memory, GUARD_BYTES, self.layout)

    def get_region(self, current: Memory) -> MemoryRegion:
        return MemoryRegion(current, self.memory, self.size, range(GUARD_BYTES, GUARD_BYTES + self.body_size))


@dataclass(frozen=True)
class KernelBuffer:
    pristine: GuardedBuffer
    memory: Memory
    """The working copy, guards included."""
    view: Memory
    """The view of `memory` between the guard zones, which is the kernel's argument."""

    @property
    def array(self) -> DeviceArray:
        return DeviceArray(self.memory, GUARD_BYTES, self.pristine.layout)


def _get_guarded_size(size: int) -> int:
    return 2 * GUARD_BYTES + size + -size % 16


def get_poison_byte(layout: Layout) -> int:
    """Return the fill byte of a write-only output: a NaN in every floating type, or an unlikely integer."""
    return 0xFF if any(field.scalar in FLOAT_TYPES for field in layout.fields) else 0xA5


def _generate_guard(name: str, layout: Layout) -> Bytes:
    """Return finite, non-zero guard values, so that both `y[n] += x[n]` and `y[n] = x[n]` change them."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    count = (GUARD_BYTES + 16) // layout.size + 1
    values = [generator.integers(2, 120, (count, field.count)) for field in layout.fields]
    pairs = zip(values, layout.fields, strict=True)
    return inputs.encode_values(
        tuple(array / 7 if field.scalar in FLOAT_TYPES else array for array, field in pairs), layout
    )


class BufferStore:
    def __init__(self, runtime: Runtime, checker: OutputChecker) -> None:
        self.runtime, self.checker = runtime, checker
        device = runtime.device
        self._host_cache = SizeBoundedLruCache[Any](HOST_BUDGET_BYTES)
        self._device_cache = SizeBoundedLruCache[Any](
            HOST_BUDGET_BYTES if device.kind == "cpu" else device.memory_bytes // 16
        )

    def advance_generation(self) -> None:
        self._host_cache.advance_generation()
        self._device_cache.advance_generation()

    def flush_hardware_cache(self) -> None:
        """Enqueue a fill that evicts all other data from the device's last-level cache."""
        memory, size = self._flush_buffer
        self.runtime.fill_buffer(memory, 0, size)

    @cached_property
    def _flush_buffer(self) -> tuple[Memory, int]:
        size = max(2 * self.runtime.device.cache_bytes, _MIN_FLUSH_BYTES)
        return self.runtime.allocate_buffer(size), size

    def _get_values(self, case: Case, slot: ArgumentSlot) -> Any:
        size = 8 * slot.element_count * sum(field.count for field in slot.source_layout.fields)

        def generate_values() -> inputs.Values:
            values = inputs.generate_input(case, slot.argument, slot.source_layout)
            if slot.argument.kind != "buffer":
                return values
            # A reference must not decide a comparison on digits that an fp32 kernel never receives.
            with np.errstate(over="ignore"):
                return tuple(
                    array.astype(np.float32).astype(np.float64) if field.scalar == "float32" else array
                    for array, field in zip(values, slot.source_layout.fields, strict=True)
                )

        return self._host_cache.get_or_create(
            (slot.argument.key, slot.source_layout), size + 2**12, generate_values
        )

    def get_value(self, case: Case, slot: ArgumentSlot) -> ValueArgument:
        return ValueArgument(
            inputs.encode_values(self._get_values(case, slot), slot.layout).tobytes(), slot.layout.align
        )

    def get_buffer(self, case: Case, slot: ArgumentSlot) -> KernelBuffer:
        def create_buffer() -> KernelBuffer:
            pristine = self._allocate_guarded(slot.layout, slot.size, get_poison_byte(slot.layout))
            guard = _generate_guard(slot.argument.name, slot.layout)
            self.runtime.write_buffer(pristine.memory, guard[-GUARD_BYTES:])
            self.runtime.write_buffer(
                pristine.memory, guard[: pristine.size - GUARD_BYTES - slot.size], GUARD_BYTES + slot.size
            )
            if slot.argument.contents:
                self.runtime.write_buffer(
                    pristine.memory,
                    inputs.encode_values(self._get_values(case, slot), slot.layout),
                    GUARD_BYTES,
                )
            memory = self.runtime.allocate_buffer(pristine.size)
            return KernelBuffer(
                self._record_hash(pristine), memory, self.runtime.create_view(memory, GUARD_BYTES, slot.size)
            )

        key = (slot.argument.name, slot.argument.key, slot.source_layout, slot.layout, slot.size)
        return self._device_cache.get_or_create(key, 2 * _get_guarded_size(slot.size), create_buffer)

    def get_stated_reference(self, program: CompiledVariant, name: str) -> GuardedBuffer:
        """Return kernel.yaml's reference for the output `name`, in the device's widest floating type."""
        case, slot = program.case, program.buffer_slots[name]
        layout = self._get_reference_layout(slot)
        slots = {other.argument.name: other for step in program.dispatches for other in step.parameters}

        def get_input(argument: str) -> tuple[Layout, Any]:
            source = (slots | program.buffer_slots)[argument]
            return source.source_layout, self._get_values(case, source)

        def upload_reference() -> GuardedBuffer:
            return self._upload_values(
                reference.evaluate_reference(case, name, slot.source_layout, slot.argument.shape, get_input),
                layout,
            )

        source_layouts = tuple(other.source_layout for other in program.buffer_slots.values())
        files_token = dependencies.refresh_dependencies(case)
        key = (reference.compute_reference_key(case, name), files_token, slot.source_layout, source_layouts)
        return self._device_cache.get_or_create(
            key, _get_guarded_size(slot.element_count * layout.size), upload_reference
        )

    def get_reference_input(
        self, case: Case, slot: ArgumentSlot, reference_program: CompiledVariant | None
    ) -> GuardedBuffer:
        """Return an input as `reference_program` receives it, or, for None, as a stated reference does."""
        layout = (
            reference_program.buffer_slots[slot.argument.name].layout
            if reference_program
            else self._get_reference_layout(slot)
        )
        key = (slot.argument.key, slot.source_layout, layout)
        size = _get_guarded_size(slot.element_count * layout.size)
        return self._device_cache.get_or_create(
            key, size, lambda: self._upload_values(self._get_values(case, slot), layout)
        )

    def get_run_reference(
        self, program: CompiledVariant, run: Callable[[], dict[str, KernelBuffer]]
    ) -> dict[str, GuardedBuffer]:
        """Return copies of the buffers that `run` returns, cached by the case and precision of `program`."""

        def copy_outputs() -> dict[str, GuardedBuffer]:
            return {name: self.copy_buffer(buffer) for name, buffer in run().items()}

        size = sum(_get_guarded_size(slot.size) for slot in program.writable.values())
        return self._device_cache.get_or_create((program.case.key, program.precision), size, copy_outputs)

    def copy_buffer(self, buffer: KernelBuffer) -> GuardedBuffer:
        """Return a snapshot of the buffer's current contents."""
        pristine = buffer.pristine
        stored = GuardedBuffer(
            self.runtime.allocate_buffer(pristine.size), pristine.layout, pristine.body_size
        )
        self.runtime.copy_buffer(stored.memory, buffer.memory, stored.size)
        return self._record_hash(stored)

    def download_array(self, array: DeviceArray, shape: tuple[int, ...]) -> Any:
        """Return a host array of float64 or exact integers, shaped like the input of a reference."""
        raw = self.runtime.read_buffer(array.memory, math.prod(shape) * array.layout.size, array.offset)
        return np.require(
            reference.shape_values(shape, array.layout, inputs.decode_values(raw, array.layout)),
            requirements="W",
        )

    def _get_reference_layout(self, slot: ArgumentSlot) -> Layout:
        return _widen_layout(slot.source_layout, np.dtype(self.checker.real_type).name)

    def _upload_values(self, values: inputs.Values, layout: Layout) -> GuardedBuffer:
        stored = self._allocate_guarded(layout, len(values[0]) * layout.size, 0)
        self.runtime.write_buffer(stored.memory, inputs.encode_values(values, layout), GUARD_BYTES)
        return self._record_hash(stored)

    def _allocate_guarded(self, layout: Layout, body_size: int, byte: int) -> GuardedBuffer:
        stored = GuardedBuffer(self.runtime.allocate_buffer(_get_guarded_size(body_size)), layout, body_size)
        self.runtime.fill_buffer(stored.memory, byte, stored.size)
        return stored

    def _record_hash(self, stored: GuardedBuffer) -> GuardedBuffer:
        stored.hash = self.checker.check_buffer_integrity([stored.get_region(stored.memory)])[0].hash
        return stored

    def verify_hashes(self, buffers: list[GuardedBuffer]) -> bool:
        """Return whether `buffers` still match their hashes. If not, the device cache is cleared."""
        results = self.checker.check_buffer_integrity(
            [stored.get_region(stored.memory) for stored in buffers]
        )
        if all(result.hash == stored.hash for result, stored in zip(results, buffers, strict=True)):
            return True
        self._device_cache.clear()
        return False


def _widen_layout(layout: Layout, float_type: str) -> Layout:
    fields: list[Field] = []
    size = 0
    for field in layout.fields:
        scalar = float_type if field.scalar in FLOAT_TYPES else field.scalar
        size += -size % 8
        fields.append(replace(field, scalar=scalar, offset=size))
        size += np.dtype(scalar).itemsize * field.count
    return Layout(size + (-size % 8 if len(fields) > 1 else 0), tuple(fields))
