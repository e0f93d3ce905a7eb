"""Figures as plain data, which the HTML page renders with Plotly and the export with Matplotlib."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal, NotRequired, TypedDict

from kernelsweep.analysis.labels import format_axes, format_duration, format_variant_label, group_by
from kernelsweep.analysis.recommendation import (
    KernelRecommendations,
    Recommendation,
    get_error,
    is_recommendable,
)
from kernelsweep.analysis.speedup import get_time_interval, is_timed
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.row import Row, get_axis_value, get_measured_time, require_value

# A figure with more is illegible; the tables list every variant.
MAX_SPEEDUP_ROWS, MAX_SCALING_LINES, MAX_ROOFLINE_POINTS = 24, 24, 1500
# Each colour has a contrast of at least 3:1 with both the light and the dark background of the page.
_PALETTE = "#6b7683 #a5675a #1a78c2 #c58500 #cc6aa0 #2f9fc0 #9467bd #009e73 #7a9a01 #d55e00 #0f8489 #6469d8"
COLOURS = dict(zip(PRECISIONS, _PALETTE.split(), strict=False))
GREY, CACHE_COLOUR = "#8a94a0", "#9c8f6e"


class Series(TypedDict):
    name: str
    colour: str
    style: Literal["points", "hollow", "lines", "guide"]
    x: list[float]
    y: list[float]
    ids: NotRequired[list[str]]
    x_interval: NotRequired[list[tuple[float, float]]]
    y_interval: NotRequired[list[tuple[float, float]]]


class FigureAxis(TypedDict):
    title: str
    """Empty if the ticks label the points, in which case the legend is omitted."""
    scale: Literal["log", "linear"]
    unit: NotRequired[str]
    ticks: NotRequired[list[tuple[float, str]]]


class Figure(TypedDict):
    title: str
    x: FigureAxis
    y: FigureAxis
    series: list[Series]


def build_recommendation_figures(recommendation: Recommendation) -> dict[str, Figure]:
    rows = list(filter(is_timed, recommendation.rows))
    return _drop_empty_figures(
        pareto=_build_pareto_figure(rows, recommendation.front),
        speedups=_build_speedup_figure(rows, recommendation.shared_axes),
        errors=_build_error_figure(recommendation.rows, recommendation.shared_axes),
    )


def build_kernel_figures(kernel: KernelRecommendations) -> dict[str, Figure]:
    return _drop_empty_figures(scaling=_build_scaling_figure(kernel))


def build_device_figures(kernels: Sequence[KernelRecommendations]) -> dict[str, Figure]:
    """Return the figures of one device; `kernels` are those that ran on it."""
    return _drop_empty_figures(roofline=_build_roofline_figure(kernels))


def _drop_empty_figures(**figures: Figure | None) -> dict[str, Figure]:
    return {name: figure for name, figure in figures.items() if figure is not None}


def _group_into_series(rows: Iterable[Row]) -> Iterable[tuple[Any, list[Row]]]:
    """Yield each series's common keys and its rows. Times that are not indicative are drawn hollow."""
    for (precision, is_indicative), series_rows in group_by(
        rows, lambda row: (row["precision"], is_recommendable(row))
    ).items():
        name, style = (precision, "points") if is_indicative else (f"{precision} (no guide)", "hollow")
        ids = [row["id"] for row in series_rows]
        yield {"name": name, "colour": COLOURS.get(precision, GREY), "style": style, "ids": ids}, series_rows


def _build_guide_line(name: str, x: list[float], y: list[float], colour: str = GREY) -> Series:
    return {"name": name, "colour": colour, "style": "guide", "x": x, "y": y}


def _find_fastest_per_precision(recommendation: Recommendation) -> list[Row]:
    by_precision = group_by(filter(is_timed, recommendation.rows), lambda row: row["precision"])
    return [min(series_rows, key=get_measured_time) for series_rows in by_precision.values()]


def _build_time_axis(rows: Sequence[Row]) -> FigureAxis:
    low, high = min(get_time_interval(row)[0] for row in rows), max(get_time_interval(row)[1] for row in rows)
    if high < 5 * low:
        return {"title": "time", "scale": "linear", "unit": "s"}
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    tick_values = [
        step * 10.0**power for power in powers for step in ((1, 2, 5) if high < 300 * low else (1,))
    ]
    ticks = [(mark, format_duration(mark)) for mark in tick_values if low / 1.1 <= mark <= high * 1.1]
    return {"title": "time", "scale": "log", "ticks": ticks}


