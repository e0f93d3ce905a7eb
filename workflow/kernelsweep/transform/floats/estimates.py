"""Forward analysis of the magnitude, constant value and origin of every floating expression.

Magnitudes come from the probe where it ran. Otherwise they are propagated from literals and argument bounds,
and a value with no bounds is assumed to have magnitude 1.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.families import (
    FUSED,
    NORMS,
    SELECTIONS,
)
from kernelsweep.transform.floats.expression_graph import (
    BINARY_OPERATORS,
    ExpressionLeaf,
    FloatDataflow,
    FloatExpression,
)
from kernelsweep.transform.floats.program_analysis import get_bound_variables
from kernelsweep.transform.floats.range_profile import FloatFormat, ObservedMagnitudes
from kernelsweep.transform.floats.slots import FloatAliasClass
from kernelsweep.transform.options import KernelCall

# `x += dt * v` and `y += a * x` differ only in their scalar. With no argument values, its name decides.
_ASSUMED_SCALARS = (
    (re.compile(r"(?:half_?)?dt|delta_?t(?:ime)?|time_?step|step_?size|lr|learn(?:ing)?_?rate|eta"), 1e-3),
    (re.compile(r"tol|tolerance|[ar]tol|eps|epsilon"), 1e-6),
    (re.compile(r"decay|beta_?[12]"), 0.999),
)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "dot": "*", "divide": "/", "distance": "-", "fdim": "-"}
_FUNCTIONS: dict[str, Callable[..., float]] = {"sqrt": math.sqrt, "exp": math.exp, "pow": math.pow}
# Each pass carries a function's result one level up the call graph.
_MAX_PASSES = 4


class ValueEstimate(NamedTuple):
    magnitude: float
    constant: float | None = None
    """The value, if it is the same in every work-item and known."""
    relative_change: float | None = None
    """If the value is a buffer's element plus a change: the ratio of the change to the element."""
    deviation: float = math.inf
    """An upper bound on `abs(value - 1)`."""
    resolution: float = 0.0
    """If the value is a difference or a norm of one: its smallest non-zero value in the 16-bit format."""


def _make_constant(value: float) -> ValueEstimate:
    return ValueEstimate(abs(value), value, deviation=abs(value - 1))


def get_operator(expression: FloatExpression, node: Node) -> str:
    """Return the arithmetic operator that `node` applies, or else its built-in's family."""
    operation = expression.operations[node]
    if operation.builtin:
        return _OPERATORS.get(operation.family, operation.family)
    return node.op[0] if node.kind in ("binary", "assign") and node.op[0] in BINARY_OPERATORS else ""


def is_buffer(alias_class: FloatAliasClass) -> bool:
    """Whether `slot` is in global or constant memory."""
    return alias_class.in_memory and not any(
        "local" in (variable.space, variable.type.base.space) for variable in alias_class.variables
    )


