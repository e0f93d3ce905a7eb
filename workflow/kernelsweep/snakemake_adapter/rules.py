"""The input functions and the bodies of the Snakefile's rules."""

import atexit
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from kernelsweep.core.directory_lock import has_lease
from kernelsweep.core.errors import InputError, KernelsweepError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.engine.aggregation import preload_writers
from kernelsweep.engine.futures import run_in_thread
from kernelsweep.engine.session import RETRY_PAIRS_FILE, Session
from kernelsweep.engine.study_resolution import resolve_output_directory, resolve_study
from kernelsweep.results.row_cache import WORK_DIRECTORY
from kernelsweep.snakemake_adapter import compat
from kernelsweep.snakemake_adapter.executor import SweepExecutor
from kernelsweep.snakemake_adapter.launcher import SWITCH_INTERVAL_S, launched_session
from kernelsweep.study.loader import Study, load_study

type SessionFactory = Callable[[Study, Path], Session]


class SweepJobs:
    """The Snakefile's `sweep`. In a process that was spawned for one job it has paths, but no `session`.

    A stamp is an empty file that is named by a hash. When the hash changes the file is missing, so Snakemake
    reruns the jobs that have it as an input.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any], open_session: SessionFactory) -> None:
        self.state = compat.WorkflowState(workflow)
        self.rule_functions: set[compat.RuleFunction] = set()
        self.study_stamp: list[str] = []
        self.pair_retry_stamp: list[str] = []
        self.variant_retry_stamp: list[str] = []
        # Snakemake inspects and calls a function for every job, so these are constants where possible.
        self.threads: int | Callable[[Any], int] = 0
        self.measure_input: list[str] | Callable[[Any], list[str]] = []
        self._earlier_rule_functions = self.state.list_rule_functions()
        self._variant_ids: dict[str, str] = {}
        """By the path of the result file."""
        self._retry_ids: set[str] = set()
        with _raise_as_workflow_error():
            if not self.state.is_main_process:
                self.directory = Path(config.get("out") or _read_config(self.state, config)[1])
                return
            if session := launched_session.get():
                self.session, self.directory = session, Path()
            else:
                study, self.directory = _read_config(self.state, config)
                self.session = self._plan_session(open_session(study, self.directory))
        plan = self.session.plan
        self._variant_ids = {self.get_path(plan.get_result_path(key)): key for key in plan.variants}
        self._retry_ids = set(self.session.retry_ids)
        self.study_stamp = [self.get_path(plan.stamp_path)]
        if self.session.measures_cpu:
            self.threads = self._get_threads
        if self._retry_ids:
            self.measure_input = self._get_retry_stamp
            paths = [path for path, key in self._variant_ids.items() if key in self._retry_ids]
            self.variant_retry_stamp = [self._get_stamp_path("retry", list(map(_get_mtime, paths)))]
        if (marker := self.directory / RETRY_PAIRS_FILE).exists():
            self.pair_retry_stamp = [self._get_stamp_path("pairs", marker.read_bytes())]

    def _plan_session(self, session: Session) -> Session:
        atexit.register(session.close)
        # Planning may wait for another run's timing, so refuse a locked directory first.
        if not self.state.is_dry_run and has_lease(self.directory / WORK_DIRECTORY):
            session.lock_output_directory()
        session.make_plan()
        return session

    def register_rules(self) -> None:
        """Have `SweepExecutor` run the rules that were defined since this object was created."""
        self.rule_functions = self.state.list_rule_functions() - self._earlier_rule_functions
        if self.state.is_main_process or self.state.is_cluster_job:
            compat.replace_local_executor(SweepExecutor)

    def get_path(self, relative_path: str) -> str:
        return str(self.directory / relative_path)

    def _get_stamp_path(self, prefix: str, state: object) -> str:
        return self.get_path(f"{WORK_DIRECTORY}/{prefix}-{compute_hash(state)}.stamp")

    def get_variant_files(self, wildcards: Any) -> list[str]:
        """Return the result files that decide whether the aggregated files are up to date.

        A job in the graph costs 15 kB and a millisecond, so of the finished variants only the newest is
        listed, unless Snakemake needs them all.
        """
        if not self.state.is_main_process or self.state.needs_complete_graph:
            return list(self._variant_ids)
        pending_ids = set(self.session.pending_ids)
        paths = [path for path, key in self._variant_ids.items() if key in pending_ids]
        finished_paths = [path for path, key in self._variant_ids.items() if key not in pending_ids]
        return [*paths, max(finished_paths, key=_get_mtime)] if finished_paths else paths

    def _get_retry_stamp(self, wildcards: Any) -> list[str]:
        return self.variant_retry_stamp if wildcards.id in self._retry_ids else []

    def _get_threads(self, wildcards: Any) -> int:
        return self.state.core_count if self._reserves_cores else 0

    @property
    def _reserves_cores(self) -> bool:
        """Without the default profile, a CPU timing excludes the other jobs of the importing workflow."""
        return self.session.measures_cpu and not self.state.uses_threads

    def start(self, outputs: Collection[str]) -> None:
        """Lock the directory, and let the engine run ahead of the jobs that will write `outputs`."""
        with _raise_as_workflow_error():
            self.session.lock_output_directory()
            sys.setswitchinterval(SWITCH_INTERVAL_S)
            run_in_thread(preload_writers)
            if not self._reserves_cores:
                self.session.request_variants(self._find_variant_ids(outputs))
                if self.get_path("results.parquet") in outputs:
                    self.session.start_confirmation()

    def request_outputs(self, outputs: Iterable[str]) -> Future[Row] | None:
        """Request the variant whose result file is among a job's `outputs`, if there is one."""
        variant_ids = self._find_variant_ids(outputs)
        return self.session.request_variant(variant_ids[0]) if variant_ids else None

    def _find_variant_ids(self, paths: Iterable[str]) -> list[str]:
        return [self._variant_ids[path] for path in map(str, paths) if path in self._variant_ids]

    def measure_variant(self, variant_id: str, output: str, log: str) -> None:
        if variant_id not in self.session.plan.variants:
            raise InputError(f"{output}: the study has no variant with this id")
        row = self.session.request_variant(variant_id).result()
        if message := row["message"]:
            Path(log).write_text(f"{message}\n", "utf-8")
        self.session.publish_result(variant_id, Path(output))

    def write_stamp(self, output: str) -> None:
        path = Path(output)
        for old_path in path.parent.glob(f"{path.name.partition('-')[0]}-*.stamp"):
            old_path.unlink()
        if output in self.study_stamp:
            self.session.aggregator.save_snapshot()  # now, before the study's files can be edited
        path.touch()


