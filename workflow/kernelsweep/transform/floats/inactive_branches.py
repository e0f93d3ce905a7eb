"""Convert the `#if` branches that the given defines do not select.

Inactive code has no types, so each branch is parsed again under defines that select it. Its edits are merged
if the two conversions agree on all shared text. Otherwise it gets an `#error`, since unconverted code could
compile against the new types and give wrong results. Host-only branches are left unchanged, and the `#error`
applies to device compilers only.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelsweep.core.errors import VariantError
from kernelsweep.transform.builtins.predefined import (
    DEVICE_MACROS,
    HOST_MACROS,
    INTEL_RELAXED_MATH,
    get_predefined_macros,
)
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.floats.edit_set import EditSet, build_edit_set
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.frontend.macros import COMMENT
from kernelsweep.transform.frontend.parser import preprocess_sources
from kernelsweep.transform.frontend.preprocessor import ConditionalBranch, Span, preprocess
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.source_rewriter import TextEdit, make_insertion

MAX_CONVERSIONS = 32
_FLOATING = re.compile(r"\b(?:float|double)\d*\b|\d\.|\.\d")
_IGNORED = re.compile(rf"{COMMENT}|^[ \t]*#[ \t]*(?:pragma|error|line)[^\n]*", re.DOTALL | re.MULTILINE)


def convert_inactive_branches(
    request: ConversionRequest, edit_set: EditSet, dialect: Dialect
) -> tuple[list[TextEdit], list[str]]:
    """Return `(changes, rejected_locations)`: the edits of all branches, and where `#error` was inserted."""
    expanded, changes, rejected_locations = edit_set.edits.unit.expanded, list(edit_set.changes), []
    handled = {expanded.locate(branch.start) for branch in expanded.branches if branch.taken}
    if not changes or all(branch.taken for branch in expanded.branches):
        return changes, []
    # Probe sites are specific to one parse, so the profile's decisions are carried over as pins, by name.
    kept = {decision.name for decision in edit_set.plan.list_decisions([]) if not decision.narrowed}
    pins = (*request.precision.get_option("keep"), *kept)
    pinned_request = replace(request, observed=request.observed and b"").with_options(keep=(), pins=pins)
    pending = [(pinned_request, build_edit_set(pinned_request, dialect))]
    for parent, base in pending:
        for branch in base.edits.unit.expanded.branches:
            if (location := expanded.locate(branch.start)) in handled or not _needs_conversion(branch, base):
                continue
            handled.add(location)
            if _is_host_only(branch, parent):
                continue
            if len(pending) < MAX_CONVERSIONS and (
                other := _find_consistent_conversion(branch, parent, base, dialect)
            ):
                pending.append(other)
                changes += [
                    change
                    for change in _filter_by_spans(other[1].changes, base.edits.unit.expanded.inactive)
                    if change not in changes
                ]
                handled |= {
                    expanded.locate(other_branch.start)
                    for other_branch in other[1].edits.unit.expanded.branches
                    if other_branch.taken
                }
            else:
                rejected_locations.append(f"{location[0]}:{location[1]}")
                error = f'#error "this branch was not converted to {request.precision.name}"'
                guard = DEVICE_MACROS[request.sources.language]
                changes.append(make_insertion(branch.start, f"\n#ifdef {guard}\n{error}\n#endif"))
    return sorted(changes, key=lambda piece: piece[:2]), rejected_locations


def _needs_conversion(branch: ConditionalBranch, edit_set: EditSet) -> bool:
    """Whether `branch` is inactive and contains device code that involves floating values."""
    unit, alias_classes = edit_set.edits.unit, edit_set.plan.dataflow.alias_classes
    expanded = unit.expanded
    if branch.taken or branch.words == ("0",) or any(word.startswith("KS_ONCE_") for word in branch.words):
        return False
    if expanded.source.endswith(INTEL_RELAXED_MATH, 0, branch.start):
        return False
    if expanded.locate(branch.start)[0].startswith("kernelsweep/"):
        return False
    if any(
        expanded.to_source_offset(start) < branch.start < expanded.to_source_offset(end)
        for start, end in unit.host_spans
    ):
        return False
    text = _IGNORED.sub("", expanded.source[branch.start : branch.end])
    names = {
        part
        for alias_class in alias_classes
        for variable in alias_class.variables
        for part in variable.path.split(".")
    } - {"return"}
    names |= {
        expansion.name
        for expansion in expanded.expansions
        if any(_FLOATING.search(token.text) or token.text in names for token in expansion.tokens)
    }
    roots = {
        (node.start, node.end)
        for expression in edit_set.plan.dataflow.expressions
        for node in (*expression.leaves, *expression.operations)
        if node.type.floating
    }
    names |= {
        expansion.name for expansion in expanded.expansions if (expansion.start, expansion.end) in roots
    }
    return bool(_FLOATING.search(text) or names.intersection(WORD.findall(text)))


def _is_host_only(branch: ConditionalBranch, request: ConversionRequest) -> bool:
    """Whether a host compiler can take `branch` and a device compiler cannot."""
    sources, candidates = request.sources, [request, *_generate_candidates(branch, request)]

    def is_reachable(compiler_macros: Mapping[str, str]) -> bool:
        for candidate in candidates:
            defines = {**compiler_macros, **{name: str(value) for name, value in candidate.defines.items()}}
            with suppress(VariantError):
                branches = preprocess(sources.flatten(), defines, ()).branches
                if any(other.start == branch.start and other.taken for other in branches):
                    return True
        return False

    device_macros = get_predefined_macros(sources.language, request.capabilities.arch)
    return not is_reachable(device_macros) and any(map(is_reachable, HOST_MACROS[sources.language]))


def _find_consistent_conversion(
    branch: ConditionalBranch, parent: ConversionRequest, base: EditSet, dialect: Dialect
) -> tuple[ConversionRequest, EditSet] | None:
    """Return a request that selects `branch`, with its edits, if they match `base` on shared text."""
    for request in _generate_candidates(branch, parent):
        with suppress(VariantError):
            reached = preprocess_sources(request.sources, request.defines, request.capabilities.arch)
            if any(
                other_branch.start == branch.start and other_branch.taken for other_branch in reached.branches
            ):
                other = build_edit_set(request, dialect)
                unshared_spans = [*reached.inactive, *base.edits.unit.expanded.inactive]
                base_changes, other_changes = (
                    [
                        (change.start, change.end, change.text)
                        for change in edit_set.changes
                        if not _filter_by_spans([change], unshared_spans)
                    ]
                    for edit_set in (base, other)
                )
                if base_changes == other_changes:
                    return request, other
    return None


def _generate_candidates(
    branch: ConditionalBranch, request: ConversionRequest
) -> Iterator[ConversionRequest]:
    """Yield `request` with one macro of the condition undefined, or set near a number in the condition."""
    numbers = [int(word) + step for word in branch.words if word.isdigit() for step in (0, 1, -1)]
    compiler_macros = get_predefined_macros(request.sources.language, request.capabilities.arch)
    for name in dict.fromkeys(
        word for word in reversed(branch.words) if word.isidentifier() and word != "defined"
    ):
        if name == "__cplusplus" and name not in compiler_macros:
            continue
        others = {key: value for key, value in request.defines.items() if key != name}
        for value in dict.fromkeys((*reversed(numbers), 1, 0)):
            # Another device compiler may define another version number, but not zero or another identity
            # macro.
            if name not in compiler_macros or (value > 1 and compiler_macros[name] != "1"):
                yield replace(request, defines={**others, name: value})
        yield replace(request, defines=others)


def _filter_by_spans(changes: Sequence[TextEdit], spans: Sequence[Span]) -> list[TextEdit]:
    return [change for change in changes if any(start <= change.start <= end for start, end in spans)]
