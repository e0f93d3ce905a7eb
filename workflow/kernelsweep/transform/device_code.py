"""Builds the text that is passed to a device compiler."""

import re
from collections.abc import Collection, Iterator

from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.ast import Function, TranslationUnit
from kernelsweep.transform.builtins.constants import CONSTANTS
from kernelsweep.transform.builtins.cuda_types import HALF_SPELLINGS, TYPEDEFS
from kernelsweep.transform.builtins.predefined import INTEL_RELAXED_MATH
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.frontend.macros import COMMENT, STRING
from kernelsweep.transform.frontend.parser import blank_spans, find_closing_parenthesis, find_external_names
from kernelsweep.transform.frontend.preprocessor import CONDITIONALS, Span, blank_text
from kernelsweep.transform.frontend.preprocessor_expressions import DEVICE_HEADER
from kernelsweep.transform.frontend.standard_library import declare_standard_names, import_standard_names

# Under NVRTC these declare the 64-bit integers as `long long`, where Linux has `long`.
_DECLARES_INTEGERS = re.compile(
    r"""#\s*include\s*[<"](?:cooperative_groups|cuda/|cub/|cuda_(?:pipeline|awbarrier))"""
)
_INCLUDES_HALF_HEADERS = re.compile(r"""#\s*include\s*[<"](?:cublas|cusparse|cusolver|torch/|ATen/|c10/)""")
_HALF_HEADERS = {
    spelling.header: re.compile(
        rf"(?:{'|'.join(spelling.aliases)})2?$|(?:__|nv_)\w*{spelling.conversion_name}"
    )
    for spelling in HALF_SPELLINGS
}
_NVRTC_CONSTANTS = {name: value for name, (_, value) in CONSTANTS.items()} | {
    **dict.fromkeys(("INFINITY", "HUGE_VALF"), "__int_as_float(0x7f800000)"),
    "HUGE_VAL": "__longlong_as_double(0x7ff0000000000000LL)",
    "NAN": "__int_as_float(0x7fffffff)",
}
_DRIVER_BLOCK = re.compile(rf"{re.escape(INTEL_RELAXED_MATH)}[^#]*#endif")
_DIRECTIVE_OR_CODE = re.compile(
    rf"(^[ \t]*#[ \t]*+(?!pragma)(?:\\\n|{COMMENT}|[^\n])*)|(?:{COMMENT}|{STRING}|[^\n])+",
    re.MULTILINE | re.DOTALL,
)


def build_device_text(
    unit: TranslationUnit, selected_kernels: Collection[Function], drop_inactive: bool = False
) -> str:
    """Return the source without host code, host headers and unused kernel bodies. Line numbers are preserved.

    `drop_inactive` also removes the inactive `#if` branches, which a conversion has not rewritten.
    """
    expanded, cuda = unit.expanded, unit.language == "cuda"
    blanked_spans: list[Span] = list(expanded.inactive) if drop_inactive else []
    for name, (start, end) in expanded.directives:
        host_header = cuda and name == "include" and not _is_device_header(expanded.source[start:end], unit)
        if host_header or (drop_inactive and name in CONDITIONALS):
            blanked_spans.append((start, end))
    for block in _DRIVER_BLOCK.finditer(expanded.source):
        blanked_spans = [
            (start, end) for start, end in blanked_spans if not block.start() <= start < block.end()
        ]
    text = blank_spans(expanded.source, sorted(blanked_spans))
    changes = _make_constants_constexpr(unit) if cuda else []
    changes += [
        (span, None) for span in (*unit.host_spans, *_find_unused_kernel_bodies(unit, selected_kernels))
    ]
    parts, position = [], 0
    for (start, end), replacement in sorted(changes, key=lambda change: change[0]):
        if not (expanded.find_enclosing_expansion(start) or expanded.find_enclosing_expansion(end)):
            start, end = expanded.to_source_offset(start), expanded.to_source_offset(end)
            parts += [text[position:start], replacement or _blank_except_directives(text[start:end])]
            position = end
    text = re.sub(r"(?m)^ +$", "", "".join(parts) + text[position:])
    return _declare_missing_names(unit, text) + text if cuda else text


def _is_device_header(directive: str, unit: TranslationUnit) -> bool:
    # NVRTC rejects <cub/cub.cuh>, which often only host code uses.
    if "cub/cub" in directive:
        return "cub" in WORD.findall(unit.code)
    return bool(DEVICE_HEADER.search(directive))


def _find_unused_kernel_bodies(
    unit: TranslationUnit, selected_kernels: Collection[Function]
) -> Iterator[Span]:
    """Yield the bodies of the kernels that `selected_kernels` do not reach, to save compilation time."""
    unused = {
        function.name_offset: function
        for function in unit.kernels.values()
        if function not in selected_kernels
    }
    if unused and not unit.errors:
        # The instances of a template share their text.
        for name_offset in unused.keys() - {
            function.name_offset for function in find_reachable_functions(selected_kernels)
        }:
            yield (
                unit.code.index("{", find_closing_parenthesis(unit.code, unit.code.index("(", name_offset)))
                + 1,
                unused[name_offset].end - 1,
            )


def _make_constants_constexpr(unit: TranslationUnit) -> list[tuple[Span, str | None]]:
    """Return edits from `const` to `constexpr`: NVRTC, unlike nvcc, needs it for `const float b = -a;`."""
    constants = [
        variable
        for variable in unit.variables
        if variable.type.floating and variable.space == "private" and variable.init
    ]
    if not any(node.variable for variable in constants if variable.init for node in variable.init.walk()):
        return []
    keywords = (
        re.compile(r"\bconst\b").search(unit.code, variable.start, variable.name_offset)
        for variable in constants
    )
    return list({(word.span(), "constexpr") for word in keywords if word})


def _blank_except_directives(text: str) -> str:
    """Blank `text` except for its directives, whose effect extends beyond the enclosing host function."""
    return _DIRECTIVE_OR_CODE.sub(lambda match: match[1] or blank_text(match[0]), text)


def _declare_missing_names(unit: TranslationUnit, text: str) -> str:
    """Return declarations of the names that the removed host headers would have provided."""
    missing = sorted(find_external_names(unit.code))
    typedefs = {name: TYPEDEFS[name] for name in missing if name in TYPEDEFS}
    imports = import_standard_names(unit.code, unit.expanded.source)
    if _DECLARES_INTEGERS.search(imports + text):
        typedefs = {
            name: definition.replace("long", "long long") if "_t" in name else definition
            for name, definition in typedefs.items()
        }
    lines = [f"typedef {definition} {name};\n" for name, definition in typedefs.items()]
    if _INCLUDES_HALF_HEADERS.search(unit.expanded.source):
        lines += [
            f"#include <{header}>\n"
            for header, names in _HALF_HEADERS.items()
            if any(map(names.match, missing))
        ]
    lines += [f"#define {name} {_NVRTC_CONSTANTS[name]}\n" for name in missing if name in _NVRTC_CONSTANTS]
    return imports + "".join(lines) + declare_standard_names(unit.code)
