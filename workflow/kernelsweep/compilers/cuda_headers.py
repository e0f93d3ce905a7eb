"""Include directories for one NVRTC. NVIDIA ships the headers in several packages, and any may be absent."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

Version = tuple[int, int]

# One header of each package: the runtime, the compiler's `crt` (for mma.h), and CCCL (for cuda/std/*, cub/*
# and cooperative_groups.h), whose `nv/target` is also included by cuda_fp16.h.
_PACKAGE_HEADERS = ("cuda_fp16.h", "crt/mma.h", "cuda/std/type_traits", "nv/target")
# Before CUDA 13, each wheel has its own directory under `nvidia/`.
_WHEEL_DIRECTORIES = ("cuda_runtime", "cuda_nvcc", "cuda_cccl")
# Under a search root: wheels from CUDA 13 on, earlier wheels, and a toolkit or conda environment.
_PREFIX_PATTERNS = ("nvidia/cu[0-9]*", *(f"nvidia/{name}" for name in _WHEEL_DIRECTORIES), "targets/*")


def find_include_directories(
    library_directory: Path, version: Version, search_roots: Iterable[Path]
) -> tuple[Path, ...]:
    """Return the include directories of the NVRTC in `library_directory`, in search order.

    A package that is not installed with it is taken from the installation under `search_roots` that has
    the same major version and the nearest minor version. CUDA's headers change incompatibly between majors.
    """
    prefix = library_directory.resolve().parent
    is_wheel = prefix.name == "cuda_nvrtc"
    sibling_prefixes = [prefix.parent / name for name in _WHEEL_DIRECTORIES] if is_wheel else [prefix]
    selected: list[Path] = []
    missing_headers = _select_directories(sibling_prefixes, _PACKAGE_HEADERS, selected)
    if missing_headers:
        _select_directories(_find_compatible_prefixes(version, search_roots), missing_headers, selected)
    return tuple(selected)


def _select_directories(prefixes: Iterable[Path], headers: Iterable[str], selected: list[Path]) -> list[str]:
    """Append to `selected` the first directory that has each of `headers`. Return the headers not found."""
    missing_headers = list(headers)
    for prefix in prefixes:
        for directory in (prefix / "include", prefix / "include/cccl"):
            if present_headers := [header for header in missing_headers if _is_readable(directory / header)]:
                selected.append(directory)
                missing_headers = [header for header in missing_headers if header not in present_headers]
    return missing_headers


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK)


def _find_compatible_prefixes(version: Version, search_roots: Iterable[Path]) -> list[Path]:
    """Return the prefixes with `version`'s major: the same minor first, then newer, then older minors."""
    minors: dict[Path, int] = {}
    for root in search_roots:
        for prefix in (*(path for pattern in _PREFIX_PATTERNS for path in sorted(root.glob(pattern))), root):
            if (prefix_version := _read_version(prefix)) and prefix_version[0] == version[0]:
                minors[prefix] = prefix_version[1]
    return sorted(minors, key=lambda prefix: (minors[prefix] < version[1], abs(minors[prefix] - version[1])))


def _read_version(prefix: Path) -> Version | None:
    """Return the CUDA version of the headers under `prefix`, or None if it has none."""
    if prefix.parent.name == "nvidia" and prefix.name in _WHEEL_DIRECTORIES:
        return _read_wheel_version(prefix, f"{prefix.name}_cu[0-9]*")
    header = prefix / "include/cuda_runtime_api.h"
    if _is_readable(header) and (match := re.search(rb"#define CUDART_VERSION +(\d+)", header.read_bytes())):
        return int(match[1]) // 1000, int(match[1]) % 1000 // 10
    if re.fullmatch(r"cu\d+", prefix.name):
        return _read_wheel_version(prefix, "cuda_crt-*") or _read_wheel_version(prefix, "cuda_cccl-*")
    return None


def _read_wheel_version(prefix: Path, package_pattern: str) -> Version | None:
    for metadata in prefix.parent.parent.glob(f"nvidia_{package_pattern}.dist-info"):
        if match := re.search(r"-(\d+)\.(\d+)", metadata.name):
            return int(match[1]), int(match[2])
    return None
