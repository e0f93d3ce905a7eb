"""Abstract interpretation of a whole program on integer intervals.

Private scalars are analysed flow-sensitively. Memory is flow-insensitive: an alias class has one range, which
is valid for any order of work-items and launches and for any number of repetitions.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelsweep.transform.analysis.builtin_ranges import DEFAULT_LAUNCH_BOUNDS, LaunchBounds
from kernelsweep.transform.analysis.escape import IntegerAliasAnalysis, IntegerAliasClass, is_private_scalar
from kernelsweep.transform.analysis.induction import LoopSummary
from kernelsweep.transform.analysis.interval_evaluator import IntervalEvaluator, join_states
from kernelsweep.transform.analysis.intervals import (
    UNBOUNDED,
    ZERO,
    Interval,
    RangeState,
    get_type_range,
    make_signed_range,
    make_unsigned_range,
)
from kernelsweep.transform.analysis.syntax import iterate_switch_items
from kernelsweep.transform.ast import LOOPS, Function, Node, Variable

# These limits prevent exponential cost. Beyond them the analysis is still sound, but less precise.
_MAX_LOOP_DEPTH = 6
_MAX_CONTEXTS = 200
_WIDENING_DELAY = 3
_WIDENING_THRESHOLDS = (
    make_unsigned_range(8),
    make_unsigned_range(15),
    make_signed_range(16),
    make_unsigned_range(16),
    make_unsigned_range(23),
    make_signed_range(24),
    make_unsigned_range(24),
    UNBOUNDED,
)
_STATEMENTS = {"block", "declare", "variable", "if", "switch", "return", "break", "continue", *LOOPS}


class EntryPoint(NamedTuple):
    """A function at which the analysis starts: a launched kernel, or a function with unknown callers."""

    function: Function
    argument_ranges: list[Interval]
    """In parameter order. A parameter with no entry is unbounded."""
    launch_bounds: LaunchBounds


@dataclass
class _JumpStates:
    """The joined states of the `break`, `continue` and `return` statements of the innermost target."""

    break_state: RangeState | None = None
    continue_state: RangeState | None = None
    return_range: Interval | None = None


class _IterationStates(NamedTuple):
    """The states of one loop iteration. `exit_state` is that in which the condition is false."""

    body_state: RangeState | None
    back_edge_state: RangeState | None
    exit_state: RangeState | None
    break_state: RangeState | None
    return_range: Interval | None


class RangeAnalysis(IntervalEvaluator):
    """Iterates over `entry_points` until the memory ranges, from `initial_ranges`, reach a fixed point."""

    def __init__(
        self,
        aliases: IntegerAliasAnalysis,
        entry_points: Sequence[EntryPoint],
        initial_ranges: Mapping[IntegerAliasClass, Interval],
    ) -> None:
        super().__init__(aliases)
        self.memory_ranges = dict(initial_ranges)
        self._growth_counts: Counter[IntegerAliasClass] = Counter()
        self._loops: dict[Node, LoopSummary] = {}
        self._trip_counts: dict[Node, int | None] = {}
        self._open_functions = dict.fromkeys(aliases.call_graph.open_functions)
        self._jump_states, self._loop_depth = _JumpStates(), 0
        self._active_functions: set[Function] = set()
        self._loaded_classes: set[IntegerAliasClass] = set()
        for variable in aliases.unit.variables:
            if variable.kind == "global":
                self._declare_variable(variable, {})
        self._has_converged = False
        while not self._has_converged:
            self._has_converged, self._loaded_classes, self.factor_ranges = True, set(), {}
            for entry_point in entry_points:
                self._analyze_entry_point(entry_point)
            for function in list(self._open_functions):
                self._analyze_entry_point(
                    EntryPoint(function, [], DEFAULT_LAUNCH_BOUNDS[aliases.unit.language])
                )

    def _analyze_entry_point(self, entry_point: EntryPoint) -> None:
        self.launch_bounds = entry_point.launch_bounds
        self._call_results: dict[tuple[Function, bool, tuple[Interval, ...]], Interval] = {}
        self._context_counts: Counter[Function] = Counter()
        self.call_function(entry_point.function, entry_point.argument_ranges)

    def load_memory(self, alias_class: IntegerAliasClass) -> Interval:
        """Reading uninitialised memory is undefined behaviour, so its range defaults to zero."""
        self._loaded_classes.add(alias_class)
        return self.memory_ranges.get(alias_class, ZERO)

    def store_memory(self, alias_class: IntegerAliasClass, value: Interval) -> None:
        """Join `value` into the range of `alias_class`. Growth after a load forces another pass."""
        previous = self.memory_ranges.get(alias_class, ZERO)
        if value.is_within(previous):
            return
        value = value.join(previous)
        if alias_class in self._loaded_classes:
            self._has_converged = False
            self._loaded_classes.remove(alias_class)
            self._growth_counts[alias_class] += 1
            if self._growth_counts[alias_class] > _WIDENING_DELAY:
                value = next(threshold for threshold in _WIDENING_THRESHOLDS if value.is_within(threshold))
        self.memory_ranges[alias_class] = value.wrap(get_type_range(alias_class.members[0].type.base))

    def call_function(self, function: Function, values: list[Interval]) -> Interval:
        """Return the range of the result for the argument ranges `values`, memoised by context.

        A recursive function is analysed again as an entry point with unbounded arguments.
        """
        if function not in self.aliases.call_graph.nodes:
            return UNBOUNDED
        if function in self._active_functions:
            self._has_converged &= function in self._open_functions
            self._open_functions[function] = None
            return UNBOUNDED
        key = (function, self.is_recording, tuple(values))
        if key not in self._call_results and self._context_counts[function] >= _MAX_CONTEXTS:
            key = (function, self.is_recording, ())
        if key not in self._call_results:
            self._context_counts[function] += 1
            self._call_results[key] = self._execute_function(function, key[2])
        return self._call_results[key]

    def _execute_function(self, function: Function, values: tuple[Interval, ...]) -> Interval:
        state: RangeState = {}
        for parameter, value in zip(function.parameters, values, strict=False):
            if is_private_scalar(parameter):
                self.write_variable(parameter, value.wrap(get_type_range(parameter.type)), state)
        enclosing, self._jump_states = self._jump_states, _JumpStates()
        self._active_functions.add(function)
        if function in self.aliases.call_graph.unstructured_functions:
            self.evaluate_unordered(function.body, state)
        else:
            self.execute_statement(function.body, state)
        self._active_functions.remove(function)
        result, self._jump_states = self._jump_states.return_range, enclosing
        # A reference may be read after its value has changed, and a method may be overridden.
        return result if result and function.result.type.integer and not function.record else UNBOUNDED

    def evaluate_unordered(self, node: Node, state: RangeState) -> None:
        """Evaluate `node` ignoring control flow. Sound because the variables that it writes have escaped."""
        if node.kind in ("variable", "return"):
            self.execute_statement(node, state)
        else:
            self.evaluate(node, state)

    def execute_statement(self, node: Node, state: RangeState | None) -> RangeState | None:
        """Return the state after the statement `node`, or None if its end is unreachable."""
        if state is None:
            return None
        if node.kind not in _STATEMENTS:
            if not self.can_skip(node):
                self.evaluate(node, state)
        elif node.kind in ("block", "declare"):
            for child in node.children:
                state = self.execute_statement(child, state)
        elif node.kind == "variable" and node.variable:
            self._declare_variable(node.variable, state)
        elif node.kind == "if":
            condition, then_branch, *else_branch = node.children
            true_state, false_state = self.split_on_condition(condition, state)
            return join_states(
                self.execute_statement(then_branch, true_state),
                self.execute_statement(else_branch[0], false_state) if else_branch else false_state,
            )
        elif node.kind == "switch":
            return self._execute_switch(node, state)
        elif node.kind in LOOPS:
            return self._execute_loop(node, state)
        else:
            self._execute_jump(node, state)
            return None
        return state

    def _declare_variable(self, variable: Variable, state: RangeState) -> None:
        state.pop(variable, None)
        if not variable.init:
            return
        if variable.type.kind == "array":
            value = self._evaluate_initializer(variable.init, state)
        else:
            value = self.evaluate(variable.init, state)
        if variable.type.base.integer and variable.type.kind in ("number", "array"):
            self.write_variable(variable, value.wrap(get_type_range(variable.type.base)), state)

    def _evaluate_initializer(self, node: Node, state: RangeState) -> Interval:
        if node.kind != "list":
            return self.evaluate(node, state)
        hull = ZERO
        for child in node.children:
            hull = hull.join(self._evaluate_initializer(child, state))
        return hull

    def _execute_jump(self, node: Node, state: RangeState) -> None:
        jump_states = self._jump_states
        if node.kind == "break":
            jump_states.break_state = join_states(jump_states.break_state, state)
        elif node.kind == "continue":
            jump_states.continue_state = join_states(jump_states.continue_state, state)
        elif node.children:
            value = self.evaluate(node.children[0], state)
            jump_states.return_range = value.join(jump_states.return_range or value)

    def _execute_switch(self, node: Node, entry_state: RangeState) -> RangeState | None:
        self.evaluate(node.children[0], entry_state)
        enclosing, self._jump_states.break_state = self._jump_states.break_state, None
        state: RangeState | None = None
        no_match_state: RangeState | None = entry_state
        for item in iterate_switch_items(node):
            if item.kind in ("case", "default"):
                state = join_states(state, dict(entry_state))
                no_match_state = None if item.kind == "default" else no_match_state
            else:
                state = self.execute_statement(item, state)
        state, self._jump_states.break_state = (
            join_states(join_states(state, no_match_state), self._jump_states.break_state),
            enclosing,
        )
        return state

    def _execute_loop(self, node: Node, state: RangeState) -> RangeState | None:
        loop = self._loops.get(node) or self._loops.setdefault(
            node, LoopSummary(node, self.aliases.base_variables)
        )
        entry_state = self.execute_statement(loop.initializer, state) if loop.initializer else state
        if entry_state is None:
            return None
        self._loop_depth += 1
        was_recording, self.is_recording = self.is_recording, False
        if self._loop_depth > _MAX_LOOP_DEPTH:
            head_state, iteration = (
                {key: value for key, value in entry_state.items() if key not in loop.modified_variables},
                None,
            )
            self._trip_counts[node] = None
        else:
            head_state, iteration = self._find_loop_invariant(
                loop, entry_state, narrowing_steps=1 + was_recording
            )
        self.is_recording = was_recording
        if was_recording or iteration is None:
            iteration = self._execute_iteration(loop, head_state)
        elif node.kind != "do":
            iteration = iteration._replace(exit_state=self.split_on_condition(loop.condition, head_state)[1])
        self._loop_depth -= 1
        self._jump_states.return_range = iteration.return_range
        return join_states(iteration.exit_state, iteration.break_state)

    def _find_loop_invariant(
        self, loop: LoopSummary, entry_state: RangeState, narrowing_steps: int
    ) -> tuple[RangeState, _IterationStates]:
        """Return the state at the loop head: widen to a fixed point, then narrow `narrowing_steps` times."""
        head_state = entry_state
        while (
            joined_state := join_states(
                head_state, (iteration := self._execute_iteration(loop, head_state)).back_edge_state
            )
            or {}
        ) != head_state:
            head_state = {
                variable: _widen_interval(head_state[variable], value, variable)
                for variable, value in joined_state.items()
            }
        for remaining in reversed(range(narrowing_steps)):
            self._trip_counts[loop.node] = loop.bound_trip_count(
                entry_state, iteration.body_state, self.last_values
            )
            previous, head_state = head_state, dict(join_states(entry_state, iteration.back_edge_state) or {})
            for variable, bound in (
                *previous.items(),
                *loop.bound_accumulators(entry_state, self._trip_counts, self.last_values).items(),
            ):
                head_state[variable] = bound.meet(head_state.get(variable, bound)) or bound
            if remaining and head_state != previous:
                iteration = self._execute_iteration(loop, head_state)
        return head_state, iteration

    def _execute_iteration(self, loop: LoopSummary, head_state: RangeState) -> _IterationStates:
        enclosing, self._jump_states = (
            self._jump_states,
            _JumpStates(return_range=self._jump_states.return_range),
        )
        state: RangeState | None = dict(head_state)
        if loop.node.kind != "do":
            state, exit_state = self.split_on_condition(loop.condition, state)
        body_state = None if state is None else dict(state)
        state = join_states(self.execute_statement(loop.body, state), self._jump_states.continue_state)
        if loop.node.kind == "do":
            state, exit_state = self.split_on_condition(loop.condition, state)
        elif loop.step:
            state = self.execute_statement(loop.step, state)
        jump_states, self._jump_states = self._jump_states, enclosing
        return _IterationStates(
            body_state, state, exit_state, jump_states.break_state, jump_states.return_range
        )


def _widen_interval(previous: Interval, current: Interval, variable: Variable) -> Interval:
    type_range = get_type_range(variable.type)
    return Interval(
        type_range.low if current.low < previous.low else previous.low,
        type_range.high if current.high > previous.high else previous.high,
    )
