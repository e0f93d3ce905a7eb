"""A cache of the rows in a results directory's variant files.

Opening thousands of Parquet files is slow, so the previous run's rows are also stored in one file, keyed by
the hash of the variant file. A cached row is used only if that file still has the same hash.
"""

import gzip
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernelsweep.core.errors import InputError
from kernelsweep.core.file_fingerprints import has_changed
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.results.parquet import compact_row, read_rows
from kernelsweep.results.reader import FILE_COLUMNS
from kernelsweep.study.case import Case

WORK_DIRECTORY = ".work"
"""The subdirectory of a results directory whose files only speed up or resume a run."""
SPOOL = f"{WORK_DIRECTORY}/ready"


class RowCache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._kernel_directories: dict[str, Path] = {}
        self.path = directory / WORK_DIRECTORY / "ledger.jsonl.gz"
        self.rows: dict[str, Row] = {}
        self._file_hashes: dict[str, str] = {}
        self._rows_by_file_hash: dict[str, Row] = {}
        self.original_precisions: dict[str, str] = {}
        """The precision that equals each original source, cached because computing it takes two conversions.
        """
        # gzip verifies its checksum at the end of the stream, so a corrupt file assigns neither attribute.
        with suppress(OSError, EOFError, zlib.error, ValueError), gzip.open(self.path) as file:
            lines = map(json.loads, file)
            self.original_precisions, self._rows_by_file_hash = (
                next(lines, {}),
                {name: compact_row(row) for name, row in lines},
            )

    def register_cases(self, cases: Iterable[Case]) -> None:
        """Record the kernel directories that the paths in the `dependencies` column are relative to."""
        self._kernel_directories |= {case.kernel: case.directory for case in cases}

    def read_row(self, variant_id: str, path: Path) -> Row:
        """Return the row in `path`, with `transient` set if a dependency has changed, to force a retry.

        Raises InputError if the file is corrupt, holds another variant, or names a missing file.
        """
        file_hash = compute_hash(path.read_bytes())
        rows = (
            [self._rows_by_file_hash[file_hash]] if file_hash in self._rows_by_file_hash else read_rows(path)
        )
        if [row["id"] for row in rows] != [variant_id]:
            raise InputError(f"{path}: does not hold the row of variant {variant_id}")
        code_files = (rows[0][column] for column in FILE_COLUMNS)
        for name in (*filter(None, code_files), *(rows[0]["output_files"] or ())):
            if not (self.directory / name).exists():
                raise InputError(f"{path}: its file {name} is missing")
        row = rows[0] | {"transient": True} if self._is_stale(rows[0]) else rows[0]
        self.add_row(row, file_hash)
        return row

    def _is_stale(self, row: Row) -> bool:
        if not (dependencies := row["dependencies"]):
            return False
        directory = self._kernel_directories.get(row["kernel"])
        return directory is None or has_changed(directory, dependencies)

    def add_row(self, row: Row, file_hash: str) -> None:
        self.rows[row["id"]], self._file_hashes[row["id"]] = row, file_hash

    def save_rows(self, variant_ids: Iterable[str]) -> None:
        """Write the rows of `variant_ids` to the cache file."""
        with (
            replace_atomically(self.path) as temporary_path,
            gzip.open(temporary_path, "wt", compresslevel=1) as file,
        ):
            print(json.dumps(self.original_precisions), file=file)
            for variant_id in variant_ids:
                print(json.dumps([self._file_hashes[variant_id], self.rows[variant_id]]), file=file)

    def release_rows(self) -> None:
        """Free the rows in memory; they can be read from their files again."""
        self.rows, self._rows_by_file_hash = {}, {}
