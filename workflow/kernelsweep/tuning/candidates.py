"""Tuning candidates, and the cache of their measured rows."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from kernelsweep.analysis.labels import group_by, summarize_message
from kernelsweep.analysis.recommendation import get_error
from kernelsweep.analysis.speedup import (
    GPU_MARGIN,
    classify_ratio,
    compute_speedup,
    has_identical_code,
    is_timed,
)
from kernelsweep.core.precisions import PRECISIONS, Precision
from kernelsweep.core.row import Row, get_measured_time
from kernelsweep.transform.options import TypeDecision
from kernelsweep.tuning.objectives import TIME, Objective


@dataclass(frozen=True)
class Candidate:
    point: int
    """The index into the kernel's cases."""
    precision: Precision = PRECISIONS["original"]
    """Holds the pass options that the search varies."""
    flags: str = "default"
    fresh: bool = False
    """Uses inputs from the next seed, which the search never sees."""

    @classmethod
    def create(
        cls, point: int, precision_name: str, flags: str = "default", **options: Hashable
    ) -> "Candidate":
        return cls(point, PRECISIONS[precision_name].with_options(**options), flags)

    def with_options(self, **options: Hashable) -> "Candidate":
        """Return a copy whose passes have `options`, as `Precision.with_options` does."""
        return replace(self, precision=self.precision.with_options(**options))

    @property
    def is_check(self) -> bool:
        return self.fresh

    @property
    def is_original(self) -> bool:
        return (self.precision.name, self.flags) == ("original", "default")

    @property
    def change_counts(self) -> tuple[int, ...]:
        """A sort key for the distance from the default conversion, with the riskiest kind of change first."""
        counts = (len(self.precision.get_option(name, ())) for name in ("narrow", "keep"))
        return self.precision.name == "fp16-naive", *counts, self.flags != "default"


def with_fresh_inputs(candidate: Candidate) -> Candidate:
    return replace(candidate, fresh=True)


MeasureBatch = Callable[[Sequence[Candidate]], Sequence[Row]]
PlanProvider = Callable[[Candidate], Sequence[TypeDecision]]


class EvaluationCache:
    """The row of each measured candidate. Measurement is batched, because latency dominates its cost."""

    def __init__(self, measure: MeasureBatch, budget: float, objective: Objective = TIME) -> None:
        self.budget, self.objective, self._measure = budget, objective, measure
        self.rows: dict[Candidate, Row] = {}

    def measure_candidates(self, candidates: Iterable[Candidate]) -> None:
        if unmeasured := [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.rows]:
            self.rows |= zip(unmeasured, self._measure(unmeasured), strict=True)

    def get_time(self, candidate: Candidate) -> float:
        """Return the candidate's `time_s`, or infinity if it is unmeasured or its status is not `ok`."""
        row = self.rows.get(candidate)
        return get_measured_time(row) if row and is_timed(row) else math.inf

    def get_original_row(self, candidate: Candidate) -> Row:
        """Return the row of the original at the point of `candidate`, or its own if that is unmeasured."""
        return self.rows.get(Candidate(candidate.point), self.rows[candidate])

    def get_cost(self, candidate: Candidate) -> float:
        """Return the objective's cost, or infinity if `candidate` is unmeasured or its status is not `ok`."""
        if self.get_time(candidate) == math.inf:
            return math.inf
        return self.objective.get_cost(self.rows[candidate], self.get_original_row(candidate))

    def get_rank(self, candidate: Candidate) -> tuple[float, ...]:
        """Return the objective's sort key, which precedes time."""
        return self.objective.get_rank(self.rows[candidate], self.get_original_row(candidate))

    def get_error(self, candidate: Candidate) -> float:
        """Return the candidate's `checked_error`, or infinity if its status is not `ok`."""
        return get_error(self.rows[candidate]) if self.get_time(candidate) < math.inf else math.inf

    def is_acceptable(self, candidate: Candidate) -> bool:
        return self.get_error(candidate) <= self.budget and not self._inherits_error(candidate)

    def _inherits_error(self, candidate: Candidate) -> bool:
        """Return whether the original is over the budget, and the candidate fails to halve its error.

        Then the error is not the original's rounding, and further rounding hid some of it by chance.
        """
        original = Candidate(candidate.point)
        if candidate.is_original or candidate.precision.name == "fp64" or original not in self.rows:
            return False
        return self.budget < self.get_error(original) < 2 * self.get_error(candidate)

    def get_rejection_reason(self, candidate: Candidate) -> str:
        """Return why `candidate` is not acceptable, or "" if it is."""
        row, input_note = self.rows[candidate], " on fresh inputs" * candidate.fresh
        if not is_timed(row):
            return f"{row['status']}{input_note}: {summarize_message(row['message'])}"
        if (error := self.get_error(candidate)) > self.budget:
            return f"checked_error {error:.3g}{input_note} is over the budget {self.budget:g}"
        if self._inherits_error(candidate):
            original_error = self.get_error(Candidate(candidate.point))
            return f"it shares the original's checked_error {original_error:.3g}, which is over the budget"
        return ""

    def is_faster(self, candidate: Candidate, other: Candidate) -> bool:
        """Return whether `candidate` is faster than `other` by more than the noise."""
        row, other_row = self.rows[candidate], self.rows[other]
        if not (is_timed(row) and is_timed(other_row)):
            return is_timed(row)
        return (
            not has_identical_code(row, other_row)
            and classify_ratio(compute_speedup(row, other_row), row["device_kind"]) == "faster"
        )

    def rank_candidates(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return the acceptable candidates by the objective's rank, and by time within a rank."""
        by_rank = group_by(sorted(filter(self.is_acceptable, candidates), key=self.get_rank), self.get_rank)
        return [candidate for tied in by_rank.values() for candidate in self._rank_by_time(tied)]

    def _rank_by_time(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return `candidates`, fastest first.

        Within `GPU_MARGIN`, one with a tenth of the error comes first, and then the one with fewer changes.
        """
        remaining = sorted(candidates, key=self.get_time)
        ranked: list[Candidate] = []
        while remaining:
            tied = [
                candidate
                for candidate in remaining
                if self.get_time(candidate) <= self.get_time(remaining[0]) * GPU_MARGIN
            ]
            error_limit = 10 * min(map(self.get_error, tied))
            ranked += sorted(
                tied,
                key=lambda candidate: (
                    self.get_error(candidate) > error_limit,
                    candidate.change_counts,
                    self.get_error(candidate),
                ),
            )
            del remaining[: len(tied)]
        return ranked
