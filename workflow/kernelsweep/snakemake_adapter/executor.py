"""The executor plugin that runs kernelsweep's jobs in the controller, where the engine is."""

import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.errors import KernelsweepError
from kernelsweep.snakemake_adapter import compat

if TYPE_CHECKING:
    from kernelsweep.snakemake_adapter.rules import SweepJobs


class SweepExecutor(compat.LocalExecutor):
    """Runs the Snakefile's local rules one at a time in one thread, and other jobs as Snakemake does.

    A `measure` job is queued only when its variant is measured, so thousands of them can be pending. Outputs
    are written atomically, so they need no incomplete markers.
    """

    def __post_init__(self) -> None:
        """The start hook. A workflow may import several sweeps as modules."""
        super().__post_init__()
        self._state = compat.WorkflowState(self.workflow)
        self._job_thread = ThreadPoolExecutor(1, "job")
        self._is_stopped = False
        jobs_by_sweep = group_by(self._state.list_pending_jobs(), _get_sweep)
        self._sweeps = [sweep for sweep in jobs_by_sweep if sweep and self._state.is_main_process]
        for sweep in self._sweeps:
            sweep.start({path for job in jobs_by_sweep[sweep] for path in job.output})
        if any(jobs_by_sweep) and threading.current_thread() is threading.main_thread():
            compat.call_after_scheduler_creation(self._install_signal_handlers)

    def _install_signal_handlers(self) -> None:
        """Replace Snakemake's SIGTERM handler, which waits for all running jobs, and so for the whole sweep.

        It also deadlocks if the signal arrives while a job's end is handled, as when Slurm stops a job.
        """
        if self._state.is_cluster_job:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        else:
            signal.signal(signal.SIGINT, _raise_interrupt)
            signal.signal(signal.SIGTERM, _raise_interrupt)

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        for job in jobs:
            if (sweep := _get_sweep(job)) and compat.is_local_rule(job):
                self._submit_job(sweep, job)
            else:
                super().run_jobs([job])

    def _submit_job(self, sweep: "SweepJobs", job: Any) -> None:
        def enqueue_job(_: object = None) -> None:
            with suppress(RuntimeError):  # the executor has been shut down
                self._job_thread.submit(self._run_job, sweep, job)

        if not self._state.is_quiet:
            self.run_job_pre(job)
        self.report_job_submission(SubmittedJobInfo(job), register_job=False)
        try:
            compat.prepare_job(job)
            request = sweep.request_outputs(job.output)
        except (KernelsweepError, OSError) as error:
            self._fail_run(sweep, job, error)
            return
        if request:
            request.add_done_callback(enqueue_job)
        else:
            enqueue_job()

    def _run_job(self, sweep: "SweepJobs", job: Any) -> None:
        try:
            compat.run_job(job)
        except Exception as error:
            self._fail_run(sweep, job, error)
        else:
            self.report_job_success(SubmittedJobInfo(job))

    def _fail_run(self, sweep: "SweepJobs", job: Any, error: Exception) -> None:
        """A variant's failure is a row, so a job's exception is fatal. Report only the first one."""
        if self._is_stopped:
            return
        cause = sweep.session.failure or error
        self._stop_sweeps(cause)
        for path in job.log:
            with suppress(OSError):
                Path(path).write_text(f"{cause}\n")
        is_expected = isinstance(cause, KernelsweepError | OSError)
        self.workflow.scheduler.executor_error_callback(WorkflowError(str(cause)) if is_expected else cause)

    def _stop_sweeps(self, cause: BaseException) -> None:
        self._is_stopped = True
        for sweep in self._sweeps:
            sweep.session.stop(cause)

    def cancel(self) -> None:
        """Snakemake calls this while it handles an interrupt or an error of its own."""
        self._job_thread.shutdown(wait=False, cancel_futures=True)
        self._stop_sweeps(sys.exception() or KeyboardInterrupt())
        self._job_thread.shutdown()
        super().cancel()

    def shutdown(self) -> None:
        self._job_thread.shutdown(cancel_futures=True)
        super().shutdown()


def _get_sweep(job: Any) -> "SweepJobs | None":
    """Return the `sweep` of the Snakefile that defines the rule of `job`, or None for another workflow's."""
    function = compat.get_rule_function(job)
    sweep = function.__globals__.get("sweep") if function else None
    return sweep if function in getattr(sweep, "rule_functions", ()) else None


def _raise_interrupt(*_: object) -> None:
    raise KeyboardInterrupt