class ValueEstimator:
    def __init__(
        self,
        dataflow: FloatDataflow,
        calls: Iterable[KernelCall],
        target_format: FloatFormat,
        observed: ObservedMagnitudes | None,
    ) -> None:
        self.dataflow, self.format, self.observed = dataflow, target_format, observed
        self.estimates: dict[Node, ValueEstimate] = {}
        self._arguments = _estimate_arguments(dataflow, calls)
        self._stored: dict[FloatAliasClass, ValueEstimate] = {}
        self._store_counts = Counter(
            dataflow.alias_classes[expression.sink] for expression in dataflow.expressions if expression.sink
        )

    def estimate_values(self) -> Mapping[Node, ValueEstimate]:
        for _ in range(_MAX_PASSES if self.dataflow.calls else 1):
            previous, assigned = dict(self._stored), set[FloatAliasClass]()
            for expression in self.dataflow.expressions:
                self._evaluate_formula(expression)
                if expression.sink:
                    self._store_result(expression, self.dataflow.alias_classes[expression.sink], assigned)
            if previous == self._stored:
                break
        return self.estimates

    def _evaluate_formula(self, expression: FloatExpression) -> None:
        for node, leaf in expression.leaves.items():
            self.estimates[node] = self._evaluate_leaf(node, leaf)
        for node, operation in expression.operations.items():
            operands = [self.estimates[operand] for operand in operation.operands] or [ValueEstimate(0)]
            operator = get_operator(expression, node)
            if not expression.is_arithmetic(node) or operator in SELECTIONS:
                estimate = _join(operands)
                if node.op == "-" and estimate.constant is not None:
                    estimate = _make_constant(-estimate.constant)
            else:
                estimate = self._apply_operator(operator, operands)
            has_offset = any(
                operand.magnitude > estimate.resolution and not operand.resolution for operand in operands
            )
            if operator == "+" and has_offset and not self.dataflow.reads_sink(expression):
                estimate = estimate._replace(resolution=0.0)
            if self.observed and estimate.constant is None and expression.is_arithmetic(node):
                estimate = estimate._replace(magnitude=self.observed.nodes.get(node, 0.0))
            self.estimates[node] = estimate

    def _store_result(
        self, expression: FloatExpression, alias_class: FloatAliasClass, assigned: set[FloatAliasClass]
    ) -> None:
        estimate = self.estimates[expression.root]
        reads_itself = self.dataflow.reads_sink(expression)
        if (
            self._store_counts[alias_class] > 1
            or alias_class.in_memory
            or alias_class.wide_reason
            or alias_class.round_at_use_reason == "is passed by value"
        ):
            estimate = estimate._replace(constant=None, deviation=math.inf)
        if reads_itself and expression.loops and self.observed:
            # The iteration count is unknown here. The change measured in the outputs covers this case.
            estimate = estimate._replace(relative_change=None)
        if alias_class in assigned and not reads_itself:
            estimate = _join([self._stored[alias_class], estimate])
        self._stored[alias_class] = estimate
        assigned.add(alias_class)

    def _evaluate_leaf(self, node: Node, leaf: ExpressionLeaf) -> ValueEstimate:
        if leaf.value is not None:
            return _make_constant(leaf.value)
        alias_class = self.dataflow.alias_classes[leaf.entity] if leaf.entity else None
        estimate = self._estimate_slot(alias_class) if alias_class else ValueEstimate(1)
        if not self.observed or estimate.constant is not None:
            return estimate
        magnitude = self.observed.nodes.get(node) or (
            self.observed.alias_classes.get(alias_class, 0.0) if alias_class else 0.0
        )
        if (
            alias_class
            and alias_class.round_at_use_reason
            and node.kind == "member"
            and alias_class not in self._stored
        ):
            # A member of a struct that is passed by value has no bounds of its own.
            return _make_constant(magnitude)
        return estimate._replace(magnitude=magnitude)

    def _estimate_slot(self, alias_class: FloatAliasClass) -> ValueEstimate:
        argument, stored = self._arguments.get(alias_class), self._stored.get(alias_class)
        if is_buffer(alias_class):
            known = argument or stored
            resolution = stored.resolution if stored else 0.0
            return ValueEstimate(known.magnitude if known else 1, relative_change=0.0, resolution=resolution)
        if known := stored or argument:
            return known
        names = [
            variable.name.lower()
            for variable in alias_class.variables
            if alias_class.round_at_use_reason and not self.observed
        ]
        assumed = (value for pattern, value in _ASSUMED_SCALARS if any(map(pattern.fullmatch, names)))
        return next(map(_make_constant, assumed), ValueEstimate(1))

    def _apply_operator(self, operator: str, operands: Sequence[ValueEstimate]) -> ValueEstimate:
        first, constants = operands[0], [operand.constant for operand in operands]
        if None not in constants and (function := BINARY_OPERATORS.get(operator) or _FUNCTIONS.get(operator)):
            with suppress(ArithmeticError, ValueError):
                return _make_constant(function(*constants))  # type: ignore[arg-type]
        match operator, operands:
            case "+" | "-", (left, right):
                return self._add(left, right, subtract=operator == "-")
            case "*", (left, right):
                return _multiply(left, right)
            case "/", (left, right):
                reciprocal = ValueEstimate(1 / (right.magnitude or 1), deviation=right.deviation)
                return _multiply(left, reciprocal)
            case _, (left, right, addend) if operator in FUSED:
                return self._add(_multiply(left, right), addend, subtract=False)
            case "mix", (start, end, weight):
                step = _multiply(weight, ValueEstimate(max(start.magnitude, end.magnitude)))
                retained = _multiply(end, weight)
                return _join([self._add(start, step, subtract=False), retained])
        if operator in NORMS:
            return ValueEstimate(first.magnitude, resolution=first.resolution)
        if operator == "sqrt":
            return ValueEstimate(math.sqrt(first.magnitude), resolution=math.sqrt(first.resolution))
        return ValueEstimate(1, deviation=first.magnitude if operator == "exp" else math.inf)

    def _add(self, left: ValueEstimate, right: ValueEstimate, subtract: bool) -> ValueEstimate:
        pairs = [(left, right)] if subtract else [(left, right), (right, left)]
        changes = [
            base.relative_change + other.magnitude / base.magnitude
            for base, other in pairs
            if base.relative_change is not None and base.magnitude
        ]
        magnitude = max(left.magnitude, right.magnitude)
        resolution = max(left.resolution, right.resolution)
        if subtract:
            resolution = max(resolution, 2 * self.format.roundoff * magnitude)
        elif any(operand.relative_change is not None and not operand.resolution for operand in (left, right)):
            resolution = 0.0
        deviation = min(base.deviation + other.magnitude for base, other in pairs)
        return ValueEstimate(magnitude, None, min(changes, default=None), deviation, resolution)


