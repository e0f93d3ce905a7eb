"""Compile for any device or compile-only target, and query the capabilities of its compiler."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from kernelsweep.backends.base import import_backend
from kernelsweep.compilers import toolchain
from kernelsweep.compilers.binary import Binary
from kernelsweep.compilers.isolation import isolate_compiler
from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.dtypes import FLOAT_TYPES, list_narrow_types
from kernelsweep.core.errors import CompileError
from kernelsweep.core.flags import PRESETS, Flags

_TYPE_HEADERS = "|".join(re.escape(dtype.cuda.header) for dtype in list_narrow_types())
_UNTRACKED_INCLUDE = re.compile(rf"(?:#\s*|-)include\b(?!\s*<(?:{_TYPE_HEADERS})>)")
"""Such a header could use any define or have been edited, so the build is not cached."""
_FP16_PRAGMA = FLOAT_TYPES["float16"].opencl.pragma + "\n"
# In order of decreasing support. Drivers misreport cl_khr_fp16, so each level is tested with a build.
_HALF_PROBES = {
    "full": _FP16_PRAGMA + "kernel void k(global half2* x) { x[0] = fma(x[1], sqrt(x[2]), x[3]) * x[4]; }",
    "operators": _FP16_PRAGMA + "kernel void k(global half2* x) { x[0] = x[1] * x[2] + x[3]; }",
    "_Float16": "kernel void k(global _Float16* x) { x[0] = x[1] * x[2] + x[3]; }",
}


def uses_driver_compiler(device: Device) -> bool:
    return device.language == "opencl" and device.kind != "target"


def build_binary(
    text: str,
    device: Device,
    names: Sequence[str],
    flags: Flags = PRESETS["default"],
    defines: Mapping[str, int | float | str] | None = None,
) -> Binary:
    """Compile `text` and resolve the entries and symbols in `names`.

    Builds are cached by the defines that `text` references, so variants that differ only in sizes or in
    launch-only defines share one `Binary`.
    """
    options = (option.removeprefix("-D") for option in flags.get_options(device.language))
    compiler_input = " ".join([text, *names, *options])
    if _UNTRACKED_INCLUDE.search(compiler_input):
        return _build_uncached(text, device, names, flags, (defines or {}).items())
    return _build_cached(
        text, device, tuple(names), flags, toolchain.find_referenced_defines(defines or {}, compiler_input)
    )


def _build_uncached(
    text: str,
    device: Device,
    names: Sequence[str],
    flags: Flags,
    defines: Iterable[tuple[str, int | float | str]],
) -> Binary:
    if not uses_driver_compiler(device):
        return toolchain.compile_text(text, device, flags, dict(defines), names)
    runtime = import_backend("opencl").open_runtime(device)
    with isolate_compiler(toolchain.format_preamble("opencl", flags, dict(defines)) + text) as program:
        return runtime.build_binary(program, flags.opencl, names)


_build_cached = lru_cache(maxsize=64)(_build_uncached)


def query_capabilities(device: Device) -> DeviceCapabilities:
    if not uses_driver_compiler(device):
        return toolchain.get_capabilities(device)
    fp64 = bool(import_backend("opencl").open_runtime(device).handle.double_fp_config)
    baseline = DeviceCapabilities("storage", fp64, inline_ptx=device.arch.startswith("sm_"), arch=device.arch)
    for half_support, text in _HALF_PROBES.items():
        try:
            build_binary(text, device, ["k"])
        except CompileError:
            continue
        return replace(baseline, half=half_support)  # type: ignore[arg-type]
    return baseline
