"""Derive the status (`ok`, `wrong` or `unverified`) and its message from the measured errors."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kernelsweep.core.row import Row
from kernelsweep.execution.field_errors import FieldErrors, FieldKey
from kernelsweep.execution.output_comparison import BufferIntegrity
from kernelsweep.execution.program import MeasurementTask

NOISE_FACTOR = 3
"""An error of up to this multiple of the original's own noise is not attributed to the variant."""
_ORIGINAL_ERROR_HINT = (
    "; the kernel as written is that far from itself in fp64, so set `tolerance` if that is expected"
)
_UNVERIFIED_MESSAGE = (
    "the kernel is its own reference and its outputs are all zero or unchanged, so the check could not have "
    "failed; give inputs that exercise the kernel, or a `reference`"
)


@dataclass(frozen=True)
class OutputComparison:
    """The result of one run against the references."""

    integrity: Mapping[str, BufferIntegrity]
    fields: Mapping[FieldKey, FieldErrors]
    verify_error: float | None = None

    @property
    def error(self) -> float:
        if self.verify_error is not None:
            return self.verify_error
        return max(result.primary_error for result in self.fields.values())


@dataclass
class OriginalResult:
    """What the runs of the kernel as written imply for all variants of its case."""

    task: MeasurementTask
    comparison: OutputComparison
    repeat: OutputComparison | None = None
    """One run against another, if they differed."""
    repeat_error: float | None = None
    """None if the kernel is too slow to run twice within the timeout."""
    faults: list[str] = field(default_factory=list)

    @property
    def is_repeatable(self) -> bool:
        return (self.repeat_error or 0.0) <= self.task.tolerance

    @property
    def is_vacuous(self) -> bool:
        """The kernel is its own reference, and leaves every checked buffer zero or unchanged."""
        return not any(
            result.has_stated_reference
            or (
                result.errors.max_reference
                and (self.comparison.integrity[name].body_changed or not result.slot.argument.contents)
            )
            for (name, _), result in self.comparison.fields.items()
        )


