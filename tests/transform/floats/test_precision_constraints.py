"""Values that 16 bits would corrupt stay in fp32, and all others are narrowed."""

from pathlib import Path

import numpy as np
import pytest

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.transform.options import KeepError
from support.compiled_rows import inspect_kernel, needs_nvidia
from support.conversion_runner import convert_and_run, convert_text, get_decisions, translate_kernel

pytestmark = pytest.mark.slow

ONES = {"x": np.ones(4096), "out": np.zeros(1)}
for_both_16_bit_types = pytest.mark.parametrize("precision", ["fp16", "bf16"])


def run_body(device, body, args, precision="fp16", prefix="", **options):
    parameters = ", ".join(
        f"global float* {name}" if np.ndim(value) else f"float {name}" for name, value in args.items()
    )
    text = translate_kernel(
        f"{prefix}\nkernel void k({parameters}) {{ int i = get_global_id(0); {body} }}", device
    )
    result, conversion = convert_and_run(device, text, precision, args, **options)
    return result, get_decisions(conversion)


@for_both_16_bit_types
@pytest.mark.parametrize(
    "body",
    [
        "float s = 0; for (int j = 0; j < 4096; j++) s += x[j]; out[i] = s;",
        "for (int j = 0; j < 4096; j++) out[i] += x[j];",
    ],
)
def test_the_sum_of_4096_ones(device, precision, body):
    result, plan = run_body(device, body, ONES, precision)
    assert result["out"][0] == 4096
    assert plan["x"].narrowed


def test_naive_sum_stagnates_at_2048(cpu):
    result, _ = run_body(
        cpu, "for (int j = 0; j < 4096; j++) out[i] += x[j];", ONES, "fp16-naive", half="storage"
    )
    assert result["out"][0] == 2048


@pytest.mark.parametrize("observe", [True, False])
def test_an_epsilon_still_guards_a_division(device, observe):
    body = "float v = x[0], length = sqrt(v * v), safe = length + 1e-12f;"
    body += "out[0] = v / (length + 1e-12f); out[1] = v / safe;"
    result, plan = run_body(device, body, {"x": np.zeros(1), "out": np.ones(2)}, observe=observe)
    assert list(result["out"]) == [0, 0]
    assert any("underflows fp16" in decision.reason for decision in plan.values())


def test_a_tiny_argument_and_a_sentinel_are_kept(device):
    body = (
        "float best = 3.4e38f; best = fmin(best, x[1]); out[0] = x[0] * tiny * 1000; out[1] = best < 3e38f;"
    )
    result, plan = run_body(device, body, {"x": np.array([1000.0, 2]), "out": np.zeros(2), "tiny": 1.46e-7})
    np.testing.assert_allclose(result["out"], [0.146, 1], 1e-3)
    assert (plan["tiny"].after, plan["tiny"].reason) == ("fp32", "is 1.46e-07, which underflows fp16")
    assert plan["best"].after == "fp32" and "out of fp16's range" in plan["best"].reason


@for_both_16_bit_types
@pytest.mark.parametrize(
    ("body", "observe"),
    [
        ("float at = i + 2049; out[0] = at;", False),
        ("float at = x[0]; out[0] = (int)at;", False),
        ("float at = x[0]; out[0] = at;", True),
        ("out[0] = x[0] - floor(x[0] / 2) * 2 + 2048;", True),
    ],
)
def test_integers_above_2048_stay_exact(device, precision, body, observe):
    result, _ = run_body(
        device, body, {"x": np.array([2049.0]), "out": np.zeros(1)}, precision, observe=observe
    )
    assert result["out"][0] == 2049


@pytest.mark.parametrize("precision", ["fp16", "fp16-storage"])
def test_subnormals_survive(device, precision):
    result, plan = run_body(
        device, "out[0] = x[0] * x[1];", {"x": np.array([3e-5, 1]), "out": np.zeros(1)}, precision
    )
    assert plan["out"].narrowed and result["out"].astype(np.float16).view(np.uint16)[0] == 0x01F7


@pytest.mark.parametrize(
    ("body", "x", "expected", "reason"),
    [
        ("float t = x[0] * x[1]; out[0] = t / 1000;", [300.5, 400.5], 120.35, "overflows"),
        ("out[0] = sqrt(x[0] * x[0] + x[1] * x[1]);", [300.5, 400.5], 500.7, "overflows"),
        ("float t = x[0] * x[1]; out[0] = t * 1000 * 1000;", [1e-4, 2e-4], 0.02, "underflows"),
        ("for (int j = 0; j < 2; j++) out[0] += log(x[j]);", [1e-9, 1.5], -20.318, "logarithm"),
        ("out[0] = x[1] - x[0];", [1000.1, 1000.3], 0.2, "rounding error multiplied"),
        ("for (int j = 0; j < 2; j++) out[0] += log(1 - x[j]);", [0.5, 0.9999], -9.9035, "error multiplied"),
        ("out[0] = pow(1 + x[0], x[1]);", [0.003, 360], 2.9399, "rounding error multiplied"),
        ("out[0] = sin(x[0] * x[1]);", [100.1, 10.1], -0.5504, "rounding error multiplied"),
        (
            "float s = 0; for (int j = 0; j < 999; j++) s += x[0]; out[0] = s;",
            [100.5, 1],
            100399.5,
            "overflows",
        ),
    ],
)
def test_observed_ranges(cpu, body, x, expected, reason):
    result, plan = run_body(cpu, body, {"x": np.array(x), "out": np.zeros(1)})
    assert result["out"][0] == pytest.approx(expected, 3e-3)
    assert any(reason in decision.reason for decision in plan.values())


