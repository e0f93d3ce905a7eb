"""One run of `optimize`: capture, propose, validate, time and publish."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from kernelsweep.analysis.speedup import Ratio, classify_ratio, get_margin
from kernelsweep.application.capture import ShimNotLoadedError, capture_program
from kernelsweep.application.captured import Capture
from kernelsweep.application.optimization import output, proposals
from kernelsweep.application.optimization.choice import Choice, ProgramModel, TypeFamily
from kernelsweep.application.optimization.read_comparison import BufferType, BufferTypes
from kernelsweep.application.optimization.result import OptimizationResult
from kernelsweep.application.optimization.result_builder import ResultBuilder
from kernelsweep.application.optimization.runner import (
    ProgramRunner,
    describe_exit,
    open_logs,
    open_standard_input,
)
from kernelsweep.application.optimization.search import ValidatedChoice, ValidationSearch
from kernelsweep.application.optimization.settings import OptimizationSettings
from kernelsweep.application.optimization.timing import PairedRuns, get_device_time, time_table
from kernelsweep.application.optimization.tunable_kernel import TunableKernel
from kernelsweep.application.optimization.validation import ProgramValidator
from kernelsweep.application.table import write_table
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.errors import InputError, KernelsweepError, VariantError, suggest_name
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine.scheduler import Engine
from kernelsweep.tuning.candidates import Candidate

MIN_SHARE = 0.02
"""A kernel with less of the device time is converted only as far as its buffers require."""
MIN_COVERED_SHARE = 0.9
"""Smaller kernels are tuned too, until this share of the device time is covered."""
PHASE_TIME_FACTOR, MIN_PHASE_TIME_S = 25, 50.0
"""Tuning and widening each stop after this multiple of the program's wall time, or this minimum."""
MAX_TIMED_CHOICES = 3
MIN_RANGE_GAIN = 1.05
"""A second 16-bit type is tried only if its range allows this multiple of the first one's narrowing."""


def optimize_program(
    command: Sequence[str],
    output_directory: Path,
    settings: OptimizationSettings,
    on_progress: Callable[[str], None] = lambda message: None,
) -> OptimizationResult:
    directory = output_directory.absolute()
    with output.open_output_directory(directory) as work_directory, closing(Engine()) as engine:
        on_progress("capturing")
        capture = _capture_command(command, directory)
        runner = ProgramRunner(capture, work_directory, directory / output.LOG_DIRECTORY)
        on_progress("running the original")
        validator = ProgramValidator(runner, settings.max_error, settings.verify)
        optimizer = _Optimizer(capture, settings, engine, validator, work_directory, on_progress)
        validator.check_reference(optimizer.find_buffer_types())
        winner, pairs = optimizer.select_winner()
        if optimizer.search.trials and not any(trial.has_passed for trial in optimizer.search.trials):
            # With a seed from the clock, the first two runs can agree by chance.
            validator.check_repeatability()
        if runner.has_substituted_last:
            runner.run_once(None)
        result = ResultBuilder(
            optimizer.search, settings, optimizer.device, winner, pairs, optimizer.reasons, optimizer.families
        ).build_result(output_directory, list(optimizer.notes))
        table_directory = winner.table_directory if winner else work_directory / "empty-table"
        if not winner:
            write_table(table_directory, [])
        output.publish_result(directory, result, winner.substitutes if winner else (), table_directory)
        return result


def _capture_command(command: Sequence[str], directory: Path) -> Capture:
    log_directory = directory / output.LOG_DIRECTORY / "00-capture"
    with open_standard_input() as stdin, open_logs(log_directory) as (stdout, stderr):
        try:
            capture = capture_program(
                command, directory / output.CAPTURE_DIRECTORY, stdin=stdin, stdout=stdout, stderr=stderr
            )
        except ShimNotLoadedError as error:
            raise KernelsweepError(f"{error}. Its output is in {log_directory}") from None
    if capture.return_code:
        raise KernelsweepError(
            f"{command[0]} {describe_exit(capture.return_code)}, and only a program that succeeds can be "
            f"optimized; its output is in {log_directory}"
        )
    if not capture.kernels:
        raise KernelsweepError(f"{command[0]} launched no kernel; its output is in {log_directory}")
    if not any(kernel.directories for kernel in capture.kernels):
        reasons = "; ".join(f"{kernel.name}: {kernel.skip_reason}" for kernel in capture.kernels[:3])
        raise KernelsweepError(f"no kernel could be captured. {reasons}")
    return capture


