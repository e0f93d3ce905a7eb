"""Writes the substitution table, whose format is in docs/shims.md."""

import json
import math
import os
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kernelsweep.application.captured import CapturedKernel
from kernelsweep.application.converters import Format, create_format, generate_converters
from kernelsweep.application.launch_rules import create_launch_rules
from kernelsweep.application.substitution import MANIFEST_FILENAME, TABLE_VERSION, ChosenKernel
from kernelsweep.compilers.toolchain import format_preamble
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import KernelsweepError, UnsupportedError
from kernelsweep.core.flags import PRESETS, Flags
from kernelsweep.core.generated_files import write_generated_files
from kernelsweep.core.signature import Parameter, Signature
from kernelsweep.study.loader import load_cases
from kernelsweep.transform.analysis.written_parameters import find_written_parameters
from kernelsweep.transform.ast import Function, TranslationUnit, Type
from kernelsweep.transform.frontend.parser import parse, require_valid
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.signatures import build_signature, parse_request, select_kernels

UPPER_MARGIN = 4
"""A substitute applies to magnitudes up to this multiple of the largest that was captured."""
LOWER_MARGIN = 16
"""It applies down to the smallest nonzero magnitude that was captured, divided by this."""
MAX_NAME_BYTES = 255
_LARGEST_MAGNITUDE = FLOAT_TYPES["float32"].largest


@dataclass(frozen=True)
class Substitute:
    """A converted kernel, and the captured one that it replaces."""

    kernel: CapturedKernel
    request: ConversionRequest
    """What `conversion` was made from. It gives the original signature, the defines and what is written."""
    conversion: Conversion
    magnitudes: Mapping[str, Collection[float]] = field(default_factory=dict)
    """By buffer parameter: its largest absolute floating value in each sample, before and after the launch.

    A buffer that is absent must only be finite when narrowed. Scalars are bounded by `kernel.values`.
    """
    flags: Flags = PRESETS["default"]

    @cached_property
    def original(self) -> tuple[TranslationUnit, Function]:
        unit = parse_request(self.request)
        return unit, select_kernels(unit, [self.kernel.entry])[self.kernel.entry]

    @property
    def signatures(self) -> tuple[Signature, Signature]:
        return build_signature(*self.original), self.conversion.signatures[self.kernel.entry]


def require_substitutable(substitute: Substitute) -> None:
    """Raise `UnsupportedError`, with the reason, if the shim cannot apply `substitute`."""
    _create_entry(substitute, [])


def write_table(
    directory: Path, substitutes: Sequence[Substitute], other_kernels: Sequence[CapturedKernel] = ()
) -> None:
    """Write the table for `substitutes`. Raises `UnsupportedError` as `require_substitutable` does.

    `other_kernels` run as they are. Listing one tells the shim which buffers it only reads, so that their
    shadows stay valid. Those that are substituted, or cannot be analysed, are ignored.
    """
    formats: list[Format] = []
    entries = [_create_entry(substitute, formats) for substitute in substitutes]
    substituted_names = {substitute.kernel.name for substitute in substitutes}
    for kernel in other_kernels if substitutes else ():
        if kernel.name not in substituted_names and kernel.directories:
            with suppress(KernelsweepError):
                entries.append(_create_original_entry(kernel))
    lines = [f"kernelsweep-table {TABLE_VERSION} {len(formats)} {len(entries)}"]
    lines += [f"format {buffer_format.wide_bytes} {buffer_format.narrow_bytes}" for buffer_format in formats]
    lines += [record for entry in entries for record in entry.records]
    manifest = [
        asdict(
            ChosenKernel(item.kernel.name, item.kernel.entry, [p.name for p in item.original[1].parameters])
        )
        for item in substitutes
    ]
    files = {
        f"{index}.{suffix}": contents
        for index, entry in enumerate(entries)
        for suffix, contents in entry.files.items()
    }
    files |= {
        "converters.cl": generate_converters(formats).encode(),
        "table": "".join(f"{line}\n" for line in lines).encode(),
        MANIFEST_FILENAME: json.dumps({"version": TABLE_VERSION, "substitutes": manifest}).encode(),
    }
    write_generated_files(directory, files, prune=True)


@dataclass(frozen=True)
class _Entry:
    records: list[str]
    files: dict[str, bytes]
    """By the suffix after the kernel's number."""


def _assemble_entry(
    kernel: CapturedKernel, new_name: str, arguments: list[str], values: list[str], launches: list[str]
) -> _Entry:
    if kernel.source is None:
        raise UnsupportedError(f"{kernel.name} was not built from source")
    if max(len(name.encode()) for name in (kernel.entry, new_name)) > MAX_NAME_BYTES:
        raise UnsupportedError(f"the name of {kernel.name} is longer than {MAX_NAME_BYTES} bytes")
    files = {"source": kernel.source.text, "options": kernel.source.options}
    for index, (path, text) in enumerate(kernel.source.headers.items()):
        files |= {f"header-{index}": text, f"header-{index}.path": os.fsencode(path)}
    counts = " ".join(str(len(items)) for items in (kernel.source.headers, arguments, values, launches))
    return _Entry([f"kernel {kernel.entry} {new_name} {counts}", *arguments, *values, *launches], files)


