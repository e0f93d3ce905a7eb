"""The inferred range of the variable `r`: exact where provable, unbounded where a bound is unsound."""

import pytest

from kernelsweep.core.launch import Launch
from support.integer_runner import convert_integers, create_call

KERNEL_HEADERS = {
    "opencl": "__kernel void k(__global int *a, __global int *b, __global int *any, int n) {"
    " int g = get_global_id(0);",
    "cuda": "__global__ void k(int *a, int *b, int *any, int n) {"
    " int g = blockIdx.x * blockDim.x + threadIdx.x;",
}
BOUNDS = {"a": (0, 255), "b": (-8, 7), "any": (-(2**31), 2**31 - 1), "n": 9}


def infer_range(code, language="opencl", calls=None):
    """Return the range of `r` as text, or None if unbounded. Text before `@` in `code` is at file scope."""
    prelude, _, body = code.rpartition("@")
    text = f"{prelude}\n{KERNEL_HEADERS[language]} int r = 0, v = any[g]; {body} any[g] = r * 3; }}"
    plan = convert_integers(text, "int24", *([create_call(**BOUNDS)] if calls is None else calls)).plan
    (reason,) = (decision.reason for decision in plan if decision.name == "k: r * 3")
    return None if reason == "nothing bounds r" else reason.removeprefix("r is ").partition(",")[0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("r = v & 0xFF;", "0 to 255"),
        ("r = v >> 20;", "-2048 to 2047"),
        ("r = (uint)v % 1000;", "0 to 999"),
        ("r = (uchar)v - 1;", "-1 to 254"),
        ("r = clamp(v, -5, 70);", "-5 to 70"),
        ("r = g + get_local_id(0) + get_global_id(1);", "0 to 78"),
        ("r = a[g] + b[g];", "-8 to 262"),
        ("if (v < 0 || v >= 100) return; r = v;", "0 to 99"),
        ("if ((uint)v < 50) r = v;", "0 to 49"),
        ("if (g + 1 < n) r = g;", "0 to 7"),
        ("r = v > 0 && v < 7 ? v : -1;", "-1 to 6"),
        ("for (int i = 0; i < n; i++) r = i;", "0 to 8"),
        ("for (int i = g; i < 500; i += get_global_size(0)) r = i;", "0 to 499"),
        ("for (int i = 0; i < n; i++) r += a[i];", "0 to 2295"),
        ("for (int i = 0; i < 3; i++) for (int j = 4; j > 0; j--) r = r + b[j];", "-96 to 84"),
        ("int i = 0; while (i < 10) { if (a[i]) r++; i += 2; }", "0 to 5"),
        ("while (v--) r = (r * 5 + 1) & 1023;", "0 to 1023"),
        ("switch (v) { case 1: r = 5; case 2: r += 10; break; default: r = 7; }", "7 to 15"),
        ("int twice(int x) { return x + x; } @ v = twice(v); r = twice(a[g]);", "0 to 510"),
        ("void put(__global int *p) { p[1] = 1000; } @ r = a[0]; put(a + g);", "0 to 1000"),
        ("__constant int taps[2][2] = {{1, -4}, {6, 2}}; @ r = taps[g & 1][v & 1];", "-4 to 6"),
        ("__local int t[16]; r = t[0]; t[g & 15] = a[g] << 1;", "0 to 510"),
        ("int4 w = vload4(g, a); w.y = -3; r = w.x;", "-3 to 255"),
        ("a[g] = (a[g] + 1) & 32767; r = a[0];", "0 to 32767"),
    ],
)
def test_infers_exact_range(code, expected):
    assert infer_range(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        "a[g]++; r = a[0];",
        "r = a[0]; __global int *p = v ? a : b; *p = v;",
        "r = a[0]; ((__global char *)a)[3] = 1;",
        "r = a[0]; atomic_add(a, 1);",
        "r = a[0]; vstore4((int4)(v), 0, a);",
        "r = a[0]; *(__global int *)(size_t)a = v;",
        "r = a[0]; __global int *all[2] = {a, b}; all[0][0] = v;",
        "r = a[0]; __global int *p = b; __global int **q = &p; *q = a; *p = v;",
        "struct S { __global int *p; }; @ r = a[0]; struct S s; s.p = a; s.p[0] = v;",
        "__global int *same(__global int *p) { return p; } @ r = a[0]; *same(a) = v;",
        "int *p = &r; *p = v;",
        "int t[2] = {0, 0}; t[g & 1] = v; r = t[0];",
        "int4 w = 0; w[g & 3] = v; r = w.x;",
        "int4 w = 0; w.xy = (int2)(v); w.z = 1; r = w.x;",
        "frexp(1e30f, &r);",
        "r = (int)(v * 0.5f);",
        "r += 1e9f;",
        "r = as_int((short2)(1, 1));",
        "r = mul24(v, 1);",
        "if (v < 100 && (v = any[1]) > -5000000) r = v - (v & 0x7FFFFFFF);",
        "if (any[0] >= 0 && any[0] < 5) r = any[0];",
        "while (v--) r++;",
        "for (int i = 0; i < 4; i++) { r += 1; if (v--) i--; }",
        "for (uchar i = 0; i < 255; i += 2) r++;",
        "int i = 0; while (i < 4) { r++; if (v--) continue; i++; }",
        "for (int i = 0; i < 4; i++) for (int j = 0; j < v; j++) r += 5;",
        "int s = 0; again: r = s; s = v; if (any[1]--) goto again;",
        "int f(int x) { int y = 1; if (x) goto end; if (y) return x; end: return y; }"
        " @ int s = 0; while (any[1]--) { r = s; s = f(v); }",
        "switch (v) { case 0: if (n < 0) { case 1: r = v * v; } }",
        "for (int i = 0; i < 2; i++) { r = v; ({ if (g) break; }); r = 0; }",
    ],
)
def test_range_is_unbounded(code):
    assert infer_range(code) is None


