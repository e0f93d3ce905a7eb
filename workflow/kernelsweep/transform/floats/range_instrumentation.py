"""Instrument the original program to record the range of every floating expression."""

import re
from dataclasses import replace

from kernelsweep.core.dtypes import FLOAT_TYPES, get_dtype
from kernelsweep.transform.ast import Function, Node, Type
from kernelsweep.transform.codegen import create_dialect
from kernelsweep.transform.codegen.dialects import Dialect, format_lane_count
from kernelsweep.transform.floats import comparisons
from kernelsweep.transform.floats.expression_graph import COMPARISONS, FloatExpression
from kernelsweep.transform.floats.program_analysis import build_dataflow
from kernelsweep.transform.floats.range_profile import RECORD, find_probe_sites
from kernelsweep.transform.floats.record import get_record_layout
from kernelsweep.transform.floats.slots import FloatAliasAnalysis
from kernelsweep.transform.floats.specialization import FunctionSpecializer
from kernelsweep.transform.frontend.parser import find_closing_parenthesis
from kernelsweep.transform.options import ConversionRequest, InstrumentedProgram
from kernelsweep.transform.signatures import build_conversion, parse_request

# A non-atomic read precedes each atomic, so atomics stop once the extremes have been recorded.
_RECORD_VALUE = """\
{head} void {name}({space}unsigned *site, float value, int sensitive)
{{
    unsigned bits = {float_bits}(value) & 0x7fffffffu;
    if (bits == 0 || bits >= 0x7f800000u) return;
    if (bits > site[0]) {atomic_max}(site, bits);
    if (sensitive && ~bits > site[1]) {atomic_max}(site + 1, ~bits);
    if (!site[2] && value != {rint}(value)) site[2] = 1;
}}
"""
# On a CPU the call would cost more than the test, and inlining the atomics would take seconds to compile.
_RECORD_IF_EXTREME = """\
static inline void ks_note(__global unsigned *site, float value, int sensitive)
{
    unsigned bits = as_uint(value) & 0x7fffffffu;
    int smaller = sensitive & (bits != 0) & (~bits > site[1]);
    if ((bits > site[0]) | smaller | (!site[2] & (value != rint(value))))
        ks_raise(site, value, sensitive);
}
"""
# The difference of two floats' bit patterns approximates the logarithm of their ratio.
_RECORD_GAP = """\
{head} void ks_record_gap({space}unsigned *histogram, float scale, float gap, float a, float b)
{{
    unsigned gap_bits = {float_bits}(gap) & 0x7fffffffu;
    if (gap_bits == 0 || gap_bits >= 0x7f800000u) return;
    if (scale == 0) scale = fmax(fabs(a), fabs(b));
    int bin = min(max((int)({float_bits}(scale) - gap_bits), 0) >> 24, {bin_count} - 1);
    unsigned hash = {float_bits}(a) * 0x9e3779b1u + {float_bits}(b) * 0x85ebca77u \
+ (unsigned)({thread_index}) * 0xc2b2ae3du;
    hash = (hash ^ (hash >> 16)) * 0x7feb352du;
    hash = (hash ^ (hash >> 15)) * 0x846ca68bu;
    hash ^= hash >> 16;
    histogram += bin * {register_count} + hash % {register_count};
    if (hash > *histogram) {atomic_max}(histogram, hash);
}}
"""
_UNROLL = re.compile(r"^([ \t]*#[ \t]*pragma[ \t]+unroll)\b[\w \t()]*$", re.MULTILINE)


def build_probe(request: ConversionRequest) -> InstrumentedProgram:
    """Return the instrumented program, whose kernels take the record buffer as an extra last parameter."""
    unit = parse_request(request)
    dataflow = build_dataflow(unit, request.calls)
    dialect = create_dialect(unit.language, request.capabilities, request.precision)
    sites = find_probe_sites(dataflow)
    specializer = FunctionSpecializer(dataflow)
    helpers: dict[str, str] = {}
    layout = get_record_layout(dataflow, sites)
    for comparison, index in comparisons.find_discrete_comparisons(dataflow).items():
        offset = layout.histogram_offset + index * comparisons.HISTOGRAM.size
        _instrument_comparison(comparison, offset, dialect, specializer, helpers)
    for site, index in sites:
        name = _define_recorder(site.node.type, dialect, helpers)
        record_arguments = f"ks_record + {index * RECORD.size // 4}, {int(site.sensitive)}"
        specializer.get_edits(site.expression.function).wrap(site.node, f"{name}({record_arguments}, ", ")")
    for function in dataflow.functions:
        if function.kernel or not (dialect.is_cuda or function in dataflow.frozen):
            _add_record_parameter(function, specializer, dataflow.alias_classes)
    for node, caller, _ in () if dialect.is_cuda else dataflow.calls:
        if node.function not in dataflow.frozen:
            _add_record_argument(node, caller, specializer)
    conversion = build_conversion(
        request, specializer.merge_edits().apply(), _build_prelude(dialect, helpers), specializer.entries
    )
    # The probe runs once, so compiling it costs more than running it.
    conversion = replace(conversion, text=_UNROLL.sub(r"\1 1", conversion.text))
    signatures = {
        name: replace(signature, parameters=signature.parameters[:-1])
        for name, signature in conversion.signatures.items()
    }
    return InstrumentedProgram(replace(conversion, signatures=signatures), layout.size)


