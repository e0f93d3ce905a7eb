"""Builds statement and expression nodes from libclang cursors."""

import itertools
import re
from typing import TYPE_CHECKING

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.transform.ast import VOID, Function, Node, Type, Variable
from kernelsweep.transform.builtins.registry import get_builtin
from kernelsweep.transform.frontend import clang
from kernelsweep.transform.frontend.clang import Cursor, CursorKind, lib
from kernelsweep.transform.frontend.nvidia_syntax import PAIR_CONSTRUCTORS
from kernelsweep.transform.frontend.preprocessor_expressions import parse_integer_literal

if TYPE_CHECKING:
    from kernelsweep.transform.frontend.declarations import DeclarationBuilder

# By CXCursorKind. Expressions are 100 to 199, statements 200 to 299.
_KINDS = {
    100: "convert", 101: "name", 102: "member", 103: "call", 106: "literal", 107: "literal", 109: "string",
    110: "literal", 111: "paren", 112: "unary", 113: "index", 114: "binary", 115: "assign", 116: "ternary",
    117: "cast", 118: "cast", 119: "list", 124: "cast", 126: "cast", 127: "cast", 128: "cast",
    130: "literal", 132: "this", 136: "sizeof", 144: "lambda", 201: "label", 202: "block", 203: "case",
    204: "default", 205: "if", 206: "switch", 207: "while", 208: "do", 209: "for", 210: "goto",
    212: "continue", 213: "break", 214: "return", 215: "asm", 230: "empty", 225: "range", 231: "declare",
}  # fmt: skip
_LEAVES = ("name", "literal", "string", "declare", "lambda")
_BINARY = [
    "", ".*", "->*", "*", "/", "%", "+", "-", "<<", ">>", "<=>", "<", ">", "<=", ">=", "==", "!=", "&", "^",
    "|", "&&", "||", "=", "*=", "/=", "%=", "+=", "-=", "<<=", ">>=", "&=", "^=", "|=", ",",
]  # fmt: skip
_UNARY = ["", "post++", "post--", "++", "--", "&", "*", "+", "-", "~", "!", "real", "imag", "+", "await"]
_LANES = re.compile(r"\s*(?:\.|->)\s*(\w+)\Z")
_REFERENCE = re.compile(r"&\s*[>)]")
_KEYWORDS = {dtype.opencl.scalar: dtype.name for dtype in FLOAT_TYPES.values() if dtype.opencl.scalar}
_COMPOUND_LITERAL = 118
_VARIABLES = (CursorKind.VARIABLE, CursorKind.PARAMETER, CursorKind.FIELD)


