"""Text edits on a translation unit, and their mapping back to the user's files.

Edit offsets index the macro-expanded text. An edit inside an expansion is folded into the macro's argument or
definition if every use of that text received the same edit; otherwise that invocation is expanded inline.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from kernelsweep.core.errors import CompileError, UnsupportedError
from kernelsweep.core.sources import Sources
from kernelsweep.transform.ast import TranslationUnit
from kernelsweep.transform.frontend.macros import Token, tokenize
from kernelsweep.transform.frontend.parser import preprocess_sources
from kernelsweep.transform.frontend.preprocessor import Expansion

_CLOSE, _INSERT, _OPEN, _REPLACE = range(4)


class Extent(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


class TextEdit(NamedTuple):
    """A replacement of `start:end` by `text`. Edits sort in output order."""

    start: int
    role: int
    nesting: tuple[int, int]
    end: int
    text: str


def make_insertion(offset: int, text: str, order: int = 0) -> TextEdit:
    return TextEdit(offset, _INSERT, (0, order), offset, text)


class SourceRewriter:
    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        self.text_edits: list[TextEdit] = []
        self.is_protected_macro: Callable[[int], bool] = lambda source_offset: False
        """Whether the macro definition at a source offset has uses outside `unit`, so must not be edited."""

    def replace(self, start: int, end: int, text: str) -> None:
        """Replace `start:end`. Edits inside that range are dropped; a wrap of exactly that range is kept."""
        self.text_edits.append(TextEdit(start, _REPLACE, (-end, -len(self.text_edits)), end, text))

    def insert(self, offset: int, text: str) -> None:
        self.text_edits.append(make_insertion(offset, text, len(self.text_edits)))

    def wrap(self, extent: Extent, before: str, after: str = "") -> None:
        """Surround `extent` with `before` and `after`. Of two wraps of one extent, the later is outermost."""
        start, end, order = extent.start, extent.end, len(self.text_edits)
        if before:
            self.text_edits.append(TextEdit(start, _OPEN, (-end, -order), start, before))
        if after:
            self.text_edits.append(TextEdit(end, _CLOSE, (-start, order), end, after))

    def render(self, start: int, end: int) -> str:
        """Return the text of `start:end` with the edits in that range applied."""
        within = [
            edit
            for edit in self.text_edits
            if start <= edit.start
            and edit.end <= end
            and not (edit.role == _OPEN and -edit.nesting[0] > end)
            and not (edit.role == _CLOSE and -edit.nesting[0] < start)
        ]
        return (
            _splice(self.unit.text, _sort_edits(within), start, end)
            if within
            else self.unit.expanded.get_source_text(start, end)
        )

    def apply(self) -> Sources:
        """Return the user's files with the edits applied and all other bytes unchanged."""
        return self.apply_source_edits(self.get_source_edits())

    def get_source_edits(self) -> list[TextEdit]:
        """Return the edits with offsets in the unexpanded source, which do not depend on the defines."""
        edits = _sort_edits(self.text_edits)
        changes, folded = self._map_to_source(edits, fold=True)
        if folded and not self._is_equivalent(self.apply_source_edits(changes), edits):
            return self._map_to_source(edits, fold=False)[0]
        return changes

    def _map_to_source(self, edits: Sequence[TextEdit], fold: bool) -> tuple[list[TextEdit], bool]:
        """Return the edits in source offsets, and whether the result must be verified by preprocessing it.

        With `fold`, edits inside expansions go into macro definitions and arguments where all uses agree.
        """
        expanded = self.unit.expanded
        outside, inner = [], defaultdict(list)
        for edit in self._split_at_expansions(edits):
            if expansion := self._find_enclosing_expansion(edit):
                inner[expansion.start].append(edit)
            else:
                outside.append(
                    edit._replace(
                        start=expanded.to_source_offset(edit.start), end=expanded.to_source_offset(edit.end)
                    )
                )
        if not inner:
            return outside, False
        edited = {
            expansion.start: _apply_token_edits(expansion, inner.get(expansion.start, ()))
            for expansion in expanded.expansions
        }
        versions = defaultdict(set)
        for expansion in expanded.expansions:
            for token, text in zip(expansion.tokens, edited[expansion.start], strict=True):
                versions[token.origin].add(text)
        folds: dict[int, tuple[Token, str]] = {}
        verify = False
        for expansion in expanded.expansions:
            changed = [
                (token, text)
                for token, text in zip(expansion.tokens, edited[expansion.start], strict=True)
                if text != token.text
            ]
            if fold and all(
                self._is_editable(token, expansion) and len(versions[token.origin]) == 1
                for token, _ in changed
            ):
                folds |= {token.origin: (token, text) for token, text in changed}
            elif changed:
                macro_edits = self._restore_numeric_macros(expansion, edited[expansion.start]) if fold else []
                text = _splice(
                    expanded.text,
                    _sort_edits([*inner[expansion.start], *macro_edits]),
                    expansion.start,
                    expansion.end,
                )
                verify |= bool(macro_edits)
                lines = "\n" * expanded.source.count("\n", *expansion.source)
                outside.append(
                    TextEdit(
                        expansion.source[0],
                        _REPLACE,
                        (-expansion.source[1], 0),
                        expansion.source[1],
                        text + lines,
                    )
                )
        outside += [
            TextEdit(origin, _REPLACE, (0, 0), origin + len(token.text), text)
            for origin, (token, text) in folds.items()
        ]
        # The sort is stable, so pieces at one offset stay as they were nested.
        return _drop_covered_edits(sorted(outside, key=lambda edit: edit[:2])), verify or bool(folds)

    def _is_editable(self, token: Token, expansion: Expansion) -> bool:
        is_argument = expansion.source[0] <= token.origin < expansion.source[1]
        return is_argument or (token.origin >= 0 and not self.is_protected_macro(token.origin))

    def _restore_numeric_macros(self, expansion: Expansion, edited: Sequence[str]) -> list[TextEdit]:
        """Return edits that restore numeric macros such as BLOCK in an invocation that is expanded inline."""
        macros, edits = self.unit.expanded.macros, []
        for token, offset, text in zip(expansion.tokens, expansion.offsets, edited, strict=True):
            for name in sorted(token.hide_set) if token.text.isdigit() and token.text in text else ():
                macro = macros.get(name)
                if (
                    macro
                    and macro.parameters is None
                    and [body_token[:2] for body_token in macro.body] == [token[:2]]
                ):
                    edits.append(TextEdit(offset, _REPLACE, (0, 0), offset + len(token.text), name))
                    break
        return edits

    def _split_at_expansions(self, edits: Iterable[TextEdit]) -> Iterable[TextEdit]:
        """Split each replacement that is only partly inside an expansion."""
        find_enclosing = self.unit.expanded.find_enclosing_expansion
        for edit in edits:
            if (first := find_enclosing(edit.start)) and edit.end > first.end:
                yield edit._replace(end=first.end)
                edit = edit._replace(start=first.end, text="")
            if (last := find_enclosing(edit.end)) and edit.start < last.start:
                yield edit._replace(end=last.start)
                edit = edit._replace(start=last.start, text="")
            yield edit

    def _find_enclosing_expansion(self, edit: TextEdit) -> Expansion | None:
        expanded = self.unit.expanded
        if edit.role != _REPLACE:
            # The other end of a wrap determines whether it surrounds the invocation or is inside it.
            partner = expanded.find_enclosing_expansion(-edit.nesting[0]) if edit.role != _INSERT else None
            return expanded.find_enclosing_expansion(edit.start) or (
                partner if partner and edit.start in (partner.start, partner.end) else None
            )
        expansion = expanded.find_expansion_at(edit.start)
        return expansion if expansion and edit.end <= expansion.end else None

    def apply_source_edits(self, changes: Sequence[TextEdit]) -> Sources:
        """Return the user's files with `changes`, which are in source offsets, applied."""
        sources, expanded = self.unit.sources, self.unit.expanded
        names = {re.sub(r'["\\\n]', "_", name): name for name in sources.files}
        lines: dict[str, list[bytes]] = {}
        starts: dict[str, list[int]] = {}

        def locate_in_file(offset: int) -> tuple[str, int]:
            label, line, column = expanded.locate(offset)
            if (name := names.get(label)) is None:
                raise UnsupportedError(f"{label}:{line}: a source with #line directives cannot be rewritten")
            if name not in lines:
                lines[name] = sources.files[name].split(b"\n")
                starts[name] = [0, *(match.end() for match in re.finditer(b"\n", sources.files[name]))]
            text = lines[name][line - 1]
            if not text.isascii():
                column = (
                    bisect_right(
                        range(len(text) + 1), column, key=lambda n: len(text[:n].decode(errors="replace"))
                    )
                    - 1
                )
            return name, starts[name][line - 1] + column

        by_file = defaultdict(list)
        for change in changes:
            name, start = locate_in_file(change.start)
            by_file[name].append(
                (start, start if change.end == change.start else locate_in_file(change.end)[1], change.text)
            )
        files = dict(sources.files)
        for name, file_edits in by_file.items():
            parts, position, newline = [], 0, "\r\n" if b"\r\n" in files[name] else "\n"
            for start, end, text in file_edits:
                if start < position:
                    raise UnsupportedError(
                        f"{name}: is included more than once, and the inclusions need different edits"
                    )
                parts += [files[name][position:start], text.replace("\n", newline).encode()]
                position = end
            files[name] = b"".join(parts) + files[name][position:]
        return replace(sources, files=files)

    def _is_equivalent(self, sources: Sources, edits: Sequence[TextEdit]) -> bool:
        try:
            folded = preprocess_sources(sources, self.unit.defines).code
        except CompileError:
            return False
        expected = _splice(self.unit.expanded.code, edits, 0, len(self.unit.text))
        return "".join(folded.split()) == "".join(token.text for token in tokenize(expected)).replace(" ", "")


