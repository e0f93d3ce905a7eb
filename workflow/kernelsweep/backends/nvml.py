"""Queries of NVIDIA's management library, which is optional: containers often have CUDA without it."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from kernelsweep.core.device import Device

KERNEL_MODULE_VERSION = Path("/sys/module/nvidia/version")


@cache
def _load_library() -> Any:
    """Return the initialised `pynvml`, or None if it or libnvidia-ml is missing or unusable."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def get_driver_version() -> str:
    if library := _load_library():
        with suppress(library.NVMLError):
            return library.nvmlSystemGetDriverVersion()
    with suppress(OSError):
        return KERNEL_MODULE_VERSION.read_text().strip()
    return "unknown"


def format_uuid(raw_uuid: bytes, device_name: str) -> str:
    """Return the UUID as NVML and `CUDA_VISIBLE_DEVICES` spell it: `GPU-...`, or `MIG-...` for an instance.

    CUDA and OpenCL give only the 16 bytes. Without NVML, the profile in `device_name` marks an instance.
    """
    digits = uuid.UUID(bytes=raw_uuid)
    if library := _load_library():
        for prefix in ("GPU", "MIG"):
            with suppress(library.NVMLError):
                return library.nvmlDeviceGetUUID(library.nvmlDeviceGetHandleByUUID(f"{prefix}-{digits}"))
    return f"{'MIG' if 'MIG' in device_name.split() else 'GPU'}-{digits}"


def create_clock_reader(device: Device) -> Callable[[], float | None]:
    """Return a function that reads the device's SM clock in MHz, or None if it is unavailable."""
    if not device.arch.startswith("sm_") or not (library := _load_library()):
        return lambda: None
    try:
        handle = library.nvmlDeviceGetHandleByUUID(device.uuid)
        if device.uuid.startswith("MIG-"):  # Clocks belong to the physical GPU.
            handle = library.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
    except library.NVMLError:
        return lambda: None

    def read_clock() -> float | None:
        try:
            return library.nvmlDeviceGetClockInfo(handle, library.NVML_CLOCK_SM)
        except library.NVMLError:
            return None

    return read_clock
