"""What one run's trace says of the captured kernels and their buffers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelsweep.application import trace
from kernelsweep.application.captured import CapturedKernel
from kernelsweep.application.process import ProgramRun
from kernelsweep.application.trace import Allocation, BufferRange, ReadEvent, TracedKernel

type ParameterKey = tuple[str, int]
"""A kernel's name and an argument's index."""


@dataclass
class RunSummary:
    run: ProgramRun
    kernel_times_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By the captured kernel's name, or by the entry of a kernel that the capture lacks."""
    conversion_time_s: float = 0.0
    conversion_count: int = 0
    launch_counts: Counter[str] = field(default_factory=Counter)
    substituted_counts: Counter[str] = field(default_factory=Counter)
    outcomes: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    overflows: list[ParameterKey] = field(default_factory=list)
    """The buffers that could not be widened. The name is empty if the kernel is unknown."""
    reads: list[ReadEvent] = field(default_factory=list)
    bindings: dict[BufferRange, set[ParameterKey]] = field(default_factory=lambda: defaultdict(set))
    transfers: dict[Allocation, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The bytes of each conversion that the allocation would need if every kernel took it narrow."""
    converted_ranges: dict[Allocation, set[BufferRange]] = field(default_factory=lambda: defaultdict(set))
    """The ranges whose shadows would be valid by now."""
    host_written: set[Allocation] = field(default_factory=set)
    is_truncated: bool = False

    @property
    def device_time_s(self) -> float:
        return sum(self.kernel_times_s.values()) + self.conversion_time_s

    def add_launch(self, name: str, event: trace.LaunchEvent) -> None:
        self.launch_counts[name] += 1
        self.substituted_counts[name] += event.is_substituted
        for index, argument in enumerate(event.arguments):
            if isinstance(argument, BufferRange):
                allocation = argument.allocation
                self.bindings[argument].add((name, index))
                if allocation.is_initialized:
                    self.host_written.add(allocation)
                if allocation.uses_host_pointer or argument not in self.converted_ranges[allocation]:
                    self.transfers[allocation].append(argument.size)
                    self.converted_ranges[allocation].add(argument)


def summarize_run(run: ProgramRun, kernels: Sequence[CapturedKernel]) -> RunSummary:
    names = {
        (kernel.entry, kernel.source.text, kernel.source.options): kernel.name
        for kernel in kernels
        if kernel.source
    }

    def get_name(kernel: TracedKernel) -> str:
        program = kernel.program
        key = (kernel.entry, program.text or b"", program.options) if program else (kernel.entry, b"", b"")
        return names.get(key, kernel.entry)

    summary = RunSummary(run)
    for event in trace.read_events(run.trace_directory):
        match event:
            case trace.LaunchEvent():
                summary.add_launch(get_name(event.kernel), event)
            case trace.DurationEvent(kernel=None):
                summary.conversion_time_s += event.time_s
                summary.conversion_count += 1
            case trace.DurationEvent(kernel=TracedKernel() as kernel):
                summary.kernel_times_s[get_name(kernel)] += event.time_s
            case trace.WriteEvent():
                summary.host_written.add(event.range.allocation)
                summary.converted_ranges.pop(event.range.allocation, None)
            case trace.ReadEvent():
                summary.reads.append(event)
                summary.transfers[event.range.allocation].append(event.range.size)
            case trace.OutcomeEvent():
                summary.outcomes[get_name(event.kernel)].add(event.outcome)
            case trace.OverflowEvent():
                summary.overflows.append(
                    (get_name(event.kernel) if event.kernel else "", event.argument_index)
                )
            case trace.NoticeEvent(kind="truncated"):
                summary.is_truncated = True
    return summary
