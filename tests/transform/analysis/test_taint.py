"""The taint analysis, through the classification of output fields as labels or quantities."""

import pytest

from kernelsweep.core.launch import Launch
from kernelsweep.transform.options import Binding, KernelCall
from kernelsweep.transform.output_roles import find_label_fields
from support.conversion_runner import create_request

CUDA_SPELLINGS = {
    "kernel void": "__global__ void",
    "global ": "",
    "local ": "__shared__ ",
    "inline ": "__device__ ",
    "get_global_id(0)": "(blockIdx.x * blockDim.x + threadIdx.x)",
}
HELPERS = """
typedef struct { int level; int index; } Pair;
inline int limit(int value, int high) { return value > high ? high : value; }
inline void put(global int *target, int value) { *target = value; }
"""


def classify(text, language, calls):
    if language == "cuda":
        for opencl, cuda in CUDA_SPELLINGS.items():
            text = text.replace(opencl, cuda)
    launches = tuple(
        KernelCall(
            entry, Launch((64,), (64,)), {name: Binding(argument) for name, argument in arguments.items()}
        )
        for entry, arguments in calls.items()
    )
    return find_label_fields(create_request(text, "original", language, calls=launches))


def classify_body(body, language):
    text = f"""{HELPERS}
    kernel void k(int w, global const float *x, global const int *p, global int *out, global Pair *pairs) {{
        int i = get_global_id(0);
        {body}
    }}"""
    return classify(text, language, {"k": {name: name for name in ("w", "x", "p", "out", "pairs")}})


def find_quantities(body, language):
    return {("out", ""), ("pairs", "level"), ("pairs", "index")} - classify_body(body, language)


QUANTITIES = [
    "out[i] = x[i] * 255;",
    "out[i] += x[i];",
    "out[i] = (p[i] + p[i + 1]) >> 1;",
    "int sum = 0; for (int j = 0; j < w; j++) sum += p[j]; sum /= w; out[i] = sum;",
    "out[limit(i / 2, w)] = limit((int)x[limit((int)x[i], w)], 255);",
    "put(out + i, (int)x[i]);",
    "local int tile[64]; tile[i] = (int)x[i]; global int *row = out + w; row[i] = tile[63 - i];",
    "int r = x[i], g = x[i + 1]; out[i] = r << 8 | g;",
    "int r = x[i], g = x[i + 1], b = x[i + 2]; out[i] = r * 77 + g * 150 + b * 29;",
    "int q = x[i]; out[i] = q * w + 128;",
    "int left = x[i]; float t = x[i] - left; out[i] = p[left] * (1 - t) + p[left + 1] * t;",
]
LABELS = [
    "int best = 0; for (int j = 1; j < w; j++) if (x[j] > x[best]) best = j; out[i] = best;",
    "out[i] = (int)x[i] > 3 ? 1 : 2;",
    "out[i] = p[(int)x[i]];",
    "out[i] = i / w + (i >> 2) + p[i];",
    "int row = x[i], column = x[i + 1]; out[i] = row * w + column;",
    "int start = (int)x[i] * w; out[i] = start + i;",
    "int bin = x[i] * 8; out[i] = bin; pairs[bin].index = 1;",
    "for (int j = (int)x[i]; j < w; j++) if (x[0] > j) out[i] = j;",
    "float best = 0; for (int j = 0; j < w; j++) if (x[j] > 0) best = j; out[i] = (int)best;",
    "int hash = p[i]; out[i] = hash ^ (hash >> 16);",
    "int level = limit((int)x[i], 255); out[i] = limit(i, w) + (level > 0) + isnan(x[i]);",
]


@pytest.mark.parametrize("language", ["opencl", "cuda"])
@pytest.mark.parametrize("body", QUANTITIES + LABELS)
@pytest.mark.slow
def test_classifies_integer_buffer(body, language):
    assert find_quantities(body, language) == ({("out", "")} if body in QUANTITIES else set())


