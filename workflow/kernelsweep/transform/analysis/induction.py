"""Induction variables: the counters of loops, the addresses that depend on them, and trip counts.

`LoopSummary` is sound, and supports the range analysis. `InductionVariables` and `find_loop_indices` are
heuristics that ignore writes through pointers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from kernelsweep.transform.analysis import intervals
from kernelsweep.transform.analysis.intervals import BOOL, ONE, ZERO, Interval, RangeState, get_type_range
from kernelsweep.transform.analysis.syntax import INCREMENT_DELTAS, is_write, split_loop, strip_parentheses
from kernelsweep.transform.ast import LOOPS, Node, Variable

# Operators that map many values of a loop counter to one address.
_MANY_TO_ONE = ("/", "%", "&", ">>")


def iterate_updates(statement: Node) -> Iterator[tuple[str, Node]]:
    """Yield `(operator, operand)` for each assignment and unary operator in `statement`.

    The operands include every lvalue that `statement` assigns, increments or takes the address of.
    """
    return ((node.op, node.children[0]) for node in statement.walk() if node.kind in ("assign", "unary"))


def find_loop_indices(condition: Node, step: Node) -> set[Variable]:
    """Return the integer variables that a `for` loop tests in `condition` and updates in `step`."""
    tested = {node.variable for node in condition.walk()}
    updated = {operand.variable for _, operand in iterate_updates(step)}
    return {variable for variable in tested & updated if variable and variable.type.integer}


def has_uniform_counter(initializer: Node, step: Node, body: Node) -> bool:
    """Return whether the counter that `initializer` declares depends only on constants and the iteration."""
    declaration = initializer.children[-1]
    counter = declaration.variable
    if any(
        node.kind == "call" or (node.kind == "name" and node.value is None and node.variable is not counter)
        for node in (*declaration.walk(), *step.walk())
    ):
        return False
    return not any(operand.unwrapped.variable is counter for _, operand in iterate_updates(body))


class InductionVariables:
    """The basic induction variables of each loop, and the definitions of the variables derived from them."""

    def __init__(self, updates: Iterable[tuple[Node, Node | None, Node | None]]) -> None:
        """`updates` has `(name, value, innermost_loop)` for each definition of an integer or a pointer."""
        self._counters: dict[Node, set[Variable]] = defaultdict(set)
        self._definitions: dict[Variable, list[Node]] = defaultdict(list)
        for name, value, loop in updates:
            if name.variable is None or value is None:
                continue
            source = value.children[1] if value.kind == "assign" else value
            if loop and (value.op != "=" or any(node.variable is name.variable for node in source.walk())):
                self._counters[loop].add(name.variable)
            else:
                self._definitions[name.variable].append(source)
        self._all_counters = set().union(*self._counters.values())

    def find_advancing_loops(self, address: Node, loops: Iterable[Node]) -> set[Node]:
        """Return those of `loops` in which each iteration gives `address` a new value."""
        inputs = self._find_address_inputs(address)
        return {loop for loop in loops if self._counters[loop] & inputs}

    def _find_address_inputs(self, address: Node) -> set[Variable]:
        variables: set[Variable] = set()
        pending = [address]
        while pending:
            node = pending.pop()
            if node.kind == "name" and node.variable and node.variable not in variables:
                variables.add(node.variable)
                pending += [] if node.variable in self._all_counters else self._definitions[node.variable]
            elif node.kind == "binary" and node.op in _MANY_TO_ONE:
                continue
            elif not (
                node.type.integer
                and (node.kind == "index" or (node.children and node.children[0].type.floating))
            ):
                pending += node.children
        return variables


class Increment(NamedTuple):
    """An update of the form `variable += sign * term`."""

    node: Node
    term: Node | None
    """None for `++` and `--`."""
    sign: int
    loops: tuple[Node, ...]
    """The inner loops that enclose `node`, within the analysed loop."""

    def get_delta(self, last_values: Mapping[Node, Interval]) -> Interval:
        """Return the range of `sign * term`. A `term` that is not in `last_values` is unreachable."""
        value = last_values.get(self.term, ZERO) if self.term else ONE
        return value if self.sign > 0 else intervals.negate(value)


class LoopSummary:
    """The parts of the loop `node`, and the updates of the variables that it modifies."""

    def __init__(self, node: Node, base_variables: Mapping[Node, Variable]) -> None:
        self.node, self._base_variables = node, base_variables
        self.initializer, self.condition, self.step, self.body = split_loop(node)
        self._updates: dict[Variable, list[Increment | None]] = defaultdict(list)
        for child in (self.condition, self.body, self.step):
            if child:
                self._collect_updates(child, (), is_counted=child is not self.condition)
        self.modified_variables = set(self._updates)
        self._accumulators = {
            variable: [update for update in updates if update]
            for variable, updates in self._updates.items()
            if all(updates) and variable.type.integer and get_type_range(variable.type) != BOOL
        }
        has_continue = any(descendant.kind == "continue" for descendant in self.body.walk())
        unconditional_statements = [
            *_flatten_sequence(self.step),
            *(() if has_continue else _flatten_sequence(self.body)),
        ]
        self._counters = [
            (variable, increments[0])
            for variable, increments in self._accumulators.items()
            if len(increments) == 1
            and increments[0].node in unconditional_statements
            and variable.type.lanes == 1
        ]

    def _collect_updates(self, node: Node, loops: tuple[Node, ...], is_counted: bool) -> None:
        if node.kind == "variable" and node.variable:
            self._updates[node.variable].append(None)
        elif is_write(node) and (variable := self._base_variables.get(node.children[0])):
            self._updates[variable].append(_match_increment(node, variable, loops) if is_counted else None)
        # A condition is evaluated trip_count + 1 times, so its updates are not counted.
        condition = split_loop(node).condition if node.kind in LOOPS else None
        for child in node.children:
            self._collect_updates(
                child, (*loops, node) if condition else loops, is_counted and child is not condition
            )

    def bound_trip_count(
        self, entry_state: RangeState, body_state: RangeState | None, last_values: Mapping[Node, Interval]
    ) -> int | None:
        """Return an upper bound on the trip count, or None if no counter bounds it.

        `entry_state` holds before the loop, and `body_state` at the start of every iteration. A counter is a
        scalar that is incremented exactly once in every iteration and cannot overflow.
        """
        if body_state is None:
            return 0
        bounds = []
        for counter, increment in self._counters:
            type_range, step = get_type_range(counter.type), increment.get_delta(last_values)
            start, body_range = entry_state.get(counter, type_range), body_state.get(counter, type_range)
            if step.low > 0 and body_range.high + step.high <= type_range.high:
                bounds.append((body_range.high - start.low) // step.low + 1)
            elif step.high < 0 and body_range.low + step.low >= type_range.low:
                bounds.append((start.high - body_range.low) // -step.high + 1)
        return max(min(bounds), 0) if bounds else None

    def bound_accumulators(
        self,
        entry_state: RangeState,
        trip_counts: Mapping[Node, int | None],
        last_values: Mapping[Node, Interval],
    ) -> RangeState:
        """Bound each accumulator by its entry value plus each increment times its execution count.

        `trip_counts` has this loop and its inner loops. An accumulator that may overflow is omitted.
        """
        totals = {}
        for variable, increments in self._accumulators.items():
            total = entry_state.get(variable)
            for increment in increments:
                counts = [trip_counts.get(loop, 0) for loop in (self.node, *increment.loops)]
                if total is None or None in counts:
                    break
                execution_count = Interval(0, prod(max(count or 0, 1) for count in counts))
                total = intervals.add(
                    total, intervals.multiply(increment.get_delta(last_values), execution_count)
                )
            else:
                if total and total.is_within(get_type_range(variable.type)):
                    totals[variable] = total
        return totals


def _flatten_sequence(node: Node | None) -> list[Node]:
    if node and (node.kind == "block" or node.op == ","):
        return [statement for child in node.children for statement in _flatten_sequence(child)]
    return [node] if node else []


def _match_increment(node: Node, variable: Variable, loops: tuple[Node, ...]) -> Increment | None:
    if strip_parentheses(node.children[0]).kind != "name":
        return None
    if node.op in INCREMENT_DELTAS:
        return Increment(node, None, INCREMENT_DELTAS[node.op], loops)
    operation = node.children[1].unwrapped if node.op == "=" else node
    expected_kind = "binary" if node.op == "=" else "assign"
    if operation.kind == expected_kind and operation.op in ("+", "-", "+=", "-="):
        left, term = operation.children
        if left.unwrapped.kind == "name" and left.unwrapped.variable is variable and term.type.integer:
            return Increment(node, term, 1 if "+" in operation.op else -1, loops)
    return None
