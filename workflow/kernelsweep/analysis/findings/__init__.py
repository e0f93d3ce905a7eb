"""Findings that explain a variant's performance. A new one is one entry of `FINDINGS` and one function."""

from collections.abc import Callable
from typing import NamedTuple

from kernelsweep.analysis.findings import code, outputs, timing
from kernelsweep.analysis.findings.instruction_mix import InstructionMix
from kernelsweep.core.row import Row


class Finding(NamedTuple):
    explanation: str
    remedy: str
    check: Callable[[Row, InstructionMix], str | None] | None
    """Returns the evidence, or None if the finding does not apply. None for `identical-code`."""


FINDINGS = {
    "identical-code": Finding(
        "The compiler made the same code as for the baseline, so any difference in time is noise.",
        "This change does nothing on this device. Try one that changes the types or the work.",
        None,
    ),
    outputs.DIFFERENT_OUTPUT: Finding(
        "These defines change the outputs by more than rounding, so the variant does not compete with "
        "those of other defines. Its own error is against a reference with the same defines.",
        "If the define should only tune, look for a dropped remainder or a wrong bound. "
        "If it sets the problem's size, declare `work.flops` in terms of it.",
        outputs.describe_difference,
    ),
    "unintended-fp64": Finding(
        "The kernel's data is narrower than fp64, yet it computes in fp64, at half of fp32's rate on "
        "data-centre GPUs and down to 1/64 on others. The usual cause is a literal such as 2.0 or M_PI.",
        "Write 2.0f, or run the precision fp32, which converts literals and calls too.",
        code.check_unintended_fp64,
    ),
    "not-packed": Finding(
        "The 16-bit arithmetic works on one value per instruction, at no more than fp32's rate. "
        "Only instructions on pairs double it.",
        "Run fp16-packed or bf16-packed, or give each thread two independent elements as a half2.",
        code.check_not_packed,
    ),
    "conversion-heavy": Finding(
        "The code has at least as many conversions between floating types as arithmetic instructions. "
        "That costs time unless the kernel is memory-bound.",
        "Keep each chain of arithmetic in one type, literals and scalar arguments included.",
        code.check_conversion_heavy,
    ),
    "emulated-half": Finding(
        "The device has no arithmetic in this 16-bit type, so each operation widens, computes and rounds. "
        "The error is that of 16 bits; the time is no guide to hardware that has it.",
        "Run fp16-storage or bf16-storage here. Half arithmetic needs sm_53 or gfx900, and bfloat16 sm_80.",
        code.check_emulated_half,
    ),
    "integer-intrinsic-on-half": Finding(
        "Halves are cut to integers and passed to an integer intrinsic, so the result is wrong. "
        "Before sm_53, CUDA up to 12.1 has only the integer __hadd, which halves the sum: 11 + 10 gives 10.",
        "Compile for the device's own architecture, use CUDA 12.2 or later, or add in float.",
        code.check_integer_intrinsic_on_half,
    ),
    "spills": Finding(
        "The kernel needs more registers than it may have, so it keeps values in memory.",
        "Unroll less, pack fewer items per thread, or lift the limit that launch bounds or flags set.",
        code.check_spills,
    ),
    "memory-bound": Finding(
        "Memory traffic is the nearest limit, so faster arithmetic cannot help.",
        "Move fewer bytes, in wide loads: fp16-packed, fp16-storage or int16, or fuse kernels.",
        timing.check_memory_bound,
    ),
    "compute-bound": Finding(
        "Arithmetic is the nearest limit, so smaller data alone cannot help.",
        "Use fewer or wider instructions: fp16-packed, fused multiply-adds, or the flags `fast`.",
        timing.check_compute_bound,
    ),
    "launch-bound": Finding(
        "The kernel takes at most twice as long as an empty one, so its time is mostly the launch.",
        "Measure a larger size, or do more work in each launch.",
        timing.check_launch_bound,
    ),
    "above-peak": Finding(
        "The rate is beyond what the device can do. Either the compiler optimised work away, "
        "or `work` counts operations or bytes that the kernel never needs.",
        "Let every result reach an output, pass constants as arguments, and check `work` against the code.",
        timing.check_above_peak,
    ),
    "throttled": Finding(
        "The device ran well under its highest clock, so its times do not compare with those of other runs.",
        "Look for a power, heat or clock limit with `nvidia-smi -q -d PERFORMANCE`, and measure again.",
        timing.check_throttled,
    ),
    "noisy": Finding(
        "The samples vary too much for a small difference to show.",
        "Stop other work on the device, or measure a larger size.",
        timing.check_noisy,
    ),
}


def diagnose_row(row: Row, baseline: Row | None) -> dict[str, str]:
    """Return the evidence for each finding that applies to `row`, keyed by the finding's code."""
    mix = InstructionMix(row)
    evidence_by_code = {
        name: finding.check(row, mix) if finding.check else code.check_identical_code(row, baseline)
        for name, finding in FINDINGS.items()
    }
    return {name: evidence for name, evidence in evidence_by_code.items() if evidence}
