"""Atomic file writes, and the paths of the packaged data files."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# The Snakefile, profiles, default study and built-in kernels: inside a wheel, or at the top of a checkout.
SHIPPED_DIRECTORY = (
    PACKAGE_DIRECTORY / "shipped"
    if (PACKAGE_DIRECTORY / "shipped").is_dir()
    else PACKAGE_DIRECTORY.parent.parent
)
SHIPPED = SHIPPED_DIRECTORY
"""The documented name, which workflows that import the rules as a module use."""
PARTIAL_FILE_GLOB = f".{'[0-9a-f]' * 32}.partial"
"""A glob for the temporary files that remain if a process is killed during an atomic write."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
