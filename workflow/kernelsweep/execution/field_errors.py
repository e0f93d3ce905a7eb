"""The errors of a run's checked buffers: by field, or from the case's `verify` function."""

from collections.abc import Mapping
from dataclasses import dataclass

from kernelsweep.core.signature import Field
from kernelsweep.execution.buffers import GuardedBuffer
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.output_comparison import DeviceArray, ErrorMetrics, UpdateBases
from kernelsweep.execution.program import ArgumentSlot
from kernelsweep.execution.reference import call_verify
from kernelsweep.execution.update_detection import FieldUpdate

type FieldKey = tuple[str, int]
"""The buffer's name and the field's index."""


@dataclass(frozen=True)
class FieldErrors:
    slot: ArgumentSlot
    field: Field
    errors: ErrorMetrics
    is_label: bool
    """The field holds indices, labels or counts, so the mismatch fraction replaces the norm."""
    has_stated_reference: bool
    update: FieldUpdate | None = None

    @property
    def description(self) -> str:
        path = ".".join(filter(None, (self.slot.argument.name, self.field.name)))
        return f"{'output' if self.slot.argument.output else 'buffer'} '{path}'"

    @property
    def mismatch_fraction(self) -> float:
        return self.errors.mismatch_count / self.errors.value_count

    @property
    def primary_error(self) -> float:
        """`rel_error`, or for labels `compute_label_error`."""
        if not self.is_label:
            return self.errors.rel_error
        return compute_label_error(self.mismatch_fraction, self.errors.rel_error)


def compute_label_error(mismatch_fraction: float, rel_error: float) -> float:
    """Return `mismatch_fraction`, or rel_error² / 4 if that is larger.

    In a sparse mask, losing every non-zero label is a small fraction. Random mismatches give a rel_error²
    close to their fraction.
    """
    return max(mismatch_fraction, min(rel_error, 2.0) ** 2 / 4)


def compare_buffer(
    loaded: LoadedProgram,
    name: str,
    expected: DeviceArray,
    poison_byte: int = 0,
    bases: UpdateBases | None = None,
) -> dict[FieldKey, FieldErrors]:
    """Return the errors of each field of the buffer `name` against `expected`.

    `poison_byte` and `bases` are passed to `OutputChecker.compare_arrays`.
    """
    program, actual = loaded.program, loaded.buffers[name].array
    slot = program.buffer_slots[name]
    errors = loaded.store.checker.compare_arrays(actual, expected, slot.element_count, poison_byte, bases)
    return {
        (name, index): FieldErrors(
            slot,
            field,
            errors[index],
            is_label=program.is_label(name, field),
            has_stated_reference=name in program.case.reference,
        )
        for index, field in enumerate(slot.layout.fields)
    }


def compute_verify_error(loaded: LoadedProgram, references: Mapping[str, GuardedBuffer]) -> float | None:
    """Return the result of the case's `verify` on the buffers of `loaded`, or None if it has no `verify`."""
    program = loaded.program
    if not program.case.verify:
        return None
    shapes = {name: program.buffer_slots[name].argument.shape for name in references}
    outputs, expected = (
        {name: loaded.store.download_array(buffers[name].array, shape) for name, shape in shapes.items()}
        for buffers in (loaded.buffers, references)
    )
    return call_verify(program.case, outputs, expected)
