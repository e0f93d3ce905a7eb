"""Small updates, close comparisons and resolution-dependent code keep the values that they need in fp32."""

import numpy as np
import pytest

from kernelsweep.transform import pipeline
from support.compiled_rows import inspect_kernel, needs_nvidia
from support.conversion_runner import (
    compute_relative_error,
    convert_and_run,
    convert_text,
    create_request,
    get_decisions,
    translate_kernel,
)

pytestmark = pytest.mark.slow

COUNT = 512
STATE = np.random.default_rng(1).uniform(10, 100, COUNT).astype(np.float32)
RATE = np.random.default_rng(2).uniform(-1, 1, COUNT).astype(np.float32)
ARGMAX = """kernel void k(global const float* x, global int* index) {
    int row = get_global_id(0), best = 0;
    for (int j = 1; j < 16; j++) if (x[row * 16 + j] > x[row * 16 + best]) best = j;
    index[row] = best;
}"""


def make_source(parameters, body, prefix=""):
    return f"{prefix}\nkernel void k({parameters}) {{ int i = get_global_id(0); {body} }}"


def get_wide_names(conversion):
    return {
        name
        for name, decision in get_decisions(conversion).items()
        if not decision.narrowed and name.isidentifier()
    }


@pytest.mark.parametrize("precision", ["fp16", "bf16-storage", "fp16-packed"])
def test_time_step_keeps_state_and_narrows_rate(device, precision):
    text = make_source("float dt, global const float* v, global float* x", "x[i] += dt * v[i];")
    args = {"dt": 1e-3, "v": RATE, "x": STATE}
    result, conversion = convert_and_run(device, translate_kernel(text, device), precision, args, COUNT, 64)
    assert compute_relative_error(result["x"] - STATE, 1e-3 * RATE) < 1e-2
    assert get_decisions(conversion)["v"].narrowed and not get_decisions(conversion)["x"].narrowed


@pytest.mark.parametrize(
    ("body", "scalar", "expected"),
    [
        ("float p = x[i], d = s * v[i]; float q = p + d; y[i] = q;", 0.01, {"x", "y", "p", "q"}),
        ("y[i] = advance(x[i], v[i], s);", 0.01, {"x", "y", "position", "return"}),
        ("y[i] = clamp(mad(s, v[i], x[i]), 0.0f, 1000.0f);", 0.01, {"x", "y"}),
        ("y[i] = (1 - s) * x[i] + s * v[i];", 0.001, {"x", "y"}),
        ("y[i] = x[i] * exp(-s * v[i]);", 0.001, {"x", "y"}),
        ("y[i] = x[i] + s * v[i];", 10, set()),
        ("y[i] = (x[i] + s * v[i]) * v[i];", 0.01, set()),
    ],
)
def test_update_forms(cpu, body, scalar, expected):
    helper = "float advance(float position, float rate, float h) { return position + h * rate; }"
    text = make_source("float s, global const float* v, global const float* x, global float* y", body, helper)
    _, conversion = convert_and_run(
        cpu, text, "fp16", {"s": scalar, "v": RATE, "x": STATE, "y": 0 * STATE}, COUNT
    )
    assert get_wide_names(conversion) == expected


@pytest.mark.parametrize(
    ("parameters", "body", "expected"),
    [
        ("float dt, global float* v, global float* x", "x[i] += dt * v[i];", {"x"}),
        ("global float4* v, global float4* x", "x[i].xyz += 1e-3f * v[i].xyz;", {"x"}),
        (
            "float lr, global Cell* c",
            "Cell own = c[i]; own.weight -= lr * own.slope; c[i] = own;",
            {"weight"},
        ),
        ("float a, global float* v, global float* x", "x[i] += a * v[i];", set()),
        ("global float* x", "x[i] *= 0.9999f;", {"x"}),
        ("global float* x, global float* y", "y[i] = 0.99f * sin(x[i]);", set()),
        ("global float* x, global float* y", "float p = fmin(x[i], 0.9999f); y[i] = log(1 - p);", {"p"}),
        (
            "global float* x, global float* y",
            "float r = 1, old; do { old = r; r = cos(r * x[i]); } while (fabs(r - old) > 1e-4f); y[i] = r;",
            {"x", "r", "old"},
        ),
        ("global float* y", "float e = 1; while (1 + e > 1) e /= 2; y[i] = log2(e);", {"e"}),
        ("global float* x, global float* y", "y[i] = fabs(x[i] - x[0]) > 0.5f ? x[i] : 0;", set()),
    ],
)
def test_sources_without_inputs(parameters, body, expected):
    text = make_source(parameters, body, "typedef struct { float weight, slope; } Cell;")
    assert get_wide_names(convert_text(text, "fp16")) == expected


