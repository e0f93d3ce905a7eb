"""Fingerprints of the paths that a Python reference depends on, as stored in the `dependencies` column.

A name is a path relative to the kernel's directory. A name that ends in `/` denotes a directory listing.
"""

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

MISSING, DIRECTORY, SPECIAL = "missing", "directory", "special"
"""The fingerprints of paths that have no contents to hash."""
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def compute_fingerprint(path: str) -> str:
    """Return the SHA-256 of a file or a directory listing, or `MISSING`, `DIRECTORY` or `SPECIAL`."""
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode) != path.endswith("/"):
            return DIRECTORY if stat.S_ISDIR(status.st_mode) else MISSING
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return SPECIAL
        # A second write within the timestamp resolution would leave the cache key unchanged.
        if time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS:
            return _hash_contents(path)
        return _hash_cached(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except (OSError, ValueError):
        return MISSING


def list_entries(directory: Path) -> list[str]:
    """Return the sorted entry names of `directory`, each subdirectory with a trailing `/`."""
    with os.scandir(directory) as entries:
        return sorted(entry.name + "/" * entry.is_dir() for entry in entries if entry.name != "__pycache__")


def _hash_contents(path: str) -> str:
    if path.endswith("/"):
        return hashlib.sha256(os.fsencode("\0".join(list_entries(Path(path))))).hexdigest()
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=65536)
def _hash_cached(path: str, _version: tuple[int, ...]) -> str:
    return _hash_contents(path)


def has_changed(kernel_directory: Path, fingerprints: Mapping[str, str]) -> bool:
    """Return whether any name in `fingerprints` has a different fingerprint now."""
    return any(
        compute_fingerprint(f"{kernel_directory}/{name}") != fingerprint
        for name, fingerprint in fingerprints.items()
    )
