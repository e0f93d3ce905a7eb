"""What the packed source and its launch look like, and what is refused."""

import pickle
import re

import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.errors import CompileError, InputError, UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import KernelCall
from support.conversion_runner import build_request

AXPY = """// Scales and adds.
__global__ void axpy(int n, float a, const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    // The last block may be short.
    if (i < n)
        y[i] = a * x[i] + y[i];
}
void launch(float *y) { /* host code */ }
"""
TILED = """__global__ void flip(const float *x, float *y) {
    __shared__ float tile[BLOCK];
    tile[threadIdx.x] = x[blockIdx.x * BLOCK + threadIdx.x];
    __syncthreads();
    y[blockIdx.x * BLOCK + threadIdx.x] = tile[BLOCK - 1 - threadIdx.x];
}"""


def pack_text(text, language="cuda", precision="fp16-packed", **request):
    return pipeline.convert(build_request(Sources.from_text(text, language), precision, **request))


def compile_conversion(conversion, target="sm_90", **defines):
    names = [signature.entry for signature in conversion.signatures.values()]
    return compilation.build_binary(conversion.text, resolve_devices([target])[0], names, defines=defines)


@pytest.mark.parametrize("precision", ["fp16-packed", "bf16-packed"])
@pytest.mark.slow
def test_axpy_moves_sixteen_bytes_at_a_time(precision):
    (code,) = inspect_binaries([compile_conversion(pack_text(AXPY, precision=precision))])
    assert len(re.findall(r"LDG\.E\.128", code.listing)) == 2
    assert len(re.findall(r"STG\.E\.128", code.listing)) == 1
    assert not re.search(r"\b(LDL|STL|FFMA)\b", code.listing)


def test_interior_version_vectorizes_clamped_loads():
    text = AXPY.replace("a * x[i]", "x[max(i - 8, 0)] + x[i + 8 < n ? i + 8 : n - 1] + x[(i + 1) % n]")
    interior = pack_text(text).text.partition("no index is clamped")[2].partition("} else {")[0]
    assert interior.count("KP_LOAD(x_lanes") == 4


@pytest.mark.slow
def test_fma_chain_with_scalar_argument_uses_hfma2_mma():
    text = AXPY.replace(
        "y[i] = a * x[i] + y[i];",
        "{ float v = x[i]; for (int t = 0; t < 64; t++) v = a * v - 1.0f; y[i] = v; }",
    )
    (code,) = inspect_binaries([compile_conversion(pack_text(text, narrow=("axpy.v",)))])
    assert len(re.findall(r"HFMA2\.MMA R\d+, R", code.listing)) >= 32


def test_inactive_lanes_skip_fp32_math():
    text = AXPY.replace(
        "y[i] = a * x[i] + y[i];", "{ float v = x[i]; if (v > 0.0f) v = sqrtf(v); y[i] = v; }"
    )
    lines = [
        line.strip() for line in pack_text(text, keep=("axpy.v",)).text.splitlines() if "sqrtf(v[l])" in line
    ]
    assert lines
    assert all(line.startswith("KP_EACH_ON(") for line in lines)


def test_amd_gets_packed_instructions():
    text = "kernel void f(float a, global float *y) { y[get_global_id(0)] = a * y[get_global_id(0)] + a; }"
    (code,) = inspect_binaries([compile_conversion(pack_text(text, "opencl"), "gfx900")])
    assert "v_pk_fma_f16" in code.listing
    assert "global_load_dwordx4" in code.listing


def test_nvidia_opencl_hides_alignment_of_local_half_arrays():
    text = """kernel void f(global float *y) {
        local float tile[4][16]; int x = get_local_id(0);
        tile[1][x] = y[x]; barrier(CLK_LOCAL_MEM_FENCE); y[x] = exp(tile[1][0]) + tile[1][1];
    }"""
    packed = pack_text(
        text, "opencl", capabilities=DeviceCapabilities("operators", inline_ptx=True, arch="sm_90")
    ).text
    assert re.search(r"__local half \(\*tile\)\[16\] = .*kp_zero\(\)", packed)


def test_packed_source_preserves_comments_and_host_code():
    source = pack_text(AXPY).sources.files["kernel.cu"].decode()
    for part in ("// Scales and adds.", "// The last block may be short.", "/* host code */", "int kp_size)"):
        assert part in source


def test_independent_work_items_keep_their_block_size():
    conversion = pickle.loads(pickle.dumps(pack_text(AXPY)))
    assert conversion.map_launch("axpy", Launch((2**24,), (256,))) == (Launch((2**21,), (256,)), (2**24,))
    assert any("by 8" in note and "last int argument" in note for note in conversion.notes)
    with pytest.raises(UnsupportedError, match="at most"):
        conversion.map_launch("axpy", Launch((2**31,), (256,)))


def test_cooperating_work_items_keep_their_blocks():
    conversion = pack_text(TILED, defines={"BLOCK": 256}, pack=4)
    assert conversion.map_launch("flip", Launch((1024,), (256,), 12)) == (Launch((256,), (64,), 12), (256,))


def test_packed_source_fails_to_compile_with_changed_macro():
    source = pack_text(TILED, defines={"BLOCK": 256}).sources.flatten()
    with pytest.raises(CompileError, match="packed for BLOCK=256"):
        compilation.build_binary(source, resolve_devices(["sm_90"])[0], ["flip"], defines={"BLOCK": 512})


@pytest.mark.parametrize(("items", "width"), [(2**12, 2), (2**19, 4), (2**24, 8)])
def test_the_default_width_leaves_enough_threads(items, width):
    assert pack_text(AXPY, calls=(KernelCall("axpy", Launch((items,), (256,)), {}),)).pack == width