def test_4096_atomic_additions(device):
    add = "atomicAdd(out, x[i]);"
    if device.language == "opencl":
        add = """uint old; do old = as_uint(*(volatile global float*)out);
            while (atomic_cmpxchg((volatile global uint*)out, old, as_uint(as_float(old) + x[i])) != old);"""
    result, plan = run_body(device, add, ONES, size=4096, local=64)
    assert result["out"][0] == 4096 and plan["out"].after == "fp32"


@needs_nvidia
def test_cuda_atomics_stay_native():
    conversion = convert_text(
        "__global__ void k(float* x, float* out) { atomicAdd(out, x[threadIdx.x]); }", "fp16", "cuda"
    )
    machine_code = inspect_kernel(conversion.text, "sm_90")
    assert (
        get_decisions(conversion)["x"].narrowed
        and "add.f32" in machine_code.ptx
        and "cas" not in machine_code.ptx
    )


@needs_nvidia
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_no_fp64_instruction_is_left(precision):
    text = "__global__ void k(float* x) { float a = x[0], b = x[1], c = x[2]; x[3] = a + b - 2.0 * c; }"
    assert "f64" in inspect_kernel(text, "sm_90").ptx
    assert "f64" not in inspect_kernel(convert_text(text, precision, "cuda").text, "sm_90").ptx


@pytest.mark.parametrize("precision", ["fp64", "fp16", "bf16-storage"])
def test_host_and_device_layouts_agree(cpu, precision):
    text = """
        typedef struct { float x, y, z; } Triple;
        typedef struct { char tag; float value; float2 pair; } Mixed;
        kernel void k(global Triple* t, global float3* v, global Mixed* m,
                      global float16* w, global float* raw) {
            int i = get_global_id(0);
            v[i] += (float3)(t[i].x, t[i].y, t[i].z);
            m[i].value = m[i].pair.y * m[i].tag + *(global float*)((global char*)raw + i * sizeof(float));
            w[i] = w[i].sfedcba9876543210;
        }"""
    args = {
        name: np.arange(2.0 * count) for name, count in {"t": 3, "v": 3, "m": 4, "w": 16, "raw": 1}.items()
    }
    result, conversion = convert_and_run(cpu, text, precision, args, 2)
    assert list(result["v"]) == [0, 2, 4, 6, 8, 10] and list(result["m"]) == [0, 0, 2, 3, 4, 29, 6, 7]
    assert list(result["w"][16:]) == list(range(31, 15, -1))
    sizes = [parameter.layout.size for parameter in conversion.signatures["k"].parameters]
    assert sizes == ([24, 32, 32, 128, 4] if precision == "fp64" else [6, 8, 8, 32, 4])


def test_float16_is_sixteen_floats():
    conversion = convert_text("kernel void k(global float16* x) { x[0] *= x[1]; }", "fp16")
    assert "global half16* x" in conversion.text and conversion.floats == {"float32"}


@pytest.mark.parametrize("suffix", ["cl", "cu"])
@pytest.mark.parametrize("name", ["axpy", "fma_chain", "stencil"])
def test_plain_arithmetic_is_half_throughout(name, suffix):
    text = Path(SHIPPED_DIRECTORY / "kernels" / name / f"{name}.{suffix}").read_text()
    conversion = convert_text(text, "fp16", {"cl": "opencl", "cu": "cuda"}[suffix], defines={"STEPS": 64})
    assert {(decision.after, decision.narrowed) for decision in conversion.plan} == {("fp16", True)}
    assert conversion.narrowed_fraction == 1 and "(float)" not in conversion.text


def test_keep_pins_by_name():
    text = "kernel void k(global float* x) { float a = x[0], b = x[1]; x[2] = a * b; }"
    plan = get_decisions(convert_text(text, "fp16", keep=("k.a", "x")))
    assert {name: decision.after for name, decision in plan.items()} == {
        "x": "fp32",
        "a": "fp32",
        "b": "fp16",
    }
    with pytest.raises(KeepError, match=r"did you mean 'k\.a'"):
        convert_text(text, "fp16", keep=("k.aa",))
