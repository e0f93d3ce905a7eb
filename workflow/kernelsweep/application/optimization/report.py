"""report.html and report.md of `optimize`, which describe the whole program."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from kernelsweep.analysis.labels import format_duration, format_error_value
from kernelsweep.application.optimization.result import (
    HOST_CHANGES_FILENAME,
    PATCH_FILENAME,
    RESULT_FILENAME,
    OptimizationResult,
)
from kernelsweep.application.optimization.tables import (
    build_buffer_table,
    build_kernel_table,
    build_time_table,
    describe_unchanged_kernels,
    describe_validation,
)
from kernelsweep.core.errors import InputError
from kernelsweep.core.generated_files import write_generated_files
from kernelsweep.report.figures import COLOURS, GREY, Figure, Series
from kernelsweep.report.html import render_opening_html
from kernelsweep.report.markdown import render_opening_markdown
from kernelsweep.report.opening import (
    Block,
    CommandBlock,
    FigureBlock,
    HeadingBlock,
    Link,
    LinksBlock,
    Opening,
    TableBlock,
    TextBlock,
)
from kernelsweep.report.tables import TextTable

REPORT_FILENAMES = ("report.md", "report.html")
MAX_FIGURE_KERNELS = 16


def render_reports(result: OptimizationResult) -> dict[str, bytes]:
    """Return the content of each report, by file name."""
    program = Path(result.command[0]).name
    blocks = [
        *_build_command_blocks(result),
        *_build_time_blocks(result),
        *_build_conversion_blocks(result),
        *_build_validation_blocks(result),
    ]
    opening = Opening(f"Optimizing {program} on {result.device}", result.headline, blocks)
    contents = render_opening_markdown(opening), render_opening_html(program, opening)
    return dict(zip(REPORT_FILENAMES, contents, strict=True))


def rewrite_reports(directory: Path) -> list[Path]:
    """Write the reports again from the optimization.json in `directory`, and return their paths."""
    path = directory / RESULT_FILENAME
    try:
        reports = render_reports(OptimizationResult.decode_json(path.read_bytes()))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: cannot be read as the result of `optimize`: {error}") from None
    write_generated_files(directory, reports)
    return [directory / name for name in reports]


def _build_command_blocks(result: OptimizationResult) -> Iterator[Block]:
    yield HeadingBlock("The command to run")
    yield CommandBlock(result.exec_command or shlex.join(result.command))
    names = [PATCH_FILENAME, HOST_CHANGES_FILENAME] if result.substituted_count else []
    yield LinksBlock([Link.from_path(name, name) for name in (*names, RESULT_FILENAME)])
    yield from map(TextBlock, result.notes)


def _build_time_blocks(result: OptimizationResult) -> Iterator[Block]:
    yield HeadingBlock("Each kernel's share of the device time")
    yield TableBlock(build_kernel_table(result))
    yield from map(TextBlock, describe_unchanged_kernels(result))
    if result.substituted_count:
        yield FigureBlock("shares", _build_share_figure(result))
        yield HeadingBlock("The whole program")
        yield TableBlock(build_time_table(result))
    else:
        device_time, wall_time = (times.before_s for times in (result.device_time, result.wall_time))
        yield TextBlock(
            f"Device time {format_duration(device_time)}, wall time {format_duration(wall_time)}."
        )


def _build_share_figure(result: OptimizationResult) -> Figure:
    entries = [
        (kernel.name, kernel.share_before, kernel.share_after)
        for kernel in result.kernels[:MAX_FIGURE_KERNELS]
    ]
    entries.append(("(conversions)", 0.0, max(0.0, 1 - sum(kernel.share_after for kernel in result.kernels))))
    names, shares_before, shares_after = zip(*entries, strict=True)
    positions = [float(-index) for index in range(len(entries))]
    series: list[Series] = [
        {
            "name": "before",
            "colour": GREY,
            "style": "hollow",
            "x": [100 * share for share in shares_before],
            "y": positions,
        },
        {
            "name": "after",
            "colour": COLOURS["fp32"],
            "style": "points",
            "x": [100 * share for share in shares_after],
            "y": positions,
        },
    ]
    return {
        "title": "Share of the device time, before and after",
        "x": {"title": "share of the device time", "scale": "linear", "unit": "%"},
        "y": {"title": "kernel", "scale": "linear", "ticks": list(zip(positions, names, strict=True))},
        "series": series,
    }


def _build_conversion_blocks(result: OptimizationResult) -> Iterator[Block]:
    if not result.substituted_count:
        return
    yield HeadingBlock("Conversions")
    yield TextBlock(
        f"Converting buffers takes {format_duration(result.conversion_time_s)} of the device time."
    )
    if result.buffers:
        yield TableBlock(build_buffer_table(result))
    for kernel in result.kernels:
        if kernel.wide_values:
            yield TextBlock(
                f"In {kernel.name}, these values are not narrowed: {', '.join(kernel.wide_values)}."
            )


def _build_validation_blocks(result: OptimizationResult) -> Iterator[Block]:
    yield HeadingBlock("Error")
    source = f"`{result.verify}`" if result.verify else "a comparison of the buffers that the host reads"
    yield TextBlock(
        f"The error is {format_error_value(result.error)}, and the budget {result.max_error:g}. "
        f"Each run was checked by {source}."
    )
    yield from map(TextBlock, describe_validation(result))
    cells = [
        (
            trial.log,
            ", ".join(f"{name} {precision}" for name, precision in trial.precisions.items()),
            ", ".join(trial.narrow_buffers),
            "" if trial.failure else format_error_value(trial.error),
            trial.failure or ("passed" if trial.has_passed else "over the budget"),
        )
        for trial in result.trials
    ]
    if cells:
        yield TableBlock(
            TextTable(("validation run", "kernels", "narrow buffers", "error", "outcome"), cells)
        )