def _get_mtime(path: str) -> int:
    return Path(path).stat().st_mtime_ns


def _read_config(state: compat.WorkflowState, config: Mapping[str, Any]) -> tuple[Study, Path]:
    """Return the study and the output directory that Snakemake's `config` specifies."""
    values = {key: value for key, value in config.items() if key not in ("study", "out")}
    if "study" in config:
        study = resolve_study(config["study"], values)
    elif config == state.command_line_config and len(state.config_files) == 1:
        # Parse the file again with our loader, which supports YAML 1.2 and reports line numbers.
        overrides = {key: value for key, value in values.items() if key in state.config_overrides}
        study = resolve_study(state.config_files[0], overrides)
    elif "kernels" in values:
        study = load_study(values, state.config_files[0].parent if state.config_files else None)
    else:
        study = resolve_study(None, values)
    directory = resolve_output_directory(study, config.get("out"))
    if {"{", "}"} & set(str(directory)):
        raise InputError(
            f"{directory}: Snakemake takes braces in a path for wildcards; use `kernelsweep run`"
        )
    return study, directory


@contextmanager
def _raise_as_workflow_error() -> Iterator[None]:
    """Snakemake prints a WorkflowError without a traceback."""
    try:
        yield
    except KernelsweepError as error:
        raise WorkflowError(str(error)) from None
