"""The error of everything that the host reads back, as docs/measuring.md defines it for a kernel's output."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelsweep.application.trace import Allocation, BufferRange, ReadEvent
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.field_errors import compute_label_error
from kernelsweep.execution.inputs import decode_values
from kernelsweep.execution.output_comparison import divide_norms

CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class BufferType:
    """How a kernel's parameter interprets a buffer."""

    name: str
    """`kernel.parameter`."""
    layout: Layout
    label_fields: frozenset[str] = frozenset()
    """The names of the fields that hold indices, labels or counts."""
    is_written: bool = False

    @property
    def has_floats(self) -> bool:
        return any(member.scalar in FLOAT_TYPES for member in self.layout.fields)


type BufferTypes = Mapping[Allocation, Sequence[tuple[BufferRange, BufferType]]]
"""The ranges of each allocation that were bound to a parameter."""


@dataclass
class ReadComparison:
    errors: dict[Allocation, float] = field(default_factory=dict)
    """For each allocation, the maximum over its reads and fields."""
    mismatch: str = ""
    """Why the runs cannot be compared."""
    has_nonzero_values: bool = False
    """Whether the reference read anything but zeros and NaN."""
    skipped_count: int = 0
    """The reads that a later one of the same buffer replaced on disk."""
    untyped_difference_count: int = 0
    """The reads with differences in bytes that no known parameter was bound to."""

    @property
    def error(self) -> float:
        return math.inf if self.mismatch else max(self.errors.values(), default=0.0)


@dataclass
class _FieldSums:
    error_squares: float = 0.0
    reference_squares: float = 0.0
    mismatch_count: int = 0
    value_count: int = 0
    scale: float = 0.0
    """The values are divided by this, so that the squares of doubles stay in range."""

    def add_values(self, actual: np.ndarray, expected: np.ndarray) -> None:
        is_equal = (actual == expected) | ((actual != actual) & (expected != expected))
        self.value_count += expected.size
        self.mismatch_count += expected.size - int(is_equal.sum())
        is_finite = np.isfinite(actual) & np.isfinite(expected)
        if not (is_equal | is_finite).all():
            self.error_squares = math.inf
        actual, expected = (values[is_finite].astype(np.float64) for values in (actual, expected))
        if (scale := float(np.abs(expected).max(initial=0.0))) > self.scale:
            if self.scale and self.error_squares < math.inf:
                self.error_squares *= (self.scale / scale) ** 2
                self.reference_squares *= (self.scale / scale) ** 2
            elif self.error_squares < math.inf:
                self.error_squares = self.error_squares / scale / scale
            self.scale = scale
        actual, expected = actual / (self.scale or 1.0), expected / (self.scale or 1.0)
        self.error_squares += float(np.square(actual - expected).sum())
        self.reference_squares += float(np.square(expected).sum())

    def compute_error(self, is_label: bool) -> float:
        error = divide_norms(self.error_squares, self.reference_squares)
        return compute_label_error(self.mismatch_count / self.value_count, error) if is_label else error


class _SavedRead(NamedTuple):
    range: BufferRange
    actual: np.ndarray
    expected: np.ndarray


def compare_reads(
    reads: Sequence[ReadEvent], reference_reads: Sequence[ReadEvent], buffer_types: BufferTypes
) -> ReadComparison:
    """Compare each read with the reference's read of the same allocation and ordinal."""
    comparison = ReadComparison()
    actual, expected = _group_by_allocation(reads), _group_by_allocation(reference_reads)
    for allocation in dict.fromkeys((*expected, *actual)):
        bindings = buffer_types.get(allocation, ())
        name = describe_allocation(allocation, buffer_types)
        if mismatch := _describe_mismatch(actual[allocation], expected[allocation]):
            comparison.mismatch = f"{name}: {mismatch}"
            break
        pairs = list(zip(actual[allocation], expected[allocation], strict=True))
        last_reads = {read.path: read for pair in pairs for read in pair}
        errors = [0.0]
        for read, reference in pairs:
            assert read.path and reference.path
            if last_reads[read.path].ordinal != read.ordinal or (
                last_reads[reference.path].ordinal != reference.ordinal
            ):
                comparison.skipped_count += 1
            elif read.range.size:
                saved = _SavedRead(read.range, _load_bytes(read.path), _load_bytes(reference.path))
                errors += _compare_read(saved, bindings, comparison)
        comparison.errors[allocation] = max(errors)
    return comparison


