"""The error of the host's reads."""

import itertools
import math

import numpy as np
import pytest

from kernelsweep.application.optimization import read_comparison
from kernelsweep.application.optimization.read_comparison import BufferType, compare_reads
from kernelsweep.application.trace import Allocation, BufferRange, ReadEvent
from kernelsweep.core.signature import Field, Layout

ALLOCATION = Allocation(0, 1)
FLOATS = BufferType("k.x", Layout(4, (Field("", "float32"),)))
DOUBLES = BufferType("k.x", Layout(8, (Field("", "float64"),)))
LABELS = BufferType("k.x", Layout(4, (Field("", "int32"),)), frozenset([""]), is_written=True)


@pytest.fixture
def create_read(tmp_path):
    numbers = itertools.count()

    def create(array, offset=0, ordinal=0):
        path = tmp_path / str(next(numbers))
        path.write_bytes(array.tobytes())
        return ReadEvent(BufferRange(ALLOCATION, offset, array.nbytes), ordinal, path)

    return create


def bind_types(*buffer_types):
    return {ALLOCATION: [(BufferRange(ALLOCATION, 0, 2**20), item) for item in buffer_types]}


@pytest.mark.parametrize("seed", range(10))
def test_error_is_the_relative_norm_for_any_chunk_size_and_scale(create_read, monkeypatch, seed):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(read_comparison, "CHUNK_BYTES", int(generator.integers(1, 200)))
    expected = generator.normal(size=100) * (np.arange(100) >= 30)
    actual = expected + generator.normal(size=100) * 1e-3
    scale = 10.0 ** generator.choice([-100, 0, 100])
    comparison = compare_reads(
        [create_read(actual * scale)], [create_read(expected * scale)], bind_types(DOUBLES)
    )
    assert comparison.error == pytest.approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1, np.nan], [1, 2], math.inf),
        ([1, 2], [1, np.inf], math.inf),
        ([1.5, np.nan, np.inf], [1, np.nan, np.inf], 0.5),
        ([0, 1e-30], [0, 0], math.inf),
    ],
)
def test_special_values(create_read, actual, expected, error):
    reads = ([create_read(np.float32(values))] for values in (actual, expected))
    assert compare_reads(*reads, bind_types(FLOATS)).error == error


def test_small_late_read_is_not_masked_by_a_large_one(create_read):
    reads = ([create_read(np.float32([1e6])), create_read(np.float32([late]), ordinal=1)] for late in (2, 1))
    assert compare_reads(*reads, bind_types(FLOATS)).error == 1


def test_labels_count_the_share_that_differs(create_read):
    expected = np.arange(1000, 1100, dtype=np.int32)
    actual = expected + (np.arange(100, dtype=np.int32) < 7)
    assert compare_reads([create_read(actual)], [create_read(expected)], bind_types(LABELS)).error == 0.07


def test_floating_parameter_types_a_buffer_that_another_kernel_clears_as_integers(create_read):
    reads = ([create_read(np.float32([value]))] for value in (1.25, 1))
    assert compare_reads(*reads, bind_types(LABELS, FLOATS)).error == 0.25


def test_read_that_starts_inside_a_struct_uses_each_field_type(create_read):
    layout = Layout(8, (Field("id", "int32"), Field("mass", "float32", 4)))
    expected = np.array([(1, 2.0), (2, 2.0)], "i4,f4")
    actual = np.array([(1, 2.5), (2, 2.5)], "i4,f4")
    reads = ([create_read(array.view(np.uint8)[4:], offset=4)] for array in (actual, expected))
    assert compare_reads(*reads, bind_types(BufferType("k.x", layout, frozenset(["id"])))).error == 0.25


def test_bytes_of_unknown_type_must_be_equal(create_read):
    comparison = compare_reads([create_read(np.float32([1.0001, 2]))], [create_read(np.float32([1, 2]))], {})
    assert (comparison.error, comparison.untyped_difference_count) == (0.5, 1)


def test_reads_that_cannot_be_paired_are_a_mismatch(create_read):
    ones = np.ones(4, np.float32)
    read = create_read(ones)
    for reads, text in [
        ([], "0 times instead of 1"),
        ([read, create_read(ones, ordinal=1)], "2 times instead of 1"),
        ([create_read(ones, offset=4)], "other ranges"),
        ([create_read(ones[:2])], "other ranges"),
        ([ReadEvent(read.range, 0, None)], "not saved"),
    ]:
        comparison = compare_reads(reads, [read], bind_types(FLOATS))
        assert comparison.error == math.inf
        assert text in comparison.mismatch


def test_read_that_was_replaced_on_disk_is_counted_and_not_compared(create_read):
    last = create_read(np.float32([2]), ordinal=1)
    reference = [create_read(np.float32([1])), create_read(np.float32([2]), ordinal=1)]
    comparison = compare_reads([ReadEvent(last.range, 0, last.path), last], reference, bind_types(FLOATS))
    assert (comparison.error, comparison.skipped_count) == (0, 1)
