"""Syntactic queries on AST nodes that several analyses need."""

from collections.abc import Iterator
from typing import NamedTuple

from kernelsweep.transform.ast import Node, Variable

INCREMENT_DELTAS = {"++": 1, "post++": 1, "--": -1, "post--": -1}


class LoopParts(NamedTuple):
    """The children of a loop. Only a `for` loop has an `initializer` and a `step`."""

    initializer: Node | None
    condition: Node
    step: Node | None
    body: Node


def split_loop(loop: Node) -> LoopParts:
    """Return the parts of a `for`, `while` or `do` loop. Of a range-based `for`, only `body` is valid."""
    children = loop.children
    if loop.kind == "for":
        return LoopParts(*children)
    if loop.kind == "do":
        return LoopParts(None, children[1], None, children[0])
    return LoopParts(None, children[0], None, children[-1])


def contains_jump(statement: Node) -> bool:
    return any(node.kind in ("break", "continue", "return") for node in statement.walk())


def is_read_only(variable: Variable) -> bool:
    """Return whether `variable` is immutable. CUDA's `__constant__` is not: the host can write it."""
    return variable.type.const or variable.type.space == "constant"


def is_write(node: Node) -> bool:
    """Return whether `node` is an assignment, an increment or a decrement."""
    return node.kind == "assign" or (node.kind == "unary" and node.op in INCREMENT_DELTAS)


def strip_parentheses(node: Node) -> Node:
    while node.kind == "paren":
        node = node.children[0]
    return node


def get_call_arguments(call: Node) -> list[Node]:
    """Return the arguments of `call`, excluding the object of a method call."""
    return list(call.children[bool(call.function and call.function.takes_object) :])


def iterate_switch_items(switch: Node) -> Iterator[Node]:
    """Yield the labels and statements that are direct children of `switch`, in source order."""
    body = switch.children[-1]
    for item in body.children if body.kind == "block" else [body]:
        while item.kind in ("case", "default"):
            yield item
            item = item.children[-1]
        yield item
