"""`kernelsweep compare`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class ComparisonFormat(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"


def compare(
    before: Annotated[Path, typer.Argument(metavar="DIR_A", help="The earlier results directory.")],
    after: Annotated[Path, typer.Argument(metavar="DIR_B", help="The later one.")],
    output_format: Annotated[
        ComparisonFormat, typer.Option("--format", case_sensitive=False, help="How to print it.")
    ] = ComparisonFormat.TABLE,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="The smallest change in time to report: 2 on a GPU, 25 on a CPU."
        ),
    ] = None,
) -> None:
    """Show what changed between two runs; exit 1 on a regression."""
    from rich.console import Console

    from kernelsweep.api.compare import compare as compare_directories
    from kernelsweep.report.comparison import format_json, format_markdown, render_terminal

    comparison = compare_directories(before, after, None if threshold is None else threshold / 100)
    if output_format is ComparisonFormat.TABLE:
        Console().print(render_terminal(comparison))
    else:
        print(
            format_json(comparison) if output_format is ComparisonFormat.JSON else format_markdown(comparison)
        )
    raise typer.Exit(int(comparison.regression))
