"""The opening of a tuning report: the budget, the winner, its source, the sensitivities and the progress."""

from collections.abc import Iterator
from typing import Any

from kernelsweep.analysis.labels import format_count, format_duration, format_error_value
from kernelsweep.analysis.recommendation import KernelRecommendations
from kernelsweep.analysis.tuning_summary import TuningSummary, get_tuning_headline
from kernelsweep.report.figures import COLOURS, GREY, Figure
from kernelsweep.report.opening import (
    Block,
    FigureBlock,
    HeadingBlock,
    Link,
    LinksBlock,
    Opening,
    TableBlock,
    TextBlock,
)
from kernelsweep.report.tables import TextTable


def build_tuning_opening(summary: TuningSummary, kernel: KernelRecommendations) -> Opening:
    blocks = [
        TextBlock(
            f"Budget: checked_error {summary['max_error']:g}. Objective: {summary['objective']}. "
            f"Searched: {format_count(len(summary['candidate_ids']), 'candidate')}."
        ),
        *map(TextBlock, summary["notes"]),
        *_build_source_blocks(summary),
        *_build_sensitivity_blocks(summary),
        *_build_progress_blocks(summary),
    ]
    title = f"Tuning {kernel.format_title(kernel.recommendations[0].size)}"
    return Opening(title, get_tuning_headline(summary), blocks)


def format_sensitivity(entry: dict[str, Any]) -> tuple[str, str]:
    """Return the cells `(error if narrow, cost if fp32)`. A value whose variant failed has the cause."""
    if entry.get("failure") or entry["error"] is None:
        return entry.get("failure") or "failed", ""
    return format_error_value(entry["error"]), f"{round(100 * entry['cost']):+d}%"


def _build_source_blocks(summary: TuningSummary) -> Iterator[Block]:
    if summary["files"]:
        yield HeadingBlock("Source and launch")
        yield LinksBlock([Link.from_path(path, path) for path in summary["files"]])


def _build_sensitivity_blocks(summary: TuningSummary) -> Iterator[Block]:
    yield HeadingBlock("Sensitivity of each value")
    if not summary["sensitivity"]:
        yield TextBlock("Not measured: the search varied no single value's type.")
        return
    header = ("value", "precision", "error if narrow", f"{summary['cost_label']} if fp32")
    cells = [
        (entry["value"], entry["precision"], *format_sensitivity(entry)) for entry in summary["sensitivity"]
    ]
    yield TableBlock(TextTable(header, cells))


def _build_progress_blocks(summary: TuningSummary) -> Iterator[Block]:
    if not summary["progress"]:
        return
    yield HeadingBlock("Progress of the search")
    yield TextBlock(
        "Each candidate within the budget that improved on the earlier ones, as the search measured it. "
        "The winner is then confirmed on fresh inputs, and may be a candidate that ties with the last."
    )
    yield FigureBlock("progress", _build_progress_figure(summary))
    cells = [
        (
            str(step["candidate"]),
            step["variant"],
            format_duration(step["time_s"]),
            format_error_value(step["checked_error"]),
        )
        for step in summary["progress"]
    ]
    yield TableBlock(TextTable(("candidate", "variant", "time", "error"), cells))


def _build_progress_figure(summary: TuningSummary) -> Figure:
    steps = summary["progress"]
    indices, costs = ([step[key] for step in steps] for key in ("candidate", "relative_cost"))
    ends = [*indices[1:], len(summary["candidate_ids"])]
    return {
        "title": "The best candidate within the budget, as the search proceeds",
        "x": {"title": "candidates measured", "scale": "linear"},
        "y": {"title": f"{summary['cost_label']} relative to the original's", "scale": "linear"},
        "series": [
            {
                "name": "best so far",
                "colour": GREY,
                "style": "guide",
                "x": [index for interval in zip(indices, ends, strict=True) for index in interval],
                "y": [cost for cost in costs for _ in range(2)],
            },
            {
                "name": "improvement",
                "colour": COLOURS["fp32"],
                "style": "points",
                "x": indices,
                "y": costs,
                "ids": [step["id"] for step in steps],
            },
        ],
    }
