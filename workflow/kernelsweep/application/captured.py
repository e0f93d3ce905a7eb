"""What `capture` has learnt about a program, and what `optimize` starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelsweep.core.launch import Launch


@dataclass(frozen=True)
class ProgramSource:
    """One `clBuildProgram`, as the program gave it."""

    text: bytes
    options: bytes
    headers: Mapping[str, bytes]
    """The files that it includes, by the path that the shim must open to compare them."""
    compiler_options: tuple[str, ...]
    """`options` without the defines and include directories, which are in the kernel directory."""


@dataclass(frozen=True)
class CapturedKernel:
    """One kernel of one `ProgramSource`, over all processes."""

    name: str
    """Unique in the capture: the entry's name, with a suffix where several programs have it."""
    entry: str
    source: ProgramSource | None
    """None if the program was not built from source."""
    launch_count: int
    device_time_s: float
    launches: frozenset[Launch]
    """The distinct sizes."""
    values: Mapping[int, frozenset[bytes]]
    """By the index of a value argument: the distinct values passed."""
    directories: tuple[Path, ...]
    """Kernel directories whose replay reproduced the recorded outputs, from early launches to late.

    Their arguments are named after the kernel's parameters.
    """
    skip_reason: str | None = None
    """Why there are no `directories`."""
    magnitudes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """By buffer parameter: its largest finite floating magnitude before and after each sampled launch."""


@dataclass(frozen=True)
class Capture:
    command: tuple[str, ...]
    return_code: int
    wall_time_s: float
    device_name: str
    device: str
    """The same device, as a study names it."""
    kernels: tuple[CapturedKernel, ...]
    """By falling device time."""
    buffer_classes: tuple[frozenset[tuple[str, int]], ...]
    """The `(kernel name, argument index)` pairs that some allocation connects, directly or through others."""
    notes: tuple[str, ...] = ()
    sequences: tuple[Path, ...] = ()
    """Kernel directories with `steps`: consecutive launches that share buffers."""
