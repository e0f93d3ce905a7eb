"""An exclusive directory lock that also works where flock is unsupported or local to one host.

The owner updates the mtime of a lease file named after its host. If flock cannot show that a lease's owner
has exited, a contender polls that mtime for changes. Clocks of different hosts are never compared.
"""

import fcntl
import os
import platform
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kernelsweep.core.hashing import compute_hash

HEARTBEAT_INTERVAL_S = 1.0
LEASE_TIMEOUT_S = 10.0
"""A lease whose mtime does not change for this many seconds is stale."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` exclusively. Raises BlockingIOError if another process holds the lock."""
    host_hash = compute_hash(platform.node())
    lease_path = directory / f"{host_hash}-{uuid.uuid4().hex}.lease"
    released = threading.Event()
    # NFS grants an exclusive lock only on a file that is open for writing.
    with (directory / "lock").open("a") as lock:
        has_flock = _try_flock(lock)
        try:
            lease_path.touch()
            threading.Thread(target=_run_heartbeat, args=(lease_path, released), daemon=True).start()
            for other_lease in set(directory.glob("*.lease")) - {lease_path}:
                if not (has_flock and other_lease.name.startswith(host_hash)) and _has_heartbeat(other_lease):
                    raise BlockingIOError(other_lease)
                other_lease.unlink(missing_ok=True)
            yield
        finally:
            released.set()
            lease_path.unlink(missing_ok=True)


def has_lease(directory: Path) -> bool:
    """Return whether `directory` has a lease file, including a stale one from a killed process."""
    return any(directory.glob("*.lease"))


def _try_flock(file: IO[str]) -> bool:
    """Lock `file` without blocking. Return False if the file system does not support flock."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _run_heartbeat(lease_path: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_INTERVAL_S):
        with suppress(OSError):
            os.utime(lease_path)


def _read_mtime(lease_path: Path) -> float:
    """Opening the file forces NFS to revalidate its attributes; a plain stat may be cached."""
    with lease_path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


def _has_heartbeat(other_lease: Path) -> bool:
    with suppress(FileNotFoundError):
        initial_mtime = _read_mtime(other_lease)
        deadline = time.monotonic() + LEASE_TIMEOUT_S
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_INTERVAL_S / 4)
            if _read_mtime(other_lease) != initial_mtime:
                return True
    return False
