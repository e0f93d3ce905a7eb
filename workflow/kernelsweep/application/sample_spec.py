"""Describes sampled launches as the `args`, `launch` and `steps` of a kernel.yaml."""

import filecmp
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count
from pathlib import Path
from typing import Any

import numpy as np

from kernelsweep.application.program_files import ProgramFiles
from kernelsweep.application.trace import BufferRange, LaunchEvent, OtherArgument, TracedArgument
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.signature import Layout, Parameter, Signature
from kernelsweep.execution.inputs import get_scalar_dtype
from kernelsweep.kernel_spec.access_analysis import analyze_usage
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.signatures import build_signature, select_kernels

_OPAQUE_TYPES = {"image": "an image", "sampler_t": "a sampler", "pipe": "a pipe", "queue_t": "a device queue"}


@dataclass(frozen=True)
class KernelInterface:
    signature: Signature
    read_names: frozenset[str]
    written_names: frozenset[str]
    """Both sets are estimates, which a replay confirms."""


@dataclass
class SampledBuffer:
    """One buffer of a sample or of a sequence of samples."""

    name: str
    parameter: Parameter
    range: BufferRange
    before_path: Path
    after_path: Path
    is_read: bool = False
    is_written: bool = False
    has_changed: bool = False


@dataclass(frozen=True)
class SampleSpec:
    keys: dict[str, Any]
    """`entry`, `args`, `launch` and `steps`."""
    buffers: tuple[SampledBuffer, ...]


def analyze_interface(program: ProgramFiles, entry: str, arch: str) -> KernelInterface:
    """Raises a KernelsweepError if the kernel's parameters cannot be described."""
    unit = parse(program.sources, program.defines, (entry,), arch)
    kernel = select_kernels(unit, [entry])[entry]
    for variable in kernel.parameters:
        for word in variable.spelling.split():
            kind = "image" if word.startswith("image") and word.endswith("_t") else word
            if kind in _OPAQUE_TYPES:
                raise UnsupportedError(f"'{variable.name}' is {_OPAQUE_TYPES[kind]}")
    signature, usage = build_signature(unit, kernel), analyze_usage(unit, kernel)
    writable_names = {parameter.name for parameter in signature.parameters if not parameter.const}
    written_names = writable_names & usage.written
    # A buffer with no visible access may still be read, as by a built-in.
    read_names = {parameter.name for parameter in signature.parameters} - (written_names - usage.read)
    return KernelInterface(signature, frozenset(read_names), frozenset(written_names))


def get_element_dtype(layout: Layout) -> np.dtype:
    """Return the structured type of one element, in which the only field of a scalar or vector is `value`."""
    return np.dtype(
        {
            "names": [member.name or "value" for member in layout.fields],
            "formats": [
                np.dtype((get_scalar_dtype(member.scalar), (member.count,) * (member.count > 1)))
                for member in layout.fields
            ],
            "offsets": [member.offset for member in layout.fields],
            "itemsize": layout.size,
        }
    )


