"""Replaces the kernels of a scalar conversion with packed ones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from kernelsweep.core.errors import InputError, UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.transform import ast
from kernelsweep.transform.codegen import create_dialect
from kernelsweep.transform.codegen.packing_helpers import build_packing_prelude
from kernelsweep.transform.frontend.parser import parse, require_valid
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.pack.cost_model import WIDTHS, choose_default_width
from kernelsweep.transform.pack.launch_mapping import LaneMapping
from kernelsweep.transform.pack.legality import lower_packable_kernel
from kernelsweep.transform.pack.multiversioning import PackedBody, VersionEmitter
from kernelsweep.transform.signatures import build_conversion, get_entries, parse_request, select_kernels
from kernelsweep.transform.source_rewriter import SourceRewriter

_REQUIRED_GROUP_SIZE = re.compile(r"\breqd_work_group_size\s*\([^()]*(?:\([^()]*\)[^()]*)*\)")


@dataclass(frozen=True)
class PackedConversion(Conversion):
    lane_mappings: Mapping[str, LaneMapping] = field(default_factory=dict)
    """Keyed by entry. A kernel that is absent was left scalar."""

    def map_launch(self, entry: str, launch: Launch) -> tuple[Launch, tuple[int, ...]]:
        return self.lane_mappings[entry].map_launch(launch) if entry in self.lane_mappings else (launch, ())


def pack_kernels(request: ConversionRequest, previous: Conversion | None) -> Conversion:
    """The `pack` pass: pack each supported kernel, or raise UnsupportedError if there is none.

    Its option `pack` is the number of work-items per thread. With None, the cost model chooses it.
    """
    scalar = previous or build_conversion(request, request.sources)
    requested_width: int | None = request.precision.get_option("pack")
    if requested_width not in (None, *WIDTHS):
        raise InputError(f"the pack width must be 2, 4, 8 or 16, not {requested_width}")
    renamed = {entry: _get_converted_entry(entry, scalar) for entry in get_entries(request)}
    unit = require_valid(parse(scalar.sources, request.defines, renamed.values(), request.capabilities.arch))
    dialect = create_dialect(unit.language, request.capabilities, request.precision)
    kernels_by_name = select_kernels(unit, renamed.values())
    functions = {entry: kernels_by_name[name] for entry, name in renamed.items()} or kernels_by_name
    width = requested_width or choose_default_width(unit, list(functions.values()), dialect, request.calls)
    edits, code, refusals, notes = SourceRewriter(unit), [], [], list(scalar.notes)
    mappings: dict[str, LaneMapping] = {}
    for function in dict.fromkeys(functions.values()):
        entries = [entry for entry in functions if functions[entry] is function]
        calls = [call for call in request.calls if call.entry in entries]
        try:
            _require_unshared_body(unit, function)
            packed = VersionEmitter(unit, function, dialect, width, calls).emit_versions()
        except UnsupportedError as error:
            refusals.append(_find_refusal_in_original(request, entries[0]) or error)
            continue
        code.append(_replace_kernel_body(edits, function, packed))
        mappings |= dict.fromkeys(entries, packed.mapping)
        conditions = " and ".join(["buffers are aligned to 16 bytes", *packed.size_assumptions])
        notes.append(
            f"{packed.mapping.describe_launch(entries[0], unit.language == 'cuda')} "
            f"It is fastest when {conditions}."
        )
        if function.template_arguments:
            notes.append(f"The body of {function.name} is now written for {function.entry} alone.")
    if not mappings:
        raise refusals[0] if refusals else UnsupportedError(f"{unit.sources.roots[-1]} has no kernel to pack")
    prelude = build_packing_prelude(dialect, "\n".join(code), width)
    try:
        packed_conversion = build_conversion(request, edits.apply(), prelude, renamed, verify=True)
    except UnsupportedError as error:
        # The error's location is in the packed text, so report the original kernel's instead.
        original_unit = parse_request(request)
        location = original_unit.format_location(
            next(iter(select_kernels(original_unit, get_entries(request)).values())).name_offset
        )
        reason = str(error).partition(" (")[2].removesuffix(")") or error
        raise UnsupportedError(
            f"{location}: cannot pack {', '.join(mappings)}: in packed form, {reason}"
        ) from None
    notes += [f"{refusal}; it is left scalar" for refusal in refusals]
    scalar_fields = {attribute.name: getattr(scalar, attribute.name) for attribute in fields(Conversion)}
    result = PackedConversion(**scalar_fields, lane_mappings=mappings)
    return replace(
        result,
        sources=packed_conversion.sources,
        text=packed_conversion.text,
        notes=tuple(notes),
        pack=width,
        prelude_line_counts=packed_conversion.prelude_line_counts,
        inlined_line_counts=scalar.prelude_line_counts,
    )


def _get_converted_entry(entry: str, scalar: Conversion) -> str:
    """Return the name of `entry` in `scalar`. Only template instantiations are renamed."""
    name = scalar.signatures[entry].entry.partition("<")[0]
    return f"{name}<{entry.partition('<')[2]}" if "<" in entry else entry


def _require_unshared_body(unit: ast.TranslationUnit, function: ast.Function) -> None:
    """Raise UnsupportedError if another kernel calls `function` or instantiates the same template."""
    instantiations = {
        kernel.entry for kernel in unit.kernels.values() if kernel.name_offset == function.name_offset
    } - {function.entry}
    callers = [
        kernel.name
        for kernel in unit.kernels.values()
        if unit.language == "opencl" and function in kernel.callees
    ]
    if instantiations or callers:
        reason = (
            f"it is also instantiated as {min(instantiations)}"
            if instantiations
            else f"it is also called by {callers[0]}"
        )
        raise UnsupportedError(
            f"{unit.format_location(function.name_offset)}: cannot pack {function.entry}: {reason}"
        )


def _find_refusal_in_original(request: ConversionRequest, entry: str) -> UnsupportedError | None:
    """Return the refusal for `entry` in the unconverted source, which has the user's line numbers."""
    unit = parse_request(request)
    if (function := unit.kernels.get(entry)) is None:
        return None
    try:
        _require_unshared_body(unit, function)
        lower_packable_kernel(unit, function)
    except UnsupportedError as error:
        return error
    return None


def _replace_kernel_body(edits: SourceRewriter, function: ast.Function, packed: PackedBody) -> str:
    """Replace the body of `function`, append the `kp_size` parameter, and return the new body."""
    unit, body = edits.unit, function.body
    directives = re.findall(
        r"(?m)^[ \t]*#[ \t]*(?:define|undef)\b(?:\\\n|[^\n])*", unit.text[body.start : body.end]
    )
    text = "\n".join(["{", *packed.lines, *directives, "}"])
    edits.replace(body.start, body.end, text)
    for declaration in (function, *function.prototypes):
        if declaration.parameters:
            edits.insert(unit.code.index(")", declaration.parameters[-1].end), ", int kp_size")
        else:
            start = unit.code.index("(", declaration.name_offset) + 1
            edits.replace(start, unit.code.index(")", start), "int kp_size")
        head = max(unit.code.rfind(end, 0, declaration.name_offset) for end in ";}") + 1
        for match in _REQUIRED_GROUP_SIZE.finditer(
            unit.code, head, body.start if declaration is function else declaration.end
        ):
            edits.replace(*match.span(), "")
    return text
