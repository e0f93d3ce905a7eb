"""The Python API of `kernelsweep optimize`."""

import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from kernelsweep.application.optimization.optimizer import optimize_program
from kernelsweep.application.optimization.result import OptimizationResult
from kernelsweep.application.optimization.settings import OptimizationSettings
from kernelsweep.core.errors import InputError
from kernelsweep.core.flags import parse_preset
from kernelsweep.core.precisions import parse_precision
from kernelsweep.tuning.objectives import parse_objective


def optimize(
    command: Sequence[str | Path],
    max_error: float,
    out: str | Path = "optimized",
    verify: str | None = None,
    precisions: Sequence[str] = (),
    flags: Sequence[str] = (),
    keep: Sequence[str] = (),
    *,
    objective: str = OptimizationSettings.objective.name,
    timeout: float = OptimizationSettings.timeout,
    progress: bool = True,
) -> OptimizationResult:
    """Choose substitutes for the kernels of the OpenCL program `command`, which is run many times.

    The whole program stays within `max_error`: in what its host reads back, or in what the shell command
    `verify` prints. `exec(out, command)` then runs it with those substitutes.
    """
    for name, value in {"command": command, "precisions": precisions, "flags": flags, "keep": keep}.items():
        if isinstance(value, str):
            raise InputError(f"`{name}` is a list, not one string: {value.split()}")
    if not command:
        raise InputError("name the program after --, as in `-- ./program ARGUMENTS`")
    settings = OptimizationSettings(
        max_error,
        parse_objective(objective),
        tuple(parse_precision(name).name for name in precisions) or OptimizationSettings.precisions,
        tuple(parse_preset(name).name for name in flags) or OptimizationSettings.flags,
        tuple(keep),
        verify,
        timeout,
    )
    console = Console(stderr=True)
    is_visible = progress and (console.is_terminal or console.is_jupyter)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not is_visible
    ) as bar:
        task = bar.add_task("")
        return optimize_program(
            [os.fspath(argument) for argument in command],
            Path(out),
            settings,
            lambda text: bar.update(task, description=text),
        )
