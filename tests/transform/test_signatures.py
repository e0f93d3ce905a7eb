import pytest

from kernelsweep.core.errors import CompileError, InputError, UnsupportedError
from kernelsweep.core.signature import Field, Layout
from kernelsweep.core.sources import Sources
from kernelsweep.transform.device_code import build_device_text
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.signatures import extract_signatures, select_kernels
from support.compiled_rows import compile_for_target, needs_nvidia
from support.conversion_runner import convert_text

MIXED = """#include <stdio.h>
#include <stdint.h>
#include <vector>
struct Host { std::vector<int> items; };
typedef struct { float3 at; uint8_t tag; } Body;
enum { WIDTH = 4 };
const float BASE = 2, LIMIT = -BASE;
static int calls = 0;
__constant__ float weights[WIDTH][2];
__constant__ float fixed[1] = {1};
__device__ int unused;
void helper(Host &host) {
#define LATE 1
    printf("}%d", calls); /* } */
}
namespace physics {
template <class T, int N> __global__ void k(T *x, const Body *bodies, double2 step) {
    extern __shared__ T tile[];
    x[N] = tile[LATE] * weights[0][1] + fixed[0] + LIMIT + FLT_MAX * M_PI;
}
}
extern "C" __global__ void other() {}
int main() { physics::k<float, 2><<<1, 1>>>(0, 0, {}); }
"""


def read_signatures(text, language="opencl", entries=(), **defines):
    return extract_signatures(Sources.from_text(text, language), defines, entries)


def build_text(text, language, *entries):
    unit = parse(Sources.from_text(text, language), {}, entries)
    return build_device_text(unit, select_kernels(unit, entries).values())


def test_opencl_parameters():
    text = """typedef struct { char tag; float3 v[2]; struct { short s[3]; } in; } S;
        kernel void k(global const T* a, local float b[], constant S* c, uint2 d) {}"""
    a, b, c, d = read_signatures(text, T="float16")["k"].parameters
    assert [parameter.kind for parameter in (a, b, c, d)] == ["buffer", "local", "buffer", "value"]
    assert (a.layout, a.const, b.const) == (Layout(64, (Field("", "float32", 0, 16),), 64), True, False)
    assert [(field.name, field.offset, field.count) for field in c.layout.fields] == [
        ("tag", 0, 1), ("v[0]", 16, 3), ("v[1]", 32, 3), ("in.s", 48, 3),
    ]  # fmt: skip


def test_cuda_signatures_ignore_host_code():
    assert set(read_signatures(MIXED, "cuda")) == {"other", "physics::k<float, 2>"}
    signature = read_signatures(MIXED, "cuda", ["physics::k<double, WIDTH>"])["physics::k<double, WIDTH>"]
    assert (signature.entry, signature.location) == ("physics::k<double, 4>", "kernel.cu:17")
    assert [(parameter.layout.size, parameter.layout.align) for parameter in signature.parameters] == [
        (8, 8),
        (16, 4),
        (16, 16),
    ]
    assert [(symbol.name, symbol.count) for symbol in signature.symbols] == [("weights", 8)]
    assert signature.shared.size == 8


@needs_nvidia
def test_device_text_compiles_and_preserves_line_numbers():
    text = build_text(MIXED, "cuda")
    assert "printf" not in text and compile_for_target(text, "sm_90", names=["physics::k<float, 2>"])
    with pytest.raises(CompileError, match=r"kernel\.cu\(22\)"):
        compile_for_target(text.replace("other() {}", "other() { absent; }"), "sm_90", names=[])


@pytest.mark.parametrize(
    ("text", "language", "entry", "error", "message"),
    [
        ("kernel void scale() {}", "opencl", "scael", InputError, "did you mean 'scale'"),
        (MIXED, "cuda", "k", InputError, "as in .k<float, 2>"),
        (
            "kernel void k(global real* x) {}",
            "opencl",
            "k",
            CompileError,
            "kernel.cl:1: unknown type name 'real'",
        ),
        ("__global__ void k(float** rows) {}", "cuda", "k", UnsupportedError, "kernel.cu:1: 'rows'"),
    ],
)
def test_invalid_signature_raises(text, language, entry, error, message):
    with pytest.raises(error, match=message):
        read_signatures(text, language, [entry])


