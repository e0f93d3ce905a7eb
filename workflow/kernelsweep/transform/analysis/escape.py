"""The alias classes of integer variables, and their escape analysis.

Variables between which a pointer flows form one alias class, with one range and one type. A class whose
address reaches an untracked use has escaped, and its range is unknown. Invariant: an untracked pointer points
only into escaped classes, so a write through it invalidates no proof.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from kernelsweep.transform.analysis.alias import (
    AliasAnalysis,
    AliasClass,
    TypedEntity,
    find_base_operands,
    strip_lane_selectors,
)
from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.syntax import (
    INCREMENT_DELTAS,
    get_call_arguments,
    is_write,
)
from kernelsweep.transform.ast import Function, Node, Type, Variable

_STATEMENTS = ("block", "if", "for", "while", "do", "switch", "case", "default", "label")


@dataclass(eq=False)
class IntegerAliasClass(AliasClass):
    escape_reason: str = ""
    """Why its range is unknown; empty if it has not escaped."""
    reads: list[tuple[Node, Node]] = field(default_factory=list)
    """Each expression that loads an element, with the parent node that uses the value."""
    writes: list[Node] = field(default_factory=list)

    def absorb_class(self, other: Self) -> None:
        super().absorb_class(other)
        self.escape_reason = self.escape_reason or other.escape_reason
        self.reads += other.reads
        self.writes += other.writes


def is_tracked_type(value_type: Type) -> bool:
    """Return whether `value_type` is an integer, an array of integers, or a pointer to either."""
    element = value_type.target if value_type.kind == "pointer" else value_type
    while element and element.kind == "array":
        element = element.target
    return bool(element and element.integer)


def is_private_scalar(variable: Variable) -> bool:
    """Return whether `variable` is an integer or integer vector that is private to a work-item."""
    return (
        variable.type.integer
        and variable.space == "private"
        and variable.kind != "global"
        and not variable.storage
    )


class IntegerAliasAnalysis(AliasAnalysis[IntegerAliasClass]):
    def __init__(self, call_graph: CallGraph, groups: Iterable[tuple[Hashable, Variable]]) -> None:
        """Variables that have the same key in `groups` are unified."""
        super().__init__(call_graph.unit, IntegerAliasClass)
        self.call_graph = call_graph
        self.base_variables: dict[Node, Variable] = {}
        """Maps an expression that is, or points to, an element to a variable of its alias class."""
        self._group_leaders: dict[Hashable, Variable] = {}
        self._function: Function | None = None
        for key, variable in groups:
            self._add_to_group(key, variable)
        for variable in call_graph.unit.variables:
            if variable.kind == "global":
                self._declare_variable(variable)
        for function in call_graph.nodes:
            self._function = function
            self._visit_node(function.body)
            self._check_function_boundary(function)
        for entity in list(self._classes):
            if isinstance(entity, Variable) and call_graph.has_unparsed_use(entity):
                self.mark_escaped(entity, "is named in a type or a template", entity.name_offset)

    def can_merge(self, source: TypedEntity, target: TypedEntity) -> bool:
        return is_tracked_type(target.type) and super().can_merge(source, target)

    def record_conflict(self, source: TypedEntity | None, target: TypedEntity | None, offset: int) -> None:
        for entity in (target, source):
            self.mark_escaped(entity, "meets a pointer that cannot be followed", offset)

    def mark_escaped(self, entity: TypedEntity | None, reason: str, offset: int) -> None:
        if entity and not (alias_class := self[entity]).escape_reason:
            alias_class.escape_reason = f"{reason} at {self.unit.format_location(offset)}"

    def _check_function_boundary(self, function: Function) -> None:
        for parameter in (*function.parameters, function.result):
            if function in self.call_graph.open_functions and parameter.type.target:
                self.mark_escaped(
                    parameter,
                    "is passed to a function whose callers are not all known",
                    parameter.name_offset,
                )
        for node in (
            self.call_graph.nodes[function] if function in self.call_graph.unstructured_functions else ()
        ):
            if (
                is_write(node)
                and (variable := self.base_variables.get(node.children[0]))
                and is_private_scalar(variable)
            ):
                self.mark_escaped(variable, "changes in a function with jumps", node.start)

    def _add_to_group(self, key: Hashable, variable: Variable) -> None:
        self.unify(variable, self._group_leaders.setdefault(key, variable), variable.name_offset)

    def _declare_variable(self, variable: Variable) -> None:
        if variable.space == "local" and variable.storage == "extern":
            self._add_to_group(("dynamic shared memory",), variable)
        elif variable.storage == "extern" or (variable.kind == "global" and variable.type.kind == "pointer"):
            self.mark_escaped(variable, "is defined elsewhere", variable.name_offset)
        elif is_tracked_type(variable.type):
            self.add_entity(variable)
        if variable.init:
            self._visit_node(variable.init)
            self._propagate_value(
                variable.init, variable, Node("variable", variable.type, variable.name_offset, variable.end)
            )

    def _visit_node(self, node: Node) -> None:
        if node.kind == "variable" and node.variable:
            self._declare_variable(node.variable)
            return
        for child in node.children:
            self._visit_node(child)
        if node.kind == "name":
            if node.variable and is_tracked_type(node.variable.type):
                self.base_variables[node] = node.variable
                if node.variable.kind != "global" and node.variable.owner is not self._function:
                    self.mark_escaped(node.variable, "is captured by a lambda", node.start)
        elif node.kind in ("other", "asm"):
            for descendant in node.walk():
                self.mark_escaped(
                    self.base_variables.get(descendant),
                    "is used by code that is not analysed",
                    descendant.start,
                )
        elif is_write(node):
            self._visit_write(node)
        elif node.kind == "call":
            self._visit_call(node)
        elif node.kind == "return" and node.children and self._function:
            self._propagate_value(node.children[0], self._function.result, node)
        else:
            self._visit_operator(node)

    def _visit_operator(self, node: Node) -> None:
        if node.kind == "unary" and node.op == "&" and not self._is_element(node.children[0]):
            self._mark_address_taken(node.children[0])
        base_operands = find_base_operands(node)
        if node.kind == "ternary" or node.op == ",":
            # Only pointers are tracked through these operators. An integer operand is a read.
            base_operands = [operand for operand in base_operands if node.type.target and operand.type.target]
        self._propagate_base(node, base_operands)
        for child in node.children:
            if child not in base_operands:
                self._record_use(child, node)

    def _is_element(self, node: Node) -> bool:
        variable = self.base_variables.get(node)
        return variable is not None and not is_private_scalar(variable) and node.type.kind != "pointer"

    def _propagate_base(self, node: Node, base_operands: Sequence[Node]) -> None:
        bases = [self.base_variables.get(child) for child in base_operands]
        if node.kind == "ternary" and len(bases) == 1:
            bases.append(None)
        if len(bases) == 2:
            self.unify(bases[1], bases[0], node.start)
        if not bases or not (variable := bases[0]):
            return
        if not is_tracked_type(node.type) or node.type.base.scalar != variable.type.base.scalar:
            self.mark_escaped(variable, "is seen as another type", node.start)
            return
        self.base_variables[node] = variable
        if node.kind == "cast":
            self._pin_type(variable, "is cast", node.start)

    def _pin_type(self, variable: Variable, reason: str, offset: int) -> None:
        self[variable].pin_reason = f"{reason} at {self.unit.format_location(offset)}"

    def _record_use(self, node: Node, user: Node) -> None:
        text = self.unit.code
        is_reference_cast = user.kind == "cast" and "&" in text[user.start : node.start]
        record = user.type.base.record if user.kind == "list" else None
        if is_reference_cast or (record and any(member.type.kind == "reference" for member in record.fields)):
            self._mark_address_taken(node)
        if not (variable := self.base_variables.get(node)):
            return
        is_tested = (
            user.kind in (*_STATEMENTS, "binary", "ternary") or user.op == "!" or user.type.scalar == "bool"
        )
        if user.kind == "sizeof":
            self._pin_type(variable, "has its size taken", node.start)
        elif node.type.kind == "number":
            if user.kind not in _STATEMENTS:
                self[variable].reads.append((node, user))
        elif not is_tested or user.kind == "call":
            self.mark_escaped(
                variable,
                f"is passed to {user.op}" if user.kind == "call" else "has its address kept",
                node.start,
            )
        elif user.kind == "binary" and user.op not in (",", "&&", "||"):
            # Pointers that are compared or subtracted must keep the same type.
            operand_bases = [self.base_variables.get(operand) for operand in user.children]
            if all(operand_bases):
                self.unify(operand_bases[1], operand_bases[0], node.start)

    def _mark_address_taken(self, node: Node) -> None:
        """Mark the lvalue `node` as escaped, because it may be written through a reference or a pointer."""
        if not is_write(node) and node in self.base_variables:
            self.mark_escaped(self.base_variables[node], "has its address taken", node.start)
        elif node.kind in ("paren", "ternary", "cast", "member") or is_write(node) or node.op == ",":
            for child in node.children:
                self._mark_address_taken(child)

    def _propagate_value(self, value: Node, receiver: Variable, user: Node) -> None:
        if receiver.type.kind == "pointer":
            self.unify(self.base_variables.get(value), receiver, value.start)
        elif receiver.type.kind == "reference":
            self._mark_address_taken(value)
        else:
            self._record_use(value, user)

    def _visit_write(self, node: Node) -> None:
        target, *values = node.children
        variable = self.base_variables.get(target)
        lvalue = strip_lane_selectors(target)
        if is_write(lvalue) or not (variable or lvalue.kind in ("name", "index", "member", "unary")):
            self._mark_address_taken(lvalue)
        if target.type.kind == "reference":
            self._mark_address_taken(values[0])
        if target.type.kind == "pointer" and node.op == "=":
            self.unify(self.base_variables.get(values[0]), variable, values[0].start)
        elif node.op not in INCREMENT_DELTAS:
            self._record_use(values[0], node)
        if variable:
            self.base_variables[node] = variable
            if target.type.kind == "number":
                self[variable].writes.append(node)

    def _visit_call(self, node: Node) -> None:
        function, call_arguments = node.function, get_call_arguments(node)
        if function in self.call_graph.nodes and function and len(call_arguments) <= len(function.parameters):
            for value, parameter in zip(call_arguments, function.parameters, strict=False):
                self._propagate_value(value, parameter, node)
            for parameter in function.parameters[len(call_arguments) :]:
                if parameter.type.target:
                    self.mark_escaped(parameter, "has a default value", parameter.name_offset)
            if function.result.type.kind == "pointer" and is_tracked_type(node.type):
                self.base_variables[node] = function.result
            return
        if node.builtin.operation in ("load", "hinted_load", "vector_load") and (
            variable := self.base_variables.get(call_arguments[-1])
        ):
            self.base_variables[node] = variable
            call_arguments.pop()
            if node.builtin.operation == "vector_load":
                self._pin_type(variable, f"is passed to {node.op}", node.start)
        for value in call_arguments:
            self._record_use(value, node)
            if node.op.startswith("operator"):
                self._mark_address_taken(value)
