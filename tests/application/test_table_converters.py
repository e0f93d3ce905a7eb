"""The generated converters round exactly as the inputs of a study do."""

import numpy as np
import pyopencl as cl
import pytest

from kernelsweep.application.converters import ELEMENTS_PER_WORK_ITEM, create_format, generate_converters
from kernelsweep.backends.base import import_backend
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.inputs import decode_values, encode_values


def make_vector(scalar, count=1, padded_count=None):
    return Layout(FLOAT_TYPES[scalar].size * (padded_count or count), (Field("", scalar, 0, count),))


def make_struct(size, *members):
    return Layout(size, tuple(Field(f"m{index}", *member) for index, member in enumerate(members)))


LAYOUT_PAIRS = [
    (make_vector("float32"), make_vector("float16")),
    (make_vector("float32"), make_vector("bfloat16")),
    (make_vector("float64"), make_vector("float32")),
    (make_vector("float64"), make_vector("float16")),
    (make_vector("float64"), make_vector("bfloat16")),
    (make_vector("float32", 3, 4), make_vector("float16", 3, 4)),
    (
        make_struct(32, ("uint8", 0), ("float32", 4, 2), ("int32", 12), ("float64", 16), ("float32", 24)),
        make_struct(24, ("uint8", 0), ("float16", 2, 2), ("int32", 8), ("bfloat16", 12), ("float32", 16)),
    ),
    (make_struct(5, ("int8", 0), ("float32", 1)), make_struct(3, ("int8", 0), ("float16", 1))),
]
FORMATS = [create_format(*pair) for pair in [*LAYOUT_PAIRS, [make_vector("float32")] * 2]]
ELEMENT_COUNT = 3001
pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")


@pytest.fixture(scope="module")
def run_converter(cpu):
    context = import_backend("opencl").open_runtime(cpu).context
    queue = cl.CommandQueue(context)
    program = cl.Program(context, generate_converters(FORMATS)).build(cache_dir=False)

    def run(name, wide, narrow, first=0, count=ELEMENT_COUNT):
        """Update `wide` and `narrow` in place, and return the magnitude."""
        arrays = [wide, narrow, np.zeros(1, np.float32)]
        buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
        group_count = -(-count // (64 * ELEMENTS_PER_WORK_ITEM))
        offset, first, count = np.uint64([0, first, count])
        arguments = buffers[0], offset, buffers[1], first, count, buffers[2]
        cl.Kernel(program, name)(queue, (64 * group_count,), (64,), *arguments)
        for array, buffer in zip(arrays, buffers, strict=True):
            cl.enqueue_copy(queue, array, buffer)
        return arrays[2][0]

    return run


def draw_values(layout, seed):
    """Return values from fp16's subnormals to near its maximum, many at or just beside a rounding tie."""
    generator, values = np.random.default_rng(seed), []
    for field in layout.fields:
        shape = (ELEMENT_COUNT, field.count)
        numbers = generator.integers(-4096, 4096, shape) * 2.0 ** generator.integers(-36, 4, shape)
        numbers *= 1 + generator.choice([0, 2.0**-40, -(2.0**-40), 2.0**-20], shape)
        values.append(numbers if field.scalar in FLOAT_TYPES else generator.integers(0, 100, shape))
    return decode_values(encode_values(tuple(values), layout), layout)


@pytest.mark.parametrize("index", range(len(LAYOUT_PAIRS)))
@pytest.mark.slow
def test_conversion_equals_the_rounding_of_inputs(run_converter, index):
    wide_layout, narrow_layout = LAYOUT_PAIRS[index]
    values = draw_values(wide_layout, index)
    wide, expected = encode_values(values, wide_layout), encode_values(values, narrow_layout)
    narrow = np.zeros_like(expected)
    magnitude = run_converter(f"narrow_{index + 1}", wide, narrow)
    np.testing.assert_array_equal(narrow, expected)
    assert magnitude == pytest.approx(max(np.abs(array).max() for array in values), rel=2**-8)
    assert run_converter(f"measure_{index + 1}", wide, narrow) == pytest.approx(magnitude, rel=2**-8)

    widened = np.zeros_like(wide)
    run_converter(f"widen_{index + 1}", widened, narrow)
    np.testing.assert_array_equal(widened, encode_values(decode_values(narrow, narrow_layout), wide_layout))


def test_widening_keeps_unwritten_digits_and_its_range(run_converter):
    wide, narrow = np.full(10, 0.1, np.float32), np.float16([5, 5, 0.1, 0, 7, 5, 5, 5, 5, 5])
    assert run_converter("widen_1", wide, narrow, first=2, count=3) == 7
    np.testing.assert_array_equal(wide, np.float32([0.1, 0.1, 0.1, 0, 7, 0.1, 0.1, 0.1, 0.1, 0.1]))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("narrow_1", np.float32(-65520), np.inf),
        ("narrow_1", np.float32(np.nan), np.nan),
        ("narrow_1", np.float32(1e-12), np.float32(1e-12)),
        ("narrow_3", np.float64(1e300), np.inf),
        ("narrow_3", np.float64(1e-300), np.float32(1e-45)),
        (f"widen_{len(FORMATS)}", np.float32(-np.inf), np.inf),
    ],
)
def test_magnitude_shows_overflow_and_underflow(run_converter, name, value, expected):
    wide = np.zeros(ELEMENT_COUNT, value.dtype)
    wide[-1] = value
    np.testing.assert_array_equal(run_converter(name, wide, np.zeros_like(wide)), expected)


def test_dense_vectors_share_the_scalar_format():
    assert create_format(make_vector("float32", 4), make_vector("float16", 4)) == FORMATS[0]


def test_widening_format_is_refused():
    with pytest.raises(UnsupportedError, match="float32 cannot be converted to float64"):
        create_format(make_vector("float32"), make_vector("float64"))
