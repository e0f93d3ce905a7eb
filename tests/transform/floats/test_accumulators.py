import pytest

from kernelsweep.core.launch import Launch
from kernelsweep.transform.options import KernelCall
from support.conversion_runner import convert_text

pytestmark = pytest.mark.slow

KERNEL_PREFIX = """
__device__ float plus(float a, float b) { return a + b; }
__device__ void add_to(float* into, float v) { *into += v; }
struct Sum { float total; };
__global__ void k(float* x, float* y, int* bin, int n) {
    __shared__ float tile[64];
    int i = threadIdx.x;
"""
LOOP = "for (int j = 0; j < n; j++)"


def find_accumulator_names(body, **options):
    plan = convert_text(f"{KERNEL_PREFIX}{body} }}", "fp16", "cuda", **options).plan
    return {decision.name.partition(".")[2] for decision in plan if "accumulator" in decision.reason}


@pytest.mark.parametrize(
    ("body", "names"),
    [
        (f"float s = 0; {LOOP} s = x[j] * y[j] + s;", {"s"}),
        (f"float s = 0; {LOOP} s = fmaf(x[j], y[j], s);", {"s"}),
        ("float s = 0; while (n--) s -= x[n];", {"s"}),
        (f"float s = 0; {LOOP} {{ float p = x[j] * y[j]; s += p; }}", {"s", "p"}),
        (f"float s = 0; {LOOP} {{ float t = s + x[j]; s = t; }}", {"s", "t"}),
        (f"float s = 0; {LOOP} s = plus(s, x[j]);", {"s", "a", "return"}),
        (f"float s = 0; {LOOP} add_to(&s, x[j]);", {"s", "into"}),
        (f"Sum s; {LOOP} s.total += x[j];", {"total"}),
        (f"float s[4]; {LOOP} for (int m = 0; m < 4; m++) s[m] += x[j];", {"s"}),
        (f"{LOOP} for (int m = 0; m < n; m++) y[i * n + m] += x[j];", {"y"}),
        (f"{LOOP} y[bin[j]] += x[j];", {"y"}),
        (f"{LOOP} {{ int b = j % 4; y[b] += x[j]; }}", {"y"}),
        (f"{LOOP} y[j] = y[j - 1] + x[j];", {"y"}),
        (f"float p = 1; {LOOP} p *= 1 + y[0];", {"p"}),
        (f"float s = 0; {LOOP} {{ float e = expf(x[j]); s = s * y[0] + e; }}", {"s"}),
        (f"float s = 0; {LOOP} s = fmaxf(s + x[j], 0);", {"s"}),
        ("tile[i] += tile[i + 32];", {"tile"}),
        ("float v = x[i]; v += __shfl_down_sync(~0u, v, 16);", {"v"}),
    ],
)
def test_accumulators_are_detected(body, names):
    assert find_accumulator_names(body) == names


@pytest.mark.parametrize(
    "body",
    [
        "y[i] += 2 * x[i];",
        "for (int j = i; j < n; j += 64) { int at = 2 * j; y[at] += x[j]; }",
        "for (float* p = y; p < y + n; p++) *p += x[0];",
        f"float v = x[i], b = y[i]; {LOOP} v = v * 0.5f + b;",
        f"float v = x[i], w = y[i]; {LOOP} {{ v = fmaf(w, v, w); w = fmaf(v, w, v); }}",
        f"{LOOP} {{ float t = x[j]; t += x[j + 1]; y[j] = t; }}",
        f"float m = 0; {LOOP} m = fmaxf(m, x[j] + y[j]);",
        f"float r = 1, v = x[i]; {LOOP} r = r * (2 - v * r);",
        f"float v = x[i]; {LOOP} v = v * y[0] + y[i];",
        f"{LOOP} y[j] *= x[j];",
        f"float v[4]; {LOOP} for (int m = 0; m < 4; m++) v[m] = 0.5f * v[m] + x[m];",
    ],
)
def test_other_updates_are_not_accumulators(body):
    assert find_accumulator_names(body) == set()


@pytest.mark.parametrize(("repeats", "names"), [(1, set()), (100, {"y"})])
def test_repeated_launch_counts_as_a_loop(repeats, names):
    assert (
        find_accumulator_names("y[i] += x[i];", calls=(KernelCall("k", Launch((1,)), {}, repeats),)) == names
    )
