"""Reduces a trace to each kernel's totals, its complete samples, and the buffers that launches share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kernelsweep.application.trace import (
    Allocation,
    BufferRange,
    DurationEvent,
    Event,
    LaunchEvent,
    NoticeEvent,
    SampleEvent,
    SampleFiles,
    TracedKernel,
    WriteEvent,
)
from kernelsweep.core.launch import Launch

type KernelArgument = tuple[TracedKernel, int]


@dataclass
class KernelHistory:
    recorded_count: int = 0
    timed_count: int = 0
    device_time_s: float = 0.0
    launches: set[Launch] = field(default_factory=set)
    values: dict[int, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    samples: list[LaunchEvent] = field(default_factory=list)
    """The launches whose buffers were saved, from early to late."""
    has_failed_sample: bool = False

    @property
    def launch_count(self) -> int:
        """A truncated trace lacks some launches, and a killed program lacks some durations."""
        return max(self.recorded_count, self.timed_count)


@dataclass
class LaunchHistory:
    kernels: dict[TracedKernel, KernelHistory] = field(default_factory=lambda: defaultdict(KernelHistory))
    sequences: list[list[LaunchEvent]] = field(default_factory=list)
    """Consecutive samples of one program, with no host write to their buffers between them."""
    buffer_users: dict[Allocation, set[KernelArgument]] = field(default_factory=lambda: defaultdict(set))
    device_launch_counts: Counter[str] = field(default_factory=Counter)
    notices: set[str] = field(default_factory=set)


def list_buffers(launch: LaunchEvent) -> list[BufferRange]:
    return [argument for argument in launch.arguments if isinstance(argument, BufferRange)]


def summarize_events(events: Iterable[Event]) -> LaunchHistory:
    history = LaunchHistory()
    complete_ordinals: dict[SampleFiles, int | None] = {}
    sequences: list[list[LaunchEvent]] = [[]]
    for event in events:
        ends_sequence = False
        match event:
            case LaunchEvent():
                _add_launch(history, event)
                ends_sequence = not event.sample_files
                if event.sample_files:
                    if sequences[-1] and _get_context(sequences[-1][-1]) != _get_context(event):
                        sequences.append([])
                    sequences[-1].append(event)
            case WriteEvent():
                buffers = (buffer for launch in sequences[-1] for buffer in list_buffers(launch))
                ends_sequence = any(map(event.range.overlaps, buffers))
            case SampleEvent():
                complete_ordinals[event.files] = event.ordinal if event.state == "complete" else None
                history.kernels[event.kernel].has_failed_sample |= event.state == "failed"
            case DurationEvent(kernel=TracedKernel() as kernel):
                history.kernels[kernel].timed_count += 1
                history.kernels[kernel].device_time_s += event.time_s
            case NoticeEvent():
                history.notices.add(event.kind)
        if ends_sequence and sequences[-1]:
            sequences.append([])
    for sequence in sequences:
        history.sequences.append([])
        for launch in sequence:
            if launch.sample_files and complete_ordinals.get(launch.sample_files) == launch.ordinal:
                history.kernels[launch.kernel].samples.append(launch)
                history.sequences[-1].append(launch)
            else:
                history.sequences.append([])
    history.sequences = [sequence for sequence in history.sequences if _shares_buffer(sequence)]
    history.kernels = {kernel: entry for kernel, entry in history.kernels.items() if entry.launch_count}
    return history


def _get_context(launch: LaunchEvent) -> object:
    return launch.process_index, launch.device_name, launch.kernel.program


def _add_launch(history: LaunchHistory, event: LaunchEvent) -> None:
    entry = history.kernels[event.kernel]
    entry.recorded_count += 1
    entry.launches.add(event.launch)
    history.device_launch_counts[event.device_name] += 1
    for index, argument in enumerate(event.arguments):
        if isinstance(argument, BufferRange):
            history.buffer_users[argument.allocation].add((event.kernel, index))
        elif isinstance(argument, bytes):
            entry.values[index].add(argument)


def _shares_buffer(sequence: list[LaunchEvent]) -> bool:
    use_counts = Counter(buffer for launch in sequence for buffer in set(list_buffers(launch)))
    return any(count > 1 for count in use_counts.values())


def merge_overlapping_sets[T](sets: Iterable[Iterable[T]]) -> list[frozenset[T]]:
    """Return the connected components of `sets`, in which sets with a common member are connected."""
    components: list[frozenset[T]] = []
    for members in dict.fromkeys(map(frozenset, sets)):
        connected = [component for component in components if component & members]
        components = [component for component in components if not component & members]
        components.append(members.union(*connected))
    return components


def select_sequences(sequences: Iterable[list[LaunchEvent]]) -> Iterator[list[LaunchEvent]]:
    """Yield the longest sequences, omitting each whose kernels all occur in one that was yielded."""
    covered: list[set[TracedKernel]] = []
    for sequence in sorted(sequences, key=len, reverse=True):
        kernels = {launch.kernel for launch in sequence}
        if not any(kernels <= other for other in covered):
            covered.append(kernels)
            yield sequence
