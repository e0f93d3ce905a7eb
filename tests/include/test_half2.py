"""half2.h and bits.h: results on every device present, and instructions on compile-only targets."""

import itertools
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.compilers.toolchain import compile_text, find_target
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.launch import Launch
from support.header_runner import create_header_program
from support.kernel_runner import run_kernel

ALL_HALF_BITS = np.arange(2**16, dtype=np.uint32)
# Zero, the ends of the subnormals and normals, one, infinity, and signalling and quiet NaNs, in both signs.
_MAGNITUDES = [0, 1, 0x3FF, 0x400, 0x3C00, 0x7BFF, 0x7C00, 0x7C01, 0x7E00, 0x7FFF]
SPECIAL = np.array([size | sign for size in _MAGNITUDES for sign in (0, 0x8000)], np.uint32)


def decode_halves(bits):
    """Return float64 values with quiet NaNs, since NumPy's fmin does not ignore a signalling NaN."""
    quiet = np.where(bits & 0x7FFF > 0x7C00, 0x7E00, bits)
    return quiet.astype(np.uint16).view(np.float16).astype(np.float64)


def decode_ordered(bits):
    """Return float64 values in which -0 is slightly less than +0."""
    return np.where(bits == 0x8000, -1e-30, decode_halves(bits))


def list_arch_prologues(device):
    """An NVIDIA GPU also runs the code meant for older ones, and the portable code."""
    if device.language == "opencl" and "nvidia" not in device.name.lower():
        return [""]
    device_sm = int(re.sub(r"\D", "", device.arch) or 50)
    return ["", *(f"#define KS_SM {sm}" for sm in (0, 50, 60, 80) if sm <= device_sm)]


PAIRS = """
    for (int j = 0; j < count; j++) {
        ks_u32 other = others[j];
        ks_half2 a = ks_bits_half2(i | other << 16), b = ks_bits_half2(other | i << 16);
        ks_u32 least = ks_half2_bits(ks_min2(a, b)), most = ks_half2_bits(ks_max2(a, b));
        ks_u32 single = ks_half_bits(ks_min(ks_low(a), ks_high(a)));
        int x = rank[i], y = rank[other];
        int low = !x ? y : !y ? x : min(x, y), high = max(x, y);
        right[i] += rank[least & 0xFFFF] == low && rank[least >> 16] == low && rank[single] == low
                    && rank[most & 0xFFFF] == high && rank[most >> 16] == high;
    }"""


def check_pairs(device, others):
    """The device looks results up in a table of NumPy's order, in which every NaN is 0."""
    values = decode_ordered(ALL_HALF_BITS)
    rank = np.where(np.isnan(values), 0, np.argsort(np.argsort(values)) + 1).astype(np.int32)
    parameters = ["const int *rank", "const ks_u32 *others", "int count", "int *right"]
    for prologue in list_arch_prologues(device):
        correct_counts = np.zeros(ALL_HALF_BITS.size, np.int32)
        text = create_header_program(device, "half2.h", parameters, {"pairs": PAIRS}, prologue)
        run_kernel(
            device,
            text,
            "pairs",
            Launch((ALL_HALF_BITS.size,), (64,)),
            [rank, others, np.int32(others.size), correct_counts],
        )
        assert (correct_counts == others.size).all(), (prologue, hex(np.argmin(correct_counts)))


def test_minimum_and_maximum_of_every_half_with_others(device):
    """A GPU takes all 2^32 pairs."""
    sample = np.concatenate([SPECIAL, np.random.default_rng(0).choice(ALL_HALF_BITS, 100)])
    check_pairs(device, ALL_HALF_BITS if device.kind == "gpu" else sample)


LANES = """
    ks_half2 xy = ks_bits_half2(in[2 * i]), zw = ks_bits_half2(in[2 * i + 1]);
    ks_half x = ks_low(xy), y = ks_high(xy), z = ks_low(zw);
    out += 8 * i;
    out[0] = ks_half_bits(ks_min3(x, y, z));
    out[1] = ks_argmin3(x, y, z);
    out[2] = ks_half_bits(ks_min4(xy, zw));
    out[3] = ks_argmin4(xy, zw);
    out[4] = ks_half2_bits(ks_abs2(xy));
    out[5] = ks_half2_bits(ks_pair(y, x));
    out[6] = ks_half_bits(ks_bits_half((ks_u16)in[2 * i]));
    out[7] = ks_float_bits(2 * ks_bits_float(0x3F800000u + i));"""


