"""Assembles the `OptimizationResult` from the winner and its timed runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from kernelsweep.analysis.speedup import classify_ratio
from kernelsweep.application.optimization.choice import TypeFamily
from kernelsweep.application.optimization.output import describe_host_changes
from kernelsweep.application.optimization.result import (
    BufferResult,
    KernelResult,
    OptimizationResult,
    TimeComparison,
)
from kernelsweep.application.optimization.run_summary import ParameterKey, RunSummary
from kernelsweep.application.optimization.search import ValidatedChoice, ValidationSearch
from kernelsweep.application.optimization.settings import OptimizationSettings
from kernelsweep.application.optimization.timing import Metric, PairedRuns, get_device_time, get_wall_time
from kernelsweep.application.optimization.tunable_kernel import list_float_fields
from kernelsweep.application.substitution import SUBSTITUTED, describe_outcome
from kernelsweep.core.device import Device
from kernelsweep.core.dtypes import get_short_name
from kernelsweep.core.signature import Layout

HOST_BOUND_SHARE = 0.5
"""A program is bound by its host if its device time is a smaller share of its wall time."""


@dataclass
class ResultBuilder:
    search: ValidationSearch
    settings: OptimizationSettings
    device: Device
    winner: ValidatedChoice | None
    pairs: PairedRuns
    reasons: Mapping[str, str]
    """By a kernel's name: why it was not tuned."""
    families: Sequence[TypeFamily]
    """The types that were considered. Without a winner, the first one explains what stays wide."""

    def __post_init__(self) -> None:
        self.model, self.validator = self.search.model, self.search.validator
        self.before: Sequence[RunSummary] = self.pairs.originals or self.validator.runner.original_runs
        self.after: Sequence[RunSummary] = self.pairs.substituted or self.before
        self.substitutes = {item.kernel.name: item for item in self.winner.substitutes} if self.winner else {}

    def build_result(self, directory: Path, notes: Sequence[str]) -> OptimizationResult:
        capture = self.model.capture
        device_time = self._compare_times(get_device_time, self.device.kind)
        # Wall time has the host's noise.
        wall_time = self._compare_times(get_wall_time, "cpu")
        conversion_time_s = median(summary.conversion_time_s for summary in self.after)
        return OptimizationResult(
            directory=directory,
            command=capture.command,
            device=capture.device_name,
            device_kind=self.device.kind,
            objective=self.settings.objective.name,
            max_error=self.settings.max_error,
            error=self.winner.verdict.error if self.winner else 0.0,
            repeat_error=self.validator.repeat_error,
            verify=self.settings.verify,
            device_time=device_time,
            conversion_time_s=conversion_time_s,
            wall_time=wall_time,
            pair_count=len(self.pairs.originals),
            run_count=self.validator.runner.run_count + 1,
            kernels=list(self._describe_kernels(conversion_time_s)),
            buffers=[self._describe_class(index) for index in sorted(self.model.float_parameters)],
            trials=self.search.trials,
            host_changes=list(
                dict.fromkeys(
                    line for item in self.substitutes.values() for line in describe_host_changes(item)
                )
            ),
            notes=[
                *self._generate_notes(device_time, wall_time),
                *notes,
                *self.validator.notes,
                *capture.notes,
            ],
        )

    def _compare_times(self, get_time: Metric, device_kind: str) -> TimeComparison:
        before_s, after_s = (median(map(get_time, runs)) for runs in (self.before, self.after))
        if not self.winner:
            return TimeComparison(before_s, after_s)
        ratio = self.pairs.compute_speedup(get_time)
        return TimeComparison(before_s, after_s, *ratio, verdict=classify_ratio(ratio, device_kind))

    def _describe_kernels(self, conversion_time_s: float) -> Iterator[KernelResult]:
        launch_counts = self.before[0].launch_counts
        before, after = (
            {name: median(summary.kernel_times_s[name] for summary in runs) for name in launch_counts}
            for runs in (self.before, self.after)
        )
        for name in sorted(before, key=before.__getitem__, reverse=True):
            result = KernelResult(
                name,
                launch_counts[name],
                before[name],
                after[name],
                before[name] / (sum(before.values()) or 1.0),
                after[name] / (sum(after.values()) + conversion_time_s or 1.0),
            )
            if not (substitute := self.substitutes.get(name)):
                reason = self.reasons.get(name) or self._explain_original(name)
                yield replace(result, reason=reason, is_captured=name in self.model.kernels)
                continue
            conversion = substitute.conversion
            yield replace(
                result,
                precision=substitute.request.precision.name,
                flags=substitute.flags.name,
                pack=conversion.pack,
                is_substituted=True,
                substituted_launch_count=self.after[0].substituted_counts[name],
                narrowed_fraction=conversion.narrowed_fraction,
                wide_values=list(dict.fromkeys(item.name for item in conversion.plan if not item.narrowed)),
            )

    def _explain_original(self, name: str) -> str:
        trials = [trial for trial in self.search.trials if name in trial.precisions]
        if trials and not any(trial.has_passed for trial in trials):
            return "every run with a substitute for it failed validation"
        if self.settings.objective.requires_speedup:
            return "no variant within the budget is faster, conversions included"
        return "none of its values can be narrowed"

    def _describe_class(self, class_index: int) -> BufferResult:
        model, keys = self.model, self.model.float_parameters[class_index]
        name, index = min(keys, key=lambda key: key[0] not in self.substitutes)
        before = model.kernels[name].signature.parameters[index].layout
        after = (
            self.substitutes[name].signatures[1].parameters[index].layout
            if name in self.substitutes
            else before
        )
        read_errors = self.winner.verdict.read_errors if self.winner else {}
        errors = [
            read_errors[bound.allocation]
            for bound, bound_keys in self.validator.reference.summary.bindings.items()
            if bound.allocation in read_errors and bound_keys.intersection(keys)
        ]
        return BufferResult(
            model.describe_class(class_index),
            [f"{name}.{model.kernels[name].signature.parameters[index].name}" for name, index in keys],
            _format_types(before),
            _format_types(after),
            max(errors, default=None),
            self._explain_wide_class(class_index) if before == after else None,
        )

    def _explain_wide_class(self, class_index: int) -> str:
        model, keys = self.model, self.model.float_parameters[class_index]
        family = self.winner.choice.family if self.winner else self.families[0]
        if not any(name in family.plans for name, _ in keys):
            return "none of its kernels is converted"
        if cause := model.find_obstacle(class_index, family) or self._find_pin_reason(keys, family):
            return cause
        trials = [
            trial for trial in self.search.trials if model.describe_class(class_index) in trial.narrow_buffers
        ]
        if trials and not any(trial.has_passed for trial in trials):
            return "it was widened to meet the budget"
        if self.settings.objective.requires_speedup:
            return "narrowing it gains no time, conversions included"
        if all(name in self.reasons for name, _ in keys):
            return "only minor kernels take it"
        return "it must have the type of a value that stays wide"

    def _find_pin_reason(self, keys: Sequence[ParameterKey], family: TypeFamily) -> str:
        for name, index in keys:
            paths = frozenset[str]().union(*self.model.kernels[name].field_paths[index])
            for path, reason in family.plans[name].pins.items() if name in family.plans else ():
                if path in paths:
                    return f"{path} {reason}"
        return ""

    def _generate_notes(self, device_time: TimeComparison, wall_time: TimeComparison) -> Iterator[str]:
        if (share := device_time.before_s / wall_time.before_s) < HOST_BOUND_SHARE:
            yield (
                f"The program is bound by its host: kernels take {share:.1%} of its wall time, so no choice "
                f"can make it more than {1 / (1 - share):.2f}× as fast."
            )
        if self.winner and wall_time.verdict == "slower" and self.settings.objective.requires_speedup:
            yield "The wall time is longer: each run builds the substitutes, and waits for each conversion."
        if self.device.kind == "cpu":
            advice = (
                "; `--objective narrowest` previews a GPU's error" * self.settings.objective.requires_speedup
            )
            yield f"On a CPU, 16-bit times are no guide to a GPU, although the errors are{advice}."
        for name in self.substitutes:
            for outcome in sorted(self.after[0].outcomes[name] - {SUBSTITUTED}):
                yield f"{name} ran as the original in some launches: {describe_outcome(outcome)}."
        if self.search.has_reached_limit:
            yield "Widening reached its limit on runs or time, so a narrower choice may exist."


def _format_types(layout: Layout) -> str:
    return ", ".join(dict.fromkeys(get_short_name(member.scalar) for member in list_float_fields(layout)))