class AstBuilder:
    def __init__(self, declarations: "DeclarationBuilder") -> None:
        self.declarations, self.code = declarations, declarations.code
        self.extent = declarations.translation.get_extent
        self.function: Function | None = None
        self._visitors = {kind: getattr(self, f"_visit_{kind}", None) for kind in _KINDS.values()}

    def build_body(self, function: Cursor) -> Node:
        """Return the body of `function`. A constructor's initialisers are prepended as field assignments."""
        parts = clang.get_children(function)
        blocks = [part for part in parts if part.kind == CursorKind.BLOCK]
        block = self.build_node(blocks[-1]) if blocks else Node("block", VOID, *self.extent(function))
        initialisers = []
        for member, value in itertools.pairwise(parts):
            if member.kind == CursorKind.MEMBER_REF and 100 <= value.kind < 200:
                field = self.declarations.get_variable(lib.getCursorReferenced(member))
                left = Node("member", field.type, *self.extent(member), (), field.name, variable=field)
                right = self.build_node(value)
                initialisers.append(Node("assign", field.type, left.start, right.end, [left, right], "="))
        block.children = [*initialisers, *block.children]
        return block

    def build_last_expression(self, cursor: Cursor) -> Node | None:
        expressions = [child for child in clang.get_children(cursor) if 100 <= child.kind < 200]
        return self.build_node(expressions[-1]) if expressions else None

    def build_node(self, cursor: Cursor) -> Node:
        cursor_kind = cursor.kind
        kind = _KINDS.get(cursor_kind, "other")
        parts: list[Node] = (
            []
            if kind in _LEAVES
            else [self.build_node(part) for part in clang.get_children(cursor) if 100 <= part.kind < 300]
        )
        value_type = self.declarations.get_type(lib.getCursorType(cursor)) if cursor_kind < 200 else VOID
        # An implicit cast that only loads an lvalue gets no node.
        implicit = cursor_kind == CursorKind.UNEXPOSED and len(parts) == 1
        if implicit and value_type.lanes == 1 and _is_same_numeric_type(value_type, parts[0].type):
            return parts[0]
        start, end = self.extent(cursor)
        if parts and parts[-1].end > end > parts[-1].start:
            end = parts[-1].end
        node = Node(kind, value_type, start, end, parts)
        visit = self._visitors.get(kind)
        return visit(cursor, node) or node if visit else node

    def _visit_convert(self, cursor: Cursor, node: Node) -> Node | None:
        """Classify an unexposed expression: implicit conversion, swizzle, temporary or default argument."""
        if len(node.children) != 1:
            node.value = clang.evaluate_constant(cursor) if node.type.integer else None
            node.kind = "other" if node.value is None else "literal"
            return None
        inner = node.children[0]
        if inner.type.base.lanes > 1 and (lanes := _LANES.match(self.code, inner.end, node.end)):
            node.kind, node.op = "member", lanes[1]
        elif (inner.start, inner.end) != (node.start, node.end):
            node.kind = "other"
        elif node.type.kind == "pointer" and inner.type.target:
            old, new = inner.type.base, node.type.base
            return inner if old.scalar == new.scalar and old.record is new.record else None
        elif node.type.kind != "number" or _is_same_numeric_type(node.type, inner.type):
            return inner
        return None

    def _visit_literal(self, cursor: Cursor, node: Node) -> None:
        text = self.code[node.start : node.end]
        try:
            node.value = _parse_float_literal(text) if node.type.floating else parse_integer_literal(text)
        except (ValueError, IndexError):
            node.value = clang.evaluate_constant(cursor)

    def _visit_sizeof(self, cursor: Cursor, node: Node) -> None:
        node.value = clang.evaluate_constant(cursor)
        if node.children or "*" in (text := self.code[node.start : node.end]):
            return
        type_references = [
            lib.getCursorType(part) for part in clang.get_children(cursor) if part.kind == CursorKind.TYPE_REF
        ]
        keyword_type = next(
            (Type("number", scalar) for word, scalar in _KEYWORDS.items() if word in text), VOID
        )
        operand_type = self.declarations.get_type(type_references[-1]) if type_references else keyword_type
        node.variable = Variable("", "typedef", operand_type, node.start, node.start, node.end, self.function)

    def _visit_name(self, cursor: Cursor, node: Node) -> None:
        target = lib.getCursorReferenced(cursor)
        if target.kind in _VARIABLES:
            variable = self.declarations.get_variable(target)
            node.op = variable.name
            if variable.name_offset >= 0:
                node.variable = variable
            else:
                node.builtin = get_builtin(node.op, self.declarations.language)
            if (
                variable.init
                and variable.type.kind == "number"
                and (variable.type.const or variable.space == "constant")
            ):
                node.value = clang.evaluate_constant(target)
        elif node.type.kind == "number":  # An enumerator, or a template's parameter.
            node.op, node.value = self.code[node.start : node.end], clang.evaluate_constant(cursor)
        else:
            node.op, node.function = self.code[node.start : node.end], self.declarations.get_function(target)

    def _visit_member(self, cursor: Cursor, node: Node) -> None:
        target = lib.getCursorReferenced(cursor)
        node.op = clang.get_name(cursor)
        in_vector = node.children and node.children[0].type.base.kind == "number"
        if (
            target.kind in _VARIABLES
            and not in_vector
            and (field := self.declarations.get_variable(target)).name_offset >= 0
        ):
            node.variable = field

    def _visit_unary(self, cursor: Cursor, node: Node) -> None:
        node.op = _UNARY[lib.getCursorUnaryOperatorKind(cursor)]

    def _visit_binary(self, cursor: Cursor, node: Node) -> None:
        node.op = _BINARY[lib.getCursorBinaryOperatorKind(cursor)]
        if node.op == "=":
            node.kind = "assign"

    _visit_assign = _visit_binary

    def _visit_cast(self, cursor: Cursor, node: Node) -> Node | None:
        if not node.children:
            node.kind = "other"
            return None
        inner = node.children[-1]
        node.children = inner.children if inner.kind == "convert" else [inner]
        if inner.kind == "list" and cursor.kind == _COMPOUND_LITERAL and node.type.lanes > 1:
            node.kind, node.children = "vector", inner.children
        elif _REFERENCE.search(self.code, node.start, inner.start):
            # `(int&)x` is `*(int*)&x`.
            address = Node(
                "unary", Type("pointer", target=inner.type, size=8), inner.start, inner.end, [inner], "&"
            )
            cast = Node("cast", Type("pointer", target=node.type, size=8), node.start, node.end, [address])
            return Node("unary", node.type, node.start, node.end, [cast], "*")
        text = self.code[node.start : node.end] if node.type.lanes > 1 else ""
        if text.count("(") > text.count(")"):  # clang ends `(float4)(x)` at x.
            node.end = self.code.index(")", node.end) + 1
        return None

    def _visit_range(self, cursor: Cursor, node: Node) -> None:
        """Make a range-based `for` an `other` node with children: declaration, range, body."""
        variable = self.declarations.get_variable(clang.get_children(cursor)[0], self.function)
        variable.init, variable.end = None, variable.name_offset + len(variable.name)
        declared = Node(
            "variable",
            variable.type,
            variable.name_offset,
            variable.end,
            (),
            variable.name,
            variable=variable,
        )
        node.children = [Node("declare", VOID, variable.start, variable.end, [declared]), *node.children]
        node.kind, node.op = "other", "for"

    def _visit_call(self, cursor: Cursor, node: Node) -> Node | None:
        target = lib.getCursorReferenced(cursor)
        node.op, node.function = clang.get_name(cursor), self.declarations.get_function(target)
        if node.function is None:
            node.op = PAIR_CONSTRUCTORS.get(node.op, node.op)
            node.builtin = get_builtin(node.op, self.declarations.language)
        parts = [part for part in node.children if part.end > part.start >= 0]
        if target.kind == CursorKind.CONSTRUCTOR:
            if (
                node.function is None
                and len(parts) == 1
                and (parts[0].type.record, parts[0].type.lanes) == (node.type.record, node.type.lanes)
            ):
                return parts[0]
        elif callee := next(
            (part for part in parts if part.type.kind == "other" and part.kind in ("name", "member")), None
        ):
            receiver = list(callee.children) if callee.kind == "member" else []
            if callee.kind == "member" and not receiver:
                receiver = [Node("this", VOID, callee.start, callee.start)]
            parts = receiver + [part for part in parts if part is not callee]
        else:
            parts = parts[1:]
        node.children = parts
        if node.function is None and node.op == "operator=":
            node.kind, node.op = "assign", "="
        return None

    def _visit_declare(self, cursor: Cursor, node: Node) -> None:
        kinds = (CursorKind.VARIABLE, CursorKind.TYPEDEF, CursorKind.TYPE_ALIAS)
        variables = [
            self.declarations.get_variable(part, self.function)
            for part in clang.get_children(cursor)
            if part.kind in kinds
        ]
        for variable in variables:
            variable.start = node.start
            variable.end = max(variable.end, variable.init.end if variable.init else 0)
        node.children = [
            Node(
                "variable",
                variable.type,
                variable.name_offset,
                variable.end,
                [variable.init] if variable.init else (),
                variable.name,
                variable=variable,
            )
            for variable in variables
        ]

    def _visit_for(self, cursor: Cursor, node: Node) -> None:
        if len(node.children) == 4:
            return
        *head, body = node.children
        first = self.code.index(";", node.start)
        second = self.code.index(";", first + 1)
        clauses = {(part.start > first) + (part.start > second): part for part in head}
        node.children = [
            *(clauses.get(index) or Node("empty", VOID, first, first) for index in range(3)),
            body,
        ]


def _is_same_numeric_type(first: Type, second: Type) -> bool:
    return first.kind == "number" and first.scalar == second.scalar and first.lanes == second.lanes


def _parse_float_literal(literal: str) -> float:
    digits = re.sub(r"(?:[fFhHlL]|f16)\Z|'", "", literal)
    return float.fromhex(digits) if digits[:2].lower() == "0x" else float(digits)
