"""Which variants do the same work, so that one can replace another: the one rule of `run` and `tune`.

A define may tune a kernel (a block size) or change its result (a loop count, a tile that drops a remainder).
Points of the axes are one problem if their params and `work.flops` are equal and their outputs agree.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kernelsweep.analysis.findings.outputs import DIFFERENT_OUTPUT, describe_difference
from kernelsweep.analysis.labels import format_axes, group_by
from kernelsweep.analysis.output_agreement import (
    ReferenceOutputs,
    estimate_difference,
    match_outputs,
    match_partial_results,
)
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.output_fingerprint import decode_fingerprint
from kernelsweep.core.row import Row, require_value


def _get_free_axes(row: Row, kind: Literal["params", "defines"]) -> list[str]:
    return [name for name in row[kind] if name not in (row["derived_axes"] or ())]


def get_size(row: Row) -> tuple[str, ...]:
    return row["kernel"], row["device"], row["language"], *format_axes(row, _get_free_axes(row, "params"))


@dataclass(eq=False)
class _Point:
    """The rows of one kernel, device and size that have equal defines."""

    rows: list[Row]

    @cached_property
    def defines(self) -> dict[str, str]:
        names = _get_free_axes(self.rows[0], "defines")
        return dict(zip(names, format_axes(self.rows[0], names), strict=True))

    @cached_property
    def original(self) -> Row:
        """The row that is closest to the kernel as written."""
        return min(
            self.rows,
            key=lambda row: (
                row["status"] != "ok",
                (row["pack"] or 1) > 1,
                row["precision"] != "original",
                row["precision"] != "fp32",
                row["flags"] != "default",
            ),
        )

    @property
    def time(self) -> float:
        return self.original["time_s"] or 0.0

    def find_value[T](self, get_value: Callable[[Row], T | None], default: T) -> T:
        """A variant that failed early lacks most columns, so the first row that has one supplies it."""
        return next((value for row in (self.original, *self.rows) if (value := get_value(row))), default)

    @cached_property
    def flops(self) -> float:
        return self.find_value(lambda row: row["flops"], 0.0)

    @cached_property
    def launch(self) -> str:
        return self.find_value(lambda row: row["launch"], "")

    @cached_property
    def outputs(self) -> ReferenceOutputs:
        row = self.original
        is_original = row["status"] == "ok" and row["precision"] in ("original", "fp32")
        repeat_error = self.find_value(lambda row: row["repeat_error"], 0.0)
        return ReferenceOutputs(
            decode_fingerprint(self.find_value(lambda row: row["reference_fingerprint"], "[]")),
            rounding_error=(row["rel_error"] or 0.0) if is_original else 0.0,
            # A point that is not repeatable and fails its check must not join two others.
            repeat_error=repeat_error if row["status"] == "ok" and math.isfinite(repeat_error) else 0.0,
            has_labels=row["mismatch_fraction"] is not None,
        )


def _get_defines_except(point: _Point, names: Collection[str]) -> tuple[str, ...]:
    return tuple(text for name, text in point.defines.items() if name not in names)


def _find_equal_outputs(points: Sequence[_Point]) -> Iterator[tuple[_Point, _Point]]:
    """Yield pairs of points whose outputs agree. Sorting by one projection limits the comparisons."""
    for same_size in group_by(points, lambda point: point.outputs.structure).values():
        first_fields = {point: point.outputs.fields[0] for point in same_size}
        tolerance = max(point.outputs.get_tolerance(field) for point, field in first_fields.items())
        window = tolerance * max(math.hypot(*field.projections) for field in first_fields.values())
        representatives: list[_Point] = []
        for point in sorted(same_size, key=lambda point: first_fields[point].projections[0]):
            lowest = first_fields[point].projections[0] - window
            representatives = [
                candidate for candidate in representatives if first_fields[candidate].projections[0] >= lowest
            ]
            if representative := next(
                (
                    candidate
                    for candidate in representatives
                    if match_outputs(point.outputs, candidate.outputs)
                ),
                None,
            ):
                yield representative, point
            else:
                representatives.append(point)


def _find_equal_reductions(points: Sequence[_Point]) -> Iterator[tuple[_Point, _Point]]:
    """Partial results may differ only between points that differ in nothing but the launch's defines."""

    def changes_launch(name: str) -> bool:
        lines = group_by(points, lambda point: _get_defines_except(point, [name])).values()
        return any(len({point.launch for point in line}) > 1 for line in lines)

    reducing = [point for point in points if any(field.is_reduced for field in point.outputs.fields)]
    launch_defines = set(filter(changes_launch, reducing[0].defines if reducing else ()))
    for line in group_by(reducing, lambda point: _get_defines_except(point, launch_defines)).values():
        representatives: list[_Point] = []
        for point in line:
            has_declared_work = bool(point.flops)
            matches = (
                candidate
                for candidate in representatives
                if match_partial_results(point.outputs, candidate.outputs, has_declared_work)
            )
            if representative := next(matches, None):
                yield representative, point
            else:
                representatives.append(point)


