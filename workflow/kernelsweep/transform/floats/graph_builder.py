"""Build the floating expressions of function bodies, and unify the alias classes that pointers connect."""

import re
from collections import deque

from kernelsweep.transform.analysis.alias import TypedEntity
from kernelsweep.transform.ast import LOOPS, Function, Node, Type, Variable
from kernelsweep.transform.builtins.record import Builtin, Effect, Trait
from kernelsweep.transform.floats.expression_graph import (
    COMPARISONS,
    ExpressionLeaf,
    FloatDataflow,
    FloatExpression,
    FloatOperation,
    UseKind,
    evaluate_constant,
    has_side_effects,
    strip_conversions,
)
from kernelsweep.transform.floats.pointers import PointerResolver, is_lvalue

_ASM_INPUT = re.compile(r'"\w+"\s*\(\s*\Z')


class GraphBuilder:
    """An AST visitor that adds the expressions of `function` (None: of file scope) to `dataflow`."""

    def __init__(self, dataflow: FloatDataflow, function: Function | None) -> None:
        self.dataflow, self.function = dataflow, function
        self.alias_classes, self.unit = dataflow.alias_classes, dataflow.alias_classes.unit
        self.pointers = PointerResolver(dataflow.alias_classes, function)
        self.get_entity = self.pointers.get_entity
        self.loops: tuple[Node, ...] = ()

    def visit(self, node: Node) -> None:
        """Visit a statement, or an expression whose consumer accepts any floating type."""
        if node.type.floating and node.kind not in ("assign", "call"):
            self.add_expression(node, "number")
        else:
            self.visit_operands(node)

    def visit_operands(self, node: Node) -> None:
        """Visit the operands of `node`, without making an expression of its own value."""
        if not node.children and node.kind != "call":
            return
        if handler := _HANDLERS.get(node.kind):
            handler(self, node)
        else:
            self.visit_children(node)

    def visit_children(self, node: Node) -> None:
        for child in node.children:
            self.visit(child)

    def visit_loop(self, node: Node) -> None:
        first, *rest = node.children
        if node.kind == "for":
            self.visit(first)
            self.pointers.unify_declarators(first)
        outer_loops, self.loops = self.loops, (*self.loops, node)
        for child in rest if node.kind == "for" else node.children:
            self.visit(child)
        self.loops = outer_loops

    def visit_range_loop(self, node: Node) -> None:
        declaration = node.children[0].children[0]
        self.dataflow.updates.append((declaration, node.children[1], node))
        self.visit_loop(node)
        element = declaration.variable
        if element and element.type.base.floating:
            self.alias_classes.unify(element, self.get_entity(node.children[1]), node.start)

    def visit_declare(self, node: Node) -> None:
        for child in node.children:
            assert child.variable
            self.visit_variable(child.variable)
            if child.children and not child.type.floating:
                self.dataflow.updates.append((child, child.children[0], None))

    def visit_variable(self, variable: Variable) -> None:
        self.alias_classes.add_declaration(variable, self.function)
        if variable.init:
            self.add_store(variable.init, variable.type, variable)

    def visit_return(self, node: Node) -> None:
        assert self.function
        self.add_store(node.children[0], self.function.result.type, self.function.result)

    def add_store(
        self, value: Node, target_type: Type, entity: TypedEntity | None, target: Node | None = None
    ) -> None:
        """Record that `value` is stored in `entity`, of `target_type`, through the lvalue `target`."""
        if value.kind == "list" and target_type.kind != "pointer":
            self.fill_aggregate(
                deque(value.children),
                target_type.target if target_type.kind == "reference" and target_type.target else target_type,
                entity,
            )
        elif target_type.floating:
            self.add_expression(value, "store" if entity else "exact", entity, target, target_type.scalar)
        elif target_type.kind == "reference" and target_type.target and target_type.target.floating:
            by_value = (
                target_type.target.const and isinstance(entity, Variable) and entity.kind == "parameter"
            )
            if by_value or not is_lvalue(value):
                self.add_expression(value, "store", entity)
            else:
                self.alias_classes.unify(entity, self.visit_lvalue(value), value.start)
        else:
            self.visit(value)
            if target_type.target:
                self.pointers.propagate_pointer(value, target_type, entity)

    def fill_aggregate(self, items: deque[Node], target_type: Type, entity: TypedEntity | None) -> None:
        """Consume initialiser `items` for the members of `target_type`, allowing for elided braces."""
        if any(item.kind == "other" and item.type.kind == "void" for item in items):
            self.alias_classes.pin_reachable_types(
                target_type,
                entity,
                f"has a designated initialiser at {self.unit.format_location(items[0].start)}",
            )
            while items:
                self.visit_opaque(items.popleft())
        members: list[tuple[Type, TypedEntity | None]] = [(target_type, entity)] * target_type.lanes
        if target_type.record:
            members = [(member.type, member) for member in target_type.record.fields]
        elif target_type.kind == "array" and target_type.target:
            members = [(target_type.target, entity)] * (target_type.count or len(items))
        for member_type, member_entity in members:
            if not items:
                break
            is_complete = items[0].kind in ("list", "string") or (
                member_type.record and member_type.record is items[0].type.record
            )
            is_aggregate = member_type.kind in ("array", "record") or (
                member_type is not target_type
                and member_type.lanes > items[0].type.lanes
                and self.unit.language == "cuda"
            )
            if is_aggregate and not is_complete:
                self.fill_aggregate(items, member_type, member_entity)
            else:
                self.add_store(items.popleft(), member_type, member_entity)

    def visit_lvalue(self, node: Node) -> TypedEntity | None:
        """Visit the subscripts of the floating lvalue `node`, and return its entity."""
        inner = node
        while inner.kind == "paren" or (
            inner.kind in ("member", "index") and inner.children and inner.children[0].type.floating
        ):
            for subscript in inner.children[1:]:
                self.visit(subscript)
            inner = inner.children[0]
        if inner.kind == "ternary":
            self.visit(inner.children[0])
            self.alias_classes.unify(
                self.visit_lvalue(inner.children[1]), self.visit_lvalue(inner.children[2]), inner.start
            )
        else:
            self.visit_operands(inner)
        return self.get_entity(node)

    def visit_assign(self, node: Node) -> None:
        left, right = node.children
        if not left.type.floating:
            self.visit(left)
            if left.unwrapped.kind == "name":
                self.dataflow.updates.append((left.unwrapped, node, self.loops[-1] if self.loops else None))
            if right.type.floating:
                self.add_expression(right, "index")
            elif node.op == "=":
                self.add_store(right, left.type, self.get_entity(left))
            else:
                self.visit(right)
        elif (entity := self.visit_lvalue(left)) is None or node.op == "=":
            self.add_store(right, left.type, entity, left)
        else:
            expression = FloatExpression(node, self.function, self.loops, "store", entity, left)
            expression.leaves[left] = ExpressionLeaf("stored", entity)
            self.add_operation(node, [right], expression)
            expression.operations[node].operands.insert(0, left)
            self.dataflow.expressions.append(expression)
            if has_side_effects(left) or self._casts_by_typedef(left):
                location = self.unit.format_location(node.start)
                reason = f"is updated through a subscript that cannot be repeated at {location}"
                self.alias_classes[entity].wide_reason = reason

    def _casts_by_typedef(self, node: Node) -> bool:
        """Whether `node` has a cast to a typedef. Those are respelled last, after `node` is copied."""
        names = (self.alias_classes.names.get(descendant) for descendant in node.walk())
        return any(name and name.text in self.alias_classes.typedefs for name in names)

    def visit_unary(self, node: Node) -> None:
        operand, is_increment = node.children[0], node.op[-2:] in ("++", "--")
        if operand.type.floating and (is_increment or node.op == "&"):
            if (entity := self.visit_lvalue(operand)) and is_increment:
                self.alias_classes[entity].wide_reason = "is a counter"
            return
        if is_increment and operand.unwrapped.kind == "name":
            self.dataflow.updates.append((operand.unwrapped, node, self.loops[-1] if self.loops else None))
        self.visit_logical(node)

    def visit_binary(self, node: Node) -> None:
        left, right = node.children
        if node.op in COMPARISONS and (left.type.floating or right.type.floating):
            self.add_comparison(node, [left, right])
        elif not self.pointers.unify_size_ratio(node):
            self.visit_logical(node)
            if left.type.target and right.type.target and node.op != ",":
                self.pointers.propagate_pointer(right, left.type, self.get_entity(left))

    def visit_logical(self, node: Node) -> None:
        for child in node.children:
            if child.type.floating and child.type.lanes > 1 and node.op != ",":
                self.add_expression(child, "exact", required_type=child.type.scalar)
            else:
                self.visit(child)

    def visit_ternary(self, node: Node) -> None:
        self.visit_children(node)
        if node.type.target:
            self.pointers.propagate_pointer(
                node.children[2], node.children[1].type, self.get_entity(node.children[1])
            )

    def visit_cast(self, node: Node) -> None:
        operand = node.children[0]
        if operand.type.floating and node.type.integer:
            self.add_expression(operand, "index" if node.type.size > node.type.lanes else "number")
            return
        if node.kind == "cast" and node.type.base.floating:
            self.alias_classes.record_spelling(node, node.start, operand.start, self.function)
        self.add_store(operand, node.type, node if node in self.alias_classes.functions else None)

    def visit_opaque(self, node: Node) -> None:
        """Visit inline assembly or an unmodelled construct. Its operands keep their original types."""
        if node.op == "for":
            self.visit_range_loop(node)
            return
        reason = f"is used as it is at {self.unit.format_location(node.start)}"
        for child in node.children:
            read_only = node.kind == "asm" and _ASM_INPUT.search(self.unit.code, node.start, child.start)
            if child.type.floating and is_lvalue(child) and not read_only:
                self.alias_classes.pin_type(self.visit_lvalue(child), reason)
            else:
                self.pass_unconverted(child, "exact", reason)

    def pass_unconverted(self, value: Node, use: UseKind, reason: str) -> None:
        if value.type.floating:
            self.add_expression(value, use, required_type=value.type.scalar)
        else:
            self.visit(value)
            self.alias_classes.pin_reachable_types(value.type, self.get_entity(value), reason)

    def visit_sizeof(self, node: Node) -> None:
        self.pointers.pin_sizeof_operand(node)

    def visit_call(self, node: Node) -> None:
        arguments = list(node.children)
        if Effect.ATOMIC in node.builtin.effects and any(
            argument.type.base.floating for argument in arguments
        ):
            self.dataflow.atomics.append(node)
        if callee := node.function:
            self.dataflow.calls.append((node, self.function, bool(self.loops)))
            if callee.takes_object:
                self.visit(arguments.pop(0))
            for argument, parameter in zip(arguments, callee.parameters, strict=False):
                self.add_store(argument, parameter.type, parameter)
        elif (builtin := self.get_builtin(node)) is None:
            self.visit_unknown_call(node)
        elif builtin.float_role not in ("load", "store", "copy", "atomic"):
            self.add_expression(node, "number") if node.type.floating else self.add_comparison(
                node, get_operands(node, builtin), builtin
            )
        else:
            self.visit_memory_call(node, builtin)

    def visit_unknown_call(self, node: Node) -> None:
        uses_bits = node.builtin.traits & (Trait.BIT_CAST | Trait.TEXTURE | Trait.TO_INTEGER)
        for argument in node.children:
            if not (argument.type.base.floating or argument.type.base.record):
                self.visit(argument)
            elif argument.type.floating and node.builtin.operation in ("print", "convert"):
                self.add_expression(
                    argument, "index" if Trait.TO_INTEGER in node.builtin.traits else "number"
                )
            else:
                use: UseKind = "bits" if uses_bits else "exact"
                self.pass_unconverted(
                    argument, use, f"is passed to {node.op} at {self.unit.format_location(node.start)}"
                )

    def visit_memory_call(self, node: Node, builtin: Builtin) -> None:
        pointers = [argument for argument in node.children if argument.type.target]
        for index, argument in enumerate(node.children):
            if index not in (builtin.float_operands or ()):
                self.visit(argument)
        memory = self.get_entity(pointers[0])
        self.alias_classes.unify(memory, self.get_entity(pointers[-1]), node.start)
        for index in builtin.float_operands or ():
            self.add_expression(
                node.children[index],
                "store" if memory else "exact",
                memory,
                node,
                pointers[0].type.base.scalar,
            )
        if memory and builtin.float_role == "atomic":
            self.alias_classes[memory].wide_reason = "is an accumulator that is added to atomically"
        elif memory:
            self.dataflow.transfers.append((node, memory, self.function))

    def get_builtin(self, node: Node) -> Builtin | None:
        """Return the record of the call `node`; None unless it has floating values and can be retyped."""
        builtin = node.builtin
        if not (builtin.float_role and node.children):
            return None
        if Trait.PAIR in builtin.traits and not self.alias_classes.widen_pairs:
            return None
        return (
            builtin
            if node.type.floating or any(child.type.base.floating for child in node.children)
            else None
        )

    def add_expression(
        self,
        node: Node,
        use: UseKind,
        sink: TypedEntity | None = None,
        target: Node | None = None,
        required_type: str = "",
    ) -> None:
        expression = FloatExpression(
            strip_conversions(node), self.function, self.loops, use, sink, target, required_type
        )
        self.add_operand(expression.root, expression)
        self.dataflow.expressions.append(expression)

    def add_comparison(self, node: Node, operands: list[Node], builtin: Builtin | None = None) -> None:
        expression = FloatExpression(node, self.function, self.loops, "test")
        self.add_operation(node, operands, expression, builtin)
        self.dataflow.expressions.append(expression)

    def add_operand(self, node: Node, expression: FloatExpression) -> None:
        """Add `node` to `expression`, as a leaf or recursively as an operation."""
        kind, children = node.kind, list(node.children)
        if (value := evaluate_constant(node)) is not None:
            expression.leaves[node] = ExpressionLeaf(
                "constant" if node.type.floating else "integer", value=value
            )
        elif not node.type.floating:
            self.visit(node)
            expression.leaves[node] = ExpressionLeaf("integer" if node.type.integer else "fixed")
        elif (
            kind == "call"
            and (builtin := self.get_builtin(node))
            and builtin.float_role in ("math", "move", "make", "cast")
        ):
            self.add_operation(node, get_operands(node, builtin), expression, builtin)
        elif kind == "ternary":
            self.add_operation(node, children[1:], expression)
        elif kind == "binary":
            self.add_operation(node, children[node.op == "," :], expression)
        elif kind in ("paren", "cast", "vector", "list") or (kind == "unary" and node.op in "+-"):
            self.add_operation(node, children, expression)
        elif kind in ("member", "index") and children and children[0].type.floating and not is_lvalue(node):
            self.add_operation(node, children[:1], expression)
        else:
            entity = self.visit_lvalue(node)
            expression.leaves[node] = ExpressionLeaf("stored" if entity else "fixed", entity, node.value)

    def add_operation(
        self,
        node: Node,
        operands: list[Node],
        expression: FloatExpression,
        builtin: Builtin | None = None,
    ) -> None:
        """Add the operation `node` to `expression`. Children outside `operands` are visited separately."""
        for child in node.children[node.kind == "assign" :]:
            if child in operands:
                self.add_operand(strip_conversions(child), expression)
                continue
            self.visit(child)
            if (
                builtin
                and child.type.target
                and child.type.base.floating
                and (memory := self.get_entity(child))
            ):
                self.alias_classes[memory].wide_reason = f"is written by {node.op}"
                self.alias_classes.unify(expression.secondary_output or memory, memory, node.start)
                expression.secondary_output = memory
        expression.operations[node] = FloatOperation([strip_conversions(part) for part in operands], builtin)


def get_operands(node: Node, builtin: Builtin) -> list[Node]:
    indices = builtin.float_operands or builtin.data_arguments
    if indices is None:
        return [argument for argument in node.children if argument.type.kind == "number"]
    return [node.children[index] for index in indices]


_HANDLERS = {
    **dict.fromkeys(LOOPS, GraphBuilder.visit_loop),
    **dict.fromkeys(("cast", "convert"), GraphBuilder.visit_cast),
    **dict.fromkeys(("asm", "other", "list"), GraphBuilder.visit_opaque),
    "return": GraphBuilder.visit_return,
    **{
        kind: getattr(GraphBuilder, f"visit_{kind}")
        for kind in ("declare", "assign", "unary", "binary", "ternary", "sizeof", "call")
    },
}