@pytest.mark.parametrize("observe", [True, False])
def test_decay_argument_near_one(device, observe):
    body = "float b = decay; y[i] = (1 - b) * x[i];"
    text = translate_kernel(make_source("float decay, global float* x, global float* y", body), device)
    args = {"decay": 0.999, "x": STATE, "y": 0 * STATE}
    result, conversion = convert_and_run(device, text, "fp16", args, COUNT, observe=observe)
    assert (
        compute_relative_error(result["y"], 1e-3 * STATE) < 2e-3 and get_decisions(conversion)["y"].narrowed
    )


def test_nextafter_returns_a_larger_value(device):
    body = "float next = nextafter(x[i], 1000.0f); y[i] = next;"
    text = translate_kernel(make_source("global float* x, global float* y", body), device)
    result, _ = convert_and_run(device, text, "fp16", {"x": STATE, "y": 0 * STATE}, COUNT, observe=False)
    assert list(result["y"]) == list(np.nextafter(STATE, np.float32(1000)))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("mean", "deviation", "narrowed"), [(300, 0.05, False), (0, 1, True)])
def test_argmax_narrows_only_separated_data(device, precision, mean, deviation, narrowed):
    values = np.random.default_rng(3).normal(mean, deviation, (COUNT, 16)).astype(np.float32)
    args = {"x": values, "index": np.zeros(COUNT)}
    result, conversion = convert_and_run(device, translate_kernel(ARGMAX, device), precision, args, COUNT, 64)
    assert get_decisions(conversion)["x"].narrowed == narrowed
    assert np.mean(result["index"] != values.argmax(1)) < 0.02


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("label[i] = x[i] >= 300;", {"x"}),
        ("float d = x[i] - 300; if (POSITIVE(d)) atomic_inc(label);", {"x", "d"}),
        ("label[i] = any((float2)(x[i], 0) > 300.0f);", {"x"}),
        ("label[i] = x[i] > 0;", set()),
    ],
)
def test_threshold_labels(cpu, body, expected):
    text = make_source("global float* x, global int* label", body, "#define POSITIVE(v) ((v) > 0)")
    _, conversion = convert_and_run(cpu, text, "fp16", {"x": 300 + RATE, "label": np.zeros(COUNT)}, COUNT)
    assert get_wide_names(conversion) == expected


@needs_nvidia
def test_cuda_probe_with_comparisons_compiles():
    text = """template <class T> __device__ bool less(T a, T b) { return a < b; }
        __global__ void k(const float* x, double* y, int* n) { *n = less(x[0], x[1]) + (*y == *x); }"""
    probe = pipeline.build_probe(create_request(text, "fp16", "cuda"))
    assert "ks_record_gap" in inspect_kernel(probe.conversion.text, "sm_90").ptx


def test_exchange_loop_keeps_the_sum(device):
    exchange = "atomicExch" if device.language == "cuda" else "atomic_xchg"
    body = f"""float v = w[i];
        while (v != 0) {{ float old = {exchange}(total, 0.0f); v = {exchange}(total, old + v); }}"""
    text = translate_kernel(make_source("global float* w, global float* total", body), device)
    args = {"w": np.full(4096, 0.25), "total": np.zeros(1)}
    result, conversion = convert_and_run(device, text, "fp16", args, 4096, 64, observe=False)
    assert result["total"][0] == 1024 and get_decisions(conversion)["w"].narrowed


def test_partial_sum_added_atomically_stays_wide():
    text = """__global__ void k(float* x, float* total, float* copy) {
        float sum = 0; for (int j = 0; j < 999; j++) sum += x[j];
        float partial = sum; atomicAdd(total, partial); *copy = sum;
    }"""
    assert get_wide_names(convert_text(text, "fp16", "cuda")) == {"sum", "partial", "total"}
