"""Specializes a kernel for the packs in the interior of a row.

There, clamping and wrapping do not change an index, so its gathers become wide loads.
"""

from dataclasses import replace

from kernelsweep.transform.ir.nodes import (
    BOOL,
    Assign,
    Block,
    Declare,
    Expr,
    If,
    IRVariable,
    WhileLoop,
    find_assigned_variables,
    make_binary,
    make_integer,
    make_negation,
    rewrite_expressions,
    walk_expressions,
    walk_statements,
)
from kernelsweep.transform.pack.uniformity import ORDERING_OPERATORS, UniformityAnalysis
from kernelsweep.transform.pack.vectorize_expressions import COMPARISONS, strip_boolean_casts

# A constant limit up to this is treated as a row's lower bound, and any other limit as its upper bound.
MAX_LOWER_BOUND = 16


class InteriorSpecializer:
    """Rewrites `body` in place. The result is valid for threads in which all lanes satisfy `conditions`."""

    def __init__(self, body: Block, uniformity: UniformityAnalysis, item: IRVariable) -> None:
        self.uniformity, self.item = uniformity, item
        self.conditions: list[Expr] = []
        self.definitions: dict[IRVariable, Expr] = {}
        """Each variable's value in terms of the parameters and the work-item index."""
        self._specialize_block(body)

    def _specialize_block(self, block: Block) -> None:
        stack, block[:] = block[::-1], []
        while stack:
            statement = stack.pop()
            if (
                isinstance(statement, If)
                and _assigns_only_integers(statement)
                and (taken := self._assume_condition(statement.condition)) is not None
            ):
                stack += reversed(statement.then_block if taken else statement.else_block)
                continue
            block.append(statement)
            if isinstance(statement, If):
                statement.condition = statement.condition.rewrite_nodes(self._simplify_index)
                self._specialize_nested_blocks(statement.then_block, statement.else_block)
            elif isinstance(statement, WhileLoop):
                self._kill_definitions([statement])
                self._specialize_nested_blocks(statement.body, statement.step)
            else:
                rewrite_expressions([statement], self._simplify_index)
                self._record_definition(statement)

    def _specialize_nested_blocks(self, *blocks: Block) -> None:
        before = self.definitions
        for block in blocks:
            self.definitions = dict(before)
            self._specialize_block(block)
        self.definitions = before
        for block in blocks:
            self._kill_definitions(block)

    def _kill_definitions(self, block: Block) -> None:
        for variable in find_assigned_variables(block):
            self.definitions.pop(variable, None)

    def _record_definition(self, statement: object) -> None:
        if isinstance(statement, Declare | Assign) and statement.value:
            variable = statement.variable if isinstance(statement, Declare) else statement.target.variable
            value = self._substitute_definitions(statement.value)
            if variable and variable.kind == "private" and variable not in self.uniformity.escaped:
                self.definitions.pop(variable, None)
                if value and variable.type.scalar_kind == "int":
                    self.definitions[variable] = _make_conversion_explicit(value)

    def _substitute_definitions(self, value: Expr) -> Expr | None:
        value = value.rewrite_nodes(
            lambda node: self.definitions.get(node.variable) if node.variable else None
        )
        is_entry_value = all(
            variable.kind == "parameter" or variable is self.item for variable in value.variables
        )
        return (
            value
            if is_entry_value and not value.may_have_side_effects and len(list(value.walk())) < 100
            else None
        )

    def _assume_condition(self, condition: Expr) -> bool | None:
        """Return the value of `condition` in a row's interior, recording it in `conditions`, or None."""
        test = self._substitute_definitions(condition)
        if test is None or (prediction := self._predict_condition(test)) is None:
            return None
        self.conditions.append(test if prediction else make_negation(test))
        return prediction

    def _predict_condition(self, test: Expr) -> bool | None:
        test = strip_boolean_casts(test)
        if test.op == "binary" and test.text in ("&&", "||"):
            sides = [self._predict_condition(arg) for arg in test.args]
            return None if None in sides else (all if test.text == "&&" else any)(sides)
        if test.op != "binary" or test.text not in COMPARISONS:
            return None
        left, right = map(self.uniformity.get_lane_info, test.args)
        if {left.stride, right.stride} != {0, 1}:
            return None
        if test.text not in ORDERING_OPERATORS:
            return test.text == "!="
        limit = right if left.stride else left
        is_lower_bound = limit.number is not None and limit.number <= MAX_LOWER_BOUND
        return (is_lower_bound == bool(left.stride)) == (test.text[0] == ">")

    def _simplify_index(self, value: Expr) -> Expr | None:
        if value.type.scalar_kind != "int" or not value.args:
            return None
        value = value.replace_args(arg.rewrite_nodes(self._simplify_index) for arg in value.args)
        if value.op == "select" and (taken := self._assume_condition(value.args[0])) is not None:
            return _make_conversion_explicit(value.args[1 if taken else 2])
        if value.op == "binary" and value.text == "%":
            return self._remove_wraparound(value)
        if value.op == "call" and all(arg.type.unqualified == value.type for arg in value.args):
            steps = {"min": ["<"], "max": [">"], "clamp": [">", "<"]}.get(value.builtin.operation, [])
            result = value.args[0]
            for operator, limit in zip(steps, value.args[1:], strict=False):
                if (
                    first := self._assume_condition(make_binary(f"{operator}=", result, limit, BOOL))
                ) is None:
                    return value
                result = result if first else limit
            return _make_conversion_explicit(result) if steps else value
        return value

    def _remove_wraparound(self, value: Expr) -> Expr:
        """Remove the modulo from `(x + 1) % n` or `(x - 1 + n) % n`, recording the required bounds."""
        index, length = value.args
        start, limit = self._substitute_definitions(index), self._substitute_definitions(length)
        if not (
            start
            and limit
            and self.uniformity.get_lane_info(start).stride == 1
            and self.uniformity.is_uniform(limit)
        ):
            return value
        if limit in start.walk():
            index, start = make_binary("-", index, length), make_binary("-", start, limit)
        if not self.uniformity.get_lane_info(start).residue:
            return value
        self.conditions += [
            make_binary(">=", start, make_integer(0, start.type), BOOL),
            make_binary("<", start, limit, BOOL),
        ]
        return _make_conversion_explicit(index)


def _make_conversion_explicit(value: Expr) -> Expr:
    """Return `value` with any implicit conversion made explicit, so that it can be moved."""
    if value.constant is not None:
        return make_integer(value.constant, value.type)
    return replace(value, text="explicit") if value.op == "cast" else value


def may_clamp(body: Block) -> bool:
    """Return whether `body` has any construct that `InteriorSpecializer` could remove."""
    integer_nodes = (node for node in walk_expressions(body) if node.type.scalar_kind == "int")
    return any(node.op in ("call", "select") or node.text == "%" for node in integer_nodes) or any(
        isinstance(statement, If) and _assigns_only_integers(statement) for statement in walk_statements(body)
    )


def _assigns_only_integers(branch: If) -> bool:
    return all(
        isinstance(statement, If)
        or (
            isinstance(statement, Assign)
            and statement.target.variable
            and statement.target.type.scalar_kind == "int"
        )
        for statement in walk_statements([branch])
    )
