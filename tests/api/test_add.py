import subprocess
import sys

import pytest

from kernelsweep.api.add import add
from kernelsweep.core.errors import InputError
from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.engine.shared_engine import measure_variants
from kernelsweep.execution.binding import bind_to_source
from kernelsweep.study.loader import load_cases, load_study
from kernelsweep.study.matrix import expand_study
from kernelsweep.study.yaml_loader import read_document


def generate_draft(tmp_path, source, name="k.cl", **options):
    """Return the generated kernel.yaml's data, after checking that it loads and matches the signature."""
    (tmp_path / name).write_text(source)
    path = add([tmp_path / name], **options)
    bind_to_source(load_cases(path.parent)[0])
    return read_document(path)[0]


ELEMENTWISE = """
__kernel void blend(__global const float4 *x, __global float4 *y, float t, uint count)
{
    size_t i = get_global_id(0);
    if (i >= count) return;
    y[i] = t * sqrt(x[i]);
}"""
TWO_KERNELS = """
__kernel void product(__global float *a, __global float *x, __global float *y, int rows, int cols)
{
    int i = get_global_id(0);
    if (i < rows)
        for (int j = 0; j < cols; j++) y[i] += a[i * cols + j] * x[j];
}
__kernel void odd(__global float *y, __global int *x, int rows, int first)
{
    int i = get_global_id(0);
    if (i < rows && i > first && i % 2) x[i] = y[i] > 100;
}"""


@pytest.mark.slow
def test_generated_specs_run_unmodified(tmp_path, cpu):
    for name, source in (("one", ELEMENTWISE), ("two", TWO_KERNELS)):
        (tmp_path / name).mkdir()
        generate_draft(tmp_path / name, source)
    study = load_study({"kernels": [{"name": "./one", "params": {"count": 1000}}, "./two"]}, tmp_path)
    rows = measure_variants(list(expand_study(study, [cpu], "", lambda case: "original").variants.values()))
    assert [(row["status"], row["message"]) for row in rows] == [("ok", None)] * 2


def test_an_elementwise_kernel(tmp_path):
    data = generate_draft(tmp_path, ELEMENTWISE)
    assert data["launch"] == {"global": "count", "local": "BLOCK"}
    assert data["args"]["y"] == {"shape": "count", "output": True}
    assert min(data["args"]["x"]["uniform"]) > 0
    guessed = [line.split(":")[0].strip() for line in (tmp_path / "kernel.yaml").open() if "GUESS" in line]
    assert guessed[1:] == ["count", "x", "t"]


def test_a_bounds_check_on_an_expression_that_excludes_the_boundary(tmp_path):
    source = """__global__ void k(float *y, int size) {
        if (threadIdx.x + blockIdx.x * blockDim.x >= size - 1) return;
        y[threadIdx.x + blockIdx.x * blockDim.x] = 1;
    }"""
    data = generate_draft(tmp_path, source, "k.cu")
    assert (data["launch"]["global"], data["args"]["y"]) == (
        "size",
        {"shape": "size", "constant": 0, "output": True},
    )


def test_several_kernels_become_steps(tmp_path):
    data = generate_draft(tmp_path, TWO_KERNELS)
    assert [step["entry"] for step in data["steps"]] == ["product", "odd"]
    assert data["params"] == {"rows": 1024, "cols": 1024, "first": 1}
    assert [data["args"][name]["shape"] for name in "axy"] == ["cols * rows", "cols", "rows"]
    assert data["args"]["odd_x"] == {"shape": "rows", "constant": 0, "output": True}
    assert data["steps"][1]["args"] == {"x": "odd_x"}


def test_cuda_with_host_code_constant_memory_and_a_missing_macro(tmp_path):
    source = """#include <stdio.h>
    struct Cell { float heat; int kind; };
    __constant__ float weights[3][3];
    __device__ void put(float *to, float value) { atomicAdd(to, value); }
    __global__ void spread(const Cell *cells, float *total, int w, int h, Cell wall) {
        int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        if (x < w && y < h) put(&total[y], cells[y * w + x].heat * weights[1][1] + wall.heat);
    }
    __global__ void other(float *z) { *z = 0; }
    int main() { printf("host"); }"""
    data = generate_draft(
        tmp_path, source, "my kérnel, #1.cu", entries=["spread"], out=tmp_path / "else where"
    )
    assert data["source"] == "../my kérnel, #1.cu"
    assert data["launch"] == {"global": ["w", "h"], "local": ["TILE", "TILE"]}
    assert {name: argument.get("shape") for name, argument in data["args"].items()} == {
        "cells": "h * w",
        "total": "h",
        "wall": None,
        "weights": 9,
    }
    assert [name for name, argument in data["args"].items() if argument.get("output")] == ["total"]


