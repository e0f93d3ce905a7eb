"""What docs/studies/mul24_high.md says, on the study's own files at a small size."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.shared_engine import measure_variants
from kernelsweep.study.loader import load_study
from kernelsweep.study.matrix import expand_study
from support.compiled_rows import needs_amd

pytestmark = pytest.mark.slow

STUDY_DIRECTORY = Path(__file__).parents[2] / "config/studies/mul24_high"


def measure_forms(devices):
    """By the idiom's name or the limb's width."""
    kernels = [
        {"name": str(STUDY_DIRECTORY / name), "params": {"n": 256}} for name in ("top16", "long_multiply")
    ]
    study = load_study({"kernels": kernels, "precisions": ["original"]}, STUDY_DIRECTORY)
    variants = list(
        expand_study(study, devices, compute_code_fingerprint(), lambda case: "original").variants.values()
    )
    names = (variant.case.defines.get("IDIOM") or variant.case.defines["LIMB"] for variant in variants)
    return dict(zip(names, measure_variants(variants), strict=True))


def count_opcodes(row, pattern):
    return sum(
        number for opcode, number in dict(row["instructions"]).items() if re.fullmatch(pattern, opcode)
    )


def test_every_form_is_exact(cpu):
    assert [(row["status"], row["max_abs_error"]) for row in measure_forms([cpu]).values()] == [("ok", 0)] * 7


def test_the_reference_multiplies_whole_numbers():
    ones = np.full((2, 1), 2**32 - 1)
    words = runpy.run_path(STUDY_DIRECTORY / "long_multiply/reference.py")["product"](ones, ones, 1)
    assert sum(int(word) << 32 * index for index, word in enumerate(words[:, 0])) == (2**64 - 1) ** 2


@needs_amd
@pytest.mark.parametrize(
    ("target", "high24", "high32"),
    [("gfx900", "v_mul_hi_u32_u24", "v_mul_hi_u32"), ("cayman", "MULHI_UINT24", "MULHI")],
)
def test_the_masks_choose_the_24_bit_instruction(target, high24, high32):
    rows_by_form = measure_forms(resolve_devices([target]))
    highs = {
        name: (count_opcodes(row, high24), count_opcodes(row, high32)) for name, row in rows_by_form.items()
    }
    assert highs["masked"] == highs["header"] == (1, 0)
    assert rows_by_form["masked"]["code_hash"] == rows_by_form["header"]["code_hash"]
    assert highs["unmasked"] == (0, 1)
    assert highs["bytewise"] == highs[16] == (0, 0)
    assert highs[32] == (0, 6 * 6)
    assert highs[24][0] + count_opcodes(rows_by_form[24], "v_mad_u64_u32") == 8 * 8
    if target == "gfx900":
        assert count_opcodes(rows_by_form[16], r"v_m(ul|ad)_\w+24\w*") == 12 * 12
        assert (
            count_opcodes(rows_by_form[24], ".*")
            < count_opcodes(rows_by_form[32], ".*")
            < count_opcodes(rows_by_form[16], ".*")
        )
