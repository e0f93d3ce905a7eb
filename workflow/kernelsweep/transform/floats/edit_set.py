"""The source edits that implement a type assignment under one set of defines."""

from collections.abc import Container
from dataclasses import dataclass
from functools import partial

from kernelsweep.transform.ast import Function
from kernelsweep.transform.codegen.dialects import NARROW_FORMS, ROUNDED, Dialect
from kernelsweep.transform.floats.host_interface import (
    create_partial_interface,
    find_host_interface,
    is_includable_by_host,
)
from kernelsweep.transform.floats.program_analysis import build_dataflow
from kernelsweep.transform.floats.retype import TypeRewriter
from kernelsweep.transform.floats.rewrite import ExpressionRewriter
from kernelsweep.transform.floats.specialization import FunctionSpecializer, find_host_functions
from kernelsweep.transform.floats.type_assignment import TypeAssignment
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.signatures import parse_request
from kernelsweep.transform.source_rewriter import SourceRewriter, TextEdit


@dataclass(frozen=True)
class EditSet:
    plan: TypeAssignment
    edits: SourceRewriter
    changes: list[TextEdit]
    renamed: dict[str, str]
    """The new name of each renamed kernel, by its original name."""
    computes_narrow: bool


def build_edit_set(request: ConversionRequest, dialect: Dialect) -> EditSet:
    widen_pairs = dialect.is_cuda and not request.precision.is_narrow
    dataflow = build_dataflow(parse_request(request), request.calls, widen_pairs)
    if not request.precision.get_option("keep_interface"):
        specializer = FunctionSpecializer(dataflow, find_host_functions(dataflow))
        interface = create_partial_interface(dataflow, request.precision.get_option("fixed"))
        return _rewrite_program(TypeAssignment(dataflow, request, interface), dialect, specializer)
    renamed_kernels: list[Function] = []
    while True:
        interface = find_host_interface(dataflow, renamed_kernels)
        specializer = FunctionSpecializer(dataflow, interface.copied_functions)
        specializer.main.is_protected_macro = partial(is_includable_by_host, specializer.unit)
        fixed_names = {*interface.frozen_functions, *specializer.unit.kernels.values()}
        edit_set = _rewrite_program(
            TypeAssignment(dataflow, request, interface), dialect, specializer, fixed_names
        )
        if not edit_set.renamed:
            return edit_set
        renamed_kernels += [specializer.unit.kernels[entry] for entry in edit_set.renamed]


def _rewrite_program(
    plan: TypeAssignment,
    dialect: Dialect,
    specializer: FunctionSpecializer,
    fixed_names: Container[Function] = (),
) -> EditSet:
    """Return the edits for `plan`. The overloads in `fixed_names` are not renamed."""
    type_rewriter = TypeRewriter(plan, dialect, specializer)
    type_rewriter.rewrite_declarations()
    type_rewriter.rewrite_transfers()
    computes_narrow = False
    for expression in plan.expressions:
        rewriter = ExpressionRewriter(
            expression, plan, type_rewriter, specializer.get_edits(expression.function)
        )
        rewriter.rewrite_expression()
        computes_narrow |= rewriter.form in (*NARROW_FORMS, ROUNDED) and not expression.is_copy
    type_rewriter.rewrite_typedefs()
    if any(edits.text_edits for edits in (specializer.main, *specializer.copies.values())):
        specializer.rename_overloads(fixed_names)
    edits = specializer.merge_edits()
    return EditSet(plan, edits, edits.get_source_edits(), specializer.entries, computes_narrow)
