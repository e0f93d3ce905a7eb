"""NumPy expressions, for references and `expr` contents: float64, exact integers, and bounded memory."""

import ast
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from kernelsweep.core.errors import suggest_name
from kernelsweep.study import expressions
from kernelsweep.study.array_functions import (
    FUNCTIONS,
    ArrayFunction,
    count_elements,
    estimate_broadcast_size,
)
from kernelsweep.study.integer_overflow import normalize_integers, widen_operands
from kernelsweep.study.limits import MIN_EXPRESSION_NUMBERS

_SYNTAX = (
    *(ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Tuple, ast.List, ast.Dict, ast.Subscript, ast.Slice, ast.Attribute),
)
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.MatMult: "matmul",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Invert: "invert",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Not: "logical_not",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_KEYWORDS = ("axis", "keepdims", "mode", "constant_values", "weights", "minlength", "k", "ord", "endpoint")


def resolve_names(text: str, known_names: Collection[str], functions: Collection[str] = ()) -> dict[str, str]:
    """Validate `text`, and map each name as written to its entry in `known_names`."""
    return expressions.resolve_names(text, known_names, {*FUNCTIONS, *functions}, _SYNTAX)


def evaluate_expression(
    text: str,
    names: Mapping[str, Any],
    largest_buffer_size: int,
    functions: Mapping[str, ArrayFunction] | None = None,
) -> Any:
    """Evaluate `text` with the variables `names`. Raises one of `expressions.EVALUATION_ERRORS`.

    The memory limit grows with `largest_buffer_size`, the number count of the kernel's largest buffer.
    """
    limit = max(MIN_EXPRESSION_NUMBERS, 8 * largest_buffer_size)
    evaluator = _ArrayEvaluator(names, {**FUNCTIONS, **(functions or {})}, limit)
    with np.errstate(all="ignore"):
        try:
            return evaluator.eval(text, expressions.parse_expression(text))
        except AttributeError as error:  # NumPy raises this for a function that rejects Python integers.
            raise TypeError(str(error)) from None


