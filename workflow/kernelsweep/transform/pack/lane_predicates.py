"""Classifies branch conditions, and builds tests over all lanes of a thread."""

from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    Expr,
    If,
    IRVariable,
    WhileLoop,
    find_assigned_variables,
    walk_statements,
)
from kernelsweep.transform.pack.printer import (
    ATOM,
    UNARY,
    LaneMask,
    LanePrinter,
    SourceText,
    format_infix,
    parenthesize,
)
from kernelsweep.transform.pack.uniformity import ORDERING_OPERATORS
from kernelsweep.transform.pack.vectorize_expressions import COMPARISONS, strip_boolean_casts


class LanePredicates:
    def __init__(self, printer: LanePrinter, body: Block) -> None:
        self.printer, self.uniformity = printer, printer.uniformity
        self._data_dependent: set[IRVariable] = set()
        """The varying variables that depend on more than the work-item index."""
        self._find_data_dependent_variables(body)

    def may_check_bounds(self, condition: Expr, mask: LaneMask | None) -> bool:
        """Return whether `condition` or `mask` may be a bounds check. Comparisons of floats are not."""
        if mask and mask.may_check_bounds:
            return True
        condition = strip_boolean_casts(condition)
        if condition.op in ("unary", "binary") and condition.text in ("!", "&&", "||"):
            return any(self.may_check_bounds(arg, None) for arg in condition.args)
        floating = condition.text in COMPARISONS and condition.args[0].type.scalar_kind == "float"
        return not (floating or self.uniformity.is_uniform(condition))

    def build_all_lanes_test(self, condition: Expr, expected: bool) -> SourceText:
        """Return a test that passes only if `condition` equals `expected` in every lane."""
        condition = strip_boolean_casts(condition)
        if condition.op == "unary" and condition.text == "!":
            return self.build_all_lanes_test(condition.args[0], not expected)
        if (
            condition.op == "binary"
            and condition.text in ("&&", "||")
            and not self.uniformity.is_uniform(condition)
        ):
            operator = "&&" if (condition.text == "&&") == expected else "||"
            return format_infix(
                operator, *(self.build_all_lanes_test(arg, expected) for arg in condition.args)
            )
        tests = [
            self.printer.format_with_precedence(condition, str(lane))
            for lane in self._get_deciding_lanes(condition, expected)
        ]
        test, *others = (
            tests if expected else [("!" + parenthesize(lane_test, ATOM), UNARY) for lane_test in tests]
        )
        for other in others:
            test = format_infix("&&", test, other)
        return test

    def _get_deciding_lanes(self, condition: Expr, expected: bool) -> range | list[int]:
        if self.uniformity.is_uniform(condition):
            return [0]
        if condition.op == "binary" and condition.text in ORDERING_OPERATORS:
            sides = [(self.uniformity.get_lane_info(arg), arg.type) for arg in condition.args]
            strides = [info.stride for info, type in sides if self.uniformity.is_wrap_free(info, type)]
            if len(strides) == 2 and strides[0] is not None and strides[1] is not None:
                is_increasing = strides[0] > strides[1]
                return [
                    self.printer.width - 1 if (is_increasing == (condition.text[0] == "<")) == expected else 0
                ]
        return range(self.printer.width)

    def is_data_dependent(self, value: Expr) -> bool:
        if self.uniformity.get_lane_info(value).stride is not None:
            return False
        if value.type.scalar_kind not in ("int", "bool") or value.op in ("effect", "index", "member"):
            return True
        return value.variable in self._data_dependent or any(map(self.is_data_dependent, value.args))

    def _find_data_dependent_variables(self, body: Block) -> None:
        self._data_dependent |= self.uniformity.escaped
        for statement in walk_statements(body):
            if isinstance(statement, Declare) and statement.value and self.is_data_dependent(statement.value):
                self._data_dependent.add(statement.variable)
            elif (isinstance(statement, Assign) and self.is_data_dependent(statement.value)) or (
                isinstance(statement, If | WhileLoop) and self.is_data_dependent(statement.condition)
            ):
                self._data_dependent |= find_assigned_variables([statement])
