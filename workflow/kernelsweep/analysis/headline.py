"""The headline of a report: its answer, the failures that qualify the answer, and a severity."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from kernelsweep.analysis.labels import (
    format_axes,
    format_count,
    format_list,
    format_variant_label,
    group_by,
    summarize_message,
)
from kernelsweep.core.row import Row, get_axis_columns

MAX_FAILURES_SHOWN, MAX_LABELS_SHOWN, MAX_CAUSE_LENGTH = 4, 4, 300
PASSING_STATUSES = ("ok", "compiled")
# A narrow precision that is `wrong` or `unsupported` is a normal result of a sweep. These statuses never are.
_ABNORMAL_STATUSES = ("compile_error", "crashed", "timeout")
_PREDICATES = {"compile_error": "failed to compile", "crashed": "crashed", "timeout": "timed out"}


class Severity(StrEnum):
    RECOMMENDED = "recommended"
    PARTIAL_FAILURE = "partial-failure"
    NO_CORRECT_VARIANT = "no-correct-variant"
    UNVERIFIED = "unverified"
    NOT_REPEATABLE = "not-repeatable"
    COMPILED_ONLY = "compiled-only"
    NO_RECOMMENDATION = "no-recommendation"


@dataclass(frozen=True)
class Headline:
    severity: Severity
    answer: str
    detail: str = ""
    failures: Sequence[str] = ()
    """One sentence for each failure. Every format shows them beside `answer`."""


class _Failure(NamedTuple):
    point: str
    statement: str
    row: Row | None
    """The row whose message is the cause. None for a baseline that the study does not list."""


def is_not_repeatable(row: Row) -> bool:
    """Return whether `row` is `wrong` because two runs of the original differ by more than its tolerance."""
    return row["status"] == "wrong" and "not repeatable: " in (row["message"] or "")


def assess_failures(rows: Sequence[Row], best: Row | None, has_answer: bool) -> tuple[Severity, list[str]]:
    """Return the severity and the failure sentences for `rows`, which are of one kernel and device.

    A failure is a size or define at which no variant passes, or at which the baseline or the precision and
    flags of `best` do not, and any variant that fails to compile, crashes or times out.
    """
    if all(row["status"] in PASSING_STATUSES and not _lacks_baseline(row) for row in rows):
        failures = []
    else:
        failures = list(_find_failures(rows, best))
    statuses = {row["status"] for row in rows}
    if any(failure.row and is_not_repeatable(failure.row) for failure in failures):
        severity = Severity.NOT_REPEATABLE
    elif failures and all(failure.row and failure.row["status"] == "unverified" for failure in failures):
        severity = Severity.UNVERIFIED
    elif statuses.isdisjoint(PASSING_STATUSES):
        severity = Severity.NO_CORRECT_VARIANT
    elif failures:
        severity = Severity.PARTIAL_FAILURE
    elif "ok" not in statuses:
        severity = Severity.COMPILED_ONLY
    else:
        severity = Severity.RECOMMENDED if has_answer else Severity.NO_RECOMMENDATION
    return severity, _format_failures(failures)


def _lacks_baseline(row: Row) -> bool:
    return row["status"] == "ok" and bool(row["baseline_id"]) and row["baseline_time_s"] is None


def _find_failures(rows: Sequence[Row], best: Row | None) -> Iterator[_Failure]:
    """Yield the points at which no variant passes, and then the failures at the other points."""
    row_ids = {row["id"] for row in rows}
    points = group_by(rows, lambda row: tuple(format_axes(row, get_axis_columns(row))))
    shared_labels = set.intersection(*map(set, points))
    partial_failures: list[_Failure] = []
    for labels, point_rows in points.items():
        point = " ".join(label for label in labels if label not in shared_labels)
        failed = [row for row in point_rows if row["status"] not in PASSING_STATUSES]
        if len(failed) == len(point_rows):
            yield _describe_failed_point(point, failed)
        else:
            partial_failures += _describe_failed_variants(point, point_rows, best, row_ids)
    yield from partial_failures


def _format_predicate(status: str) -> str:
    return _PREDICATES.get(status, f"was {status}")


def _format_name(row: Row) -> str:
    label = format_variant_label(row | {"pack": None}, row["defines"])
    return "the original" if label == "original" else label


def _describe_failed_point(point: str, rows: Sequence[Row]) -> _Failure:
    row = min(rows, key=lambda row: (row["id"] != row["baseline_id"], row["status"] == "unsupported"))
    statement = f"{_format_name(row)} {_format_predicate(row['status'])}"
    if len({row["status"] for row in rows}) > 1:
        statement = f"no variant passed, and {statement}"
    elif len(rows) > 1:
        statement = f"every variant {_format_predicate(row['status'])}"
    return _Failure(point, statement, row)


def _describe_failed_variants(
    point: str, rows: Sequence[Row], best: Row | None, row_ids: Collection[str]
) -> Iterator[_Failure]:
    def is_reported(row: Row) -> bool:
        return row["status"] not in PASSING_STATUSES and (
            row["status"] in _ABNORMAL_STATUSES
            or row["id"] == row["baseline_id"]
            or (best is not None and _format_name(row) == _format_name(best))
        )

    for status, status_rows in group_by(filter(is_reported, rows), lambda row: row["status"]).items():
        names = format_list(list(dict.fromkeys(map(_format_name, status_rows))), MAX_LABELS_SHOWN, ", ")
        yield _Failure(point, f"{names} {_format_predicate(status)}", status_rows[0])
    if any(_lacks_baseline(row) and row["baseline_id"] not in row_ids for row in rows):
        yield _Failure(point, "the baseline did not pass", None)


def _format_failures(failures: Sequence[_Failure]) -> list[str]:
    groups = list(group_by(failures, lambda failure: failure.statement).values())
    sentences = []
    for group in groups[:MAX_FAILURES_SHOWN]:
        point, statement, row = group[0]
        points = format_list([failure.point for failure in group], MAX_LABELS_SHOWN)
        cause = summarize_message(row["message"], MAX_CAUSE_LENGTH) if row else ""
        sentence = f"At {points}, {statement}" if point else f"In this run, {statement}"
        sentence += cause and f": {cause}"
        sentences.append(sentence if sentence.endswith((".", "…", "?")) else f"{sentence}.")
    if (omitted_count := len(groups) - MAX_FAILURES_SHOWN) > 0:
        sentences.append(f"The table of failures has {format_count(omitted_count, 'more kind')} of failure.")
    return sentences
