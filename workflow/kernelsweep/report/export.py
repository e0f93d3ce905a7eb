"""Tables and figures as files, for spreadsheets and papers."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernelsweep.analysis.labels import group_by
from kernelsweep.analysis.recommendation import build_recommendations
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.row import Row, VariantColumns, list_axis_columns
from kernelsweep.report.escaping import escape_csv_cell, make_file_stem
from kernelsweep.report.figures import (
    Figure,
    build_device_figures,
    build_kernel_figures,
    build_recommendation_figures,
)
from kernelsweep.results.schema import COLUMNS


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write every column except `samples_s`. The byte-order mark makes Excel read the file as UTF-8."""
    columns = dict.fromkeys((*VariantColumns.__annotations__, *list_axis_columns(rows), *COLUMNS))
    names = [name for name in columns if name != "samples_s"]
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape_csv_cell, names))
        writer.writerows([_format_cell(row.get(name)) for name in names] for row in rows)


def _format_cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = [f"{key}={count}" for key, count in value.items()]
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    return escape_csv_cell(value) if isinstance(value, str) else value


def write_figures(
    output_directory: Path, rows: Sequence[Row], suffix: str, all_sizes: bool = False
) -> list[Path]:
    """Write each figure in the format `suffix`, and return the paths."""
    from kernelsweep.report.matplotlib_renderer import draw_figure

    paths: dict[str, Path] = {}
    for subject, figures in _build_figures_by_subject(rows, all_sizes):
        for kind, figure in figures.items():
            # Names that differ only in punctuation or case would otherwise share a file.
            stem = f"{kind}-{make_file_stem(subject)}"
            stem += f"-{len(paths)}" if stem.lower() in paths else ""
            paths[stem.lower()] = output_directory / f"{stem}.{suffix}"
            with replace_atomically(paths[stem.lower()]) as temporary_path:
                draw_figure(figure, subject).savefig(temporary_path, format=suffix, dpi=200)
    return list(paths.values())


def _build_figures_by_subject(
    rows: Sequence[Row], all_sizes: bool
) -> Iterator[tuple[str, dict[str, Figure]]]:
    kernels = build_recommendations(rows)
    for kernel in kernels:
        for recommendation in kernel.recommendations if all_sizes else kernel.recommendations[:1]:
            yield kernel.format_title(recommendation.size), build_recommendation_figures(recommendation)
        yield kernel.format_title(), build_kernel_figures(kernel)
    for device, device_kernels in group_by(kernels, lambda kernel: kernel.device).items():
        yield device, build_device_figures(device_kernels)
