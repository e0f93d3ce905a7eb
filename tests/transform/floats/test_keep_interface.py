"""`keep_interface`: converted sources build and run with the unchanged host."""

import random
import shutil
import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

import kernelsweep
from kernelsweep.cli import create_application
from kernelsweep.core.errors import InputError, UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.transform import pipeline
from kernelsweep.transform.host_changes import list_host_changes
from kernelsweep.transform.signatures import extract_signatures
from support.conversion_runner import convert_text, create_request, get_converted_file, get_decisions
from support.kernel_factory import IN, OUT, write_kernel
from support.kernel_runner import get_cached_capabilities, run_kernel
from support.programs import PROGRAM_DIRECTORY, build_c_program, select_cpu_runtime

SHARED_HEADER = """#ifndef __OPENCL_VERSION__
#define __global
#endif
#define GAIN(x) ((x) * 0.75f)
#define SCRATCH float
typedef float real;
typedef struct { real low, high; } Range;
static inline real get_width(__global const real *x) { real width = x[1] - x[0]; return width; }
#ifdef __OPENCL_VERSION__
static inline float square(float x) { return x * x; }
#endif
"""
SHARED_KERNEL = """#include "shared.h"
typedef struct { float value; } Private;
kernel void k(global const real *x, global float *y) {
    Range range = {x[0], x[1]};
    SCRATCH scaled = GAIN(range.low);
    real first = scaled, second = first * first, third = square(second);
    Private private_value = {third * range.high};
    y[0] = private_value.value + get_width(x);
}
"""
CUDA_FILES = {
    "types.h": """#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif
typedef float real;
struct Base { real mass; };
typedef struct { real x, y; } Point;
static inline HOST_DEVICE real get_third(real value) { real third = value / 3; return third; }
#ifdef __CUDACC__
static inline __device__ float square(float value) { return value * value; }
#endif
""",
    "main.cu": """#include <cstdio>
#include "types.h"
struct Body : Base { float4 velocity; __host__ __device__ float get_half_mass() const { return mass / 2; } };
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ double total;
__host__ __device__ float get_seventh(float value) { float seventh = value / 7; return seventh; }
__device__ void clear(float *values) { values[0] = 0; }
__global__ void step(Body *bodies, const Point *points, float *y, double gain) {
    extern __shared__ float dynamic[];
    __shared__ float tile[32];
    int i = threadIdx.x;
    float4 velocity = bodies[i].velocity;
    tile[i] = square(points[i].x) * weights[1];
    dynamic[i] = velocity.x * gain;
    __syncthreads();
    y[i] += tile[31 - i] * dynamic[i];
    total = get_seventh(tile[0]) + get_third(points[i].y) + bodies[i].get_half_mass();
}
__global__ void step(float *y) { y[0] = y[1] * y[2]; }
__global__ void step(double *y) { y[0] = y[1] * y[2]; }
template <class T> __global__ void triple(T *x) { T value = x[0]; x[0] = value * 3; }
template <class T> __global__ void reset(T *x) { float zero[1]; clear(zero); x[0] = zero[0]; }
template <class T> void launch_reset(T *x) { reset<T><<<1, 1>>>(x); }
extern "C" float get_third_in_c(float);
float get_third_in_cuda(float);
int main(int argument_count, char **) {
    if (argument_count > 1) {
        float host_weights[4] = {};
        cudaMemcpyToSymbol(weights, host_weights, sizeof host_weights);
        step<<<1, 32, 32 * sizeof(float)>>>((Body *)0, (Point *)0, (float *)0, 2.0);
        step<<<1, 1>>>((double *)0);
        triple<float><<<1, 1>>>((float *)0);
        triple<int><<<1, 1>>>((int *)0);
        launch_reset((int *)0);
    }
    Body body;
    body.mass = 1.0001f;
    float (*host_function)(float) = get_seventh;
    printf("%d %d %d %d %d", get_third_in_c(1) == 1.0f / 3, get_third_in_cuda(1) == 1.0f / 3,
           host_function(1) == 1.0f / 7, body.get_half_mass() == 1.0001f / 2,
           (int)(sizeof(Body) + sizeof(Point)));
}
""",
}
CUDA_HOST_FILES = {
    "host.c": '#include "types.h"\nfloat get_third_in_c(float value) { return get_third(value); }\n',
    "other.cu": '#include "types.h"\nfloat get_third_in_cuda(float value) { return get_third(value); }\n',
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).write_text(text)


def convert_keeping_interface(text, precision="fp16", language="opencl", **options):
    return convert_text(text, precision, language, keep_interface=True, **options)


def test_loads_are_narrowed_and_stores_are_widened():
    text = (
        "kernel void k(global float *x, global float *y, double a) { y[0] = a * x[0] + x[1]; y[1] = x[2]; }"
    )
    conversion = convert_keeping_interface(text)
    assert get_converted_file(conversion) == text.replace(
        "a * x[0] + x[1]", "(float)((half)(float)a * (half)x[0] + (half)x[1])"
    )
    assert conversion.narrowed_fraction == 2 / 7


