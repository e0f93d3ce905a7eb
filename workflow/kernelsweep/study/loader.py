"""Load a study file into cases."""

import math
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.core.flags import Flags
from kernelsweep.core.paths import normalize_path
from kernelsweep.core.precisions import PRECISIONS, Precision
from kernelsweep.core.sources import LANGUAGES
from kernelsweep.study.axes import format_variant_limit_error
from kernelsweep.study.baseline import read_baseline
from kernelsweep.study.case import Case, Settings
from kernelsweep.study.data_files import require_file
from kernelsweep.study.expressions import resolve_name
from kernelsweep.study.kernel import KernelDefinition, expand_tolerance_families
from kernelsweep.study.limits import MAX_VARIANTS
from kernelsweep.study.study_model import Baseline, ClusterDevice, FlagsModel, StudyModel
from kernelsweep.study.validators import validate_model
from kernelsweep.study.yaml_loader import YamlPath, read_document

__all__ = ["Baseline", "ClusterDevice", "Study", "find_kernel", "load_cases", "load_study"]

KERNEL_FILES = ("kernel.yaml", "kernel.yml")
DEFAULT_KERNEL_PRECISIONS = ("original", "fp16-storage", "fp16", "fp16-packed")


@dataclass(frozen=True)
class Study:
    name: str
    cases: tuple[Case, ...]
    precisions: tuple[Precision, ...]
    flags: tuple[Flags, ...]
    devices: tuple[str | ClusterDevice, ...]
    settings: Settings
    baseline: Baseline
    seed: int
    files: tuple[Path, ...]
    """Every file that it was read from, by absolute path."""
    kernels: tuple[Mapping[str, Any], ...] = ()
    """The entries of `kernels`, each with the absolute path of its directory as `name`."""
    case_precisions: Mapping[str, tuple[Precision, ...]] = field(default_factory=dict)
    """By case key, for the cases whose entry in `kernels` overrides `precisions`."""
    case_device_kinds: Mapping[str, str | None] = field(default_factory=dict)
    """By case key: the `device_kind` that the case is restricted to, if any."""

    def runs_on(self, case: Case, device: Device) -> bool:
        return self.case_device_kinds.get(case.key) in (None, "cpu" if device.kind == "cpu" else "gpu")

    def get_precisions(self, case: Case) -> tuple[Precision, ...]:
        return self.case_precisions.get(case.key, self.precisions)

    def to_mapping(self) -> dict[str, Any]:
        """Return the study with every default filled in, as plain data that `load_study` accepts."""
        return {
            "name": self.name,
            "kernels": [dict(kernel) for kernel in self.kernels],
            "precisions": [precision.name for precision in self.precisions],
            "flags": [
                {
                    **vars(flag_set),
                    "opencl": _quote_options(flag_set.opencl),
                    "cuda": _quote_options(flag_set.cuda),
                }
                for flag_set in self.flags
            ],
            "devices": [
                device if isinstance(device, str) else device.model_dump(exclude_none=True)
                for device in self.devices
            ],
            "baseline": self.baseline.model_dump(exclude_defaults=True),
            "timeout": self.settings.timeout,
            "cache": self.settings.cache,
            "save_outputs": self.settings.save_outputs,
            "seed": self.seed,
        }


def _format_as_path(path: Path | str) -> str:
    return str(path) if Path(path).is_absolute() else f"./{path}"


def _quote_options(options: Iterable[str]) -> list[str]:
    return [shlex.quote(option) for option in options]


def load_study(source: Path | str | Mapping[str, Any], base: Path | None = None) -> Study:
    """Load a study from a file, a mapping or a kernel's directory (in `DEFAULT_KERNEL_PRECISIONS`).

    Kernels are resolved relative to `base`: by default the file's directory, or the working directory for a
    mapping.
    """
    if isinstance(source, Mapping):
        return _build_study(source, YamlPath("study"), base or Path(), "study", [])
    path = normalize_path(source)
    if path.name in KERNEL_FILES or _find_kernel_file(path):
        directory = path if path.is_dir() else path.parent
        study = {"kernels": _format_as_path(source), "precisions": DEFAULT_KERNEL_PRECISIONS}
        return _build_study(study, YamlPath(str(source)), Path(), directory.name, [])
    if path.is_dir() or path.suffix.lower() in LANGUAGES:
        raise InputError(
            f"{source} is not a study, or a directory with a kernel.yaml; `kernelsweep add FILE` writes one"
        )
    data, yaml_path = read_document(require_file(Path(source).parent, path.name, YamlPath("")))
    return _build_study(data, yaml_path, base or Path(source).parent, path.stem, [path])


def load_cases(kernel: str | Path, seed: int = 0) -> tuple[Case, ...]:
    """Return the cases of one kernel, given by name or directory, in every language that it has."""
    name = kernel if isinstance(kernel, str) or not kernel.exists() else _format_as_path(kernel)
    return _build_study({"kernels": name, "seed": seed}, YamlPath(""), Path(), "study", []).cases


