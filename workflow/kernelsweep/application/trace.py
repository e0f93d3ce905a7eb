"""Streams the trace that the shim wrote. docs/shims.md gives the format."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kernelsweep.core.launch import Launch


@dataclass(frozen=True)
class TracedProgram:
    """One build. It is equal to the same build in another process."""

    text: bytes | None
    """None if the shim did not save it: the disk limit was reached."""
    options: bytes
    directory: Path
    """The working directory during the build."""


@dataclass(frozen=True)
class TracedKernel:
    """One entry of one build. It is equal to the same kernel in another process."""

    entry: str
    program: TracedProgram | None
    """None for a binary, IL or linked program."""


@dataclass(frozen=True)
class Allocation:
    process_index: int
    id: int
    size: int = field(default=0, compare=False)
    uses_host_pointer: bool = field(default=False, compare=False)
    is_initialized: bool = field(default=True, compare=False)
    """Whether it was created with contents from the host."""


@dataclass(frozen=True)
class BufferRange:
    """Bytes of an allocation. A sub-buffer is a range of its parent."""

    allocation: Allocation
    offset: int
    size: int

    def overlaps(self, other: "BufferRange") -> bool:
        return (
            self.allocation == other.allocation
            and self.offset < other.offset + other.size
            and other.offset < self.offset + self.size
        )


@dataclass(frozen=True)
class OtherArgument:
    kind: Literal["local", "svm", "unset"]
    """A null buffer is `local` too."""
    size: int = 0


type TracedArgument = BufferRange | bytes | OtherArgument


@dataclass(frozen=True)
class SampleFiles:
    """The contents of a sampled launch's buffer arguments. A later sample in the slot overwrites them."""

    path_prefix: Path

    def get_path(self, argument_index: int, stage: Literal["before", "after"]) -> Path:
        return Path(f"{self.path_prefix}-{argument_index}.{stage}")


@dataclass(frozen=True)
class LaunchEvent:
    process_index: int
    device_name: str
    kernel: TracedKernel
    ordinal: int
    """The number of earlier launches of `kernel` in this process."""
    launch: Launch
    global_offset: tuple[int, ...]
    """Empty if the program passed none."""
    arguments: tuple[TracedArgument, ...]
    is_substituted: bool
    sample_files: SampleFiles | None


@dataclass(frozen=True)
class SampleEvent:
    """`started` precedes the launch's event, and invalidates the earlier contents of `files`."""

    kernel: TracedKernel
    ordinal: int
    files: SampleFiles
    state: Literal["started", "complete", "failed"]


@dataclass(frozen=True)
class DurationEvent:
    kernel: TracedKernel | None
    """None for a conversion between a buffer and its narrow shadow."""
    time_s: float


@dataclass(frozen=True)
class WriteEvent:
    """A write, fill, copy or writable map."""

    range: BufferRange


@dataclass(frozen=True)
class ReadEvent:
    range: BufferRange
    ordinal: int
    """The number of earlier reads of the allocation."""
    path: Path | None
    """The saved bytes. If several events have one path, it holds the bytes of the last."""


@dataclass(frozen=True)
class OutcomeEvent:
    kernel: TracedKernel
    outcome: str
    table_index: int = -1
    """The number of the table's kernel whose source matched, or -1."""


@dataclass(frozen=True)
class OverflowEvent:
    kernel: TracedKernel | None
    argument_index: int
    kind: Literal["overflow", "conversion_failed"]


@dataclass(frozen=True)
class NoticeEvent:
    """An event that belongs to no kernel, such as `truncated`, `command_buffers` or `second_loader`."""

    kind: str


type Event = (
    LaunchEvent
    | SampleEvent
    | DurationEvent
    | WriteEvent
    | ReadEvent
    | OutcomeEvent
    | OverflowEvent
    | NoticeEvent
)