@dataclass
class _Optimizer:
    capture: Capture
    settings: OptimizationSettings
    engine: Engine
    validator: ProgramValidator
    work_directory: Path
    on_progress: Callable[[str], None]
    reasons: dict[str, str] = field(default_factory=dict)
    """By a kernel's name: why it was not tuned."""
    families: list[TypeFamily] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.device = next(
            item for item in resolve_devices([self.capture.device]) if item.language == "opencl"
        )
        kernels = {}
        for kernel in self.capture.kernels:
            if kernel.directories:
                kernels[kernel.name] = TunableKernel(
                    kernel, self.engine, self.device, self.work_directory / "tuning", self.settings.timeout
                )
            else:
                self.reasons[kernel.name] = f"it was not captured: {kernel.skip_reason}"
        self.model = ProgramModel(self.capture, kernels)
        self.reference = self.validator.reference.summary
        self.phase_time_s = max(PHASE_TIME_FACTOR * self.reference.run.wall_time_s, MIN_PHASE_TIME_S)
        self.search = ValidationSearch(
            self.model, self.validator, self.work_directory, self.on_progress, self.phase_time_s
        )
        known_names = {name for kernel in kernels.values() for name in kernel.value_names}
        for name in set(self.settings.keep) - known_names:
            raise InputError(
                f"--keep {name}: no kernel has that floating value; {suggest_name(name, known_names)}"
            )

    def find_buffer_types(self) -> BufferTypes:
        buffer_types = defaultdict(list)
        for bound, keys in self.reference.bindings.items():
            for name, index in sorted(keys):
                if kernel := self.model.kernels.get(name):
                    parameter = kernel.signature.parameters[index]
                    labels = kernel.get_label_fields(index, bound.allocation in self.reference.host_written)
                    buffer_type = BufferType(
                        f"{name}.{parameter.name}", parameter.layout, labels, index in kernel.written_indices
                    )
                    buffer_types[bound.allocation].append((bound, buffer_type))
        return buffer_types

    def select_winner(self) -> tuple[ValidatedChoice | None, PairedRuns]:
        major_names = self._select_major_kernels()
        self.on_progress("profiling ranges")
        families = self.families = self._create_families(major_names)
        if self.settings.objective.requires_speedup:
            return self._select_fastest(families, major_names)
        return self._select_narrowest(families, major_names)

    def _select_major_kernels(self) -> list[str]:
        times = self.reference.kernel_times_s
        total_s = sum(times.values()) or math.inf
        names, covered_share = [], 0.0
        for name in sorted(self.model.kernels, key=lambda name: -times[name]):
            if times[name] / total_s >= MIN_SHARE or covered_share < MIN_COVERED_SHARE:
                names.append(name)
                covered_share += times[name] / total_s
            else:
                self.reasons[name] = f"it takes under {MIN_SHARE:.0%} of the device time"
        return names

    def _create_families(self, major_names: Sequence[str]) -> list[TypeFamily]:
        """Return the types to try, omitting a 16-bit one whose range gains little over an earlier one's."""
        groups = [
            group
            for group in self.model.list_groups(self.model.float_parameters)
            if group.intersection(major_names)
        ]
        kernels = [
            kernel for name, kernel in self.model.kernels.items() if any(name in group for group in groups)
        ]
        families: list[TypeFamily] = []
        max_narrowness, failures = 0.0, dict[str, str]()
        for family_name, precisions in self.settings.group_precisions().items():
            is_narrow = PRECISIONS[family_name].is_narrow
            plans = {}
            for kernel in kernels:
                try:
                    floats = kernel.get_conversion(Candidate(0)).floats
                    if not floats:
                        self.reasons[kernel.name] = "it has no floating values"
                    elif is_narrow or "float64" in floats:
                        plans[kernel.name] = kernel.create_value_plan(family_name, self.settings.keep)
                except VariantError as error:
                    if error.transient:
                        raise
                    failures.setdefault(kernel.name, f"it cannot be converted to {family_name}: {error}")
            family = TypeFamily(family_name, precisions, plans)
            if is_narrow:
                narrowest = proposals.propose_narrowest(self.model, family, major_names)
                narrowness = proposals.compute_narrowness(self.model, narrowest)
                if families and narrowness <= MIN_RANGE_GAIN * max_narrowness:
                    continue
                max_narrowness = narrowness
            if plans or not families:
                families.append(family)
        self.reasons |= {
            name: reason
            for name, reason in failures.items()
            if not any(name in item.plans for item in families)
        }
        return families

    def _select_narrowest(
        self, families: Sequence[TypeFamily], major_names: Sequence[str]
    ) -> tuple[ValidatedChoice | None, PairedRuns]:
        def compute_narrowness(choice: Choice) -> float:
            return proposals.compute_narrowness(self.model, choice)

        choices = [proposals.propose_narrowest(self.model, family, major_names) for family in families]
        winner, best_narrowness = None, 0.0
        for index, choice in enumerate(sorted(choices, key=compute_narrowness, reverse=True)):
            if compute_narrowness(choice) <= best_narrowness:
                break
            validated = self.search.find_passing_choice(choice, remaining_count=len(choices) - index)
            if validated and (narrowness := compute_narrowness(validated.choice)) > best_narrowness:
                winner, best_narrowness = validated, narrowness
        pairs = self._time_choice(winner) if winner else PairedRuns()
        return (winner if pairs.originals else None), pairs

    def _select_fastest(
        self, families: Sequence[TypeFamily], major_names: Sequence[str]
    ) -> tuple[ValidatedChoice | None, PairedRuns]:
        deadline, timed_names = time.monotonic() + self.phase_time_s, []
        for name in major_names:
            if failure := self.model.kernels[name].select_timed_sample():
                self.reasons[name] = failure
            else:
                timed_names.append(name)
        tuning = proposals.TimeSearch(
            self.model,
            timed_names,
            self.settings.flags,
            self.reference,
            self.settings.max_error,
            deadline,
            self.on_progress,
        )
        choices = [proposal for family in families for proposal in tuning.propose_choices(family)]
        if tuning.has_reached_deadline:
            self.notes[
                f"Tuning stopped after {self.phase_time_s:.0f} s, before every variant was measured."
            ] = None
        return self._confirm_fastest(sorted(choices, key=lambda proposal: -proposal[0]))

    def _confirm_fastest(
        self, choices: Sequence[tuple[float, Choice]]
    ) -> tuple[ValidatedChoice | None, PairedRuns]:
        """Validate and time `choices`, while their predicted savings could beat the best confirmed one."""
        winner, best_pairs, min_speedup = None, PairedRuns(), get_margin(self.device.kind)
        speedups: dict[Path, Ratio] = {}
        for index, (saved_s, choice) in enumerate(choices):
            if len(speedups) >= MAX_TIMED_CHOICES or saved_s <= self.reference.device_time_s * (
                1 - 1 / min_speedup
            ):
                break
            validated = self.search.find_passing_choice(choice, remaining_count=len(choices) - index)
            while (
                validated and validated.table_directory not in speedups and len(speedups) < MAX_TIMED_CHOICES
            ):
                if not (pairs := self._time_choice(validated)).originals:
                    break
                speedup = speedups[validated.table_directory] = pairs.compute_speedup(get_device_time)
                if classify_ratio(speedup, self.device.kind) == "faster" and speedup.value > min_speedup:
                    winner, best_pairs, min_speedup = validated, pairs, speedup.value
                validated = self._remove_slower_groups(validated, pairs)
        if speedups and not winner:
            best = max(speedups.values())
            self.notes[
                f"The best choice within the budget was not confirmed faster: {best.value:.2f}× "
                f"({best.low:.2f}–{best.high:.2f}) in device time, conversions included."
            ] = None
        return winner, best_pairs

    def _time_choice(self, validated: ValidatedChoice) -> PairedRuns:
        self.on_progress("timing the program")
        requires_speedup = self.settings.objective.requires_speedup
        pairs = time_table(self.validator.runner, validated.table_directory, requires_speedup)
        if pairs.failure:
            self.notes[
                f"A choice passed validation, but was dropped since in a later run {pairs.failure}."
            ] = None
        return pairs

    def _remove_slower_groups(self, validated: ValidatedChoice, pairs: PairedRuns) -> ValidatedChoice | None:
        """Return `validated` without the groups of kernels that gain nothing, if that is new and passes."""
        slower_names = {
            name
            for group in self.model.list_groups(self.model.list_narrow_classes(validated.candidates))
            if median(sum(summary.kernel_times_s[name] for name in group) for summary in pairs.substituted)
            >= median(sum(summary.kernel_times_s[name] for name in group) for summary in pairs.originals)
            for name in group
        }
        changes = {
            change
            for change in validated.choice.changes
            if not self.model.get_affected_kernels(change) & slower_names
        }
        if changes == validated.choice.changes or not self.search.has_budget():
            return None
        reduced = self.search.validate_choice(validated.choice.with_changes(changes))
        return reduced if self.search.is_passing(reduced) else None
