"""Uniformity and alignment analysis: how each value varies across the lanes of a thread."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import gcd

from kernelsweep.transform.ast import Type
from kernelsweep.transform.ir.liveness import Liveness, LiveSet
from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    Expr,
    If,
    IRVariable,
    WhileLoop,
    find_assigned_variables,
    find_escaped_variables,
    walk_statements,
)

MAX_WORD_BYTES = 16
"""Bytes in the widest load."""
ORDERING_OPERATORS = ("<", "<=", ">", ">=")
_OTHER_DIMENSION = re.compile(r"(Idx|Dim)\.[yz]|get_\w+\([12]\)")
_CONSTANT_FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


@dataclass(frozen=True)
class LaneInfo:
    """The stride and congruence of a value across lanes. Pointers are measured in bytes."""

    stride: int | None = 0
    """Lane `l` holds the first lane's value plus `l * stride`: 0 is uniform, and None is varying."""
    modulus: int = 1
    residue: int = 0
    """The first lane's value modulo `modulus`, a power of two."""
    assumptions: frozenset[IRVariable] = frozenset()
    """The parameters whose assumed values `residue` depends on; the kernel tests them on entry."""
    non_negative: bool = False
    """The value is non-negative and did not wrap around."""
    number: int | None = None
    has_row_offset: bool = False
    """The value includes a multiple of a row length, so if it is aligned, rows end at word boundaries."""


UNIFORM, VARYING = LaneInfo(), LaneInfo(None)


def _make_lane_info(
    stride: int | None, modulus: int, residue: int, *sources: LaneInfo, non_negative: bool = False
) -> LaneInfo:
    if stride is None:
        return VARYING
    assumptions = frozenset().union(*(source.assumptions for source in sources if modulus > 1))
    return LaneInfo(
        stride,
        modulus,
        residue % modulus,
        assumptions,
        non_negative,
        has_row_offset=any(source.has_row_offset for source in sources),
    )


def _add_lane_info(a: LaneInfo, b: LaneInfo, scale: int, max_modulus: int) -> LaneInfo:
    """Return the lane information of `a + scale * b`."""
    if a.stride is None or b.stride is None:
        return VARYING
    stride, modulus = a.stride + scale * b.stride, gcd(a.modulus, scale * b.modulus, max_modulus)
    non_negative = a.non_negative and b.non_negative and scale > 0
    return _make_lane_info(stride, modulus, a.residue + scale * b.residue, a, b, non_negative=non_negative)


def _multiply_lane_info(a: LaneInfo, b: LaneInfo, max_modulus: int) -> LaneInfo:
    if a.stride is None or b.stride is None:
        return VARYING
    if (a.stride and b.number is None) or (b.stride and a.number is None):
        return VARYING
    stride, non_negative = (
        a.stride * (b.number or 0) + b.stride * (a.number or 0),
        a.non_negative and b.non_negative,
    )
    has_row_length = (
        any(parameter.name != "kp_size" for parameter in a.assumptions | b.assumptions)
        and a.number is None
        and b.number is None
    )
    a, b = (
        replace(operand, has_row_offset=a.has_row_offset or b.has_row_offset or has_row_length)
        for operand in (a, b)
    )
    for factor in sorted((a, b), key=lambda operand: len(operand.assumptions)):
        if gcd(factor.modulus, factor.residue) >= max_modulus:
            return _make_lane_info(stride, max_modulus, 0, factor, non_negative=non_negative)
    modulus = gcd(a.modulus * b.modulus, a.modulus * b.residue, b.modulus * a.residue, max_modulus)
    return _make_lane_info(stride, modulus, a.residue * b.residue, a, b, non_negative=non_negative)


def _join_lane_info(a: LaneInfo, b: LaneInfo) -> LaneInfo:
    if a == b:
        return a
    stride, modulus = (
        a.stride if a.stride == b.stride else None,
        gcd(a.modulus, b.modulus, a.residue - b.residue),
    )
    joined = _make_lane_info(stride, modulus, a.residue, a, b, non_negative=a.non_negative and b.non_negative)
    return replace(joined, has_row_offset=joined.has_row_offset and a.has_row_offset and b.has_row_offset)


