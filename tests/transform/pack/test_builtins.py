"""The built-in kernels, packed, at sizes that no width divides. Buffers end exactly where their data does."""

import numpy as np
import pytest

from kernelsweep.core.flags import PRESETS, Flags
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.execution import binding, inputs, variant_compilation
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_study
from kernelsweep.transform import pipeline
from kernelsweep.transform.signatures import extract_signatures
from support.kernel_runner import get_cached_capabilities, run_kernel

pytestmark = pytest.mark.slow

SIZES = {
    "axpy": 1001,
    "fma_chain": 259,
    "dot": 5003,
    "stencil": 37,
    "matmul": 19,
    "nbody": 67,
    "black_scholes": 515,
}


def run_builtin_kernel(device, kernel, n, precision, width):
    cases = load_study({"kernels": {"name": kernel, "params": {"n": n}}}).cases
    case = next(candidate for candidate in cases if candidate.sources.language == device.language)
    variant = Variant(
        case, PRECISIONS[precision].with_options(pack=width), PRESETS["default"], device, Settings()
    )
    conversion = pipeline.convert(
        variant_compilation.create_request(variant, get_cached_capabilities(device), None)
    )
    (step,) = binding.bind_steps(case, extract_signatures(case.sources, case.defines))
    signature, args, results = conversion.signatures[step.step.entry], [], []
    for original, converted in zip(step.signature.parameters, signature.parameters, strict=True):
        argument = step.args[original.name]
        if argument.contents:
            raw = inputs.encode_values(
                inputs.generate_input(case, argument, original.layout), converted.layout
            ).copy()
        else:
            raw = np.full(np.prod(argument.shape) * converted.layout.size, 255, np.uint8)
        args.append(raw if converted.kind == "buffer" else raw.view(converted.layout.fields[0].scalar)[0])
        results += [(raw, converted.layout)] * argument.output
    launch, extra = conversion.map_launch(step.step.entry, step.step.launch)
    defines = tuple(f"-D{name}={value}" for name, value in case.defines.items())
    flags = Flags("defines", defines, defines)
    run_kernel(device, conversion.text, signature.entry, launch, [*args, *map(np.int32, extra)], flags)
    return np.concatenate([inputs.decode_values(*result)[0].ravel() for result in results])


def assert_matches_original(device, kernel, n, precision, width, tolerance):
    expected = run_builtin_kernel(device, kernel, n, "original", None)
    actual = run_builtin_kernel(device, kernel, n, precision, width)
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("kernel", SIZES)
def test_packed_kernel_matches_original_at_odd_size(device, kernel):
    assert_matches_original(device, kernel, SIZES[kernel], "fp16-packed", 8, 2e-2)


@pytest.mark.parametrize(
    ("kernel", "n", "width"),
    [("stencil", 40, 8), ("stencil", 40, 16), ("matmul", 24, 4), ("dot", 4104, 2), ("fma_chain", 1016, 16)],
)
def test_aligned_rows_with_partial_last_group(device, kernel, n, width):
    assert_matches_original(device, kernel, n, "fp16-packed", width, 2e-2)


@pytest.mark.parametrize(("kernel", "n"), [("axpy", 1003), ("stencil", 24)])
def test_bfloat16_packed_matches_original(device, kernel, n):
    assert_matches_original(device, kernel, n, "bf16-packed", 4, 3e-2)
