"""The `-cl-std` of a build. Without that option, every OpenCL compiler accepts only OpenCL C 1.x."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from kernelsweep.core.errors import CompileError, UnsupportedError

COLLECTIVES = "__opencl_c_work_group_collective_functions"
SUBGROUPS = "__opencl_c_subgroups"
_CORE = "OpenCL C 2.0 or later"
# The built-ins that OpenCL C 2.0 added, by what a device needs for them.
_BUILTINS = {
    COLLECTIVES: re.compile(r"\bwork_group_(?:(?:reduce|scan)_\w+|broadcast|all|any)\b"),
    SUBGROUPS: re.compile(r"\b(?:sub_group_\w+|get_\w*sub_group\w*)"),
    _CORE: re.compile(
        r"\b(?:work_group_barrier|get_(?:global|local)_linear_id|get_enqueued_local_size|ctz"
        r"|to_(?:global|local|private)|memory_(?:order|scope)\w*"
        r"|atomic_(?:(?:fetch|load|store|exchange|compare_exchange|flag)\w*"
        r"|init|work_item_fence|u?int|u?long|float|double))\b"
    ),
}


@dataclass(frozen=True)
class LanguageSupport:
    standards: Sequence[str] = ()
    """The values of `-cl-std` after CL1.2 that the compiler accepts, oldest first."""
    features: Collection[str] = ()
    """The optional features of OpenCL C that it has, by their macro names."""


def build_with_standard[Result](
    build: Callable[[Sequence[str]], Result], text: str, options: Sequence[str], support: LanguageSupport
) -> Result:
    """Return `build(options)`, adding a `-cl-std` only if `text` fails without one and names a 2.0 built-in.

    A 1.2 source may name one too: in a comment, under `#if`, or as a function of its own that the built-in
    would conflict with. So the names alone do not select the standard. A `-cl-std` in `options` is kept.
    """
    try:
        return build(options)
    except CompileError as error:
        last_error = error
    used_builtins = {requirement: pattern.findall(text) for requirement, pattern in _BUILTINS.items()}
    if any(used_builtins.values()) and not any("-cl-std" in option for option in options):
        for standard in support.standards:
            try:
                return build((*options, f"-cl-std={standard}"))
            except CompileError as error:
                last_error = error
    available = {*support.features, _CORE} if support.standards else set(support.features)
    for requirement, names in used_builtins.items():
        rejected_name = next((name for name in names if name in str(last_error)), None)
        if rejected_name and requirement not in available:
            raise UnsupportedError(f"{rejected_name} requires {requirement}, which this device does not have")
    raise last_error
