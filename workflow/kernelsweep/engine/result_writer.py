"""Writes each measured row to the spool directory, where it survives a kill until its job moves it.

The engine may measure a variant before Snakemake has started the job that owns its result file.
"""

import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from kernelsweep.core.errors import InputError, KernelsweepError, VariantError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.core.worker_process import START_TIMEOUT_S, WorkerProcess
from kernelsweep.engine.futures import resolve_future
from kernelsweep.results.parquet import build_table, write_rows
from kernelsweep.results.row_cache import SPOOL, RowCache


def _write_row(path: Path, row: Row) -> str:
    write_rows(path, [row])
    return compute_hash(path.read_bytes())


class ResultWriter:
    """Parquet is encoded in another process, because the controller's interpreter is nearly saturated."""

    def __init__(self, row_cache: RowCache) -> None:
        self._row_cache = row_cache
        self._queue: queue.SimpleQueue[tuple[Row, Future[Row]] | None] = queue.SimpleQueue()
        self._process = WorkerProcess("the writer")
        threading.Thread(target=self._process_queue, daemon=True).start()

    def get_spool_path(self, variant_id: str) -> Path:
        return self._row_cache.directory / SPOOL / f"{variant_id}.parquet"

    def recover_row(self, variant_id: str) -> Row | None:
        """Return the row that an interrupted run has left in the spool, unless it needs a retry."""
        with suppress(FileNotFoundError, InputError):
            row = self._row_cache.read_row(variant_id, self.get_spool_path(variant_id))
            return None if row["transient"] else row
        return None

    def submit_row(self, row: Row, future: Future[Row]) -> None:
        """Resolve `future` with `row` once that is in the spool and the row cache, or with the error."""
        self._queue.put((row, future))

    def close(self) -> None:
        self._queue.put(None)
        self._process.close()

    def _process_queue(self) -> None:
        with suppress(KernelsweepError, OSError):  # an error recurs at the first row
            self._process.call(build_table, [])  # pyarrow's first table imports pandas
        while True:
            entries = [self._queue.get() for _ in range(max(1, self._queue.qsize()))]
            requests = [entry for entry in entries if entry]
            if len(requests) < len(entries):
                return
            try:
                self._write_rows(requests)
            except Exception as error:
                for _, future in requests:
                    resolve_future(future, error)

    def _write_rows(self, requests: Sequence[tuple[Row, Future[Row]]]) -> None:
        calls = [(self.get_spool_path(row["id"]), row) for row, _ in requests]
        file_hashes = self._process.call_many(_write_row, calls, START_TIMEOUT_S)
        for (row, future), file_hash in zip(requests, file_hashes, strict=True):
            if isinstance(file_hash, VariantError):
                raise KernelsweepError(str(file_hash))  # the run has failed, not this variant
            self._row_cache.add_row(row, file_hash)
            resolve_future(future, row)