def _multiply(left: ValueEstimate, right: ValueEstimate) -> ValueEstimate:
    changes = [
        base.relative_change + factor.deviation
        for base, factor in ((left, right), (right, left))
        if base.relative_change is not None and factor.deviation < math.inf
    ]
    resolution = 0.0
    if left.resolution or right.resolution:
        resolution = (left.resolution or left.magnitude) * (right.resolution or right.magnitude)
    deviation = left.deviation + right.deviation
    return ValueEstimate(
        left.magnitude * right.magnitude, None, min(changes, default=None), deviation, resolution
    )


def _join(alternatives: Sequence[ValueEstimate]) -> ValueEstimate:
    """Merge the values of several branches or lanes. The smallest non-zero change is the one at risk."""
    if len(alternatives) == 1:
        return alternatives[0]
    variables = [alternative for alternative in alternatives if alternative.constant is None] or alternatives
    changes = [
        alternative.relative_change for alternative in alternatives if alternative.relative_change is not None
    ]
    return ValueEstimate(
        max(alternative.magnitude for alternative in variables),
        relative_change=min(changes, key=lambda change: change or math.inf, default=None),
        deviation=max(alternative.deviation for alternative in alternatives),
        resolution=max(alternative.resolution for alternative in alternatives),
    )


def _estimate_arguments(
    dataflow: FloatDataflow, calls: Iterable[KernelCall]
) -> dict[FloatAliasClass, ValueEstimate]:
    """Where launches pass different scalars, take the one nearest to 0 or 1 without being equal to it."""
    candidates: dict[FloatAliasClass, list[ValueEstimate]] = {}
    for call in calls:
        for name, variable in get_bound_variables(dataflow.alias_classes.unit, call).items():
            if (bounds := call.bindings[name].bounds) and variable.type.base.floating:
                low, high = map(float, bounds)
                estimate = _make_constant(low) if low == high else ValueEstimate(max(abs(low), abs(high)))
                candidates.setdefault(dataflow.alias_classes[variable], []).append(estimate)
    return {
        alias_class: min(
            estimates, key=lambda estimate: min(estimate.magnitude, estimate.deviation) or math.inf
        )
        for alias_class, estimates in candidates.items()
    }
