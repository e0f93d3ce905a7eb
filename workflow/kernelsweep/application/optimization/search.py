"""Validates a choice on the whole program, and widens it until it is within the budget."""

import math
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelsweep.application.optimization.choice import Change, Choice, ProgramModel
from kernelsweep.application.optimization.result import Trial
from kernelsweep.application.optimization.validation import ProgramValidator, Verdict
from kernelsweep.application.optimization.widening import select_passing_items
from kernelsweep.application.substitution import SUBSTITUTED, describe_outcome
from kernelsweep.application.table import Substitute, write_table
from kernelsweep.core.errors import VariantError
from kernelsweep.tuning.candidates import Candidate
from kernelsweep.tuning.value_sensitivity import TunableValues, measure_sensitivity

MAX_VALIDATION_RUNS = 16
MAX_SENSITIVITY_S = 20.0
"""A kernel's values are measured one at a time only if that is estimated to take no longer."""
_RUNS_PER_VARIANT, _BUILD_S = 12, 0.5


@dataclass(frozen=True)
class ValidatedChoice:
    choice: Choice
    candidates: Mapping[str, Candidate]
    substitutes: Sequence[Substitute]
    table_directory: Path
    verdict: Verdict


@dataclass
class ValidationSearch:
    model: ProgramModel
    validator: ProgramValidator
    work_directory: Path
    on_progress: Callable[[str], None]
    max_time_s: float
    """Once validation runs have taken this long and one has passed, no further one starts."""
    trials: list[Trial] = field(default_factory=list)
    has_reached_limit: bool = False
    _results: dict[frozenset[tuple[str, Candidate]], ValidatedChoice | None] = field(default_factory=dict)
    _elapsed_s: float = 0.0

    def find_passing_choice(self, proposal: Choice, remaining_count: int) -> ValidatedChoice | None:
        """Return `proposal`, or a large part of it, after a run within the budget; or None.

        `remaining_count` includes this proposal. One run is reserved for each of the later ones.
        """
        if len(self.trials) >= MAX_VALIDATION_RUNS:
            return None
        first = self.validate_choice(proposal)
        if self.is_passing(first):
            return first
        latest: ValidatedChoice | None = None

        def check_changes(changes: frozenset[Change]) -> bool | None:
            nonlocal latest
            if not self.has_budget(remaining_count - 1):
                return None
            choice = proposal.with_changes(changes)
            if self.is_passing(result := self.validate_choice(choice)):
                latest = result
                return True
            return self._has_no_effect(choice)

        select_passing_items(
            self._group_changes(proposal, first.verdict if first else None),
            check_changes,
            lambda changes: self._split_changes(proposal, changes),
        )
        return latest

    def has_budget(self, reserved_count: int = 0) -> bool:
        is_late = self._elapsed_s > self.max_time_s and any(trial.has_passed for trial in self.trials)
        is_exhausted = is_late or len(self.trials) + reserved_count >= MAX_VALIDATION_RUNS
        self.has_reached_limit |= is_exhausted
        return not is_exhausted

    def is_passing(self, result: ValidatedChoice | None) -> bool:
        return result is not None and result.verdict.error <= self.validator.max_error

    def _has_no_effect(self, choice: Choice) -> bool:
        try:
            return not self.model.create_candidates(choice)
        except VariantError:
            return False

    def validate_choice(self, choice: Choice) -> ValidatedChoice | None:
        """Run the program with `choice`, unless that was done. Return None if it gives no table."""
        try:
            candidates = self.model.create_candidates(choice)
            substitutes = [
                self.model.kernels[name].create_substitute(item) for name, item in candidates.items()
            ]
        except VariantError:
            return None
        if (key := frozenset(candidates.items())) not in self._results:
            self._results[key] = self._run_trial(choice, candidates, substitutes) if candidates else None
        result = self._results[key]
        return result and replace(result, choice=choice)

    def _run_trial(
        self, choice: Choice, candidates: Mapping[str, Candidate], substitutes: Sequence[Substitute]
    ) -> ValidatedChoice:
        self.on_progress(f"validating, run {len(self.trials) + 1}")
        started = time.monotonic()
        directory = self.work_directory / f"table-{len(self.trials)}"
        write_table(directory, substitutes, self.model.capture.kernels)
        verdict = self.validator.validate_table(directory)
        outcomes = verdict.summary.outcomes
        # A substitute that never ran was not validated, and might run on another input.
        for name in (
            name for name in candidates if SUBSTITUTED not in outcomes[name] and not verdict.failure
        ):
            reason = describe_outcome(min(outcomes[name])) if outcomes[name] else "it was never launched"
            verdict = replace(verdict, error=math.inf, failure=f"{name} was not substituted: {reason}")
        result = ValidatedChoice(choice, candidates, substitutes, directory, verdict)
        if not self.is_passing(result):
            shutil.rmtree(directory)
        self._elapsed_s += time.monotonic() - started
        self.trials.append(
            Trial(
                {name: candidate.precision.name for name, candidate in candidates.items()},
                sorted(map(self.model.describe_class, self.model.list_narrow_classes(candidates))),
                verdict.error,
                self.is_passing(result),
                verdict.failure or None,
                self.validator.describe_worst_read(verdict.read_errors) or None,
                f"{self.validator.runner.run_count:02}-substituted",
            )
        )
        return result

    def _group_changes(self, proposal: Choice, verdict: Verdict | None) -> list[list[Change]]:
        """Return each buffer class, and each kernel's changes by kind, the least likely to fail first.

        Rounding errors grow as the square root of the number of launches that add them. A buffer that
        overflowed or was read back over the budget is suspect, and so are the kernels that write it.
        """
        model, reference = self.model, self.validator.reference.summary
        suspect_keys = set(verdict.summary.overflows if verdict else ()).union(
            *(
                keys
                for bound, keys in reference.bindings.items()
                if verdict and verdict.read_errors.get(bound.allocation, 0.0) > self.validator.max_error
            )
        )
        suspect_classes = {model.class_indices.get(key) for key in suspect_keys}

        def compute_suspicion(change: Change) -> float:
            writes = [
                (kernel.captured.launch_count, model.class_indices.get((name, index)))
                for name, kernel in model.kernels.items()
                for index in kernel.written_indices
                if name == change.kernel
                or (change.kind == "buffer" and model.class_indices.get((name, index)) == change.number)
            ]
            weight = {"buffer": 2.0, "accumulator": 8.0, "flags": 0.25}.get(change.kind, 1.0)
            is_suspect = any(class_index in suspect_classes for _, class_index in writes)
            return weight * math.sqrt(sum(count for count, _ in writes)) * (4 if is_suspect else 1)

        groups = defaultdict(list)
        for change in sorted(proposal.changes):
            kind = "arithmetic" if change.kind in ("value", "packing") else change.kind
            groups[kind, change.kernel or change.number].append(change)
        return sorted(groups.values(), key=lambda group: compute_suspicion(group[0]))

    def _split_changes(self, proposal: Choice, changes: Sequence[Change]) -> list[list[Change]]:
        """Return one kernel's `changes` singly, the values last and by their error in a sample."""
        values = [change for change in changes if change.kind == "value"]
        errors = self._measure_value_errors(proposal, values) if len(values) > 1 else {}
        values.sort(key=lambda change: errors.get(change.name, 0.0))
        return [[change] for change in (*(change for change in changes if change.kind != "value"), *values)]

    def _measure_value_errors(self, proposal: Choice, values: Sequence[Change]) -> Mapping[str, float]:
        """Return each value's squared error, or nothing if that would take too long."""
        kernel = self.model.kernels[values[0].kernel]
        summaries = (result.verdict.summary for result in self._results.values() if result)
        time_s = max((summary.kernel_times_s[kernel.name] for summary in summaries), default=math.inf)
        variant_s = _RUNS_PER_VARIANT * time_s / kernel.captured.launch_count + _BUILD_S
        if (len(values) + 2) * variant_s > MAX_SENSITIVITY_S or not self.has_budget():
            return {}
        start = self.model.create_candidates(proposal.with_changes(values)).get(kernel.name)
        if not (start and start.precision.planned):
            return {}
        self.on_progress(f"measuring the sensitivity of {kernel.name}")
        tunable = TunableValues(tuple(change.name for change in values), frozenset())
        return measure_sensitivity(kernel.cache, start, tunable).squared_errors
