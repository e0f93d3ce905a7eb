"""Runs the shipped Snakefile in this process, for `kernelsweep run`, the Python API and cluster shards."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.engine.aggregation import preload_writers
from kernelsweep.engine.session import Session

SWITCH_INTERVAL_S = 0.0005
"""With Python's default of 5 ms, a compile process would wait for its next task a quarter of the time."""

launched_session: ContextVar[Session | None] = ContextVar("launched_session", default=None)
"""Passes the planned session to the Snakefile. Snakemake's `config` is deep-copied, so it cannot."""


def run_workflow(session: Session, arguments: Sequence[str] = ()) -> None:
    """Bring the session's output directory up to date. `arguments` are appended to Snakemake's."""
    with _enter_session(session), ThreadPoolExecutor(1) as importer:
        session.lock_output_directory()
        imports: Future[Any] = importer.submit(import_module, "kernelsweep.snakemake_adapter.compat")
        session.make_plan()
        if session.pending_ids:
            imports = importer.submit(preload_writers)
            # Measure while Snakemake starts, unless `arguments` may select jobs or that would disturb a CPU.
            if not arguments and not session.measures_cpu:
                session.request_variants(session.pending_ids)
        imports.result()
        from kernelsweep.snakemake_adapter.compat import run_snakemake

        failure = run_snakemake(
            [
                *("--snakefile", str(SHIPPED_DIRECTORY / "Snakefile")),
                *("--workflow-profile", str(SHIPPED_DIRECTORY / "profiles/default/config.yaml")),
                *("--directory", str(session.output_directory), "--cores", "all"),
                *([*session.get_snakemake_arguments(), *arguments] or ["--quiet", "all"]),
            ]
        )
    if error := session.failure or failure:
        raise error


@contextmanager
def _enter_session(session: Session) -> Iterator[None]:
    """Set `launched_session`. On exit, also restore the interpreter settings that a run changes."""
    interval = sys.getswitchinterval()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    token = launched_session.set(session)
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    try:
        yield
    finally:
        launched_session.reset(token)
        sys.setswitchinterval(interval)
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
