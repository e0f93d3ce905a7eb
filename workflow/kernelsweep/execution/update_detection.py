"""Finds the outputs that are an input plus a small change, such as a time step or an optimiser's step."""

from dataclasses import dataclass

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.signature import Layout
from kernelsweep.execution.buffers import BufferStore, GuardedBuffer
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.lru_cache import SizeBoundedLruCache
from kernelsweep.execution.program import ArgumentSlot, CompiledVariant

MAX_RELATIVE_SIZE = 0.5
"""The error of a larger change is less than twice `rel_error`, so it needs no check of its own."""


@dataclass(frozen=True)
class FieldUpdate:
    """One field of an output, whose reference is close to the same field of an input."""

    input_name: str
    rounding_error: float
    """The `update_error` that one unit in the last place of the output causes."""
    relative_size: float
    """norm(reference - input) / norm(reference)"""


class UpdateDetector:
    def __init__(self, store: BufferStore) -> None:
        self._store = store
        self._distances = SizeBoundedLruCache[list[float]](1024)

    def find_updates(
        self,
        loaded: LoadedProgram,
        name: str,
        reference: GuardedBuffer,
        reference_program: CompiledVariant | None,
    ) -> dict[int, FieldUpdate]:
        """Return, by field index, the closest input to each floating field of the output `name`.

        `own_reference` is the program that computed `reference`, or None if the reference is stated.
        """
        self._distances.advance_generation()
        program, updates = loaded.program, dict[int, FieldUpdate]()
        output = program.buffer_slots[name]
        for input_name, slot in program.buffer_slots.items():
            if not is_candidate_input(slot, output):
                continue
            # The input is on the device already, while its exact values have to be uploaded.
            estimates = self._get_distances(
                loaded.buffers[input_name].pristine, reference, slot.element_count
            )
            fields = [
                (index, field)
                for index, field in enumerate(output.source_layout.fields)
                if field.scalar in FLOAT_TYPES and estimates[index] < MAX_RELATIVE_SIZE
            ]
            if not fields:
                continue
            exact_input = self._store.get_reference_input(program.case, slot, reference_program)
            distances = self._get_distances(exact_input, reference, slot.element_count)
            for index, field in fields:
                epsilon = 2.0**-52 if field.scalar == "float64" else 2.0**-23
                distance = distances[index]
                if index not in updates or distance < updates[index].relative_size:
                    updates[index] = FieldUpdate(input_name, epsilon / max(distance, epsilon), distance)
        # A change below the rounding error is a copy of the input.
        return {index: update for index, update in updates.items() if update.rounding_error < 1}

    def _get_distances(
        self, candidate: GuardedBuffer, reference: GuardedBuffer, element_count: int
    ) -> list[float]:
        def compute_distances() -> list[float]:
            errors = self._store.checker.compare_arrays(candidate.array, reference.array, element_count)
            return [field_errors.rel_error for field_errors in errors]

        key = (candidate.hash, candidate.layout, reference.hash, reference.layout)
        return self._distances.get_or_create(key, 1, compute_distances)


def is_candidate_input(slot: ArgumentSlot, output: ArgumentSlot) -> bool:
    structure = _get_structure(output.source_layout)
    return (
        slot.argument.contents is not None
        and slot.element_count == output.element_count
        and _get_structure(slot.source_layout) == structure
        and any(is_float for is_float, _ in structure)
    )


def _get_structure(layout: Layout) -> list[tuple[bool, int]]:
    return [(field.scalar in FLOAT_TYPES, field.count) for field in layout.fields]