def test_error_in_kernel_body_is_left_to_the_compiler():
    assert read_signatures("kernel void k(int n) { vendor_function(n); }")["k"].parameters[0].name == "n"


SEVERAL = """#include <cuda_fp8.h>
#include <cub/cub.cuh>
__device__ float decoded(__nv_fp8_e4m3 v) { return (float)v; }
__device__ float twice(float v) { return 2 * v; }
__global__ void narrow(__nv_fp8_e4m3 *x, float *y) { *y = twice(decoded(*x)); }
extern "C" __global__ void plain(float *y) { *y = twice(*y); }
"""


@needs_nvidia
def test_a_kernel_converts_beside_one_that_uses_a_library():
    conversion = convert_text(SEVERAL, "fp16", "cuda", entries=("plain",))
    assert conversion.signatures["plain"].float_types == {"float16"}
    assert compile_for_target(conversion.text, "sm_90", names=["plain"])
    assert "other kernels are not converted" in conversion.notes[0]


@pytest.mark.parametrize("options", [{"entries": ("narrow",)}, {"entries": ("plain",), "all_branches": True}])
def test_partial_conversion_of_written_sources_is_rejected(options):
    with pytest.raises((UnsupportedError, CompileError), match=r"kernel\.cu:3"):
        convert_text(SEVERAL, "fp16", "cuda", **options)


def test_uninstantiated_template_does_not_block_another_kernel():
    text = """#include <cuda_fp16.h>
    __device__ float widened(half v) { return v; }
    template <int N> __global__ void idle(half *x, float *y) { half v = *x; *y = widened(v); }
    __global__ void k(half *x, half *y) { *y = widened(*x); }"""
    assert convert_text(text, "bf16", "cuda", entries=("k",)).signatures["k"].float_types == {"bfloat16"}
    with pytest.raises(UnsupportedError, match="cu:3: this line cannot be written in bf16"):
        convert_text(text, "bf16", "cuda", entries=("k",), all_branches=True)


def test_only_selected_kernels_and_their_callees_are_compiled():
    text = """kernel void inner(global int *y) { *y = 111; }
        kernel void outer(global int *y) { inner(y); }
        kernel void idle(global int *y) {
        #define LATE 1
            *y = 222;
        }"""
    outer_text = build_text(text, "opencl", "outer")
    assert ("111" in outer_text, "222" in outer_text, "#define LATE" in outer_text) == (True, False, True)
    assert outer_text.count("\n") == build_text(text, "opencl").count("\n")


@needs_nvidia
@pytest.mark.parametrize(
    "text",
    [
        "#include <cublas_v2.h>\n__global__ void k(__nv_bfloat16 *x, half *y) { *y = (float)*x; }",
        "#include <stdint.h>\n#include <cooperative_groups.h>\n__global__ void k(int64_t *x, uintptr_t v) {}",
        "#include <stdio.h>\nconst float half = 0.5f;\n__global__ void k(float *x) { *x = half * *x; }",
    ],
)
@pytest.mark.slow
def test_names_from_a_removed_header_are_declared(text):
    assert compile_for_target(build_text(text, "cuda"), "sm_90", names=["k"])


TEMPLATES = """enum class Mode { plain, squared };
__device__ float lifted(float v) { return v + 1; }
template <float (*F)(float)> __device__ float through(float v) { return F(v); }
template <bool ON = true, int N = 4> __global__ void flagged(float *y) { y[threadIdx.x] *= ON ? N : 1; }
template <Mode M> __global__ void moded(float *y) { y[threadIdx.x] += M == Mode::plain; }
template <float (*F)(float)> __global__ void mapped(float *y) { y[threadIdx.x] = through<F>(y[threadIdx.x]); }
"""


def test_source_with_only_templates_suggests_a_valid_entry():
    text = "template <class T, int N, bool ON> __global__ void k(T *y) { y[N] = ON; }"
    sources = Sources.from_text(text, "cuda")
    with pytest.raises(InputError, match="only templates") as raised:
        extract_signatures(sources, {})
    entry = str(raised.value).split("'")[1]
    assert extract_signatures(sources, {}, [entry])[entry].float_types == {"float32"}


