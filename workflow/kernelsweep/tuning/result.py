"""The result of a tuning run, with its answer and notes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelsweep.analysis.headline import Headline, Severity, assess_failures
from kernelsweep.analysis.labels import (
    format_axis_value,
    format_count,
    format_duration,
    format_error_value,
    format_list,
    format_variant_label,
    summarize_message,
)
from kernelsweep.analysis.recommendation import find_pareto_front, format_error, get_error
from kernelsweep.analysis.speedup import Ratio, compare_rows, is_timed
from kernelsweep.core.row import Row, get_measured_time
from kernelsweep.study.case import Case
from kernelsweep.tuning.candidates import Candidate, with_fresh_inputs
from kernelsweep.tuning.objectives import NARROWEST, TIME, compute_footprint_ratio
from kernelsweep.tuning.search_space import get_free_axes
from kernelsweep.tuning.strategies.base import SearchContext
from kernelsweep.tuning.validation import WinnerValidation
from kernelsweep.tuning.value_sensitivity import SensitivityModel

MAX_LABELS_SHOWN = 6


@dataclass(frozen=True)
class TuningResult:
    directory: Path
    max_error: float
    winner: Row | None
    """The row on fresh inputs: `baseline` if nothing is better, None if nothing meets the budget."""
    baseline: Row
    """The original at its best defines, on fresh inputs."""
    rows: list[Row]
    """Every candidate for the problem that was tuned, as the search measured it."""
    sensitivity: list[dict[str, Any]]
    """For each value: the `error` that it adds in 16 bits, and the objective's `cost` of keeping it fp32.

    If a variant that would have shown them failed, `failure` has its status and cause.
    """
    rejected: dict[str, str]
    """By id, why a candidate that would have won failed validation."""
    notes: list[str]
    measured_count: int
    """The number of variants that were measured, as opposed to read from `directory`."""
    confirmed_ratio: Ratio | None = None
    """The winner's speed-up over `baseline`, from interleaved timing."""
    objective: str = TIME.name
    """The key in `OBJECTIVES` of what was minimised."""
    severity: Severity = Severity.RECOMMENDED
    failures: list[str] = field(default_factory=list)
    """The sizes, defines and candidates that failed for a reason other than the budget."""

    @property
    def headline(self) -> Headline:
        return Headline(self.severity, self.answer, failures=self.failures)

    @property
    def ratio(self) -> Ratio | None:
        if not (self.winner and is_timed(self.baseline)):
            return None
        return self.confirmed_ratio or compare_rows(self.winner, self.baseline)

    @property
    def speedup(self) -> float | None:
        return self.ratio.value if self.ratio else None

    @property
    def front(self) -> list[Row]:
        """The Pareto front of time and error, including candidates over the budget."""
        ids = {
            row["id"]
            for row in find_pareto_front(
                [row | {"indicative": True} for row in self.rows if row["id"] not in self.rejected]
            )
        }
        return sorted((row for row in self.rows if row["id"] in ids), key=get_measured_time)

    @property
    def answer(self) -> str:
        winner, budget = self.winner, f"checked_error {self.max_error:g}"
        if winner is None:
            min_error = format_error_value(min(map(get_error, filter(is_timed, self.rows))))
            return f"No variant was confirmed within {budget}; the least error found is {min_error}."
        if self.objective == NARROWEST.name:
            return self._describe_narrowest(winner, budget)
        metrics = f"{format_duration(winner['time_s'])}, checked_error {format_error(winner)} on fresh inputs"
        if winner["id"] == self.baseline["id"]:
            return (
                f"Nothing beats the original within {budget}. Keep {format_variant_label(winner)}: {metrics}."
            )
        prefix = "On this CPU, use" if winner["device_kind"] == "cpu" else "Use"
        recommendation = f"{prefix} {format_variant_label(winner)}"
        if not (ratio := self.ratio):
            return f"{recommendation}: {metrics}, on which the original fails."
        gain = f"{ratio.value:.2f}× ({ratio.low:.2f}–{ratio.high:.2f})"
        return f"{recommendation}: {gain} the speed of {format_variant_label(self.baseline)}; {metrics}."

    def _describe_narrowest(self, winner: Row, budget: str) -> str:
        label, error = format_variant_label(winner), f"checked_error {format_error(winner)} on fresh inputs"
        if winner["id"] == self.baseline["id"]:
            return f"Nothing can be narrowed within {budget}. Keep {label}: {error}."
        metrics = f"buffers at {compute_footprint_ratio(winner, self.baseline):.0%} of the original's size"
        if winner["narrowed_fraction"] is not None:
            metrics += f", narrowed_fraction {winner['narrowed_fraction']:.2f}"
        return f"The narrowest variant within {budget} is {label}: {metrics}; {error}."