def describe_allocation(allocation: Allocation, buffer_types: BufferTypes) -> str:
    bindings = buffer_types.get(allocation, ())
    return min(bindings, key=_rank_binding)[1].name if bindings else f"buffer {allocation.id}"


def _rank_binding(binding: tuple[BufferRange, BufferType]) -> tuple[int, ...]:
    """Sort the most specific type first: a kernel that clears or copies a buffer may take it as integers."""
    bound, buffer_type = binding
    return not buffer_type.has_floats, not buffer_type.is_written, bool(buffer_type.label_fields), bound.size


def _group_by_allocation(reads: Sequence[ReadEvent]) -> dict[Allocation, list[ReadEvent]]:
    groups = defaultdict(list)
    for read in reads:
        groups[read.range.allocation].append(read)
    return groups


def _describe_mismatch(reads: Sequence[ReadEvent], reference_reads: Sequence[ReadEvent]) -> str:
    if len(reads) != len(reference_reads):
        return f"the host read it {len(reads):,} times instead of {len(reference_reads):,}"
    if [read.range for read in reads] != [read.range for read in reference_reads]:
        return "the host read other ranges of it"
    if any(read.path is None for read in (*reads, *reference_reads)):
        return "a read was not saved, because of the disk limit or a pending user event"
    return ""


def _load_bytes(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _compare_read(
    read: _SavedRead, bindings: Sequence[tuple[BufferRange, BufferType]], comparison: ReadComparison
) -> Iterator[float]:
    """Yield the error of each field. A byte has the type of the most specific parameter that covers it."""
    overlapping = sorted(
        (binding for binding in bindings if binding[0].overlaps(read.range)), key=_rank_binding
    )
    untyped = [(0, read.range.size)]
    for bound, buffer_type in overlapping:
        bound_start = bound.offset - read.range.offset
        bound_end, remaining = bound_start + bound.size, []
        for start, end in untyped:
            first, last = max(start, bound_start), min(end, bound_end)
            if first < last:
                yield from _compare_range(read, first, last, first - bound_start, buffer_type, comparison)
            remaining += [(start, min(end, bound_start)), (max(start, bound_end), end)]
        untyped = [(start, end) for start, end in remaining if start < end]
    for start, end in untyped:
        words = BufferType("", Layout(4, (Field("", "uint32"),)), frozenset([""]))
        errors = list(_compare_range(read, start, end, 0, words, comparison))
        comparison.untyped_difference_count += any(errors)
        yield from errors


def _compare_range(
    read: _SavedRead, start: int, end: int, phase: int, buffer_type: BufferType, comparison: ReadComparison
) -> list[float]:
    """Compare the bytes from `start` to `end`, of which the first is `phase` bytes into the bound buffer."""
    layout = buffer_type.layout
    sums = [_FieldSums() for _ in layout.fields]
    step = max(CHUNK_BYTES // layout.size, 1) * layout.size
    for chunk_start in range(start - phase % layout.size, end, step):
        first, last = max(chunk_start, start), min(chunk_start + step, end)
        # Zeros complete an element that was read in part.
        padding = first - chunk_start, (chunk_start - last) % layout.size
        actual, expected = (
            decode_values(np.pad(data[first:last], padding), layout) for data in (read.actual, read.expected)
        )
        with np.errstate(all="ignore"):
            for field_sums, values, reference_values in zip(sums, actual, expected, strict=True):
                field_sums.add_values(values, reference_values)
    comparison.has_nonzero_values |= any(field_sums.reference_squares for field_sums in sums)
    return [
        field_sums.compute_error(member.name in buffer_type.label_fields)
        for field_sums, member in zip(sums, layout.fields, strict=True)
    ]
