"""Kernel signatures and memory layouts as the host sees them, before and after a conversion."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, UnsupportedError, suggest_name
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.signature import Field, Layout, Parameter, Signature
from kernelsweep.core.sources import Sources, is_source_file
from kernelsweep.transform.analysis.call_graph import find_reachable_functions, walk_reachable_nodes
from kernelsweep.transform.ast import Function, TranslationUnit, Type, Variable
from kernelsweep.transform.builtins.predefined import COMPILER_MACROS
from kernelsweep.transform.device_code import build_device_text
from kernelsweep.transform.frontend.hostcode import find_dependency_spans
from kernelsweep.transform.frontend.parser import Defines, describe_error, parse, require_valid
from kernelsweep.transform.frontend.templates import suggest_template_arguments
from kernelsweep.transform.options import Conversion, ConversionRequest

PRELUDE = "<kernelsweep>"


def extract_signatures(
    sources: Sources, defines: Defines, entries: Iterable[str] = (), arch: str = ""
) -> dict[str, Signature]:
    """Return the signatures of `entries`, or of all kernels if it is empty.

    A template is named with its arguments: `scale<float, 4>`.
    """
    entries = tuple(entries)
    unit = parse(sources, defines, entries, arch)
    return {name: build_signature(unit, kernel) for name, kernel in select_kernels(unit, entries).items()}


def parse_request(request: ConversionRequest) -> TranslationUnit:
    """Parse `request.sources`, and raise if they have errors."""
    return require_valid(_parse_for_request(request, request.sources, get_entries(request)))


def _parse_for_request(
    request: ConversionRequest, sources: Sources, entries: Iterable[str]
) -> TranslationUnit:
    """Parse `sources`. With `request.all_branches`, kernels that have errors are not excluded."""
    unit = parse(sources, request.defines, entries, request.capabilities.arch)
    return unit.full_unit if unit.full_unit and request.all_branches else unit


def get_entries(request: ConversionRequest) -> tuple[str, ...]:
    return tuple(dict.fromkeys(call.entry for call in request.calls)) or request.entries


def build_conversion(
    request: ConversionRequest,
    sources: Sources,
    prelude: str = "",
    renamed: Mapping[str, str] | None = None,
    verify: bool = False,
) -> Conversion:
    """Build the `Conversion` of `request` whose converted files are `sources`.

    `prelude` is code to insert before their first line. `renamed` maps original entry names to new ones.
    With `verify`, sources that no longer parse raise `UnsupportedError`.
    """
    names = {entry: (renamed or {}).get(entry, entry) for entry in get_entries(request)}
    entries, parsed_sources = tuple(names.values()), sources
    if prelude:
        files = {**sources.files, PRELUDE: prelude.encode()}
        parsed_sources = replace(sources, files=files, roots=(PRELUDE, *sources.roots))
        sources = _prepend_prelude(request, sources, prelude)
    unit = _parse_for_request(request, parsed_sources, entries)
    if verify and unit.errors:
        offset, message = unit.errors[0]
        location = unit.format_location(offset)
        raise UnsupportedError(
            f"{location}: this line cannot be written in {request.precision.name} ({message})"
        )
    entry_signatures, kernels_by_entry = {}, select_kernels(unit, entries)
    for name, entry in (names or {name: name for name in kernels_by_entry}).items():
        try:
            entry_signatures[name] = _restore_float_field_types(
                build_signature(unit, kernels_by_entry[entry]), request, name
            )
        except UnsupportedError:
            # Without calls nothing is launched, so a parameter that kernel.yaml cannot describe is harmless.
            if request.calls:
                raise
    text = build_device_text(
        unit, kernels_by_entry.values(), drop_inactive=parsed_sources is not request.sources
    )
    other_errors = unit.full_unit.errors[:1] if verify and unit.full_unit else ()
    notes = (
        f"The source's other kernels are not converted ({unit.format_location(error_offset)}: {reason})."
        for error_offset, reason in other_errors
    )
    line_counts = {
        name: content.count(b"\n") - parsed_sources.files[name].count(b"\n")
        for name, content in sources.files.items()
        if prelude
    }
    return Conversion(sources, text, entry_signatures, notes=tuple(notes), prelude_line_counts=line_counts)


def _prepend_prelude(request: ConversionRequest, sources: Sources, prelude: str) -> Sources:
    """Prepend `prelude` to every root file, with an include guard: they may be compiled apart or together.

    With `keep_interface`, unconverted files may include any other, so every changed file gets `prelude`, and
    a header hides it from C and C++ compilers.
    """
    names, keep_interface = list(sources.roots), request.precision.get_option("keep_interface")
    if keep_interface:
        names = [
            name
            for name, text in sources.files.items()
            if text != request.sources.files[name] or (name in names and is_source_file(name))
        ]
    if len(names) > 1:
        guard = f"KS_PRELUDE_{compute_hash(prelude)}"
        prelude = f"#ifndef {guard}\n#define {guard}\n{prelude}#endif\n"
    files = dict(sources.files)
    for name in names:
        is_hidden = keep_interface and not is_source_file(name)
        text = f"#ifdef {COMPILER_MACROS[sources.language]}\n{prelude}#endif\n" if is_hidden else prelude
        newline = "\r\n" if b"\r\n" in files[name] else "\n"
        files[name] = (text + "\n").replace("\n", newline).encode() + files[name]
    return replace(sources, files=files)


def _restore_float_field_types(converted: Signature, request: ConversionRequest, entry: str) -> Signature:
    """Report the integer fields that store the bits of an emulated type as that floating type."""
    if not request.precision.is_narrow:
        return converted
    storage = FLOAT_TYPES[request.precision.storage or ""]
    bits = storage.bits_type.name
    if not any(
        field.scalar == bits for parameter in converted.parameters for field in parameter.layout.fields
    ):
        return converted
    unit = parse(request.sources, request.defines, get_entries(request), request.capabilities.arch)
    original_parameters = (
        build_signature(unit, select_kernels(unit, [entry])[entry]).parameters
        if entry in unit.kernels or get_entries(request)
        else ()
    )

    def restore_parameter(after: Parameter, before: Parameter) -> Parameter:
        fields = tuple(
            replace(field, scalar=storage.name)
            if field.scalar == bits and original_field.scalar in FLOAT_TYPES
            else field
            for field, original_field in zip(after.layout.fields, before.layout.fields, strict=True)
        )
        return replace(after, layout=replace(after.layout, fields=fields))

    return replace(
        converted,
        parameters=(
            *map(restore_parameter, converted.parameters, original_parameters),
            *converted.parameters[len(original_parameters) :],
        ),
    )


def find_float_types(request: ConversionRequest) -> frozenset[str]:
    """Return the floating types of the variables in the original kernels and their callees."""
    unit = parse(request.sources, request.defines, get_entries(request), request.capabilities.arch)
    functions = find_reachable_functions(select_kernels(unit, get_entries(request)).values())
    value_types = {
        variable.type for function in functions for variable in (*function.parameters, *function.locals)
    }
    value_types |= {
        field.type
        for value_type in value_types
        if value_type.base.record
        for field in value_type.base.record.all_fields
    }
    return frozenset(value_type.base.scalar for value_type in value_types if value_type.base.floating)


def select_kernels(unit: TranslationUnit, entries: Iterable[str] = ()) -> dict[str, Function]:
    """Return the kernels named by `entries`, or all if it is empty. An unknown entry raises `InputError`."""
    selected = {}
    for entry in entries:
        matches = [
            kernel for name, kernel in unit.kernels.items() if name == entry or name.endswith(f"::{entry}")
        ]
        if not matches:
            require_valid(unit)
            if instance := suggest_template_arguments(unit).get(entry.rpartition("::")[2]):
                raise InputError(
                    f"kernel '{entry}' is a template; name it with its arguments, as in '{entry}{instance}'"
                )
            raise InputError(
                f"{unit.sources.roots[-1]} has no kernel '{entry}'; {suggest_name(entry, unit.kernels)}"
            )
        selected[entry] = unit.kernels.get(entry, matches[0])
    if not unit.kernels:
        require_valid(unit)
        if instances := [
            f"'{name}{arguments}'" for name, arguments in suggest_template_arguments(unit).items()
        ]:
            raise InputError(
                f"{unit.sources.roots[-1]} has only templates of kernels; "
                f"give `entry` or --entry one with its arguments, as in {' or '.join(instances[:3])}"
            )
    return selected or dict(unit.kernels)


def build_signature(unit: TranslationUnit, kernel: Function) -> Signature:
    used = _find_host_visible_variables(unit, kernel)
    _require_valid_signature(unit, kernel, used)
    shared = next((variable for variable in used if variable.space == "local"), None)
    return Signature(
        kernel.entry,
        tuple(_build_parameter(unit, variable, index) for index, variable in enumerate(kernel.parameters)),
        tuple(_build_symbol(unit, variable) for variable in used if variable.space != "local"),
        _build_layout(unit, shared, _flatten_array_type(shared.type)[0]) if shared else None,
        unit.format_location(kernel.name_offset),
    )


def _require_valid_signature(unit: TranslationUnit, kernel: Function, symbols: Iterable[Variable]) -> None:
    """Raise for an error in the kernel's head, its symbols or their types, where clang would assume `int`.

    Any other error is left to the device's compiler, which may accept the code.
    """
    if not unit.errors:
        return
    code = unit.code
    spans = [
        (max(code.rfind(end, 0, kernel.name_offset) for end in ";{}") + 1, code.find("{", kernel.name_offset))
    ]
    spans += [(symbol.start, symbol.end) for symbol in symbols]
    spans += find_dependency_spans(code, " ".join(code[start:end] for start, end in spans), functions=False)
    method_bodies = [
        (code.find("{", function.name_offset), function.end) for function in unit.functions if function.record
    ]
    for offset, message in unit.errors:
        if (
            any(start <= offset <= end for start, end in spans)
            and not any(start < offset < end for start, end in method_bodies)
            and not message.startswith("#")
        ):
            raise describe_error(unit, offset, message)


def _find_host_visible_variables(unit: TranslationUnit, kernel: Function) -> list[Variable]:
    """Return the symbols that the host initialises and the dynamic shared memory that it sizes."""
    if not _has_host_visible_variables(unit):
        return []
    used: Iterable[Variable | None] = (node.variable for node in walk_reachable_nodes([kernel]))
    if unit.errors:
        # clang drops a statement that has an error, with the names and calls in it.
        spans = [(kernel.name_offset, kernel.end)]
        spans += find_dependency_spans(unit.code, unit.code[kernel.name_offset : kernel.end], functions=True)
        declared = (
            *unit.variables,
            *(variable for function in unit.functions for variable in function.locals),
        )
        used = chain(
            used,
            (
                variable
                for variable in declared
                if any(start <= variable.name_offset < end for start, end in spans)
            ),
        )
    return sorted(
        {variable for variable in used if variable and is_host_visible(variable)},
        key=lambda variable: variable.name_offset,
    )


@lru_cache(maxsize=1)
def _has_host_visible_variables(unit: TranslationUnit) -> bool:
    """Return False if `unit` has no symbols or dynamic shared memory, without building function bodies."""
    dynamic = re.search(r"extern\s+\w|__shared__\s+extern", unit.code)
    return unit.language == "cuda" and bool(dynamic or any(map(is_host_visible, unit.variables)))


def is_host_visible(variable: Variable) -> bool:
    if variable.space == "local":
        return variable.storage == "extern"
    return variable.kind == "global" and variable.space != "private" and variable.init is None


def _build_parameter(unit: TranslationUnit, variable: Variable, index: int) -> Parameter:
    name, target = variable.name or f"arg{index}", variable.type.target
    if target is None:
        return Parameter(
            name,
            "value",
            _build_layout(unit, variable, variable.type),
            variable.spelling,
            variable.type.const,
        )
    layout = (
        Layout(1, (Field("", "uint8"),)) if target.kind == "void" else _build_layout(unit, variable, target)
    )
    const = target.const or target.space == "constant"
    return Parameter(name, "local" if target.space == "local" else "buffer", layout, variable.spelling, const)


def _build_symbol(unit: TranslationUnit, variable: Variable) -> Parameter:
    element, count = _flatten_array_type(variable.type)
    const = variable.space == "constant"
    return Parameter(
        variable.name, "symbol", _build_layout(unit, variable, element), variable.spelling, const, count
    )


def _flatten_array_type(value_type: Type) -> tuple[Type, int]:
    """Return the innermost element type and the total element count; a non-array has count 1."""
    count = 1
    while value_type.kind == "array" and value_type.target:
        value_type, count = value_type.target, count * value_type.count
    return value_type, count


def _build_layout(unit: TranslationUnit, variable: Variable, value_type: Type) -> Layout:
    def iterate_fields(part: Type, path: str, offset: int) -> Iterator[Field]:
        element, count = _flatten_array_type(part)
        if element.kind == "number" and (count == 1 or element.lanes != 3 or unit.language == "cuda"):
            yield Field(path, element.scalar.replace("bool", "uint8"), offset, count * element.lanes)
        elif part.kind == "array":
            for index in range(count):
                yield from iterate_fields(element, f"{path}[{index}]", offset + index * element.size)
        elif part.record and not (part.record.fields or part.record.base_class) and part is value_type:
            # A tag, such as std::true_type, is one byte that is never read.
            yield Field(path, "uint8", offset)
        elif part.record and all(member.offset >= 0 for member in part.record.fields):
            if part.record.base_class:
                yield from iterate_fields(part.record.base_class, path, offset)
            for member in part.record.fields[: 1 if part.record.union else None]:
                yield from iterate_fields(
                    member.type, f"{path}.{member.name}".strip("."), offset + member.offset
                )
        else:
            location = unit.format_location(variable.name_offset)
            raise UnsupportedError(
                f"{location}: '{variable.name}' ({variable.spelling}) cannot be filled from a "
                "kernel.yaml, which gives numbers, vectors, structs of those, and buffers of any of them"
            )

    return Layout(value_type.size, tuple(iterate_fields(value_type, "", 0)), value_type.align)
