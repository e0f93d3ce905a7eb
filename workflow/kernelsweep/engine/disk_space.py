"""A compiler that cannot write its temporary files reports a compile error, which must not be cached."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from kernelsweep.core.errors import KernelsweepError

MIN_FREE_BYTES = 8 * 2**20


def check_scratch_space(compiler: str = "") -> None:
    """Raise KernelsweepError if a directory that `compiler` writes to has under `MIN_FREE_BYTES` free."""
    directories = {"TMPDIR": os.environ.get("TMPDIR") or tempfile.gettempdir()}
    if compiler.startswith("Portable Computing Language"):
        cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
        directories["POCL_CACHE_DIR"] = os.environ.get("POCL_CACHE_DIR") or cache
    for variable, directory in directories.items():
        with suppress(OSError):
            if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
                raise KernelsweepError(
                    f"{directory}: no space left for the compilers' files; free {MIN_FREE_BYTES >> 20} MiB "
                    f"or set {variable}, and run the same command again"
                )
