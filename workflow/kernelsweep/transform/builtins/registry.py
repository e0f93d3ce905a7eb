"""Looks up builtins by name, and generates the declarations that the parser needs.

libclang ships no headers, and CUDA's own do not parse. Only the names that a program mentions are declared,
which keeps a parse near a millisecond.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache

from kernelsweep.core.flags import Language
from kernelsweep.transform.builtins import cuda, cuda_types, opencl, opencl_types
from kernelsweep.transform.builtins.families import FAMILY_ALIASES
from kernelsweep.transform.builtins.record import UNKNOWN_BUILTIN, Builtin, Trait

BUILTINS: dict[Language, Sequence[Builtin]] = {"opencl": opencl.BUILTINS, "cuda": cuda.BUILTINS}
_TYPE_MODULES = {"opencl": opencl_types, "cuda": cuda_types}


@cache
def _build_index(language: Language) -> tuple[dict[str, Builtin], re.Pattern[str], list[Builtin]]:
    """Return the records by exact name, one expression for all other spellings, and its branches' records."""
    by_name, branches, branch_records = {}, list[str](), []
    for builtin in BUILTINS[language]:
        for spelling in builtin.spellings.split():
            if spelling.isidentifier():
                by_name[spelling] = builtin
            else:
                branches.append(f"(?P<_{len(branches)}>{spelling})")
                branch_records.append(builtin)
    return by_name, re.compile("|".join(branches)), branch_records


@cache
def get_builtin(name: str, language: Language) -> Builtin:
    """Return the record listing `name`, else the first whose expression matches, else `UNKNOWN_BUILTIN`."""
    by_name, pattern, branch_records = _build_index(language)
    if name in by_name:
        return by_name[name]
    match = pattern.fullmatch(name)
    if not (match and match.lastgroup):
        return UNKNOWN_BUILTIN
    builtin = branch_records[int(match.lastgroup[1:])]
    if builtin.family != "{}":
        return builtin
    family = match[pattern.groupindex[match.lastgroup] + 1]
    return builtin._replace(family=FAMILY_ALIASES.get(family, family))


def is_declared(name: str, language: Language) -> bool:
    """Return whether `build_declarations` declares `name` in the global namespace."""
    return bool(_declare_with_dependencies(name, language))


def needs_opencl_2(names: Collection[str]) -> bool:
    """Return whether one of `names` is a builtin or an atomic type that OpenCL C 2.0 added."""
    return any(
        name in opencl_types.ATOMIC_TYPES or Trait.OPENCL_2 in get_builtin(name, "opencl").traits
        for name in names
    )


def build_declarations(names: Collection[str], language: Language) -> str:
    """Return the code that declares the builtin functions, types and constants among `names`."""
    lines = dict.fromkeys(
        line for name in sorted(names) for line in _declare_with_dependencies(name, language)
    )
    return _TYPE_MODULES[language].BASE_DECLARATIONS + "\n".join(lines) + "\n"


@cache
def _declare_with_dependencies(name: str, language: Language) -> tuple[str, ...]:
    """Return the declarations of `name`, preceded by those of the types that they use."""
    type_module = _TYPE_MODULES[language]
    lines = type_module.declare_name(name) or _declare_function(name, language)
    type_names = dict.fromkeys(
        type_name for line in lines for type_name in type_module.TYPE_NAME.findall(line) if type_name != name
    )
    return (
        *(line for type_name in type_names for line in _declare_with_dependencies(type_name, language)),
        *lines,
    )


def _declare_function(name: str, language: Language) -> list[str]:
    builtin = get_builtin(name, language)
    signatures = builtin.signature if isinstance(builtin.signature, str) else builtin.signature(name)
    attribute = "__attribute__((overloadable)) " if language == "opencl" else ""
    return [opencl_types.MEMORY_MODEL] * (Trait.OPENCL_2 in builtin.traits) + [
        attribute + re.sub(r"\bT\b", type_name, signature).replace("(", f" {name}(", 1) + ";"
        for signature in filter(None, signatures.split(";"))
        for type_name in builtin.types or ("T",)
    ]
