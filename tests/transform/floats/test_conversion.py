"""End-to-end conversions, run and compared with the original kernel."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.errors import CompileError, UnsupportedError
from kernelsweep.core.signature import Field
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest
from support import kernel_runner
from support.compiled_rows import compile_for_target, inspect_kernel, needs_amd, needs_nvidia
from support.conversion_runner import (
    convert_and_run,
    convert_text,
    create_request,
    get_converted_file,
    get_decisions,
)

pytestmark = pytest.mark.slow

SAMPLES = {
    language: (Path(__file__).parent / "samples" / f"features.{suffix}").read_text()
    for language, suffix in (("opencl", "cl"), ("cuda", "cu"))
}
RANDOM = np.random.default_rng(0).uniform(0.5, 1.5, (2, 16))
ARGS = {"x": RANDOM[0], "y": RANDOM[1], "out": np.zeros(40), "more": np.zeros(2), "scratch": 4, "gain": 1.5}


def assert_sample_agrees(device, precision, half=None):
    expected, _ = convert_and_run(device, SAMPLES[device.language], "original", ARGS)
    result, conversion = convert_and_run(device, SAMPLES[device.language], precision, ARGS, half=half)
    for name in ("out", "more"):
        np.testing.assert_allclose(result[name], expected[name], {"bf": 4e-2}.get(precision[:2], 5e-3))
    return conversion


@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16", "fp16-naive", "bf16", "bf16-storage"])
def test_sample_constructs_match_the_original(device, precision):
    conversion = assert_sample_agrees(device, precision)
    assert conversion.signatures["k"].parameters[1].layout.size == {"fp64": 8, "fp32": 4}.get(precision, 2)


@pytest.mark.parametrize("half", ["operators", "storage"])
@pytest.mark.parametrize("precision", ["fp16", "fp16-naive"])
def test_devices_with_partial_half_support(cpu, precision, half):
    if half == "operators" and kernel_runner.get_cached_capabilities(cpu).half != "full":
        pytest.skip("needs a runtime with the half type")
    assert assert_sample_agrees(cpu, precision, half).emulated == (half == "storage")


@needs_nvidia
@pytest.mark.parametrize(
    "precision", ["original", "fp64", "fp16", "fp16-naive", "bf16", "fp16-storage", "probe"]
)
def test_every_cuda_construct_compiles(precision):
    if precision == "probe":
        conversion = pipeline.build_probe(create_request(SAMPLES["cuda"], "fp16", "cuda")).conversion
    else:
        conversion = convert_text(SAMPLES["cuda"], precision, "cuda")
    assert compile_for_target(conversion.text, "sm_90").names["k"]


@needs_amd
def test_half_source_compiles_for_amd():
    text = "kernel void k(global float4* x, float a) { x[0] = fma(x[1], a, sqrt(x[2])); }"
    assert compile_for_target(convert_text(text, "fp16").text, "gfx900").names["k"]


def test_layout_comments_and_host_code_are_kept():
    text = (
        "// float in a comment\n#define HALF 0.5f\n"
        "__global__ void k( float *x )  /* float */\n{\n\tx[0] *=  HALF ;\n}\n"
        'int main() { float f = HALF; puts("float"); }\n'
    )
    expected = text.replace("( float *x", "( __half *x").replace("*=  HALF", "*=  (__half)HALF")
    assert get_converted_file(convert_text(text, "fp16", "cuda")) == expected


def test_a_function_that_the_host_calls_is_copied():
    helper = "__host__ __device__ float twice(float v) { return 2 * v; }"
    text = (
        f"{helper}\n__global__ void k(float* x) {{ x[0] = twice(x[1]); }}\nint main() {{ return twice(1); }}"
    )
    converted_text = get_converted_file(convert_text(text, "fp64", "cuda"))
    assert helper in converted_text and "return twice(1);" in converted_text
    assert "__device__ double twice_ks(double v)" in converted_text and "twice_ks(x[1])" in converted_text


def test_a_typedef_changes_when_most_uses_do():
    text = """typedef float real;
        kernel void k(global real* x, global real* y) { real s = 0; while (*x) s += *x++; *y = s; }"""
    converted_text = get_converted_file(convert_text(text, "fp16"))
    assert (
        "typedef half real;" in converted_text
        and "global real* x" in converted_text
        and "float s = 0" in converted_text
    )


def test_conversion_to_the_original_type_changes_nothing():
    text = "#ifdef A\n#endif\nkernel void k(global float* x) { x[0] *= 2.0f; }"
    assert convert_text(text, "fp32").text == convert_text(text, "original").text


def test_double_source_narrows():
    text = "kernel void k(global double* x, double a) { x[0] = fmin(x[1] * a * M_PI, DBL_MAX) + 1e-300; }"
    assert "double" not in get_converted_file(conversion := convert_text(text, "fp32"))
    assert "M_PI_F" in conversion.text and "1.175494351e-38f" in conversion.text


def test_templates_keep_their_entry_names():
    text = "template <class T, int N> __global__ void k(T* x) { x[0] *= N; }"
    conversion = convert_text(text, "fp16", "cuda", entries=("k<float, 2>", "k<int, 2>"))
    scalars = {
        name: signature.parameters[0].layout.fields[0].scalar
        for name, signature in conversion.signatures.items()
    }
    assert scalars == {"k<float, 2>": "float16", "k<int, 2>": "int32"}


def test_emulated_storage_has_a_floating_signature():
    conversion = convert_text("kernel void k(global float2* x, global ushort* n) { x[*n] *= 3; }", "bf16")
    layouts = [parameter.layout.fields for parameter in conversion.signatures["k"].parameters]
    assert layouts == [(Field("", "bfloat16", 0, 2),), (Field("", "uint16"),)]
    assert conversion.emulated and "no bf16 arithmetic" in conversion.notes[0]
    assert pickle.loads(pickle.dumps(conversion)) == conversion


@pytest.mark.parametrize(("precision", "kind"), [("bf16", "bfloat16"), ("fp16", "float16")])
def test_emulation_rounds_every_operation_exactly(cpu, precision, kind):
    import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)

    x, y = np.random.default_rng(1).normal(0, 8, (2, 4096)).astype(kind)
    x[:3] = np.nan, np.inf, 0
    text = """kernel void k(global float* x, global float* y) {
        int i = get_global_id(0); y[i] = (x[i] * y[i] + x[i]) - y[i]; }"""
    result, _ = convert_and_run(
        cpu,
        text,
        precision,
        {"x": x.astype(float), "y": y.astype(float)},
        4096,
        half="storage",
        observe=False,
    )
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result["y"], ((x * y + x) - y).astype(float))


def test_opencl_2_built_ins():
    text = """kernel void k(global float* x, global atomic_int* count) {
        size_t i = get_global_linear_id();
        x[i] = work_group_reduce_add(x[i]) * sub_group_reduce_max(x[i]);
        atomic_fetch_add_explicit(count, 1, memory_order_relaxed); }"""
    assert "work_group_reduce_add((float)x[i])" in convert_text(text, "fp16").text
    assert "work_group_reduce_add(x[i])" in convert_text(text, "fp64").text


def test_unfused_products_stay_unfused():
    text = "__global__ void k(float* x) { x[0] = __fmul_rn(x[1], x[2]) + x[3]; }"
    assert "__dmul_rn" in convert_text(text, "fp64", "cuda").text
    assert "__hmul_rn" in convert_text(text, "fp16", "cuda").text


def test_oversized_shared_array_stays_fp32():
    text = "__global__ void k(float* x) { __shared__ float big[10000], small[8]; x[0] = big[1] * small[2]; }"
    plan = get_decisions(convert_text(text, "fp64", "cuda"))
    assert (plan["big"].after, plan["small"].after, plan["x"].after) == ("fp32", "fp64", "fp64")


def test_errors_include_the_source_location():
    with pytest.raises(CompileError, match=r"kernel\.cl:2: .*absent"):
        convert_text("kernel void k(global float* x) {\n x[0] = absent; }", "fp16")
    with pytest.raises(UnsupportedError, match=r"kernel\.cu:2: .*<mma\.h>"):
        convert_text(
            "#include <mma.h>\n__global__ void k() { nvcuda::wmma::fill_fragment(); }", "fp16", "cuda"
        )
    with pytest.raises(UnsupportedError, match="does not know the types of intel_sub_group_block_write_x"):
        convert_text("kernel void k(global float* x) { intel_sub_group_block_write_x(x); }", "fp16")
    fp64_request = create_request("kernel void k(global float* x) { x[0] = 1; }", "fp64")
    with pytest.raises(UnsupportedError, match="no fp64"):
        pipeline.convert(
            ConversionRequest(
                fp64_request.sources, fp64_request.precision, capabilities=DeviceCapabilities(fp64=False)
            )
        )


PAIRS = """#include <cuda_fp16.h>
__global__ void k(const __half* x, half2* y, float a) {
    __half2 v = reinterpret_cast<const __half2*>(x)[0], scale = __float2half2_rn(a);
    v = __hfma2(scale, v, -y[0]) * h2sqrt(__halves2half2(x[2], __high2half(v)));
    v += __h2div(v, __floats2half2_rn(__low2float(v), __half22float2(v).y));
    y[0] = __lowhigh2highlow(v);
}"""


@needs_nvidia
@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16", "bf16"])
def test_half2_is_widened_or_unchanged(precision):
    conversion = convert_text(PAIRS, precision, "cuda")
    assert conversion.signatures["k"].parameters[1].layout.size == {"fp64": 16, "fp32": 8}.get(precision, 4)
    uses_half2_instructions = "f16x2" in inspect_kernel(conversion.text, "sm_90").ptx
    assert uses_half2_instructions == precision.endswith("16")


# Uncommon constructs. Each must convert in every precision and compile.
RARE_CUDA = """#include <cmath>
template <class T> struct Shared {
    __device__ operator T*() { extern __shared__ int raw[]; return (T*)raw; } };