@pytest.mark.parametrize(
    ("update", "items", "width"),
    [
        ("v = a * v + w", 2**24, 16),
        ("v = a * v + w", 2**18, 8),
        ("v = v * w + x[0]", 2**24, 16),
        ("v = 0.5f * v + w", 2**24, 8),
        ("v = a * v + x[i + t]", 2**24, 8),
        ("v = a * v + x[i + t]", 2**18, 2),
        ("if ((v = a * v + w) > 1) break", 2**24, 8),
    ],
)
def test_default_width_of_compute_only_loops(update, items, width):
    loop = f"{{ float v = y[i], w = x[i]; for (int t = 0; t < 100; t++) {update}; y[i] = v; }}"
    text = AXPY.replace("y[i] = a * x[i] + y[i];", loop)
    assert pack_text(text, calls=(KernelCall("axpy", Launch((items,), (256,)), {}),)).pack == width


@pytest.mark.parametrize(
    "update", ["a * v + w", "v * 0.5f + 0.25f", "fmaf(v, 0.5f, 0.25f)", "p * v + q", "a * v * (1.0f - v)"]
)
@pytest.mark.slow
def test_uniform_operands_allow_hfma2_mma_on_hopper(update):
    start = "const float p = 0.5f, q = -p / 2; float v = y[i], w = x[i];"
    text = AXPY.replace(
        "y[i] = a * x[i] + y[i];", f"{{ {start} for (int t = 0; t < 512; t++) v = {update}; y[i] = v; }}"
    )
    (code,) = inspect_binaries([compile_conversion(pack_text(text))])
    paired = sum(count for name, count in code.instructions.items() if re.match(r"H\w+2", name))
    assert code.instructions["HFMA2.MMA"] > paired / 4


def test_a_width_of_three_is_refused():
    with pytest.raises(InputError, match="2, 4, 8 or 16"):
        pack_text(AXPY, pack=3)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("again: y[i] += 1.0f; if (y[i] < 4.0f) goto again;", "goto"),
        ("(i ? y[0] : y[1]) = 1.0f;", "conditional expression"),
        ("float &chosen = i ? y[0] : y[1]; chosen = 1.0f;", "conditional expression"),
        ("y[i] = __ballot_sync(~0u, y[i] > 0.0f);", "__ballot_sync"),
        ("while (atomicCAS(lock, 0, 1)) {} y[0] += 1.0f; *lock = 0;", "lock"),
    ],
)
def test_refusal_reports_original_line_and_reason(statement, reason):
    text = f"__global__ void f(int *lock, float *y) {{\n    int i = threadIdx.x;\n    {statement}\n}}"
    with pytest.raises(UnsupportedError, match=rf"kernel\.cu:3: cannot pack f: .*{reason}"):
        pack_text(text)


def test_exponential_inlining_is_refused():
    helpers = [f"float h{index + 1}(float v) {{ return h{index}(v) + h{index}(-v); }}" for index in range(30)]
    text = "\n".join(
        ["float h0(float v) { return v; }", *helpers, "kernel void f(global float *y) { *y = h30(*y); }"]
    )
    with pytest.raises(UnsupportedError, match="over 10,000 statements"):
        pack_text(text, "opencl")


def test_a_kernel_that_cannot_be_packed_stays_scalar_beside_one_that_can():
    conversion = pack_text(
        AXPY + "__global__ void vote(float *y) { y[0] = __ballot_sync(~0u, y[1] > 0.0f); }"
    )
    launch = Launch((256,), (256,))
    assert conversion.map_launch("vote", launch) == (launch, ())
    assert any("cannot pack vote" in note for note in conversion.notes)
    assert compile_conversion(conversion)


def test_namespaces_and_a_thread_block():
    text = """#include <cooperative_groups.h>
    namespace model { struct Gain { float by; }; __constant__ float bias[2];
        __device__ float apply(Gain gain, float v) { return gain.by * v + bias[1]; } }
    __global__ void f(model::Gain gain, float *y) {
        cooperative_groups::thread_block block = cooperative_groups::this_thread_block();
        __shared__ float tile[64];
        tile[threadIdx.x] = model::apply(gain, y[threadIdx.x]);
        block.sync();
        y[threadIdx.x] = tile[63 - threadIdx.x];
    }"""
    assert "__syncthreads();" in pack_text(text).text


def test_class_without_default_constructor_is_refused():
    text = "struct V { float a; __device__ V(float v) : a(v) {} };\n" + AXPY.replace(
        "y[i] = a", "{ V v(y[i]); y[i] = v.a"
    ).replace("+ y[i];", "; }")
    with pytest.raises(UnsupportedError, match=r"kernel\.cu:3: cannot pack axpy: .*constructor"):
        pack_text(text)


def test_templates_references_and_methods_compile():
    text = """
    struct Ramp { float slope; __device__ float at(float v) const { return slope * v; } };
    template <class T> __device__ void grow(T &v, const T &by) { v += by; }
    __device__ int depth(int n) { return n ? 1 + depth(n / 2) : 0; }
    template <class T, int N> __global__ void f(Ramp ramp, const T *x, T *y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        T v = ramp.at(x[i]);
        for (int turn = 0; turn < N + depth(i); turn++) grow(v, x[i]);
        grow(y[i], v);
    }"""
    conversion = pack_text(
        text,
        calls=(KernelCall("f<float, 3>", Launch((256,), (256,)), {}),),
        capabilities=DeviceCapabilities(),
    )
    assert compile_conversion(conversion)