class UniformityAnalysis:
    """Computes each variable's `LaneInfo` as a fixed point. At width 1, every value is uniform."""

    def __init__(
        self,
        block: Block,
        liveness: Liveness,
        width: int,
        initial_info: Mapping[IRVariable, LaneInfo],
        allowed_assumptions: LiveSet = frozenset(),
    ) -> None:
        self.allowed_assumptions = allowed_assumptions
        """The assumptions that memory accesses already require. A comparison may rely only on these."""
        self.requested_assumptions: set[IRVariable] = set()
        self.width, self.liveness = width, liveness
        self.escaped = find_escaped_variables(block)
        self.variables = {**initial_info, **dict.fromkeys(self.escaped, VARYING)}
        self.used_assumptions: set[IRVariable] = set()
        """The parameters whose assumptions were relied on."""
        self.guarded: set[Assign] = set()
        """The assignments that must preserve the values of inactive lanes."""
        self._literals: set[IRVariable] = set()
        mutable = find_assigned_variables(block) | self.escaped
        for statement in walk_statements(block):
            if isinstance(statement, Declare) and statement.value and statement.variable not in mutable:
                self._literals |= {statement.variable} if self.is_literal(statement.value) else set()
        previous = None
        while width > 1 and previous != self.variables:
            previous = dict(self.variables)
            self._cache: dict[int, tuple[Expr, LaneInfo]] = {}
            self._visit_block(block, frozenset())

    def get_lane_info(self, value: Expr) -> LaneInfo:
        if self.width == 1:
            return UNIFORM
        if value.variable and value.variable.kind != "memory":
            return self.variables.get(value.variable, UNIFORM)
        # The cache holds the expression so that its id is not reused.
        if id(value) not in self._cache:
            self._cache[id(value)] = value, self._derive_lane_info(value)
        return self._cache[id(value)][1]

    def is_uniform(self, value: Expr) -> bool:
        return self.get_lane_info(value).stride == 0

    def is_literal(self, value: Expr) -> bool:
        """Return whether `value` is a compile-time constant, which can be an immediate operand."""
        if variable := value.variable:
            return variable in self._literals or (variable.kind == "memory" and variable.type.const)
        return value.op in ("const", "unary", "binary", "cast", "call") and all(
            map(self.is_literal, value.args)
        )

    def is_varying(self, variable: IRVariable) -> bool:
        return self.width > 1 and self.variables.get(variable, UNIFORM).stride is None

    def is_divergent(self, loop: WhileLoop) -> bool:
        return not self.is_uniform(loop.condition) or (
            loop.break_flag is not None and self.is_varying(loop.break_flag)
        )

    def is_wrap_free(self, info: LaneInfo, type: Type) -> bool:
        """Return whether an integer with `info` cannot wrap around between the first lane and the last."""
        if type.signed or info.non_negative or not info.stride:
            return True
        if aligned := info.stride == 1 and info.modulus >= self.width and not info.residue:
            self.used_assumptions |= info.assumptions
        return aligned

    def get_address_info(self, lvalue: Expr) -> LaneInfo:
        """Return the lane information of the address of `lvalue`."""
        if lvalue.variable and lvalue.variable.kind == "memory":
            return self.variables.get(lvalue.variable, UNIFORM)
        if lvalue.op == "index" and lvalue.in_memory:
            base, index = lvalue.args
            start = self.get_lane_info(base) if base.type.kind == "pointer" else self.get_address_info(base)
            return _add_lane_info(start, self.get_lane_info(index), lvalue.type.size, MAX_WORD_BYTES)
        if lvalue.op == "member" and lvalue.in_memory:
            start = self.get_address_info(lvalue.args[0])
            if lvalue.number is not None:
                return _add_lane_info(
                    start, self._make_constant_info(lvalue.number, MAX_WORD_BYTES), 1, MAX_WORD_BYTES
                )
            return VARYING if start.stride != 0 else UNIFORM
        return VARYING

    def _visit_block(self, block: Block, preserved: LiveSet) -> None:
        """`preserved` holds the variables that are live in the inactive lanes."""
        for statement in block:
            match statement:
                case Declare(variable, Expr() as value):
                    self._merge_variable(variable, self.get_lane_info(value))
                case Assign(target, value) if owner := target.private_variable:
                    if owner in preserved or owner in self.escaped:
                        self.guarded.add(statement)
                    info = VARYING if owner in preserved else self.get_lane_info(value)
                    if not target.variable:
                        info = UNIFORM if info.stride == 0 and self.is_uniform(target) else VARYING
                    self._merge_variable(owner, info)
                case If(condition, then_block, else_block):
                    is_divergent = not self.is_uniform(condition)
                    self._visit_block(
                        then_block,
                        preserved | self.liveness.else_live_in[statement] if is_divergent else preserved,
                    )
                    self._visit_block(
                        else_block,
                        preserved | self.liveness.live_out[statement] if is_divergent else preserved,
                    )
                case WhileLoop(_, body, step):
                    self._visit_block(
                        body + step,
                        preserved | self.liveness.live_out[statement]
                        if self.is_divergent(statement)
                        else preserved,
                    )

    def _merge_variable(self, variable: IRVariable, info: LaneInfo) -> None:
        if info.stride and info.stride % get_increment_size(variable.type):
            info = VARYING
        self.variables[variable] = _join_lane_info(self.variables.get(variable, info), info)

    def _make_constant_info(self, number: int, modulus: int) -> LaneInfo:
        return LaneInfo(0, modulus, number % modulus, non_negative=number >= 0, number=number)

    def _derive_lane_info(self, value: Expr) -> LaneInfo:
        if value.op in ("effect", "shuffle"):
            return VARYING
        if value.op == "const" and value.number is not None:
            return self._make_constant_info(value.number, self.width)
        if value.op == "const":
            return LaneInfo(has_row_offset=bool(_OTHER_DIMENSION.search(value.text)))
        if value.op == "address":
            return self.get_address_info(value.args[0])
        args = [self.get_lane_info(arg) for arg in value.args]
        if value.type.scalar_kind in ("int", "pointer") and (info := self._derive_affine_info(value, args)):
            return info
        if (
            value.op == "binary"
            and value.text in ORDERING_OPERATORS
            and self._is_pack_uniform_comparison(value, *args)
        ):
            return UNIFORM
        if value.op == "select" and all(arg.stride == 0 for arg in args):
            return _join_lane_info(args[1], args[2])
        return UNIFORM if all(arg.stride == 0 for arg in args) else VARYING

    def _is_pack_uniform_comparison(self, test: Expr, a: LaneInfo, b: LaneInfo) -> bool:
        """Return whether `test`, which compares an index with a limit, has one result for a whole pack."""
        if {a.stride, b.stride} != {0, 1} or test.args[0].type.scalar_kind != "int":
            return False
        index, limit, strict = (
            (a, b, test.text in ("<", ">=")) if a.stride else (b, a, test.text in (">", "<="))
        )
        if (
            min(index.modulus, limit.modulus) < self.width
            or (index.residue - limit.residue - (not strict)) % self.width
        ):
            return False
        if not self.is_wrap_free(index, test.args[0].type):
            return False
        if not (assumptions := index.assumptions | limit.assumptions) <= self.allowed_assumptions:
            self.requested_assumptions |= assumptions
            return False
        self.used_assumptions |= assumptions
        return True

    def _derive_affine_info(self, value: Expr, args: list[LaneInfo]) -> LaneInfo | None:
        if value.op == "cast":
            return self._derive_cast_info(value.args[0].type, value.type, args[0])
        if value.op == "unary" and value.text == "-":
            return self._derive_arithmetic_info(
                "-", self._make_constant_info(0, self.width), args[0], value.type
            )
        if value.op == "binary" and value.type.kind == "pointer":
            offset = self._derive_cast_info(value.args[1].type, value.type, args[1]) or VARYING
            return _add_lane_info(
                args[0],
                offset,
                get_increment_size(value.type) * (-1 if value.text == "-" else 1),
                MAX_WORD_BYTES,
            )
        if value.op == "binary" and all(arg.type.scalar_kind == "int" for arg in value.args):
            return self._derive_arithmetic_info(value.text, args[0], args[1], value.type)
        if value.builtin.operation in ("mul24", "mad24"):
            product = _multiply_lane_info(args[0], args[1], self.width)
            return _add_lane_info(product, args[2], 1, self.width) if args[2:] else product
        return None

    def _derive_cast_info(self, source: Type, target: Type, info: LaneInfo) -> LaneInfo | None:
        if source.scalar_kind not in ("int", "pointer") or target.size < 4:
            return None
        if info.number is not None and not 0 <= info.number < 2**31 and source != target:
            info = replace(info, number=info.number if source.signed and target.signed else None)
        # Lanes that wrap around at 32 bits are not contiguous at 64 bits.
        wraps = target.size > source.size and not self.is_wrap_free(info, source)
        return None if wraps or (source.kind == "pointer" and target.scalar_kind == "int") else info

    def _derive_arithmetic_info(self, symbol: str, a: LaneInfo, b: LaneInfo, type: Type) -> LaneInfo | None:
        if a.number is not None and b.number is not None:
            fold = (
                operator.floordiv
                if symbol == "/" and a.non_negative and b.number > 0
                else _CONSTANT_FOLDS.get(symbol)
            )
            if fold and (-(2**31) if type.signed else 0) <= fold(a.number, b.number) < 2**31:
                return self._make_constant_info(fold(a.number, b.number), self.width)
        if symbol in ("<<", ">>") and b.number is not None and 0 <= b.number < 31:
            symbol, b = "*" if symbol == "<<" else "/", self._make_constant_info(1 << b.number, self.width)
        elif symbol == "&" and b.number and b.number > 0 and b.number & (b.number + 1) == 0:
            symbol, b = "%", self._make_constant_info(b.number + 1, self.width)
        if symbol in ("+", "-"):
            return _add_lane_info(a, b, 1 if symbol == "+" else -1, self.width)
        if symbol == "*":
            return _multiply_lane_info(a, b, self.width)
        if symbol in ("/", "%") and a.stride == 1 and b.stride == 0 and a.non_negative:
            return self._derive_division_info(symbol, a, b)
        return None

    def _derive_division_info(self, symbol: str, item: LaneInfo, length: LaneInfo) -> LaneInfo | None:
        """An aligned pack stays in one row when the row `length` is a multiple of the width."""
        if any(operand.modulus < self.width or operand.residue for operand in (item, length)):
            return None
        self.used_assumptions |= item.assumptions | length.assumptions
        return (
            LaneInfo(non_negative=length.non_negative)
            if symbol == "/"
            else LaneInfo(1, self.width, 0, non_negative=True)
        )


def get_increment_size(type: Type) -> int:
    """Return the increment of `type` in `LaneInfo` units: the pointee size for a pointer, else 1."""
    return max(type.target.size, 1) if type.kind == "pointer" and type.target else 1
