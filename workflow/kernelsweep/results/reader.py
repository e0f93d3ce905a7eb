"""Reading a finished results directory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

from kernelsweep.core.errors import InputError
from kernelsweep.core.row import Row
from kernelsweep.results.manifest import Manifest, read_manifest
from kernelsweep.results.parquet import read_rows

FILE_COLUMNS: Final = (
    "source_file",
    "listing_file",
    "ptx_file",
    "baseline_source_file",
    "baseline_listing_file",
)
"""The columns that hold the path of a source or listing."""


class Results(NamedTuple):
    directory: Path
    manifest: Manifest
    rows: list[Row]


def check_no_foreign_files(results_directory: Path) -> None:
    """Raise InputError if a run would overwrite a file in `results_directory` that no run wrote."""
    with suppress(InputError):
        if "merged" not in read_manifest(results_directory):
            return
    for name in ("results.parquet", "dataset.nc", "manifest.json", "report.html", "report.md"):
        if (results_directory / name).exists():
            raise InputError(
                f"{results_directory / name} is not from a run, and would be replaced; choose another --out"
            )


def read_results(results_directory: Path) -> Results:
    """Return the manifest and rows. The manifest is read first, to reject an unsupported format version."""
    manifest = read_manifest(results_directory)
    return Results(results_directory, manifest, read_rows(results_directory / "results.parquet"))


def resolve_result_files(results_directory: Path, names: Iterable[str | None]) -> Iterator[tuple[str, Path]]:
    """Yield `(name, path)` once for each of `names` that is a regular file inside `results_directory`.

    `names` are values of the file columns. Symlinks and paths outside the directory are skipped.
    """
    root = results_directory.resolve()

    # One scandir per directory is much faster than a stat per file.
    @cache
    def list_regular_files(directory: str) -> dict[str, str]:
        path = (root / directory).resolve()
        if not (path.is_relative_to(root) and path.is_dir()):
            return {}
        with os.scandir(path) as entries:
            return {entry.name: entry.path for entry in entries if entry.is_file(follow_symlinks=False)}

    for name in dict.fromkeys(filter(None, names)):
        directory, _, file_name = name.rpartition("/")
        if path := list_regular_files(directory).get(file_name):
            yield name, Path(path)
