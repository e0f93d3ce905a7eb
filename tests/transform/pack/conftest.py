"""Runs a kernel's original and packed versions on small integers, which are exact in every precision."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import Binding, ConversionRequest, KernelCall
from support.kernel_runner import LocalArgument, get_cached_capabilities, run_kernel

GUARD_ELEMENTS = 32
# Macros that let one source compile as either language.
LANGUAGE_MACROS = {
    "opencl": """
#define KERNEL __kernel void
#define HELPER
#define GLOBAL __global
#define LOCAL __local
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define ADD atomic_add
#define X get_global_id(0)
#define Y get_global_id(1)
#define Z get_global_id(2)
#define ITEMS get_global_size(0)
#define LX get_local_id(0)
#define LY get_local_id(1)
#define GROUP get_group_id(0)
#define SIZE get_local_size(0)
""",
    "cuda": """
#define KERNEL __global__ void
#define HELPER __device__
#define GLOBAL
#define LOCAL __shared__
#define SYNC __syncthreads()
#define ADD atomicAdd
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define Z (blockIdx.z * blockDim.z + threadIdx.z)
#define ITEMS (gridDim.x * blockDim.x)
#define LX threadIdx.x
#define LY threadIdx.y
#define GROUP blockIdx.x
#define SIZE blockDim.x
""",
}


class PackingComparison:
    """The original and packed conversions of kernel `f`. `planned` is the `(launch, args)` to convert for."""

    def __init__(self, text, language, capabilities, width=4, precision="fp16-packed", planned=None):
        sources = Sources.from_text(LANGUAGE_MACROS[language] + text, language)
        calls = ()
        if planned:
            launch, args = planned
            scalars = {
                name: Binding(name, (value, value)) for name, value in args.items() if np.isscalar(value)
            }
            buffers = {name: Binding(name, (-30, 30), True) for name in args if name not in scalars}
            calls = (KernelCall("f", launch, scalars | buffers),)
        self.original, self.packed = (
            pipeline.convert(
                ConversionRequest(sources, PRECISIONS[name].with_options(pack=width), {}, calls, capabilities)
            )
            for name in ("original", precision)
        )

    def assert_equivalent(self, device, launch, **args):
        """Assert that both versions produce the same buffers, including the guard elements after each."""
        expected, actual = (
            _run_conversion(device, conversion, launch, args) for conversion in (self.original, self.packed)
        )
        for name in expected:
            np.testing.assert_array_equal(actual[name], expected[name], f"{name} of\n{self.packed.text}")
        assert any((expected[name][:-GUARD_ELEMENTS] != np.ravel(args[name])).any() for name in expected), (
            "the original kernel modified no buffer"
        )


def _run_conversion(device, conversion, launch, args):
    signature, arguments = conversion.signatures["f"], {}
    for parameter in signature.parameters:
        scalar, value = np.dtype(parameter.layout.fields[0].scalar), args[parameter.name]
        if parameter.kind == "buffer":
            arguments[parameter.name] = np.concatenate([np.ravel(value), np.full(GUARD_ELEMENTS, 7)]).astype(
                scalar
            )
        else:
            arguments[parameter.name] = (
                LocalArgument(value * parameter.layout.size)
                if parameter.kind == "local"
                else scalar.type(value)
            )
    launch, extra = conversion.map_launch("f", launch)
    run_kernel(device, conversion.text, signature.entry, launch, [*arguments.values(), *map(np.int32, extra)])
    return {name: array.astype(float) for name, array in arguments.items() if isinstance(array, np.ndarray)}


@pytest.fixture
def build_comparison():
    return lambda device, text, **options: PackingComparison(
        text, device.language, get_cached_capabilities(device), **options
    )


@pytest.fixture
def comparison_class():
    return PackingComparison


@pytest.fixture
def build_covering_launch():
    """Return a function that builds the smallest launch of whole groups that covers `items` work-items."""

    def build_launch(items, local, shared=0):
        items, local = np.atleast_1d(items).tolist(), np.atleast_1d(local).tolist()
        return Launch(
            tuple(-(-n // size) * size for n, size in zip(items, local, strict=True)), tuple(local), shared
        )

    return build_launch


@pytest.fixture
def generate_integers():
    generator = np.random.default_rng(5)
    return lambda count, low=-9, high=10: generator.integers(low, high, count)
