"""`kernelsweep merge`."""

from pathlib import Path
from typing import Annotated

import typer


def merge(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Results directories.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")],
) -> None:
    """Join the results of several machines into one dataset and report."""
    from rich.console import Console

    from kernelsweep.api.merge import merge as merge_directories
    from kernelsweep.report.terminal import render_summary

    results = merge_directories(directories, out)
    Console().print(render_summary(results.rows, results.manifest))
    print(out / "report.html")
