"""kernelsweep tune"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelsweep.core.errors import InputError

Texts = list[str] | None
_AXIS = "NAME=VALUE[,VALUE...]"
_SEPARATOR = re.compile(r",(?![^()]*\))")


def tune(
    kernel: Annotated[str, typer.Argument(help="A kernel directory, or its name under kernels/.")],
    max_error: Annotated[float, typer.Option(help="The largest checked_error to accept, such as 1e-2.")],
    out: Annotated[Path | None, typer.Option(help="Default: results/<kernel>-tuning.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda:0 or opencl:<part of a name>.")] = "auto",
    param: Annotated[Texts, typer.Option("--param", "-P", metavar=_AXIS, help="Set a param.")] = None,
    define: Annotated[Texts, typer.Option("--define", "-D", metavar=_AXIS, help="Values to try.")] = None,
    precisions: Annotated[
        Texts, typer.Option(metavar="NAMES", help="Only these: fp16-packed,fp16,...")
    ] = None,
    flags: Annotated[Texts, typer.Option(metavar="NAMES", help="Only these: default,strict,mad,fast")] = None,
    objective: Annotated[
        str, typer.Option(help="time, or narrowest for the most narrowed variant, whatever its time.")
    ] = "time",
    cache: Annotated[str, typer.Option(help="hot, or cold to flush it before each launch.")] = "hot",
    timeout: Annotated[float, typer.Option(help="Seconds for one variant.")] = 60.0,
    seed: Annotated[int, typer.Option(help="The search's input seed; validation uses seed + 1.")] = 0,
) -> None:
    """Find the fastest variant within an error budget, and write its source and launch."""
    from rich.console import Console

    from kernelsweep.api.tune import tune as tune_kernel
    from kernelsweep.tuning.terminal import print_tuning_result

    axes = [dict(map(_parse_axis, option or ())) for option in (param, define)]
    filters = [[name for text in option or () for name in text.split(",")] for option in (precisions, flags)]
    tuning = tune_kernel(
        kernel,
        max_error,
        out,
        device,
        axes[0],
        axes[1],
        filters[0],
        filters[1],
        objective=objective,
        cache=cache,
        timeout=timeout,
        seed=seed,
    )
    print_tuning_result(tuning, Console())
    if tuning.winner is None:
        raise typer.Exit(1)


def _parse_axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if not name.strip() or not values.strip():
        raise InputError(f"'{text}': expected {_AXIS}")
    terms = _SEPARATOR.split(values.strip().removeprefix("[").removesuffix("]"))
    return name.strip(), list(map(_parse_term, terms))


def _parse_term(text: str) -> object:
    with suppress(ValueError):
        return json.loads(text)
    return text.strip()
