"""A hash of the installed code. It is part of each variant id, so an upgrade invalidates stored results."""

from functools import cache
from importlib.metadata import version

from kernelsweep.core.files import PACKAGE_DIRECTORY
from kernelsweep.core.hashing import compute_hash

_MEASUREMENT_PACKAGES = ("core", "study", "transform", "compilers", "backends", "execution", "engine")
_REPORT_PACKAGES = ("results", "analysis", "report")
_LIBRARIES = ("numpy", "libclang")


@cache
def compute_code_fingerprint(for_reports: bool = False) -> str:
    """Hash the files of the packages that measure variants, or of those that aggregate and report them."""
    packages = _REPORT_PACKAGES if for_reports else _MEASUREMENT_PACKAGES
    files = sorted(path for package in packages for path in (PACKAGE_DIRECTORY / package).rglob("*.*"))
    contents = [path.read_bytes() for path in files if "__pycache__" not in path.parts]
    return compute_hash(contents, [version(name) for name in _LIBRARIES])
