"""The Python API of `kernelsweep inspect`: machine code, instruction counts and findings, with no device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelsweep.analysis.findings import diagnose_row
from kernelsweep.compilers import toolchain
from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.core.device import Device
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.flags import PRESETS, Flags, parse_preset
from kernelsweep.core.precisions import PRECISIONS, parse_precision
from kernelsweep.core.row import Row, complete_row
from kernelsweep.core.sources import Sources, read_sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.signatures import select_kernels


class InspectionRow(Row, total=False):
    """A partial row, with the texts that a run stores in files."""

    listing: str
    ptx: str


def inspect(
    files: str | Path | Sequence[str | Path],
    target: str,
    precision: str = "original",
    flags: str = "default",
    defines: Mapping[str, int | float | str] | None = None,
    entry: str | None = None,
    include: Sequence[str | Path] = (),
) -> list[InspectionRow]:
    """One row for each kernel, with its `listing` and `ptx`. `flags` is a preset or the compiler's options.

    `identical-code` compares with the kernel as written, under the default flags.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]
    sources = read_sources(paths, [Path(directory) for directory in include])
    device, options = _resolve_target(target, sources), _parse_flags(flags)
    request = ConversionRequest(
        sources, parse_precision(precision), defines or {}, (), toolchain.get_capabilities(device)
    )
    request = replace(request, entries=(entry,) if entry else ())
    unit = parse(sources, request.defines, request.entries, device.arch)
    entries = list(select_kernels(unit, request.entries))
    if not entries:
        raise InputError(f"{paths[-1]} has no kernel")
    rows = _compile_entries(request, entries, device, options)
    baseline_request = replace(request, precision=PRECISIONS["original"])
    changed = request != baseline_request or options != PRESETS["default"]
    baselines = _compile_entries(baseline_request, entries, device, PRESETS["default"]) if changed else rows
    for row, baseline in zip(rows, baselines, strict=True):
        findings = diagnose_row(complete_row(row), None if baseline is row else complete_row(baseline))
        row["findings"], row["evidence"] = list(findings), list(findings.values())
    return rows


def _resolve_target(name: str, sources: Sources) -> Device:
    device = toolchain.find_target(name)
    if device is None:
        if names := [target.name for target in toolchain.list_targets()]:
            raise InputError(f"unknown target '{name}'; {suggest_name(name, names)}")
        raise InputError(f"unknown target '{name}'; install kernelsweep's `targets` extra")
    if device.language != sources.language:
        suffix, alternative = (".cu", "gfx900") if device.language == "cuda" else (".cl", "sm_90")
        raise InputError(
            f"{device.name} compiles {suffix} files; for this one choose a target like {alternative}"
        )
    return device


def _parse_flags(text: str) -> Flags:
    if text.strip().startswith("-"):
        return Flags(text, tuple(text.split()), tuple(text.split()))
    return parse_preset(text)


def _compile_entries(
    request: ConversionRequest, entries: Sequence[str], device: Device, flags: Flags
) -> list[InspectionRow]:
    conversion = pipeline.convert(request)
    signatures = [conversion.signatures.get(entry) for entry in entries]
    names = [
        signature.entry if signature else entry for entry, signature in zip(entries, signatures, strict=True)
    ]
    binary = toolchain.compile_text(conversion.text, device, flags, request.defines, names)
    codes = inspect_binaries([replace(binary, names={name: binary.names[name]}) for name in names])
    return [
        {
            "kernel": entry,
            "precision": request.precision.name,
            "flags": flags.name,
            "device": device.name,
            "arch": device.arch,
            "compiler": device.compiler,
            "arithmetic": request.precision.arithmetic
            or max(
                signature.float_types if signature else (),
                key=lambda name: FLOAT_TYPES[name].mantissa_bits,
                default=None,
            ),
            "emulated": conversion.emulated,
            "pack": conversion.pack,
            "plan": list(conversion.notes),
            "code_hash": code.code_hash,
            "isa": code.isa,
            "listing": code.listing,
            "instructions": dict(code.instructions),
            "ptx": code.ptx,
            "ptx_instructions": dict(code.ptx_instructions),
            "registers": code.registers,
            "spill_bytes": code.spill_bytes,
        }
        for entry, signature, code in zip(entries, signatures, codes, strict=True)
    ]
