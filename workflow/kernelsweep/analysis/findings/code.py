"""Findings from the machine code. Each check returns its evidence, or None."""

from typing import Final

from kernelsweep.analysis.findings.instruction_mix import InstructionMix
from kernelsweep.core.device import get_native_types, parse_sm_number
from kernelsweep.core.dtypes import FLOAT_TYPES, is_narrow_float
from kernelsweep.core.row import Row, get_axis_value

MIN_CONVERSIONS = 3
# ptxas has paired the scalar half operations if at most this fraction of them remains in the SASS.
MAX_PAIRED_SASS_FRACTION = 0.6
_WORK_COLUMNS: Final = ("device", "language", "kernel", "launch", "launches", "footprint_bytes", "input_hash")


def check_identical_code(row: Row, baseline: Row | None) -> str | None:
    if baseline is None or baseline is row or (row["id"] and row["id"] == baseline["id"]):
        return None
    if not row["code_hash"] or row["code_hash"] != baseline["code_hash"]:
        return None
    # Identical code can take a different time with other inputs or another launch.
    if any(row[column] != baseline[column] for column in _WORK_COLUMNS):
        return None
    if any(get_axis_value(row, name) != get_axis_value(baseline, name) for name in row["params"] or ()):
        return None
    return (
        f"the code's hash, {row['code_hash']}, is that of the baseline ({_format_baseline_label(baseline)})"
    )


def _format_baseline_label(row: Row) -> str:
    defines = (f"{name}={get_axis_value(row, name)}" for name in row["defines"] or ())
    return ", ".join([*(row[column] for column in ("precision", "flags") if row[column]), *defines])


def check_unintended_fp64(row: Row, mix: InstructionMix) -> str | None:
    if row["arithmetic"] in (None, "float64"):
        return None
    # NVIDIA's own sinf, cosf and tanf reduce a huge argument with one fp64 product of a 64-bit integer.
    reductions = min(mix.count_prefixes("cvt.rn.f64.s64"), mix.count_prefixes("mul.f64", "mul.rn.f64"))
    if mix.count_kinds("fp64") <= reductions:
        return None
    return f"fp64 arithmetic in a {row['arithmetic']} kernel: {mix.format_examples('fp64')}"


def check_not_packed(row: Row, mix: InstructionMix) -> str | None:
    single, paired = mix.count_kinds("single"), mix.count_kinds("paired")
    # A packed conversion uses scalar half operations for the remainder elements.
    if single <= paired or (paired and (row["pack"] or 1) > 1):
        return None
    sass_half_count = sum(
        count
        for opcode, count in mix.machine_opcodes.items()
        if opcode.startswith(("HADD2", "HMUL2", "HFMA2", "HMNMX2")) and ".F32" not in opcode
    )
    # Without pairing, ptxas can at best fuse each product with a sum.
    sums, products = mix.count_prefixes("add.f16", "sub.f16"), mix.count_prefixes("mul.f16")
    if (
        0
        < sass_half_count
        <= MAX_PAIRED_SASS_FRACTION * (mix.count_prefixes("fma.rn.f16") + max(sums, products))
    ):
        return None
    return (
        f"{single} of {single + paired} 16-bit operations work on one value: {mix.format_examples('single')}"
    )


def check_conversion_heavy(row: Row, mix: InstructionMix) -> str | None:
    conversions, arithmetic = (
        mix.count_kinds("conversion"),
        mix.count_kinds("fp64", "fp32", "paired", "single"),
    )
    if conversions < max(MIN_CONVERSIONS, arithmetic):
        return None
    examples = mix.format_examples("conversion")
    return f"{conversions} conversions to {arithmetic} arithmetic instructions: {examples}"


def check_emulated_half(row: Row, mix: InstructionMix) -> str | None:
    kind, arch = row["arithmetic"], row["arch"] or ""
    if not is_narrow_float(kind):
        return None
    fp32_count, conversions = mix.count_kinds("fp32"), mix.count_kinds("conversion")
    counts = (
        f"; the code has {fp32_count} fp32 operations and {conversions} conversions" if fp32_count else ""
    )
    evidence = f"{arch or row['device'] or 'the device'} does {kind} arithmetic in fp32{counts}"
    if row["emulated"]:
        return evidence
    native = kind in get_native_types(arch) if parse_sm_number(arch) else mix.isa in ("amdgcn", "ptx")
    # Emulation rounds each result, unlike a kernel that only stores halves. bfloat16 rounds with shifts.
    rounded = FLOAT_TYPES[str(kind)].has_float32_range or conversions >= fp32_count
    return (
        evidence
        if fp32_count and rounded and not native and not mix.count_kinds("single", "paired")
        else None
    )


def check_integer_intrinsic_on_half(row: Row, mix: InstructionMix) -> str | None:
    to_integer = mix.count_prefixes("cvt.rzi.s32.f16", "cvt.rzi.u32.f16", "cvt.rzi.s32.bf16")
    if not to_integer or not mix.count_prefixes("cvt.rn.f16.s32", "cvt.rn.f16.u32", "cvt.rn.f32.s32"):
        return None
    # PTX has no halving add: __hadd is (a & b) + ((a ^ b) >> 1), and __rhadd is (a | b) - ((a ^ b) >> 1).
    halving = mix.count_prefixes("xor.b32") and mix.count_prefixes("shr.s32", "shr.u32")
    patterns = {
        "__hadd(int, int), which gives (a + b) / 2": halving and mix.count_prefixes("and.b32"),
        "__rhadd(int, int), which gives (a + b + 1) / 2": halving and mix.count_prefixes("or.b32"),
        "__sad(int, int, unsigned)": mix.count_prefixes("sad."),
    }
    intrinsic = next((name for name, present in patterns.items() if present), None)
    return intrinsic and f"halves are cut to integers ({to_integer} × cvt.rzi) and passed to {intrinsic}"


def check_spills(row: Row, mix: InstructionMix) -> str | None:
    if not row["spill_bytes"]:
        return None
    return f"{row['spill_bytes']} bytes per thread are spilled, with {row['registers']} registers in use"