def test_accumulators_and_kept_values_stay_wide():
    text = """kernel void k(global float *x, global float *y, global float *z) {
        float sum = 0;
        for (int i = 0; i < 99; i++) sum += x[i];
        y[0] = sum; y[1] = x[0] * x[1]; z[0] = x[0] * x[2];
    }"""
    converted = get_converted_file(convert_keeping_interface(text, keep=("z",)))
    assert converted == text.replace("x[0] * x[1]", "(float)((half)x[0] * (half)x[1])")


def test_only_a_specific_name_carries_a_constraint_to_another_kernel():
    text = """kernel void add(global float *in, global float *sums) {
            for (int j = 0; j < 99; j++) *sums += in[j];
        }
        kernel void scale(global float *sums, global float *out) { *out = *sums / 2; }
        kernel void square(global float *x) { *x = *x * *x; }"""
    plan = convert_keeping_interface(text).plan
    assert {decision.name for decision in plan if not decision.narrowed} == {"add.sums", "scale.sums"}


def test_storage_precision_narrows_only_static_local_arrays():
    text = """kernel void k(global float *x, local float *dynamic) {
        local float tile[8];
        tile[0] = dynamic[0] = x[0]; x[1] = tile[1] * dynamic[1];
    }"""
    decisions = get_decisions(convert_keeping_interface(text, "fp16-storage"))
    assert [name for name, decision in decisions.items() if decision.narrowed] == ["tile"]


@pytest.mark.parametrize(
    ("precision", "body", "reason"),
    [
        ("fp16-packed", "", "changes the launches; use fp16"),
        ("int16", "", "changes their layouts"),
        ("int24", "", "omit the option"),
        ("original", "", "nothing to convert"),
        ("fp32", "x[0] = x[1] * x[2];", "nothing to convert"),
        ("fp16-storage", "x[0] = x[1] * x[2];", "narrows only memory"),
        ("fp16", "for (int i = 1; i < 99; i++) x[0] += x[i];", "k.x stays fp32: is an accumulator"),
    ],
)
def test_precision_without_effect_is_refused(tmp_path, precision, body, reason):
    (tmp_path / "k.cl").write_text(f"kernel void k(global float *x) {{ {body} }}")
    with pytest.raises((InputError, UnsupportedError), match=reason):
        kernelsweep.convert(tmp_path / "k.cl", precision, tmp_path / "out", keep_interface=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(8))
