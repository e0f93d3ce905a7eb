"""The Python API of `kernelsweep devices`."""

from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from kernelsweep.backends import compilation, icd
from kernelsweep.backends.discovery import format_selector, query_inventory
from kernelsweep.compilers import toolchain
from kernelsweep.core.device import Device, DeviceCapabilities, get_native_types
from kernelsweep.core.errors import InputError, VariantError
from kernelsweep.engine.compile_pool import CompilePool

_FP16_SUPPORT = {
    "full": "yes",
    "operators": "operators only",
    "_Float16": "as _Float16",
    "storage": "storage only",
}


class DeviceSummary(NamedTuple):
    selector: str
    name: str
    compiler: str
    fp64: str
    fp16: str
    bf16: str


def list_devices() -> tuple[list[DeviceSummary], dict[str, str]]:
    """Return a summary of each available device and target, and the reason for each missing one."""
    discovered = query_inventory()
    rows, missing = [], dict(discovered.missing)
    if not any(device.kind == "cpu" for device in discovered.devices):
        missing["cpu"] = icd.NO_CPU_RUNTIME
    with closing(CompilePool()) as pool:
        for device, future in [
            (device, pool.submit(compilation.query_capabilities, device)) for device in discovered.devices
        ]:
            try:
                rows.append(_summarize_device(device, future.result()))
            except VariantError as error:
                missing[format_selector(device)] = str(error)
    targets = (
        _summarize_device(target, toolchain.get_capabilities(target)) for target in toolchain.list_targets()
    )
    for _, group in groupby(targets, lambda row: row[1:]):
        equal_rows = list(group)
        rows.append(equal_rows[0]._replace(selector=" ".join(row.selector for row in equal_rows)))
    for name in ("sm_50", "sm_90", "gfx900"):
        try:
            toolchain.find_target(name)
        except InputError as error:
            missing[name] = str(error)
    return rows, missing


def _summarize_device(device: Device, capabilities: DeviceCapabilities) -> DeviceSummary:
    fp16_support, bf16_support = _FP16_SUPPORT[capabilities.half], "emulated"
    if device.language == "cuda":
        native = get_native_types(device.arch)
        fp16_support, bf16_support = (
            "yes" if name in native else "emulated" for name in ("float16", "bfloat16")
        )
    name = "compile-only" if device.kind == "target" else f"{device.name} ({device.kind})"
    return DeviceSummary(
        format_selector(device),
        name,
        device.compiler,
        "yes" if capabilities.fp64 else "no",
        fp16_support,
        bf16_support,
    )
