"""A compiled variant with its launches and arguments, as picklable data for a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

from kernelsweep.compilers.binary import Binary
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.launch import Launch
from kernelsweep.core.signature import Field, Layout
from kernelsweep.study.case import Argument, Case


@dataclass(frozen=True)
class ArgumentSlot:
    argument: Argument
    source_layout: Layout
    """The layout in the original source, for which inputs and references are generated."""
    layout: Layout
    const: bool = False

    @property
    def element_count(self) -> int:
        return prod(self.argument.shape)

    @property
    def size(self) -> int:
        return self.element_count * self.layout.size


@dataclass(frozen=True)
class Dispatch:
    name: str
    """The entry's name in the image."""
    launch: Launch
    parameters: tuple[ArgumentSlot, ...]
    symbols: Mapping[str, ArgumentSlot]
    """By name in the image."""
    extra: tuple[int, ...] = ()


@dataclass(frozen=True)
class CompiledVariant:
    case: Case
    precision: str
    binary: Binary
    dispatches: tuple[Dispatch, ...]
    record_bytes: int = 0
    record_tail: tuple[int, ...] = ()
    """A probe's last argument is `record_bytes` of output, followed by these int32 inputs."""
    labels: frozenset[tuple[str, str]] | None = None
    """`(argument, field)` of the fields that hold indices, labels or counts. None: all integer fields."""

    def is_label(self, argument: str, member: Field) -> bool:
        return (
            member.scalar not in FLOAT_TYPES
            if self.labels is None
            else (argument, member.name) in self.labels
        )

    @cached_property
    def buffer_slots(self) -> dict[str, ArgumentSlot]:
        """The buffers and symbols, which occupy device memory, by argument name."""
        slots = [
            slot
            for dispatch in self.dispatches
            for slot in dispatch.parameters
            if slot.argument.kind == "buffer"
        ]
        slots += [slot for dispatch in self.dispatches for slot in dispatch.symbols.values()]
        return {slot.argument.name: slot for slot in slots}

    @property
    def input_names(self) -> list[str]:
        """The buffers and symbols that have initial contents."""
        return [name for name, slot in self.buffer_slots.items() if slot.argument.contents]

    @property
    def outputs(self) -> dict[str, ArgumentSlot]:
        return {name: slot for name, slot in self.buffer_slots.items() if slot.argument.output}

    @cached_property
    def writable(self) -> dict[str, ArgumentSlot]:
        """The outputs, and the other buffers that are passed without `const` and are not `scratch`."""
        slots = (
            slot
            for dispatch in self.dispatches
            for slot in (*dispatch.parameters, *dispatch.symbols.values())
        )
        names = {slot.argument.name for slot in slots if not (slot.const or slot.argument.scratch)}
        return {
            name: slot for name, slot in self.buffer_slots.items() if name in names or slot.argument.output
        }


@dataclass(frozen=True)
class MeasurementTask:
    """One variant to check and time."""

    program: CompiledVariant
    reference: CompiledVariant | None
    """Computes the references of the checked buffers that have no stated reference."""
    original: "MeasurementTask | None"
    """The kernel as written. None if this task is that kernel, or if that kernel cannot run."""
    tolerance: float
    element_tolerance: float | None
    """The largest error of one element, relative to the largest reference value."""
    cold: bool
    timeout: float
    timed: bool = True
    output_directory: Path | None = None
    """Where the checked buffers are saved as .npy files."""