class ToleranceCheck:
    """Applies the tolerance of `task` to `comparison`. Errors within the original's noise do not count."""

    def __init__(self, task: MeasurementTask, comparison: OutputComparison, original: OriginalResult) -> None:
        self.comparison, self.original = comparison, original
        self.is_original = task is original.task
        self.is_original_precision = task.program.precision == "original"
        self.inherits_tolerance = bool(original.faults) and task.tolerance > original.task.tolerance
        limits = original.task if self.inherits_tolerance else task
        self.tolerance, self.element_tolerance = limits.tolerance, limits.element_tolerance
        # The order of atomic additions changes an fp32 sum by more than an fp64 variant's tolerance.
        self.has_noise = self.tolerance >= original.task.tolerance or not original.is_repeatable
        self.checked_error = (original.repeat_error or 0.0) if self.has_noise else 0.0
        self.faults = [*_describe_overruns(comparison.integrity), *self._find_faults()]

    def get_columns(self) -> Row:
        results = self.comparison.fields.values()
        errors = [result.errors for result in results]
        update_errors = (result.errors.update_error for result in results)
        columns: Row = {
            "status": "wrong" if self.faults else "unverified" if self.original.is_vacuous else "ok",
            "message": self._describe_outcome(),
            "rel_error": max(field_errors.rel_error for field_errors in errors),
            "update_error": max((error for error in update_errors if error is not None), default=None),
            "mismatch_fraction": max(
                (result.mismatch_fraction for result in results if result.is_label), default=None
            ),
            "repeat_error": self.original.repeat_error,
            "checked_error": self.checked_error,
            "max_abs_error": max(field_errors.max_abs_error for field_errors in errors),
            "max_ulp": max(field_errors.max_ulp for field_errors in errors),
            "ulp_histogram": [
                sum(counts)
                for counts in zip(*(field_errors.histogram for field_errors in errors), strict=True)
            ],
            "tolerance": self.tolerance,
        }
        if self.comparison.verify_error is not None:
            columns["rel_error"] = self.comparison.verify_error
        if any(result.errors.both_nan and not result.has_stated_reference for result in results):
            columns["rel_error"] = columns["max_abs_error"] = columns["max_ulp"] = math.inf
        return columns

    def _describe_outcome(self) -> str | None:
        if not self.faults:
            return _UNVERIFIED_MESSAGE if self.original.is_vacuous else None
        inherited = self.inherits_tolerance and self.original.is_repeatable
        return "; ".join(["the original is wrong, so its tolerance applies"] * inherited + self.faults)

    def _find_faults(self) -> Iterator[str]:
        if not self.original.is_repeatable and self.checked_error > self.tolerance:
            yield (
                f"not repeatable: two runs of the kernel as written differ by {self.checked_error:.3g} "
                f"(repeat_error), which is over the tolerance {self.tolerance:g}; look for a race or a read "
                "outside a buffer, or give `verify` a check that is statistical or independent of order"
            )
        verify_error = self.comparison.verify_error
        for key, result in self.comparison.fields.items():
            if fault := _describe_invalid_values(result):
                self.checked_error = math.inf
            elif verify_error is None:
                fault = self._check_accuracy(key, result)
            if fault:
                hint = (
                    "" if result.slot.argument.output else "; if it is a temporary, give it `scratch: true`"
                )
                yield f"{result.description}: {fault}{hint}"
        if verify_error is not None and self._exceeds_tolerance(verify_error, self._get_repeat_floor()):
            yield f"`verify` returned {verify_error:.3g}, which is over the tolerance {self.tolerance:g}"

    def _check_accuracy(self, key: FieldKey, result: FieldErrors) -> str | None:
        errors, repeat_floor = result.errors, self._get_repeat_floor(key)
        primary_exceeded = self._exceeds_tolerance(result.primary_error, repeat_floor)
        update_exceeded = self._exceeds_tolerance(errors.update_error, self._get_update_floor(key, result))
        if primary_exceeded and result.is_label:
            return (
                f"{errors.mismatch_count:,} of {errors.value_count:,} values differ (mismatch_fraction "
                f"{result.mismatch_fraction:.3g}, rel_error {errors.rel_error:.3g}), which is over the "
                f"tolerance {self.tolerance:g}"
            )
        if primary_exceeded:
            fault = f"rel_error {errors.rel_error:.3g} is over the tolerance {self.tolerance:g}"
        elif update_exceeded and result.update:
            fault = (
                f"update_error {errors.update_error:.3g} is over the tolerance {self.tolerance:g}: that is "
                f"the error of its change from input '{result.update.input_name}', a change of "
                f"{result.update.relative_size:.2g} times its norm"
            )
        elif self._has_outlier(key, result):
            return (
                f"one value is off by {errors.max_abs_error:.3g}, where the largest is "
                f"{errors.max_reference:.3g}; set `tolerance` if a few outliers are expected"
            )
        else:
            return None
        if self.is_original_precision and not result.has_stated_reference and self.original.is_repeatable:
            fault += _ORIGINAL_ERROR_HINT
        return fault

    def _exceeds_tolerance(self, error: float | None, floor: float) -> bool:
        """Count `error` towards `checked_error` unless it is within `floor`, and test it."""
        if error is None or (error <= floor and math.isfinite(error)):
            return False
        self.checked_error = max(self.checked_error, error)
        return error > self.tolerance

    def _get_repeat_result(self, key: FieldKey) -> FieldErrors | None:
        return self.original.repeat.fields.get(key) if self.original.repeat and self.has_noise else None

    def _get_repeat_floor(self, key: FieldKey | None = None) -> float:
        if key is None:
            return NOISE_FACTOR * (self.original.repeat_error or 0.0) * self.has_noise
        repeat = self._get_repeat_result(key)
        return NOISE_FACTOR * repeat.primary_error if repeat else 0.0

    def _get_update_floor(self, key: FieldKey, result: FieldErrors) -> float:
        """Return the `update_error` that rounding in the original's type explains, which is not a fault."""
        if not (update := result.update):
            return 0.0
        # One rounding is below 1 ulp, and a loop accumulates up to a few hundred.
        floor = max(16 * update.rounding_error, min(256 * update.rounding_error, 0.01))
        if not self.is_original:
            original_error = self.original.comparison.fields[key].errors.update_error or 0.0
            floor = NOISE_FACTOR * original_error if original_error <= floor else 0.0
        return max(floor, self._get_repeat_floor(key) / update.relative_size)

    def _has_outlier(self, key: FieldKey, result: FieldErrors) -> bool:
        if not self.element_tolerance or result.is_label:
            return False
        repeat = self._get_repeat_result(key)
        floor = NOISE_FACTOR * repeat.errors.max_abs_error if repeat else 0.0
        return result.errors.max_abs_error > max(floor, self.element_tolerance * result.errors.max_reference)


def _describe_overruns(integrity: Mapping[str, BufferIntegrity]) -> Iterator[str]:
    for name, result in integrity.items():
        if result.front_changed:
            yield f"wrote before the start of buffer '{name}'"
        if result.back_changed:
            yield f"wrote past the end of buffer '{name}'; check its shape and the kernel's bounds test"


def _describe_invalid_values(result: FieldErrors) -> str | None:
    errors = result.errors
    total = f"of {errors.value_count:,} values"
    if errors.unwritten:
        return (
            f"{errors.unwritten:,} {total} were not written, or were read before being written; "
            "if that is meant, give it contents, such as `constant: 0`"
        )
    if errors.not_finite:
        return f"{errors.not_finite:,} {total} are NaN or infinite where the reference differs"
    if errors.both_nan and not result.has_stated_reference:
        return (
            f"{errors.both_nan:,} {total} are NaN, in the reference run too; "
            "check the inputs' ranges, or give a `reference` if NaN is meant"
        )
    return None
