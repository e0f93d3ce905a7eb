"""Find code whose result depends on the spacing of adjacent floating-point numbers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.families import (
    AMPLIFYING,
    FUSED,
    SELECTIONS,
)
from kernelsweep.transform.floats.estimates import ValueEstimate, get_operator
from kernelsweep.transform.floats.expression_graph import COMPARISONS, FloatDataflow, FloatExpression
from kernelsweep.transform.floats.range_profile import FloatFormat

# An iteration can stall this many units in the last place away from its fixed point.
_STALL_ULPS = 2


class ResolutionDependency(NamedTuple):
    expression: FloatExpression
    node: Node
    """Every value that this node depends on needs fp32."""
    reason: str
    includes_sink: bool = False


def find_resolution_dependencies(
    dataflow: FloatDataflow, estimates: Mapping[Node, ValueEstimate], target_format: FloatFormat
) -> Iterator[ResolutionDependency]:
    for expression in dataflow.expressions:
        if expression.use == "test" and expression.root.op in COMPARISONS:
            yield from _find_fine_tests(dataflow, expression, estimates, target_format)
        yield from _find_factors_near_one(dataflow, expression, estimates, target_format)


def _find_fine_tests(
    dataflow: FloatDataflow,
    expression: FloatExpression,
    estimates: Mapping[Node, ValueEstimate],
    target_format: FloatFormat,
) -> Iterator[ResolutionDependency]:
    """Yield convergence tests such as `fabs(a - b) < 1e-5f`, and absorption tests such as `a + b == a`."""

    def get_text(node: Node) -> list[str]:
        return dataflow.alias_classes.unit.code[node.unwrapped.start : node.unwrapped.end].split()

    left, right = expression.operations[expression.root].operands
    for tested, other in ((left, right), (right, left)):
        resolution, threshold = estimates[tested].resolution, estimates[other]
        if not threshold.resolution and 0 < threshold.magnitude < _STALL_ULPS * resolution:
            reason = f"feeds a threshold of {threshold.magnitude:.3g}, too fine for {target_format.name},"
            yield ResolutionDependency(expression, expression.root, reason)
        terms = (
            tested.unwrapped.children
            if tested.unwrapped.kind == "binary" and tested.unwrapped.op in ("+", "-")
            else ()
        )
        if get_text(other) in map(get_text, terms):
            yield ResolutionDependency(expression, expression.root, "feeds a test of the type's resolution")


def _find_factors_near_one(
    dataflow: FloatDataflow,
    expression: FloatExpression,
    estimates: Mapping[Node, ValueEstimate],
    target_format: FloatFormat,
) -> Iterator[ResolutionDependency]:
    """Yield constants whose distance from 1 matters and would not survive rounding."""
    for node, operation in expression.operations.items():
        for operand in operation.operands:
            value, deviation = estimates[operand].constant, estimates[operand].deviation
            if value is None or not 0 < deviation < target_format.min_change:
                continue
            operator = get_operator(expression, node)
            is_recurrence = operator in ("*", "/", "mix", *FUSED) and dataflow.reads_sink(expression)
            is_complement = operator == "-" and any(
                estimates[term].constant == 1 for term in operation.operands
            )
            rounds_to_one = deviation <= target_format.roundoff and expression.is_arithmetic(node)
            if is_recurrence or is_complement or rounds_to_one or operator in AMPLIFYING:
                reason = f"depends on {value:.8g}, which is too close to 1 for {target_format.name},"
                yield ResolutionDependency(
                    expression, operand, reason, includes_sink=is_recurrence or operator in SELECTIONS
                )
