"""Lowers expressions. Side effects and conditionally evaluated operands become preceding statements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.transform import ast
from kernelsweep.transform.ast import VOID, Node, Type
from kernelsweep.transform.ir.nodes import (
    BOOL,
    INT,
    Assign,
    Block,
    Declare,
    Expr,
    If,
    IRVariable,
    NameAllocator,
    SourceLocation,
    make_address,
    make_binary,
    make_cast,
    make_dereference,
    make_integer,
    make_negation,
    make_read,
    make_subscript,
)
from kernelsweep.transform.ir.types import TypeLowering


class LoweringError(UnsupportedError):
    """The IR cannot express the construct at `location`, which is `file:line`."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(location, reason)
        self.location, self.reason = location, reason

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}"


class ExpressionLowering(ABC):
    def __init__(self, unit: ast.TranslationUnit, names: NameAllocator, kernel: ast.Function) -> None:
        self.unit, self.names, self.kernel = unit, names, kernel
        self.lower_type = TypeLowering(unit, kernel)
        self.block: Block = []
        self.bindings: dict[ast.Variable, Expr] = {}
        self.memory_variables: dict[IRVariable, ast.Variable] = {}
        """The variables in memory that the kernel references."""
        self.uniform_counters: set[IRVariable] = set()
        """The loop counters that take the same sequence of values in every thread."""
        self.location = SourceLocation(unit, kernel.body.start)
        """The location of the source statement being lowered."""

    @abstractmethod
    def lower_call_node(self, node: Node, used: bool) -> Expr:
        """Lower a call, given whether its result is used."""

    def make_error(self, node: Node, reason: str) -> LoweringError:
        return LoweringError(self.unit.format_location(node.start), reason)

    @contextmanager
    def collect_statements(self) -> Iterator[Block]:
        """Redirect emitted statements to a new block, which is yielded."""
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def declare_temporary(self, name_hint: str, value: Expr, type: Type | None = None) -> Expr:
        """Declare a temporary initialized to `value`, and return a read of it."""
        variable = self.names.create_variable(name_hint, type or value.type)
        self.block.append(Declare(variable, value, location=self.location))
        return make_read(variable)

    def lower_rvalue(self, node: Node) -> Expr:
        """Lower `node` to an rvalue; an array decays to a pointer."""
        value = self.lower_lvalue(node)
        return make_address(value, "") if value.type.kind == "array" and value.op != "const" else value

    def lower_lvalue(self, node: Node) -> Expr:
        """Lower `node` without array decay."""
        handler = getattr(self, f"_lower_{node.kind}", None)
        if handler is None:
            text = " ".join(self.unit.code[node.start : node.end].split())[:40]
            if text == "nullptr":
                return Expr("const", VOID, text=text)
            raise self.make_error(node, f"the expression '{text}' is not supported")
        return handler(node)

    def lower_side_effects(self, node: Node) -> None:
        """Lower `node` for its side effects only."""
        node = node.unwrapped
        if node.kind == "call":
            self.lower_call_node(node, False)
        elif node.kind == "assign":
            self._lower_assign(node, used=False)
        elif node.kind == "unary" and node.op.startswith("post"):
            self._lower_increment(node, used=False)
        elif (node.kind == "binary" and node.op == ",") or (node.kind == "cast" and node.type.kind == "void"):
            for part in node.children:
                self.lower_side_effects(part)
        elif node.kind == "ternary":
            condition = self.lower_rvalue(node.children[0])
            with self.collect_statements() as then_block:
                self.lower_side_effects(node.children[1])
            with self.collect_statements() as else_block:
                self.lower_side_effects(node.children[2])
            self.block.append(If(condition, then_block, else_block, location=self.location))
        else:
            self.lower_rvalue(node)

    def lower_reference(self, node: Node, name: str, is_mutable: bool) -> Expr:
        """Return the lvalue for a reference `name` bound to `node`, with its address evaluated once."""
        lvalue = self.lower_mutable_lvalue(node) if is_mutable else self.lower_lvalue(node)
        if lvalue.private_variable and not lvalue.may_have_side_effects:
            return lvalue
        if lvalue.private_variable or lvalue.in_memory:
            return make_dereference(self.declare_temporary(name, make_address(lvalue)))
        return self.declare_temporary(name, lvalue)

    def _lower_paren(self, node: Node) -> Expr:
        return self.lower_lvalue(node.children[0])

    def _lower_call(self, node: Node) -> Expr:
        return self.lower_call_node(node, True)

    def _lower_literal(self, node: Node) -> Expr:
        type, text = self.lower_type(node.type), self.unit.code[node.start : node.end]
        number = int(node.value) if node.value is not None and type.scalar_kind != "float" else None
        macro = self.unit.expanded.find_expansion_at(node.start)
        is_object_macro = (
            macro and len(macro.tokens) == 1 and macro.source[1] - macro.source[0] == len(macro.name)
        )
        if macro and is_object_macro and self.is_stable_macro(macro.name):
            text = macro.name
        return Expr("const", type.unqualified, text=text, number=number)

    def is_stable_macro(self, macro: str) -> bool:
        """Return whether `macro` is neither redefined nor undefined after the start of the kernel."""
        expanded = self.unit.expanded
        directive_offsets = [
            match.start() for match in re.finditer(rf"#\s*(?:define|undef)\s+{macro}\b", expanded.source)
        ]
        return macro in expanded.macros and max(directive_offsets, default=0) <= expanded.to_source_offset(
            self.kernel.start
        )

    def _lower_string(self, node: Node) -> Expr:
        return Expr("const", VOID, text=self.unit.code[node.start : node.end])

    def _lower_sizeof(self, node: Node) -> Expr:
        if node.value is None:
            raise self.make_error(node, "this sizeof is not a constant")
        return make_integer(int(node.value), self.lower_type(node.type))

    def _lower_name(self, node: Node) -> Expr:
        if node.variable in self.bindings:
            return self.bindings[node.variable]
        type, text = self.lower_type(node.type), self.unit.code[node.start : node.end]
        if node.builtin.launch_query:
            raise self.make_error(node, f"{node.op} is used as a struct; use its members x, y and z")
        if node.value is not None and type.scalar_kind in ("int", "bool") and not text.startswith("CLK_"):
            return make_integer(int(node.value), type)
        if not node.variable:
            return Expr("const", type.unqualified, text=text)
        if node.variable.kind != "global":
            raise self.make_error(node, f"declare {node.op} in a statement of its own")
        variable = IRVariable(
            self.lower_type.qualify_name(node.op, node.variable.name_offset),
            self.lower_type(node.variable.type),
            "memory",
        )
        self.memory_variables[variable], self.bindings[node.variable] = node.variable, make_read(variable)
        return make_read(variable)

    def _lower_member(self, node: Node) -> Expr:
        if not node.children:
            raise self.make_error(node, f"the member {node.op} has no object")
        object_node, type = node.children[0].unwrapped, self.lower_type(node.type)
        if query := object_node.builtin.launch_query:
            if node.op == "x":
                return Expr("id", type.unqualified, text=query)
            return Expr("const", type.unqualified, text=f"{object_node.op}.{node.op}")
        base = self.lower_rvalue(node.children[0])
        base = make_dereference(base) if base.type.kind == "pointer" else base
        offset = node.variable.offset if node.variable and node.variable.offset >= 0 else None
        return Expr("member", _inherit_qualifiers(type, base.type), (base,), node.op, number=offset)

    def _lower_index(self, node: Node) -> Expr:
        base, index = (self.lower_rvalue(child) for child in node.children)
        base, index = (index, base) if index.type.kind == "pointer" else (base, index)
        if base.type.kind != "pointer":
            return Expr("index", _inherit_qualifiers(self.lower_type(node.type), base.type), (base, index))
        return make_subscript(base, index)

    def _lower_convert(self, node: Node) -> Expr:
        value, type = self.lower_rvalue(node.children[0]), self.lower_type(node.type).unqualified
        # CUDA's `__half` is a class with ambiguous implicit conversions, so 16-bit casts are explicit.
        is_explicit = node.kind == "cast" or any(
            operand_type.scalar_kind == "float" and operand_type.size == 2
            for operand_type in (type, value.type)
        )
        if value.type.unqualified == type:
            return value
        if (
            value.constant is not None
            and value.constant < 0
            and (type.scalar_kind, type.size, type.signed) == ("int", 4, False)
        ):
            return make_integer(value.constant % 2**32, type)
        if (
            value.constant is not None
            and type.scalar_kind == "int"
            and type.size >= 4
            and 0 <= value.constant < 2**31
        ):
            return make_integer(value.constant, type) if is_explicit else replace(value, type=type)
        return Expr("cast", type, (value,), "explicit" if is_explicit else "")

    _lower_cast = _lower_convert

    def _lower_list(self, node: Node) -> Expr:
        type = self.lower_type(node.type).unqualified
        if type.scalar_kind:
            return (
                make_cast(self.lower_rvalue(node.children[0]), type)
                if node.children
                else make_cast(make_integer(0), type)
            )
        inner = self.lower_initializer_list(node)
        if type.kind == "array":
            return inner
        if node.type.lanes > 1 and self.unit.language == "opencl":
            return replace(inner, text=f"({{type}})({inner.text[2:-2]})")
        return replace(inner, text=("{type}" if self.unit.language == "cuda" else "({type})") + inner.text)

    _lower_vector = _lower_list

    def lower_initializer_list(self, node: Node) -> Expr:
        """Lower an initializer list to its braced form."""
        items = [
            self.lower_initializer_list(item) if item.kind == "list" else self.lower_rvalue(item)
            for item in node.children
        ]
        return Expr(
            "form",
            self.lower_type(node.type).unqualified,
            tuple(items),
            "{{" + ", ".join(["{}"] * len(items)) + "}}",
        )

    def _lower_unary(self, node: Node) -> Expr:
        if node.op == "&":
            return make_address(self.lower_lvalue(node.children[0]))
        if node.op[-2:] in ("++", "--"):
            return self._lower_increment(node, used=True)
        value, type = self.lower_rvalue(node.children[0]), self.lower_type(node.type).unqualified
        if node.op == "*":
            return make_dereference(value)
        if node.op == "~" and value.constant is not None and type.size == 4:
            return make_integer(~value.constant if type.signed else ~value.constant % 2**32, type)
        if node.op == "-" and value.constant is not None and type.signed:
            return Expr("const", type, text=f"-{value.text}".replace("--", ""), number=-value.constant)
        return value if node.op == "+" else Expr("unary", type, (value,), node.op)

    def lower_mutable_lvalue(self, node: Node) -> Expr:
        """Lower an lvalue that may be written, by an assignment or through a reference."""
        if node.unwrapped.kind == "ternary":
            raise self.make_error(node, "a write to a conditional expression is not supported")
        return self.lower_lvalue(node)

    def _lower_increment(self, node: Node, *, used: bool) -> Expr:
        target = self.lower_mutable_lvalue(node.children[0])
        old_value = self.declare_temporary("before", target) if used and node.op.startswith("post") else None
        one = (
            make_cast(make_integer(1), target.type) if target.type.scalar_kind == "float" else make_integer(1)
        )
        self.block.append(
            Assign(target, _build_compound_value(target, node.op[-1], one), location=self.location)
        )
        return old_value or target

    def _lower_assign(self, node: Node, *, used: bool = True) -> Expr:
        value, target = self.lower_rvalue(node.children[1]), self.lower_mutable_lvalue(node.children[0])
        if node.op != "=":
            value = _build_compound_value(target, node.op[:-1], value)
        if used and not target.variable:
            value = self.declare_temporary("assigned", value, target.type)
        self.block.append(Assign(target, value, location=self.location))
        return target if target.variable else value

    def _lower_binary(self, node: Node) -> Expr:
        type = self.lower_type(node.type).unqualified
        if node.op == ",":
            self.lower_side_effects(node.children[0])
            return self.lower_lvalue(node.children[1])
        left = self.lower_rvalue(node.children[0])
        with self.collect_statements() as right_block:
            right = self.lower_rvalue(node.children[1])
        if node.op in ("&&", "||") and type.scalar_kind and (right_block or right.may_have_side_effects):
            result = self.declare_temporary("holds", make_cast(left, BOOL), BOOL)
            right_block.append(Assign(result, make_cast(right, BOOL), location=self.location))
            self.block.append(
                If(result if node.op == "&&" else make_negation(result), right_block, location=self.location)
            )
            return make_cast(result, type)
        self.block += right_block
        if node.op == "+" and right.type.kind == "pointer":
            left, right = right, left
        return make_binary(node.op, left, right, type)

    def _lower_ternary(self, node: Node) -> Expr:
        condition = self.lower_rvalue(node.children[0])
        with self.collect_statements() as then_block:
            first = self.lower_rvalue(node.children[1])
        with self.collect_statements() as else_block:
            second = self.lower_rvalue(node.children[2])
        type = (first.type if node.type.kind == "array" else self.lower_type(node.type)).unqualified
        if not condition.type.scalar_kind or not (
            then_block or else_block or first.may_have_side_effects or second.may_have_side_effects
        ):
            self.block += then_block + else_block
            return Expr("select", type, (condition, first, second))
        result = make_read(variable := self.names.create_variable("chosen", type))
        self.block += [
            Declare(variable, location=self.location),
            If(
                condition,
                [*then_block, Assign(result, first, location=self.location)],
                [*else_block, Assign(result, second, location=self.location)],
                location=self.location,
            ),
        ]
        return result


def _inherit_qualifiers(member_type: Type, object_type: Type) -> Type:
    """Return `member_type` with the qualifiers of `object_type` added."""
    if member_type.kind == "array" and member_type.target:
        return replace(member_type, target=_inherit_qualifiers(member_type.target, object_type))
    return replace(
        member_type,
        space=object_type.space,
        const=member_type.const or object_type.const,
        volatile=member_type.volatile or object_type.volatile,
    )


def _build_compound_value(target: Expr, operator: str, value: Expr) -> Expr:
    """Return the value that `target operator= value` stores. The front end has already promoted `value`."""
    target_type = target.type.unqualified
    if target_type.scalar_kind in ("pointer", None):
        return make_binary(operator, target, value)
    common_type = value.type.unqualified
    if operator in ("<<", ">>") or (
        target_type.scalar_kind == common_type.scalar_kind == "int" and target_type.size > common_type.size
    ):
        common_type = target_type if target_type.size >= 4 else INT
    elif target_type.scalar_kind == "int" and common_type == INT and target_type.size == 4:
        common_type = target_type
    return make_cast(make_binary(operator, make_cast(target, common_type), value), target_type)
