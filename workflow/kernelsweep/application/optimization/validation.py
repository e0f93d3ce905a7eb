"""Measures the error of a whole run against a run of the original."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from kernelsweep.application.optimization.read_comparison import (
    BufferTypes,
    ReadComparison,
    compare_reads,
    describe_allocation,
)
from kernelsweep.application.optimization.run_summary import RunSummary
from kernelsweep.application.optimization.runner import (
    LoggedRun,
    ProgramRunner,
    VerifyError,
    describe_failure,
    run_verify_command,
)
from kernelsweep.application.trace import Allocation
from kernelsweep.core.errors import KernelsweepError

_REMEDY = "give --verify a command that measures the error"


@dataclass(frozen=True)
class Verdict:
    summary: RunSummary
    error: float
    """Infinite if there is a `failure`."""
    failure: str = ""
    read_errors: dict[Allocation, float] = field(default_factory=dict)


class ProgramValidator:
    """Runs the original once, as the reference for every later run."""

    def __init__(self, runner: ProgramRunner, max_error: float, verify: str | None = None) -> None:
        self.runner, self.max_error, self.verify = runner, max_error, verify
        self.reference = runner.run_once(None, saves_reads=not verify)
        self.buffer_types: BufferTypes = {}
        self.repeat_error = 0.0
        self.notes: dict[str, None] = {}

    def check_reference(self, buffer_types: BufferTypes) -> None:
        """Raise if no validation could fail, or if the original is not repeatable."""
        self.buffer_types = buffer_types
        if self.verify:
            self._run_verify(self.reference)
        elif mismatch := (comparison := self._compare_with_reference(self.reference)).mismatch:
            raise KernelsweepError(f"the program is unverified: {mismatch}; {_REMEDY}")
        elif not comparison.has_nonzero_values:
            contents = "only zeros" if self.reference.summary.reads else "nothing"
            raise KernelsweepError(f"the program is unverified: its host reads {contents} back; {_REMEDY}")
        self.check_repeatability()

    def check_repeatability(self) -> None:
        """Run the original again and update `repeat_error`. Raise if that is over the budget."""
        repeated = self.runner.run_once(None, saves_reads=not self.verify)
        if self.verify:
            error = self._run_verify(repeated)
            difference, remedy = f"by {error:.3g} in --verify", "look for a race"
        else:
            comparison = self._compare_with_reference(repeated)
            self.runner.delete_trace(repeated)
            error, remedy = comparison.error, _REMEDY
            difference = f"by {error:.3g} in {self.describe_worst_read(comparison.errors)}"
            difference = f"in their reads ({comparison.mismatch})" if comparison.mismatch else difference
        self.repeat_error = max(self.repeat_error, error)
        if error > self.max_error:
            raise KernelsweepError(
                f"the program is not repeatable within the budget {self.max_error:g}: "
                f"two runs of the original differ {difference}; fix its seed, or {remedy}"
            )

    def validate_table(self, table_directory: Path) -> Verdict:
        logged = self.runner.run_once(table_directory, saves_reads=not self.verify)
        summary = logged.summary
        try:
            if failure := describe_run_failure(summary):
                return Verdict(summary, math.inf, failure)
            if self.verify:
                return Verdict(summary, self._run_verify(logged))
            comparison = self._compare_with_reference(logged)
            return Verdict(summary, comparison.error, comparison.mismatch, comparison.errors)
        except VerifyError as error:
            return Verdict(summary, math.inf, str(error))
        finally:
            self.runner.delete_trace(logged)

    def describe_worst_read(self, errors: dict[Allocation, float]) -> str:
        return describe_allocation(max(errors, key=errors.__getitem__), self.buffer_types) if errors else ""

    def _run_verify(self, logged: LoggedRun) -> float:
        assert self.verify
        return run_verify_command(
            self.verify, logged.log_directory, self.reference.log_directory, self.runner.timeout_s
        )

    def _compare_with_reference(self, logged: LoggedRun) -> ReadComparison:
        if logged.summary.is_truncated:
            return ReadComparison(mismatch="it has more launches and transfers than a trace holds")
        comparison = compare_reads(logged.summary.reads, self.reference.summary.reads, self.buffer_types)
        if comparison.skipped_count:
            self.notes[
                "The reads exceed the disk limit: of the later ones, only each buffer's last was compared."
            ] = None
        if comparison.untyped_difference_count:
            self.notes[
                "The host reads bytes that no captured kernel takes, so their type is unknown and any "
                f"difference counts; to allow rounding there, {_REMEDY}."
            ] = None
        return comparison


def describe_run_failure(summary: RunSummary) -> str:
    if summary.overflows:
        name, index = summary.overflows[0]
        return f"argument {index} of {name or 'a kernel'} overflowed"
    return describe_failure(summary.run)
