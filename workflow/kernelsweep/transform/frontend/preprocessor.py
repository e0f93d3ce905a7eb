"""The preprocessor: expands macros in place, and maps offsets back to the user's files."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kernelsweep.core.errors import CompileError
from kernelsweep.transform.frontend.macros import (
    COMMENT,
    NUMBER,
    STRING,
    Macro,
    MacroError,
    Token,
    expand_macros,
    join_tokens,
    parse_macro,
    tokenize,
    would_merge,
)
from kernelsweep.transform.frontend.preprocessor_expressions import evaluate_condition

Span = tuple[int, int]
_SCAN = re.compile(
    rf"(?P<directive>^[ \t]*\#(?:{COMMENT}|{STRING}|\\\n|[^\n])*)|(?P<comment>{COMMENT})|{STRING}|{NUMBER}"
    r"|(?P<word>\w+)",
    re.DOTALL | re.MULTILINE,
)
_OPENING = re.compile(rf"(?:\s|\\\n|(?>{COMMENT}))*+\(", re.DOTALL)
_LINE = re.compile(r'^#line (\d+) "(.*)"$', re.MULTILINE)
_NON_NEWLINE = re.compile(r"[^\n]")
CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "else", "endif")


def blank_text(text: str) -> str:
    return _NON_NEWLINE.sub(" ", text) if "\n" in text else " " * len(text)


@dataclass(frozen=True)
class Expansion:
    """One outermost macro invocation."""

    name: str
    start: int
    end: int
    source: Span
    tokens: list[Token]
    offsets: list[int]
    """The offset of each token in the expanded text."""


@dataclass
class ConditionalBranch:
    """One branch of a reachable `#if`, with its extent in the source."""

    start: int
    end: int
    taken: bool
    words: tuple[str, ...]
    """The tokens of its condition and of the conditions of the preceding branches."""


@dataclass
class PreprocessedSource:
    source: str
    """The files as one text, from `Sources.flatten`."""
    text: str = ""
    code: str = ""
    """`text` with comments, directives and inactive branches replaced by spaces."""
    expansions: list[Expansion] = field(default_factory=list)
    directives: list[tuple[str, Span]] = field(default_factory=list)
    """The name and extent in `source` of each directive outside `inactive`."""
    inactive: list[Span] = field(default_factory=list)
    """The extents in `source` of the inactive branches."""
    branches: list[ConditionalBranch] = field(default_factory=list)
    macros: dict[str, Macro] = field(default_factory=dict)
    errors: list[tuple[int, str]] = field(default_factory=list)
    """Each `#error` that was reached, by its offset in `text`."""

    @cached_property
    def _starts(self) -> list[int]:
        return [expansion.start for expansion in self.expansions]

    @cached_property
    def _newlines(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.source)]

    @cached_property
    def _line_directives(self) -> list[tuple[int, int, str]]:
        return [(match.end(), int(match[1]), match[2]) for match in _LINE.finditer(self.source)]

    def find_enclosing_expansion(self, offset: int) -> Expansion | None:
        """Return the expansion that strictly contains `offset`, with text on both sides of it."""
        index = bisect_left(self._starts, offset) - 1
        return self.expansions[index] if index >= 0 and offset < self.expansions[index].end else None

    def find_expansion_at(self, offset: int) -> Expansion | None:
        """Return the expansion that contains the character at `offset`."""
        index = bisect_right(self._starts, offset) - 1
        return self.expansions[index] if index >= 0 and offset < self.expansions[index].end else None

    def to_source_offset(self, offset: int) -> int:
        """Map an offset in `text` to `source`. One inside an expansion maps to the macro's name."""
        index = bisect_left(self._starts, offset) - 1
        if index < 0:
            return offset
        last = self.expansions[index]
        return last.source[0] if offset < last.end else last.source[1] + offset - last.end

    def locate(self, source_offset: int) -> tuple[str, int, int]:
        """Return the file, line and column of an offset in `source`."""
        directive_end, line, name = self._line_directives[
            max(bisect_right(self._line_directives, (source_offset,)) - 1, 0)
        ]
        before = bisect_left(self._newlines, source_offset)
        column = source_offset - (self._newlines[before - 1] + 1 if before else 0)
        return name, line + before - bisect_right(self._newlines, directive_end), column

    def format_location(self, offset: int) -> str:
        name, line, _ = self.locate(self.to_source_offset(offset))
        return f"{name}:{line}"

    def get_source_text(self, start: int, end: int) -> str:
        """Return the source text of `start:end`, or the expanded text if either end is inside a macro."""
        if self.find_enclosing_expansion(start) or self.find_enclosing_expansion(end):
            return self.text[start:end]
        return self.source[self.to_source_offset(start) : self.to_source_offset(end)]


