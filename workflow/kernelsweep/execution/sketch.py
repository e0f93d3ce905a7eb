"""Fingerprint reference outputs on the device, so that analysis can tell which defines agree."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from kernelsweep.core.output_fingerprint import FieldFingerprint, encode_fingerprint
from kernelsweep.core.signature import Field
from kernelsweep.execution.buffers import GuardedBuffer
from kernelsweep.execution.output_comparison import OutputChecker, get_type_code
from kernelsweep.execution.program import CompiledVariant

_PROJECTIONS = 16
_RECORD_LENGTH = _PROJECTIONS + 4


class Sketcher:
    def __init__(self, checker: OutputChecker) -> None:
        self.checker = checker
        self.records = checker.runtime.allocate_buffer(checker.max_group_count * _RECORD_LENGTH * 8)
        self.hash_words = checker.runtime.allocate_buffer(8)
        self._fingerprints: dict[object, str] = {}

    def compute_fingerprint(self, program: CompiledVariant, references: Mapping[str, GuardedBuffer]) -> str:
        """Return the column `reference_fingerprint`. The device is used once for each case's references."""
        key = (program.case.key, *((name, stored.hash) for name, stored in references.items()))
        if key not in self._fingerprints:
            self._fingerprints[key] = encode_fingerprint(
                field
                for name, stored in references.items()
                for field in self._sketch_output(program, name, stored)
            )
        return self._fingerprints[key]

    def _sketch_output(
        self, program: CompiledVariant, name: str, stored: GuardedBuffer
    ) -> list[FieldFingerprint]:
        slot = program.buffer_slots[name]
        largest_count = max(
            *(other.element_count for other in program.buffer_slots.values()),
            *(prod(step.launch.global_size) for step in program.case.steps),
        )
        return [
            FieldFingerprint(
                name=f"{name}.{field.name}".rstrip("."),
                value_count=slot.element_count * field.count,
                written_type=source_field.scalar,
                reference_type=field.scalar,
                is_stated=name in program.case.reference,
                is_reduced=2 * slot.element_count <= largest_count,
                **self._sketch_field(stored, field, slot.element_count),
            )
            for source_field, field in zip(slot.source_layout.fields, stored.layout.fields, strict=True)
        ]

    def _sketch_field(self, stored: GuardedBuffer, field: Field, element_count: int) -> dict[str, Any]:
        checker, runtime, array = self.checker, self.checker.runtime, stored.array
        runtime.fill_buffer(self.hash_words, 0, 8)
        group_count = checker.launch_kernel(
            "sketch_field",
            element_count,
            *(self.records, self.hash_words, np.uint64(element_count), np.int32(field.count)),
            *(array.memory, np.uint64(array.offset + field.offset)),
            *(np.int32(array.layout.size), np.int32(get_type_code(field.scalar))),
        )
        size = group_count * _RECORD_LENGTH * np.dtype(checker.real_type).itemsize
        records = runtime.read_buffer(self.records, size).view(checker.real_type).reshape(_RECORD_LENGTH, -1)
        with np.errstate(over="ignore", invalid="ignore"):
            *projections, total, absolute_total = records[:-2].sum(axis=1, dtype=np.float64).tolist()
        negated_minimum, maximum = records[-2:].max(axis=1).tolist()
        return {
            "exact_hash": runtime.read_buffer(self.hash_words, 8).tobytes().hex(),
            "total": total,
            "absolute_total": absolute_total,
            "minimum": -negated_minimum,
            "maximum": maximum,
            "projections": projections,
        }
