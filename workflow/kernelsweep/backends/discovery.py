"""Resolve a study's device selectors. Drivers are queried in child processes, never in the caller's."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec

from kernelsweep.backends import icd, nvml
from kernelsweep.backends.base import import_backend
from kernelsweep.compilers import toolchain
from kernelsweep.core.device import Device, parse_sm_number
from kernelsweep.core.errors import InputError, VariantError, suggest_name
from kernelsweep.core.flags import Language
from kernelsweep.core.worker_process import WorkerProcess

log = logging.getLogger("kernelsweep")

LANGUAGES: tuple[Language, ...] = ("cuda", "opencl")
_SELECTOR_LANGUAGES: dict[str, tuple[Language, ...]] = {
    "auto": LANGUAGES,
    "gpus": LANGUAGES,
    "cpu": ("opencl",),
    "cuda": ("cuda",),
    "opencl": ("opencl",),
}


@dataclass(frozen=True)
class DeviceInventory:
    devices: list[Device]
    missing: dict[str, str]
    """Why a language has no device, or why the device of a selector such as `cuda:1` cannot be used."""


def _query_driver(language: Language) -> DeviceInventory:
    failures: dict[str, str] = {}
    try:
        devices = import_backend(language).discover_devices(failures.__setitem__)
    except ModuleNotFoundError as error:
        return DeviceInventory(
            [], {language: f"{error.name} is not installed; install kernelsweep's `cuda` extra"}
        )
    except Exception as error:
        return DeviceInventory([], {language: str(error)})
    return DeviceInventory(
        devices, failures if devices or failures else {language: "its driver lists no device"}
    )


def _query_driver_in_subprocess(language: Language) -> DeviceInventory:
    if language == "cuda" and not find_spec("pycuda"):
        return DeviceInventory([], {language: "pycuda is not installed; install kernelsweep's `cuda` extra"})
    process = WorkerProcess(f"the {language} driver")
    try:
        return process.call(_query_driver, language, timeout=120)
    except VariantError as error:
        return DeviceInventory([], {language: str(error)})
    finally:
        process.close()


def query_inventory(languages: Sequence[Language] = LANGUAGES) -> DeviceInventory:
    with ThreadPoolExecutor() as executor:
        inventories = list(executor.map(_query_driver_in_subprocess, languages))
    devices = [device for result in inventories for device in result.devices]
    missing = {name: reason for result in inventories for name, reason in result.missing.items()}
    return DeviceInventory(_deduplicate_devices(devices), missing)


def _deduplicate_devices(devices: Sequence[Device]) -> list[Device]:
    """Drop devices that a second platform also lists, and suffix repeated GPU models with `#2`, `#3`..."""
    distinct = {
        (device.uuid, device.language, device.kind == "cpu" and device.compiler): device
        for device in reversed(devices)
    }.values()
    uuids_by_name: dict[str, list[str]] = {}
    renamed = []
    for device in (device for device in devices if device in distinct):
        uuids = uuids_by_name.setdefault(device.name, [])
        uuids += [] if device.uuid in uuids else [device.uuid]
        number = uuids.index(device.uuid) + 1
        renamed.append(device if number == 1 else replace(device, name=f"{device.name} #{number}"))
    return renamed


def resolve_devices(names: Sequence[str]) -> list[Device]:
    kinds = {name.partition(":")[0].strip().lower() for name in names}
    available = query_inventory(
        [
            language
            for language in LANGUAGES
            if any(language in _SELECTOR_LANGUAGES.get(kind, ()) for kind in kinds)
        ]
    )
    return list(dict.fromkeys(device for name in names for device in select_devices(name, available)))


def select_devices(name: str, available: DeviceInventory) -> list[Device]:
    """Return the devices in `available` that the selector `name` denotes, or raise `InputError`."""
    kind, _, qualifier = (part.strip() for part in name.lower().partition(":"))
    if kind not in _SELECTOR_LANGUAGES:
        if target := toolchain.find_target(name):
            return [target]
        valid_names = [
            *_SELECTOR_LANGUAGES,
            "cuda:0",
            *(candidate.name for candidate in toolchain.list_targets()),
        ]
        raise InputError(f"unknown device '{name}'; {suggest_name(name, valid_names)}")
    gpus = [device for device in available.devices if device.kind == "gpu"]
    cpus = [device for device in available.devices if device.kind == "cpu"]
    language_devices = [device for device in available.devices if device.language == kind]
    selected = {
        "auto": [device for device in gpus if device.uuid == gpus[0].uuid] or cpus[:1],
        "gpus": gpus,
        "cpu": cpus[:1],
        "cuda": [device for device in language_devices if str(device.index[0]) == (qualifier or "0")],
        "opencl": [
            device for device in language_devices if qualifier in f"{device.name} {device.compiler}".lower()
        ][:1],
    }[kind]
    if not selected:
        raise InputError(f"no device for '{name}': {_explain_missing_device(kind, available)}")
    if kind in ("auto", "gpus"):
        _warn_about_fallback(kind, selected, available)
    return selected


def _warn_about_fallback(kind: str, selected: Sequence[Device], available: DeviceInventory) -> None:
    """Log why an NVIDIA GPU is used through OpenCL only, or not at all."""
    if not (reasons := "; ".join(_list_failures(available, ("cuda",)))):
        return
    cuda_uuids = {device.uuid for device in selected if device.language == "cuda"}
    fallbacks = [
        device.name
        for device in selected
        if device.uuid not in cuda_uuids
        and (parse_sm_number(device.arch) or nvml.KERNEL_MODULE_VERSION.exists())
    ]
    if fallbacks:
        log.warning("'%s' uses %s through OpenCL only (%s)", kind, ", ".join(fallbacks), reasons)
    elif "cuda" not in available.missing:
        log.warning("'%s' skips a GPU (%s)", kind, reasons)


def _list_failures(available: DeviceInventory, languages: Sequence[Language]) -> list[str]:
    return [
        f"{name}: {reason}"
        for name, reason in available.missing.items()
        if name.partition(":")[0] in languages
    ]


def _explain_missing_device(kind: str, available: DeviceInventory) -> str:
    reasons = _list_failures(available, _SELECTOR_LANGUAGES[kind])
    if kind in ("auto", "cpu"):
        return "; ".join([icd.NO_CPU_RUNTIME, *reasons])
    selectors = [
        f"{format_selector(device)}"
        for device in available.devices
        if device.language in _SELECTOR_LANGUAGES[kind]
    ]
    return "; ".join([*reasons, *([f"present are {', '.join(selectors)}"] if selectors else [])])


def format_selector(device: Device) -> str:
    """Return the selector that denotes `device` in a study."""
    if device.kind == "target":
        return device.name
    return f"cuda:{device.index[0]}" if device.language == "cuda" else f"opencl:{device.name}"