def _has_error(row: Row) -> bool:
    return math.isfinite(get_error(row))


def _build_pareto_figure(rows: Sequence[Row], front: Sequence[Row]) -> Figure | None:
    rows, front = list(filter(_has_error, rows)), list(filter(_has_error, front))
    if not rows:
        return None
    # A logarithmic axis has no zero, so exact results are drawn two decades below the smallest error.
    errors = [error for error in map(get_error, rows) if error]
    first = math.floor(math.log10(min(errors, default=1.0))) - 2
    x: FigureAxis = {"title": "relative error", "scale": "log"}
    if len(errors) < len(rows):
        last = math.ceil(math.log10(max(errors))) if errors else first
        powers = range(first + 2, last + 1, (last - first) // 6 + 1)
        x["ticks"] = [(10.0**first, "exact"), *((10.0**power, f"1e{power}") for power in powers)]

    def get_coordinates(series_rows: Sequence[Row]) -> dict[str, list[float]]:
        return {
            "x": [get_error(row) or 10.0**first for row in series_rows],
            "y": list(map(get_measured_time, series_rows)),
        }

    series = [
        base_series | get_coordinates(series_rows) | {"y_interval": list(map(get_time_interval, series_rows))}
        for base_series, series_rows in _group_into_series(rows)
    ]
    if len(front) > 1:
        series.insert(
            0, _build_guide_line("Pareto front", get_coordinates(front)["x"], get_coordinates(front)["y"])
        )
    return {"title": "Time against error", "x": x, "y": _build_time_axis(rows), "series": series}


def _build_speedup_figure(rows: Sequence[Row], shared: Sequence[str]) -> Figure | None:
    related = [row for row in rows if row["speedup"] is not None]
    shown = related[:MAX_SPEEDUP_ROWS]
    if not shown:
        return None
    y_positions = {row["id"]: -index for index, row in enumerate(shown)}
    series = [
        base_series
        | {
            "x": [row["speedup"] for row in series_rows],
            "y": [y_positions[row["id"]] for row in series_rows],
            "x_interval": [(row["speedup_low"], row["speedup_high"]) for row in series_rows],
        }
        for base_series, series_rows in _group_into_series(shown)
    ]
    ticks = [(float(y_positions[row["id"]]), format_variant_label(row, shared)) for row in shown]
    return {
        "title": "Speed-up with interval"
        + (f", best {MAX_SPEEDUP_ROWS} of {len(related):,}" if len(related) > MAX_SPEEDUP_ROWS else ""),
        "x": {"title": "speed-up over the baseline", "scale": "linear"},
        "y": {"title": "", "scale": "linear", "ticks": ticks},
        "series": [_build_guide_line("baseline", [1, 1], [0.5, 0.5 - len(shown)]), *series],
    }


def _build_error_figure(rows: Sequence[Row], shared: Sequence[str]) -> Figure | None:
    """Plot the ulp histogram of each precision's first variant, including `wrong` ones."""
    checked = [row for row in rows if any(row["ulp_histogram"] or ())]
    if not checked:
        return None
    series: list[Series] = []
    for precision, (row, *_) in group_by(checked, lambda row: row["precision"]).items():
        histogram = require_value(row["ulp_histogram"])
        total = sum(histogram)
        percentages = {k: 100 * count / total for k, count in enumerate(histogram) if count}
        name, colour = format_variant_label(row, shared), COLOURS.get(precision, GREY)
        series.append(
            {
                "name": name,
                "colour": colour,
                "style": "lines",
                "x": [*percentages],
                "y": [*percentages.values()],
            }
        )
    bins = int(max(line["x"][-1] for line in series)) + 1
    ticks = [(float(k), f"<{2**k}" if k < 11 else f"<2^{k}") for k in range(0, bins, bins // 7 + 1)]
    return {
        "title": "Histogram of the elements' errors",
        "x": {"title": "error in last places of the output's own type", "scale": "linear", "ticks": ticks},
        "y": {"title": "% of elements", "scale": "log"},
        "series": series,
    }


def _build_scaling_figure(kernel: KernelRecommendations) -> Figure | None:
    """Plot the fastest variant of each precision along the numeric axis with the most values."""
    rows = [
        row
        for recommendation in kernel.recommendations
        for row in _find_fastest_per_precision(recommendation)
    ]
    if not rows or len(kernel.recommendations) < 2:
        return None

    def count_distinct_values(name: str) -> int:
        values = {get_axis_value(row, name) for row in rows}
        return len(values) if all(isinstance(value, int | float) for value in values) else 0

    # A define that is constant within every problem changes the work, so it counts as a size.
    fixed = [
        name
        for name in rows[0]["defines"]
        if all(name in recommendation.shared_axes for recommendation in kernel.recommendations)
    ]
    sizes = [name for name in (*rows[0]["params"], *fixed) if count_distinct_values(name) > 1]
    if not sizes:
        return None
    x_axis_name = max(sizes, key=count_distinct_values)
    others = [name for name in sizes if name != x_axis_name]

    def get_x(row: Row) -> float:
        value = get_axis_value(row, x_axis_name)
        assert isinstance(value, int | float)
        return value

    series = []
    lines = group_by(sorted(rows, key=get_x), lambda row: tuple(format_axes(row, others)))
    for point, line in lines.items():
        for base_series, series_rows in _group_into_series(line):
            name = " ".join((base_series["name"], *point))
            coordinates = {
                "x": list(map(get_x, series_rows)),
                "y": list(map(get_measured_time, series_rows)),
            }
            series.append(
                base_series
                | coordinates
                | {"name": name, "style": "lines", "y_interval": [*map(get_time_interval, series_rows)]}
            )
    x: FigureAxis = {
        "title": x_axis_name,
        "scale": "log" if min(map(get_x, rows)) > 0 else "linear",
    }
    return {
        "title": "Scaling, fastest of each precision",
        "x": x,
        "y": _build_time_axis(rows),
        "series": series[:MAX_SCALING_LINES],
    }


def _build_roofline_figure(kernels: Sequence[KernelRecommendations]) -> Figure | None:
    points_per_kernel = max(MAX_ROOFLINE_POINTS // len(kernels), 1)
    rows = [row for kernel in kernels for row in islice(_select_roofline_rows(kernel), points_per_kernel)]
    if not rows:
        return None
    series = [
        base_series
        | {
            "x": [require_value(row["flops"]) / require_value(row["bytes"]) for row in series_rows],
            "y": [require_value(row["flops"]) / get_measured_time(row) for row in series_rows],
        }
        for base_series, series_rows in _group_into_series(rows)
    ]
    intensities = [x for line in series for x in line["x"]]
    return {
        "title": "Roofline of this device, all kernels",
        "x": {"title": "operations per byte", "scale": "log"},
        "y": {"title": "operations per second", "scale": "log", "unit": ""},
        "series": [*_build_roofline_limits(rows, min(intensities) / 2, max(intensities) * 2), *series],
    }


def _select_roofline_rows(kernel: KernelRecommendations) -> Iterable[Row]:
    for recommendation in kernel.recommendations:
        yield from (
            row for row in _find_fastest_per_precision(recommendation) if row["flops"] and row["bytes"]
        )


def _build_roofline_limits(rows: Sequence[Row], left: float, right: float) -> list[Series]:
    """Return the lines for the measured bandwidths and for each arithmetic type's measured peak."""
    bandwidth = max(row["peak_bandwidth"] or 0 for row in rows)
    peaks = {row["arithmetic"]: row["peak_flops"] for row in rows if row["peak_flops"] and row["arithmetic"]}
    if not (bandwidth and peaks):
        return []
    max_peak = max(peaks.values())
    left, right = min(left, min(peaks.values()) / bandwidth / 4), max(right, 4 * max_peak / bandwidth)
    limits = [_build_guide_line("memory", [left, max_peak / bandwidth], [left * bandwidth, max_peak])]
    cache = max(row["peak_cache_bandwidth"] or 0 for row in rows)
    if cache > bandwidth and left * cache < max_peak:
        limits.append(
            _build_guide_line("cache", [left, max_peak / cache], [left * cache, max_peak], CACHE_COLOUR)
        )
    colours = {
        precision.arithmetic: COLOURS.get(name, GREY) for name, precision in reversed(PRECISIONS.items())
    }
    return limits + [
        _build_guide_line(f"{kind} peak", [peak / bandwidth, right], [peak, peak], colours.get(kind, GREY))
        for kind, peak in peaks.items()
    ]