def read_events(trace_directory: Path) -> Iterator[Event]:
    """Yield the events of each process in turn, in the order in which the processes loaded the shim."""
    kernels: dict[int, TracedKernel] = {}
    programs: dict[int, TracedProgram] = {}
    for index, path in enumerate(sorted(trace_directory.glob("process-*/events.jsonl"))):
        # The child of a fork uses its parent's ids without defining them again.
        reader = _ProcessReader(index, path.parent, dict(programs), dict(kernels))
        with path.open("rb") as stream:
            for line in stream:
                # A line without its terminator was cut off by a kill.
                if line.endswith(b"\n") and (event := reader.parse_event(json.loads(line))):
                    yield event
        programs, kernels = reader.programs, reader.kernels


def _decode_text(hexadecimal: str) -> str:
    return os.fsdecode(bytes.fromhex(hexadecimal))


@dataclass
class _ProcessReader:
    process_index: int
    directory: Path
    programs: dict[int, TracedProgram]
    kernels: dict[int, TracedKernel]
    allocations: dict[int, Allocation] = field(default_factory=dict)
    device_name: str = ""

    def parse_event(self, record: dict[str, Any]) -> Event | None:
        """Return the event for `record`, or None if it only defines an id."""
        match record["event"]:
            case "launch":
                return LaunchEvent(
                    self.process_index,
                    self.device_name,
                    self._get_kernel(record),
                    record["ordinal"],
                    Launch(tuple(record["global"]), tuple(record["local"]) or None),
                    tuple(record["offset"]),
                    tuple(map(self._parse_argument, record["arguments"])),
                    bool(record["substituted"]),
                    self._get_sample_files(record) if record["slot"] >= 0 else None,
                )
            case "duration":
                kernel = self._get_kernel(record) if record["kernel"] else None
                return DurationEvent(kernel, record["ns"] * 1e-9)
            case "sample":
                files = self._get_sample_files(record)
                return SampleEvent(self._get_kernel(record), record["ordinal"], files, record["state"])
            case "write":
                return WriteEvent(self._parse_range(record))
            case "read":
                path = self.directory / record["blob"] if record["blob"] else None
                return ReadEvent(self._parse_range(record), record["ordinal"], path)
            case "outcome":
                return OutcomeEvent(self._get_kernel(record), record["outcome"], record["table_index"])
            case "overflow" | "conversion_failed":
                return OverflowEvent(self.kernels.get(record["kernel"]), record["argument"], record["event"])
            case "program":
                path = self.directory / f"program-{record['id']}.cl"
                self.programs[record["id"]] = TracedProgram(
                    path.read_bytes() if path.exists() else None,
                    bytes.fromhex(record["options"]),
                    Path(_decode_text(record["directory"])),
                )
            case "kernel":
                program = self.programs.get(record["program"])
                self.kernels[record["id"]] = TracedKernel(_decode_text(record["name"]), program)
            case "buffer":
                flags = bool(record["host_pointer"]), bool(record["initialized"])
                self.allocations[record["id"]] = Allocation(
                    self.process_index, record["id"], record["size"], *flags
                )
            case "device":
                self.device_name = _decode_text(record["name"])
            case "loaded":
                pass
            case kind:
                return NoticeEvent(kind)
        return None

    def _get_kernel(self, record: dict[str, Any]) -> TracedKernel:
        return self.kernels.get(record["kernel"]) or TracedKernel(f"kernel_{record['kernel']}", None)

    def _get_sample_files(self, record: dict[str, Any]) -> SampleFiles:
        return SampleFiles(self.directory / f"sample-{record['kernel']}-{record['slot']}")

    def _parse_range(self, record: dict[str, Any]) -> BufferRange:
        allocation = self.allocations.get(record["buffer"]) or Allocation(
            self.process_index, record["buffer"]
        )
        return BufferRange(allocation, record["offset"], record["size"])

    def _parse_argument(self, record: dict[str, Any]) -> TracedArgument:
        if record["kind"] == "buffer":
            return self._parse_range(record)
        if record["kind"] == "value":
            return bytes.fromhex(record["bytes"])
        return OtherArgument(record["kind"], record.get("size", 0))
