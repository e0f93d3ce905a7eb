"""The data of the page's source view: each value's type and reason, and the lines that a diff skips."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import batched
from typing import Any

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.row import Row
from kernelsweep.transform.source_map import SourceMap


def build_annotation_columns(rows: Sequence[Row]) -> Iterator[tuple[str, list[Any]]]:
    """Yield the page's columns `annotations` and `source_annotations`, which are null without a plan."""
    # Variants that differ only in size or flags have equal entries, so each is decoded once.
    decode_entry = cache(json.loads)
    annotations = [list(map(decode_entry, row["value_types"] or ())) or None for row in rows]
    yield "annotations", annotations
    yield "source_annotations", [entries and _format_by_line(entries) for entries in annotations]


def _format_by_line(entries: Sequence[dict[str, Any]]) -> list[tuple[int, str]]:
    """Return `(line, text)` for each group of values that share a line, a type and a reason."""
    groups = group_by(
        (entry for entry in entries if entry["source_line"]),
        lambda entry: (entry["source_line"], entry["type"], entry["reason"]),
    )
    return [
        (line, f"{', '.join(entry['name'] for entry in group)}: {type_name}" + (reason and f" ({reason})"))
        for (line, type_name, reason), group in groups.items()
    ]


def find_generated_lines(rows: Sequence[Row], code: Mapping[str, str]) -> dict[str, list[tuple[int, ...]]]:
    """Return the generated line ranges of each source in `code`, which maps file names to their text.

    An unlisted baseline and an older result have no `generated_lines`, so their text is analysed here.
    """
    stored = {row["source_file"]: row["generated_lines"] for row in rows}
    names = {*stored, *(row["baseline_source_file"] for row in rows)}
    return {
        name: list(batched(stored.get(name) or SourceMap(text).list_generated_lines(), 2))
        for name, text in code.items()
        if name in names
    }
