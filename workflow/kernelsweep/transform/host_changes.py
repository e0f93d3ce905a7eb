"""The changes to host code that a conversion requires."""

from collections.abc import Iterator

from kernelsweep.core.dtypes import get_short_name
from kernelsweep.transform.ast import Record, Type, Variable
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.signatures import get_entries, is_host_visible, parse_request, select_kernels


def list_host_changes(request: ConversionRequest, conversion: Conversion) -> list[str]:
    """Return one line for each buffer, argument, symbol and struct field whose type or size changed."""
    before = parse_request(request)
    renamed = {
        name: conversion.signatures[name].entry if "<" in name else name for name in get_entries(request)
    }
    after = parse(conversion.sources, request.defines, renamed.values(), request.capabilities.arch)
    new_kernels = select_kernels(after, renamed.values())
    # Conversion changes every kernel of the source, including those that were not requested.
    pairs = [(kernel, after.kernels.get(name)) for name, kernel in before.kernels.items()]
    pairs += [(before.kernels[old], new_kernels[new]) for old, new in renamed.items() if "<" in old]
    symbols = {variable.name: variable for variable in after.variables}
    variables = [(old, symbols[old.name]) for old in before.variables if is_host_visible(old)]
    # The host may include the header of a typedef, and take its size.
    typedefs = {variable.name: variable for variable in after.variables if variable.kind == "typedef"}
    variables += [
        (old, typedefs[old.name])
        for old in before.variables
        if old.kind == "typedef" and old.type.floating and old.name in typedefs
    ]
    for old_kernel, new_kernel in pairs:
        if new_kernel:
            variables += zip(old_kernel.parameters, new_kernel.parameters, strict=False)
            old_shared, new_shared = (
                filter(is_host_visible, kernel.locals) for kernel in (old_kernel, new_kernel)
            )
            variables += zip(old_shared, new_shared, strict=False)
    visited_records: set[Record] = set()
    storage = request.precision.storage or ""
    return list(
        dict.fromkeys(
            line for old, new in variables for line in _describe_changes(old, new, storage, visited_records)
        )
    )


def _describe_changes(
    old: Variable, new: Variable, storage: str, visited_records: set[Record]
) -> Iterator[str]:
    before, after = old.type.base, new.type.base
    sizes = f"{after.size} bytes{' an element' * bool(old.type.target)}, not {before.size}"
    if before.record and after.record:
        if before.size != after.size:
            yield f"{old.path}: {before.record.name} takes {sizes}"
        if before.record not in visited_records:
            visited_records.add(before.record)
            for fields in zip(before.record.all_fields, after.record.all_fields, strict=True):
                yield from _describe_changes(*fields, storage, visited_records)
    elif before.scalar != after.scalar:
        # On a device without the 16-bit floating type, a ushort stores its bits.
        scalar = storage if before.floating and after.integer else after.scalar
        old_name, new_name = _format_type_name(before, before.scalar), _format_type_name(after, scalar)
        yield f"{old.path}: {old_name} is now {new_name} ({sizes})"


def _format_type_name(value_type: Type, scalar: str) -> str:
    return get_short_name(scalar) + f" × {value_type.lanes}" * (value_type.lanes > 1)
