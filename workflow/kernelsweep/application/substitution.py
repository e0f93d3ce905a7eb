"""Runs a program with a substitution table, and reports what the shim did."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kernelsweep.application import trace
from kernelsweep.application.process import DEFAULT_DISK_LIMIT, ProgramRun, Recording, run_program
from kernelsweep.core.errors import InputError

TABLE_VERSION = 1
MANIFEST_FILENAME = "manifest.json"
SUBSTITUTED = "substituted"

_REASONS = {
    "other_source": "its source, options or headers differ from the captured ones, or it came from a binary",
    "other_launch": "the substitute does not support its dimension count, local size or global size",
    "value_out_of_range": "a floating argument is outside the captured range",
    "input_out_of_range": "a buffer holds values outside the captured range, or that overflow when narrowed",
    "unsuitable_argument": "a buffer is null, mapped, SVM, shared with an image, or partly overlaps another",
    "build_failed": "the substitute does not build on this device",
    "driver_error": "the driver refused the substitute's launch or its buffers",
    "user_event_pending": "a user event was pending",
    "command_buffers": "the program uses command buffers",
}


def describe_outcome(outcome: str) -> str:
    """Return why a kernel with `outcome` ran as the original."""
    return _REASONS[outcome]


@dataclass(frozen=True)
class ChosenKernel:
    name: str
    """`CapturedKernel.name`."""
    entry: str
    parameters: Sequence[str]


@dataclass(frozen=True)
class Overflow:
    """A substitute wrote a value that is not finite or, with `conversion_failed`, that was not widened."""

    kernel: str
    argument_index: int
    parameter: str
    kind: str

    def __str__(self) -> str:
        argument = f"`{self.parameter}` (argument {self.argument_index})"
        if self.kind == "overflow":
            return f"{self.kernel} wrote an infinity or NaN to {argument}"
        return f"the driver failed to convert {argument} of {self.kernel}"


@dataclass(frozen=True)
class SubstitutedRun:
    run: ProgramRun
    outcomes: Mapping[str, frozenset[str]]
    """By the name of each substitute's kernel: `substituted`, or why it was not. Empty if never launched."""
    overflows: tuple[Overflow, ...]
    device_time_s: Mapping[str, float]
    """By the name of a substitute's kernel, and by entry for other kernels. Needs `Recording.LAUNCHES`."""
    conversion_time_s: float
    notices: frozenset[str]

    @property
    def total_device_time_s(self) -> float:
        return sum(self.device_time_s.values()) + self.conversion_time_s

    @property
    def return_code(self) -> int:
        """The program's, or 1 if it succeeded with results that an overflow made invalid."""
        return self.run.return_code or int(bool(self.overflows))

    def describe_problems(self) -> Iterator[str]:
        """Yield one line for each kernel that was not substituted as the table asks, and each overflow."""
        if not self.run.is_shim_loaded:
            yield (
                "the shim never loaded, so nothing was substituted: only OpenCL programs are supported, "
                "with an ICD loader that supports OPENCL_LAYERS"
            )
            return
        if "second_loader" in self.notices:
            yield "the program uses a second OpenCL loader, whose kernels are not substituted"
        for name, outcomes in self.outcomes.items():
            if not outcomes:
                yield f"{name} was never launched"
            scope = " in some launches" * (SUBSTITUTED in outcomes)
            for outcome in sorted(outcomes - {SUBSTITUTED}):
                yield f"{name} ran as the original{scope}: {describe_outcome(outcome)}"
        for overflow in self.overflows:
            yield f"the results are invalid: {overflow}; run `optimize` on this input"


def read_manifest(table_directory: Path) -> list[ChosenKernel]:
    """Return the kernels that have substitutes, in the table's order."""
    try:
        manifest = json.loads((table_directory / MANIFEST_FILENAME).read_bytes())
        if manifest["version"] == TABLE_VERSION and (table_directory / "table").is_file():
            return [ChosenKernel(**record) for record in manifest["substitutes"]]
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{table_directory} is not a substitution table that this version of `optimize` wrote")


def run_with_table(
    command: Sequence[str],
    table_directory: Path,
    trace_directory: Path,
    recording: Recording = Recording.NOTHING,
    disk_limit: int = DEFAULT_DISK_LIMIT,
    stdin: IO[bytes] | int | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
) -> SubstitutedRun:
    """Run `command` as `run_program` does. The caller can read more from `trace_directory` afterwards."""
    kernels = read_manifest(table_directory)
    run = run_program(command, trace_directory, recording, table_directory, disk_limit, stdin, stdout, stderr)
    outcomes: dict[str, set[str]] = {kernel.name: set() for kernel in kernels}
    matches: dict[trace.TracedKernel | None, ChosenKernel] = {}
    device_time_s: defaultdict[str, float] = defaultdict(float)
    overflows, notices, conversion_time_s = [], set(), 0.0
    for event in trace.read_events(trace_directory):
        match event:
            case trace.OutcomeEvent(traced, outcome, -1):
                for kernel in kernels:
                    if kernel.entry == traced.entry:
                        outcomes[kernel.name].add(outcome)
            case trace.OutcomeEvent(traced, outcome, index) if index < len(kernels):
                matches[traced] = kernels[index]
                outcomes[kernels[index].name].add(outcome)
            case trace.DurationEvent(None, time_s):
                conversion_time_s += time_s
            case trace.DurationEvent(trace.TracedKernel() as traced, time_s):
                device_time_s[matches[traced].name if traced in matches else traced.entry] += time_s
            case trace.OverflowEvent():
                overflows.append(event)
            case trace.NoticeEvent(kind):
                notices.add(kind)
    # The overflow of a kernel's first launch precedes its outcome in the trace.
    named_overflows = (_name_overflow(event, matches.get(event.kernel)) for event in overflows)
    return SubstitutedRun(
        run,
        {name: frozenset(kernel_outcomes) for name, kernel_outcomes in outcomes.items()},
        tuple(dict.fromkeys(named_overflows)),
        dict(device_time_s),
        conversion_time_s,
        frozenset(notices),
    )


def _name_overflow(event: trace.OverflowEvent, kernel: ChosenKernel | None) -> Overflow:
    index = event.argument_index
    if kernel is None or index >= len(kernel.parameters):
        return Overflow(event.kernel.entry if event.kernel else "a kernel", index, f"arg{index}", event.kind)
    return Overflow(kernel.name, index, kernel.parameters[index], event.kind)
