"""Reading and writing result rows as Parquet."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from sys import intern
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kernelsweep.core.errors import InputError
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.row import Row, complete_row, get_axis_value, list_axis_columns
from kernelsweep.results.schema import COLUMNS, FORMAT_VERSION

ROW_GROUP_SIZE = 512
"""The number of rows that are converted at a time."""
_VERSION_KEY = b"kernelsweep_format"
_ROW_TYPE = pa.struct({name: column.type for name, column in COLUMNS.items()})
_SINGLE_ROW_OPTIONS = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
"""For a single row, dictionaries, statistics and compression cost both time and space."""


def compact_row(row: Mapping[str, object]) -> Row:
    """Return a copy of `row` that has every column and interned strings, which halves its memory."""
    return complete_row({intern(name): _intern_strings(value) for name, value in row.items()})


def _intern_strings(value: Any) -> Any:
    if type(value) is str:
        return intern(value)
    if type(value) is dict:
        return dict(zip(map(intern, value), value.values(), strict=True))
    return list(map(intern, value)) if type(value) is list and value and type(value[0]) is str else value


def _build_axis_arrays(rows: Sequence[Row]) -> dict[str, pa.Array]:
    arrays = {}
    for name in list_axis_columns(rows):
        values = [get_axis_value(row, name) for row in rows]
        if any(isinstance(value, str) for value in values):
            values = [None if value is None else str(value) for value in values]
        arrays[name] = pa.array(values)
    return arrays


def build_table(rows: Sequence[Row], axes: Mapping[str, pa.Array] | None = None) -> pa.Table:
    """Return a table of every fixed column followed by `axes`. A column that a row lacks is null."""
    fixed = dict(zip(COLUMNS, pa.array(rows, _ROW_TYPE).flatten(), strict=True))
    return pa.table({**fixed, **(axes or {})}, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """Write `rows` to `path` atomically, with page checksums."""
    axes, options = _build_axis_arrays(rows), _SINGLE_ROW_OPTIONS if len(rows) == 1 else {}

    def build_row_group(start: int) -> pa.Table:
        group_axes = {name: values.slice(start, ROW_GROUP_SIZE) for name, values in axes.items()}
        return build_table(rows[start : start + ROW_GROUP_SIZE], group_axes)

    first_group = build_row_group(0)
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("wb") as file,
        pq.ParquetWriter(file, first_group.schema, write_page_checksum=True, **options) as writer,
    ):
        for start in range(0, len(rows), ROW_GROUP_SIZE):
            writer.write_table(build_row_group(start) if start else first_group)


def read_rows(path: Path) -> list[Row]:
    """Return the rows in `path`, with Arrow maps as dicts. Raise InputError if the file is corrupt."""
    try:
        # pyarrow's threads may release a Python buffer or file during interpreter shutdown, which aborts.
        with pa.OSFile(os.fsencode(path)) as file:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            batches = parquet.iter_batches(ROW_GROUP_SIZE, use_threads=False)
            return [
                compact_row(row) for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")
            ]
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as results: {error}") from None