class _Preprocessor:
    def __init__(self, source: str, defines: Mapping[str, str], provided: Container[str]) -> None:
        self.source, self.provided = source, provided
        self.result = PreprocessedSource(source)
        self.macros = self.result.macros
        for name, value in defines.items():
            head, *line = (token._replace(origin=-1) for token in tokenize(f"{name} {value}"))
            self.macros[head.text] = parse_macro(line)
        self.text: list[str] = []
        self.code: list[str] = []
        self.position = self.length = 0
        # For each open #if: whether this branch is active, and whether one has been.
        self.branches: list[tuple[bool, bool]] = []
        self.open_branches: list[ConditionalBranch] = []

    def run(self) -> PreprocessedSource:
        cursor = 0
        while match := _SCAN.search(self.source, cursor):
            cursor = match.end()
            active = not self.branches or self.branches[-1][0]
            try:
                if match.lastgroup == "directive":
                    self.process_directive(match.start(), cursor, active)
                elif active and match.lastgroup == "comment":
                    self.copy_source(match.start())
                    self.copy_source(cursor, hide=True)
                elif active and match[0] in self.macros:
                    cursor = self.expand_macro(match)
            except MacroError as error:
                name, line, _ = self.result.locate(match.start())
                raise CompileError(f"{name}:{line}: {error}") from None
        self.copy_source(len(self.source))
        self.result.text, self.result.code = "".join(self.text), "".join(self.code)
        return self.result

    def copy_source(self, end: int, hide: bool = False) -> None:
        part = self.source[self.position : end]
        self.emit(part, blank_text(part) if hide else part)
        self.position = end

    def emit(self, text: str, code: str) -> None:
        self.text.append(text)
        self.code.append(code)
        self.length += len(text)

    def process_directive(self, start: int, end: int, active: bool) -> None:
        line = list(tokenize(self.source, start, end))[1:]
        name, line = (line[0].text, line[1:]) if line else ("", [])
        if not active:
            self.result.inactive.append((self.position, start if name in CONDITIONALS else end))
        self.copy_source(start, hide=not active)
        # Of the pragmas, only `pack` changes a type.
        self.copy_source(end, hide=not (active and name == "pragma" and line and line[0].text == "pack"))
        if active or name in CONDITIONALS:
            self.result.directives.append((name, (start, end)))
        if name in CONDITIONALS:
            self.process_conditional(name, line, active, (start, end))
        elif active and name == "define" and line:
            self.macros[line[0].text] = parse_macro(line[1:])
        elif active and name == "undef" and line:
            self.macros.pop(line[0].text, None)
        elif active and name == "error":
            self.result.errors.append((self.length - 1, self.source[start:end].strip()))

    def process_conditional(self, name: str, line: list[Token], active: bool, span: Span) -> None:
        if name.startswith("if"):
            self.branches.append((False, not active))
        if not self.branches:
            raise MacroError(f"#{name} without #if")
        _, any_taken = self.branches.pop()
        previous_branch = self.open_branches.pop() if not name.startswith("if") else None
        if previous_branch:
            previous_branch.end = span[0]
        if name in ("ifdef", "ifndef"):
            line = [Token(word, -1) for word in ("!", "defined")[name == "ifdef" :]] + line[:1]
        if name != "endif":
            taken = not any_taken and (name == "else" or evaluate_condition(line, self.macros, self.provided))
            self.branches.append((taken, any_taken or taken))
            words = (*(previous_branch.words if previous_branch else ()), *(token.text for token in line))
            self.open_branches.append(ConditionalBranch(span[1], len(self.source), taken, words))
            if all(enclosing.taken for enclosing in self.open_branches[:-1]):
                self.result.branches.append(self.open_branches[-1])

    def expand_macro(self, match: re.Match[str]) -> int:
        start, end = match.span()

        def read_argument_tokens() -> Iterator[Token]:
            nonlocal end
            depth = 0
            for token in tokenize(self.source, end):
                if depth == 0 and token.text != "(":
                    return
                depth += (token.text == "(") - (token.text == ")")
                end = token.origin + len(token.text)
                yield token

        if self.macros[match[0]].parameters is not None and not _OPENING.match(self.source, end):
            return end
        line = expand_macros([Token(match[0], start)], self.macros, read_argument_tokens())
        text, offsets = join_tokens(line)
        self.copy_source(start)
        before = next((part for part in reversed(self.text) if part), "")
        padding = " " * (not text or would_merge(before, text))
        text = padding + text + " " * would_merge(text, self.source[end : end + 1])
        offsets = [self.length + len(padding) + offset for offset in offsets]
        self.result.expansions.append(
            Expansion(match[0], self.length, self.length + len(text), (start, end), line, offsets)
        )
        self.emit(text, text)
        self.position = end
        return end


def preprocess(source: str, defines: Mapping[str, str], provided: Container[str]) -> PreprocessedSource:
    """Preprocess `source`. The macros in `provided` count as defined but are not expanded."""
    return _Preprocessor(source, defines, provided).run()
