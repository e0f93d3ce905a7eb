"""Parses `Sources` into a `TranslationUnit`."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kernelsweep.core.dtypes import list_narrow_types
from kernelsweep.core.errors import CompileError, UnsupportedError, VariantError
from kernelsweep.core.flags import Language
from kernelsweep.core.sources import Sources
from kernelsweep.transform.ast import TranslationUnit
from kernelsweep.transform.builtins import predefined
from kernelsweep.transform.builtins.cuda_types import resolve_words
from kernelsweep.transform.builtins.registry import build_declarations, needs_opencl_2
from kernelsweep.transform.frontend import clang
from kernelsweep.transform.frontend.clang import ClangUnit, Cursor, CursorKind, lib
from kernelsweep.transform.frontend.declarations import (
    FUNCTIONS,
    RECORDS,
    TYPEDEFS,
    UNKNOWN_ARGUMENT,
    DeclarationBuilder,
)
from kernelsweep.transform.frontend.hostcode import WORD, find_host_spans, find_unrelated_spans
from kernelsweep.transform.frontend.macros import expand_macros, join_tokens, tokenize
from kernelsweep.transform.frontend.nvidia_syntax import (
    blank_hints,
    respell_pair_constructors,
    respell_registers,
)
from kernelsweep.transform.frontend.preprocessor import PreprocessedSource, Span, blank_text, preprocess
from kernelsweep.transform.frontend.standard_library import declare_standard_names

Defines = Mapping[str, int | float | str]
_PARENTHESIS = re.compile(r"[()]")
_IF_CONSTEXPR = re.compile(r"if\s+constexpr\b")
_VENDOR_NAME = re.compile(
    r"(?:undeclared identifier|unknown type name) "
    r"'((?:__|intel_|amd_|arm_|cuda|NV_|surf[123C]|tex[123C])\w*|std)'"
    r"|named '(\w+)' in (?:namespace )?'(?:std|cooperative_groups|cuda)"
)
_MISSING_NAME = re.compile(
    r"(?:undeclared identifier|unknown type name|no (?:member|type|template) named) '(\w+)'"
    r"|literal operator|invalid operands|no viable overloaded"
)
_INSTANCE = "ks_instance_"
_LAUNCHED = re.compile(
    r"\b([\w:]+\s*<[^;{}()<>]+>)\s*<<<|\btemplate\s+__global__\s+void\s+([\w:]+\s*<[^;{}()]+>)"
)
_UNKNOWN_NAME = re.compile(
    r"undeclared|unknown type|no template named|expected namespace|no (?:member|type) named|__nv_fp|cuda::std"
)
_SYSTEM_INCLUDE = re.compile(r"#\s*include\s*<((?:cuda/|cub/|thrust/|mma|curand|cuComplex|cuda_[pbf])[^>]*)>")
# A long sum is a deep tree. Python-to-Python calls use no C stack, so a high limit is safe.
_RECURSION_LIMIT = 50_000


class ParseError(CompileError):
    """The parser rejects the source. Only the device compiler can determine whether the source is invalid."""


def preprocess_sources(sources: Sources, defines: Defines, arch: str = "") -> PreprocessedSource:
    return _preprocess_cached(
        sources.flatten(), sources.language, _build_defines_key(sources.language, defines, arch)
    )


def parse(sources: Sources, defines: Defines, entries: Iterable[str] = (), arch: str = "") -> TranslationUnit:
    """Return the AST of the device code. `entries` that name templates are instantiated.

    If CUDA code has errors, the declarations that `entries` do not depend on are excluded like host code.
    Remaining errors are recorded in the result's `errors`, not raised.
    """
    entry_names, hashed, key = (
        tuple(sorted(set(entries))),
        _HashableSources(sources),
        _build_defines_key(sources.language, defines, arch),
    )
    full_unit = _parse_cached(hashed, key, tuple(entry for entry in entry_names if "<" in entry), False)
    if full_unit.errors and entry_names and sources.language == "cuda":
        reduced_unit = _parse_cached(hashed, key, entry_names, True)
        if reduced_unit.kernels:
            reduced_unit.full_unit = full_unit
            return reduced_unit
    return full_unit


def require_valid(unit: TranslationUnit) -> TranslationUnit:
    """Return `unit`, or raise its first parse error: the types of such a unit are unreliable."""
    if unit.errors:
        raise describe_error(unit, *unit.errors[0])
    return unit


def describe_error(unit: TranslationUnit, offset: int, message: str) -> VariantError:
    """Return the exception for a parse error: `UnsupportedError` for a library's or a vendor's name."""
    type_headers = tuple(dtype.cuda.header for dtype in list_narrow_types())
    libraries = [name for name in _SYSTEM_INCLUDE.findall(unit.text) if not name.startswith(type_headers)]
    if libraries and _UNKNOWN_NAME.search(message):
        library = "mma.h" if "wmma" in message else libraries[0]
        return UnsupportedError(
            f"{unit.format_location(offset)}: code that uses <{library}> cannot be converted ({message})"
        )
    if unknown := _VENDOR_NAME.search(message):
        name = unknown[1] or unknown[2]
        return UnsupportedError(
            f"{unit.format_location(offset)}: the conversion does not know the types of {name}"
        )
    return ParseError(f"{unit.format_location(offset)}: {message}")


def _build_defines_key(language: Language, defines: Defines, arch: str) -> tuple[tuple[str, str], ...]:
    user_defines = {
        name: str(int(value) if isinstance(value, bool) else value) for name, value in defines.items()
    }
    return tuple((predefined.get_predefined_macros(language, arch) | user_defines).items())


@dataclass(frozen=True)
class _HashableSources:
    sources: Sources

    def __hash__(self) -> int:
        return hash(self.sources.key)


@lru_cache(maxsize=16)
def _preprocess_cached(
    source: str, language: Language, defines: tuple[tuple[str, str], ...]
) -> PreprocessedSource:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    return preprocess(source, dict(defines), set(predefined.get_unexpanded_macros(language)))


def blank_spans(text: str, spans: Iterable[Span]) -> str:
    """Return `text` with `spans`, which must be sorted, replaced by spaces."""
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], blank_text(text[start:end])]
        position = end
    return "".join(parts) + text[position:]


@lru_cache(maxsize=16)
def _parse_cached(
    hashed: _HashableSources,
    defines: tuple[tuple[str, str], ...],
    entries: tuple[str, ...],
    entries_only: bool,
) -> TranslationUnit:
    sources = hashed.sources
    expanded = _preprocess_cached(sources.flatten(), sources.language, defines)
    if sources.language == "opencl":
        device_source = blank_spans(expanded.code, _find_header_host_spans(sources, expanded))
        return _parse_device_code(sources, expanded, device_source, [], defines, entries)
    code, missing_names = blank_hints(expanded.code), set[str]()
    host_ranges = find_host_spans(code, " ".join(entries), entries_only)
    while True:
        unit = _parse_device_code(
            sources, expanded, blank_spans(code, host_ranges), host_ranges, defines, entries
        )
        # Device code may use a declaration that has no annotation, and so was classified as host code.
        matches = (_MISSING_NAME.search(message) for _, message in unit.errors)
        missing_names |= {match[1] or "operator" for match in matches if match}
        if not missing_names or host_ranges == (
            host_ranges := find_host_spans(code, " ".join(entries), entries_only, missing_names)
        ):
            return unit


def _parse_device_code(
    sources: Sources,
    expanded: PreprocessedSource,
    device_source: str,
    host_ranges: Sequence[Span],
    defines: tuple[tuple[str, str], ...],
    entries: tuple[str, ...],
) -> TranslationUnit:
    templates, cuda = [entry for entry in entries if "<" in entry], sources.language == "cuda"
    instances = templates or [first or second for first, second in _LAUNCHED.findall(expanded.code)]
    spellings = (join_tokens(expand_macros(list(tokenize(name)), expanded.macros))[0] for name in instances)
    tail = "".join(f"\nauto {_INSTANCE}{index} = &{spelling};" for index, spelling in enumerate(spellings))
    # One byte for each character, so that clang's offsets are Python's.
    code = device_source if device_source.isascii() else re.sub(r"[^\0-\x7f]", "_", device_source)
    code = respell_registers(respell_pair_constructors(code) if cuda else code)
    words = find_external_names(code + tail)
    words = resolve_words(words, code) if cuda else words
    options = predefined.OPTIONS[sources.language] + predefined.COMMON_OPTIONS
    if sources.language == "opencl" and needs_opencl_2(words):
        options += ("-cl-std=CL2.0",)
    standard = declare_standard_names(code) if cuda else ""
    prefix = build_declarations(words, sources.language) + standard
    # An instantiation lacks the branch that `if constexpr` discards, yet its text must be converted too.
    for text in dict.fromkeys((_IF_CONSTEXPR.sub(lambda match: "if" + blank_text(match[0][2:]), code), code)):
        translation = ClangUnit(prefix, text + tail, options)
        errors = [
            error
            for error in translation.get_errors()
            if error[0] >= 0 and (templates or error[0] < len(code))
        ]
        if not errors:
            break
    unit = TranslationUnit(
        sources, expanded, device_source, {}, [], [], [], expanded.errors + errors, dict(defines), host_ranges
    )
    _collect_declarations(
        translation.root, DeclarationBuilder(translation, code + tail, sources.language), unit, instances
    )
    return unit


def _find_header_host_spans(sources: Sources, expanded: PreprocessedSource) -> list[Span]:
    """Return what an OpenCL program's own headers declare for the host. The compiler still gets that text."""
    headers = {
        name for name in sources.files if name not in sources.roots and not name.startswith("kernelsweep/")
    }
    if not headers:
        return []

    def is_in_header(offset: int) -> bool:
        return expanded.locate(expanded.to_source_offset(offset))[0] in headers

    # Code that other defines would activate may use a header's declarations too.
    inactive_text = " ".join(
        expanded.source[start:end]
        for start, end in expanded.inactive
        if expanded.locate(start)[0] not in headers
    )
    return find_unrelated_spans(expanded.code, is_in_header, inactive_text)


