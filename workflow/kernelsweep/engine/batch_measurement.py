"""Checks and times the variants of a prepared batch, and diagnoses those that narrowing made `wrong`."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import VariantError
from kernelsweep.core.row import Row, require_value
from kernelsweep.engine.batch import Batch
from kernelsweep.engine.futures import get_outcome
from kernelsweep.engine.narrowing_diagnosis import NarrowingFailure, ValueNames, diagnose_failures
from kernelsweep.execution import variant_compilation, worker
from kernelsweep.execution.program import CompiledVariant, MeasurementTask
from kernelsweep.execution.static_metrics import get_failure_columns
from kernelsweep.execution.variant_compilation import PreparedVariant
from kernelsweep.study.case import Case, Variant


def measure_batch(batch: Batch) -> Generator[tuple[str, Row]]:
    """Yield the id and the columns of each variant of a prepared `batch`, as soon as they are known.

    The device is locked while the generator is suspended, so close it if it is not exhausted.
    """
    runnable_ids = []
    for variant_id, prepared in batch.prepared.items():
        reference = batch.references.get(batch.variants[variant_id].case.key)
        if not prepared.program:
            yield variant_id, batch.merge_columns(variant_id, {})
        elif not batch.executor.can_execute:
            yield variant_id, batch.merge_columns(variant_id, {"status": "compiled"})
        elif isinstance(reference, VariantError):
            yield variant_id, batch.merge_columns(variant_id, get_failure_columns(reference))
        else:
            runnable_ids.append(variant_id)
    if runnable_ids:
        yield from _run_tasks(batch, dict(_create_tasks(batch, runnable_ids)))


def _run_tasks(batch: Batch, tasks: Mapping[str, MeasurementTask]) -> Iterator[tuple[str, Row]]:
    executor, calls = batch.executor, [(task,) for task in tasks.values()]
    wrong_tasks: dict[str, MeasurementTask] = {}
    wrong_columns: dict[str, Row] = {}
    checked_cases: set[str] = set()
    executor.measure_peaks()
    with closing(executor.iterate_calls(worker.measure_variant, calls, batch.timeout)) as results:
        for key, (task,), result in zip(tasks, calls, results, strict=True):
            if isinstance(result, VariantError):
                # The remaining calls may go to a new worker, which must not run a failed original again.
                calls[:] = [
                    (replace(other, original=None) if other.original is task else other,)
                    for (other,) in calls
                ]
            else:
                checked_cases.add(task.program.case.key)
            if key not in batch.variants:
                continue
            prepared = batch.prepared[key]
            columns: Row = {
                "reference": _describe_reference(task),
                **executor.get_peak_columns(prepared.columns["arithmetic"]),
                **(get_failure_columns(result) if isinstance(result, VariantError) else result.columns),
            }
            if isinstance(result, VariantError) and task.program.case.key not in checked_cases:
                # The cause may be a file that a Python function read; that list is lost with the worker.
                has_failed = result.status in ("crashed", "timeout")
                columns["transient"] = result.transient or (has_failed and _calls_python(task.program.case))
            is_original_correct = not isinstance(result, VariantError) and result.is_original_correct
            if columns["status"] == "wrong" and is_original_correct and prepared.narrowed:
                wrong_tasks[key], wrong_columns[key] = task, columns
            else:
                yield key, batch.merge_columns(key, columns)
    causes = _diagnose_narrowing(batch, wrong_tasks)
    for key, columns in wrong_columns.items():
        message = "; ".join(filter(None, (columns["message"], causes.get(key))))
        yield key, batch.merge_columns(key, columns | {"message": message})


def _calls_python(case: Case) -> bool:
    return bool(case.verify) or any(uses.files for uses in case.reference_dependencies.values())


def _create_tasks(batch: Batch, variant_ids: Iterable[str]) -> Iterator[tuple[str, MeasurementTask]]:
    """Yield each case's original, then its other variants. An unlisted original is checked but not timed."""

    def add_output_directory(key: str, task: MeasurementTask) -> MeasurementTask:
        if batch.output_directory and key in batch.variants and batch.variants[key].settings.save_outputs:
            return replace(task, output_directory=batch.output_directory / "outputs" / key)
        return task

    for case_key, case_ids in group_by(variant_ids, lambda key: batch.variants[key].case.key).items():
        reference, original_key = batch.references.get(case_key), batch.original_keys[case_key]
        assert not isinstance(reference, VariantError)
        original, prepared = None, batch.get_original(case_key)
        if prepared.program:
            original = _create_task(batch.variants[case_ids[0]], prepared, reference, None)
            original = replace(original, timed=original_key in batch.variants)
            original = add_output_directory(original_key, original)
            yield original_key, original
        for key in case_ids:
            if key != original_key:
                task = _create_task(batch.variants[key], batch.prepared[key], reference, original)
                yield key, add_output_directory(key, task)


def _create_task(
    variant: Variant,
    prepared: PreparedVariant,
    reference: CompiledVariant | None,
    original: MeasurementTask | None,
) -> MeasurementTask:
    assert prepared.program
    tolerance, settings = require_value(prepared.columns["tolerance"]), variant.settings
    # One invalid element hardly changes a large output's rel_error. In 16 bits, outliers are expected.
    is_strict = (
        tolerance <= FLOAT_TYPES["float32"].tolerance and tolerance not in variant.case.tolerance.values()
    )
    element_tolerance = math.sqrt(tolerance) if is_strict else None
    is_cold = settings.cache == "cold"
    return MeasurementTask(
        prepared.program, reference, original, tolerance, element_tolerance, is_cold, settings.timeout
    )


def _describe_reference(task: MeasurementTask) -> str:
    parts = [f"{name} = {text}" for name, text in task.program.case.reference.items()]
    if task.reference:
        is_promoted = task.reference.precision == "fp64" and task.tolerance
        parts.append("the kernel in fp64" if is_promoted else "the kernel as written")
    if verify := task.program.case.verify:
        parts.append(f"compared by {verify}")
    return "; ".join(parts)


def _diagnose_narrowing(batch: Batch, tasks: Mapping[str, MeasurementTask]) -> dict[str, str]:
    failures = {}
    for variant_id in tasks:
        variant, narrowed = batch.variants[variant_id], batch.prepared[variant_id].narrowed
        conversion_key = variant.case.sources.key, variant.precision.name, narrowed
        failures[variant_id] = NarrowingFailure(narrowed, conversion_key)
    return diagnose_failures(failures, partial(_check_pinned, batch, tasks))


def _check_pinned(
    batch: Batch, tasks: Mapping[str, MeasurementTask], pins: Mapping[str, ValueNames]
) -> dict[str, bool]:
    """Return whether each variant of `pins` passes its check with those values kept wide."""
    variants = {
        key: replace(batch.variants[key], precision=batch.variants[key].precision.with_options(pins=names))
        for key, names in pins.items()
    }
    futures = batch.submit_compilations(
        variant_compilation.prepare_variant,
        variants,
        lambda key: (batch.executor.get_observed_ranges(variants[key]), None),
    )
    calls = {
        key: (replace(tasks[key], program=prepared.program, timed=False, output_directory=None),)
        for key, future in futures.items()
        if isinstance(prepared := get_outcome(future), PreparedVariant) and prepared.program
    }
    results = batch.executor.run_calls(worker.measure_variant, list(calls.values()), batch.timeout)
    return dict.fromkeys(pins, False) | {
        key: not isinstance(result, VariantError) and result.columns["status"] != "wrong"
        for key, result in zip(calls, results, strict=True)
    }