def _create_original_entry(kernel: CapturedKernel) -> _Entry:
    case = load_cases(kernel.directories[0])[0]
    unit = require_valid(parse(case.sources, case.defines, [kernel.entry]))
    function = select_kernels(unit, [kernel.entry])[kernel.entry]
    written = find_written_parameters(unit, function)
    arguments = [f"argument 0 {int(index in written)} 0 0" for index in range(len(function.parameters))]
    return _assemble_entry(kernel, kernel.entry, arguments, [], [])


def _create_entry(substitute: Substitute, formats: list[Format]) -> _Entry:
    """Return the table's entry for `substitute`, and append the formats that it needs to `formats`."""
    kernel, request, conversion = substitute.kernel, substitute.request, substitute.conversion
    if request.precision.has_pass("integers"):
        raise UnsupportedError(f"{request.precision.name} assumes integer ranges that the shim cannot check")
    before, after = substitute.signatures
    if before.symbols:
        raise UnsupportedError(f"{kernel.name} uses the program-scope variable {before.symbols[0].name}")
    unit, function = substitute.original
    written = find_written_parameters(unit, function)
    storage = FLOAT_TYPES.get(request.precision.storage or "")
    is_narrowed = bool(storage and any(FLOAT_TYPES[name].size > storage.size for name in conversion.floats))
    arguments: list[str] = []
    values: list[str] = []
    for index, (old, new) in enumerate(zip(before.parameters, after.parameters, strict=False)):
        try:
            buffer_format = _choose_format(old, new, function.parameters[index].type, is_narrowed)
        except UnsupportedError as error:
            raise UnsupportedError(f"{kernel.name}: cannot substitute `{old.name}`: {error}") from None
        if buffer_format and buffer_format not in formats:
            formats.append(buffer_format)
        number = formats.index(buffer_format) + 1 if buffer_format else 0
        bounds = _format_bounds(substitute.magnitudes.get(old.name, ()), _LARGEST_MAGNITUDE)
        arguments.append(f"argument {number} {int(index in written)} {bounds}")
        if old.kind == "value" and is_narrowed:
            values += _create_value_records(index, old, kernel.values.get(index, ()))
    launches = [
        rule.format_record() for rule in create_launch_rules(conversion, kernel.entry, kernel.launches)
    ]
    if not launches:
        raise UnsupportedError(f"{kernel.name}: the conversion supports none of the captured launches")
    entry = _assemble_entry(kernel, after.entry, arguments, values, launches)
    assert kernel.source
    # A new warning must neither fail the build nor appear in the program's output.
    options = [option for option in kernel.source.compiler_options if option != "-Werror"]
    text = format_preamble("opencl", substitute.flags, request.defines) + conversion.text
    entry.files["cl"] = text.encode(errors="surrogateescape")
    entry.files["cl.options"] = os.fsencode(" ".join([*options, *substitute.flags.opencl, "-w"]))
    return entry


def _choose_format(old: Parameter, new: Parameter, old_type: Type, is_narrowed: bool) -> Format | None:
    """Return None for an argument that is passed as it is, and not measured."""
    if old.kind == "value" and old.layout != new.layout:
        raise UnsupportedError("it is passed by value, and its layout changes; keep its type")
    if old.kind == "local" and new.layout.size > old.layout.size:
        raise UnsupportedError("it needs more local memory than the host provides")
    if old.kind != "buffer":
        return None
    if old.layout != new.layout and _contains_union(old_type):
        raise UnsupportedError("its layout changes, and it contains a union")
    # Narrow arithmetic can overflow on a buffer that keeps its type, so that one is measured too.
    is_measured = is_narrowed and any(member.scalar in FLOAT_TYPES for member in old.layout.fields)
    return create_format(old.layout, new.layout) if is_measured or old.layout != new.layout else None


def _contains_union(value_type: Type) -> bool:
    record = value_type.base.record
    members = [member.type for member in record.fields if member.type.kind != "pointer"] if record else []
    return bool(record and record.union) or any(map(_contains_union, members))


def _create_value_records(index: int, parameter: Parameter, values: Collection[bytes]) -> Iterator[str]:
    for member in parameter.layout.fields:
        if member.scalar not in ("float32", "float64"):
            continue
        size = FLOAT_TYPES[member.scalar].size
        for offset in range(member.offset, member.offset + member.count * size, size):
            magnitudes = [abs(np.frombuffer(value, member.scalar, 1, offset).item()) for value in values]
            yield f"value {index} {offset} {size} {_format_bounds(magnitudes, math.inf)}"


def _format_bounds(magnitudes: Collection[float], limit: float) -> str:
    """Return `LOW HIGH` around the captured `magnitudes`, as the hexadecimal bits of doubles."""
    numbers = [magnitude for magnitude in magnitudes if not math.isnan(magnitude)]
    low = min(filter(None, numbers), default=0.0) / LOWER_MARGIN
    high = min(max(numbers, default=math.inf) * UPPER_MARGIN, limit)
    return " ".join(struct.pack(">d", bound).hex() for bound in (low, high))