def _cluster_points(points: Sequence[_Point]) -> list[list[_Point]]:
    """Group points of equal declared work. The primary cluster is first: the largest, then the slowest."""
    measured = [point for point in points if point.outputs.fields]
    clusters = {point: [point] for point in measured}
    for first, second in (*_find_equal_outputs(measured), *_find_equal_reductions(measured)):
        if (target := clusters[first]) is not (source := clusters[second]):
            target += source
            clusters |= dict.fromkeys(source, target)
    ranked = sorted(
        group_by(measured, lambda point: id(clusters[point])).values(),
        key=lambda cluster: (
            sum(any(row["status"] == "ok" for row in point.rows) for point in cluster),
            max(point.time for point in cluster),
        ),
        reverse=True,
    )
    for point in points:
        if point.outputs.fields:
            continue
        # A point that never ran cannot win, so it is listed with the primary cluster.
        if ranked and (not point.time or point.flops):
            ranked[0].append(point)
        else:
            ranked.append([point])
    return ranked


def _describe_clusters(points: Sequence[_Point]) -> Iterator[tuple[_Point, Row]]:
    clusters = _cluster_points(points)
    primary = clusters[0][0]
    for cluster in clusters:
        first = cluster[0]
        size = format_axes(first.rows[0], _get_free_axes(first.rows[0], "params"))
        defines = None if first is primary else first.defines
        problem = compute_hash(first.rows[0]["kernel"], size, first.flops, defines)
        for point in cluster:
            columns: Row = {"problem": problem, "differs_from": None, "output_difference": None}
            if first is not primary and point.outputs.fields:
                changed = (text for name, text in primary.defines.items() if point.defines.get(name) != text)
                columns["differs_from"] = " ".join(changed)
                columns["output_difference"] = estimate_difference(point.outputs, primary.outputs)
            yield point, columns


def _contradicts_baseline(point: _Point, baseline: _Point) -> bool:
    """Outputs of another size, or with stated references, may be another representation of one result."""
    return (
        point.outputs.structure == baseline.outputs.structure
        and not all(field.is_stated for field in point.outputs.fields)
        and not match_outputs(point.outputs, baseline.outputs)
    )


def classify_problems(rows: Iterable[Row], baselines: Mapping[str, str]) -> dict[str, Row]:
    """Return the columns `problem`, `differs_from` and `output_difference` by row id.

    `baselines` maps a row's id to that of its baseline. A baseline at other defines declares that both do
    the same job, which holds unless their outputs contradict it.
    """
    columns: dict[_Point, Row] = {}
    for same_size in group_by(rows, get_size).values():
        by_defines = group_by(same_size, lambda row: tuple(format_axes(row, row["defines"])))
        points = map(_Point, by_defines.values())
        for same_work in group_by(points, lambda point: point.flops).values():
            columns.update(_describe_clusters(same_work))
    point_by_id = {row["id"]: point for point in columns for row in point.rows}
    result = {}
    for row_id, point in point_by_id.items():
        baseline = point_by_id.get(baselines.get(row_id, row_id), point)
        joins_baseline = (
            baseline is not point
            and get_size(baseline.rows[0]) == get_size(point.rows[0])
            and not _contradicts_baseline(point, baseline)
        )
        result[row_id] = columns[baseline if joins_baseline else point]
    return result


def reclassify_merged_rows(rows: Sequence[Row]) -> list[Row]:
    """Classify the rows of several results directories together, since each saw only its own defines.

    A problem keeps its stored columns if none of its rows has a fingerprint, or if its baseline is at other
    defines and is not among `rows`.
    """
    row_ids = {row["id"] for row in rows}
    fingerprinted = {row["problem"] for row in rows if row["reference_fingerprint"]}

    def is_reclassified(row: Row) -> bool:
        baseline_known = not row["baseline_id"] or row["baseline_id"] in row_ids
        return row["problem"] in fingerprinted and (
            baseline_known
            or " ".join(format_axes(row, row["defines"])) + " " in require_value(row["baseline"]) + " "
        )

    selected = list(filter(is_reclassified, rows))
    columns = classify_problems(
        selected, {row["id"]: row["baseline_id"] for row in selected if row["baseline_id"]}
    )

    def update_row(row: Row) -> Row:
        row = row | columns[row["id"]]
        findings = dict(zip(row["findings"] or (), row["evidence"] or (), strict=True))
        findings[DIFFERENT_OUTPUT] = describe_difference(row) or ""
        findings = {name: evidence for name, evidence in findings.items() if evidence}
        return row | {"findings": list(findings), "evidence": list(findings.values())}

    return [update_row(row) if row["id"] in columns else row for row in rows]
