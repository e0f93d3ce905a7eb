"""Whether two fingerprints of reference outputs agree within rounding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.output_fingerprint import FieldFingerprint

_ESTIMATE_MARGIN = 3
"""Covers the errors of two runs, and the variance of a distance estimated from the projections."""
_MIN_RESOLUTION = 2**-22
_MAX_QUANTISATION_ERROR = 1e-2


class ReferenceOutputs(NamedTuple):
    """The reference outputs at one point of a kernel's axes, and the errors of the original there."""

    fields: Sequence[FieldFingerprint]
    rounding_error: float = 0.0
    repeat_error: float = 0.0
    has_labels: bool = True
    """False if every integer field is a rounded quantity."""

    @property
    def structure(self) -> tuple[tuple[str, int], ...]:
        return tuple((field.name, field.value_count) for field in self.fields)

    def get_tolerance(self, field: FieldFingerprint) -> float:
        """Return the relative difference in `field` that rounding or scheduling can explain."""
        rounding = 0.0 if field.is_stated else _ESTIMATE_MARGIN * self.rounding_error
        noise = 0.0 if field.is_stated else _ESTIMATE_MARGIN * self.repeat_error
        if field.written_type not in FLOAT_TYPES:
            if self.has_labels:
                # Float atomics in another output do not excuse a different index.
                return noise if self.repeat_error > FLOAT_TYPES["float32"].tolerance else 0.0
            return max(noise, min(rounding, _MAX_QUANTISATION_ERROR))
        widened = FLOAT_TYPES[field.reference_type].tolerance < FLOAT_TYPES[field.written_type].tolerance
        resolution = max(FLOAT_TYPES[field.written_type].epsilon, _MIN_RESOLUTION)
        floor = resolution if widened else FLOAT_TYPES[field.reference_type].tolerance
        return max(floor, noise, min(rounding, FLOAT_TYPES["float32"].tolerance))


def _estimate_field_difference(field: FieldFingerprint, other: FieldFingerprint) -> float:
    distance, norm = math.dist(field.projections, other.projections), math.hypot(*other.projections)
    return distance / norm if norm else math.inf if distance else 0.0


def estimate_difference(outputs: ReferenceOutputs, other: ReferenceOutputs) -> float | None:
    """Estimate `norm(outputs - other) / norm(other)` for the worst field; None if the sizes differ."""
    if outputs.structure != other.structure:
        return None
    return max(map(_estimate_field_difference, outputs.fields, other.fields))


def _match_elements(field: FieldFingerprint, other: FieldFingerprint, tolerance: float) -> bool:
    same_hash = field.exact_hash == other.exact_hash
    if field.value_count != other.value_count:
        return False
    if field.written_type in FLOAT_TYPES:
        return same_hash and _estimate_field_difference(field, other) <= tolerance
    return same_hash or 0 < _estimate_field_difference(field, other) <= tolerance


def _match_reductions(field: FieldFingerprint, other: FieldFingerprint, tolerance: float) -> bool:
    """Compare sums and extrema. Zero is no evidence: padding and cancelling values also give zero."""
    scale = tolerance * max(field.absolute_total, other.absolute_total)
    extremes = ((field.minimum, other.minimum), (field.maximum, other.maximum))
    return (field.is_reduced and other.is_reduced) and (
        abs(field.total - other.total) <= scale < abs(other.total)
        or any(
            value and math.isclose(value, other_value, rel_tol=tolerance) for value, other_value in extremes
        )
    )


def _pair_fields(
    outputs: ReferenceOutputs, other: ReferenceOutputs
) -> list[tuple[FieldFingerprint, FieldFingerprint, float]]:
    if [field.name for field in outputs.fields] != [field.name for field in other.fields]:
        return []
    return [
        (field, other_field, max(outputs.get_tolerance(field), other.get_tolerance(other_field)))
        for field, other_field in zip(outputs.fields, other.fields, strict=True)
    ]


def match_outputs(outputs: ReferenceOutputs, other: ReferenceOutputs) -> bool:
    """Return whether every field agrees element by element."""
    pairs = _pair_fields(outputs, other)
    return bool(pairs) and all(_match_elements(*pair) for pair in pairs)


def match_partial_results(
    outputs: ReferenceOutputs, other: ReferenceOutputs, same_declared_work: bool
) -> bool:
    """Return whether each field agrees element by element, or else in its sum, minimum or maximum.

    Equal sums alone also fit pooling with another window, so either `work.flops` or one field that agrees
    element by element must show that the partial results are combined.
    """
    pairs = _pair_fields(outputs, other)
    partial = [pair for pair in pairs if not _match_elements(*pair)]
    is_combined = same_declared_work or len(partial) < len(pairs)
    return bool(pairs) and is_combined and all(_match_reductions(*pair) for pair in partial)
