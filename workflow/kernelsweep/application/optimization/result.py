"""The result of `optimize`. The terminal, the reports and optimization.json all show exactly this."""

import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from kernelsweep.analysis.headline import Headline, Severity
from kernelsweep.analysis.labels import format_count, format_error_value

RESULT_VERSION = 1
RESULT_FILENAME, PATCH_FILENAME = "optimization.json", "changes.patch"
HOST_CHANGES_FILENAME = "host-changes.txt"


@dataclass(frozen=True)
class Trial:
    """One validation run."""

    precisions: dict[str, str]
    """By the name of each substituted kernel."""
    narrow_buffers: list[str]
    error: float
    has_passed: bool
    failure: str | None
    """Why `error` is infinite."""
    worst_read: str | None
    log: str
    """The run's directory under `logs`."""


@dataclass(frozen=True)
class KernelResult:
    name: str
    launch_count: int
    time_before_s: float
    time_after_s: float
    share_before: float
    share_after: float
    """Of the device time, which includes conversions."""
    precision: str = "original"
    flags: str = "default"
    pack: int = 1
    is_substituted: bool = False
    substituted_launch_count: int = 0
    narrowed_fraction: float | None = None
    wide_values: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why it is not substituted."""
    is_captured: bool = True


@dataclass(frozen=True)
class BufferResult:
    """One class of floating buffers."""

    name: str
    parameters: list[str]
    type_before: str
    type_after: str
    """For a struct, the distinct types of its floating fields."""
    error: float | None
    """Of the host's reads; None if there are none, or with `--verify`."""
    reason: str | None
    """Why it keeps its type."""


@dataclass(frozen=True)
class TimeComparison:
    """Medians over alternating runs. The interval is that of `PairedRuns.compute_speedup`."""

    before_s: float
    after_s: float
    speedup: float = 1.0
    speedup_low: float = 1.0
    speedup_high: float = 1.0
    verdict: str = "same"


@dataclass(frozen=True)
class OptimizationResult:
    directory: Path
    command: tuple[str, ...]
    device: str
    device_kind: str
    objective: str
    max_error: float
    error: float
    """Of the run that validated the table; 0 if nothing is substituted."""
    repeat_error: float
    """Between two runs of the original."""
    verify: str | None
    device_time: TimeComparison
    """Conversions included."""
    conversion_time_s: float
    wall_time: TimeComparison
    pair_count: int
    run_count: int
    kernels: list[KernelResult]
    buffers: list[BufferResult]
    trials: list[Trial]
    host_changes: list[str]
    notes: list[str]

    @property
    def substituted_count(self) -> int:
        return sum(kernel.is_substituted for kernel in self.kernels)

    @property
    def speedup(self) -> float:
        return self.device_time.speedup

    @property
    def exec_command(self) -> str | None:
        arguments = ["kernelsweep", "exec", str(self.directory), "--", *self.command]
        return shlex.join(arguments) if self.substituted_count else None

    @property
    def answer(self) -> str:
        budget = f"the budget {self.max_error:g}"
        if not self.substituted_count:
            outcome = "gained" if self.objective == "time" else "narrowed"
            return f"Nothing is {outcome} within {budget}. Keep the program as it is."
        kernels = format_count(self.substituted_count, "kernel")
        error = f"error {format_error_value(self.error)}, within {budget}"
        if self.objective != "time":
            return f"The narrowest choice found substitutes {kernels}: {error}."
        speed = self.device_time
        return (
            f"Substituting {kernels} gives {speed.speedup:.2f}× ({speed.speedup_low:.2f}–"
            f"{speed.speedup_high:.2f}) in device time, conversions included: {error}."
        )

    @property
    def headline(self) -> Headline:
        failures = list(self._describe_failures())
        severity = Severity.PARTIAL_FAILURE if failures else Severity.RECOMMENDED
        return Headline(severity, self.answer, failures=failures)

    def _describe_failures(self) -> Iterator[str]:
        """A trial that only exceeds the budget is a normal step of the search, not a failure."""
        for kernel in self.kernels:
            if not kernel.is_captured:
                share = f"{kernel.share_before:.0%} of the device time"
                yield f"{kernel.name} takes {share}, but {kernel.reason}."
        if not self.substituted_count and (failed := [trial for trial in self.trials if trial.failure]):
            counts = f"{len(failed)} of {format_count(len(self.trials), 'validation run')}"
            yield f"{counts} could not be compared with the original: {failed[0].failure}."

    @classmethod
    def decode_json(cls, content: bytes) -> "OptimizationResult":
        """The inverse of `encode_json`. Raise ValueError, KeyError or TypeError for other content."""
        stored = json.loads(content)
        if stored["version"] != RESULT_VERSION:
            raise ValueError(
                f"its version is {stored['version']}, and this kernelsweep reads {RESULT_VERSION}"
            )
        decoded: dict[str, Any] = {
            "directory": Path(stored["directory"]),
            "command": tuple(stored["command"]),
            "device_time": TimeComparison(**stored["device_time"]),
            "wall_time": TimeComparison(**stored["wall_time"]),
            "kernels": [KernelResult(**kernel) for kernel in stored["kernels"]],
            "buffers": [BufferResult(**buffer) for buffer in stored["buffers"]],
            "trials": [
                Trial(**trial | {"error": math.inf if trial["error"] is None else trial["error"]})
                for trial in stored["trials"]
            ],
        }
        return cls(**{member.name: stored[member.name] for member in fields(cls)} | decoded)

    def encode_json(self) -> bytes:
        """Infinite errors become null."""
        header = {
            "version": RESULT_VERSION,
            "answer": self.answer,
            "severity": self.headline.severity,
            "failures": self.headline.failures,
            "exec_command": self.exec_command,
        }
        return json.dumps(_make_portable(header | asdict(self)), indent=2).encode() + b"\n"


def _make_portable(value: object) -> object:
    """Unlike pydantic's encoder, `json` escapes the surrogates of a command that is not UTF-8."""
    match value:
        case dict():
            return {key: _make_portable(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_make_portable, value))
        case float() if not math.isfinite(value):
            return None
    return str(value) if isinstance(value, Path) else value