def test_horizontal_minima_absolute_values_and_casts(device):
    rng = np.random.default_rng(0)
    permutations = np.stack([rng.permutation(ALL_HALF_BITS) for _ in range(4)], axis=1)
    lanes = np.concatenate([permutations, np.array(list(itertools.product(SPECIAL, repeat=4)))]).astype(
        np.uint16
    )
    for prologue in list_arch_prologues(device):
        out = np.zeros((len(lanes), 8), np.uint32)
        text = create_header_program(
            device, "half2.h", ["const ks_u32 *in", "ks_u32 *out"], {"lanes": LANES}, prologue
        )
        run_kernel(device, text, "lanes", Launch((len(lanes),), (64,)), [lanes, out])
        for count, column in ((3, 0), (4, 2)):
            operands = lanes[:, :count]
            np.testing.assert_array_equal(
                decode_ordered(out[:, column]), np.fmin.reduce(decode_ordered(operands), axis=1)
            )
            equal = decode_halves(operands) == np.fmin.reduce(decode_halves(operands), axis=1, keepdims=True)
            first = np.where(equal.any(axis=1), equal.argmax(axis=1), count - 1)
            np.testing.assert_array_equal(out[:, column + 1], first)
        absolute, swapped = (out[:, [column]].copy().view(np.uint16) for column in (4, 5))
        np.testing.assert_array_equal(decode_ordered(absolute), np.abs(decode_halves(lanes[:, :2])))
        np.testing.assert_array_equal(swapped, lanes[:, 1::-1])
        np.testing.assert_array_equal(out[:, 6], lanes[:, 0])
        np.testing.assert_array_equal(out[:, 7], 0x40000000 + np.arange(len(lanes)))


CALLS = {
    "casts": "ks_float_bits(ks_bits_float(ks_half2_bits(a)))",
    "min2": "ks_half2_bits(ks_min2(a, b))",
    "max2": "ks_half2_bits(ks_max2(a, b))",
    "abs2": "ks_half2_bits(ks_abs2(a))",
    "min3": "ks_half_bits(ks_min3(ks_low(a), ks_high(a), ks_low(b)))",
    "min4": "ks_half_bits(ks_min4(a, b))",
    "argmin3": "ks_argmin3(ks_low(a), ks_high(a), ks_low(b))",
    "argmin4": "ks_argmin4(a, b)",
}
_NOT_ARITHMETIC = re.compile(r"s_|global_|U?LD|ST|S2|U?MOV|IMAD|HFMA2.MMA|v_mov|EXIT|BRA|NOP|DEPBAR|R2UR")


def count_instructions(name):
    """Return each function's opcode counts minus those of a copy kernel, without moves and addressing."""
    device = find_target(name)
    start = "ks_half2 a = ks_bits_half2(p[2 * i]), b = ks_bits_half2(p[2 * i + 1]);"
    bodies = {
        f"k_{key}": f"{start} q[2 * i] = {call};" for key, call in {"copy": "p[2 * i]", **CALLS}.items()
    }
    text = create_header_program(device, "half2.h", ["const ks_u32 *p", "ks_u32 *q"], bodies)
    binary = compile_text(text, device, PRESETS["default"], {}, list(bodies))
    codes = inspect_binaries([replace(binary, names={entry: binary.names[entry]}) for entry in bodies])
    copy, *counts = (
        Counter({op: n for op, n in code.instructions.items() if not _NOT_ARITHMETIC.match(op)})
        for code in codes
    )
    return {key: count - copy for key, count in zip(CALLS, counts, strict=True)}


@pytest.mark.parametrize(
    ("name", "pair_minimum", "limits"),
    [
        ("sm_75", "HSET2", [0, 5, 5, 1, 6, 8, 10, 13]),
        ("sm_90", "HMNMX2", [0, 1, 1, 1, 2, 3, 4, 7]),
        ("gfx900", "v_pk_min_f16", [0, 3, 3, 1, 4, 4, 8, 10]),
    ],
)
@pytest.mark.slow
def test_instructions(name, pair_minimum, limits):
    counts = count_instructions(name)
    assert any(opcode.startswith(pair_minimum) for opcode in counts["min2"])
    for (function, count), limit in zip(counts.items(), limits, strict=True):
        assert count.total() <= limit, (function, count)


@pytest.mark.parametrize(("name", "prologue"), [("cayman", ""), ("sm_75", "#define KS_SM 50")])
def test_targets_without_half_arithmetic_need_none(name, prologue):
    device = find_target(name)
    text = create_header_program(
        device, "half2.h", ["const ks_u32 *in", "ks_u32 *out"], {"lanes": LANES}, prologue
    )
    (code,) = inspect_binaries([compile_text(text, device, PRESETS["default"], {}, ["lanes"])])
    assert code.instructions
    assert not [
        op for op in code.ptx_instructions or code.instructions if re.search(r"^(?!cvt).*f16|FLT16", op)
    ]
