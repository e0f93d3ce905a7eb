"""Turns one recorded build into source files, and the keys of kernel.yaml that name them."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelsweep.application.captured import ProgramSource
from kernelsweep.application.trace import TracedProgram
from kernelsweep.core.files import write_atomic
from kernelsweep.core.sources import Sources, find_sources, read_sources

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_TYPE_OR_FLOAT = re.compile(r"[A-Za-z_]\w*( \w+)*|-?\d*\.\d*(e[-+]?\d+)?[a-z]?", re.ASCII | re.IGNORECASE)
_ABSOLUTE_INCLUDE = re.compile(rb'^([ \t]*#[ \t]*include[ \t]*["<])/+', re.MULTILINE)


@dataclass
class BuildOptions:
    macros: dict[str, str] = field(default_factory=dict)
    """By name, with its parameter list if it has one."""
    include_directories: list[Path] = field(default_factory=list)
    compiler_options: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ProgramFiles:
    source: ProgramSource
    sources: Sources
    defines: dict[str, int | str]
    keys: dict[str, Any]
    """`source`, `include`, `defines` and `options`, for a kernel.yaml in `kernels/NAME`."""


def parse_build_options(text: bytes) -> BuildOptions:
    lexer = shlex.shlex(os.fsdecode(text), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'
    try:
        tokens = iter(list(lexer))
    except ValueError:
        tokens = iter(os.fsdecode(text).split())
    options = BuildOptions()
    for token in tokens:
        if token[:2] not in ("-D", "-U", "-I"):
            options.compiler_options.append(token)
            continue
        operand = token[2:] or next(tokens, "")
        name, equals, value = operand.partition("=")
        if token[1] == "I":
            options.include_directories.append(Path(operand))
        elif token[1] == "U":
            options.macros.pop(name, None)
        elif name:
            options.macros[name] = value if equals else "1"
    return options


def _split_macros(macros: dict[str, str]) -> tuple[dict[str, int | str], bytes]:
    """Return the macros that `defines` holds unchanged, and a header for the others, such as `N=1+2`."""
    defines: dict[str, int | str] = {}
    header = ""
    for name, value in macros.items():
        is_identifier = name.isidentifier() and name.isascii()
        if is_identifier and _INTEGER.fullmatch(value):
            defines[name] = int(value)
        elif is_identifier and _TYPE_OR_FLOAT.fullmatch(value) and value not in macros:
            defines[name] = value
        else:
            header += f"#define {name} {value}\n"
    return defines, os.fsencode(header)


def write_program_files(
    program: TracedProgram, text: bytes, name: str, output_directory: Path
) -> ProgramFiles:
    """Write `text` and the headers of `program` to `sources/name`. Raises InputError if they are unusable."""
    options = parse_build_options(program.options)
    defines, macro_header = _split_macros(options.macros)
    directory = output_directory / "sources" / name
    # A kernel directory takes no absolute name, so such a header is found from the root directory instead.
    relative_text, absolute_count = _ABSOLUTE_INCLUDE.subn(rb"\1", text)
    root = directory / f"{name}.cl"
    write_atomic(root, relative_text)
    # Drivers search the working directory before the -I directories.
    written_path = [Path(), *options.include_directories, *[Path("/")] * bool(absolute_count)]
    search_path = [program.directory / path for path in written_path]
    header_paths = [path for path in find_sources([root], search_path)[1] if path != root]
    used_directories = [
        path for path in search_path if any(header.is_relative_to(path) for header in header_paths)
    ]
    include = _copy_headers(header_paths, used_directories, directory / "include")
    roots = [root]
    if macro_header:
        roots.insert(0, directory / f"{name}_defines.h")
        write_atomic(roots[0], macro_header)

    def get_build_path(path: Path) -> str:
        """A header that the driver found through a relative directory stays relative."""
        is_absolute = not path.is_relative_to(program.directory) or any(
            path.is_relative_to(other) for other in options.include_directories if other.is_absolute()
        )
        return str(path if is_absolute else path.relative_to(program.directory))

    def format_paths(paths: list[Path]) -> list[str]:
        return [f"../../{path.relative_to(output_directory)}" for path in paths]

    headers = {get_build_path(path): path.read_bytes() for path in header_paths}
    keys = {
        "source": format_paths(roots),
        "include": format_paths(include),
        "defines": defines,
        "options": options.compiler_options and {"opencl": list(map(shlex.quote, options.compiler_options))},
    }
    return ProgramFiles(
        ProgramSource(text, program.options, headers, tuple(options.compiler_options)),
        read_sources(roots, include),
        defines,
        {key: value for key, value in keys.items() if value},
    )


def _copy_headers(header_paths: list[Path], search_path: list[Path], directory: Path) -> list[Path]:
    """Copy the headers under `directory` in the same relative positions. Return the copy of `search_path`."""
    if not header_paths:
        return []
    common_root = os.path.commonpath(
        map(os.path.normpath, [*search_path, *(path.parent for path in header_paths)])
    )

    def get_copy_path(path: Path) -> Path:
        return directory / os.path.relpath(path, common_root)

    for path in header_paths:
        write_atomic(get_copy_path(path), path.read_bytes())
    for path in search_path:
        get_copy_path(path).mkdir(parents=True, exist_ok=True)
        # An empty directory would not be published, and `..` needs it.
        if not any(get_copy_path(path).iterdir()):
            (get_copy_path(path) / ".keep").touch()
    return list(dict.fromkeys(map(get_copy_path, search_path)))