@pytest.mark.parametrize(
    ("language", "body", "is_quantity"),
    [
        ("opencl", "vstore4(convert_int4_sat_rte(vload4(i, x)), i, out);", True),
        ("opencl", "int2 v; v.x = x[i]; v.y = 0; ((global int2 *)out)[i] = v;", True),
        ("opencl", "out[i] = mul_hi(p[i], w);", True),
        ("opencl", "atomic_add(out, (int)(x[i] * 1024));", True),
        ("opencl", "atomic_inc(out + (int)x[i]);", False),
        ("opencl", "out[i] = mad24((int)x[i], w, (int)x[i + 1]);", False),
        ("opencl", "out[i] = select(1, 2, (int)x[i]);", False),
        ("cuda", "int &target = out[i]; target = __float2int_rn(__ldg(x + i));", True),
        ("cuda", "((int2 *)out)[i] = make_int2(lrintf(x[i]), 0);", True),
        ("cuda", "out[i] = __shfl_down_sync(~0u, __mulhi(p[i], w), 1);", True),
        ("cuda", "out[i] = atomicAdd(&pairs[(int)x[i]].index, 1);", False),
    ],
)
def test_classifies_builtins(language, body, is_quantity):
    assert find_quantities(body, language) == ({("out", "")} if is_quantity else set())


@pytest.mark.parametrize("language", ["opencl", "cuda"])
@pytest.mark.parametrize(
    "body",
    [
        "pairs[i].level = x[i]; pairs[i].index = i;",
        "Pair pair = {(int)x[i], i}; pairs[i] = pair; out[i] = pair.index;",
    ],
)
def test_classifies_struct_members_separately(body, language):
    assert find_quantities(body, language) == {("pairs", "level")}


@pytest.mark.parametrize("language", ["opencl", "cuda"])
def test_follows_buffers_between_kernels(language):
    text = """
    kernel void copy(global const int *a, global int *b) { b[0] = a[0]; }
    kernel void quantise(global const float *x, global int *q) { q[0] = x[0]; }
    """
    calls = {"copy": {"a": "levels", "b": "image"}, "quantise": {"x": "x", "q": "levels"}}
    assert classify(text, language, calls) == set()


def test_follows_methods_and_symbols():
    text = """
    __device__ int levels[4], labels[4];
    struct Sample {
        int level, label;
        __device__ Sample(float x, int i) : level(x), label(i) {}
        __device__ void write(int &a, int &b) const { a = level; b = this->label; }
    };
    __global__ void k(const float *x) { Sample(x[0], threadIdx.x).write(levels[0], labels[0]); }
    """
    calls = {"k": {name: name for name in ("x", "levels", "labels")}}
    assert classify(text, "cuda", calls) == {("labels", "")}


def test_invalid_source_is_not_classified():
    assert classify_body("out[i] = x[i] * undeclared;", "opencl") is None


FLOAT_LABELS = [
    "z[i] = x[i] > 100.3f ? 1.0f : -0.5f;",
    "z[i] = x[i] > limit;",
    "int best = 0; for (int j = 1; j < 8; j++) if (x[j] > x[best]) best = j; z[i] = (float)best;",
    "float sign = 0; if (x[i] * 2 > 1) sign = 1; z[i] = sign;",
]
FLOAT_QUANTITIES = [
    "z[i] = i;",
    "z[i] = x[i] > 0 ? x[i] : 0.0f;",
    "z[i] = x[i] > 0 ? limit : 0.0f;",
    "z[i] = (x[i] > 0) * 0.3f;",
    "z[i] = x[i] > 0 ? sqrt((float)i) : 1;",
    "z[i] = x[i] > 0 ? (int)(x[i] * 255) : 0;",
    "z[i] = 0; if (x[i] > 0) z[i] += 0.1f;",
    "float whole = 0; if (x[i] > 0) modf(x[i], &whole); z[i] = whole;",
    "z[i] = 0; if (x[i] > 0) modf(x[i], z + i);",
]


@pytest.mark.parametrize("language", ["opencl", "cuda"])
@pytest.mark.parametrize("body", FLOAT_LABELS + FLOAT_QUANTITIES)
def test_classifies_floating_buffer(body, language):
    text = f"""kernel void k(float limit, global const float *x, global float *z, global float *unused) {{
        int i = get_global_id(0);
        {body}
    }}"""
    labels = classify(text, language, {"k": {name: name for name in ("limit", "x", "z", "unused")}})
    assert labels == ({("z", "")} if body in FLOAT_LABELS else set())
