"""The files that tuning writes: the winner, the Pareto front, and the usual tables and reports."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, Final

from pydantic_core import to_json

from kernelsweep.analysis.labels import format_variant_label
from kernelsweep.analysis.recommendation import get_error
from kernelsweep.analysis.speedup import is_timed
from kernelsweep.analysis.tuning_summary import SUMMARY_FILE, TUNED_DIRECTORY, TuningSummary
from kernelsweep.core.files import write_atomic
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.generated_files import write_generated_files
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.row import Row, get_axis_columns, get_axis_value
from kernelsweep.engine.aggregation import Aggregator
from kernelsweep.engine.run_plan import RunPlan
from kernelsweep.execution.binding import bind_to_source
from kernelsweep.execution.variant_compilation import create_dispatch
from kernelsweep.report.escaping import escape_csv_cell
from kernelsweep.results.manifest import Manifest
from kernelsweep.results.row_cache import WORK_DIRECTORY
from kernelsweep.study.case import Variant
from kernelsweep.study.matrix import Matrix
from kernelsweep.transform.options import Conversion
from kernelsweep.tuning.candidates import Candidate, EvaluationCache, with_fresh_inputs
from kernelsweep.tuning.evaluator import CandidateEvaluator, override_tolerance
from kernelsweep.tuning.result import TuningResult
from kernelsweep.tuning.validation import WinnerValidation

FRONT_FILE = "front.csv"
_METRIC_COLUMNS: Final = (
    "time_s",
    "time_low_s",
    "time_high_s",
    "rel_error",
    "max_abs_error",
    "indicative",
    "source_file",
    "checked_error",
)


def write_tuning_output(
    tuning: TuningResult, evaluator: CandidateEvaluator, validation: WinnerValidation
) -> None:
    """Write the tables, the reports, tuning.json, front.csv and the winner's files."""
    winner = validation.winner
    files = (
        _build_winner_files(evaluator.build_variant(winner), evaluator.get_conversion(winner))
        if winner
        else {}
    )
    summary = _encode_json(_build_summary(tuning, validation, files))
    _write_results(tuning, evaluator, validation.cache, json.loads(summary))
    write_atomic(tuning.directory / SUMMARY_FILE, summary)
    write_atomic(tuning.directory / FRONT_FILE, _encode_front_csv(tuning))
    write_generated_files(tuning.directory / TUNED_DIRECTORY, files, prune=True)


def _build_summary(
    tuning: TuningResult, validation: WinnerValidation, file_names: Iterable[str]
) -> TuningSummary:
    cache, by_id = validation.cache, {row["id"]: row for row in tuning.rows}
    return {
        "answer": tuning.answer,
        "severity": tuning.severity,
        "failures": tuning.failures,
        "objective": tuning.objective,
        "cost_label": cache.objective.cost_label,
        "max_error": tuning.max_error,
        "device": tuning.baseline["device"],
        "winner": tuning.winner and _summarize_row(tuning.winner),
        "baseline": _summarize_row(tuning.baseline),
        "winner_id": validation.winner and cache.rows[validation.winner]["id"],
        "baseline_id": cache.rows[validation.baseline]["id"],
        "speedup": tuning.speedup,
        "files": [f"{TUNED_DIRECTORY}/{name}" for name in file_names],
        "notes": tuning.notes,
        "rejected": [
            _summarize_row(by_id[key]) | {"reason": reason} for key, reason in tuning.rejected.items()
        ],
        "sensitivity": tuning.sensitivity,
        "candidate_ids": list(by_id),
        "progress": list(_list_improvements(tuning, validation)),
    }


def _list_improvements(tuning: TuningResult, validation: WinnerValidation) -> Iterator[dict[str, object]]:
    """Yield each acceptable candidate that has a lower cost than all that were measured before it."""
    cache, best_cost = validation.cache, math.inf
    candidates = {row["id"]: candidate for candidate, row in cache.rows.items()}
    for number, row in enumerate(tuning.rows, 1):
        candidate = candidates[row["id"]]
        if cache.is_acceptable(candidate) and cache.get_cost(candidate) < best_cost:
            best_cost = cache.get_cost(candidate)
            yield {
                "candidate": number,
                "id": row["id"],
                "variant": format_variant_label(row),
                "time_s": row["time_s"],
                "checked_error": get_error(row),
                "relative_cost": best_cost / cache.get_cost(validation.baseline),
            }


def _encode_json(content: object) -> bytes:
    return to_json(content, indent=2, inf_nan_mode="null") + b"\n"


def _summarize_row(row: Row) -> dict[str, object]:
    return {
        **{name: row[name] for name in ("id", "precision", "flags", "pack", "keep", "narrow")},
        **{name: get_axis_value(row, name) for name in get_axis_columns(row)},
        **{name: row[name] for name in (*_METRIC_COLUMNS, "footprint_bytes", "narrowed_fraction")},
    }


