"""Advisory locks, which the operating system releases when the owning process exits."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from kernelsweep.core.device import Device
from kernelsweep.core.hashing import compute_hash


@contextmanager
def lock_file(path: Path, operation: int) -> Iterator[None]:
    """Hold `flock(operation)` on `path`, creating the file if necessary."""
    # Linux rejects O_CREAT on another user's existing file in a sticky directory.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT))
    try:
        if os.fstat(descriptor).st_uid == os.getuid():
            os.fchmod(descriptor, 0o644)
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _acquire_machine_lock(name: str, operation: int) -> Iterator[None]:
    """Lock `name` for the whole machine. TMPDIR is unsuitable, because batch systems set it per job."""
    lock_directory = Path(os.environ.get("KERNELSWEEP_LOCK_DIR", "/tmp"))
    with ExitStack() as stack:
        # A waiter holds the turnstile lock, so that a stream of shared owners cannot starve it.
        with lock_file(lock_directory / f"kernelsweep-{name}.turn", fcntl.LOCK_EX):
            stack.enter_context(lock_file(lock_directory / f"kernelsweep-{name}.lock", operation))
        yield


def lock_device(device: Device) -> AbstractContextManager[None]:
    """Lock the physical device exclusively, across processes and across its CUDA and OpenCL views."""
    return _acquire_machine_lock("cpu" if device.kind == "cpu" else compute_hash(device.uuid), fcntl.LOCK_EX)


def lock_cpu_shared() -> AbstractContextManager[None]:
    """Take a shared lock on the CPU: compilations may overlap one another, but not a CPU measurement."""
    return _acquire_machine_lock("cpu", fcntl.LOCK_SH)
