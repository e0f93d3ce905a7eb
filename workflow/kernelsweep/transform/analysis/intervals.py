"""Interval arithmetic for C's integer operators. Every result contains all concrete results."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from kernelsweep.transform.ast import Type, Variable


class Interval(NamedTuple):
    """A closed, non-empty interval. An integer type is represented by the interval of its values."""

    low: int
    high: int

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low} to {self.high}"

    def is_within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def join(self, other: "Interval") -> "Interval":
        """Return the smallest interval that contains both operands."""
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def meet(self, other: "Interval") -> "Interval | None":
        """Return the intersection, or None if it is empty."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else None

    def wrap(self, type_range: "Interval") -> "Interval":
        """Convert to the type whose range is `type_range`. Signed overflow wraps, as it does on devices."""
        if type_range.low <= self.low and self.high <= type_range.high:
            return self
        if type_range == BOOL:
            return BOOL if ZERO.is_within(self) else ONE
        period = type_range.high - type_range.low + 1
        shift = (self.low - type_range.low) // period * period
        return (
            Interval(self.low - shift, self.high - shift)
            if self.high - shift <= type_range.high
            else type_range
        )

    @property
    def bit_width(self) -> int:
        """The bit width of the type that has this range."""
        return (self.high - self.low).bit_length()


RangeState = dict[Variable, Interval]
"""The ranges of private scalars at a program point. A missing variable is unbounded; None is unreachable."""


def make_signed_range(bits: int) -> Interval:
    return Interval(-(1 << bits - 1), (1 << bits - 1) - 1)


def make_unsigned_range(bits: int) -> Interval:
    return Interval(0, (1 << bits) - 1)


def make_singleton(value: int) -> Interval:
    return Interval(value, value)


ZERO, ONE, BOOL = make_singleton(0), make_singleton(1), make_unsigned_range(1)
# Wider than every type: the range of floats, pointers and structs. It wraps to the full range of any type.
UNBOUNDED = make_signed_range(130)
_TYPE_RANGES = {"bool": BOOL} | {
    f"{prefix}int{bits}": make_range(bits)
    for prefix, make_range in (("", make_signed_range), ("u", make_unsigned_range))
    for bits in (8, 16, 32, 64)
}


def get_type_range(value_type: Type) -> Interval:
    """Return the range of `value_type`, or of one lane of a vector; unbounded for a non-integer type."""
    return _TYPE_RANGES.get(value_type.scalar, UNBOUNDED)


def _evaluate_at_corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """Bound a `function` that is monotonic in each operand by its values at the endpoints."""
    values = [function(x, y) for x in a for y in b]
    return Interval(min(values), max(values))


def add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b))


def invert(a: Interval) -> Interval:
    return Interval(~a.high, ~a.low)


def multiply(a: Interval, b: Interval) -> Interval:
    return _evaluate_at_corners(operator.mul, a, b)


def take_absolute(a: Interval) -> Interval:
    return Interval(max(a.low, -a.high, 0), max(-a.low, a.high))


def take_minimum(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), min(a.high, b.high))


def take_maximum(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), max(a.high, b.high))


def _divide_truncating(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _divide(a: Interval, b: Interval) -> Interval:
    """Division by zero is undefined behaviour, so zero is excluded from the divisor `b`."""
    divisors = (b.meet(Interval(UNBOUNDED.low, -1)), b.meet(Interval(1, UNBOUNDED.high)))
    quotients = [_evaluate_at_corners(_divide_truncating, a, divisor) for divisor in divisors if divisor]
    return quotients[0].join(quotients[-1]) if quotients else UNBOUNDED


def _take_remainder(a: Interval, b: Interval) -> Interval:
    if b == ZERO:
        return UNBOUNDED
    max_remainder = take_absolute(b).high - 1
    return Interval(max(min(a.low, 0), -max_remainder), min(max(a.high, 0), max_remainder))


def _apply_and(a: Interval, b: Interval) -> Interval:
    if nonnegative_highs := [operand.high for operand in (a, b) if operand.low >= 0]:
        return Interval(0, min(nonnegative_highs))
    return Interval(_bound_by_bit_width(a, b).low, max(a.high, b.high))


def _apply_or(a: Interval, b: Interval) -> Interval:
    return invert(_apply_and(invert(a), invert(b))) if min(a.low, b.low) < 0 else _bound_by_bit_width(a, b)


def _bound_by_bit_width(a: Interval, b: Interval) -> Interval:
    """Return the range of all integers with the bit width of the wider operand."""
    bits = max((~bound if bound < 0 else bound).bit_length() for bound in (*a, *b))
    return make_signed_range(bits + 1) if min(a.low, b.low) < 0 else make_unsigned_range(bits)


_ARITHMETIC = {"+": add, "-": subtract, "*": multiply, "/": _divide, "%": _take_remainder}
_BITWISE = {
    "&": (operator.and_, _apply_and),
    "|": (operator.or_, _apply_or),
    "^": (operator.xor, _bound_by_bit_width),
}


def apply_operator(operator_symbol: str, a: Interval, b: Interval, type_range: Interval) -> Interval:
    """Return the range of `a operator_symbol b`, computed in the type whose range is `type_range`."""
    if operator_symbol in ("<<", ">>"):
        # OpenCL reduces the shift count modulo the bit width; CUDA shifts out all bits.
        if not b.is_within(Interval(0, type_range.bit_width - 1)):
            return a.join(ZERO) if operator_symbol == ">>" else type_range
        return _evaluate_at_corners(
            operator.lshift if operator_symbol == "<<" else operator.rshift, a, b
        ).wrap(type_range)
    a, b = a.wrap(type_range), b.wrap(type_range)
    if operator_symbol in _BITWISE:
        constant_operation, interval_operation = _BITWISE[operator_symbol]
        are_constants = a.low == a.high and b.low == b.high
        return (
            make_singleton(constant_operation(a.low, b.low))
            if are_constants
            else interval_operation(a, b).wrap(type_range)
        )
    return _ARITHMETIC[operator_symbol](a, b).wrap(type_range)


NEGATED_COMPARISONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
SWAPPED_COMPARISONS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def constrain_interval(a: Interval, operator_symbol: str, b: Interval) -> Interval | None:
    """Return the subinterval of `a` for which `a operator_symbol b` can be true, or None if it is empty."""
    if operator_symbol == "==":
        return a.meet(b)
    if operator_symbol == "!=":
        return a.meet(Interval(a.low + (b == make_singleton(a.low)), a.high - (b == make_singleton(a.high))))
    if operator_symbol[0] == "<":
        return a.meet(Interval(a.low, b.high - (operator_symbol == "<")))
    return a.meet(Interval(b.low + (operator_symbol == ">"), a.high))
