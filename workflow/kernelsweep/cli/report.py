"""`kernelsweep report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A results directory.")],
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write all rows to this CSV file.")] = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the figures here.")] = None,
    figure_format: Annotated[
        str, typer.Option("--format", metavar="pdf|svg|png", help="The figures' file format.")
    ] = "pdf",
    all_sizes: Annotated[
        bool, typer.Option("--all-sizes", help="Figures for each size, not only the largest.")
    ] = False,
    all_code: Annotated[
        bool, typer.Option("--all-code", help="Put every source and listing in the page.")
    ] = False,
) -> None:
    """Regenerate a results directory's reports, or export CSV and figures."""
    from kernelsweep.api.report import report as write_report

    written_paths = write_report(
        directory,
        csv=csv,
        figures=figures,
        figure_format=figure_format,
        all_sizes=all_sizes,
        all_code=all_code,
    )
    print(*written_paths, sep="\n")
