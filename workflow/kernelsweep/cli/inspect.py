"""`kernelsweep inspect`."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelsweep.cli.options import parse_define

if TYPE_CHECKING:
    from kernelsweep.api.inspect import InspectionRow


def inspect(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The .cu or .cl files of a program.")
    ],
    target: Annotated[list[str], typer.Option("--target", "-t", help="sm_90, gfx900...; may be repeated.")],
    precision: Annotated[str, typer.Option(help="Convert to this precision first.")] = "original",
    flags: Annotated[str, typer.Option(help="default, strict, mad, fast, or compiler options.")] = "default",
    define: Annotated[list[str] | None, typer.Option("--define", "-D", metavar="NAME[=VALUE]")] = None,
    include: Annotated[list[Path] | None, typer.Option("--include", "-I", metavar="DIR")] = None,
    entry: Annotated[str | None, typer.Option(help="One kernel; a template as 'name<float>'.")] = None,
    listing: Annotated[bool, typer.Option(help="Print the machine code.")] = True,
    ptx: Annotated[bool, typer.Option("--ptx", help="Print and count PTX in place of SASS.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
) -> None:
    """Show a source's machine code, counts and findings, with no device."""
    from kernelsweep.api.inspect import inspect as inspect_files

    defines = dict(map(parse_define, define or ()))
    rows = [
        row
        for name in target
        for row in inspect_files(files, name, precision, flags, defines, entry, include or ())
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print("\n\n".join("\n".join(_format_row(row, listing, ptx)) for row in rows))


def _format_row(row: "InspectionRow", listing: bool, ptx: bool) -> Iterator[str]:
    from kernelsweep.analysis.findings import FINDINGS

    ptx = ptx and bool(row["ptx"])
    counts = Counter(row["ptx_instructions" if ptx else "instructions"])
    if listing:
        yield row["ptx" if ptx else "listing"].rstrip() + "\n"
    yield f"{row['kernel']} on {row['device']} ({row['compiler']}): {row['precision']}, flags {row['flags']}"
    statistics = [
        f"{counts.total()} {'ptx' if ptx else row['isa']} instructions",
        f"{row['registers']} registers",
    ]
    statistics += [] if row["spill_bytes"] is None else [f"{row['spill_bytes']} bytes spilled"]
    yield f"  {', '.join(statistics)}, code hash {row['code_hash']}"
    if row["isa"] == "ptx":
        yield f"  No installed nvdisasm reads {row['arch']}. Before sm_75, that takes one from CUDA 12."
    yield from (f"  {count:6}  {opcode}" for opcode, count in counts.most_common())
    yield from (_wrap_paragraph(note) for note in row["plan"] or ())
    for code, evidence in zip(row["findings"] or (), row["evidence"] or (), strict=True):
        yield f"{code}: {evidence}"
        yield _wrap_paragraph(f"{FINDINGS[code].explanation} {FINDINGS[code].remedy}")
    if not row["findings"]:
        yield "No findings."


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
