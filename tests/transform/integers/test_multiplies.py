"""The int24 pass."""

import pytest

from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.compilers.toolchain import compile_text, find_target
from kernelsweep.core.flags import PRESETS
from support.integer_runner import convert_integers, create_call, get_converted_source, run_integer_kernel

KERNEL_HEADERS = {
    "opencl": "__kernel void k(__global int *a, __global unsigned *u, __global int *out, int n) {"
    " int g = get_global_id(0);",
    "cuda": "__global__ void k(int *a, unsigned *u, int *out, int n) {"
    " int g = blockIdx.x * blockDim.x + threadIdx.x;",
}
CALL = create_call(a=(-(2**23), 2**23 - 1), u=(0, 2**24 - 1), out=None, n=100)
VALUES = {
    "a": [-(2**23), 2**23 - 1, -1, 77] * 16,
    "u": [2**24 - 1, 2**23, 0, 5] * 16,
    "out": [0] * 64,
    "n": 100,
}
# (original, OpenCL int24, CUDA int24)
REWRITES = [
    ("out[g] = a[g] * n;", "out[g] = mul24(a[g], n);", "out[g] = __mul24(a[g], n);"),
    ("out[g] ^= u[g] * u[g];", "out[g] ^= mul24(u[g], u[g]);", "out[g] ^= __umul24(u[g], u[g]);"),
    ("out[g] ^= g * n + 1;", "out[g] ^= mad24(g, n, 1);", "out[g] ^= __mul24(g, n) + 1;"),
    ("out[g] ^= n + (g*3);", "out[g] ^= mad24(g, 3, n);", "out[g] ^= n + (__mul24(g, 3));"),
    ("int s = 1; s += g * g;", "int s = 1; s = mad24(g, g, s);", "int s = 1; s += __mul24(g, g);"),
    ("s *= 7; out[g] ^= s;", "s = mul24(s, 7); out[g] ^= s;", "s = __mul24(s, 7); out[g] ^= s;"),
    (
        "out[g] ^= (int)u[g] * 3 / -2;",
        "out[g] ^= (int)mul24((uint)(int)u[g], 3u) / -2;",
        "out[g] ^= (int)__umul24((int)u[g], 3) / -2;",
    ),
    (
        "out[g] ^= g /* row */ * n;",
        "out[g] ^= mul24(g /* row */ , n);",
        "out[g] ^= __mul24(g /* row */ , n);",
    ),
]


def make_kernel(body, language="opencl"):
    return f"{KERNEL_HEADERS[language]}\n{body}\n}}"


def convert_rewrite_cases(language):
    text = make_kernel("\n".join(row[0] for row in REWRITES), language)
    return text, convert_integers(text, "int24", CALL)


@pytest.mark.parametrize(("language", "column"), [("opencl", 1), ("cuda", 2)])
def test_rewrites_multiplies(language, column):
    assert get_converted_source(convert_rewrite_cases(language)[1]).splitlines()[1:-1] == [
        row[column] for row in REWRITES
    ]


def test_results_are_bit_exact_at_range_bounds(device):
    text, conversion = convert_rewrite_cases(device.language)
    assert run_integer_kernel(device, conversion, VALUES) == run_integer_kernel(
        device, convert_integers(text, "original", CALL), VALUES
    )


def test_25_bit_factor_is_not_narrowed(device):
    text = make_kernel("out[g] = a[g] * n;", device.language)
    conversion = convert_integers(
        text, "int24", create_call(a=(2**24 + 1, 2**24 + 1), u=(0, 0), out=None, n=2)
    )
    assert (
        run_integer_kernel(device, conversion, VALUES | {"a": [2**24 + 1] * 64, "n": 2})["out"]
        == [33554434] * 64
    )
    assert conversion.plan[-1].reason.endswith("which needs more than 24 bits")


def test_emulated_mul24_truncates_factors(cpu):
    forced = convert_integers(make_kernel("out[g] = mul24(a[g], n);"), "original", CALL)
    assert run_integer_kernel(cpu, forced, VALUES | {"a": [2**24 + 1] * 64, "n": 2})["out"] == [2] * 64


