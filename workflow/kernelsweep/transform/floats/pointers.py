"""Resolve lvalues and pointers to their declarations, and unify the alias classes that pointers connect."""

from collections.abc import Sequence

from kernelsweep.transform.analysis.alias import TypedEntity, find_base_operands, strip_lane_selectors
from kernelsweep.transform.ast import Function, Node, Type
from kernelsweep.transform.floats.expression_graph import evaluate_constant
from kernelsweep.transform.floats.slots import FloatAliasAnalysis, iter_floating_fields


def is_lvalue(node: Node) -> bool:
    node = strip_lane_selectors(node)
    if node.kind == "call":
        return bool(node.function and node.function.result.type.kind == "reference")
    return (
        node.kind in ("member", "index") or bool(node.variable) or (node.kind == "unary" and node.op == "*")
    )


class PointerResolver:
    def __init__(self, alias_classes: FloatAliasAnalysis, function: Function | None) -> None:
        self.alias_classes, self.function, self.unit = alias_classes, function, alias_classes.unit

    def get_entity(self, node: Node) -> TypedEntity | None:
        """Return the entity that declares the floating type of `node`; None if there is no such entity."""
        while node.type.base.floating:
            if node.variable:
                return node.variable
            if node.kind == "cast":
                return node if node in self.alias_classes.functions else None
            if node.kind == "call" and node.builtin.float_role not in ("load", "atomic"):
                return node.function.result if node.function else None
            # A negation or a vector literal has no storage, but has the type of its first floating operand.
            if node.kind in ("unary", "vector", "list"):
                operands: Sequence[Node] = [child for child in node.children if child.type.base.floating]
            else:
                operands = find_base_operands(node)
            if not operands:
                break
            node = operands[0]
        return None

    def propagate_pointer(self, value: Node, target_type: Type, entity: TypedEntity | None) -> None:
        """Record that the pointer `value` is converted to `target_type` and assigned to `entity`."""
        source, target = value.type.base, target_type.base
        entity = entity if target.floating else None
        if _is_null(value) or (source.record and source.record is target.record):
            return
        if source.floating and target.floating:
            self.alias_classes.unify(self.get_entity(value), entity, value.start)
            return
        entities = [
            *self._get_uniform_entities(value.type, self.get_entity(value)),
            *self._get_uniform_entities(target_type, entity),
        ]
        if all(entities) and len({entity.type.base.scalar for entity in entities if entity}) == 1:
            for entity in entities[1:]:
                self.alias_classes.unify(entities[0], entity, value.start)
        elif source.floating or target.floating or source.record or target.record:
            reason = f"its bytes are read as another type at {self.unit.format_location(value.start)}"
            self.alias_classes.pin_reachable_types(value.type, self.get_entity(value), reason)
            self.alias_classes.pin_reachable_types(target_type, entity, reason)

    @staticmethod
    def _get_uniform_entities(value_type: Type, entity: TypedEntity | None) -> list[TypedEntity | None]:
        """Return the entities of `value_type`; `[None]` for a struct with padding or non-floating fields."""
        if (record := value_type.base.record) is None:
            return [entity]
        all_floating = all(
            field.type.base.floating and field.type.kind != "pointer" for field in record.fields
        )
        is_unpadded = sum(field.type.size for field in record.fields) == value_type.base.size
        return list(record.fields) if all_floating and is_unpadded and record.fields else [None]

    def unify_declarators(self, declaration: Node) -> None:
        """Unify the variables of a `for` initialiser, which cannot be split into several declarations."""
        floating = [
            child.variable for child in declaration.children if child.variable and child.type.base.floating
        ]
        for variable in floating[1:] if declaration.kind == "declare" else ():
            self.alias_classes.unify(floating[0], variable, declaration.start)

    def unify_size_ratio(self, node: Node) -> bool:
        """Unify both sides of `sizeof(array) / sizeof(float)`; return whether `node` has that form."""
        dividend, divisor = (child.unwrapped for child in node.children)
        if node.op != "/" or dividend.kind != "sizeof" or divisor.kind != "sizeof":
            return False
        entities = [*self._get_sizeof_entities(dividend), *self._get_sizeof_entities(divisor)]
        for entity in entities[1:]:
            self.alias_classes.unify(entities[0], entity, node.start)
        return True

    def pin_sizeof_operand(self, node: Node) -> None:
        """Pin the operand of a `sizeof` used as a byte count, which must match the host's."""
        for entity in self._get_sizeof_entities(node):
            self.alias_classes.pin_type(
                entity, f"its size in bytes is used at {self.unit.format_location(node.start)}"
            )

    def _get_sizeof_entities(self, node: Node) -> list[TypedEntity | None]:
        if node.children:
            operand = node.children[0]
            if operand.type.kind == "pointer":
                return []
            return (
                [self.get_entity(operand)]
                if operand.type.base.floating
                else list(iter_floating_fields(operand.type))
            )
        if node.variable is None or node.variable.type.kind == "pointer":
            return []
        if not node.variable.type.base.floating:
            return list(self._get_uniform_entities(node.variable.type, None))
        self.alias_classes.add_declaration(node.variable, self.function)
        return [node.variable]


def _is_null(value: Node) -> bool:
    while value.kind in ("paren", "convert", "cast"):
        value = value.children[0]
    return evaluate_constant(value) == 0 or (value.kind == "other" and not value.children)