def _build_study(data: Any, yaml_path: YamlPath, base: Path, default_name: str, files: list[Path]) -> Study:
    model = validate_model(StudyModel, data, yaml_path)
    precisions = tuple(PRECISIONS[name] for name in dict.fromkeys(model.precisions))
    flags = _build_flags(model.flags, yaml_path / "flags")
    devices = tuple(dict.fromkeys(model.devices))
    other_axis_lengths = {"flags": len(flags), "devices": len(devices)}
    kernels = _read_kernels(model, yaml_path / "kernels", base, other_axis_lengths)
    by_key: dict[str, Case] = {}
    case_precisions: dict[str, tuple[Precision, ...]] = {}
    kinds: dict[str, str | None] = {}
    for kernel in kernels:
        kind = kernel.choice.device_kind
        selected_precisions = (
            tuple(PRECISIONS[name] for name in dict.fromkeys(kernel.choice.precisions)) or precisions
        )
        for case in kernel.generate_cases():
            case_precisions[case.key] = (
                tuple(dict.fromkeys(case_precisions[case.key] + selected_precisions))
                if case.key in case_precisions
                else selected_precisions
            )
            kinds[case.key] = kind if kinds.get(case.key, kind) == kind else None
            by_key[case.key] = case
    cases = tuple(by_key.values())
    return Study(
        name=model.name or default_name,
        cases=cases,
        precisions=precisions,
        flags=flags,
        devices=devices,
        settings=Settings(model.timeout, model.cache, model.save_outputs),
        baseline=read_baseline(model.baseline, yaml_path / "baseline", cases, flags),
        seed=model.seed,
        files=tuple(dict.fromkeys([*files, *(file for kernel in kernels for file in kernel.files)])),
        kernels=tuple(kernel.to_study_entry() for kernel in kernels),
        case_precisions={
            key: selected_precisions
            for key, selected_precisions in case_precisions.items()
            if selected_precisions != precisions
        },
        case_device_kinds=kinds,
    )


def _read_kernels(
    model: StudyModel, yaml_path: YamlPath, base: Path, other_axis_lengths: Mapping[str, int]
) -> list[KernelDefinition]:
    kernels: list[KernelDefinition] = []
    for index, entry in enumerate(model.kernels):
        choice = entry.model_copy(
            update={
                "tolerance": expand_tolerance_families(model.tolerance)
                | expand_tolerance_families(entry.tolerance)
            }
        )
        kernel = KernelDefinition(
            find_kernel(choice.name, base, yaml_path / index), choice, yaml_path / index, model.seed
        )
        for other in kernels:
            if other.name == kernel.name and not other.file.samefile(kernel.file):
                raise (yaml_path / index).make_error(
                    f"{other.file} has the name '{kernel.name}' too; rename one directory"
                )
        kernels.append(kernel)
        counts = [len(set(loaded.choice.precisions or model.precisions)) for loaded in kernels]
        if (
            sum(len(loaded.points) * count for loaded, count in zip(kernels, counts, strict=True))
            * math.prod(other_axis_lengths.values())
            > MAX_VARIANTS
        ):
            largest = max(kernels, key=lambda loaded: len(loaded.points))
            lengths = {
                name: len({point[name] for point in largest.points})
                for name in largest.space.independent_names
            }
            raise (yaml_path / index).make_error(
                format_variant_limit_error(
                    {"kernels": len(kernels), **lengths, "precisions": max(counts), **other_axis_lengths}
                )
            )
    return kernels


def _build_flags(models: Sequence[FlagsModel], yaml_path: YamlPath) -> tuple[Flags, ...]:
    by_name: dict[str, Flags] = {}
    for index, model in enumerate(models):
        unfused = (
            () if model.contract or any("fmad" in option for option in model.cuda) else ("--fmad=false",)
        )
        flags = Flags(model.name, tuple(model.opencl), (*model.cuda, *unfused), model.contract)
        if by_name.setdefault(flags.name, flags) != flags:
            raise (yaml_path / index).make_error(f"two different sets are named '{flags.name}'")
    return tuple(by_name.values())


def _find_kernel_file(directory: Path) -> Path | None:
    return next((directory / name for name in KERNEL_FILES if os.path.isfile(directory / name)), None)  # noqa: PTH113


def _list_kernel_files(directory: Path) -> dict[str, Path]:
    return {
        file.parent.name: file for name in KERNEL_FILES[::-1] for file in sorted(directory.glob(f"*/{name}"))
    }


def find_kernel(name: str, base: Path, yaml_path: YamlPath) -> Path:
    """Return the path of the kernel.yaml for `name`, an entry of `kernels`, resolved relative to `base`."""
    path = base / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return path
    if "/" in name or name in (".", ".."):
        if file := _find_kernel_file(path):
            return file
        siblings = _list_kernel_files(path.parent)
        hint = f"; {suggest_name(path.name, siblings)}" if siblings else ""
        raise yaml_path.make_error(
            f"there is no {path / KERNEL_FILES[0]}{hint or '; `kernelsweep add FILE` writes one'}"
        )
    # A study in config/ or config/studies/ belongs to the project that contains that directory.
    projects = [
        directory.parent
        for directory in (base.absolute(), base.absolute().parent)
        if directory.name == "config"
    ]
    known_kernels: dict[str, Path] = {}
    for directory in (
        base / "kernels",
        *(directory / "kernels" for directory in projects),
        Path("kernels"),
        base,
        SHIPPED_DIRECTORY / "kernels",
    ):
        kernel_files = _list_kernel_files(directory)
        if match := resolve_name(name, kernel_files):
            return kernel_files[match]
        known_kernels |= kernel_files
    raise yaml_path.make_error(f"unknown kernel '{name}'; {suggest_name(name, known_kernels)}")
