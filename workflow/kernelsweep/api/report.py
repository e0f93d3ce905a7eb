"""The Python API of `kernelsweep report`."""

import math
from pathlib import Path

from kernelsweep.analysis.tuning_summary import add_stored_tuning
from kernelsweep.application.optimization.report import rewrite_reports
from kernelsweep.application.optimization.result import RESULT_FILENAME
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.report.export import write_csv, write_figures
from kernelsweep.report.html import CODE_BUDGET, write_html
from kernelsweep.report.markdown import write_markdown
from kernelsweep.results.reader import read_results

FIGURE_FORMATS = ("pdf", "svg", "png")


def report(
    directory: str | Path,
    *,
    csv: str | Path | None = None,
    figures: str | Path | None = None,
    figure_format: str = "pdf",
    all_sizes: bool = False,
    all_code: bool = False,
) -> list[Path]:
    """Export CSV or figures, or with neither, regenerate the reports. Return the paths written."""
    suffix = figure_format.lower()
    if suffix not in FIGURE_FORMATS:
        raise InputError(f"unknown figure format '{figure_format}'; {suggest_name(suffix, FIGURE_FORMATS)}")
    if (Path(directory) / RESULT_FILENAME).is_file() and not (Path(directory) / "manifest.json").exists():
        if csv is not None or figures is not None:
            raise InputError(f"{directory}: the result of `optimize` has no variants for --csv or --figures")
        return rewrite_reports(Path(directory))
    root, manifest, rows = read_results(Path(directory))
    manifest = add_stored_tuning(manifest, rows, root)
    written_paths = []
    try:
        if csv is not None:
            written_paths.append(Path(csv))
            write_csv(Path(csv), rows)
        if figures is not None:
            written_paths += write_figures(Path(figures), rows, suffix, all_sizes)
        if all_code or (csv is None and figures is None):
            write_html(rows, manifest, root, math.inf if all_code else CODE_BUDGET)
            write_markdown(rows, manifest, root)
            written_paths += [root / "report.md", root / "report.html"]
    except OSError as error:
        raise InputError(f"{error.filename2 or error.filename or root}: {error.strerror}") from None
    return written_paths