def test_high_bits_of_wide_product_are_preserved(device):
    wide = "unsigned long long" if device.language == "cuda" else "ulong"
    conversion = convert_integers(
        make_kernel(f"out[g] = ({wide})u[g] * u[g] >> 32;", device.language), "int24", CALL
    )
    assert run_integer_kernel(device, conversion, VALUES)["out"][0] == 65535


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("out[g] = (a[g] + 1) * 3;", "(a[g] + 1) is -8388607 to 8388608, which needs more than 24 bits"),
        ("out[g] = a[g] * (int)u[g];", "no one form of mul24 takes both"),
        ("out[g] = (long)a[g] * 1000 >> 20;", "needs more than 32 bits"),
        ("out[g] = g * 8;", "a multiply by a power of two is a shift"),
        ("if (n < 0) out[g] = g * n;", "not reached"),
    ],
)
def test_unchanged_multiply_reports_reason(body, reason):
    conversion = convert_integers(make_kernel(body), "int24", CALL)
    (decision,) = conversion.plan
    assert reason in decision.reason
    assert (decision.location, decision.narrowed, get_converted_source(conversion)) == (
        "kernel.cl:2",
        False,
        make_kernel(body),
    )


def test_narrows_vector_and_size_t_multiplies(cpu):
    body = "int4 w = (int4)(g, n, -g, 3) * g + 1; out[get_global_id(0) * n / n] = w.x ^ w.y ^ w.z;"
    conversion = convert_integers(make_kernel(body), "int24", CALL)
    assert [decision.after for decision in conversion.plan] == ["mad24", "mul24"]
    assert run_integer_kernel(cpu, conversion, VALUES) == run_integer_kernel(
        cpu, convert_integers(make_kernel(body), "original", CALL), VALUES
    )


def test_macro_is_rewritten_only_if_all_expansions_agree():
    macro = "#define AT(y, x) ((y)*n + (x))\n"
    assert "#define AT(y, x) (mad24((y),n , (x)))" in get_converted_source(
        convert_integers(macro + make_kernel("out[AT(g, 1)] = 1;"), "int24", CALL)
    )
    mixed = get_converted_source(
        convert_integers(macro + make_kernel("out[AT(g, 1)] = AT((a[g] << 4), 2);"), "int24", CALL)
    )
    assert mixed.startswith(macro)
    assert mixed.count("mad24") == 1


def test_constants_host_code_and_mixed_templates_are_unchanged():
    text = """
        constexpr int W = 3, SIZES[] = {5, 7};
        __host__ __device__ int both(int x) { return x * 3; }
        template <class T> __device__ T thrice(T x) { return x * 3; }
        template <int N> __device__ int table(int i) { int t[(N & 7) * 3] = {}; return t[i]; }
        __global__ void k(int *out) {
            constexpr int count = W * SIZES[1];
            switch (out[0]) {
                case W * 5: out[1] = both(count) + thrice(out[2] & 7) + thrice(0.5f) + table<3>(1);
            }
        }
        int main() { int x = 3; return x * x; }"""
    assert get_converted_source(convert_integers(text, "int24")) == text


def test_assumptions_appear_in_source_and_notes():
    conversion = convert_integers(
        make_kernel("out[g] = a[g] * n * N;"),
        "int24",
        create_call(a=(3, 200), u=(0, 1), out=None, n=100),
        defines={"N": 3},
    )
    heading = " ".join(
        conversion.sources.files["kernel.cl"].decode().partition("*/")[0].replace(" * ", " ").split()
    )
    for assumption in ("at most 64 work-items in groups of 16", "a holds 0 to 255", "n is 1 to 100", "N=3"):
        assert assumption in heading
        assert assumption in " ".join(conversion.notes)


def test_exact_ranges_are_used_if_generalized_ranges_fail():
    conversion = convert_integers(
        make_kernel("out[g] = (u[g] - n) * 3;"), "int24", create_call(a=(0, 0), u=(100, 200), out=None, n=100)
    )
    assert conversion.plan[0].narrowed
    assert "u holds 100 to 200 at the start; n is 100" in conversion.notes[0]


def test_sources_without_launches_have_no_assumptions():
    conversion = convert_integers(make_kernel("out[g] = (a[g] & 255) * 77 + a[g] * n;"), "int24")
    assert [decision.narrowed for decision in conversion.plan] == [True, False]
    assert b"bit-exact for all inputs" in conversion.sources.files["kernel.cl"]


@pytest.mark.parametrize(("name", "opcode"), [("gfx900", "v_mul_i32_i24"), ("gfx942", "v_mul_i32_i24")])
def test_compiles_to_24_bit_instruction(name, opcode):
    device = find_target(name)
    text = convert_integers(make_kernel("out[g] = a[g] * n;", device.language), "int24", CALL).text
    (code,) = inspect_binaries([compile_text(text, device, PRESETS["default"], {}, ["k"])])
    assert opcode in {*code.instructions, *code.ptx_instructions}
