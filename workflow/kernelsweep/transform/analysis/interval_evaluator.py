"""Interval evaluation of expressions, and narrowing of variable ranges by branch conditions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce

from kernelsweep.transform.analysis import intervals
from kernelsweep.transform.analysis.builtin_ranges import DEFAULT_LAUNCH_BOUNDS, evaluate_builtin
from kernelsweep.transform.analysis.escape import IntegerAliasAnalysis, IntegerAliasClass, is_private_scalar
from kernelsweep.transform.analysis.intervals import (
    BOOL,
    NEGATED_COMPARISONS,
    ONE,
    SWAPPED_COMPARISONS,
    UNBOUNDED,
    ZERO,
    Interval,
    RangeState,
    get_type_range,
    make_singleton,
)
from kernelsweep.transform.analysis.syntax import (
    INCREMENT_DELTAS,
    get_call_arguments,
    is_read_only,
    is_write,
    strip_parentheses,
)
from kernelsweep.transform.ast import Function, Node, Variable


def join_states(first: RangeState | None, second: RangeState | None) -> RangeState | None:
    if first is None or second is None:
        return first if second is None else second
    return {
        variable: value if value is other else value.join(other)
        for variable, value in first.items()
        if (other := second.get(variable))
    }


class IntervalEvaluator(ABC):
    """Evaluates expressions on intervals. Each method updates its `state` argument in place."""

    def __init__(self, aliases: IntegerAliasAnalysis) -> None:
        self.aliases = aliases
        self.launch_bounds = DEFAULT_LAUNCH_BOUNDS[aliases.unit.language]
        self.is_recording = True
        """False while a loop invariant is being computed: memory writes and factors are not recorded."""
        self.last_values: dict[Node, Interval] = {}
        self.factor_ranges: dict[Node, tuple[Interval, Interval]] = {}
        """The ranges of the two operands of each reachable multiply."""
        self._purity_cache: dict[Node, bool] = {}
        self._handlers: dict[str, Callable[[Node, RangeState], Interval]] = {
            name.removeprefix("_evaluate_"): getattr(self, name)
            for name in dir(self)
            if name.startswith("_evaluate_")
        }

    @abstractmethod
    def load_memory(self, alias_class: IntegerAliasClass) -> Interval: ...
    @abstractmethod
    def store_memory(self, alias_class: IntegerAliasClass, value: Interval) -> None: ...
    @abstractmethod
    def call_function(self, function: Function, values: list[Interval]) -> Interval: ...
    @abstractmethod
    def evaluate_unordered(self, node: Node, state: RangeState) -> None: ...

    def evaluate(self, node: Node, state: RangeState) -> Interval:
        """Return the range of `node`, wrapped to its type, and apply its side effects to `state`."""
        type_range = get_type_range(node.type)
        if type_range is UNBOUNDED and self.can_skip(node):
            return UNBOUNDED
        result = self._handlers.get(node.kind, self._evaluate_other)(node, state)
        result = self.last_values[node] = UNBOUNDED if type_range is UNBOUNDED else result.wrap(type_range)
        return result

    def can_skip(self, node: Node) -> bool:
        """Return whether `node` need not be evaluated when its value is unused."""
        return not self.is_recording and self._is_pure(node)

    def read_variable(self, variable: Variable | None, state: RangeState) -> Interval:
        if variable is None or (alias_class := self.aliases[variable]).escape_reason:
            return UNBOUNDED
        return (
            state.get(variable, UNBOUNDED) if is_private_scalar(variable) else self.load_memory(alias_class)
        )

    def write_variable(self, variable: Variable | None, value: Interval, state: RangeState) -> None:
        if variable and not (alias_class := self.aliases[variable]).escape_reason:
            if is_private_scalar(variable):
                state[variable] = value
            elif self.is_recording:
                self.store_memory(alias_class, value)

    def _evaluate_other(self, node: Node, state: RangeState) -> Interval:
        for child in node.children:
            self.evaluate_unordered(child, state)
        return UNBOUNDED

    def _evaluate_literal(self, node: Node, state: RangeState) -> Interval:
        return make_singleton(node.value) if isinstance(node.value, int) else UNBOUNDED

    _evaluate_sizeof = _evaluate_literal

    def _evaluate_name(self, node: Node, state: RangeState) -> Interval:
        if not node.type.integer:
            return UNBOUNDED
        if node.value is not None and (node.variable is None or is_read_only(node.variable)):
            return self._evaluate_literal(node, state)
        return self.read_variable(self.aliases.base_variables.get(node), state)

    def _evaluate_paren(self, node: Node, state: RangeState) -> Interval:
        return self.evaluate(node.children[0], state)

    def _evaluate_cast(self, node: Node, state: RangeState) -> Interval:
        operand = node.children[0]
        value = self.evaluate(operand, state)
        if (
            operand.type.lanes not in (1, node.type.lanes)
            or "&" in self.aliases.unit.code[node.start : operand.start]
        ):
            return UNBOUNDED
        # OpenCL broadcasts `true` to a vector as -1.
        return Interval(-1, 1) if operand.type.scalar == "bool" and node.type.lanes > 1 else value

    _evaluate_convert = _evaluate_cast

    def _evaluate_vector(self, node: Node, state: RangeState) -> Interval:
        return reduce(Interval.join, [self.evaluate(child, state) for child in node.children] or [ZERO])

    def _evaluate_list(self, node: Node, state: RangeState) -> Interval:
        return self._evaluate_vector(node, state).join(ZERO)

    def _evaluate_index(self, node: Node, state: RangeState) -> Interval:
        if node.children and node.children[0].type.lanes == 1 and self.can_skip(node):
            return self.read_variable(self.aliases.base_variables.get(node), state)
        base, *_ = [self.evaluate(child, state) for child in node.children] or [UNBOUNDED]
        if not node.type.integer:
            return UNBOUNDED
        return (
            base
            if node.children and node.children[0].type.lanes > 1
            else self.read_variable(self.aliases.base_variables.get(node), state)
        )

    def _evaluate_member(self, node: Node, state: RangeState) -> Interval:
        base = node.children[0].unwrapped if node.children else None
        if base and base.kind == "name" and not base.variable and node.op in ("x", "y", "z"):
            return self.launch_bounds.get_query_range(
                base.builtin.launch_query, make_singleton("xyz".index(node.op))
            )
        return self._evaluate_index(node, state)

    def _evaluate_unary(self, node: Node, state: RangeState) -> Interval:
        if node.op in ("*", "&"):
            self.evaluate(node.children[0], state)
            return (
                self.read_variable(self.aliases.base_variables.get(node), state)
                if node.type.integer
                else UNBOUNDED
            )
        if node.op == "!":
            return self._compute_truth_value(node, state)
        value = self.evaluate(node.children[0], state)
        if node.op in INCREMENT_DELTAS:
            updated = self._assign_lvalue(
                node.children[0], intervals.add(value, make_singleton(INCREMENT_DELTAS[node.op])), state
            )
            return value if node.op.startswith("post") else updated
        return {"-": intervals.negate(value), "~": intervals.invert(value), "+": value}.get(
            node.op, UNBOUNDED
        )

    def _evaluate_binary(self, node: Node, state: RangeState) -> Interval:
        if node.op in NEGATED_COMPARISONS or node.op in ("&&", "||"):
            return self._compute_truth_value(node, state)
        left, right = (self.evaluate(child, state) for child in node.children)
        if node.op == ",":
            return right
        if not (node.type.integer and node.children[0].type.integer):
            return UNBOUNDED
        return self._apply_operator(node, node.op, left, right, get_type_range(node.type))

    def _apply_operator(
        self, node: Node, operator_symbol: str, left: Interval, right: Interval, type_range: Interval
    ) -> Interval:
        if operator_symbol == "*" and self.is_recording:
            previous = self.factor_ranges.get(node, (left, right))
            self.factor_ranges[node] = (previous[0].join(left), previous[1].join(right))
        return (
            intervals.apply_operator(operator_symbol, left, right, type_range)
            if operator_symbol not in (".*", "->*")
            else UNBOUNDED
        )

    def _evaluate_assign(self, node: Node, state: RangeState) -> Interval:
        target, source = node.children
        value = self.evaluate(source, state)
        if node.op == "=" and strip_parentheses(target).kind == "name":
            return self._assign_lvalue(target, value, state)
        previous = self.evaluate(target, state)
        if node.op != "=" and target.type.integer and source.type.integer:
            # The right side has been converted to the common type already, except for a shift.
            type_range = get_type_range(target.type)
            promoted = (
                type_range
                if type_range.bit_width >= 32 or target.type.lanes > 1
                else intervals.make_signed_range(32)
            )
            common = (
                promoted
                if node.op in ("<<=", ">>=")
                else max(promoted, get_type_range(source.type), key=lambda candidate: candidate.high)
            )
            value = self._apply_operator(node, node.op[:-1], previous.wrap(common), value, common)
        return self._assign_lvalue(target, value, state)

    def _assign_lvalue(self, target: Node, value: Interval, state: RangeState) -> Interval:
        if not target.type.integer:
            return UNBOUNDED
        variable, value = self.aliases.base_variables.get(target), value.wrap(get_type_range(target.type))
        is_partial_write = (
            variable and is_private_scalar(variable) and strip_parentheses(target).kind != "name"
        )
        self.write_variable(
            variable,
            value.join(self.read_variable(variable, state).wrap(get_type_range(target.type)))
            if is_partial_write
            else value,
            state,
        )
        return value

    def _evaluate_ternary(self, node: Node, state: RangeState) -> Interval:
        condition, *arms = node.children
        if condition.type.lanes > 1:
            self.evaluate(condition, state)
            return self.evaluate(arms[0], state).join(self.evaluate(arms[1], state))
        states = self.split_on_condition(condition, dict(state))
        values = [
            self.evaluate(arm, arm_state)
            for arm, arm_state in zip(arms, states, strict=True)
            if arm_state is not None
        ]
        self._merge_states(state, *states)
        return reduce(Interval.join, values or [UNBOUNDED])

    def _evaluate_call(self, node: Node, state: RangeState) -> Interval:
        values = {child: self.evaluate(child, state) for child in node.children}
        argument_ranges = [values[child] for child in get_call_arguments(node)]
        if node.function:
            return self.call_function(node.function, argument_ranges)
        if not node.type.integer or (
            argument_ranges and not all(child.type.integer for child in node.children)
        ):
            return self.read_variable(self.aliases.base_variables.get(node), state)
        if node.builtin.launch_query and len(argument_ranges) == 1:
            return self.launch_bounds.get_query_range(node.builtin.launch_query, argument_ranges[0])
        return evaluate_builtin(
            node.builtin,
            argument_ranges,
            [get_type_range(child.type) for child in node.children],
            get_type_range(node.type),
        )

    def _compute_truth_value(self, node: Node, state: RangeState) -> Interval:
        if node.type.lanes > 1:
            self._evaluate_other(node, state)
            return Interval(-1, 0)
        true_state, false_state = self.split_on_condition(node, dict(state))
        self._merge_states(state, true_state, false_state)
        return ZERO if true_state is None else ONE if false_state is None else BOOL

    @staticmethod
    def _merge_states(
        state: RangeState, true_state: RangeState | None, false_state: RangeState | None
    ) -> None:
        merged = join_states(true_state, false_state) or {}
        state.clear()
        state.update(merged)

    def split_on_condition(
        self, condition: Node, state: RangeState | None
    ) -> tuple[RangeState | None, RangeState | None]:
        """Return the states in which `condition` is true and false. `state` may be reused for either."""
        if state is None or condition.kind == "empty":
            return state, None
        kind, operator_symbol, operands = condition.kind, condition.op, condition.children
        if kind == "paren" or (kind == "convert" and condition.type.scalar == "bool"):
            return self.split_on_condition(operands[0], state)
        if kind == "unary" and operator_symbol == "!":
            return self.split_on_condition(operands[0], state)[::-1]
        if kind == "binary" and operator_symbol in ("&&", "||"):
            order = 1 if operator_symbol == "&&" else -1
            undecided, decided = self.split_on_condition(operands[0], state)[::order]
            undecided, right_decided = self.split_on_condition(operands[1], undecided)[::order]
            true_state, false_state = (undecided, join_states(decided, right_decided))[::order]
            return true_state, false_state
        if not (kind == "binary" and operator_symbol in NEGATED_COMPARISONS):
            operator_symbol, operands = "!=", [condition]
        values = [*(self.evaluate(operand, state) for operand in operands), ZERO][:2]
        if not all(operand.type.integer for operand in operands) or not self._is_pure(condition):
            return state, dict(state)
        sides = list(zip(operands, values, reversed(values), (False, True), strict=False))

        def assume_comparison(comparison: str, state: RangeState) -> RangeState | None:
            for operand, value, other, is_swapped in sides:
                constraint = intervals.constrain_interval(
                    value, SWAPPED_COMPARISONS[comparison] if is_swapped else comparison, other
                )
                if constraint is None or not self._narrow_operands(operand, constraint, state):
                    return None
            return state

        return assume_comparison(operator_symbol, dict(state)), assume_comparison(
            NEGATED_COMPARISONS[operator_symbol], state
        )

    def _is_pure(self, node: Node) -> bool:
        """Return whether `node` neither declares a variable, writes a private scalar nor returns."""
        if node not in self._purity_cache:
            target = self.aliases.base_variables.get(node.children[0]) if is_write(node) else None
            has_effect = node.kind in ("variable", "return") or (target and is_private_scalar(target))
            self._purity_cache[node] = not has_effect and all(map(self._is_pure, node.children))
        return self._purity_cache[node]

    def _narrow_operands(self, node: Node, constraint: Interval, state: RangeState) -> bool:
        """Narrow the variables of the last evaluated `node` to `constraint`; return False if infeasible."""
        if constraint == self.last_values[node] or not all(child.type.integer for child in node.children):
            return True
        type_range = get_type_range(node.type)
        if node.kind == "name":
            variable = node.variable
            if variable and is_private_scalar(variable) and not self.aliases[variable].escape_reason:
                if (narrowed := state.get(variable, type_range).meet(constraint)) is None:
                    return False
                state[variable] = narrowed
        elif node.kind in ("paren", "convert", "cast"):
            operand = node.children[0]
            # The second case is the test `(uint)x < n`, which rules out a negative x.
            is_same_width = type_range.bit_width == get_type_range(
                operand.type
            ).bit_width and constraint.is_within(get_type_range(operand.type))
            if self.last_values[operand].is_within(type_range) or is_same_width:
                return self._narrow_operands(operand, constraint, state)
        elif node.kind == "binary" and node.op in ("+", "-"):
            first, second = node.children
            term = self.last_values[second] if node.op == "+" else intervals.negate(self.last_values[second])
            if intervals.add(self.last_values[first], term).is_within(type_range):
                return self._narrow_operands(first, intervals.subtract(constraint, term), state)
        return True
