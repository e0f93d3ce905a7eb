"""The variant to recommend for each problem, and the reason for rejecting each other variant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelsweep.analysis.findings.outputs import describe_difference
from kernelsweep.analysis.headline import (
    PASSING_STATUSES,
    Headline,
    Severity,
    assess_failures,
    is_not_repeatable,
)
from kernelsweep.analysis.labels import (
    format_axes,
    format_count,
    format_device_label,
    format_duration,
    format_error_value,
    format_variant_label,
    group_by,
    summarize_message,
)
from kernelsweep.analysis.problems import get_size
from kernelsweep.analysis.speedup import (
    Ratio,
    classify_ratio,
    compare_rows,
    compute_speedup,
    get_confirmed_ratios,
    has_identical_code,
    is_timed,
)
from kernelsweep.core.row import (
    Row,
    complete_row,
    get_axis_columns,
    get_axis_value,
    get_measured_time,
    require_value,
)

NOT_INDICATIVE_REASON = "no guide to a GPU"


@dataclass(frozen=True)
class Recommendation:
    """The ranking of interchangeable variants: those of one kernel, device and problem."""

    shared_axes: tuple[str, ...]
    """The params and defines whose values are equal in all rows."""
    size: str
    rows: list[Row]
    """`best` first, then the other correct variants by time, then the rest."""
    best: Row | None
    """None if nothing can be recommended, or if the best is a baseline that the study does not list."""
    front: list[Row]
    """The Pareto front of time and error, fastest first."""
    answer: str
    detail: str
    reasons: dict[str, str]
    """By id, why the variant is not recommended."""
    severity: Severity
    failures: Sequence[str]


@dataclass(frozen=True)
class KernelRecommendations:
    kernel: str
    device: str
    recommendations: list[Recommendation]
    """One per problem, the longest-running first, because launch overhead affects it least."""
    severity: Severity
    failures: Sequence[str]
    """Those at every size and define, so that the answer for the first problem hides none."""

    @property
    def headline(self) -> Headline:
        first = self.recommendations[0]
        return Headline(self.severity, first.answer, first.detail, self.failures)

    def format_title(self, size: str = "") -> str:
        return f"{self.kernel} on {self.device}" + (size and f", {size}")


def build_recommendations(rows: Sequence[Row]) -> list[KernelRecommendations]:
    """Return the recommendations for each kernel and device. `rows` must have the derived columns."""
    kernels = []
    for (kernel, device), kernel_rows in group_by(
        rows, lambda row: (row["kernel"], format_device_label(row))
    ).items():
        problems = sorted(
            group_by(kernel_rows, lambda row: row["problem"]).values(),
            key=_get_problem_priority,
            reverse=True,
        )
        recommendations = _add_difference_notes(list(map(_build_recommendation, problems)))
        severity, failures = assess_failures(
            kernel_rows, recommendations[0].best, recommendations[0].severity != Severity.NO_RECOMMENDATION
        )
        kernels.append(KernelRecommendations(kernel, device, recommendations, severity, failures))
    return kernels


def is_recommendable(row: Row) -> bool:
    """Return whether `row` is correct and has an indicative time."""
    return is_timed(row) and row["indicative"] is not False


def find_pareto_front(rows: Sequence[Row]) -> list[Row]:
    """Return the recommendable rows that no other beats in both time and error, fastest first."""
    front: list[Row] = []
    for row in sorted(filter(is_recommendable, rows), key=lambda row: (row["time_s"], get_error(row))):
        if not front or get_error(row) < get_error(front[-1]):
            front.append(row)
    return front


def _get_problem_priority(rows: Sequence[Row]) -> tuple[bool, bool, bool, float]:
    times = (row["baseline_time_s"] for row in rows if row["baseline_time_s"])
    has_passed = any(row["status"] in PASSING_STATUSES for row in rows)
    return any(map(is_recommendable, rows)), has_passed, not rows[0]["differs_from"], min(times, default=0.0)


def _add_difference_notes(recommendations: list[Recommendation]) -> list[Recommendation]:
    """Extend each `detail` with the defines at the same size whose outputs differ, or its own difference."""
    differing = group_by(
        (recommendation for recommendation in recommendations if recommendation.rows[0]["differs_from"]),
        _get_work_key,
    )

    def add_note(recommendation: Recommendation) -> Recommendation:
        if evidence := describe_difference(recommendation.rows[0]):
            return replace(
                recommendation,
                detail=f"{recommendation.detail} It competes with no other defines: {evidence}.",
            )
        if not (others := differing.get(_get_work_key(recommendation))):
            return recommendation
        row = others[0].rows[0]
        shared_axes = format_axes(recommendation.rows[0], recommendation.shared_axes)
        defines = " ".join(axis for axis in format_axes(row, row["defines"]) if axis not in shared_axes)
        note = f"{defines} does not compete: {describe_difference(row)}."
        if len(others) > 1:
            note += f" The report has {format_count(len(others) - 1, 'more such case')}."
        return replace(recommendation, detail=f"{recommendation.detail} {note}")

    return list(map(add_note, recommendations))


def _get_work_key(recommendation: Recommendation) -> tuple[object, ...]:
    return get_size(recommendation.rows[0]), max(row["flops"] or 0 for row in recommendation.rows)


def _get_checked_error(row: Row) -> float | None:
    """Return `checked_error`, or `rel_error` for a stored row that lacks it."""
    return row["rel_error"] if row["checked_error"] is None else row["checked_error"]


def get_error(row: Row) -> float:
    """Return the error that ranks a variant, which is infinite where it is unknown."""
    error = _get_checked_error(row)
    return math.inf if error is None or math.isnan(error) else error


def format_error(row: Row) -> str:
    return format_error_value(_get_checked_error(row))


def _build_recommendation(rows: list[Row]) -> Recommendation:
    baseline = find_best_baseline(rows)
    best = _select_best_row(rows, baseline)
    first = rows[0]
    first_values = {name: get_axis_value(first, name) for name in get_axis_columns(first)}
    shared = tuple(
        name
        for name, value in first_values.items()
        if all(get_axis_value(row, name) == value for row in rows)
    )
    return Recommendation(
        shared,
        " ".join(format_axes(first, shared)),
        sorted(
            rows,
            key=lambda row: (
                row is not best,
                not is_recommendable(row),
                not is_timed(row),
                row["time_s"] or 0,
            ),
        ),
        best,
        find_pareto_front(rows),
        *_format_answer(rows, best, baseline, shared),
        {row["id"]: explain_rejection(row, best, baseline) for row in rows if row is not best},
        *assess_failures(rows, best, _has_answer(best, baseline)),
    )


def _has_answer(best: Row | None, baseline: Row | None) -> bool:
    return best is not None or (baseline is not None and baseline["indicative"] is not False)


def find_best_baseline(rows: Sequence[Row]) -> Row | None:
    """Return the baseline at its fastest defines, so that a poor block size cannot inflate a speed-up.

    A baseline that is not in `rows` is returned with only its id, label and time.
    """
    related = [row for row in rows if row["speedup"] is not None]
    if not related:
        return None
    row = min(related, key=lambda row: require_value(row["baseline_time_s"]))
    if listed := next((other for other in rows if other["id"] == row["baseline_id"]), None):
        return listed | {"baseline": format_variant_label(listed)}
    return complete_row(
        Row(id=require_value(row["baseline_id"]), baseline=row["baseline"], time_s=row["baseline_time_s"])
    )


def _compare_with_verdict(row: Row, other: Row) -> tuple[Ratio, str]:
    ratio = compare_rows(row, other)
    is_same = has_identical_code(row, other) or (
        row["baseline_id"] == other["id"] and row["verdict"] == "same"
    )
    return ratio, "same" if is_same else classify_ratio(ratio, row["device_kind"])


def _find_paired_baseline(row: Row, baseline: Row, rows: Sequence[Row]) -> Row | None:
    """Return `baseline`, or one that ties with it, if `row` was timed interleaved with that.

    The parts of a merged study may each have found another of the tied baselines the fastest.
    """
    if baseline["id"] in get_confirmed_ratios(row):
        return baseline
    if key := row["paired_baseline_id"]:
        for other in rows:
            if (
                other["id"] == key
                and is_timed(other)
                and classify_ratio(compute_speedup(other, baseline), row["device_kind"]) != "slower"
            ):
                return other | {"baseline": format_variant_label(other)}
    return None


def _beats_baseline(row: Row, baseline: Row, rows: Sequence[Row]) -> bool:
    if paired := _find_paired_baseline(row, baseline, rows):
        return _compare_with_verdict(row, paired)[1] == "faster"
    # Rows without a `run_id` were stored before paired timing existed, and can never be confirmed.
    return (
        not row["run_id"] and row["verdict"] != "same" and _compare_with_verdict(row, baseline)[1] == "faster"
    )


def _select_best_row(rows: Sequence[Row], baseline: Row | None) -> Row | None:
    """Return the most accurate of the variants that beat `baseline` and tie with the fastest."""
    candidates = list(filter(is_recommendable, rows))
    if baseline is not None:
        winners = [row for row in candidates if _beats_baseline(row, baseline, rows)]
        if not winners:
            return next((row for row in candidates if row["id"] == baseline["id"]), None)
        candidates = winners
    if not candidates:
        return None

    def get_time(row: Row) -> float:
        if baseline is None:
            return get_measured_time(row)
        return get_measured_time(baseline) / compare_rows(row, baseline).value

    def ties_with_fastest(row: Row) -> bool:
        # Drift may keep a variant from being recommended, but must not promote one that measured slower.
        ratio = compare_rows(row, fastest) if row["paired_speedup"] else compute_speedup(row, fastest)
        return has_identical_code(row, fastest) or classify_ratio(ratio, row["device_kind"]) != "slower"

    fastest = min(candidates, key=get_time)
    best = min(filter(ties_with_fastest, candidates), key=lambda row: (get_error(row), get_time(row)))
    # Of variants with identical code the first is returned, so that noise cannot select the flags.
    return next((row for row in candidates if has_identical_code(row, best)), best)


def _format_answer(
    rows: Sequence[Row], best: Row | None, baseline: Row | None, shared: Sequence[str]
) -> tuple[str, str]:
    """Return `(answer, detail)`: the recommendation and the figures that support it."""
    non_indicative_count = sum(is_timed(row) and not is_recommendable(row) for row in rows)
    caveat = (
        f" For {format_count(non_indicative_count, 'correct variant')} the time is {NOT_INDICATIVE_REASON}."
        if non_indicative_count
        else ""
    )
    if not _has_answer(best, baseline):
        if non_indicative_count:
            return "No recommendation", caveat.strip()
        if compiled := sum(row["status"] == "compiled" for row in rows):
            return (
                "Compiled only",
                f"{compiled} of {format_count(len(rows), 'variant')} compiled; none was run.",
            )
        if unverified := [row for row in rows if row["status"] == "unverified"]:
            count = f"{len(unverified)} of {format_count(len(rows), 'variant')}"
            return "Not verified", f"{count} ran unverified."
        if any(map(is_not_repeatable, rows)):
            return "Not repeatable", "No variant can be checked until two runs of the original agree."
        return "No correct variant", "None ran and passed its check."
    if baseline is not None and (best is None or best["id"] == baseline["id"]):
        detail = f"{_format_time_and_error(baseline)}.{caveat} No other variant is measurably faster."
        if failed := [row for row in rows if row["pairing_error"]]:
            cause = summarize_message(failed[0]["pairing_error"])
            count = format_count(len(failed), "variant")
            detail = (
                f"{_format_time_and_error(baseline)}.{caveat} {count} could not be timed beside it: {cause}"
            )
        return f"Keep {_format_baseline_name(baseline, format_axes(rows[0], shared))}", detail
    assert best is not None
    if baseline is None:
        detail = f"{_format_time_and_error(best)}. There is no correct baseline to compare with."
    else:
        paired = _find_paired_baseline(best, baseline, rows)
        ratio = compare_rows(best, paired or baseline)
        name = _format_baseline_name(paired or baseline, format_axes(best, shared))
        gain = f"{ratio.value:.2f}× faster ({ratio.low:.2f}–{ratio.high:.2f})"
        detail = f"{gain} than {name}: {_format_time_and_error(best)}."
        if not paired:
            detail += " Not confirmed: run the study again to time the two interleaved."
    return f"Use {format_variant_label(best, shared)}", detail + caveat


def _format_time_and_error(row: Row) -> str:
    error = format_error(row)
    return format_duration(row["time_s"]) + (error and f", relative error {error}")


def _format_baseline_name(baseline: Row, shared: Sequence[str]) -> str:
    precision, *words = require_value(baseline["baseline"]).split(" ")
    first = "the original" if precision == "original" else precision
    return " ".join([first, *(word for word in words if word not in shared)])


def explain_rejection(row: Row, best: Row | None, baseline: Row | None) -> str:
    if row["status"] == "compiled":
        sizes = {
            "instruction": sum((row["instructions"] or {}).values()),
            "register": row["registers"],
        }
        return ", ".join(
            ["not run", *(format_count(number, noun) for noun, number in sizes.items() if number)]
        )
    if not is_timed(row):
        return f"{row['status']}: {summarize_message(row['message'])}"
    if not is_recommendable(row):
        return NOT_INDICATIVE_REASON
    reference_row = best or baseline
    assert reference_row is not None
    ratio, outcome = _compare_with_verdict(row, reference_row)
    if has_identical_code(row, reference_row):
        return "the same machine code"
    if outcome == "slower":
        accuracy_note = (
            ", but more accurate" if best is not None and get_error(row) < get_error(best) / 2 else ""
        )
        return f"takes {1 / ratio.value:.2f}× as long{accuracy_note}"
    if row["pairing_error"]:
        return f"not confirmed: {summarize_message(row['pairing_error'])}"
    if outcome == "faster" and baseline is not None and baseline["id"] not in get_confirmed_ratios(row):
        return "not confirmed"
    if row["id"] != row["baseline_id"] and "identical-code" in (row["findings"] or ()):
        return "the same machine code as its baseline"
    if best is not None and get_error(row) > 2 * get_error(best):
        return "not measurably faster, and less accurate"
    return "not measurably faster"