class _ArrayEvaluator(SimpleEval):
    def __init__(self, names: Mapping[str, Any], functions: Mapping[str, ArrayFunction], limit: int) -> None:
        super().__init__(operators={}, functions={}, names={**expressions.CONSTANTS, **names})
        self.function_table, self.limit, self.live_count = functions, limit, 0
        self.nodes |= {
            ast.Tuple: self.evaluate_sequence,
            ast.List: self.evaluate_sequence,
            ast.Dict: lambda node: dict(
                zip(self.evaluate_all(node.keys), self.evaluate_all(node.values), strict=True)
            ),
            ast.UnaryOp: lambda node: self.apply_operator(node.op, self._eval(node.operand)),
            ast.BinOp: self.evaluate_binary,
            ast.BoolOp: lambda node: self.fold_operator(node.op, self.evaluate_all(node.values)),
            ast.Compare: self.evaluate_comparison,
            ast.IfExp: lambda node: self.apply_function(
                "where", self.evaluate_all([node.test, node.body, node.orelse])
            ),
            ast.Call: self.evaluate_call,
            ast.Attribute: self.evaluate_attribute,
            ast.Subscript: self.evaluate_subscript,
        }

    def _eval(self, node: ast.AST) -> Any:
        # A node's operands are freed once it is evaluated, so only its result counts towards `live_count`.
        previous_count = self.live_count
        result = self.nodes[type(node)](node)
        self.live_count = previous_count + (0 if isinstance(node, ast.Name) else count_elements(result))
        return result

    def reserve_elements(self, element_count: float) -> None:
        if not self.live_count + element_count <= self.limit:
            raise ValueError(
                f"it needs {self.live_count + element_count:.3g} numbers at once; "
                f"the limit is {self.limit:,}; use a Python function that works in chunks"
            )

    def evaluate_all(self, nodes: list[Any]) -> tuple[Any, ...]:
        return tuple(self._eval(node) for node in nodes)

    def evaluate_sequence(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        items = self.evaluate_all(node.elts)
        self.reserve_elements(count_elements(items))
        if any(isinstance(item, str) for item in items):
            _reject_string()
        return items

    def evaluate_binary(self, node: ast.BinOp) -> Any:
        left, right = self._eval(node.left), self._eval(node.right)
        if isinstance(node.op, ast.BitXor):
            literal = isinstance(node.left, ast.Constant) and isinstance(node.right, ast.Constant)
            if literal or np.asarray(left).dtype.kind == "f":
                expressions.reject_caret(ast.unparse(node.left), ast.unparse(node.right))
        return self.apply_operator(node.op, left, right)

    def apply_operator(self, operator_node: ast.AST, *operands: Any) -> Any:
        if type(operator_node) not in _OPERATORS:
            raise TypeError("`in` and `is` do not work on arrays")
        return self.apply_function(_OPERATORS[type(operator_node)], operands)

    def fold_operator(self, operator_node: ast.AST, operands: tuple[Any, ...]) -> Any:
        first, *rest = operands
        return (
            self.apply_operator(operator_node, first, self.fold_operator(operator_node, tuple(rest)))
            if rest
            else first
        )

    def evaluate_comparison(self, node: ast.Compare) -> Any:
        values = self.evaluate_all([node.left, *node.comparators])
        self.reserve_elements(len(node.ops) * estimate_broadcast_size(*values))
        return self.fold_operator(ast.And(), tuple(map(self.apply_operator, node.ops, values, values[1:])))

    def evaluate_call(self, node: Any) -> Any:
        is_method = isinstance(node.func, ast.Attribute)
        operands = self.evaluate_all([node.func.value, *node.args] if is_method else node.args)
        options = {keyword.arg: self._eval(keyword.value) for keyword in node.keywords}
        for name in options.keys() - _KEYWORDS:
            raise TypeError(f"unknown keyword '{name}'; {suggest_name(str(name), _KEYWORDS)}")
        name = (node.func.attr if is_method else node.func.id).lower()
        if name in ("min", "max") and len(operands) > 1 and not is_method:
            raise TypeError(f"write {name}imum(a, b) for two values, or {name}(a, axis=0) along an axis")
        return self.apply_function(name, operands, **options)

    def apply_function(self, name: str, operands: tuple[Any, ...], **options: Any) -> Any:
        call, estimate_size = self.function_table[name]
        if isinstance(call, np.ufunc) and len(operands) != call.nin:  # An extra one would be `out`.
            raise TypeError(f"{name} takes {call.nin} operand{'s' * (call.nin > 1)}")
        if len(operands) > 3 and name not in ("einsum", "reshape", "transpose"):  # Such as `out` or `shape`.
            raise TypeError(f"{name} takes at most 3 operands")
        if any(isinstance(operand, str) for operand in operands) and name not in (
            "einsum",
            "pad",
            "convolve",
        ):
            call = {"equal": operator.eq, "not_equal": operator.ne}.get(name) or _reject_string
        element_count = estimate_size(*operands, **options)
        self.reserve_elements(element_count)
        operands = widen_operands(call, operands, lambda words: self.reserve_elements(element_count * words))
        return normalize_integers(call(*operands, **options))

    def evaluate_attribute(self, node: ast.Attribute) -> Any:
        value, name = np.asarray(self._eval(node.value)), node.attr
        if members := value.dtype.names:
            if not (member := expressions.resolve_name(name, members)):
                raise ValueError(f"no member '{name}'; {suggest_name(name, members)}")
            return normalize_integers(value[member])
        if name in ("x", "y", "z", "w"):
            return value[..., "xyzw".index(name)]
        if name not in ("T", "size", "shape", "real", "imag"):
            raise ValueError(f"no attribute '{name}'; choose from T, size, shape, real, imag, x, y, z, w")
        return getattr(value, name)

    def evaluate_subscript(self, node: ast.Subscript) -> Any:
        value, index = np.asarray(self._eval(node.value)), self._eval(node.slice)
        parts = index if isinstance(node.slice, ast.Tuple) else (index,)
        parts = tuple(np.asarray(part) if isinstance(part, tuple) else part for part in parts)
        gathers = [part for part in parts if np.ndim(part) and part.dtype != bool]
        if gathers:
            sample = value[
                tuple(
                    np.zeros((), int) if any(part is gather for gather in gathers) else part for part in parts
                )
            ]
            self.reserve_elements(count_elements(sample) * estimate_broadcast_size(*gathers))
        return normalize_integers(value[index if isinstance(index, str) else parts])


def _reject_string(*_: Any, **__: Any) -> None:
    raise TypeError("a string is not a number")
