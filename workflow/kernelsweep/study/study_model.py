"""The pydantic models of a study file."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from kernelsweep.core.errors import suggest_name
from kernelsweep.core.flags import PRESETS
from kernelsweep.study.kernel_model import Axes, Tolerance
from kernelsweep.study.validators import (
    LOWER,
    Identifier,
    Model,
    Options,
    PrecisionName,
    Term,
    Terms,
    Text,
    Texts,
    accept_one_or_many,
    declare_input_forms,
    make_validation_error,
    to_list,
)


class KernelChoice(Model):
    """A kernel, with this study's overrides."""

    name: Text
    """A name under kernels/, or a directory relative to this file."""
    params: Axes = {}
    defines: Axes = {}
    where: Terms = []
    """Conditions besides the kernel's own."""
    tolerance: Tolerance = {}
    keep: Texts = []
    precisions: Annotated[list[PrecisionName], accept_one_or_many(str)] = []
    """Overrides the study's precisions."""
    language: Annotated[Literal["opencl", "cuda"], LOWER] | None = None
    """Use only this version of the kernel."""
    device_kind: Annotated[Literal["cpu", "gpu"], LOWER] | None = None
    """Use this entry only on such devices. A compile-only target counts as a GPU."""

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, Mapping) else {"name": data}


class FlagsModel(Model):
    """A named set of compiler options."""

    name: Text
    opencl: Options = []
    cuda: Options = []
    contract: bool = True
    """Whether a * b + c may be fused."""

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            return data
        if not (preset := PRESETS.get(str(data).strip().lower())):
            usage = "your own options go in {name: NAME, opencl: OPTIONS, cuda: OPTIONS}"
            hint = usage if str(data).startswith("-") else suggest_name(str(data), PRESETS)
            raise make_validation_error(f"unknown flags '{data}'; {hint}")
        return vars(preset)


def _normalize_flag_sets(value: Any) -> list[Any]:
    """Turn the form {NAME: OPTIONS} into the form {name: NAME, ...}."""
    sets = []
    for item in to_list(value):
        if not isinstance(item, Mapping) or any(str(key).lower() in FlagsModel.model_fields for key in item):
            sets.append(item)
            continue
        for name, options in item.items():
            by_language = options if isinstance(options, Mapping) else {"opencl": options, "cuda": options}
            sets.append(name if options is None else {"name": name, **by_language})
    return sets


class ClusterDevice(Model):
    """GPUs that Slurm allocates."""

    name: Text
    """A label for these GPUs; the default is their model or partition."""
    partition: Text | None = None
    gpu_model: Text | None = None
    count: int = Field(1, ge=1, le=1024)
    """How many to use at once."""
    device: Text = "auto"
    """The device selector to use on the node."""

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        lowercase_data = {str(key).lower(): value for key, value in data.items()}
        if "name" in lowercase_data:
            return data
        return {
            "name": lowercase_data.get("gpu_model") or lowercase_data.get("partition") or "cluster",
            **data,
        }


def _parse_device(value: Any) -> Any:
    if isinstance(value, Mapping):
        return ClusterDevice.model_validate(value)
    if not isinstance(value, str):
        raise make_validation_error(f"expected a device's name or a cluster device; found {value!r}")
    kind, colon, rest = value.partition(":")
    return kind.strip().lower() + colon + rest.strip()


class Baseline(Model):
    """What speed-ups are relative to. An omitted key takes the variant's value, or the default."""

    precision: PrecisionName | None = None
    flags: Text | None = None
    kernel: Text | None = None
    device: Text | None = None
    """Part of a device's name."""
    language: Annotated[Literal["opencl", "cuda"], LOWER] | None = None
    params: dict[Identifier, Term] = {}
    defines: dict[Identifier, Term] = {}


def _validate_directory_name(name: str) -> str:
    if re.search(r"[/\0-\x1f]|^\.\.?$", name) or len(name.encode()) > 200:
        raise make_validation_error(
            "is used as a directory name, so it may have no / or line break, and at most 200 bytes"
        )
    return name


class StudyModel(Model):
    """A study: kernels × precisions × flags × devices."""

    name: Annotated[Text, AfterValidator(_validate_directory_name)] | None = None
    """The default is the file's name."""
    kernels: Annotated[list[KernelChoice], Field(min_length=1), accept_one_or_many(KernelChoice | str)]
    precisions: Annotated[list[PrecisionName], Field(min_length=1), accept_one_or_many(str)] = ["original"]
    flags: Annotated[
        list[FlagsModel],
        Field(min_length=1),
        BeforeValidator(
            _normalize_flag_sets,
            json_schema_input_type=str | dict[str, Any] | list[str | FlagsModel | dict[str, Any]],
        ),
    ] = Field(["default"], validate_default=True)
    """Presets (default, strict, mad, fast), or sets of your own."""
    devices: Annotated[
        list[Annotated[Any, AfterValidator(_parse_device)]],
        Field(min_length=1),
        accept_one_or_many(ClusterDevice | str),
    ] = ["auto"]
    """auto, cpu, cuda:0, opencl:<part of a name>, a compile-only target, or a cluster device."""
    baseline: Annotated[Any, declare_input_forms(Baseline, str)] = {}
    """What speed-ups are relative to."""
    tolerance: Tolerance = {}
    """Overrides the tolerance of every kernel."""
    timeout: float = Field(60.0, gt=0, le=1e6)
    """Seconds for one variant."""
    cache: Annotated[Literal["hot", "cold"], LOWER] = "hot"
    """Whether the device's cache is flushed before each timed launch."""
    save_outputs: bool = False
    """Whether each variant's checked buffers are written to outputs/<id>/<name>.npy."""
    seed: int = Field(0, ge=0)
    """The seed of all random inputs."""
