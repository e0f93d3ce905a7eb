"""A device or compile-only target, as picklable data."""

import re
from dataclasses import dataclass
from typing import Literal

from kernelsweep.core.dtypes import list_narrow_types
from kernelsweep.core.flags import Language

# The first NVIDIA architecture with an architecture-specific (`a`) and a family-specific (`f`) target.
MIN_SUFFIX_SM = {"a": 90, "f": 100}


def parse_sm_number(arch: str) -> int | None:
    """Return 90 for `sm_90` or `sm_90a`, and None if `arch` is not an NVIDIA architecture."""
    match = re.match(r"sm_(\d+)", arch)
    return int(match[1]) if match else None


def get_specific_macros(arch: str) -> dict[str, str]:
    """Return the macros of `arch`'s specific target, for which a source that tests them is compiled."""
    number, macros = parse_sm_number(arch) or 0, {}
    if number >= MIN_SUFFIX_SM["a"]:
        macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = f"{number}0"
        if not arch.endswith("f"):
            macros |= {"__CUDA_ARCH_SPECIFIC__": f"{number}0", f"__CUDA_ARCH_FEAT_SM{number}_ALL": "1"}
    return macros


def get_native_types(arch: str) -> list[str]:
    """Return the narrow types for which `arch` has native arithmetic."""
    sm_number = parse_sm_number(arch) or 0
    return [dtype.name for dtype in list_narrow_types() if dtype.min_sm and sm_number >= dtype.min_sm]


@dataclass(frozen=True)
class Device:
    """A device as one backend exposes it. A GPU that runs both languages has two, with the same `uuid`."""

    name: str
    """The `device` column: the model (`#2` marks a second one), or the target's name."""
    language: Language
    kind: Literal["gpu", "cpu", "accelerator", "target"]
    arch: str = ""
    """`sm_90`, `gfx900` or `cayman`; empty where only the driver knows."""
    compiler: str = ""
    driver: str = ""
    uuid: str = ""
    """Identifies the physical device. Empty for a target."""
    index: tuple[int, ...] = ()
    """The backend's index: (ordinal,) for CUDA, (platform, device) for OpenCL."""
    memory_bytes: int = 0
    cache_bytes: int = 0
    compute_units: int = 0
    max_clock_mhz: int = 0

    @property
    def physical_id(self) -> str:
        """Equal for the CUDA and OpenCL views of one physical device."""
        return self.uuid or self.name

    @property
    def identity(self) -> tuple[str, ...]:
        """The attributes that can affect a result row; part of the variant id."""
        return (self.name, self.language, self.arch, self.compiler, self.driver, self.uuid)


@dataclass(frozen=True)
class DeviceCapabilities:
    """The features that a device's compiler accepts, detected by test compilations."""

    half: Literal["full", "operators", "_Float16", "storage"] = "full"
    """
    full: `half` with operators and built-ins (CUDA, or OpenCL with cl_khr_fp16).
    operators: `half` and its vectors with operators but no built-ins (NVIDIA's OpenCL).
    _Float16: only clang's `_Float16` (PoCL). storage: only `vload_half` and `vstore_half`.
    """
    fp64: bool = True
    inline_ptx: bool = False
    arch: str = ""