def _sort_edits(edits: Iterable[TextEdit]) -> list[TextEdit]:
    """Return `edits` in output order, without those inside replaced text."""
    ordered = sorted(edits)
    replaced = _drop_covered_edits(edit for edit in ordered if edit.role == _REPLACE)
    by_start, by_end = ({edit[index]: edit for edit in replaced} for index in (0, 3))

    def is_inside_replacement(edit: TextEdit) -> bool:
        if edit.role == _OPEN:
            return edit.start in by_start and -edit.nesting[0] < by_start[edit.start].end
        return edit.role == _CLOSE and edit.end in by_end and -edit.nesting[0] > by_end[edit.end].start

    return _drop_covered_edits(edit for edit in ordered if not is_inside_replacement(edit))


def _drop_covered_edits(edits: Iterable[TextEdit]) -> list[TextEdit]:
    kept: list[TextEdit] = []
    position = 0
    for edit in edits:
        if edit.start >= position:
            kept.append(edit)
            position = edit.end
    return kept


def _splice(text: str, edits: Iterable[TextEdit], start: int, end: int) -> str:
    parts = []
    for edit in edits:
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join(parts) + text[start:end]


def _apply_token_edits(expansion: Expansion, edits: Iterable[TextEdit]) -> list[str]:
    """Return the text of each token of `expansion` after `edits`."""
    texts = [token.text for token in expansion.tokens]
    before, after = [""] * len(texts), [""] * len(texts)
    for edit in edits if texts else ():
        index = bisect_left(expansion.offsets, edit.start)
        if index == len(texts) or (edit.role <= _INSERT and index):
            after[index - 1] += edit.text
            continue
        before[index] += edit.text
        for covered in range(index, bisect_left(expansion.offsets, edit.end)):
            texts[covered] = ""
    return ["".join(parts) for parts in zip(before, texts, after, strict=True)]
