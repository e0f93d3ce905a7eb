import pytest

from kernelsweep.compilers.amd_builtins import BUILTINS
from support.compiled_rows import compile_for_target, create_kernel_source, inspect_kernel, needs_amd

pytestmark = needs_amd
TYPED_BUILTINS = (
    "convert_int4_sat_rte convert_uchar_sat convert_ulong2_sat convert_half2 vload3 vstorea_half4_rte"
)


@pytest.mark.parametrize("target", ["gfx900", "cayman"])
@pytest.mark.slow
def test_every_overload_compiles(target):
    names = " ".join(row.names for row in BUILTINS)
    assert (
        "k:"
        in compile_for_target(
            f"// {names} {TYPED_BUILTINS}\nkernel void k(global int* x) {{ *x = 1; }}", target
        ).text
    )


# Each is true by the OpenCL specification, and is constant-folded by the compiler.
IDENTITIES = [
    "mul24(-3, 5) == -15 && mad24(0xFFFFFFu, 2u, 1u) == 0x1FFFFFF",
    "mul_hi(0x80000000u, 6u) == 3 && mul_hi(-1, 1) == -1 && mul_hi(1ul << 63, 4ul) == 2",
    "upsample((ushort)1, (ushort)2) == 0x10002 && upsample((char)-1, (uchar)0xFE) == -2",
    "hadd(11, 10) == 10 && rhadd(11, 10) == 11 && abs(-4) == 4 && abs_diff(-1, 2) == 3",
    "clz(1u) == 31 && clz((uchar)0) == 8 && rotate(0x80000001u, 1u) == 3 && popcount(7) == 3",
    "convert_uchar_sat(300) == 255 && convert_uchar_sat(-1) == 0 && convert_int_rte(2.5f) == 2",
    "convert_short2_sat((float2)(1e9f, -1.5f)).x == 32767 && convert_int_rtn(-1.5f) == -2",
    "clamp((float4)(3.0f), 0.0f, 1.0f).w == 1 && mix(2.0f, 4.0f, 0.5f) == 3 && step(1.0f, 0.5f) == 0",
    "dot((float3)(1, 2, 3), (float3)(4, 5, 6)) == 32 && cross((float3)(1, 0, 0), (float3)(0, 1, 0)).z == 1",
    "length((float2)(3, 4)) == 5 && sign(-2.0f) == -1 && smoothstep(0.0f, 2.0f, 1.0f) == 0.5f",
    "select(1, 2, 1) == 2 && select((int2)(1), (int2)(2), (int2)(1, -1)).x == 1",
    "isnan(NAN) == 1 && isnan((float2)(NAN)).x == -1 && any((int2)(0, -1)) && !all((int2)(0, -1))",
    "as_uint(1.0f) == 0x3F800000 && M_PI_F > 3.14f && signbit(-0.0f)",
    "bitselect(12, 10, 6) == 10 && add_sat((uchar)200, (uchar)99) == 255",
]


def test_builtins_match_the_specification():
    checks = "".join(
        f'if (!({identity})) __asm volatile("untrue_{index}");' for index, identity in enumerate(IDENTITIES)
    )
    machine_code = inspect_kernel(
        create_kernel_source("gfx900", "", checks + 'if (min(1, 2) == 1) __asm volatile("control");'),
        "gfx900",
    )
    assert [name for name in machine_code.instructions if name.startswith(("untrue", "control"))] == [
        "control"
    ]


@pytest.mark.parametrize(
    ("target", "kind", "body", "opcode"),
    [
        ("gfx900", "half2", "x[i] = fma(x[i], x[0], x[1]);", "v_pk_fma_f16"),
        ("gfx900", "uint", "x[i] = mad24(x[i], x[i + 1], x[i + 2]);", "v_mad_u32_u24"),
        ("gfx900", "half", "vstore_half(sqrt(vload_half(i, x)), i, x);", "v_cvt_f16_f32"),
        ("gfx90a", "double", "x[i] = exp(x[i]);", "library_exp_f64"),
        ("gfx942", "int", "atomic_add(x + i, 2);", "global_atomic_add"),
        ("cayman", "int", "local int s[8]; s[i] = x[i]; barrier(1); x[i] = s[7 - i];", "GROUP_BARRIER"),
        ("gfx900", "float4", "x[i] = JOIN(convert_, float4)(as_int4(x[i]));", "v_cvt_f32_i32"),
    ],
)
def test_built_ins_give_their_instructions(target, kind, body, opcode):
    text = create_kernel_source(target, f"global {kind}* x", body, "#define JOIN(a, b) a##b")
    assert opcode in inspect_kernel(text, target).instructions


def test_a_kernel_may_have_a_built_ins_name():
    text = "kernel void dot(global float* x) { float length = x[1]; x[0] = length * x[2]; }"
    assert inspect_kernel(text, "gfx900", names=["dot"]).instructions["v_mul_f32"] == 1
