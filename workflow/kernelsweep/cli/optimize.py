"""`kernelsweep optimize`."""

from pathlib import Path
from typing import Annotated

import typer

Texts = list[str] | None


def optimize(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program to run.")],
    max_error: Annotated[float, typer.Option(help="The largest error of the whole program, such as 1e-2.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the result.")] = Path("optimized"),
    verify: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A shell command that prints the error, from $KERNELSWEEP_RUN/stdout and "
            "$KERNELSWEEP_REFERENCE/stdout. Default: the error of all that the host reads back.",
        ),
    ] = None,
    objective: Annotated[
        str, typer.Option(help="time, or narrowest for the most narrowed choice, whatever its time.")
    ] = "time",
    precisions: Annotated[
        Texts, typer.Option(metavar="NAMES", help="Only these: fp16-packed,fp16,...")
    ] = None,
    flags: Annotated[Texts, typer.Option(metavar="NAMES", help="Only these: default,strict,mad,fast")] = None,
    keep: Annotated[
        Texts, typer.Option(metavar="NAMES", help="Values that stay wide: variable or function.variable.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for one variant of one kernel.")] = 60.0,
) -> None:
    """Narrow the kernels of an unmodified OpenCL program within an error budget. It is run many times."""
    from rich.console import Console

    from kernelsweep.api.optimize import optimize as optimize_command
    from kernelsweep.application.optimization.terminal import print_optimization_result

    lists = [
        [name for text in option or () for name in text.split(",")] for option in (precisions, flags, keep)
    ]
    result = optimize_command(
        command, max_error, out, verify, lists[0], lists[1], lists[2], objective=objective, timeout=timeout
    )
    print_optimization_result(result, Console())
