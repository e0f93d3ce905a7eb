"""Find outputs that are an input plus a change too small for 16 bits, and the state they depend on."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.families import (
    FUSED,
)
from kernelsweep.transform.floats.estimates import ValueEstimate, get_operator, is_buffer
from kernelsweep.transform.floats.expression_graph import FloatDataflow, FloatExpression
from kernelsweep.transform.floats.program_analysis import get_bound_variables
from kernelsweep.transform.floats.range_profile import FloatFormat
from kernelsweep.transform.floats.slots import FloatAliasClass, iter_floating_fields
from kernelsweep.transform.options import KernelCall, OutputStatistics

# Several operands each contribute a rounding error, so one is kept at this fraction of the tolerance.
_OPERAND_BUDGET = 0.5


class SmallUpdate(NamedTuple):
    output: FloatAliasClass
    relative_change: float
    limit: float
    """The `relative_change` below which rounding the output exceeds the tolerance."""
    source: FloatAliasClass | None = None
    """The input that the output was measured against."""


def find_estimated_updates(
    dataflow: FloatDataflow, estimates: Mapping[Node, ValueEstimate], target_format: FloatFormat
) -> Iterator[SmallUpdate]:
    """Yield the stores whose estimated change in a single launch is below `target_format.min_change`."""
    for expression in dataflow.expressions:
        change = estimates[expression.root].relative_change
        if (
            change
            and change < target_format.min_change
            and expression.sink
            and is_buffer(dataflow.alias_classes[expression.sink])
        ):
            yield SmallUpdate(dataflow.alias_classes[expression.sink], change, target_format.min_change)


def find_measured_updates(
    dataflow: FloatDataflow,
    calls: Sequence[KernelCall],
    outputs: Sequence[OutputStatistics],
    target_format: FloatFormat,
) -> Iterator[SmallUpdate]:
    """Yield the outputs that the probe run measured to be close to an input."""
    # Each launch that stores the state adds an independent rounding error.
    launch_count = sum(call.repeats for call in calls) / max(len({call.entry for call in calls}), 1)
    limit = target_format.min_change * math.sqrt((launch_count + 1) / 2)
    for output in outputs:
        if output.nearest_input and 0 < output.relative_change < limit:
            source = _find_argument_class(dataflow, calls, output.nearest_input, output.field)
            if alias_class := _find_argument_class(dataflow, calls, output.argument, output.field):
                yield SmallUpdate(alias_class, output.relative_change, limit, source)


def _find_argument_class(
    dataflow: FloatDataflow, calls: Sequence[KernelCall], argument: str, field: str
) -> FloatAliasClass | None:
    member = field.rpartition(".")[2].partition("[")[0]
    for call in calls:
        for name, variable in get_bound_variables(dataflow.alias_classes.unit, call).items():
            if call.bindings[name].argument != argument:
                continue
            if variable.type.base.floating:
                return dataflow.alias_classes[variable]
            return next(
                (
                    dataflow.alias_classes[candidate]
                    for candidate in iter_floating_fields(variable.type)
                    if candidate.name == member
                ),
                None,
            )
    return None


def find_state_classes(
    dataflow: FloatDataflow,
    update: SmallUpdate,
    stores: Mapping[FloatAliasClass, list[FloatExpression]],
    estimates: Mapping[Node, ValueEstimate],
) -> Iterator[FloatAliasClass]:
    """Yield the classes whose rounding error would be a significant part of the change in `update`.

    A class's sensitivity is the relative error of the output per relative error of the class.
    """
    threshold = _OPERAND_BUDGET * update.relative_change / update.limit
    order, visited = count(), set[FloatAliasClass]()
    queue = [
        (-1.0, next(order), alias_class) for alias_class in (update.output, update.source) if alias_class
    ]
    while queue:
        priority, _, alias_class = heapq.heappop(queue)
        if alias_class in visited:
            continue
        visited.add(alias_class)
        if -priority > threshold:
            yield alias_class
        for expression in stores.get(alias_class, ()):
            is_only_store = alias_class is update.output and len(stores[alias_class]) == 1
            is_direct = is_only_store and _adds_to_source(dataflow, expression, update.source)
            change = update.relative_change if is_direct else None
            for operand, sensitivity in _compute_sensitivities(
                dataflow, expression, estimates, change
            ).items():
                heapq.heappush(queue, (priority * sensitivity, next(order), operand))


def _adds_to_source(
    dataflow: FloatDataflow, expression: FloatExpression, source: FloatAliasClass | None
) -> bool:
    """Whether `formula` is an element of `source` plus or minus one term, which is then the whole change."""
    if expression.root not in expression.operations or get_operator(expression, expression.root) not in (
        "+",
        "-",
    ):
        return False
    leaves = (expression.leaves.get(operand) for operand in expression.operations[expression.root].operands)
    return any(leaf and leaf.entity and dataflow.alias_classes[leaf.entity] is source for leaf in leaves)


def _compute_sensitivities(
    dataflow: FloatDataflow,
    expression: FloatExpression,
    estimates: Mapping[Node, ValueEstimate],
    change: float | None,
) -> dict[FloatAliasClass, float]:
    """Return the sensitivity of `expression` to each class: its share for a term of a sum, otherwise 1.

    `change` is the measured share of the root's smaller term. Unlike a maximum, it is robust to outliers.
    """
    sensitivities = {expression.root: 1.0}
    for node, operation in reversed(expression.operations.items()):
        operator, total = get_operator(expression, node), estimates[node].magnitude
        terms = [estimates[operand].magnitude for operand in operation.operands]
        if change and node is expression.root:
            terms = [term if term == max(terms) else min(term, change * total) for term in terms]
        elif operator in FUSED:
            terms = [terms[0] * terms[1]] * 2 + terms[2:]
        elif operator == "mix":
            terms = [terms[0], terms[1] * terms[2], max(terms[:2]) * terms[2]]
        elif operator == "exp":
            terms = [terms[0] * total]
        elif operator not in ("+", "-"):
            terms = [total] * len(terms)
        for operand, term in zip(operation.operands, terms, strict=True):
            sensitivities[operand] = sensitivities[node] * (term / total if 0 < total < math.inf else 1)
    by_class: dict[FloatAliasClass, float] = defaultdict(float)
    for node, leaf in expression.leaves.items():
        if leaf.entity:
            alias_class = dataflow.alias_classes[leaf.entity]
            by_class[alias_class] = max(by_class[alias_class], sensitivities[node])
    return by_class