struct Scale { float by; __device__ explicit operator float() const { return by; } };
enum class Mode { twice, square };
template <Mode mode> __device__ float pick(float v) {
    if constexpr (mode == Mode::twice) return v * 2; else return v * v; }
template <class F> __device__ float apply(F f, float v) { return f(v) * 2; }
template <class T> __device__ T early(T v);
template <int N> __device__ float power(float v) { return v * power<N - 1>(v); }
template <> __device__ float power<0>(float v) { return 1; }
__device__ float negated(float v) { return -v; }
__global__ void k(const float* x, float* out, float* bits) {
    float list[3] = {x[0], 1, 2}, *tile = Shared<float>(), (*pointer)(float) = negated;
    for (auto& each : list) each *= std::sqrt(x[1]);
    reinterpret_cast<float2&>(out[2]) = *reinterpret_cast<const float2*>(x);
    (int&)bits[0] += x[0] < std::numeric_limits<float>::max();
    out[0] = pick<Mode::twice>(list[0]) + pick<Mode::square>(tile[0]) + (float)Scale{x[2]};
    out[1] = apply([=](float v) { return v + x[3]; }, early(x[4])) + pointer(x[5]) + power<3>(x[6]);
}
template <class T> __device__ T early(T v) { return v * v; }
"""


@needs_nvidia
@pytest.mark.parametrize("precision", ["fp64", "fp16"])
def test_rare_cuda_constructs(precision):
    conversion = convert_text(RARE_CUDA, precision, "cuda")
    plan = get_decisions(conversion)
    assert compile_for_target(
        pipeline.build_probe(create_request(RARE_CUDA, "fp16", "cuda")).conversion.text, "sm_90"
    ).names["k"]
    assert (plan["x"].after, plan["list"].after, plan["bits"].after) == (precision, precision, "fp32")
    assert compile_for_target(conversion.text, "sm_90").names["k"]
