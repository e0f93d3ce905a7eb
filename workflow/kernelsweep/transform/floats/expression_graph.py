"""Floating expressions: maximal connected trees, each computed in one type and converted at its leaves and
root.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from kernelsweep.transform.analysis.alias import TypedEntity
from kernelsweep.transform.ast import Function, Node
from kernelsweep.transform.builtins.families import (
    SELECTIONS,
)
from kernelsweep.transform.builtins.record import Builtin, Effect
from kernelsweep.transform.floats.slots import FloatAliasAnalysis

BINARY_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
}  # fmt: skip
COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
UseKind = Literal["store", "test", "number", "index", "bits", "exact"]


@dataclass(slots=True)
class ExpressionLeaf:
    kind: Literal["stored", "constant", "integer", "fixed"]
    """A `fixed` leaf is a result whose type cannot change."""
    entity: TypedEntity | None = None
    value: float | None = None


@dataclass(slots=True)
class FloatOperation:
    operands: list[Node]
    """The children that belong to the expression, without their implicit conversions."""
    builtin: Builtin | None = None

    @property
    def family(self) -> str:
        return self.builtin.family if self.builtin else ""


@dataclass(eq=False)
class FloatExpression:
    root: Node
    function: Function | None
    loops: tuple[Node, ...]
    use: UseKind
    """How the result is consumed. `store`: assigned to `sink`. `test`: the root is a comparison. `number`:
    any 32- or 64-bit type is accepted. `index`: like `number`, and converted to an integer. `exact`: it must
    have `required_type`. `bits`: like `exact`, and its bit pattern is significant.
    """
    sink: TypedEntity | None = None
    target: Node | None = None
    """The left side of the assignment."""
    required_type: str = ""
    secondary_output: TypedEntity | None = None
    """Memory that a built-in writes a second result to. Its type determines the expression's."""
    leaves: dict[Node, ExpressionLeaf] = field(default_factory=dict)
    operations: dict[Node, FloatOperation] = field(default_factory=dict)
    """In postorder: operands precede the operations on them."""

    @property
    def entities(self) -> list[TypedEntity]:
        return [leaf.entity for leaf in self.leaves.values() if leaf.entity]

    def is_arithmetic(self, node: Node) -> bool:
        """Whether the operation `node` computes a new value, rather than forwarding an operand."""
        builtin = self.operations[node].builtin
        return (
            builtin.float_role == "math" if builtin else node.kind in ("binary", "assign") and node.op != ","
        )

    @cached_property
    def result_nodes(self) -> set[Node]:
        """The nodes whose value can reach the root unchanged."""
        nodes, pending = set(), [self.root]
        while pending:
            nodes.add(node := pending.pop())
            if node in self.operations and not self.is_arithmetic(node):
                pending += self.operations[node].operands
        return nodes

    @cached_property
    def radicands(self) -> set[Node]:
        """The differences that are under a square root."""
        roots = (
            operation.operands[0] for operation in self.operations.values() if operation.family == "sqrt"
        )
        return {node for node in roots if node.unwrapped.op == "-"}

    @property
    def is_copy(self) -> bool:
        """Whether the result always equals one of the leaves."""
        return not any(
            self.is_arithmetic(node) and operation.family not in SELECTIONS
            for node, operation in self.operations.items()
        )


@dataclass(eq=False)
class FloatDataflow:
    """The floating expressions, calls and memory transfers of a whole program."""

    alias_classes: FloatAliasAnalysis
    functions: list[Function] = field(default_factory=list)
    expressions: list[FloatExpression] = field(default_factory=list)
    """In source order, except that one in a subscript or an argument precedes the one that encloses it."""
    transfers: list[tuple[Node, TypedEntity | None, Function | None]] = field(default_factory=list)
    """The built-in calls that store or copy memory, with that memory."""
    calls: list[tuple[Node, Function | None, bool]] = field(default_factory=list)
    """Each call of a user-defined function: `(call, caller, is_in_loop)`."""
    updates: list[tuple[Node, Node | None, Node | None]] = field(default_factory=list)
    """Each assignment to an integer, a pointer or a reference: `(name or declaration, value, loop)`."""
    atomics: list[Node] = field(default_factory=list)
    """The calls of atomic built-ins that take or return a floating value."""
    frozen: set[Function] = field(default_factory=set)
    """Functions whose text must not change."""

    def reads_sink(self, expression: FloatExpression) -> bool:
        """Whether `formula` reads the slot that it stores into."""
        sink = self.alias_classes[expression.sink] if expression.sink else None
        return any(self.alias_classes[entity] is sink for entity in expression.entities)


def strip_conversions(node: Node) -> Node:
    while node.kind == "convert" and node.type.floating:
        node = node.children[0]
    return node


def evaluate_constant(node: Node) -> float | None:
    """Return the value of a scalar made of literals and predefined constants; None for any other `node`."""
    kind = node.kind
    if kind == "literal" or (kind == "name" and (node.variable is None or node.type.integer)):
        return node.value
    if node.type.lanes > 1 or node.type.kind != "number":
        return None
    if kind in ("paren", "convert", "cast") or (kind == "unary" and node.op in "+-"):
        value = evaluate_constant(node.children[0])
        if value is None or (node.type.integer and node.children[0].type.floating):
            return None
        return -value if node.op == "-" else value
    # Evaluate the right operand first: in a long sum it is the shallow one.
    if (
        kind == "binary"
        and node.op in BINARY_OPERATORS
        and (right := evaluate_constant(node.children[1])) is not None
    ):
        left = evaluate_constant(node.children[0])
        if left is not None and (right or node.op != "/"):
            value = BINARY_OPERATORS[node.op](left, right)
            return value if node.type.floating else int(value)
    return None


def is_small_integer(node: Node) -> bool:
    """Whether the integer `node` is known to be exactly representable in every 16-bit floating type."""
    node = node.unwrapped
    if node.type.size == 1 or node.op in (*COMPARISONS, "!", "&&", "||"):
        return True
    if node.kind == "ternary":
        return all(map(is_small_integer, node.children[1:]))
    limit = evaluate_constant(node.children[1] if node.kind == "binary" and node.op in ("&", "%") else node)
    return limit is not None and abs(limit) <= 256


def has_side_effects(node: Node) -> bool:
    """Whether evaluating `node` twice could differ from evaluating it once."""
    return any(
        descendant.kind == "assign"
        or (descendant.kind == "unary" and descendant.op[-2:] in ("++", "--"))
        or Effect.ATOMIC in descendant.builtin.effects
        or (descendant.function and _may_write_nonlocal(descendant.function))
        for descendant in node.walk()
    )


def _may_write_nonlocal(function: Function) -> bool:
    by_value = all(variable.type.target is None for variable in function.parameters) and not function.record
    variables = (node.variable for node in function.body.walk() if node.variable)
    return not by_value or any(
        variable.kind == "global" and not variable.type.base.const for variable in variables
    )
