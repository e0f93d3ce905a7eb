"""Rendering of the figures of figures.py with Matplotlib, which needs no browser."""

from textwrap import fill
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.ticker import EngFormatter, NullLocator

from kernelsweep.report.escaping import strip_control_characters
from kernelsweep.report.figures import Figure, FigureAxis

STYLES: dict[str, dict[str, Any]] = {
    "points": {"fmt": "o"},
    "hollow": {"fmt": "o", "markerfacecolor": "none"},
    "lines": {"fmt": ".-"},
    "guide": {"fmt": "--"},
}


def draw_figure(figure: Figure, subject: str) -> matplotlib.figure.Figure:
    canvas = matplotlib.figure.Figure(figsize=(7, 4.4), layout="constrained")
    axes = canvas.subplots()
    artists: list[Any] = [
        axes.errorbar(
            series["x"],
            series["y"],
            xerr=_compute_error_bars(series["x"], series.get("x_interval")),
            yerr=_compute_error_bars(series["y"], series.get("y_interval")),
            color=series["colour"],
            linewidth=1.2,
            capsize=2,
            **STYLES[series["style"]],
        )
        for series in figure["series"]
    ]
    axes.set(xscale=figure["x"]["scale"], yscale=figure["y"]["scale"])
    _configure_axis(axes.xaxis, figure["x"])
    _configure_axis(axes.yaxis, figure["y"])
    axes.set_title(f"{figure['title']}\n{fill(_escape_text(subject), 70)}", fontsize=10)
    axes.grid(color="#edf0f4")
    if figure["y"]["title"]:
        names = [_escape_text(series["name"]) for series in figure["series"]]
        canvas.legend(artists, names, loc="outside right center", fontsize=8, frameon=False)
    return canvas


def _escape_text(text: str) -> str:
    """Escape dollar signs, which delimit mathtext in Matplotlib."""
    return strip_control_characters(text).replace("$", r"\$")


def _compute_error_bars(values: list[float], intervals: list[tuple[float, float]] | None) -> Any:
    return None if intervals is None else np.abs(np.array(intervals).T - values)


def _configure_axis(target: Any, axis: FigureAxis) -> None:
    target.set_label_text(_escape_text(axis["title"]))
    if "ticks" in axis:
        target.set_ticks(
            [position for position, _ in axis["ticks"]],
            [_escape_text(label) for _, label in axis["ticks"]],
            fontsize=8,
        )
        target.set_minor_locator(NullLocator())
    elif "unit" in axis:
        target.set_major_formatter(EngFormatter(axis["unit"]))
