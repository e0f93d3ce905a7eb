"""Compiles the shim on first use, and caches it by the hash of its sources."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from kernelsweep.core.errors import KernelsweepError
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.hashing import compute_hash

SHIM_DIRECTORY = Path(__file__).with_name("shims")
_OPTIONS = ("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")


def _find_compiler() -> list[str]:
    if compiler := shlex.split(os.environ.get("CC", "")):
        return compiler
    if path := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang"):
        return [path]
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise KernelsweepError("the shim needs a C compiler: install one, set CC, or run `pip install ziglang`")


def build_shim(fallback_directory: Path) -> Path:
    """Return the path of the OpenCL layer. It goes into `fallback_directory` if the cache is not writable."""
    sources = sorted(SHIM_DIRECTORY.glob("*.[ch]"))
    key = compute_hash([path.read_bytes() for path in sources], platform.machine(), platform.libc_ver())
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelsweep")
    name = f"opencl-layer-{key}.so"
    if (directory / name).exists():
        return directory / name
    if not os.access(next(path for path in (directory, *directory.parents) if path.exists()), os.W_OK):
        directory = fallback_directory
    with replace_atomically(directory / name) as temporary_path:
        inputs = [str(path) for path in sources if path.suffix == ".c"]
        command = [*_find_compiler(), *_OPTIONS, *inputs, "-o", str(temporary_path)]
        completed = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if completed.returncode:
            raise KernelsweepError(f"{command[0]} could not compile the shim:\n{completed.stderr[-2000:]}")
    return directory / name
