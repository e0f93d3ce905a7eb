import math

import numpy as np
import pytest

from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest
from support.kernel_runner import get_cached_capabilities, run_kernel

pytestmark = pytest.mark.slow

FUNCTIONS = {
    "exp(v)": np.exp,
    "log(v)": np.log,
    "sqrt(v)": np.sqrt,
    "rsqrt(v)": lambda v: 1 / np.sqrt(v),
    "3.0f / v": lambda v: 3 / v,
    "sin(v)": np.sin,
    "cos(v)": np.cos,
    "tanh(v)": np.tanh,
    "erfc(v)": np.vectorize(math.erfc),
    "pow(v, 3.0f)": lambda v: v**3,
    "pow(v, 0.75f)": lambda v: v**0.75,
    "pow(v, v)": lambda v: v**v,
}
HEADS = {
    "cuda": "__global__ void f(const float *x, float *y) { int i = blockIdx.x * blockDim.x + threadIdx.x;",
    "opencl": "kernel void f(global const float *x, global float *y) { int i = get_global_id(0);",
}


def test_paired_functions_are_close_for_every_finite_half(device):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    stores = "".join(f"y[{index * x.size} + i] = {call};" for index, call in enumerate(FUNCTIONS))
    sources = Sources.from_text(f"{HEADS[device.language]} float v = x[i]; {stores} }}", device.language)
    packed = pipeline.convert(
        ConversionRequest(
            sources,
            PRECISIONS["fp16-packed"].with_options(pack=2),
            capabilities=get_cached_capabilities(device),
        )
    )
    y = np.zeros((len(FUNCTIONS), x.size), np.float16)
    launch, extra = packed.map_launch("f", Launch((x.size,), (64,)))
    run_kernel(device, packed.text, "f", launch, [x, y, *map(np.int32, extra)])
    ulps = 1 if device.arch.startswith("sm_") else 4
    with np.errstate(all="ignore"):
        for (call, function), actual in zip(FUNCTIONS.items(), y, strict=True):
            expected = function(x.astype(float)).astype(np.float16)
            is_close = np.abs(actual.astype(float) - expected) <= ulps * np.spacing(np.abs(expected)) + 1e-6
            mismatches = ~(is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
            assert not mismatches.any(), (
                f"{call} at {x[mismatches][:5]}: {actual[mismatches][:5]}, not {expected[mismatches][:5]}"
            )
