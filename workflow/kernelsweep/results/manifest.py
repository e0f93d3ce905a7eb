"""manifest.json: the study, devices, host and package versions of a run."""

import json
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError
from kernelsweep.core.files import write_atomic
from kernelsweep.core.row import Row
from kernelsweep.results.schema import FORMAT_VERSION

Manifest = dict[str, Any]

# The packages whose version can change a row or an output file.
PACKAGES = (
    "kernelsweep",
    "snakemake",
    "numpy",
    "ml-dtypes",
    "pyarrow",
    "libclang",
    "pyopencl",
    "intel-opencl-rt",
    "pycuda",
    "cuda-bindings",
    "cupti-python",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvdisasm",
    "ziglang",
)


def write_manifest(
    path: Path,
    study: Mapping[str, Any],
    devices: Sequence[Device],
    rows: Sequence[Row],
    data_files: Mapping[str, str],
    study_file: str | None = None,
    extra_entries: Manifest | None = None,
) -> Manifest:
    """Write and return the manifest. `study` is resolved; `data_files` maps each file to its SHA-256."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": study.get("name", path.parent.name),
        "seed": study.get("seed", 0),
        **summarize_rows(rows),
        **(extra_entries or {}),
        "host": {"name": platform.node(), "system": _describe_system(), "python": platform.python_version()},
        "packages": _get_package_versions(),
        "devices": [_describe_device(device, rows) for device in devices],
        "data_files": dict(data_files),
        "study": study,
        "study_file": study_file,
    }
    return save_manifest(path, manifest)


def summarize_rows(rows: Sequence[Row]) -> Manifest:
    """Return the manifest entries `created`, `variants` and `statuses`."""
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "variants": len(rows),
        "statuses": dict(Counter(row["status"] for row in rows)),
    }


def save_manifest(path: Path, manifest: Manifest) -> Manifest:
    """Write `manifest` to `path`, and return it after a JSON round trip."""
    text = json.dumps(manifest, indent=2, default=str)
    write_atomic(path, f"{text}\n".encode())
    return json.loads(text)


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest. Raise InputError if it is missing, corrupt or of a newer format version."""
    path = Path(directory) / "manifest.json"
    if not path.is_file():
        raise InputError(f"{directory}: not a finished results directory: it has no manifest.json")
    try:
        manifest = json.loads(path.read_bytes())
        format_version = int(manifest["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: corrupt ({error}); run the study again to rewrite it") from None
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{directory}: these results are in format {format_version}, and this kernelsweep reads "
            f"formats up to {FORMAT_VERSION}; upgrade kernelsweep"
        )
    return manifest


def _describe_system() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def _get_package_versions() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _describe_device(device: Device, rows: Sequence[Row]) -> dict[str, Any]:
    device_rows = [
        row
        for row in rows
        if (row["device"], row["language"]) == (device.name, device.language)
        and (row["device_uuid"] or device.uuid) == device.uuid
    ]
    clocks = [row["clock_mhz"] for row in device_rows if row["clock_mhz"]]
    return asdict(device) | {
        "lowest_clock_mhz": min(clocks, default=None),
        "highest_clock_mhz": max(clocks, default=None),
        "timer": ", ".join(sorted({row["timer"] for row in device_rows if row["timer"]})),
        "cache": ", ".join(sorted({row["cache"] for row in device_rows if row["cache"]})),
    }