def test_signatures_of_random_kernels_are_unchanged(seed):
    generator = random.Random(seed)
    language, precision = ("opencl", "cuda")[seed % 2], ("fp16", "bf16", "fp16-naive", "fp64")[seed // 2]
    types = [generator.choice(("float", "double", "real")) for _ in range(4)]
    operands = ["a[0]", "b", "p->first", "p->inner.second[1]", "t"]
    statements = [
        f"{generator.choice(operands)} {generator.choice(('=', '*=', '-='))} "
        + " * ".join(generator.sample(operands, 2))
        for _ in range(6)
    ]
    kernel, space = ("kernel", "global") if language == "opencl" else ("__global__", "")
    text = f"""typedef float real;
        typedef struct {{ {types[0]} second[2]; }} Inner;
        typedef struct {{ {types[1]} first; Inner inner; }} Outer;
        {kernel} void k({space} {types[2]} *a, {types[3]} b, {space} Outer *p) {{
            real t = b * b; {"; ".join(statements)};
        }}"""
    request = create_request(text, precision, language, keep_interface=True)
    conversion = pipeline.convert(request)
    assert conversion.sources != request.sources
    assert conversion.signatures == extract_signatures(request.sources, {})
    assert list_host_changes(request, conversion) == []


@pytest.mark.parametrize("half", [None, "storage"])
def test_vectors_and_local_memory_are_computed_in_16_bits(cpu, half):
    text = """kernel void k(global const float4 *x, global float4 *y, global float *z) {
        local float4 tile[1];
        tile[0] = x[0] * x[1];
        y[0] = tile[0];
        y[1] += x[0] * x[1];
        vstore4(vload4(0, z) * x[1], 0, z);
    }"""
    conversion = convert_keeping_interface(text, half=half or get_cached_capabilities(cpu).half)
    x = np.random.default_rng(0).uniform(1, 2, (2, 4)).astype(np.float32)
    y, z = np.ones((2, 4), np.float32), x[0].copy()
    run_kernel(cpu, conversion.text, "k", Launch((1,), (1,)), [x, y, z])
    expected = (x[0].astype(np.float16) * x[1].astype(np.float16)).astype(np.float32)
    assert np.array_equal([*y, z], [expected, 1 + expected, expected])


def test_template_with_one_known_instantiation_is_converted():
    kernel = "template <class T> __global__ void k(T *x) { T square = x[0] * x[0]; x[1] = square; }\n"
    launch = "void run(float *x) { k<float><<<1, 1>>>(x); }\n"
    assert "__half square" in get_converted_file(convert_keeping_interface(kernel + launch, language="cuda"))
    deduced = kernel + launch + "void run(int *x) { k<<<1, 1>>>(x); }"
    conversion = convert_keeping_interface(deduced, language="cuda")
    assert get_converted_file(conversion) == deduced
    assert "instantiations cannot share one conversion" in get_decisions(conversion)["square"].reason


@pytest.mark.slow
@pytest.mark.parametrize("roots", [["k.cl"], ["shared.h", "k.cl"]])
def test_header_shared_with_c_changes_only_in_its_device_branch(tmp_path, roots):
    write_files(tmp_path, {"shared.h": SHARED_HEADER, "k.cl": SHARED_KERNEL})
    (result,) = kernelsweep.convert(
        [tmp_path / root for root in roots], "fp16", tmp_path / "out", keep_interface=True
    )
    assert result.host_changes == []
    header, kernel = ((tmp_path / "out" / name).read_text() for name in ("shared.h", "k.cl"))
    assert header.endswith(SHARED_HEADER.replace("float square(float x)", "half square(half x)"))
    assert "{ half value; } Private" in kernel
    assert "half scaled" in kernel
    compiler = shutil.which("cc") or pytest.skip("no C compiler")
    flags = ["-fsyntax-only", "-Werror=unknown-pragmas", "-xc"]
    subprocess.run([compiler, *flags, tmp_path / "out/shared.h"], check=True)


def test_header_with_opencl_keywords_is_device_code(tmp_path):
    files = {
        "helper.h": "float square(__global float *x) { return *x * *x; }",
        "k.cl": '#include "helper.h"\nkernel void k(global float *x) { *x = square(x); }',
    }
    write_files(tmp_path, files)
    (result,) = kernelsweep.convert(tmp_path / "k.cl", "fp16", keep_interface=True)
    assert b"half square(__global float *x)" in result.conversion.sources.files["helper.h"]


@pytest.mark.slow
def test_unchanged_opencl_host_runs_the_converted_kernels(tmp_path, monkeypatch, cpu):
    select_cpu_runtime(monkeypatch, tmp_path)
    options = ["--to", "fp16", "--keep-interface", "-DGROUP_SIZE=64", "--device", "cpu"]
    result = CliRunner().invoke(
        create_application(),
        ["convert", str(PROGRAM_DIRECTORY / "heat.cl"), *options, "--out", str(tmp_path / "out")],
    )
    assert "The host passes the same types as before." in result.output
    executable, original_directory = build_c_program("heat", tmp_path)
    expected, actual = (
        np.array(subprocess.check_output([executable, directory]).split(), float)
        for directory in (original_directory, tmp_path / "out")
    )
    assert 1e-6 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 1e-2


@pytest.mark.slow
def test_kernel_directory_is_checked_with_its_original_buffers(tmp_path, cpu):
    arguments = {"x": IN, "y": OUT}
    directory = write_kernel(tmp_path / "k", "@const float *x, @float *y", "y[i] = 3 * x[i];", args=arguments)
    result = kernelsweep.convert(directory, "fp16", tmp_path / "out", device="cpu", keep_interface=True)[0]
    (row,) = result.rows
    assert (row["status"], row["storage"], row["arithmetic"]) == ("ok", "float32", "float16")
    assert row["rel_error"] > 1e-5
    assert result.host_changes == []


def test_cuda_interface_is_unchanged(tmp_path):
    write_files(tmp_path, CUDA_FILES)
    (result,) = kernelsweep.convert(tmp_path / "main.cu", "fp16", keep_interface=True)
    text = result.conversion.sources.files["main.cu"].decode()
    assert result.host_changes == []
    assert text.endswith(CUDA_FILES["main.cu"][CUDA_FILES["main.cu"].index("template <class T>") :])
    for expected in (
        "__shared__ __half tile",
        "__shared__ float dynamic",
        "ks_half4 velocity",
        "seventh_ks(",
    ):
        assert expected in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_unchanged_cuda_host_links_and_computes_in_fp32(tmp_path):
    write_files(tmp_path, CUDA_FILES)
    kernelsweep.convert(tmp_path / "main.cu", "fp16", tmp_path / "out", keep_interface=True)
    write_files(tmp_path / "out", CUDA_HOST_FILES)
    subprocess.run(["nvcc", "main.cu", *CUDA_HOST_FILES, "-o", "program"], cwd=tmp_path / "out", check=True)
    assert subprocess.check_output([tmp_path / "out/program"], text=True) == "1 1 1 1 40"
