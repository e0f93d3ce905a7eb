"""A study's variants, their ids and their baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.flags import Flags, Language
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.precisions import PRECISIONS, Precision
from kernelsweep.study.axes import format_variant_limit_error
from kernelsweep.study.baseline import BaselineCases
from kernelsweep.study.case import Case, Settings, Variant
from kernelsweep.study.limits import MAX_VARIANTS
from kernelsweep.study.loader import Study


@dataclass(frozen=True)
class Matrix:
    variants: dict[str, Variant]
    unlisted_baselines: dict[str, Variant]
    """Baselines that the study does not list."""
    baselines: dict[str, str]
    """The baseline's id for each id in `variants` that has a baseline."""


def compute_variant_id(variant: Variant, code_fingerprint: str) -> str:
    """Hash everything that can affect the variant's row. `code_fingerprint` identifies the measuring code."""
    setup = _hash_setup(variant.precision, variant.flags, variant.device, variant.settings, code_fingerprint)
    return compute_hash(variant.case.key, setup)


@lru_cache(maxsize=4096)
def _hash_setup(
    precision: Precision, flags: Flags, device: Device, settings: Settings, code_fingerprint: str
) -> str:
    options = (flags.name, flags.get_options(device.language), flags.contract)
    measurement = (float(settings.timeout), settings.cache, settings.save_outputs, code_fingerprint)
    return compute_hash(precision.name, precision.passes, options, device.identity, *measurement)


def expand_study(
    study: Study,
    devices: Sequence[Device],
    code_fingerprint: str,
    get_source_precision: Callable[[Case], str],
) -> Matrix:
    """Return the variants of `study` on `devices`, with their ids and baselines.

    `get_source_precision` returns the name of the precision that equals a case's unconverted source.
    """
    pairs = [pair for pair in _pair_cases_with_devices(study.cases, devices) if study.runs_on(*pair)]
    if sum(len(study.get_precisions(case)) for case, _ in pairs) * len(study.flags) > MAX_VARIANTS:
        lengths = {"precisions": len(study.precisions), "flags": len(study.flags)}
        raise InputError(
            format_variant_limit_error({"params and defines on each device": len(pairs), **lengths})
        )
    baselines = _BaselineResolver(study, devices, get_source_precision)
    matrix = Matrix({}, {}, {})
    for case, device in pairs:
        baseline = baselines.get_baseline(case, device)
        baseline_id = compute_variant_id(baseline, code_fingerprint)
        matrix.unlisted_baselines[baseline_id] = baseline
        for precision in study.get_precisions(case):
            for flags in study.flags:
                variant = Variant(case, precision, flags, device, study.settings)
                key = compute_variant_id(variant, code_fingerprint)
                matrix.variants[key] = variant
                matrix.baselines[key] = baseline_id
    for key in matrix.unlisted_baselines.keys() & matrix.variants.keys():
        del matrix.unlisted_baselines[key]
    return matrix


def _pair_cases_with_devices(
    cases: Sequence[Case], devices: Sequence[Device]
) -> Iterator[tuple[Case, Device]]:
    """Yield each case with each device that supports its language. Cases that share buffers are adjacent."""
    views: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        views[device.physical_id].append(device)
    kernels: dict[str, dict[tuple[str, ...], list[Case]]] = defaultdict(lambda: defaultdict(list))
    languages: dict[str, dict[Language, None]] = defaultdict(dict)
    for case in cases:
        kernels[case.kernel][
            tuple(argument.key for argument in case.args.values() if argument.kind == "buffer")
        ].append(case)
        languages[case.kernel][case.sources.language] = None
    for kernel, groups in kernels.items():
        for device_views in views.values():
            usable = [
                (device, device.language) for device in device_views if device.language in languages[kernel]
            ]
            # A device that supports none of the kernel's languages gets `unsupported` rows.
            for device, language in usable or [(device_views[0], next(iter(languages[kernel])))]:
                for group in groups.values():
                    yield from ((case, device) for case in group if case.sources.language == language)


class _BaselineResolver:
    def __init__(
        self, study: Study, devices: Sequence[Device], get_source_precision: Callable[[Case], str]
    ) -> None:
        self.study, self.get_source_precision = study, get_source_precision
        self.cases = BaselineCases(study.cases, study.baseline)
        self.flags = next(
            (flag_set for flag_set in study.flags if flag_set.name == study.baseline.flags), study.flags[0]
        )
        self.devices = {device: self._select_device(device, devices) for device in devices}

    def _select_device(self, device: Device, devices: Sequence[Device]) -> Device:
        name, language = self.study.baseline.device, self.study.baseline.language or device.language
        if name:
            pattern = name.lower().removeprefix("opencl:")
            views = [
                candidate
                for candidate in devices
                if pattern in (candidate.name.lower(), candidate.kind, _format_cuda_selector(candidate))
            ]
            views = views or [candidate for candidate in devices if pattern in candidate.name.lower()]
            if not views:
                hint = suggest_name(name, (candidate.name for candidate in devices))
                raise InputError(f"baseline.device: the study runs on no '{name}'; {hint}")
        else:
            views = [
                device,
                *(candidate for candidate in devices if candidate.uuid and candidate.uuid == device.uuid),
            ]
        return next((candidate for candidate in views if candidate.language == language), views[0])

    def get_baseline(self, case: Case, device: Device) -> Variant:
        baseline_device = self.devices[device]
        if baseline_case := self.cases.find_baseline(case, baseline_device.language):
            case, device = baseline_case, baseline_device
        return Variant(case, self._select_precision(case), self.flags, device, self.study.settings)

    def _select_precision(self, case: Case) -> Precision:
        if self.study.baseline.precision:
            return PRECISIONS[self.study.baseline.precision]
        original, listed = PRECISIONS["original"], self.study.get_precisions(case)
        if original in listed:
            return original
        source_precision = PRECISIONS[self.get_source_precision(case)]
        return source_precision if source_precision in listed else original


def _format_cuda_selector(device: Device) -> str | None:
    return f"cuda:{device.index[0]}" if device.language == "cuda" and device.index else None