def _encode_front_csv(tuning: TuningResult) -> bytes:
    lines = [
        {
            "variant": escape_csv_cell(format_variant_label(row)),
            "within_budget": get_error(row) <= tuning.max_error,
        }
        | {name: row[name] for name in _METRIC_COLUMNS}
        | {"id": row["id"]}
        for row in tuning.front
    ]
    writer = csv.DictWriter(text := io.StringIO(), ["variant", "within_budget", *_METRIC_COLUMNS, "id"])
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue().encode()


def _build_winner_files(variant: Variant, conversion: Conversion) -> dict[str, bytes]:
    launch = {
        "language": variant.device.language,
        "sources": conversion.sources.roots,
        "defines": dict(variant.case.defines),
        "options": variant.compiler_flags.get_options(variant.device.language),
        "params": dict(variant.case.params),
        "notes": conversion.notes,
        "launches": [
            step | {"repeat": len(list(repeats))}
            for step, repeats in groupby(_describe_launches(variant, conversion))
        ],
    }
    return {**conversion.sources.files, "launch.json": _encode_json(launch)}


def _describe_launches(variant: Variant, conversion: Conversion) -> Iterator[dict[str, Any]]:
    for step in bind_to_source(variant.case, variant.device.arch):
        signature = conversion.signatures[str(step.step.entry)]
        names = [signature.entry, *(symbol.name for symbol in step.signature.symbols)]
        dispatch = create_dispatch(step, conversion, {name: name for name in names})
        launch = dispatch.launch
        sizes: dict[str, Any] = {"global": launch.global_size, "local": launch.local_size}
        if variant.device.language == "cuda" and launch.local_size:
            grid = [
                total // block for total, block in zip(launch.global_size, launch.local_size, strict=True)
            ]
            sizes |= {"grid": grid, "block": launch.local_size, "shared_bytes": launch.shared_bytes}
        arguments = [
            {
                "name": parameter.name,
                "type": " ".join(parameter.spelling.split()),
                "from": slot.argument.name,
                "bytes": slot.size,
            }
            for parameter, slot in zip(signature.parameters, dispatch.parameters, strict=False)
        ]
        yield {"entry": signature.entry, **sizes, "arguments": arguments, "appended_ints": dispatch.extra}


class _BudgetAggregate(Aggregator):
    """Marks candidates over the budget as `wrong` in the tables; variant files are budget-independent."""

    def __init__(self, plan: RunPlan, changes: Mapping[str, Row], summary: TuningSummary) -> None:
        super().__init__(plan)
        self.changes, self.summary = changes, summary

    def get_extra_manifest_entries(self) -> Manifest:
        return {"tuning": self.summary}

    def get_row(self, key: str) -> Row:
        return super().get_row(key) | self.changes[key]


def _write_results(
    tuning: TuningResult, evaluator: CandidateEvaluator, cache: EvaluationCache, summary: TuningSummary
) -> None:
    search_rows = {candidate: row for candidate, row in cache.rows.items() if not candidate.is_check}
    matrix = Matrix(
        variants={row["id"]: evaluator.build_variant(candidate) for candidate, row in search_rows.items()},
        unlisted_baselines={},
        baselines={
            row["id"]: search_rows[Candidate(candidate.point)]["id"] for candidate, row in search_rows.items()
        },
    )
    study = replace(
        override_tolerance(evaluator.study, tuning.max_error),
        precisions=tuple(dict.fromkeys(PRECISIONS[candidate.precision.name] for candidate in search_rows)),
        flags=tuple(dict.fromkeys(PRESETS[candidate.flags] for candidate in search_rows)),
    )
    tuned_ids = {row["id"] for row in tuning.rows}
    problem = compute_hash(sorted(tuned_ids))
    changes = {
        row["id"]: _get_budget_columns(candidate, cache)
        | {"problem": problem if row["id"] in tuned_ids else None}
        for candidate, row in search_rows.items()
    }
    # Deleting the stamps makes a study that shares this directory rewrite its own tables.
    for stamp in (tuning.directory / WORK_DIRECTORY).glob("*.stamp"):
        stamp.unlink()
    plan = RunPlan(study, [evaluator.device], matrix, evaluator.row_cache)
    aggregate = _BudgetAggregate(plan, changes, summary)
    aggregate.collect_results()
    aggregate.write_dataset()
    aggregate.write_reports()


def _get_budget_columns(candidate: Candidate, cache: EvaluationCache) -> Row:
    columns: Row = {"tolerance": cache.budget}
    for evaluated in (candidate, with_fresh_inputs(candidate)):
        if (
            is_timed(cache.rows[candidate])
            and evaluated in cache.rows
            and (reason := cache.get_rejection_reason(evaluated))
        ):
            return columns | {"status": "wrong", "message": reason}
    return columns
