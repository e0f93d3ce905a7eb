"""CUDA that NVRTC accepts runs as `original`, and is converted or else refused with its line."""

import pytest

from kernelsweep.core.errors import CompileError, UnsupportedError
from kernelsweep.core.launch import Launch
from support.compiled_rows import compile_for_target, needs_nvidia
from support.conversion_runner import convert_text

pytestmark = [pytest.mark.slow, needs_nvidia]


def write_kernel(body="y[i] = 2.0f * x[i];", before="", attribute=""):
    return (
        f"{before}\n__global__ void {attribute} k(const float *x, float *y) {{ int i = threadIdx.x; {body} }}"
    )


def compile_kernel(text, precision, entry="k", **options):
    conversion = convert_text(text, precision, "cuda", entries=(entry,), **options)
    assert compile_for_target(conversion.text, "sm_90", names=[conversion.signatures[entry].entry]).image
    return conversion.signatures[entry]


TAGGED = "template <bool Add> __global__ void tagged(float *y, std::bool_constant<Add>) { *y = Add; }"
CONVERTIBLE = {
    "tag": write_kernel(before=f"#include <type_traits>\n{TAGGED}"),
    "cluster_dims": write_kernel(attribute="__cluster_dims__(2, 1, 1)"),
    "maxnreg": write_kernel(attribute="__maxnreg__((16 + 16))"),
    "inline_hint": write_kernel(
        "y[i] = f(x[i]);", "[[nodiscard]] __device__ __inline_hint__ float f(float v) { return v; }"
    ),
    "builtin_align": write_kernel("S s{x[i]}; y[i] = s.a;", "struct __builtin_align__(16) S { float a; };"),
    "pair_constructor": write_kernel(
        "half2 v = half2(x[i], x[i + 1]); y[i] = x[i] * __low2float(v * v);", "#include <cuda_fp16.h>"
    ),
    "math_constants": write_kernel(
        "y[i] = fmax(-CUDART_INF, x[i] * CUDART_SQRT_HALF) + CUDART_LG2_F;", "#include <math_constants.h>"
    ),
    "has_include": write_kernel(before="#if !__has_include(<cuda_fp16.h>)\n#error none\n#endif"),
    "unannotated": write_kernel(
        "y[i] = twice(x[i]) * M * 3_n;",
        """float twice(float v) { return 2 * v; } constexpr int M{3};
        constexpr int operator""_n(unsigned long long v) { return v; }""",
    ),
}
UNCONVERTIBLE = {
    "fp8": write_kernel("y[i] = (float)small(x[i]);", "#include <cuda_fp8.h>\ntypedef __nv_fp8_e5m2 small;"),
    "type_test": write_kernel("y[i] = std::is_same_v<decltype(+*y), float>;", "#include <type_traits>"),
    "surface": "__global__ void k(cudaSurfaceObject_t s, float *y) { surf2Dread(y, s, 0, 0); }",
    "complex": "#include <cuComplex.h>\n__global__ void k(cuFloatComplex *x) { *x = cuCmulf(*x, *x); }",
    "target": write_kernel("NV_IF_TARGET(NV_PROVIDES_SM_80, (y[i] = x[i];))", "#include <nv/target>"),
}


@pytest.mark.parametrize("text", CONVERTIBLE.values(), ids=CONVERTIBLE)
def test_construct_compiles_in_every_precision(text):
    assert compile_kernel(text, "original").float_types == {"float32"}
    assert compile_kernel(text, "fp64", all_branches=True).float_types == {"float64"}
    assert "float16" in compile_kernel(text, "fp16-packed").float_types


@pytest.mark.parametrize("text", UNCONVERTIBLE.values(), ids=UNCONVERTIBLE)
def test_unknown_construct_runs_as_original_only(text):
    assert compile_kernel(text, "original").parameters
    with pytest.raises(UnsupportedError, match=r"kernel\.cu:\d: "):
        compile_kernel(text, "fp16")


def test_tag_parameter_is_one_byte():
    signature = compile_kernel(CONVERTIBLE["tag"], "fp16", "tagged<true>")
    assert [parameter.layout.size for parameter in signature.parameters] == [2, 1]


@pytest.mark.parametrize(
    ("type_name", "size", "alignment"),
    [
        ("double4_32a", 32, 32),
        ("ulong4_16a", 32, 16),
        ("float1", 4, 4),
        ("__half2_raw", 4, 4),
        ("__nv_fp8x4_e4m3", 4, 4),
        ("__nv_fp4x2_e2m1", 1, 1),
        ("cuDoubleComplex", 16, 16),
    ],
)
def test_parameter_layout_matches_nvrtc(type_name, size, alignment):
    headers = "#include <cuda_fp4.h>\n" * ("__" in type_name) + "#include <cuComplex.h>\n"
    check = f"static_assert(sizeof({type_name}) == {size} && alignof({type_name}) == {alignment});"
    signature = compile_kernel(f"{headers}__global__ void k({type_name} *x) {{ {check} }}", "original")
    assert (signature.parameters[0].layout.size, signature.parameters[0].layout.align) == (size, alignment)


def test_symbols_behind_a_statement_that_does_not_parse_are_found():
    before = "__constant__ float w[4], unused[2];\n__device__ float f(int j) { return w[j]; }"
    signature = compile_kernel(
        write_kernel("__nv_atomic_add(y, f(i), __NV_ATOMIC_RELAXED);", before), "original"
    )
    assert "w" in [symbol.name for symbol in signature.symbols]


def test_an_error_in_a_parameter_type_is_never_ignored():
    text = "typedef absent real;\nstruct S { real v; };\n__global__ void k(S *x) {}"
    with pytest.raises(CompileError, match=r"kernel\.cu:1: unknown type name 'absent'"):
        convert_text(text, "original", "cuda")


def test_packing_keeps_the_block_count_of_a_clustered_kernel():
    text = write_kernel(
        "y[blockIdx.x * blockDim.x + threadIdx.x] = *x;", attribute="__cluster_dims__(2, 1, 1)"
    )
    conversion = convert_text(text.replace("int i = threadIdx.x;", ""), "fp16-packed", "cuda", pack=8)
    assert conversion.map_launch("k", Launch((6 * 128,), (128,)))[0] == Launch((6 * 16,), (16,))
