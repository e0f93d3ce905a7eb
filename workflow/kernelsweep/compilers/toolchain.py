"""Select the compiler of a device, and define the compile-only targets."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from kernelsweep.compilers import amd, nvrtc, toolkits
from kernelsweep.compilers.binary import Binary
from kernelsweep.compilers.isolation import isolate_compiler
from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.flags import Flags, Language

Defines = Mapping[str, int | float | str]

# `sm_90`, or `sm_50@12.1` for one particular NVRTC.
_NVIDIA_TARGET = re.compile(r"sm_?(?P<number>\d+[af]?)(?:@(?P<version>.*))?")


def format_preamble(language: Language, flags: Flags, defines: Defines) -> str:
    """Return the lines to prepend to a source. Unlike `-D` options, `#define` lines need no quoting."""
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    if language == "opencl" and not flags.contract:
        lines.append("#pragma OPENCL FP_CONTRACT OFF")
    return "".join(f"{line}\n" for line in lines)


def find_referenced_defines(defines: Defines, text: str) -> tuple[tuple[str, str], ...]:
    """Return the `defines` that `text` or another define references or could form by token pasting.

    Names that start with `_` or `CUDA` are always included, since a toolkit's headers may test them.
    """
    values = " ".join(map(str, defines.values()))
    identifier_sets, has_pasting = (
        (_find_identifiers(text), _find_identifiers(values)),
        "##" in text or "##" in values,
    )

    def is_referenced(name: str) -> bool:
        prefixes = [name[:end] for end in range(1 if has_pasting else len(name), len(name) + 1)]
        return name.startswith(("_", "CUDA")) or any(
            identifiers.intersection(prefixes) for identifiers in identifier_sets
        )

    return tuple((name, str(value)) for name, value in defines.items() if is_referenced(name))


@lru_cache(maxsize=16)
def _find_identifiers(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text))


def compile_text(text: str, device: Device, flags: Flags, defines: Defines, names: Sequence[str]) -> Binary:
    """Compile for a CUDA device or a target. `names` are the entries and symbols to look up."""
    toolkit = _get_toolkit(device) if device.language == "cuda" else None
    with isolate_compiler(format_preamble(device.language, flags, defines) + text) as program:
        if toolkit is None:
            return amd.compile_program(program, device.arch, flags.opencl, names)
        return nvrtc.compile_program(program, toolkit, device.arch, flags.cuda, names)


def _get_toolkit(device: Device) -> toolkits.Toolkit:
    pinned_version = device.name.partition("@")[2] if device.kind == "target" else ""
    if pinned_version and not toolkits.find_by_version(pinned_version):
        raise UnsupportedError(
            f"NVRTC {pinned_version} is not installed; run: {toolkits.format_install_command(pinned_version)}"
        )
    return (
        nvrtc.find_toolkit(device.arch, pinned_version)
        if pinned_version
        else nvrtc.get_device_toolkit(device)
    )


def find_target(name: str) -> Device | None:
    """Return the compile-only target `name`, or None if `name` does not denote one."""
    name = name.strip().lower()
    if name in amd.ARCHITECTURES:
        return Device(name, "opencl", "target", name, amd.get_version())
    if match := _NVIDIA_TARGET.fullmatch(name):
        arch, pinned_version = f"sm_{match['number']}", match["version"] or ""
        # A missing NVRTC version fails only its variants, whose rows give the install command.
        is_missing = pinned_version and not toolkits.find_by_version(pinned_version)
        compiler = (
            f"NVRTC {pinned_version}, not installed"
            if is_missing
            else nvrtc.find_toolkit(arch, pinned_version).label
        )
        return Device(
            f"{arch}@{pinned_version}" if pinned_version else arch, "cuda", "target", arch, compiler
        )
    return None


def list_targets() -> list[Device]:
    """Return every target whose compiler is installed."""
    names = [f"sm_{number}" for number in nvrtc.list_installed_architectures()]
    names += amd.ARCHITECTURES if amd.is_installed() else ()
    return [device for name in names if (device := find_target(name))]


def get_capabilities(device: Device) -> DeviceCapabilities:
    """Return the capabilities of the compiler of a CUDA device or a compile-only target."""
    if device.language == "cuda":
        return DeviceCapabilities(inline_ptx=True, arch=device.arch)
    if device.arch == "cayman":
        return DeviceCapabilities(half="storage", fp64=False, arch=device.arch)
    return DeviceCapabilities(arch=device.arch)


def get_fast_compile_flags(device: Device) -> Flags:
    """Return flags that minimise compile time, for a program that runs once and is not timed."""
    is_supported = device.language == "cuda" and _get_toolkit(device).version >= (12, 9)
    return Flags("hasty", cuda=("--Ofast-compile=mid",) * is_supported)
