"""Macro expansion that tracks the spelling location of every token, which libclang does not report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

COMMENT = r"/\*.*?\*/|//(?:\\\n|[^\n])*"
STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*"
_TOKEN = re.compile(
    rf"{COMMENT}|\\\n|(?P<token>{STRING}|{NUMBER}|\w+|<<<|>>>|\.\.\.|<<=?|>>=?|->|\+\+|--|&&|\|\||::|\#\#"
    r"|[-+*/%&|^<>=!]=|\S)",
    re.DOTALL,
)
MAX_EXPANDED_TOKENS = 200_000


class MacroError(Exception):
    """A preprocessing error. The caller adds the source location."""


class Token(NamedTuple):
    text: str
    origin: int
    """The offset in the source; -1 if the token was pasted or comes from the command line."""
    has_leading_space: bool = False
    hide_set: frozenset[str] = frozenset()
    """The hide set: the macros whose expansion produced this token, which it may not invoke again."""


@dataclass(frozen=True)
class Macro:
    parameters: tuple[str, ...] | None
    body: tuple[Token, ...]
    variadic: bool = False


def tokenize(text: str, start: int = 0, end: int | None = None) -> Iterator[Token]:
    previous = start
    for match in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if match.lastgroup:
            yield Token(match[0], match.start(), match.start() > previous)
            previous = match.end()


def parse_macro(line: Sequence[Token]) -> Macro:
    """Return the macro that a `#define` declares, given the tokens after its name."""
    if not line or line[0].text != "(" or line[0].has_leading_space:
        return Macro(None, tuple(line))
    words = [token.text for token in line]
    if ")" not in words:
        raise MacroError("this macro's parameter list is not closed")
    close = words.index(")")
    names = "".join(words[1:close]).split(",") if close > 1 else []
    parameters = tuple(name.removesuffix("...") or "__VA_ARGS__" for name in names)
    return Macro(parameters, tuple(line[close + 1 :]), words[close - 1] == "...")


def expand_macros(
    line: Sequence[Token], macros: Mapping[str, Macro], remaining: Iterator[Token] | None = None
) -> list[Token]:
    """Expand `line` fully. An invocation at its end takes its arguments from `remaining`."""
    stack, output = list(reversed(line)), []
    while stack:
        token = stack.pop()
        macro = None if token.text in token.hide_set else macros.get(token.text)
        arguments = (
            [] if macro is None or macro.parameters is None else _collect_arguments(token, stack, remaining)
        )
        if macro is None or arguments is None:
            output.append(token)
            continue
        hidden = token.hide_set | {token.text}
        body = _substitute_arguments(token.text, macro, arguments, macros)
        stack += [
            Token(
                body_token.text,
                body_token.origin,
                body_token.has_leading_space if index else token.has_leading_space,
                body_token.hide_set | hidden,
            )
            for index, body_token in reversed(list(enumerate(body)))
        ]
        if len(stack) + len(output) > MAX_EXPANDED_TOKENS:
            raise MacroError(f"a macro may expand to at most {MAX_EXPANDED_TOKENS:,} tokens")
    return output


def _collect_arguments(
    name: Token, stack: list[Token], remaining: Iterator[Token] | None
) -> list[list[Token]] | None:
    def take_token() -> Token | None:
        return stack.pop() if stack else next(remaining, None) if remaining else None

    if stack and stack[-1].text != "(":
        return None
    if take_token() is None:
        return None
    arguments: list[list[Token]] = [[]]
    depth = 0
    while token := take_token():
        if depth == 0 and token.text == ")":
            return arguments
        if depth == 0 and token.text == ",":
            arguments.append([])
        else:
            depth += (token.text == "(") - (token.text == ")")
            arguments[-1].append(token)
    raise MacroError(f"the arguments of macro '{name.text}' are not closed")


def _substitute_arguments(
    name: str, macro: Macro, arguments: list[list[Token]], macros: Mapping[str, Macro]
) -> list[Token]:
    if not (parameters := macro.parameters) and not any(token.text == "##" for token in macro.body):
        return list(macro.body)
    parameters = parameters or ()
    if macro.variadic:
        extra = [
            token for argument in arguments[len(parameters) - 1 :] for token in (Token(",", -1), *argument)
        ]
        arguments = [*arguments[: len(parameters) - 1], extra[1:]]
    if parameters and len(arguments) != len(parameters):
        raise MacroError(f"macro '{name}' takes {len(parameters)} arguments, not {len(arguments)}")
    arguments_by_name = dict(zip(parameters, arguments, strict=False))
    words = ["", *(token.text for token in macro.body), ""]
    result: list[Token] = []
    for token, before, after in zip(macro.body, words, words[2:], strict=False):
        if token.text == "##" or (token.text == "#" and after in arguments_by_name):
            continue
        part = arguments_by_name.get(token.text, [token])
        if before == "#" and token.text in arguments_by_name:
            part = [Token('"' + re.sub(r'(["\\])', r"\\\1", join_tokens(part)[0]) + '"', -1)]
        elif "##" in (before, after):
            part = part or [Token("", -1)]
        elif token.text in arguments_by_name:
            part = expand_macros(part, macros)
        if before == "##" and result:
            result[-1:] = _paste_tokens(result[-1], part)
        elif part:
            result += [part[0]._replace(has_leading_space=token.has_leading_space), *part[1:]]
    return [token for token in result if token.text]


def _paste_tokens(left: Token, right: Sequence[Token]) -> list[Token]:
    if left.text == ",":  # GNU's `, ## __VA_ARGS__` drops the comma when nothing follows.
        return [left, *right] if right[0].text else []
    return [Token(left.text + right[0].text, -1, left.has_leading_space), *right[1:]]


def join_tokens(line: Sequence[Token]) -> tuple[str, list[int]]:
    """Return the text of `line`, and the offset of each token in it."""
    parts, offsets, length, previous = [], [], 0, ""
    for token in line:
        gap = " " if previous and (token.has_leading_space or would_merge(previous, token.text)) else ""
        parts.append(gap + token.text)
        offsets.append(length + len(gap))
        length += len(parts[-1])
        previous = token.text
    return "".join(parts), offsets


def would_merge(left: str, right: str) -> bool:
    """Return whether `left` and `right` need a space between them to remain separate tokens."""
    pair = left[-1:] + right[:1]
    return len(pair) == 2 and (pair.replace("_", "a").isalnum() or pair in _PAIRS)


_PAIRS = {
    "++",
    "--",
    "&&",
    "||",
    "<<",
    ">>",
    "//",
    "/*",
    "->",
    "::",
    *(sign + "=" for sign in "+-*/%&|^<>=!"),
}