def find_closing_parenthesis(code: str, opening: int) -> int:
    """Return the offset of the parenthesis that closes the one at `opening`."""
    depth = 0
    for match in _PARENTHESIS.finditer(code, opening):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return match.start()
    return len(code)


def find_external_names(code: str) -> set[str]:
    """Return the identifiers in `code`, except the typedefs and upper-case constants that it declares."""
    typedefs = re.findall(
        r"\btypedef\b[^;{]*?(\w+)\s*;|\busing\s+(\w+)\s*=|\b([A-Z][A-Z_0-9]+)\s*=[^=]", code
    )
    return set(WORD.findall(code)).difference(*typedefs)


def _collect_declarations(
    scope: Cursor, declarations: DeclarationBuilder, unit: TranslationUnit, instances: Sequence[str]
) -> None:
    for cursor in clang.get_children(scope):
        if declarations.translation.get_position(cursor) < 0:
            continue
        if cursor.kind in (CursorKind.NAMESPACE, CursorKind.LINKAGE, CursorKind.UNEXPOSED_DECL, *RECORDS):
            if cursor.kind in RECORDS and lib.isCursorDefinition(cursor):
                unit.records.append(declarations.get_record(cursor))
            _collect_declarations(cursor, declarations, unit, instances)
        elif cursor.kind in FUNCTIONS and (function := declarations.get_function(cursor)):
            if not lib.isCursorDefinition(cursor):
                function.prototypes.append(declarations.read_function(cursor))
            elif function not in unit.functions[-1:]:
                unit.functions.append(function)
                if function.kernel:
                    unit.kernels[function.entry] = function
        elif cursor.kind == CursorKind.VARIABLE or cursor.kind in TYPEDEFS:
            variable = declarations.get_variable(cursor)
            if not variable.name.startswith(_INSTANCE):
                unit.variables.append(variable)
            elif variable.init and (
                kernel := next((node.function for node in variable.init.walk() if node.function), None)
            ):
                name = instances[int(variable.name.removeprefix(_INSTANCE))]
                unit.kernels[name] = kernel
                kernel.entry = name if UNKNOWN_ARGUMENT in kernel.entry else kernel.entry
