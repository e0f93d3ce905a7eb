"""Whole-program analysis: declarations, function bodies, and the constraints of the host interface."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from kernelsweep.transform.analysis.call_graph import (
    find_address_taken_functions,
    is_header_function,
    list_functions,
)
from kernelsweep.transform.ast import Function, Node, Record, TranslationUnit, Type, Variable
from kernelsweep.transform.floats.expression_graph import FloatDataflow, evaluate_constant
from kernelsweep.transform.floats.graph_builder import GraphBuilder
from kernelsweep.transform.floats.slots import FloatAliasAnalysis, iter_floating_fields
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.options import KernelCall
from kernelsweep.transform.signatures import select_kernels

# A specialisation, or a declaration with no body.
_REDECLARED_TEMPLATE = re.compile(
    r"\btemplate\s*<\s*>[^;{(<]*?(\w+)\s*[<(]|\btemplate\s*<[^;{()]*?\b(\w+)\s*\([^;{]*\)\s*;"
)
_TEMPLATE_ARGUMENTS = re.compile(r"<([\w\s,:&]*)>")
SharedGroups = tuple[tuple[Variable, ...], ...]


def build_dataflow(
    unit: TranslationUnit, calls: Iterable[KernelCall], widen_pairs: bool = False
) -> FloatDataflow:
    """Return the floating dataflow of `unit`. Parameters that `calls` bind to one argument are unified.

    The result is cached and shared between precisions, so callers must not modify it.
    """
    by_argument: dict[str, dict[Variable, None]] = defaultdict(dict)
    for call in calls:
        for name, variable in get_bound_variables(unit, call).items():
            if (argument := call.bindings[name].argument) and variable.type.base.floating:
                by_argument[argument][variable] = None
    return _analyze_program(
        unit, tuple(tuple(group) for group in by_argument.values() if len(group) > 1), widen_pairs
    )


def get_bound_variables(unit: TranslationUnit, call: KernelCall) -> dict[str, Variable]:
    """Return the kernel parameters and symbols that `call` binds, by name."""
    kernel = select_kernels(unit, [call.entry])[call.entry]
    return {
        variable.name: variable
        for variable in (*unit.variables, *kernel.parameters)
        if variable.name in call.bindings
    }


@lru_cache(maxsize=4)
def _analyze_program(unit: TranslationUnit, shared_groups: SharedGroups, widen_pairs: bool) -> FloatDataflow:
    dataflow = FloatDataflow(
        FloatAliasAnalysis(unit, widen_pairs),
        list_functions(unit),
    )
    alias_classes, builder = dataflow.alias_classes, GraphBuilder(dataflow, None)
    for variable in sorted(
        [*unit.variables, *(field for record in unit.records for field in record.fields)],
        key=lambda variable: variable.name_offset,
    ):
        builder.visit_variable(variable)
    for function in dataflow.functions:
        _analyze_function(dataflow, function)
    for group in shared_groups:
        for variable in group[1:]:
            alias_classes.unify(group[0], variable, variable.start)
    _mark_storage(dataflow)
    _pin_signatures(dataflow)
    _freeze_functions(dataflow)
    for alias_class in alias_classes:
        if any(member not in alias_classes.functions for member in alias_class.members):
            alias_class.pin_reason = (
                alias_class.pin_reason
                or "is declared in a class template, or inside a function or an expression"
            )
    return dataflow


def _analyze_function(dataflow: FloatDataflow, function: Function) -> None:
    builder = GraphBuilder(dataflow, function)
    for declaration in (function, *function.prototypes):
        for defined_variable, variable in zip(
            (function.result, *function.parameters),
            (declaration.result, *declaration.parameters),
            strict=True,
        ):
            builder.visit_variable(variable)
            if variable.type.base.floating:
                dataflow.alias_classes.unify(defined_variable, variable, variable.start)
    builder.visit(function.body)


def _get_entities(variable: Variable) -> list[Variable]:
    return [variable] if variable.type.base.floating else list(iter_floating_fields(variable.type))


def _mark_variables(alias_classes: FloatAliasAnalysis, variables: Iterable[Variable]) -> None:
    extern_arrays: dict[str, Variable] = {}
    for variable in variables:
        base = variable.type.base
        static = variable.kind == "global" or variable.storage == "static" or variable.space == "constant"
        if variable.init and (static or _is_constant(variable)):
            # Neither CUDA's 16-bit types nor emulated ones can be initialised at compile time.
            for entity in _get_entities(variable):
                alias_classes[entity].round_at_use_reason = "is initialised"
        elif variable.space != "private":
            for entity in _get_entities(variable):
                alias_classes[entity].in_memory = True
        if variable.storage == "extern" and base.floating:
            alias_classes.unify(extern_arrays.setdefault(variable.name, variable), variable, variable.start)
        if alias_classes.unit.language == "cuda" and base.volatile and base.floating and base.lanes > 1:
            alias_classes[variable].wide_reason = "is a volatile vector"


def _mark_storage(dataflow: FloatDataflow) -> None:
    alias_classes = dataflow.alias_classes
    declared = [
        *alias_classes.unit.variables,
        *(variable for function in dataflow.functions for variable in function.locals),
    ]
    _mark_variables(alias_classes, declared)
    parameters = [
        parameter for function in dataflow.functions if function.kernel for parameter in function.parameters
    ]
    for variable in sorted(parameters, key=lambda parameter: parameter.type.target is None):
        for entity in _get_entities(variable):
            if variable.type.target or entity.type.kind == "pointer":
                alias_classes[entity].in_memory = True
            elif not alias_classes[entity].in_memory:
                alias_classes[entity].round_at_use_reason = "is passed by value"
    unions = {
        record
        for variable in (*declared, *parameters)
        for record in _find_records(variable.type)
        if record.union
    }
    for record in unions:
        alias_classes.pin_reachable_types(Type("record", record=record), None, "is in a union")


def _find_records(value_type: Type, visited: tuple[Record, ...] = ()) -> list[Record]:
    if (record := value_type.base.record) is None or record in visited:
        return []
    return [
        record,
        *(inner for member in record.fields for inner in _find_records(member.type, (*visited, record))),
    ]


def _is_constant(variable: Variable) -> bool:
    def is_known(node: Node) -> bool:
        if node.kind in ("name", "literal") or evaluate_constant(node) is not None:
            return node.value is not None or evaluate_constant(node) is not None
        return node.kind in ("binary", "unary", "paren", "convert", "cast", "list", "vector") and all(
            map(is_known, node.children)
        )

    return (
        variable.type.base.const
        and variable.type.kind != "pointer"
        and bool(variable.init and is_known(variable.init))
    )


def _pin_signatures(dataflow: FloatDataflow) -> None:
    """Pin the signatures that must keep matching a declaration that is not converted."""
    alias_classes, code = dataflow.alias_classes, dataflow.alias_classes.unit.code
    redeclared_names = {first or second for first, second in _REDECLARED_TEMPLATE.findall(code)}
    reasons = {
        function: "belongs to a template that is declared twice"
        for function in dataflow.functions
        if function.name in redeclared_names
    }
    address_taken = find_address_taken_functions(dataflow.functions)
    if "template" in code:
        arguments = WORD.findall(
            " ".join(_TEMPLATE_ARGUMENTS.findall(";".join([code, *alias_classes.unit.kernels])))
        )
        address_taken += [
            function
            for function in dataflow.functions
            if function.name in arguments and not (function.record or function.kernel)
        ]
    reasons |= dict.fromkeys(address_taken, "belongs to a function whose address is taken")
    for function in dataflow.functions:
        for variable in (
            variable for variable in (function.result, *function.parameters) if variable.type.base.floating
        ):
            if function in reasons:
                alias_classes.pin_type(variable, reasons[function])
            elif "constexpr" in code[function.start : function.name_offset]:
                alias_classes[variable].wide_reason = "belongs to a constexpr function"
    # Overloads are disambiguated by renaming, which is impossible for an operator or a method.
    for group in find_overload_groups(dataflow):
        for function in group if not group[0].name.isidentifier() or group[0].record else ():
            for variable in function.parameters:
                alias_classes.pin_type(
                    variable if variable.type.base.floating else None, "tells two overloads apart"
                )


def _freeze_functions(dataflow: FloatDataflow) -> None:
    """Pin every type used by a function whose text cannot be edited, and drop its expressions."""
    alias_classes, reasons = dataflow.alias_classes, dict[Function | None, str]()
    for function in dataflow.functions:
        if is_header_function(alias_classes.unit, function):
            reasons[function] = "is used by a kernelsweep header"
        elif function.record and (function.record.templated or function.template_arguments):
            reasons[function] = "is used by a class template or a member template"
    uses = [*alias_classes.functions.items()]
    for expression in dataflow.expressions:
        uses += [
            (entity, expression.function) for entity in (*expression.entities, expression.sink) if entity
        ]
    for entity, owner in uses:
        alias_class = alias_classes[entity]
        alias_class.pin_reason = reasons.get(owner, alias_class.pin_reason)
    dataflow.frozen = {function for function in reasons if function}
    dataflow.expressions = [
        expression for expression in dataflow.expressions if expression.function not in reasons
    ]
    dataflow.transfers = [transfer for transfer in dataflow.transfers if transfer[2] not in reasons]


def find_overload_groups(dataflow: FloatDataflow) -> list[list[Function]]:
    """Return the groups of overloads that differ only in floating types, and so could collide."""

    def get_shape(value_type: Type) -> object:
        if value_type.target:
            return (
                value_type.kind == "reference" or get_shape(value_type.target),
                value_type.base.lanes,
                value_type.base.record,
            )
        return value_type.floating or value_type.scalar, value_type.lanes, value_type.record

    groups = defaultdict(list)
    for function in dataflow.functions:
        if function.template_arguments is None and not (function.record and function.record.templated):
            groups[
                function.entry,
                function.record,
                *(get_shape(parameter.type) for parameter in function.parameters),
            ].append(function)
    return [
        group
        for group in groups.values()
        if len({tuple(parameter.type.base.scalar for parameter in function.parameters) for function in group})
        > 1
    ]