def spell_record_element(index: int) -> str:
    """Return the source expression that reads element `index` of the record buffer as an `int`."""
    return f"((int)ks_record[{index}])"


def _format_definition(template: str, dialect: Dialect, **fields: object) -> str:
    head = dialect.function_qualifiers["never"]
    return template.format(head=head, space=dialect.global_qualifier, **dialect.builtins, **fields)


def _build_prelude(dialect: Dialect, helpers: dict[str, str]) -> str:
    if dialect.is_cuda:
        # Operators and methods cannot take another parameter, so kernels store the record's address here.
        lines = ["static __device__ unsigned *ks_record = 0;\n"]
    else:
        lines = [
            f"{dtype.opencl.pragma}\n"
            for dtype in reversed(FLOAT_TYPES.values())
            if dtype.opencl.pragma and any(f"_{dtype.opencl.scalar}" in name for name in helpers)
        ]
    if dialect.is_cuda or dialect.capabilities.arch:
        lines.append(_format_definition(_RECORD_VALUE, dialect, name="ks_note"))
    else:
        lines += [_format_definition(_RECORD_VALUE, dialect, name="ks_raise"), _RECORD_IF_EXTREME]
    return "".join((*lines, *helpers.values()))


def _get_standard_name(scalar: str, lanes: int, dialect: Dialect) -> str:
    """Return the language's name for a type, which the original program uses whatever the device supports."""
    return get_dtype(scalar).get_spelling(dialect.language) + format_lane_count(lanes)


def _define_recorder(value_type: Type, dialect: Dialect, helpers: dict[str, str]) -> str:
    """Add to `helpers` a function that records and returns a value of `value_type`; return its name."""
    lanes, head = value_type.lanes, dialect.function_qualifiers["default"]
    if dialect.is_cuda:
        type_name, name, head = "T", f"ks_watch{format_lane_count(lanes)}", f"template <class T> {head}"
    else:
        type_name = _get_standard_name(value_type.scalar.replace("bool", "int32"), lanes, dialect)
        name = f"ks_watch_{type_name}"
    calls = "".join(f"ks_note(site, (float){lane}, sensitive); " for lane in dialect.spell_lanes("v", lanes))
    helpers[name] = (
        f"{head} {type_name} {name}({dialect.global_qualifier}unsigned *site, int sensitive, {type_name} v) "
        f"{{ {calls}return v; }}\n"
    )
    return name


def _instrument_comparison(
    comparison: FloatExpression,
    offset: int,
    dialect: Dialect,
    specializer: FunctionSpecializer,
    helpers: dict[str, str],
) -> None:
    """Replace `a < b` with a call that records the gap in the histogram at byte `offset`."""
    node, operand_type = comparison.root, comparisons.get_operand_type(comparison)
    helpers["ks_record_gap"] = _format_definition(
        _RECORD_GAP, dialect, bin_count=comparisons.BIN_COUNT, register_count=comparisons.REGISTER_COUNT
    )
    lanes = operand_type.lanes
    operand = dialect.get_type_name(operand_type.scalar, lanes)
    result = (
        "bool" if dialect.is_cuda else dialect.get_type_name(node.type.scalar, lanes) if lanes > 1 else "int"
    )
    name = f"ks_compare{COMPARISONS.index(node.op)}_{operand}"
    calls = "".join(
        f"ks_record_gap(histogram, scale, (float)({a} - {b}), (float){a}, (float){b}); "
        for a, b in zip(dialect.spell_lanes("a", lanes), dialect.spell_lanes("b", lanes), strict=True)
    )
    helpers[name] = (
        f"{dialect.function_qualifiers['default']} {result} {name}({dialect.global_qualifier}unsigned "
        f"*histogram, float scale, {operand} a, {operand} b) {{ {calls}return a {node.op} b; }}\n"
    )
    edits, operator_offset = (
        specializer.get_edits(comparison.function),
        specializer.unit.code.index(node.op, node.children[0].end),
    )
    scale = comparisons.ZERO_SCALE if comparisons.compares_with_zero(comparison) else 0.0
    edits.replace(operator_offset, operator_offset + len(node.op), ",")
    edits.wrap(node, f"{name}(ks_record + {offset // 4}, {scale}f, ", ")")


def _add_record_parameter(
    function: Function, specializer: FunctionSpecializer, alias_classes: FloatAliasAnalysis
) -> None:
    code, edits = alias_classes.unit.code, specializer.get_edits(function)
    is_cuda = alias_classes.unit.language == "cuda"
    parameter = "unsigned *ks_given = 0" if is_cuda else "__global unsigned *ks_record"
    for declaration in (function, *function.prototypes):
        opening = code.index("(", declaration.name_offset)
        end = find_closing_parenthesis(code, opening)
        if declaration.parameters:
            edits.insert(
                end, ", " + (parameter if declaration is function else parameter.removesuffix(" = 0"))
            )
        else:
            edits.replace(opening, end, "(" + parameter)
    if is_cuda:
        edits.insert(function.body.start + 1, " ks_record = ks_given;")


def _add_record_argument(call: Node, caller: Function | None, specializer: FunctionSpecializer) -> None:
    specializer.get_edits(caller).replace(call.end - 1, call.end, ", " * bool(call.children) + "ks_record)")
