"""Every use of Snakemake beyond its Snakefile syntax and its plugin interfaces.

None of it is a stable API. pyproject.toml therefore admits one minor release of Snakemake, and
tests/snakemake_adapter/test_compat.py must pass before that bound is raised.
"""

import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake import cli
from snakemake.exceptions import ProtectedOutputException
from snakemake.executors import local
from snakemake.logging import logger
from snakemake.settings.enums import Quietness, RerunTrigger
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from kernelsweep.core.errors import KernelsweepError

LocalExecutor: Any = local.Executor
type RuleFunction = Callable[..., None]


class WorkflowState:
    """A read-only view of a Snakefile's `workflow` object."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_main_process(self) -> bool:
        """False in a process that Snakemake has spawned for one job, locally or on a cluster."""
        return self._workflow.is_main_process

    @property
    def is_cluster_job(self) -> bool:
        return self._workflow.remote_exec

    @property
    def is_dry_run(self) -> bool:
        return self._workflow.output_settings.dryrun

    @property
    def is_quiet(self) -> bool:
        return Quietness.ALL in (self._workflow.output_settings.quiet or ())

    @property
    def config_files(self) -> Sequence[Path]:
        return self._workflow.config_settings.configfiles

    @property
    def config_overrides(self) -> Mapping[str, Any]:
        """The values of `--config`."""
        return self._workflow.config_settings.config

    @property
    def command_line_config(self) -> Mapping[str, Any]:
        """The values of `--configfile` and `--config`, merged."""
        return self._workflow.config_settings.overwrite_config

    @property
    def core_count(self) -> int:
        return self._workflow.resource_settings.cores or 1

    @property
    def uses_threads(self) -> bool:
        """True with `--force-use-threads` or a cluster executor. Unknown while the Snakefile is parsed."""
        settings = self._workflow.execution_settings
        return bool(settings and settings.use_threads)

    @property
    def needs_complete_graph(self) -> bool:
        """Whether up-to-date jobs matter: to list, touch, force or select jobs, or to compare input sets."""
        workflow, settings = self._workflow, self._workflow.dag_settings
        return bool(
            not workflow.executor_plugin
            or workflow.dryrun
            or workflow.touch
            or RerunTrigger.INPUT in settings.rerun_triggers
            or settings.forceall
            or settings.forcerun
            or settings.until
            or settings.omit_from
            or settings.allowed_rules
        )

    def list_rule_functions(self) -> set[RuleFunction]:
        """Return the compiled `run:` block of each rule that has been defined so far."""
        return {rule.run_func for rule in self._workflow.rules}

    def list_pending_jobs(self) -> list[Any]:
        return list(self._workflow.dag.needrun_jobs())


def replace_local_executor(executor_class: type) -> None:
    """Register `executor_class` as the plugin `local` in this process. Call it while the Snakefile is parsed.

    A plugin with its own name would not do. A module's profile is not applied, a cluster executor runs local
    rules with `local`, and `executor` in the default profile would override `--profile`.
    """
    plugin: Any = SimpleNamespace(Executor=executor_class, common_settings=local.common_settings)
    registry = ExecutorPluginRegistry()
    registry.register_plugin(f"{registry.module_prefix}local", plugin)


def call_after_scheduler_creation(function: Callable[[], None]) -> None:
    """Call `function` once Snakemake has installed its SIGTERM handler. Use it in an executor's start hook.

    The scheduler creates the executors, then installs the handler, and then the workflow logs its resources.
    No hook follows that in a module or a cluster job.
    """

    def call_once(_: logging.LogRecord) -> bool:
        if threading.current_thread() is threading.main_thread():
            # A new list, because the logger is iterating over the current one.
            logger.filters = [other for other in logger.filters if other is not call_once]
            function()
        return True

    logger.addFilter(call_once)


def get_rule_function(job: Any) -> RuleFunction | None:
    return None if job.is_group() else job.rule.run_func


def is_local_rule(job: Any) -> bool:
    """Return whether the rule of `job` has `localrule: True` or no action. `job.is_local` is broader."""
    return job.rule.norun or job.rule.name in job.rule.workflow._localrules


def prepare_job(job: Any) -> None:
    """Delete the outputs and logs of `job`, and create their directories.

    Snakemake's `Job.prepare` does the same, in a time that is quadratic in the number of inputs.
    """
    if protected := [path for path in job.output if Path(path).is_file() and not os.access(path, os.W_OK)]:
        raise ProtectedOutputException(job, protected)
    for path in map(Path, (*job.output, *job.log)):
        path.unlink(missing_ok=True)
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)


def run_job(job: Any) -> None:
    """Call the `run:` block of `job` in this thread. It may use `output`, `log` and `wildcards`."""
    function = job.rule.run_func
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    function(**dict.fromkeys(parameters) | {"output": job.output, "log": job.log, "wildcards": job.wildcards})


def run_snakemake(arguments: Sequence[str]) -> KernelsweepError | None:
    """Run Snakemake's command line in this process. Return its failure, if any."""
    stderr_text = io.StringIO()
    try:
        with redirect_stderr(stderr_text):  # hides the announcement of the profile
            parser, options = cli.parse_args(list(arguments))
    except SystemExit:
        sys.stderr.write(stderr_text.getvalue())
        raise
    options.report = options.report and Path(options.report).absolute()
    with _collect_errors() as errors:
        if cli.args_to_api(options, parser):
            return None
    # `--quiet all` drops errors from both stderr and the log file. Otherwise they have been printed already.
    if Quietness.ALL in (options.quiet or ()) and not options.dryrun:
        return KernelsweepError("\n".join(["Snakemake failed:", *errors]))
    return KernelsweepError("Snakemake failed; see its messages above")


@contextmanager
def _collect_errors() -> Iterator[list[str]]:
    """Use a filter on Snakemake's logger, because Snakemake removes every handler when it starts."""
    errors: list[str] = []

    def record_error(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and (message := record.getMessage().strip()):
            errors.append(message)
        return True

    logger.addFilter(record_error)
    try:
        yield errors
    finally:
        logger.removeFilter(record_error)
