"""Generated kernels match the original in every precision and with any values pinned."""

import random

import numpy as np
import pytest

from support.compiled_rows import compile_for_target, needs_nvidia
from support.conversion_runner import compute_relative_error, convert_and_run, convert_text

pytestmark = pytest.mark.slow

TOLERANCES = {
    "fp64": 1e-6,
    "fp16": 4e-3,
    "fp16-naive": 4e-3,
    "fp16-storage": 2e-3,
    "bf16": 3e-2,
    "bf16-storage": 2e-2,
}
SPELLINGS = {
    "opencl": {
        "device": "",
        "kernel": "kernel void",
        "memory": "global ",
        "vector": "(float2)",
        "i": "get_global_id(0)",
    },
    "cuda": {
        "device": "__device__ ",
        "kernel": "__global__ void",
        "memory": "",
        "vector": "make_float2",
        "i": "threadIdx.x",
    },
}
KERNEL_PREFIX = """
#define T float
#define GAIN 0.75f
#define MEAN(a, b) (((a) + (b)) / 2)
#define DAMP(v) MEAN(v, GAIN)
typedef float real;
typedef struct {{ real u; float2 w; }} Cell;
{device}T blend(real a, float b) {{ return DAMP(a) * sqrt(b); }}
{device}void nudge(float *p, T by) {{ *p = MEAN(*p, by); }}
{kernel} k({memory}const real *x, {memory}T *out, float a) {{
    int i = {i};
    float v0 = x[i], v1 = x[i + 1], list[2] = {{x[i + 2], 1}};
    real v2 = a;
    T v3 = 1.25;
    float2 pair = {vector}(x[i + 3], a);
    Cell cell = {{x[i + 4], pair}};
"""
LVALUES = ["v0", "v1", "v2", "v3", "list[0]", "list[i & 1]", "pair.x", "pair.y", "cell.u", "cell.w.y"]
# Every value stays positive and near 1, so that an error can only come from the conversion.
FORMS = [
    "({} + {}) * 0.5f", "sqrt({} * {})", "MEAN({}, {})", "DAMP({} / ({} + 1)) + 0.5", "blend({}, {})",
    "fmin({}, {})", "(i & 2 ? {} : {})", "fma({}, 0.5f, {} / 2)", "(real)({}) * exp(-({}) / 4.0)",
    "(T)(({} > 9) + {})", "{vector}({}, {}).y", "(2 - 1 / (1 + fabs(-({})) * {})) * GAIN",
]  # fmt: skip


def generate_expression(rng, spellings, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*LVALUES, "x[i]", "a", "GAIN", "1.0f"])
    parts = (generate_expression(rng, spellings, depth - 1) for _ in range(2))
    return "(float)(" + rng.choice(FORMS).format(*parts, **spellings) + ")" if rng.random() < 0.9 else "v1"


def generate_kernel(seed, language):
    rng, spellings, lines = random.Random(seed), SPELLINGS[language], []
    for _ in range(8):
        lvalue, value = rng.choice(LVALUES), generate_expression(rng, spellings, 2)
        lines.append(
            rng.choice(
                [
                    f"{lvalue} = {value};",
                    f"{lvalue} *= 0.5f; {lvalue} += {value} / 2;",
                    f"{lvalue} /= 0.5f + {value} / 2;",
                    f"nudge(&{rng.choice(LVALUES[:6])}, {value});",
                    f"for (int j = 0; j < 3; j++) {lvalue} += {value} / 32;",
                    f"if (i % 3) {{ cell.w = pair; {lvalue} = v2 = {value}; }}",
                ]
            )
        )
    return KERNEL_PREFIX.format(**spellings) + "\n".join(lines) + f"\nout[i] = {' + '.join(LVALUES)};\n}}"


def sample_narrowed_names(seed, text, language):
    names = [decision.name for decision in convert_text(text, "fp16", language).plan if decision.narrowed]
    return tuple(random.Random(seed).sample(names, seed % 4 * len(names) // 5))


@pytest.mark.parametrize("seed", range(8))
def test_generated_kernels_agree_with_the_original(device, seed):
    text = generate_kernel(seed, device.language)
    args = {"x": np.random.default_rng(seed).uniform(0.5, 1.5, 40), "out": np.zeros(32), "a": 1.125}
    expected = convert_and_run(device, text, "original", args, 32, 32)[0]["out"]
    keep = sample_narrowed_names(seed, text, device.language)
    for precision in list(TOLERANCES)[seed % 2 :: 2]:
        result, _ = convert_and_run(device, text, precision, args, 32, 32, keep=keep, observe=seed % 3 == 0)
        assert compute_relative_error(result["out"], expected) < TOLERANCES[precision], precision


@needs_nvidia
@pytest.mark.parametrize("seed", range(6))
def test_generated_cuda_kernels_compile(seed):
    text = generate_kernel(seed, "cuda")
    conversion = convert_text(
        text, list(TOLERANCES)[seed], "cuda", keep=sample_narrowed_names(seed, text, "cuda")
    )
    assert compile_for_target(conversion.text, "sm_90").names["k"]
