"""Relates the lines of a compiled text to the user's files: which are generated, and where each value is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from kernelsweep.transform.options import TypeDecision
from kernelsweep.transform.signatures import PRELUDE

_LINE_DIRECTIVE = re.compile(r'#line (\d+) "(.*)"')
_CONDITIONAL = re.compile(r"\s*#\s*(?:(?P<open>if)|endif)")
_GUARD_PREFIXES = ("#ifndef KS_ONCE_", "#define KS_ONCE_")
_PREAMBLE_PREFIXES = ("#define ", "#pragma ")
_BUILTIN_HEADER_PREFIX = "kernelsweep/"


class Location(NamedTuple):
    file: str
    line: int


class SourceMap:
    """The location of each line of `text`, a flattened source.

    `helper_line_counts` has, by file, the number of generated lines that precede the file's own first line.
    """

    def __init__(self, text: str, helper_line_counts: Mapping[str, int] | None = None) -> None:
        self.lines = text.split("\n")
        self.locations = list(self._locate_lines(helper_line_counts or {}))
        """None for a generated line. A define of the variant has an empty `file`."""
        self._indices = {location: index for index, location in reversed(list(enumerate(self.locations)))}
        self._scope_lines: dict[tuple[str, str], list[int]] = {}

    def _locate_lines(self, helper_line_counts: Mapping[str, int]) -> Iterator[Location | None]:
        file, number = "", 1
        is_guard_stack: list[bool] = []
        for line in self.lines:
            if directive := _LINE_DIRECTIVE.match(line):
                file, number = directive[2], int(directive[1]) - helper_line_counts.get(directive[2], 0)
                yield None
                continue
            is_guard = line.startswith(_GUARD_PREFIXES)
            if (conditional := _CONDITIONAL.match(line)) and conditional["open"]:
                is_guard_stack.append(is_guard)
            elif conditional and is_guard_stack:
                is_guard = is_guard_stack.pop()
            is_helper = file == PRELUDE or file.startswith(_BUILTIN_HEADER_PREFIX) or number < 1
            is_declaration = not file and not line.startswith(_PREAMBLE_PREFIXES)
            yield None if is_guard or is_helper or is_declaration else Location(file, number)
            number += 1

    def list_generated_lines(self) -> list[int]:
        """Return the first and last line of each generated range, 1-based, in one flat list.

        A range includes the blank lines before it, since a conversion leaves one in place of a guard.
        """
        is_generated = [location is None for location in self.locations] + [True]
        for index in reversed(range(len(self.lines))):
            is_generated[index] |= is_generated[index + 1] and not self.lines[index].strip()
        bounds = []
        for is_range, group in groupby(range(len(self.lines)), is_generated.__getitem__):
            indices = list(group)
            bounds += [indices[0] + 1, indices[-1] + 1] * is_range
        return bounds

    def find_value(self, name: str, location: Location, has_moved_lines: bool) -> int | None:
        """Return the 1-based line of the value `name`, which the user's source has at `location`.

        With `has_moved_lines`, as after packing, it is the first mention of the variable in its function.
        """
        scope, _, variable = name.rpartition(".")
        index = self._indices.get(location)
        if not (variable.isidentifier() and re.fullmatch(r"[\w.:]*", scope)):
            return None if has_moved_lines or index is None else index + 1
        mention = re.compile(rf"\b{variable}\b")
        if not has_moved_lines and index is not None and mention.search(self.lines[index]):
            return index + 1
        key = scope.rpartition(":")[2], location.file
        if key not in self._scope_lines:
            self._scope_lines[key] = list(self._list_scope_lines(*key))
        indices = self._scope_lines[key]
        return next((index + 1 for index in indices if mention.search(self._get_code(index))), None)

    def _get_code(self, index: int) -> str:
        return self.lines[index].partition("//")[0]

    def _list_scope_lines(self, scope: str, file: str) -> Iterator[int]:
        """Yield the indices of the lines of `file` that define the function or struct `scope`, or of all."""
        indices = [
            index for index, location in enumerate(self.locations) if location and location.file == file
        ]
        if not scope:
            yield from indices
            return
        code = "\n".join(map(self._get_code, indices))
        if not (definition := re.search(rf"\b{re.escape(scope)}\s*(?:\([^;{{}}]*)?\{{", code)):
            return
        depth, is_open = 0, False
        for index in indices[code.count("\n", 0, definition.start()) :]:
            yield index
            line = self._get_code(index)
            depth, is_open = depth + line.count("{") - line.count("}"), is_open or "{" in line
            if is_open and depth <= 0:
                return


def encode_value_types(plan: Iterable[TypeDecision], source_map: SourceMap, is_packed: bool) -> list[str]:
    """Return the column `value_types`: one JSON object for each decision of `plan`."""
    entries = []
    for decision in plan:
        file, _, line = decision.location.rpartition(":")
        location = Location(file, int(line))
        entry = {
            "name": decision.name,
            "type": decision.after,
            "reason": decision.reason,
            **location._asdict(),
        }
        source_line = source_map.find_value(decision.name, location, is_packed)
        entries.append(json.dumps(entry | {"source_line": source_line}))
    return entries
