"""Run a study, and open its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kernelsweep.core import fork_server

if TYPE_CHECKING:
    import xarray as xr

    from kernelsweep.engine.aggregation import Aggregator
    from kernelsweep.engine.study_resolution import StudySource


def run(
    study: "StudySource" = None,
    out: Path | str | None = None,
    devices: Sequence[str] = (),
    progress: bool = True,
) -> "xr.Dataset":
    """Run a study given as a file, a mapping, a kernel directory or a results directory to repeat.

    Variants that already have a valid result in `out` are not measured again.
    """
    rows = run_study(study, out, devices, progress=progress).results.rows
    from kernelsweep.analysis.dataset import build_dataset

    return build_dataset(rows)


def load(folder: Path | str) -> "xr.Dataset":
    """Return the dataset of the finished results directory `folder`."""
    from kernelsweep.analysis.dataset import open_dataset

    return open_dataset(Path(folder))


def run_study(
    source: "StudySource",
    out: Path | str | None,
    devices: Sequence[str] = (),
    snakemake: Sequence[str] = (),
    progress: bool = True,
) -> "Aggregator":
    fork_server.start_server()  # first, so that its imports overlap these
    from kernelsweep.cluster.coordinator import CoordinatorSession, open_session
    from kernelsweep.engine.study_resolution import resolve_output_directory, resolve_study
    from kernelsweep.snakemake_adapter.launcher import run_workflow

    study = resolve_study(source, {"devices": devices} if devices else None)
    with (
        closing(open_session(study, resolve_output_directory(study, out))) as session,
        show_progress(
            progress and not snakemake and not isinstance(session, CoordinatorSession)
        ) as session.on_progress,
    ):
        run_workflow(session, snakemake)
        return session.aggregator


@contextmanager
def show_progress(enabled: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a `(completed, total)` callback, which draws a bar if `enabled` and stderr is interactive."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_visible = enabled and (console.is_terminal or console.is_jupyter)
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not is_visible
    ) as bar:
        task = bar.add_task("variants", total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
