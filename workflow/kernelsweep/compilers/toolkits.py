"""The installed CUDA toolkits. No one NVRTC covers every architecture, so there may be several."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from kernelsweep.compilers.cuda_headers import find_include_directories
from kernelsweep.core.errors import InputError

TOOLKITS_VARIABLE = "KERNELSWEEP_TOOLKITS"
SYSTEM_DIRECTORY = Path("/usr/local")
# This library's file name has the full version, so the version is known without loading NVRTC.
_BUILTINS_PREFIX = "libnvrtc-builtins.so."
# Under a search root: wheels from CUDA 13 on, earlier wheels, and a toolkit or conda environment.
_LIBRARY_DIRECTORIES = ("nvidia/cu[0-9]*/lib", "nvidia/cuda_nvrtc/lib", "targets/*/lib", "lib64", "lib")


@dataclass(frozen=True)
class Toolkit:
    version: tuple[int, int]
    library_directory: Path
    uses_bindings: bool = False
    """Whether this is the NVRTC that cuda-bindings has loaded."""
    search_roots: tuple[Path, ...] = field(default_factory=lambda: tuple(list_search_roots()), compare=False)
    """Resolved at construction, since compilation runs in another working directory."""

    @cached_property
    def include_directories(self) -> tuple[Path, ...]:
        return find_include_directories(self.library_directory, self.version, self.search_roots)

    @property
    def version_string(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    @property
    def label(self) -> str:
        return f"NVRTC {self.version_string}"

    @property
    def nvrtc(self) -> Path:
        return min(self.library_directory.glob("libnvrtc.so.*"))

    @property
    def builtins(self) -> Path:
        return self.library_directory / (_BUILTINS_PREFIX + self.version_string)


@cache
def get_default_toolkit() -> Toolkit:
    """Return the toolkit that cuda-bindings loads (its major version only), or else the newest installed."""
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "")
        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        if installed := _find_toolkits():
            return installed[0]
        cause = str(error).partition("\n")[0]
        raise InputError(f"NVRTC is missing ({cause}); install kernelsweep's `targets` extra") from None
    return Toolkit((major, minor), library.parent, uses_bindings=True)


@cache
def list_other_toolkits() -> tuple[Toolkit, ...]:
    """Return every toolkit whose version differs from the default's, newest first."""
    return tuple(toolkit for toolkit in _find_toolkits() if toolkit.version != get_default_toolkit().version)


def _find_toolkits() -> list[Toolkit]:
    """Return one toolkit of each version under `list_search_roots()`, newest first."""
    by_version: dict[tuple[int, int], Toolkit] = {}
    for directory in (
        path
        for root in list_search_roots()
        for pattern in _LIBRARY_DIRECTORIES
        for path in root.glob(pattern)
    ):
        for library in directory.glob(_BUILTINS_PREFIX + "*.*"):
            major, minor = map(int, library.name.removeprefix(_BUILTINS_PREFIX).split(".")[:2])
            by_version.setdefault((major, minor), Toolkit((major, minor), directory))
    return [by_version[version] for version in sorted(by_version, reverse=True)]


def find_by_version(version: str) -> list[Toolkit]:
    """Return a list of the toolkit of `version`, such as `12.1`. It is empty if that is not installed."""
    if not re.fullmatch(r"\d+\.\d+", version):
        raise InputError(f"'@{version}': give NVRTC's version as MAJOR.MINOR, as in sm_50@12.1")
    return [
        toolkit
        for toolkit in (get_default_toolkit(), *list_other_toolkits())
        if toolkit.version_string == version
    ]


def list_search_roots() -> list[Path]:
    """Return the directories that may contain a toolkit from pip, conda or NVIDIA's installer."""
    configured = [
        Path(path).expanduser() for path in os.environ.get(TOOLKITS_VARIABLE, "").split(os.pathsep) if path
    ]
    extra = sorted(Path(sys.prefix).glob("toolkits/*"))
    cuda_homes = [
        Path(path) for name in ("CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX") if (path := os.getenv(name))
    ]
    system = sorted(SYSTEM_DIRECTORY.glob("cuda*"))
    paths = [*configured, *map(Path, sys.path), *extra, Path(sys.prefix), *cuda_homes, *system]
    return [path.absolute() for path in paths]


def format_install_command(version: str) -> str:
    """Return the pip command for NVRTC `version`, with a separate directory as versions share file names."""
    major = version.partition(".")[0]
    suffix = f"-cu{major}" if major in ("11", "12") else ""
    # CCCL has its own minor versions, and supports every release of its major version.
    versions = {"nvrtc": version, "runtime": version, "nvcc" if suffix else "crt": version, "cccl": major}
    packages = " ".join(f"'nvidia-cuda-{name}{suffix}=={pin}.*'" for name, pin in versions.items())
    return f"pip install --target '{Path(sys.prefix, 'toolkits', version)}' {packages}"
