"""The columns of a row that are known before the variant runs."""

from collections.abc import Sequence
from pathlib import Path

from kernelsweep.compilers import inspection, toolchain
from kernelsweep.compilers.binary import Binary, MachineCode
from kernelsweep.core.dtypes import FLOAT_TYPES, get_short_name, is_narrow_float
from kernelsweep.core.errors import VariantError
from kernelsweep.core.files import write_atomic
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.study.case import Variant
from kernelsweep.transform import summary
from kernelsweep.transform.options import Conversion
from kernelsweep.transform.source_map import SourceMap, encode_value_types

MAX_MESSAGE_LENGTH = 4000


def get_failure_columns(error: VariantError) -> Row:
    return {"status": error.status, "message": str(error)[:MAX_MESSAGE_LENGTH], "transient": error.transient}


def _get_default_tolerance(name: str | None) -> float:
    return FLOAT_TYPES[name].tolerance if name else 0.0


def _find_narrowest_type(types: set[str | None]) -> str | None:
    return max((name for name in types if name), key=_get_default_tolerance, default=None)


def get_conversion_columns(variant: Variant, conversion: Conversion, output_directory: Path | None) -> Row:
    precision, case, language = variant.precision, variant.case, variant.device.language
    interface_types: set[str | None] = {
        name for signature in conversion.signatures.values() for name in signature.float_types
    }
    source_types: set[str | None] = {*conversion.floats}
    kept_types: set[str | None] = {"float32" for decision in conversion.plan if decision.after == "fp32"}
    nothing_narrowed = summary.is_nothing_narrowed(conversion, precision)
    storage = "float32" if nothing_narrowed else precision.storage
    narrowest = _find_narrowest_type(
        interface_types | kept_types | ({storage} if storage and source_types else source_types)
    )
    widest = min(
        (name for name in interface_types or source_types if name), key=_get_default_tolerance, default=None
    )
    arithmetic = (storage if nothing_narrowed else precision.arithmetic or widest) if narrowest else None
    # `original` uses the user's tolerance for the precision of its source.
    uses_precision_tolerance = precision.name in case.tolerance or (storage and not nothing_narrowed)
    tolerance_key = precision.name if uses_precision_tolerance else get_short_name(narrowest or "")
    text = toolchain.format_preamble(language, variant.flags, case.defines) + conversion.text
    source_map = SourceMap(text, conversion.inlined_line_counts)
    slow_on_cpu = variant.device.kind == "cpu" and is_narrow_float(narrowest)
    return {
        "storage": _find_narrowest_type(interface_types),
        "arithmetic": arithmetic,
        "emulated": conversion.emulated,
        "indicative": not (conversion.emulated or slow_on_cpu),
        "pack": conversion.pack,
        "narrowed_fraction": conversion.narrowed_fraction,
        "plan": [
            *summary.format_warnings(conversion, precision),
            *summary.format_wide_values(conversion),
            *conversion.notes,
        ],
        "value_types": encode_value_types(conversion.plan, source_map, is_packed=conversion.pack > 1),
        "generated_lines": source_map.list_generated_lines(),
        "tolerance": case.tolerance.get(tolerance_key or "", _get_default_tolerance(narrowest)),
        "source_file": _write_code_file(output_directory, text, ".cu" if language == "cuda" else ".cl"),
    }


def get_program_columns(program: CompiledVariant) -> Row:
    launch = program.dispatches[0].launch
    sizes = ["×".join(map(str, size)) for size in (launch.global_size, launch.local_size) if size]
    slots = program.buffer_slots.values()
    footprint = sum(slot.size for slot in slots)
    moved_bytes: float = sum(
        slot.size * (2 if slot.argument.output and slot.argument.contents else 1)
        for dispatch in program.dispatches
        for slot in dispatch.parameters
        if slot.argument.kind == "buffer"
    )
    if program.case.bytes is not None:
        # `work.bytes` is for the kernel as written, so it shrinks as the buffers do.
        moved_bytes = (
            program.case.bytes
            * footprint
            / sum(slot.element_count * slot.source_layout.size for slot in slots)
        )
    return {
        "launch": " / ".join(sizes),
        "launches": len(program.dispatches),
        "footprint_bytes": footprint,
        "bytes": moved_bytes,
        "flops": program.case.flops,
    }


def inspect_code(binaries: Sequence[Binary], output_directory: Path | None) -> list[Row]:
    return [get_code_columns(code, output_directory) for code in inspection.inspect_binaries(binaries)]


def get_code_columns(code: MachineCode, output_directory: Path | None = None) -> Row:
    return {
        "isa": code.isa,
        "code_hash": code.code_hash,
        "registers": code.registers,
        "spill_bytes": code.spill_bytes,
        "instructions": dict(code.instructions) or None,
        "ptx_instructions": dict(code.ptx_instructions) or None,
        "listing_file": _write_code_file(output_directory, code.listing, f".{code.isa}"),
        "ptx_file": _write_code_file(output_directory, code.ptx, ".ptx"),
    }


def _write_code_file(output_directory: Path | None, text: str, suffix: str) -> str | None:
    """Write `text` to a content-addressed file, which variants share. Return its relative path."""
    if not output_directory or not text:
        return None
    name = f"code/{compute_hash(text)}{suffix}"
    write_atomic(output_directory / name, text.encode())
    return name
