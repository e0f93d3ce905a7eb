"""Unification-based alias analysis: entities between which a pointer flows form one alias class.

This module has the union-find and the rules of pointer flow. A subclass selects the entities to track, and
decides what follows when a pointer meets an untracked or differently typed one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from kernelsweep.transform.analysis.syntax import is_write
from kernelsweep.transform.ast import Node, TranslationUnit, Variable

TypedEntity = Variable | Node
"""A declaration, or a pointer cast, compound literal or sizeof that spells its own type."""


@dataclass(eq=False)
class AliasClass:
    """Entities that may refer to the same memory, and so must have one element type."""

    original_type: str
    members: list[TypedEntity]
    pin_reason: str = ""
    """Why the type must remain `original_type`; empty if it may change."""

    @property
    def variables(self) -> list[Variable]:
        return [member for member in self.members if isinstance(member, Variable)]

    def absorb_class(self, other: Self) -> None:
        """Add the members and constraints of `other`. A reason that this class already has is kept."""
        self.members += other.members
        self.pin_reason = self.pin_reason or other.pin_reason


class AliasAnalysis[Class: AliasClass](ABC):
    """A union-find partition of the entities of `unit` into instances of `class_type`, indexed by entity."""

    def __init__(self, unit: TranslationUnit, class_type: type[Class]) -> None:
        self.unit, self._class_type = unit, class_type
        self._classes: dict[TypedEntity, Class] = {}

    def __getitem__(self, entity: TypedEntity) -> Class:
        return self._classes.get(entity) or self.add_entity(entity)

    def __iter__(self) -> Iterator[Class]:
        return iter(dict.fromkeys(self._classes.values()))

    def add_entity(self, entity: TypedEntity) -> Class:
        """Return the class of `entity`, which starts as a singleton."""
        if entity not in self._classes:
            self._classes[entity] = self._class_type(entity.type.base.scalar, [entity])
        return self._classes[entity]

    def unify(self, source: TypedEntity | None, target: TypedEntity | None, offset: int) -> None:
        """Record that a pointer flows between two entities at `offset`. None stands for untracked memory.

        The larger class absorbs the smaller, and that of `target` absorbs one of equal size.
        """
        if source is None or target is None or not self.can_merge(source, target):
            self.record_conflict(source, target, offset)
            return
        smaller, larger = sorted(
            (self[source], self[target]), key=lambda alias_class: len(alias_class.members)
        )
        if smaller is not larger:
            larger.absorb_class(smaller)
            self._classes.update(dict.fromkeys(smaller.members, larger))

    def can_merge(self, source: TypedEntity, target: TypedEntity) -> bool:
        return source.type.base.scalar == target.type.base.scalar

    @abstractmethod
    def record_conflict(self, source: TypedEntity | None, target: TypedEntity | None, offset: int) -> None:
        """Constrain two entities that share memory but whose classes cannot be merged."""


def find_base_operands(node: Node) -> Sequence[Node]:
    """Return the operands whose storage the result of `node` may be, be part of, or point into.

    Empty for an expression that computes a new value, and for those that name an entity themselves: a
    variable, a struct field, and a call of a user function. A builtin call gives its pointer arguments.
    """
    kind, children = node.kind, node.children
    if node.variable or node.function:
        return ()
    if kind in ("paren", "member") or (kind == "unary" and node.op in ("*", "&")):
        return children
    if kind == "ternary" or node.op == ",":
        return children[1:]
    if is_write(node):
        return children[:1]
    if kind == "index":
        return [child for child in children if child.type.target] or children[:1]
    if kind == "call" or (kind in ("binary", "cast") and node.type.target):
        return [child for child in children if child.type.target]
    return ()


def strip_lane_selectors(node: Node) -> Node:
    """Return the lvalue `node` without its parentheses, swizzles and vector subscripts."""
    while node.kind == "paren" or (
        node.kind in ("member", "index") and node.children and node.children[0].type.kind == "number"
    ):
        node = node.children[0]
    return node
