"""Prevent NumPy integer overflow by promoting results of more than 62 bits to Python integers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelsweep.study.array_functions import count_elements
from kernelsweep.study.expressions import check_bits


def _count_bits(value: Any) -> float:
    return math.log2(max(-int(np.min(value, initial=0)), int(np.max(value, initial=0)), 1))


def _estimate_sum_bits(values: Any, *_: Any) -> float:
    return _count_bits(values) + math.log2(count_elements(values) or 1)


def _estimate_dot_bits(left: Any, right: Any, *_: Any) -> float:
    return (
        _count_bits(left)
        + _count_bits(right)
        + math.log2(min(count_elements(left), count_elements(right)) or 1)
    )


def _estimate_product_bits(values: Any, *_: Any) -> float:
    return float(np.log2(np.maximum(np.abs(np.asarray(values, float)), 1)).sum())


# Upper bounds on the bit length of each function's integer result.
_RESULT_BITS: dict[Any, Callable[..., float]] = {
    **dict.fromkeys(
        (np.add, np.subtract), lambda left, right: max(_count_bits(left), _count_bits(right)) + 1
    ),
    **dict.fromkeys(
        (np.multiply, np.outer, np.kron, np.lcm), lambda left, right: _count_bits(left) + _count_bits(right)
    ),
    **dict.fromkeys((np.sum, np.cumsum), _estimate_sum_bits),
    **dict.fromkeys((np.prod, np.cumprod), _estimate_product_bits),
    **dict.fromkeys((np.dot, np.vdot, np.matmul, np.convolve, np.correlate), _estimate_dot_bits),
    np.square: lambda values: 2 * _count_bits(values),
    np.power: lambda base, exponent: _count_bits(base) * int(np.max(exponent)),
    np.left_shift: lambda values, bits: _count_bits(values) + int(np.max(bits)),
}
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def normalize_integers(values: Any) -> Any:
    """Return integer `values` as int64 if they fit, or else as Python integers, so that none is rounded."""
    if not isinstance(values, int | np.ndarray | np.generic):
        return values
    array = np.asarray(values)
    if array.dtype.kind == "O" and any(isinstance(element, float) for element in array.flat):
        return array.astype(np.float64)[()]
    if array.dtype.kind in "uO":
        fits = np.min(array, initial=0) >= -(2**63) and np.max(array, initial=0) < 2**63
        return array.astype(np.int64 if fits else object, copy=False)[()]
    return values


def _has_integer_result(call: Any) -> bool:
    if not isinstance(call, np.ufunc):
        return True
    return call is not np.reciprocal and any(loop.startswith("l" * call.nin) for loop in call.types)


def widen_operands(call: Any, operands: tuple[Any, ...], reserve: Callable[[float], None]) -> tuple[Any, ...]:
    """Return `operands` in a type in which `call` is exact, or else in float64.

    If that type is Python's integer, `reserve` is first called with the words per result element.
    """
    if not isinstance(call, np.ufunc) and call not in _RESULT_BITS:
        # NumPy would read 2**63 as uint64, and promote uint64 with int64 to float64.
        return tuple(
            np.array(operand, object) if isinstance(operand, int) and operand >= 2**63 else operand
            for operand in operands
        )
    operand_count = (
        1 if _RESULT_BITS.get(call) in (_estimate_sum_bits, _estimate_product_bits) else 2
    )  # The rest are options.
    values = [np.asarray(normalize_integers(operand)) for operand in operands[:operand_count]]
    kinds = {value.dtype.kind for value in values}
    if kinds == {"b"} and call in _LOGICAL:
        return operands
    dtype: Any = np.int64
    if "c" in kinds:
        dtype = np.complex128
    elif "f" in kinds or not _has_integer_result(call) or (call is np.power and np.min(values[1]) < 0):
        if call is np.ldexp:
            return operands
        dtype = np.float64
    elif (bits := _RESULT_BITS[call](*values) if call in _RESULT_BITS else 0) > 62 or "O" in kinds:
        check_bits(bits)
        reserve(5 + bits / 60)
        dtype = object
    return (*(value.astype(dtype, copy=False) for value in values), *operands[operand_count:])