@pytest.mark.parametrize(
    "source", sorted(SHIPPED_DIRECTORY.glob("kernels/*/*.c[lu]")), ids=lambda path: path.name
)
def test_a_draft_finds_the_outputs_and_dimensions_of_a_built_in(tmp_path, source):
    (drafted,), built_in = load_cases(add([source], out=tmp_path).parent), load_cases(source.parent)[0]
    assert len(bind_to_source(drafted)[0].step.launch.global_size) == len(
        built_in.steps[0].launch.global_size
    )
    assert {name for name, argument in drafted.args.items() if argument.output} == set(built_in.reference)


@pytest.mark.parametrize(
    ("source", "entries", "message"),
    [
        (ELEMENTWISE, ["blnd"], r"did you mean 'blend'\?"),
        ("float f(float x) { return x; }", [], "has no kernel"),
        ("__kernel void k(__global real *x) {}", [], "k.cl:1: unknown type name 'real'; -D defines"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, source, entries, message):
    with pytest.raises(InputError, match=message):
        generate_draft(tmp_path, source, entries=entries)
    assert not (tmp_path / "kernel.yaml").exists()


@pytest.mark.slow
def test_the_command_never_overwrites_a_file(tmp_path):
    (tmp_path / "k.cl").write_text(ELEMENTWISE.replace("float t", "real t"))
    command = [sys.executable, "-m", "kernelsweep", "add", "k.cl", "-D", "real=float"]
    first = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "real: float" in first.stdout
    (tmp_path / "kernel.yaml").write_text("mine")
    second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (second.returncode, (tmp_path / "kernel.yaml").read_text()) == (2, "mine")
    assert "kernel.yaml exists" in second.stderr


@pytest.mark.parametrize(
    ("head", "host", "entries", "entry"),
    [
        ("const int N = 128", "", [], "k<128>"),
        ("typename T, int N, bool ON", "", ["k"], "k<float, 16, false>"),
        ("int N", "int main() { k<64><<<1, 64>>>(0); }", ["k"], "k<64>"),
    ],
)
def test_a_template_gets_its_defaults_or_the_hosts_arguments_or_a_guess(tmp_path, head, host, entries, entry):
    source = f"template <{head}> __global__ void k(float *y) {{ y[blockIdx.x * N + threadIdx.x] = 1; }}"
    assert generate_draft(tmp_path, source + host, "k.cu", entries=entries)["entry"] == entry
    assert "GUESS: the template's arguments" in (tmp_path / "kernel.yaml").read_text()


def test_an_autotuners_macros(tmp_path):
    source = """__kernel void k(__global float *y, int w) {
        __local float tile[block_size_y * tile_size_y][block_size_x];
        y[get_global_id(1) * w + get_global_id(0)] = 1;
    }"""
    data = generate_draft(tmp_path, source)
    assert data["defines"] == {"block_size_x": 16, "block_size_y": 16, "tile_size_y": 1}
    assert data["launch"]["local"] == ["block_size_x", "block_size_y"]


def test_sizes_shrink_until_the_buffers_are_small(tmp_path):
    source = """__global__ void k(float *y, int width) { y[blockIdx.x * width + 4 * threadIdx.x] = 1; }"""
    generate_draft(tmp_path, source, "k.cu")
    assert 2**20 < load_cases(tmp_path)[0].args["y"].shape[0] <= 2**24


def test_methods_and_a_kernel_that_writes_through_a_library(tmp_path):
    source = """#include <mma.h>
    struct Row { int at[2]; __device__ int first() { return at[0]; } };
    __global__ void k(const float *x, float *y) {
        Row row = {};
        int first = row.first();
        nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
        nvcuda::wmma::store_matrix_sync(y + first, tile, 16, nvcuda::wmma::mem_row_major);
    }"""
    args = generate_draft(tmp_path, source, "k.cu")["args"]
    assert [name for name, argument in args.items() if "output" in argument] == ["y"]
