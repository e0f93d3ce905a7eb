"""The shape of one kernel launch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    global_size: tuple[int, ...]
    """Work-items per dimension, already rounded up to `local_size`."""
    local_size: tuple[int, ...] | None = None
    """None leaves the choice to the OpenCL driver. A CUDA launch always has one."""
    shared_bytes: int = 0
    """CUDA's dynamic shared memory."""
