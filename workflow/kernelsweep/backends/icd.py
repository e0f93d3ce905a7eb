"""Register the pip-installed CPU runtime with the OpenCL ICD loader, in addition to the system's drivers."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

INTEL_LIBRARY = Path(sys.prefix, "lib", "libintelocl.so")
SYSTEM_VENDORS = (Path("/etc/OpenCL/vendors"), Path(sys.prefix, "etc/OpenCL/vendors"))


def _is_loadable(library: Path) -> bool:
    """Intel's runtime reads its own path from /proc/self/maps and truncates it at a space."""
    return library.exists() and " " not in str(library.resolve())


_POCL = "install PoCL (`apt install pocl-opencl-icd`, or `pocl` from conda-forge)"
NO_CPU_RUNTIME = (
    f"Intel's OpenCL runtime fails from a path with a space ({INTEL_LIBRARY}); "
    f"move the environment, or {_POCL}"
    if INTEL_LIBRARY.exists() and not _is_loadable(INTEL_LIBRARY)
    else "no CPU OpenCL runtime was found; on x86-64 Linux run "
    f"`pip install intel-opencl-rt intel-cmplr-lib-rt`, elsewhere {_POCL}"
)


@contextmanager
def register_vendors() -> Iterator[None]:
    """Set `OCL_ICD_VENDORS` for the block. The loader reads it once, in the first `get_platforms()`."""
    user_vendors = os.environ.get("OCL_ICD_VENDORS")
    if user_vendors and not Path(user_vendors).is_dir():
        yield
        return
    with tempfile.TemporaryDirectory() as merged_directory:
        for directory in [Path(user_vendors)] if user_vendors else SYSTEM_VENDORS:
            for entry in directory.glob("*.icd"):
                with suppress(OSError):  # The loader also skips a dangling or unreadable entry.
                    shutil.copyfile(entry, Path(merged_directory, entry.name))
        if _is_loadable(INTEL_LIBRARY):
            Path(merged_directory, "kernelsweep-intel.icd").write_bytes(os.fsencode(INTEL_LIBRARY) + b"\n")
        os.environ["OCL_ICD_VENDORS"] = merged_directory
        try:
            yield
        finally:
            del os.environ["OCL_ICD_VENDORS"]
            if user_vendors:
                os.environ["OCL_ICD_VENDORS"] = user_vendors
