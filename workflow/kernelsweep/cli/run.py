"""kernelsweep run"""

import sys
from pathlib import Path
from typing import Annotated

import typer


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY] [-- SNAKEMAKE ARGS]",
            help="A study file, a kernel directory, or results to repeat. Default: config/config.yaml.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Results directory. Default: results/<name>.")] = None,
    devices: Annotated[
        list[str] | None, typer.Option("--devices", "--device", help="Instead of the study's: cpu,sm_90,...")
    ] = None,
) -> None:
    """Run a study: convert, compile, check and time every variant, then write the reports."""
    from kernelsweep.api.run import run_study

    # Typer drops the `--`, so sys.argv is needed to find where Snakemake's arguments begin.
    snakemake = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    study_arguments = (arguments or [])[: len(arguments or []) - len(snakemake)]
    if len(study_arguments) > 1:
        raise typer.BadParameter(
            f"one study at a time, not {len(study_arguments)}; Snakemake's arguments go after --"
        )
    names = [name for text in devices or () for name in text.split(",")]
    aggregation = run_study(study_arguments[0] if study_arguments else None, out, names, snakemake)
    if snakemake and not aggregation.is_current():
        return

    from rich.console import Console

    from kernelsweep.report.terminal import render_summary

    rows = aggregation.results.rows
    Console().print(render_summary(rows, aggregation.results.manifest))
    print(f"Report: {aggregation.output_directory / 'report.html'}")
    if not any(row["status"] in ("ok", "compiled") for row in rows):
        raise typer.Exit(1)
