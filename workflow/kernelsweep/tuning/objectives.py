"""What tuning minimises within the error budget. Each objective is one entry of `OBJECTIVES`."""

from collections.abc import Callable
from dataclasses import dataclass

from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.row import Row, get_measured_time

OPERATION_WEIGHT = 0.05
"""In the search's model, the cost of leaving every operation wide, where the original's buffers cost 1."""


@dataclass(frozen=True)
class Objective:
    """Both functions take the row of a timed candidate, and the row of the original at the same point."""

    name: str
    get_rank: Callable[[Row, Row], tuple[float, ...]]
    """The sort key that precedes time in the ranking."""
    get_cost: Callable[[Row, Row], float]
    """A positive scalar that approximates the ranking, and that the search minimises."""
    cost_label: str
    tie_ratio: float
    """A smaller ratio of costs does not justify another batch of the search."""
    requires_speedup: bool
    """A winner must be faster than the original in an interleaved timing."""


def compute_footprint_ratio(row: Row, original: Row) -> float:
    """Return the size of the buffers of `row` relative to those of `original`, or 1 if it has none."""
    return (row["footprint_bytes"] or 1) / (original["footprint_bytes"] or 1)


def _get_width_rank(row: Row, original: Row) -> tuple[float, float]:
    return compute_footprint_ratio(row, original), 1 - (row["narrowed_fraction"] or 0.0)


def _get_width_cost(row: Row, original: Row) -> float:
    footprint_ratio, wide_fraction = _get_width_rank(row, original)
    return footprint_ratio + OPERATION_WEIGHT * wide_fraction


TIME = Objective(
    "time",
    get_rank=lambda row, original: (),
    get_cost=lambda row, original: get_measured_time(row),
    cost_label="time",
    tie_ratio=1.01,
    requires_speedup=True,
)
NARROWEST = Objective(
    "narrowest",
    get_rank=_get_width_rank,
    get_cost=_get_width_cost,
    cost_label="size",
    tie_ratio=1.0,
    requires_speedup=False,
)
OBJECTIVES = {objective.name: objective for objective in (TIME, NARROWEST)}


def parse_objective(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise InputError(f"unknown objective '{name}'; {suggest_name(name, OBJECTIVES)}")
    return OBJECTIVES[name]
