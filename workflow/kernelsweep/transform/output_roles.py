"""Tell the outputs that hold indices, labels or counts from those that hold quantities."""

from functools import lru_cache

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, VariantError
from kernelsweep.transform.analysis.call_graph import walk_reachable_nodes
from kernelsweep.transform.analysis.taint import TaintAnalysis, compares_floats
from kernelsweep.transform.ast import Function, TranslationUnit
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.signatures import build_signature, parse_request, select_kernels

type FieldNames = frozenset[tuple[str, str]]
type KernelBindings = tuple[tuple[str, tuple[tuple[str, str], ...]], ...]


def find_label_fields(request: ConversionRequest) -> FieldNames | None:
    """Return `(Binding.argument, Field.name)` for the writable fields that hold labels.

    An integer field does unless it receives a rounded quantity, such as a pixel. A floating field does if it
    receives only literals, truth values and integer labels. The result is None if the sources do not parse.
    """
    bindings = dict.fromkeys(
        (
            call.entry,
            tuple((name, binding.argument) for name, binding in call.bindings.items() if binding.argument),
        )
        for call in request.calls
    )
    try:
        return _classify_fields(parse_request(request), tuple(bindings))
    except (VariantError, InputError):
        return None


def _may_store_float_labels(functions: list[Function]) -> bool:
    """Without a floating comparison no label can flip, so the norm is the stricter check.

    The analysis cannot see the stores of inline assembly and lambdas.
    """
    nodes = list(walk_reachable_nodes(functions))
    return any(map(compares_floats, nodes)) and not any(node.kind in ("asm", "lambda") for node in nodes)


@lru_cache(maxsize=4)
def _classify_fields(unit: TranslationUnit, bindings: KernelBindings) -> FieldNames:
    launches = [(select_kernels(unit, [entry])[entry], dict(arguments)) for entry, arguments in bindings]
    is_floating: dict[tuple[str, str], bool] = {}
    for kernel, arguments in launches:
        interface = build_signature(unit, kernel)
        is_floating |= {
            (arguments[parameter.name], field.name): field.scalar in FLOAT_TYPES
            for parameter in (*interface.parameters, *interface.symbols)
            if parameter.kind in ("buffer", "symbol") and not parameter.const and parameter.name in arguments
            for field in parameter.layout.fields
        }
    if not _may_store_float_labels([kernel for kernel, _ in launches]):
        is_floating = {field: floating for field, floating in is_floating.items() if not floating}
    if not is_floating:
        return frozenset()
    analysis = TaintAnalysis()
    analysis.solve(launches)
    return frozenset(
        field
        for field, floating in is_floating.items()
        if (analysis.holds_only_labels(*field) if floating else not analysis.holds_quantity(*field))
    )
