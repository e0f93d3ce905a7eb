"""One run of a study into an output directory: its plan, directory lock, engine and requested variants."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.directory_lock import lock_directory
from kernelsweep.core.errors import InputError, StoppedError
from kernelsweep.core.files import PARTIAL_FILE_GLOB, write_atomic
from kernelsweep.core.row import Row
from kernelsweep.engine.aggregation import Aggregator
from kernelsweep.engine.confirmation import confirm_matrix
from kernelsweep.engine.disk_space import check_scratch_space
from kernelsweep.engine.futures import resolve_future, run_in_thread
from kernelsweep.engine.result_writer import ResultWriter
from kernelsweep.engine.run_plan import create_plan
from kernelsweep.engine.scheduler import Engine
from kernelsweep.results.reader import check_no_foreign_files
from kernelsweep.results.row_cache import WORK_DIRECTORY
from kernelsweep.study.loader import Study

RETRY_PAIRS_FILE = f"{WORK_DIRECTORY}/retry-pairs"
"""Exists after a run in which a paired timing failed transiently, and holds that run's id."""


class Session:
    def __init__(self, study: Study, output_directory: Path) -> None:
        self.study, self.output_directory = study, output_directory.absolute()
        self.engine = Engine()
        self.failure: BaseException | None = None
        """The first cause that was passed to `stop`."""
        self.on_progress: Callable[[int, int], None] = lambda finished_count, total_count: None
        self._directory_lock = ExitStack()
        self._has_directory_lock = False
        self._lock = threading.Lock()
        self._writer: ResultWriter | None = None
        self._requests: dict[str, Future[Row]] = {}
        self._finished_count = 0
        self._confirmation: Future[None] | None = None

    def make_plan(self) -> None:
        """Set `plan`, `aggregator`, `missing_ids` and `retry_ids`. Nothing is written, as a dry run needs."""
        check_scratch_space()
        if not (self.output_directory / "results.parquet").exists():
            self.engine.pool.warm_up()
        devices = resolve_devices([str(device) for device in self.study.devices])
        self.plan = create_plan(self.study, devices, self.output_directory, self.engine.pool)
        self.aggregator = Aggregator(self.plan)
        self.missing_ids, self.retry_ids = self.plan.find_pending_variants()
        self.plan.validate_variants(self.pending_ids, self.engine.pool)

    @property
    def pending_ids(self) -> list[str]:
        return [*self.missing_ids, *self.retry_ids]

    @property
    def measures_cpu(self) -> bool:
        return any(device.kind == "cpu" for device in self.plan.devices)

    def get_snakemake_arguments(self) -> list[str]:
        """Return the command-line arguments that the plan needs besides the default profile."""
        return []

    def lock_output_directory(self) -> None:
        """Hold the directory until `close`, and delete a killed run's partial files. Raises InputError."""
        if self._has_directory_lock:
            return
        work_directory = self.output_directory / WORK_DIRECTORY
        if not work_directory.is_dir():
            check_no_foreign_files(self.output_directory)
        try:
            work_directory.mkdir(parents=True, exist_ok=True)
            self._directory_lock.enter_context(lock_directory(work_directory))
        except BlockingIOError:
            raise InputError(
                f"{self.output_directory}: another run is writing there; wait for it, or use --out"
            ) from None
        except OSError as error:
            raise InputError(f"{self.output_directory}: cannot hold results: {error.strerror}") from None
        self._has_directory_lock = True
        for path in self.output_directory.rglob(PARTIAL_FILE_GLOB):
            path.unlink()

    def request_variants(self, variant_ids: Collection[str]) -> None:
        """Start measuring those of `variant_ids` that have not been requested yet, in the plan's order.

        Variants that are requested together share batches, so they are measured faster.
        """
        with self._lock:
            if self.failure:
                raise StoppedError("the run was stopped")
            if not (new_ids := {key for key in variant_ids if key not in self._requests}):
                return
            requests = {key: Future[Row]() for key in self.plan.variants if key in new_ids}
            self._requests |= requests
            writer = self._writer = self._writer or ResultWriter(self.plan.row_cache)
        self.on_progress(self._finished_count, len(self._requests))
        variants = {}
        for variant_id, request in requests.items():
            request.add_done_callback(self._finish_request)
            if row := writer.recover_row(variant_id):
                resolve_future(request, row)
            else:
                variants[variant_id] = self.plan.variants[variant_id]
        for variant_id, measurement in self.engine.submit_variants(variants, self.output_directory).items():
            measurement.add_done_callback(partial(_spool_row, writer, requests[variant_id]))

    def request_variant(self, variant_id: str) -> Future[Row]:
        """Return a future of the variant's row, which is resolved once that row would survive a kill."""
        self.request_variants([variant_id])
        return self._requests[variant_id]

    def publish_result(self, variant_id: str, path: Path) -> None:
        """Move the file of a variant whose request is resolved from the spool to `path`, atomically."""
        assert self._writer
        spool_path = self._writer.get_spool_path(variant_id)
        try:
            spool_path.replace(path)
        except OSError:  # `path` may be on another mount
            write_atomic(path, spool_path.read_bytes())
            spool_path.unlink()

    def _finish_request(self, request: Future[Row]) -> None:
        if error := request.exception():
            self.stop(error)
        else:
            self._finished_count += 1
            self.on_progress(self._finished_count, len(self._requests))

    def start_confirmation(self) -> Future[None]:
        """Time the missing pairs once the requested variants are measured, then close the engine.

        Every other variant of the plan must have its file. Later calls return the same future.
        """
        self._confirmation = self._confirmation or run_in_thread(self._confirm_pairs)
        return self._confirmation

    def _confirm_pairs(self) -> None:
        for request in list(self._requests.values()):
            request.result()
        rows = {variant_id: self.aggregator.get_row(variant_id) for variant_id in self.plan.variants}
        if confirm_matrix(self.engine, self.plan.matrix, rows, self.output_directory):
            (self.output_directory / RETRY_PAIRS_FILE).unlink(missing_ok=True)
        else:
            write_atomic(self.output_directory / RETRY_PAIRS_FILE, self.engine.run_id.encode())
        self.engine.close()

    def stop(self, cause: BaseException) -> None:
        """Terminate the helper processes and fail the unresolved requests. Only the first call counts."""
        with self._lock:
            if self.failure:
                return
            self.failure = cause
        self.engine.close()
        if self._writer:
            self._writer.close()
        for request in self._requests.values():
            resolve_future(request, StoppedError("the run was stopped"))

    def close(self) -> None:
        self.stop(StoppedError("the run has ended"))
        self._directory_lock.close()


def _spool_row(writer: ResultWriter, request: Future[Row], measurement: Future[Row]) -> None:
    """Pass the result of `measurement` through `writer` to `request`. This runs in the device's thread."""
    try:
        row = measurement.result()
        check_scratch_space(row["compiler"] or "")
    except Exception as error:
        resolve_future(request, error)
        return
    writer.submit_row(row, request)
    if row["device_kind"] == "cpu":
        request.exception()  # wait, so that the write does not overlap the next timing
