"""Evaluates the condition of an `#if`."""

import operator
import re
from collections.abc import Callable, Container, Mapping, Sequence

from kernelsweep.transform.frontend.macros import Macro, MacroError, Token, expand_macros

DEVICE_HEADER = re.compile(
    r"""[<"](?:cuda_(?:fp|bf|tf|pipeline|awbarrier)\w*\.h|mma\.h|cooperative_groups|cuda/|cub/|nv/target"""
    r"|math_constants|cuComplex)"
)
"""The headers that NVRTC can read. Any other serves host code, or declares what NVRTC has built in."""


def _divide(left: int, right: int) -> int:
    # A zero divisor can only be in a branch that `&&` or `?:` discards; the compiler reports any other.
    return right and abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda left, right: left - _divide(left, right) * right},
]
_BINARY = {
    symbol: (level, apply) for level, operators in enumerate(_LEVELS) for symbol, apply in operators.items()
}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.inv,
    "-": operator.neg,
    "+": operator.pos,
}


def evaluate_condition(line: Sequence[Token], macros: Mapping[str, Macro], provided: Container[str]) -> bool:
    """Evaluate the condition `line`. The macros in `provided` count as defined but are not expanded."""
    try:
        # The operand of `defined` must not be expanded, yet a macro may also expand to a `defined`.
        expanded = expand_macros(_resolve_defined(line, macros, provided), macros)
        words = [token.text for token in reversed(_resolve_defined(expanded, macros, provided))]
        value = _evaluate_ternary(words)
    except (IndexError, ValueError):
        words = ["?"]
    if words:
        raise MacroError("this #if is not an integer expression")
    return bool(value)


def _resolve_defined(line: Sequence[Token], macros: Container[str], provided: Container[str]) -> list[Token]:
    stack, output = list(reversed(line)), []
    while stack:
        if (token := stack.pop()).text == "defined":
            if (name := stack.pop().text) == "(":
                name, _ = stack.pop().text, stack.pop()
            token = Token(str(int(name in macros or name in provided)), -1)
        output.append(token)
    return output


def _evaluate_ternary(words: list[str]) -> int:
    condition = _evaluate_binary(words, 0)
    if not words or words[-1] != "?":
        return condition
    _, then, _, otherwise = words.pop(), _evaluate_ternary(words), words.pop(), _evaluate_ternary(words)
    return then if condition else otherwise


def _evaluate_binary(words: list[str], minimum_level: int) -> int:
    value = _evaluate_operand(words)
    while words and words[-1] in _BINARY and _BINARY[words[-1]][0] >= minimum_level:
        level, apply = _BINARY[words.pop()]
        value = int(apply(value, _evaluate_binary(words, level + 1)))
    return value


def _evaluate_operand(words: list[str]) -> int:
    word = words.pop()
    if word in _UNARY:
        return int(_UNARY[word](_evaluate_operand(words)))
    if word == "(":
        value, _ = _evaluate_ternary(words), words.pop()
        return value
    if word.isidentifier():
        argument = ""
        if words and words[-1] == "(":  # A function-like operator, such as __has_include(...).
            while (token := words.pop()) != ")":
                argument += token
        return word == "true" or (word == "__has_include" and bool(DEVICE_HEADER.search(argument)))
    return ord(word[-2]) if word[0] == "'" else parse_integer_literal(word)


def parse_integer_literal(literal: str) -> int:
    digits = literal.rstrip("uUlL").replace("'", "")
    return int(digits, 8) if digits[0] == "0" and digits.isdigit() else int(digits, 0)