def view_fields(raw: np.ndarray | bytes, layout: Layout) -> list[np.ndarray]:
    """Return a view of each field of the whole elements in `raw`."""
    elements = np.frombuffer(raw, get_element_dtype(layout), len(raw) // layout.size)
    return [elements[member.name or "value"] for member in layout.fields]


def describe_samples(
    launches: Sequence[LaunchEvent],
    interfaces: Mapping[str, KernelInterface],
    output_directory: Path,
    clears_unused_contents: bool,
) -> SampleSpec:
    """Describe `launches` as steps, and write their inputs to `data`. Raises UnsupportedError.

    With `clears_unused_contents`, a buffer that is only written starts as zeros, and NaN becomes 0. Such
    contents are usually uninitialised memory, which would distort ranges and errors.
    """
    table = _ArgumentTable()
    steps = [table.add_step(launch, interfaces[launch.kernel.entry]) for launch in launches]
    buffers = tuple(table.buffers.values())
    for first, second in combinations(buffers, 2):
        if first.range.overlaps(second.range) and (first.is_written or second.is_written):
            raise UnsupportedError(
                f"'{first.name}' and '{second.name}' share written memory, but differ in range or type"
            )
    if not any(buffer.is_written for buffer in buffers):
        raise UnsupportedError("it writes no buffer, so there is nothing to check")
    for buffer in buffers:
        contents = _describe_buffer(buffer, output_directory, clears_unused_contents)
        table.args[buffer.name] = contents | ({"output": True} if buffer.is_written else {})
    if len(steps) == 1 and "args" not in steps[0]:
        return SampleSpec({"entry": steps[0]["entry"], "args": table.args, **steps[0]}, buffers)
    return SampleSpec({"args": table.args, "steps": steps}, buffers)


@dataclass
class _ArgumentTable:
    """The entries of `args`. Steps that pass the same buffer or value share one."""

    args: dict[str, Any] = field(default_factory=dict)
    buffers: dict[str, SampledBuffer] = field(default_factory=dict)
    _names: dict[Hashable, str] = field(default_factory=dict)

    def add_step(self, event: LaunchEvent, interface: KernelInterface) -> dict[str, Any]:
        parameters = interface.signature.parameters
        if len(parameters) != len(event.arguments):
            raise UnsupportedError(
                f"the parser finds {len(parameters)} parameters, and the driver {len(event.arguments)}"
            )
        names = {
            parameter.name: self._add_buffer(event, index, interface, argument)
            if isinstance(argument, BufferRange) and parameter.kind == "buffer"
            else self._add_value(parameter, argument)
            for index, (parameter, argument) in enumerate(zip(parameters, event.arguments, strict=True))
        }
        renamed = {parameter: name for parameter, name in names.items() if parameter != name}
        step = {"entry": event.kernel.entry, "args": renamed, "launch": _describe_launch(event)}
        return {key: value for key, value in step.items() if value}

    def _get_name(self, key: Hashable, parameter: Parameter) -> str:
        if key not in self._names:
            candidates = (
                f"{parameter.name}_{number}" if number > 1 else parameter.name for number in count(1)
            )
            self._names[key] = name = next(name for name in candidates if name not in self.args)
            self.args[name] = None
        return self._names[key]

    def _add_value(self, parameter: Parameter, argument: TracedArgument) -> str:
        name = self._get_name((parameter.name, parameter.kind, parameter.layout, argument), parameter)
        self.args[name] = _describe_value(parameter, argument)
        return name

    def _add_buffer(
        self, event: LaunchEvent, index: int, interface: KernelInterface, span: BufferRange
    ) -> str:
        assert event.sample_files
        parameter = interface.signature.parameters[index]
        if span.size < parameter.layout.size:
            raise UnsupportedError(f"'{parameter.name}' has {span.size} bytes, less than one element")
        name = self._get_name((span, parameter.layout), parameter)
        before_path = event.sample_files.get_path(index, "before")
        after_path = event.sample_files.get_path(index, "after")
        buffer = self.buffers.setdefault(name, SampledBuffer(name, parameter, span, before_path, after_path))
        buffer.after_path = after_path
        buffer.is_read |= parameter.name in interface.read_names
        buffer.has_changed |= not (parameter.const or filecmp.cmp(before_path, after_path, shallow=False))
        buffer.is_written |= buffer.has_changed or parameter.name in interface.written_names
        return name


def _describe_launch(event: LaunchEvent) -> dict[str, list[int]]:
    global_size, local_size = event.launch.global_size, event.launch.local_size
    if any(event.global_offset):
        raise UnsupportedError(f"it has the global offset {list(event.global_offset)}")
    if not all(global_size):
        raise UnsupportedError("it has no work-items")
    if not local_size:
        return {"global": list(global_size)}
    if any(size % group_size for size, group_size in zip(global_size, local_size, strict=True)):
        raise UnsupportedError("its global size is not a multiple of its local size")
    return {"global": list(global_size), "local": list(local_size)}


def _describe_value(parameter: Parameter, argument: TracedArgument) -> Any:
    layout = parameter.layout
    match parameter.kind, argument:
        case "value", bytes() as raw if len(raw) == layout.size:
            numbers = [_format_numbers(array[0]) for array in view_fields(raw, layout)]
            if not layout.fields[0].name:
                return numbers[0]
            return {"fields": dict(zip((member.name for member in layout.fields), numbers, strict=True))}
        case "local", OtherArgument("local", size):
            return {"local": -(-size // layout.size)}
        case "buffer", _ if argument in (OtherArgument("local", 8), OtherArgument("local", 0), bytes(8)):
            # A null pointer. The replay shows whether the kernel ignores it.
            return {"shape": 1, "constant": 0}
        case _, OtherArgument("svm"):
            raise UnsupportedError(f"'{parameter.name}' is shared virtual memory")
    raise UnsupportedError(
        f"the argument for `{parameter.spelling} {parameter.name}` does not have that type"
    )


def _format_numbers(numbers: Any) -> Any:
    """Return a number or list for YAML. A float has the fewest digits that identify it in its type."""
    if np.ndim(numbers):
        return list(map(_format_numbers, numbers))
    return int(numbers) if isinstance(numbers, np.integer) else float(str(numbers))


def _describe_buffer(buffer: SampledBuffer, output_directory: Path, clears_unused: bool) -> dict[str, Any]:
    layout = buffer.parameter.layout
    element_count = buffer.range.size // layout.size
    raw = np.fromfile(buffer.before_path, np.uint8)
    fields = view_fields(raw, layout)
    # An update that leaves NaN unchanged may leave 0 unchanged too, so the replay could not tell them apart.
    clears_nan = clears_unused and (buffer.has_changed or not buffer.is_written)
    for array, member in zip(fields, layout.fields, strict=True):
        if clears_nan and member.scalar in FLOAT_TYPES:
            array[np.isnan(array)] = 0
    if (clears_unused and not buffer.is_read) or not raw.any():
        return {"shape": element_count, "constant": 0}
    if layout.fields[0].name:
        columns = list(zip(layout.fields, fields, strict=True))
        # A .npy file cannot describe every padded layout, and padding is not data.
        contents = np.empty(element_count, [(member.name, a.dtype, a.shape[1:]) for member, a in columns])
        for member, array in columns:
            contents[member.name] = array
    else:
        contents = np.ascontiguousarray(fields[0])
    digest = hashlib.sha256(repr((contents.dtype, contents.shape)).encode())
    digest.update(contents.view(np.uint8).data)
    path = output_directory / "data" / f"{digest.hexdigest()[:16]}.npy"
    if not path.exists():
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, contents)
    return {"shape": element_count, "file": f"../../data/{path.name}"}
