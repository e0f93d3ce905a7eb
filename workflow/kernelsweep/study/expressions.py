"""Scalar expressions of params and defines. simpleeval interprets them; they are never executed as code."""

import ast
import keyword
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from kernelsweep.core.errors import suggest_name
from kernelsweep.study.case import Number
from kernelsweep.study.limits import MAX_EXPRESSION_LENGTH, MAX_INTEGER_BITS
from kernelsweep.study.yaml_loader import YamlPath

Scope = Mapping[str, Any]
# The exceptions that Python, NumPy and simpleeval raise for an invalid expression.
EVALUATION_ERRORS = (
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    RecursionError,
    MemoryError,
    InvalidExpression,
)
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
_FLOAT_SUFFIX = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?)[fF]\b")
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|\d[\w.]*|\w+|\S""")
_KEYWORD_PREFIX = "_kernelsweep_keyword_"
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Tuple, ast.List),
)


def check_bits(bits: float) -> None:
    if bits > MAX_INTEGER_BITS:
        raise OverflowError(f"an integer would exceed the limit of {MAX_INTEGER_BITS} bits")


def _require_numeric_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_checked(*operands: Any) -> Any:
        for operand in operands:
            if not isinstance(operand, int | float):
                raise TypeError(f"{operand!r} is not a number")
        result = function(*operands)
        check_bits(result.bit_length() if isinstance(result, int) else 0)
        return result

    return call_checked


def _divide(left: Number, right: Number) -> Number:
    exact = isinstance(left, int) and isinstance(right, int) and right and left % right == 0
    return left // right if exact else left / right


def _raise_to_power(base: Number, exponent: Number) -> Number:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        check_bits((abs(base).bit_length() - 1) * exponent)
        return base**exponent
    return math.pow(base, exponent)


def _shift_left(value: int, bits: int) -> int:
    check_bits(bits)
    return value << bits


def reject_caret(left: object, right: object) -> Number:
    raise ValueError(f"^ is not a power; write {left}**{right}")


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _raise_to_power,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.BitXor: reject_caret,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPERATORS = {
    **{node: _require_numeric_operands(function) for node, function in ARITHMETIC.items()},
    **COMPARISONS,
    ast.Not: operator.not_,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_MATH_FUNCTIONS = ("ceil", "floor", "sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "gcd")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH_FUNCTIONS},
    **{"min": min, "max": max, "minimum": min, "maximum": max, "abs": abs, "int": int, "float": float},
    "round": lambda value: round(value),
    "range": range,
}
FUNCTIONS = {name: _require_numeric_operands(function) for name, function in _FUNCTIONS.items()}


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> ast.expr:
    """Return the syntax tree of `text`, reading C's `1.5f` as 1.5. Raises ValueError."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_EXPRESSION_LENGTH} characters")
    source = _FLOAT_SUFFIX.sub(r"\1", " ".join(text.split()))
    try:
        with warnings.catch_warnings(action="ignore"):
            with suppress(SyntaxError):
                return _parse_with_keyword_names(source)
            return ast.parse(source, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        hint = "; write and, or, not, and `a if c else b`" if re.search(r"&&|\|\||\?|!(?!=)", text) else ""
        raise ValueError(f"cannot read '{text}': {getattr(error, 'msg', 'too deep')}{hint}") from None


def _parse_with_keyword_names(source: str) -> ast.expr:
    """Parse `source`, reading a Python keyword in an operand's position as a name: `2 * in`, `p.from`."""
    expects_operand = True

    def escape_keyword(match: re.Match[str]) -> str:
        nonlocal expects_operand
        token = match[0]
        if token == "not":
            return token
        if keyword.iskeyword(token) and token not in ("True", "False", "None"):
            expects_operand = not expects_operand
            return token if expects_operand else _KEYWORD_PREFIX + token
        expects_operand = not (token[-1].isalnum() or token[0].isdigit() or token[-1] in "_)]}'\"")
        return token

    tree = ast.parse(_TOKEN.sub(escape_keyword, source), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removeprefix(_KEYWORD_PREFIX)
        elif isinstance(node, ast.Attribute):
            node.attr = node.attr.removeprefix(_KEYWORD_PREFIX)
    return tree


def resolve_name(name: str, known_names: Collection[str]) -> str | None:
    """Return the entry of `known_names` that equals `name`, or the only case-insensitive match, or None.

    A Python keyword may have a trailing underscore: `in_` stands for `in`.
    """
    if name in known_names:
        return name
    if name.endswith("_") and keyword.iskeyword(name[:-1]) and name[:-1] in known_names:
        return name[:-1]
    matches = [candidate for candidate in known_names if candidate.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else None


def resolve_names(
    text: str,
    known_names: Collection[str],
    functions: Collection[str] = FUNCTIONS,
    syntax: tuple[type, ...] = _SYNTAX,
) -> dict[str, str]:
    """Validate `text` without evaluating it, and map each name as written to its known name."""
    names: dict[str, str] = {}
    called = set()
    for node in ast.walk(parse_expression(text)):
        if isinstance(node, ast.expr) and not isinstance(node, syntax):
            raise ValueError(f"'{ast.unparse(node)}' is not allowed in an expression")
        if isinstance(node, ast.Attribute) and node.attr.startswith("__"):
            raise ValueError(f"'{node.attr}' is not allowed in an expression")
        if isinstance(node, ast.Call):
            called.add(node.func)
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", ast.unparse(node.func))
            if name.lower() not in functions:
                raise ValueError(f"unknown function '{name}'; {suggest_name(name, functions)}")
        if isinstance(node, ast.Name) and node not in called:
            if node.id in ("np", "numpy", "math") and node.id not in known_names:
                raise ValueError(f"write functions and constants without '{node.id}.'")
            if node.id in known_names or node.id not in CONSTANTS:
                if not (match := resolve_name(node.id, known_names) or resolve_name(node.id, CONSTANTS)):
                    raise ValueError(f"unknown name '{node.id}'; {suggest_name(node.id, known_names)}")
                names[node.id] = match
    return names


class _ScalarEvaluator(SimpleEval):
    def __init__(self) -> None:
        super().__init__(operators=_OPERATORS, functions={})
        self.nodes |= {
            ast.Tuple: self.evaluate_sequence,
            ast.List: self.evaluate_sequence,
            ast.Call: self.evaluate_call,
        }

    def evaluate_sequence(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(self._eval(item) for item in node.elts)

    def evaluate_call(self, node: Any) -> Any:
        if node.keywords:
            raise TypeError("functions take no keywords here")
        return FUNCTIONS[node.func.id.lower()](*map(self._eval, node.args))


class MemoizedFunction[T]:
    """A function of a scope, cached by the values of `names`."""

    def __init__(self, names: Iterable[str], function: Callable[[Scope], T]) -> None:
        self.names = tuple(sorted(set(names)))
        self._function = function
        self._results: dict[tuple[Any, ...], T] = {}

    def __call__(self, scope: Scope) -> T:
        key = tuple([scope[name] for name in self.names])
        if key not in self._results:
            self._results[key] = self._function(scope)
        return self._results[key]


class ScalarExpression:
    """A number or a scalar expression, with its YAML path for error messages."""

    def __init__(self, text: Number | str, yaml_path: YamlPath, known_names: Collection[str]) -> None:
        self.text, self.yaml_path = text, yaml_path
        try:
            self._resolved_names = resolve_names(text, known_names) if isinstance(text, str) else {}
        except ValueError as error:
            raise yaml_path.make_error(str(error)) from None
        self.names = {name for name in self._resolved_names.values() if name in known_names}
        self.evaluate: MemoizedFunction[Any] = MemoizedFunction(self.names, self._evaluate)

    @cached_property
    def _evaluator(self) -> _ScalarEvaluator:
        return _ScalarEvaluator()

    def _evaluate(self, scope: Scope) -> Any:
        if not isinstance(self.text, str):
            return self.text
        names = {
            spelling: scope.get(name, CONSTANTS.get(name)) for spelling, name in self._resolved_names.items()
        }
        self._evaluator.names = CONSTANTS | names
        try:
            return self._evaluator.eval(self.text, parse_expression(self.text))
        except EVALUATION_ERRORS as error:
            raise self.make_error(scope, f"cannot be evaluated: {error}") from None

    def make_error(self, scope: Scope, cause: str) -> Exception:
        values = ", ".join(f"{name} = {scope[name]}" for name in sorted(self.names))
        return self.yaml_path.make_error(f"'{self.text}' {cause}" + (f" (with {values})" if values else ""))

    def evaluate_number(self, scope: Scope) -> Number:
        value = self.evaluate(scope)
        if not isinstance(value, int | float):
            raise self.make_error(scope, "is not a number")
        if isinstance(value, int) and value.bit_length() > 1000:
            raise self.make_error(scope, "is too large for any type")
        return +value

    def evaluate_integer(self, scope: Scope, minimum: int = 1) -> int:
        value = self.evaluate_number(scope)
        if value % 1 or value < minimum:
            hint = "; // rounds down, and ceil() up" if "/" in str(self.text) and value % 1 else ""
            raise self.make_error(scope, f"must be an integer of at least {minimum}, not {value}{hint}")
        return int(value)


def collect_names(expressions: Iterable[ScalarExpression]) -> set[str]:
    return {name for expression in expressions for name in expression.names}
