"""The Python API of `kernelsweep add`."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernelsweep.core.errors import CompileError, InputError, UnsupportedError
from kernelsweep.core.files import write_atomic
from kernelsweep.core.sources import Sources, group_by_language, read_sources
from kernelsweep.kernel_spec.access_analysis import analyze_usage
from kernelsweep.kernel_spec.generator import AnalyzedKernel, KernelSpecGenerator
from kernelsweep.transform.ast import TranslationUnit
from kernelsweep.transform.frontend.parser import parse, require_valid
from kernelsweep.transform.frontend.templates import GUESSED_SIZE, suggest_template_arguments
from kernelsweep.transform.signatures import build_signature, select_kernels

_UNDEFINED = re.compile(r"(undeclared identifier|unknown type name) '(\w+)'")
# As autotuners name their parameters. Any other word in lower case is more likely a mistake than a macro.
_FACTOR = re.compile("tile_size|unroll")
_MACRO = re.compile(rf"\A[^a-z]+\Z|block_size|{_FACTOR.pattern}")


def add(
    files: Sequence[str | Path],
    entries: Sequence[str] = (),
    out: str | Path | None = None,
    defines: Mapping[str, int | str] | None = None,
    include: Sequence[str | Path] = (),
) -> Path:
    """Write a kernel.yaml beside the last of `files`, or in the directory `out`, and return its path.

    With several `entries`, or with none for a source of several kernels, each kernel becomes a step.
    """
    paths, include_directories = [Path(name) for name in files], [Path(name) for name in include]
    output_directory = Path(out) if out else paths[-1].parent
    target = output_directory / "kernel.yaml"
    if target.exists():
        raise InputError(f"{target} exists; delete it for a new draft, or name another directory with --out")
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path}: there is no such file")
    # Both languages' versions share one kernel.yaml, so the first of them is enough to draft it.
    language_paths = next(iter(group_by_language(paths).values()), paths)
    try:
        draft = _generate_spec(read_sources(language_paths, include_directories), entries, defines or {})
        relative = (
            [os.path.relpath(path.absolute(), output_directory.absolute()) for path in group]
            for group in (paths, include_directories)
        )
        write_atomic(target, draft.format_yaml(*relative).encode(errors="surrogateescape"))
    except CompileError as error:
        hint = "-D defines a macro, -I names an include directory, and headers can be listed before FILE"
        raise InputError(f"{error}; {hint}") from None
    except UnsupportedError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}") from None
    return target


def _generate_spec(
    sources: Sources, entries: Sequence[str], defines: Mapping[str, int | str]
) -> KernelSpecGenerator:
    initial_unit = parse(sources, defines)
    templates = suggest_template_arguments(initial_unit)
    entry_names = [
        name + templates.get(name.rpartition("::")[2], "")
        for name in entries or ([] if initial_unit.kernels else templates)
    ]
    unit, guessed_defines = _parse_with_guessed_macros(sources, entry_names, defines)
    functions = select_kernels(unit, entry_names)
    if not functions:
        raise InputError(f"{sources.roots[-1]} has no kernel")
    analyzed_kernels = [
        AnalyzedKernel(
            build_signature(unit, function),
            analyze_usage(unit, function),
            name in entry_names and name not in entries,
        )
        for name, function in functions.items()
    ]
    identifiers = set(re.findall(r"\w+", sources.flatten()))
    return KernelSpecGenerator(
        analyzed_kernels, {**defines, **guessed_defines}, list(guessed_defines), identifiers
    )


def _parse_with_guessed_macros(
    sources: Sources, entries: Sequence[str], defines: Mapping[str, int | str]
) -> tuple[TranslationUnit, dict[str, int | str]]:
    """Parse, supplying the macros that the host's build would have defined."""
    guessed_defines: dict[str, int | str] = {}
    initial_unit = unit = parse(sources, defines, entries)
    while matches := [match for _, message in unit.errors if (match := _UNDEFINED.search(message))]:
        kind, name = matches[0].groups()
        if name in guessed_defines or not _MACRO.search(name):
            break
        guessed_defines[name] = "float" if "type" in kind else 1 if _FACTOR.search(name) else GUESSED_SIZE
        unit = parse(sources, {**defines, **guessed_defines}, entries)
    unit = unit if unit.kernels or not initial_unit.errors else initial_unit
    with suppress(UnsupportedError):  # code that uses a library cannot be converted, but runs as written
        require_valid(unit)
    return unit, guessed_defines
