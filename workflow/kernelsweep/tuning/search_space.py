"""The precisions and the points that are tuned. The points are one problem of `analysis/problems.py`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernelsweep.analysis.findings.outputs import describe_difference
from kernelsweep.analysis.problems import classify_problems
from kernelsweep.core.dtypes import list_narrow_types
from kernelsweep.core.row import Row
from kernelsweep.study.case import Case
from kernelsweep.tuning.candidates import Candidate, EvaluationCache

MAX_EXHAUSTIVE_POINTS = 12
MIXABLE_PRECISIONS = tuple(
    dtype.short_name + suffix
    for dtype in list_narrow_types()
    for suffix in ("-packed", "", "-storage")
    if suffix in dtype.precision_suffixes
)
"""The precisions that allow a type choice per value, the most likely winner first."""


@dataclass(frozen=True)
class SearchSpace:
    defines: Mapping[int, Mapping[str, object]]
    """For each point, the defines that are not derived from others."""
    differences: Mapping[int, str] = field(default_factory=dict)
    """For each point that is excluded because its outputs differ, the evidence."""

    @property
    def originals(self) -> list[Candidate]:
        return [Candidate(point) for point in self.defines]

    def get_neighbour_points(self, point: int) -> list[int]:
        """Return all points of a small space, or else those that differ from `point` in one define."""
        point_defines = self.defines[point]
        return [
            other
            for other, defines in self.defines.items()
            if len(self.defines) <= MAX_EXHAUSTIVE_POINTS
            or sum(defines[name] != point_defines[name] for name in point_defines) <= 1
        ]


def get_default_precisions(original: Row, is_acceptable: bool) -> list[str]:
    """Return the precisions to search, given the original's row and whether it meets the budget."""
    if original["arithmetic"] is None:
        return ["int24", "int16"]
    extra_precisions = ["fp32"] if original["arithmetic"] == "float64" else [] if is_acceptable else ["fp64"]
    return [*extra_precisions, *MIXABLE_PRECISIONS, "fp16-naive"]


def get_free_axes(case: Case, axes: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in axes.items() if name not in case.derived_names}


def find_search_space(cases: Sequence[Case], cache: EvaluationCache) -> SearchSpace:
    """Return the longest-running primary problem, which is empty if the kernel never passes its check."""
    originals = list(map(Candidate, range(len(cases))))
    cache.measure_candidates(originals)
    classified = classify_problems((cache.rows[original] for original in originals), {})
    timed_points = {
        original.point: classified[cache.rows[original]["id"]]
        for original in originals
        if cache.get_time(original) < math.inf
    }
    if not timed_points:
        return SearchSpace({})
    slowest = max(
        timed_points,
        key=lambda point: (not timed_points[point]["differs_from"], cache.get_time(originals[point])),
    )
    return SearchSpace(
        defines={
            point: get_free_axes(cases[point], cases[point].defines)
            for point, columns in timed_points.items()
            if columns["problem"] == timed_points[slowest]["problem"]
        },
        differences={
            point: text for point, columns in timed_points.items() if (text := describe_difference(columns))
        },
    )
