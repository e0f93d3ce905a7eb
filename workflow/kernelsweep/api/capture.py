"""The Python API of `kernelsweep capture`."""

from collections.abc import Sequence
from pathlib import Path

from kernelsweep.application.capture import capture_program
from kernelsweep.application.captured import Capture
from kernelsweep.application.process import DEFAULT_DISK_LIMIT
from kernelsweep.core.errors import InputError

_MAX_DISK_LIMIT = 2**62


def capture(
    command: Sequence[str | Path],
    out: str | Path = "captured",
    kernel: str = "*",
    disk_limit_gib: float = DEFAULT_DISK_LIMIT / 2**30,
) -> Capture:
    """Run the OpenCL program `command`, and write the kernels that match `kernel` to the directory `out`."""
    if isinstance(command, str):
        raise InputError(f"`command` is a list of arguments, not one string: {command.split()}")
    if not disk_limit_gib > 0:
        raise InputError(f"the disk limit must be above 0 GiB; found {disk_limit_gib:g}")
    disk_limit = int(min(disk_limit_gib * 2**30, _MAX_DISK_LIMIT))
    return capture_program(list(map(str, command)), Path(out), kernel, disk_limit)
