"""An in-memory snapshot of a kernel's files, so that the hashed text is exactly the compiled text."""

import codecs
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelsweep.core.errors import InputError
from kernelsweep.core.files import PACKAGE_DIRECTORY
from kernelsweep.core.flags import Language
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.paths import normalize_path

LANGUAGES: dict[str, Language] = {".cl": "opencl", ".cu": "cuda"}
HEADERS = PACKAGE_DIRECTORY / "include"
MAX_SOURCE_BYTES = 16 * 2**20

_SPACE = rb"(?:[ \t]|\\\r?\n|/\*(?:[^*]|\*(?!/))*\*/)*+"
# Comments and literals are matched only so that a directive inside one is skipped.
_DIRECTIVE = re.compile(
    rb"""^(?:[ \t]|/\*(?:[^*\n]|\*(?!/))*\*/)*+ \# SPACE
        (?: include SPACE (?:["<](?P<name>[^">\n]+)[">] | (?P<macro>\w+)) | (?P<once>pragma[ \t]+once) )
    | \b__has_include SPACE \( SPACE ["<](?P<tested>[^">\n]+)[">] SPACE \)
    | /\*.*?\*/ | //[^\n]* | "(?:\\.|[^"\\\n])*" | '\\?"'
    """.replace(b"SPACE", _SPACE),
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Sources:
    language: Language
    files: Mapping[str, bytes]
    """Every source and header, by its path relative to their common root directory."""
    roots: tuple[str, ...]
    """The files that make up the program, compiled as one unit in this order."""
    include_directories: tuple[str, ...] = ()
    """Include directories, relative to the same root as `files`."""

    @classmethod
    def from_text(cls, text: str, language: Language) -> "Sources":
        name = "kernel.cu" if language == "cuda" else "kernel.cl"
        return cls(language, {name: text.encode()}, (name,))

    @cached_property
    def key(self) -> str:
        return compute_hash(self.language, dict(self.files), self.roots, self.include_directories)

    def resolve_include(self, name: str, includer: str) -> str | None:
        """Return the key in `files` for `#include name` in `includer`, or None for a system header."""
        directories = (posixpath.dirname(includer), *self.include_directories, "")
        paths = (posixpath.normpath(posixpath.join(directory, name)) for directory in directories)
        return next((path for path in paths if path in self.files), None)

    def flatten(self) -> str:
        """Return one text with all includes inlined, so that no compiler reads or caches a header file."""
        return b"\n".join(self._inline_includes(root, ()) for root in self.roots).decode(errors="replace")

    def _inline_includes(self, name: str, parents: tuple[str, ...]) -> bytes:
        text = self.files[name].replace(b"\r\n", b"\n")

        def expand(match: re.Match[bytes]) -> bytes:
            if match["tested"] and self.resolve_include(os.fsdecode(match["tested"]), name):
                # The compiler cannot see the file. The padding preserves line and column numbers.
                return b"1" + re.sub(
                    rb"\\\n|(.)", lambda character: b" " if character[1] else character[0], match[0][1:]
                )
            included = match["name"] and self.resolve_include(os.fsdecode(match["name"]), name)
            if match["once"] or included in (*parents, name):
                return b""
            if not included:
                return match[0]
            line_directive = _format_line_directive(text.count(b"\n", 0, match.end()) + 1, name)
            return self._inline_includes(included, (*parents, name)) + b"\n" + line_directive

        body = _format_line_directive(1, name) + _DIRECTIVE.sub(expand, text)
        if name in self.roots or any(match["once"] for match in _DIRECTIVE.finditer(text)):
            guard = f"KS_ONCE_{compute_hash(name)}".encode()
            return b"#ifndef %s\n#define %s\n%s\n#endif" % (guard, guard, body)
        return body


def _format_line_directive(number: int, name: str) -> bytes:
    return b'#line %d "%s"\n' % (number, re.sub(rb'["\\\n]', b"_", os.fsencode(name)))


def is_source_file(name: str) -> bool:
    """Return whether `name` has the suffix of a language. Any other file is a header."""
    return posixpath.splitext(name)[1].lower() in LANGUAGES


def group_by_language(paths: Sequence[Path]) -> dict[Language, list[Path]]:
    """Return the `paths` of each language present. Any other file, such as a header, is in every group."""
    languages = [LANGUAGES.get(path.suffix.lower()) for path in paths]
    return {
        language: [path for path, other in zip(paths, languages, strict=True) if other in (language, None)]
        for language in filter(None, dict.fromkeys(languages))
    }


def read_sources(paths: Sequence[Path], include: Sequence[Path] = ()) -> Sources:
    """Read files of one language with every header that any `#if` branch of them could include."""
    return find_sources(paths, include)[0]


def find_sources(paths: Sequence[Path], include: Sequence[Path] = ()) -> tuple[Sources, list[Path]]:
    """Return the sources and the absolute paths that they were read from, built-in headers excluded.

    A file is opened by its path as written, so `..` follows a symbolic link as it does for a compiler.
    Its name in `Sources.files` has `..` removed textually, as `Sources.resolve` expects.
    """
    languages = list(group_by_language(paths))
    if len(languages) != 1:
        raise InputError(f"{', '.join(map(str, paths))}: expected either .cl files or .cu files")
    roots, directories = ([_remove_dots(path) for path in group] for group in (paths, include))
    search_path = [*(directory.absolute() for directory in include), HEADERS]
    contents: dict[Path, bytes] = {}
    originals: dict[Path, Path] = {}
    pending_paths = [path.absolute() for path in paths]
    while pending_paths:
        path = pending_paths.pop()
        if (key := _remove_dots(path)) not in contents:
            contents[key], originals[key] = _read_source(path), path
            pending_paths += _find_included_headers(path, contents[key], [path.parent, *search_path])
        elif path != originals[key] and _read_source(path) != contents[key]:
            raise InputError(
                f"{normalize_path(path)} and {normalize_path(originals[key])} are both reached as {key}, "
                "through a symbolic link; rename one of them"
            )
    source_directories = [path.parent for path in contents if not path.is_relative_to(HEADERS)]
    common_root = Path(os.path.commonpath([*source_directories, *directories] or [HEADERS]))

    def get_name(path: Path) -> str:
        return path.relative_to(HEADERS if path.is_relative_to(HEADERS) else common_root).as_posix()

    files = {get_name(path): text for path, text in contents.items()}
    sources = Sources(languages[0], files, tuple(map(get_name, roots)), tuple(map(get_name, directories)))
    return sources, [path for key, path in originals.items() if not key.is_relative_to(HEADERS)]


def _remove_dots(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _read_source(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise InputError(f"{path}: a source file may contain at most {MAX_SOURCE_BYTES >> 20} MiB")
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if b"\0" in text:
        raise InputError(f"{path}: contains NUL bytes, as UTF-16 does; save it as UTF-8")
    return text.removeprefix(codecs.BOM_UTF8)


def _find_included_headers(path: Path, text: bytes, directories: Sequence[Path]) -> list[Path]:
    headers = []
    for match in _DIRECTIVE.finditer(text):
        name = os.fsdecode(match["name"] or match["tested"] or b"")
        if match["macro"] or name.startswith("/"):
            line = text.count(b"\n", 0, match.start()) + 1
            raise InputError(
                f"{path}:{line}: #include needs a relative file name, so that edits to it are detected; "
                "choose between files with #if, and list directories under `include`"
            )
        candidates = (directory / name for directory in directories)
        headers += [header for header in candidates if name and header.is_file()][:1]
    return headers
