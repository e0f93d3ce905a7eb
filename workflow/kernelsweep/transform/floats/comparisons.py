"""Find comparisons that decide an index, a label or a count, and count their near ties.

The minimum gap is uninformative, since any large input has a near tie, so the probe records a histogram of
gaps. Each bin is a cardinality sketch: registers that hold the maximum hash of the comparisons mapped to
them. Unlike counters, these are independent of execution order and rarely need an atomic update.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache

from kernelsweep.transform.ast import LOOPS, Node, Type
from kernelsweep.transform.builtins.record import Effect
from kernelsweep.transform.floats.expression_graph import (
    COMPARISONS,
    FloatDataflow,
    FloatExpression,
    evaluate_constant,
)
from kernelsweep.transform.floats.range_profile import is_executed

BIN_COUNT, REGISTER_COUNT = 16, 32
"""Bin `k` holds the gaps in `(4**-(k + 1), 4**-k]`, relative to the scale; the last, all smaller."""
HISTOGRAM = struct.Struct(f"<{BIN_COUNT * REGISTER_COUNT}I")
ZERO_SCALE = 256.0
"""The scale of a comparison with a literal zero. For any other it is the larger operand's magnitude."""
_JUMPS = ("break", "continue", "goto", "return")


@lru_cache(maxsize=4)
def find_discrete_comparisons(dataflow: FloatDataflow) -> dict[FloatExpression, int]:
    """Return each comparison with the index of its histogram. Instantiations of a template share one."""
    tests = [expression for expression in dataflow.expressions if _is_recordable(expression, dataflow)]
    parameter_types = (
        parameter_type.type
        for function in dataflow.functions
        if function.kernel
        for parameter_type in function.parameters
    )
    writes_integers = any(
        parameter_type.target and not parameter_type.base.const and _has_integers(parameter_type)
        for parameter_type in parameter_types
    )
    masks = (
        {node.unwrapped for expression in dataflow.expressions for node in expression.leaves}
        if tests
        else set()
    )
    is_discrete: dict[Node, bool] = {}
    for function in dict.fromkeys(expression.function for expression in tests if expression.function):
        for node in function.body.walk():
            if node.kind in ("if", "ternary", *LOOPS):
                condition = node.children[1 if node.kind in ("for", "do") else 0]
                branches = [child for child in node.children if child is not condition]
                discrete = _selects_label(node) or _has_discrete_effect(branches, writes_integers)
                is_discrete |= dict.fromkeys(condition.walk(), discrete)
    indices: dict[tuple[int, int], int] = {}
    return {
        expression: indices.setdefault((expression.root.start, expression.root.end), len(indices))
        for expression in tests
        if is_discrete.get(expression.root, writes_integers or expression.root in masks)
    }


def get_operand_type(comparison: FloatExpression) -> Type:
    return max(
        (operand.type for operand in comparison.root.children),
        key=lambda operand: (operand.floating, operand.size),
    )


def compares_with_zero(comparison: FloatExpression) -> bool:
    return any(evaluate_constant(operand) == 0 for operand in comparison.root.children)


def _is_recordable(expression: FloatExpression, dataflow: FloatDataflow) -> bool:
    return (
        expression.use == "test"
        and expression.root.op in COMPARISONS
        and get_operand_type(expression).scalar in ("float32", "float64")
        and is_executed(expression, dataflow)
    )


def _has_integers(value_type: Type) -> bool:
    record = value_type.base.record
    fields = [field.type for field in record.fields if field.type.kind != "pointer"] if record else []
    return value_type.base.integer or any(map(_has_integers, fields))


def _selects_label(node: Node) -> bool:
    arms = node.children[1:] if node.kind == "ternary" else ()
    return bool(arms) and (not node.type.floating or all(evaluate_constant(arm) is not None for arm in arms))


def _is_atomic_call(node: Node) -> bool:
    """Return whether `node` calls an atomic builtin, or a function whose name suggests that it wraps one."""
    return "atom" in node.op if node.function else Effect.ATOMIC in node.builtin.effects


def _has_discrete_effect(branches: Iterable[Node], writes_integers: bool) -> bool:
    for node in (descendant for branch in branches for descendant in branch.walk()):
        if node.kind == "assign" or (node.kind == "unary" and node.op[-2:] in ("++", "--")):
            value = node.children[-1].unwrapped
            value = value.children[0] if value.kind == "cast" else value
            if not node.children[0].type.floating or (
                value.type.integer and evaluate_constant(value) is None
            ):
                return True
        elif (_is_atomic_call(node) and not node.type.floating) or (
            writes_integers and (node.kind in _JUMPS or node.function)
        ):
            return True
    return False


def count_close_comparisons(histograms: bytes, index: int, max_gap: float) -> float:
    """Estimate how often comparison `index` had a non-zero gap below `max_gap` times its scale."""
    registers, total = HISTOGRAM.unpack_from(histograms, index * HISTOGRAM.size), 0.0
    for bin_index in range(BIN_COUNT):
        upper = 4.0**-bin_index
        fraction = min(max((max_gap - upper / 4) / (0.75 * upper), 0), 1)
        maxima = registers[bin_index * REGISTER_COUNT : (bin_index + 1) * REGISTER_COUNT]
        # The distance from a register's maximum to 2**32 is exponential, and censored if it is empty.
        rate = sum(map(bool, maxima)) / sum(1 - maximum / 2**32 for maximum in maxima)
        total += fraction * rate * REGISTER_COUNT
    return total
