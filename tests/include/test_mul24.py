"""mul24.h: results on every device present, and instructions on compile-only targets."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.compilers.toolchain import compile_text, find_target
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.launch import Launch
from support.header_runner import create_header_program
from support.kernel_runner import run_kernel

EDGES = [0, 1, 0xFF, 0xFFFF, 0x10000, 0x7FFFFF, 0x800000, 0xFFFFFF, 0x1000000, 0x1000001, 0xFFFFFFFF]
PARAMETERS = ["const ks_u32 *a", "const ks_u32 *b", "ks_u32 *low", "ks_u32 *high", "ks_u64 *wide"]
BODIES = {
    "k_low": "low[i] = ks_mul24_lo(a[i], b[i]);",
    "k_high": "high[i] = ks_mul24_hi(a[i], b[i]);",
    "k_wide": "wide[i] = ks_mad24_wide(a[i], b[i], wide[i]);",
}


def run_multiplies(device, a, b, addend):
    low, high, wide = np.zeros_like(a), np.zeros_like(a), addend.copy()
    text = create_header_program(device, "mul24.h", PARAMETERS, {"k": " ".join(BODIES.values())})
    run_kernel(device, text, "k", Launch((a.size,), (min(a.size, 64),)), [a, b, low, high, wide])
    return low, high, wide


def test_the_top_bits_of_the_largest_product(device):
    factor = np.array([0xFFFFFF], np.uint32)
    assert run_multiplies(device, factor, factor, np.zeros(1, np.uint64))[1].tolist() == [65535]


def test_products_ignore_the_top_byte_and_carry_through_64_bits(device):
    """A GPU takes every 24-bit value as the first factor."""
    rng = np.random.default_rng(0)
    size = 2**24 + 128 if device.kind == "gpu" else 2**16
    a, b = rng.integers(0, 2**32, (2, size), np.uint32)
    if device.kind == "gpu":
        a[128:] = a[128:] & 0xFF000000 | np.arange(2**24, dtype=np.uint32)
    a[: len(EDGES) ** 2], b[: len(EDGES) ** 2] = np.array(list(itertools.product(EDGES, EDGES))).T
    addend = rng.integers(0, 2**64, size, np.uint64)
    addend[::3] = 2**64 - 1
    product = (a & 0xFFFFFF).astype(np.uint64) * (b & 0xFFFFFF)
    expected = (product & 0xFFFFFFFF, product >> 32, product + addend)
    for result, expected_result in zip(run_multiplies(device, a, b, addend), expected, strict=True):
        np.testing.assert_array_equal(result, expected_result)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gfx900", [["v_mul_u32_u24"], ["v_mul_hi_u32_u24"], ["v_mad_u64_u32"]]),
        ("cayman", [["MULLO_INT"], ["MULHI_UINT24"], ["MULHI_UINT24", "MULLO_INT"]]),
    ],
)
def test_amd_needs_one_multiply_for_each(name, expected):
    device = find_target(name)
    # The work-item's number is left out, since it takes a multiply of its own.
    index = "__builtin_r600_read_tidig_x()" if name == "cayman" else "__builtin_amdgcn_workitem_id_x()"
    text = create_header_program(
        device, "mul24.h", PARAMETERS, {key: f"i = {index}; {body}" for key, body in BODIES.items()}
    )
    binary = compile_text(text, device, PRESETS["default"], {}, list(BODIES))
    codes = inspect_binaries([replace(binary, names={entry: entry}) for entry in BODIES])
    for code, opcodes in zip(codes, expected, strict=True):
        multiplies = {op: n for op, n in code.instructions.items() if re.search("mul|mad", op, re.IGNORECASE)}
        assert multiplies == dict.fromkeys(opcodes, 1)