@needs_nvidia
@pytest.mark.parametrize("precision", ["original", "fp64", "fp16", "fp16-packed"])
@pytest.mark.parametrize("entry", ["flagged<>", "flagged<true, 2>", "moded<Mode::squared>", "mapped<lifted>"])
@pytest.mark.slow
def test_a_templates_arguments_may_be_flags_enumerators_and_functions(entry, precision):
    conversion = convert_text(TEMPLATES, precision, "cuda", entries=(entry,))
    assert compile_for_target(conversion.text, "sm_90", names=[conversion.signatures[entry].entry])


@needs_nvidia
@pytest.mark.parametrize(
    "body",
    [
        "int8_t *row = bytes + 4 * i; y[i] = row[0] + row[1];",
        "int64_t *row = longs + 4 * i; y[i] = row[0] + row[1];",
        "float2 v = __half22float2(reinterpret_cast<half2 *>(x)[i]); y[i] = v.x + v.y;",
    ],
)
def test_packing_distinguishes_types_with_the_same_representation(body):
    text = f"""#include <cuda_fp16.h>
    __global__ void k(int8_t *bytes, int64_t *longs, half *x, float *y) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {body}
    }}"""
    assert compile_for_target(convert_text(text, "fp16-packed", "cuda").text, "sm_90", names=["k"])


def test_a_variable_that_shares_a_functions_name_is_no_template_argument():
    text = """template <class T> __device__ T mixed(T a, T b, T c) { return a * b + c; }
    __device__ float gain(float v) { return 2 * v; }
    __global__ void k(float *y) { *y = gain(*y); float gain = *y; *y = mixed(*y, gain, *y); }"""
    narrowed = {decision.name: decision.narrowed for decision in convert_text(text, "fp16", "cuda").plan}
    assert {"k.y", "k.gain", "gain.v"} <= narrowed.keys()
    assert all(narrowed.values())


BASES = """struct Empty {}; struct Base { float a; char tag; }; struct Other { float c; };
template <class T> struct Mixin {}; template <class T> struct Holder { T a; };
template <class T> struct Fixed : Base { T b; }; template <class T> struct Mixed : Mixin<T> { T b; };
template <class T> struct Dependent : Holder<T> { T b; };
"""


@pytest.mark.parametrize(
    ("declaration", "offsets"),
    [
        ("struct S : Base { float b; };", {"a": 0, "tag": 4, "b": 8}),
        ("struct S : Base {};", {"a": 0, "tag": 4}),
        ("struct M : Empty, Holder<float> {}; struct S : M { double b; };", {"a": 0, "b": 8}),
        ("struct M : Base {}; struct S { int n; M m; };", {"n": 0, "m.a": 4, "m.tag": 8}),
        ("typedef Fixed<float> S;", {"a": 0, "tag": 4, "b": 8}),
        ("typedef Mixed<float> S;", {"b": 0}),
    ],
)
def test_layout_includes_inherited_fields(declaration, offsets):
    (parameter,) = read_signatures(f"{BASES}{declaration} __global__ void k(S *s) {{ s++; }}", "cuda")[
        "k"
    ].parameters
    assert {field.name: field.offset for field in parameter.layout.fields} == offsets


@pytest.mark.parametrize(
    "declaration",
    [
        "struct S : Base, Other { float b; };",
        "struct S : virtual Base { float b; };",
        "struct S : Base { virtual __device__ void f() {} };",
        "typedef Dependent<float> S;",
    ],
)
def test_base_class_at_an_unknown_offset_is_rejected(declaration):
    with pytest.raises(UnsupportedError, match=r"'s' .* cannot be filled"):
        read_signatures(f"{BASES}{declaration} __global__ void k(S *s) {{ s++; }}", "cuda")


def test_float_types_include_inherited_fields():
    text = "struct B { float a; }; struct S : B { int n; }; __global__ void k(S *s) { s->a *= s->n; }"
    assert convert_text(text, "original", "cuda").floats == {"float32"}
