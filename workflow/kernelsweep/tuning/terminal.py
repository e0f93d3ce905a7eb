"""What `kernelsweep tune` prints."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from kernelsweep.analysis.labels import (
    format_axes,
    format_count,
    format_device_label,
    format_duration,
    format_error_value,
    format_variant_label,
)
from kernelsweep.analysis.recommendation import get_error
from kernelsweep.analysis.tuning_summary import TUNED_DIRECTORY
from kernelsweep.core.row import Row
from kernelsweep.report.escaping import strip_control_characters
from kernelsweep.report.tables import TextTable
from kernelsweep.report.terminal import render_headline, render_table
from kernelsweep.report.tuning_opening import format_sensitivity
from kernelsweep.tuning.objectives import OBJECTIVES
from kernelsweep.tuning.output import FRONT_FILE
from kernelsweep.tuning.result import TuningResult

MAX_VALUES_SHOWN = 8
MAX_NAMES_PER_CELL = 2


def print_tuning_result(tuning: TuningResult, console: Console) -> None:
    def print_line(text: str, style: str = "") -> None:
        console.print(Text(strip_control_characters(text), style), soft_wrap=True)

    row = tuning.baseline
    print_line(
        ", ".join([f"{row['kernel']} on {format_device_label(row)}", *format_axes(row, row["params"])]),
        "bold",
    )
    front = TextTable(("time against error", "time", "error", "budget"), list(_format_front_rows(tuning)))
    console.print(render_table(front), "")
    if tuning.sensitivity:
        console.print(render_table(_build_sensitivity_table(tuning)), "")
    console.print(render_headline(tuning.headline), soft_wrap=True)
    for note in tuning.notes:
        print_line(note)
    print_line(
        f"Objective: {tuning.objective}; {format_count(len(tuning.rows), 'candidate')}; "
        f"{format_count(tuning.measured_count, 'variant')} measured now."
    )
    if tuning.winner:
        print_line(f"Source and launch: {tuning.directory / TUNED_DIRECTORY}")
    print_line(f"Front: {tuning.directory / FRONT_FILE}")
    print_line(f"Report: {tuning.directory / 'report.html'}")


def _format_front_rows(tuning: TuningResult) -> Iterator[tuple[str, ...]]:
    """Yield the front's rows that halve the previous row's error, and the first one within the budget."""
    last_error = float("inf")
    for row in tuning.front:
        error = get_error(row)
        if error < last_error / 2 or error <= tuning.max_error < last_error:
            last_error = error
            verdict = "within" if error <= tuning.max_error else "over"
            yield _format_short_label(row), format_duration(row["time_s"]), format_error_value(error), verdict


def _format_short_label(row: Row) -> str:
    row = row.copy()
    for column in ("keep", "narrow"):
        if (count := len(row[column] or ())) > MAX_NAMES_PER_CELL:
            row[column] = [f"({count} values)"]
    return format_variant_label(row)


def _build_sensitivity_table(tuning: TuningResult) -> TextTable:
    precision = tuning.sensitivity[0]["precision"]
    cells = [
        (entry["value"], *format_sensitivity(entry))
        for entry in tuning.sensitivity
        if entry["precision"] == precision
    ]
    cost_label = OBJECTIVES[tuning.objective].cost_label
    return TextTable(
        (f"most sensitive in {precision}", "error if narrow", f"{cost_label} if fp32"),
        cells[:MAX_VALUES_SHOWN],
    )