@pytest.mark.parametrize(
    "code",
    [
        "int &s = r; s = v;",
        "__device__ void set(int &x, int y) { x = y; } @ set(r, v);",
        "__device__ void set(int &x, int y) { x = y; } @ int s = 0; set(v ? s : r, v);",
        "__device__ int &at(int *p) { return p[0]; } @ r = a[0]; at(a) = v;",
        "int s = 0; (v ? r : s) = v;",
        "(r += 1) = v;",
        "reinterpret_cast<float &>(r) = 1.0f;",
        "struct R { int &x; }; @ R s{r}; s.x = v;",
        "struct R { int *p; __device__ R(int *q) : p(q) {} }; @ r = a[0]; R s(a); *s.p = v;",
        "auto set = [&]() { r = v; }; r = 0; set();",
        "int t[2] = {}; for (int &x : t) x = v; r = t[0];",
        'asm("mov.s32 %0, %1;" : "=r"(r) : "r"(v));',
        "memcpy(&r, any, 4);",
        "if (int s = (r = v)) any[1] = s;",
        "__device__ int deep(int x) { return x ? deep(x - 1) + x : 0; } @ r = deep(g);",
        "__device__ int cell; @ r = cell;",
        "extern __shared__ int t[]; extern __shared__ float f[]; t[0] = 1; f[0] = 2; r = t[0];",
        "r = __shfl_sync(~0u, 1, v);",
        "__device__ int id(int x = 1 << 30) { return x; } @ r = id();",
    ],
)
@pytest.mark.slow
def test_range_is_unbounded_in_cuda(code):
    assert infer_range(code, "cuda") is None


def test_cuda_launches_are_bounded_even_when_unknown():
    assert infer_range("r = g;", "cuda") == "0 to 63"
    assert infer_range("r = threadIdx.x + blockIdx.y;", "cuda", calls=[]) == "0 to 66557"
    assert infer_range("r = get_local_id(0);", calls=[]) is None


def test_range_covers_every_launch():
    calls = [create_call(**BOUNDS), create_call(launch=Launch((2**25,), (64,)), **BOUNDS)]
    assert infer_range("r = g;", calls=calls) == f"0 to {2**25 - 1}"


def test_buffer_range_covers_writes_of_every_step():
    fill = "__kernel void fill(__global int *b, int n) { b[get_global_id(0)] = n << 4; } @"
    assert (
        infer_range(
            f"{fill} r = b[g];", calls=[create_call(**BOUNDS), create_call("fill", b=(-8, 7), n=2**21)]
        )
        == f"-8 to {2**25}"
    )


@pytest.mark.parametrize(
    "other",
    [
        "__global__ void other(int *p) { *p = scale(*p); }",
        "template <class T> __global__ void other(T *p) { *p = scale(*p); }",
        "__device__ int (*pointer)(int) = scale; __global__ void other(int *p) { *p = pointer(*p); }",
    ],
)
def test_helper_range_covers_unlaunched_callers(other):
    text = (
        "__device__ int scale(int x) { return x * 5; } __global__ void k(int *a) { a[0] = scale(a[1] & 7); }"
    )
    assert convert_integers(text, "int24", create_call(a=(0, 1))).plan[0].narrowed
    assert not convert_integers(f"{text}\n{other}", "int24", create_call(a=(0, 1))).plan[0].narrowed


def test_terminates_on_deep_loops_and_wide_call_trees():
    loops = "".join(f"for (int i{depth} = 0; i{depth} < n; i{depth}++) " for depth in range(20))
    assert infer_range(f"{loops} v += i19; r = v & 7;") == "0 to 7"
    helpers = "".join(
        f"int f{n + 1}(int x) {{ return (f{n}(2 * x) + f{n}(2 * x + 1)) & 63; }}" for n in range(30)
    )
    assert infer_range(f"int f0(int x) {{ return x; }} {helpers} @ r = f30(1) | (v & 63);") == "0 to 63"


def test_symbol_initializer_is_trusted_only_without_host_references():
    table = "__constant__ int taps[2] = {3, 4};"
    assert infer_range(f"{table} @ r = taps[g];", "cuda") == "0 to 4"
    assert (
        infer_range(f"{table} void set(int *p) {{ cudaMemcpyToSymbol(taps, p, 8); }} @ r = taps[g];", "cuda")
        is None
    )


def test_symbol_does_not_share_range_with_shadowing_parameter():
    assert infer_range("__device__ int n; @ r = ::n;", "cuda") is None