def build_tuning_result(
    context: SearchContext,
    sensitivities: Mapping[str, SensitivityModel],
    validation: WinnerValidation,
    cases: Sequence[Case],
    directory: Path,
    measured_count: int,
) -> TuningResult:
    rows, winner = context.cache.rows, validation.winner
    severity, failures = _assess_search(context, validation)
    return TuningResult(
        directory=directory,
        max_error=context.cache.budget,
        winner=rows[with_fresh_inputs(winner)] if winner else None,
        baseline=rows[with_fresh_inputs(validation.baseline)],
        rows=[rows[candidate] for candidate in context.list_candidates()],
        sensitivity=[
            {
                "precision": precision,
                "value": name,
                "error": squared_error**0.5,
                "cost": model.costs[name],
                "failure": model.failures.get(name),
            }
            for precision, model in sensitivities.items()
            for name, squared_error in sorted(model.squared_errors.items(), key=lambda item: -item[1])
        ],
        rejected={rows[candidate]["id"]: reason for candidate, reason in validation.rejected.items()},
        notes=[
            *_describe_excluded_points(context, cases),
            *_describe_rejections(context, validation),
            *_describe_cpu_limits(context),
        ],
        measured_count=measured_count,
        confirmed_ratio=validation.ratios.get(winner) if winner else None,
        objective=context.cache.objective.name,
        severity=severity,
        failures=failures,
    )


def _assess_search(context: SearchContext, validation: WinnerValidation) -> tuple[Severity, list[str]]:
    """Assess the rows as measured, in which a candidate that only misses the budget is `ok`."""
    cache = context.cache
    rows = [row for candidate, row in cache.rows.items() if not candidate.is_check]
    severity, failures = assess_failures(rows, best=None, has_answer=True)
    if not is_timed(cache.rows[fresh_baseline := with_fresh_inputs(validation.baseline)]):
        severity = Severity.PARTIAL_FAILURE
        failures.insert(0, f"The original has the status {cache.get_rejection_reason(fresh_baseline)}.")
    return severity if validation.winner else Severity.NO_CORRECT_VARIANT, failures


def _describe_excluded_points(context: SearchContext, cases: Sequence[Case]) -> Iterator[str]:
    rows = context.cache.rows
    points = [get_free_axes(case, {**case.params, **case.defines}) for case in cases]
    varying = [name for name in points[0] if any(point[name] != points[0][name] for point in points)]
    others: list[str] = []
    differing: list[str] = []
    for original in (candidate for candidate in rows if candidate.is_original and not candidate.is_check):
        if original.point not in context.space.defines:
            label = " ".join(f"{name}={format_axis_value(points[original.point][name])}" for name in varying)
            if original.point in context.space.differences:
                differing.append(f"{label} does not compete: {context.space.differences[original.point]}")
            elif is_timed(rows[original]):
                others.append(label)
    if differing:
        yield f"{format_list(differing, MAX_LABELS_SHOWN)}. Use --define to tune other values."
    if others:
        yield (
            "The longest-running problem was tuned. These do other work, and were "
            f"left out: {format_list(others, MAX_LABELS_SHOWN)}. Choose one with --param or --define."
        )


def _describe_rejections(context: SearchContext, validation: WinnerValidation) -> Iterator[str]:
    cache, rejected = context.cache, validation.rejected
    if cache.budget < (error := cache.get_error(validation.baseline)):
        yield f"The original itself is over the budget, with checked_error {format_error_value(error)}."
    for candidate, reason in list(rejected.items())[:2]:
        yield f"Not confirmed: {format_variant_label(cache.rows[candidate])}: {reason}."
    if len(rejected) > 2:
        remainder = format_count(len(rejected) - 2, "more candidate")
        yield f"{remainder} failed confirmation; tuning.json lists them."
    packed = [cache.rows[candidate] for candidate in context.list_candidates("fp16-packed")]
    if packed and not any(row["status"] in ("ok", "wrong") for row in packed):
        yield f"fp16-packed is {packed[0]['status']}: {summarize_message(packed[0]['message'])}"
    if transient_count := sum(bool(row["transient"]) for row in cache.rows.values()):
        variants = format_count(transient_count, "variant")
        yield f"The device was busy or lost for {variants}; tune again to measure them."


def _describe_cpu_limits(context: SearchContext) -> Iterator[str]:
    cache = context.cache
    narrow = [
        candidate for candidate in context.list_candidates() if cache.rows[candidate]["indicative"] is False
    ]
    if not narrow or cache.rows[narrow[0]]["device_kind"] != "cpu":
        return
    yield "On a CPU, 16-bit times are no guide to a GPU, although the errors are."
    if cache.objective is NARROWEST:
        return

    def get_width_rank(candidate: Candidate) -> tuple[float, ...]:
        return NARROWEST.get_rank(cache.rows[candidate], cache.get_original_row(candidate))

    narrowed = [
        candidate
        for candidate in filter(cache.is_acceptable, narrow)
        if get_width_rank(candidate) < get_width_rank(Candidate(candidate.point))
    ]
    if narrowed:
        row = cache.rows[
            min(narrowed, key=lambda candidate: (get_width_rank(candidate), cache.get_error(candidate)))
        ]
        yield (
            f"The narrowest mixture within the budget is {format_variant_label(row)}, "
            f"with checked_error {format_error(row)}. `--objective narrowest` searches for it and writes it."
        )
