"""CUDA's aligned vectors, vector atomics and raw 16-bit types convert."""

import pytest

from support.compiled_rows import compile_for_target, needs_nvidia
from support.conversion_runner import convert_text

pytestmark = pytest.mark.slow

SOURCES = {
    "aligned": """__global__ void k(const double4_32a *x, double4_16a *y) {
        double4_32a v = x[threadIdx.x]; y[threadIdx.x] = make_double4_16a(2 * v.x, v.y, v.z, v.w); }""",
    "atomic": """__global__ void k(const float2 *x, float2 *y, float4 *z) {
        float2 v = x[threadIdx.x]; atomicAdd(y, v); atomicAdd(z, make_float4(v.x, 1, 2, 2 * v.y)); }""",
    "raw": """#include <cuda_fp16.h>
    __global__ void k(const float *x, float *y) {
        __half_raw r; r.x = 0x3c00; __half h = r; __half_raw s = __float2half(*y);
        __half2_raw p; p.x = p.y = s.x; __half2 pair = p;
        y[threadIdx.x] = x[threadIdx.x] * __half2float(h) + __low2float(pair); }""",
}


@needs_nvidia
@pytest.mark.parametrize(
    ("precision", "scalar"), [("fp64", "float64"), ("fp16", "float16"), ("bf16-packed", "bfloat16")]
)
@pytest.mark.parametrize("text", SOURCES.values(), ids=SOURCES)
def test_input_is_converted_and_compiles(text, precision, scalar):
    conversion = convert_text(text, precision, "cuda")
    assert conversion.signatures["k"].parameters[0].layout.fields[0].scalar == scalar
    assert compile_for_target(conversion.text, "sm_90").image
