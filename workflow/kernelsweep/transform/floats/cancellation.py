"""Estimate the amplification of rounding errors from the magnitudes that the probe recorded.

A difference has the absolute error of its terms. Magnitudes are maxima, so a single small result has no
effect unless it is used as a divisor.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.families import (
    SENSITIVE_OPERANDS,
)
from kernelsweep.transform.floats.expression_graph import FloatDataflow, FloatExpression
from kernelsweep.transform.floats.range_profile import ObservedRange
from kernelsweep.transform.floats.slots import FloatAliasClass


class _ErrorEstimate(NamedTuple):
    magnitude: float
    amplification: float = 1.0
    """The error relative to `magnitude`, in units of roundoff."""
    is_difference: bool = False
    """Whether the absolute error is independent of the value's own magnitude."""

    @property
    def error(self) -> float:
        return self.magnitude * self.amplification


def compute_amplifications(
    dataflow: FloatDataflow, observed: Mapping[Node, ObservedRange], peaks: Mapping[FloatAliasClass, float]
) -> Iterator[tuple[FloatExpression, float]]:
    """Yield each memory store and comparison with its relative error, in units of roundoff."""
    registers: dict[FloatAliasClass, _ErrorEstimate] = {}
    for expression in dataflow.expressions:
        values = {}
        for node, leaf in expression.leaves.items():
            alias_class = dataflow.alias_classes[leaf.entity] if leaf.entity else None
            peak = peaks.get(alias_class, 0) if alias_class and node is not expression.target else 0
            magnitude = observed[node].largest if node in observed else abs(leaf.value or peak)
            value = (
                registers.get(alias_class, _ErrorEstimate(0))
                if alias_class
                else _ErrorEstimate(0, float(leaf.kind != "integer"))
            )
            values[node] = value._replace(magnitude=magnitude)
        for node, operation in expression.operations.items():
            operand_values = [values[operand] for operand in operation.operands] or [_ErrorEstimate(0)]
            if not expression.is_arithmetic(node):
                values[node] = max(operand_values, key=lambda value: value.error)
            elif node in observed:
                amplification = max(_compute_amplification(node, expression, operand_values, observed), 1.0)
                values[node] = _ErrorEstimate(observed[node].largest, amplification, node.op in ("-", "-="))
            else:
                values[node] = _ErrorEstimate(0)
        if expression.use == "test":
            operands = [values[operand] for operand in expression.operations[expression.root].operands]
            yield (
                expression,
                max(operand.error for operand in operands)
                / (max(operand.magnitude for operand in operands) or 1),
            )
        elif expression.sink and dataflow.alias_classes[expression.sink].in_memory:
            yield expression, values[expression.root].amplification
        elif expression.sink:
            registers[dataflow.alias_classes[expression.sink]] = values[expression.root]


def _compute_amplification(
    node: Node,
    expression: FloatExpression,
    operand_values: list[_ErrorEstimate],
    observed: Mapping[Node, ObservedRange],
) -> float:
    operation, magnitude = expression.operations[node], observed[node].largest
    # Argument reduction of an angle cancels leading digits, as subtraction does.
    if node.op in ("+", "-", "+=", "-=") or operation.family in ("sin", "cos", "tan"):
        return max(value.error for value in operand_values) / magnitude
    amplification, divides = max(value.amplification for value in operand_values), node.op in ("/", "/=")
    if operation.family in ("pow", "powr"):
        amplification = max(amplification, operand_values[0].amplification * operand_values[1].magnitude)
    index = 1 if divides else 0 if operation.family == "sqrt" else SENSITIVE_OPERANDS.get(operation.family)
    if (
        index is None
        or (operand := operation.operands[index]) not in observed
        or operation.family.startswith("pow")
    ):
        return amplification
    smallest = observed[operand].smallest
    if operand_values[index].is_difference and (
        operation.family != "sqrt" or operand in expression.radicands
    ):
        amplification = max(amplification, operand_values[index].error / smallest)
    if divides and operand_values[0].is_difference:
        amplification = max(amplification, operand_values[0].error / smallest / magnitude)
    return amplification
