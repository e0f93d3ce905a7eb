"""`kernelsweep convert`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelsweep.cli.options import parse_define
from kernelsweep.core.errors import KernelsweepError
from kernelsweep.core.row import get_axis_columns, get_axis_value

if TYPE_CHECKING:
    from kernelsweep.api.convert import ConversionResult


def convert(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help=".cl or .cu files, or one kernel directory.")
    ],
    to: Annotated[
        str, typer.Option(metavar="PRECISION", help="fp16, bf16, fp16-storage, fp16-packed, fp64, int24...")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Without it, only show.")
    ] = None,
    define: Annotated[list[str] | None, typer.Option("--define", "-D", metavar="NAME[=VALUE]")] = None,
    include: Annotated[list[Path] | None, typer.Option("--include", "-I", metavar="DIR")] = None,
    entry: Annotated[list[str] | None, typer.Option(help="A kernel; a template as 'name<float>'.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A value to leave in fp32, as the plan names it.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="Write for this device or target, and check on it.")
    ] = None,
    pack: Annotated[
        int | None, typer.Option(help="Work-items per thread in a packed precision: 2, 4, 8 or 16.")
    ] = None,
    keep_interface: Annotated[
        bool,
        typer.Option(
            "--keep-interface",
            help="Narrow only what the host cannot see: same signatures, layouts and launches.",
        ),
    ] = False,
    diff: Annotated[bool, typer.Option(help="Print what changed.")] = True,
) -> None:
    """Write a source in another precision, with the plan, the diff and what the host must change."""
    from kernelsweep.api.convert import convert as convert_sources

    defines = dict(map(parse_define, define or ()))
    results = convert_sources(
        sources,
        to,
        out,
        defines,
        include or (),
        entry or (),
        keep or (),
        device,
        pack,
        keep_interface=keep_interface,
    )
    print("\n\n".join("\n".join(_format_result(result, diff)) for result in results))
    if failures := [row for result in results for row in result.failures]:
        raise KernelsweepError(
            f"the converted kernel failed its check, so nothing was written: {failures[0]['message']}"
        )
    if out is None:
        print("\nNothing was written. To keep the result, add --out DIR.")


def _format_result(result: "ConversionResult", diff: bool) -> Iterator[str]:
    from kernelsweep.transform import summary

    request, conversion = result.request, result.conversion
    if diff:
        yield from [*result.diff(), ""]
    yield f"Plan for {', '.join(request.sources.roots)} in {request.precision.name}:"
    yield from (f"  {line}" for line in summary.format_warnings(conversion, request.precision))
    groups = summary.group_by_cause(conversion.plan)
    table = [
        (
            decision.location,
            decision.name,
            f"{decision.before} → {decision.after}"
            if decision.before != decision.after
            else f"stays {decision.after}",
        )
        for decision, *_ in groups
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells, group in zip(table, groups, strict=True):
        yield "  " + "  ".join(
            (*map(str.ljust, cells, widths), group[0].reason + summary.format_followers(group))
        )
    if conversion.narrowed_fraction is not None and (
        request.precision.is_narrow or conversion.narrowed_fraction
    ):
        yield f"  narrowed_fraction: {conversion.narrowed_fraction:.2f}"
    changes = result.host_changes
    yield "\nThe host must change:" if changes else "\nThe host passes the same types as before."
    yield from (f"  {line}" for line in changes)
    yield ""
    yield from (*conversion.notes, *result.notes)
    for row in result.rows:
        point = " ".join(f"{name}={get_axis_value(row, name)}" for name in get_axis_columns(row))
        outcome = {
            "ok": f"ok, rel_error {row['rel_error'] or 0:.2g}",
            "compiled": "compiled, but not run",
        }.get(row["status"], f"{row['status']}: {row['message']}")
        yield f"On {row['device']}{f' with {point}' * bool(point)}: {outcome}"
    yield from (f"Wrote {path}" for path in result.written)
