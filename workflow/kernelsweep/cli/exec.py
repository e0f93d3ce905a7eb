"""`kernelsweep exec`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def exec(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory of `optimize`.")],
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")
    ],
) -> None:
    """Run an unmodified OpenCL program with the kernels that `optimize` chose."""
    from kernelsweep.api.exec import exec as execute_program
    from kernelsweep.application.process import exit_like_program

    result = execute_program(directory, command)
    for problem in result.describe_problems():
        print(f"kernelsweep: {problem}", file=sys.stderr, flush=True)
    exit_like_program(result.return_code)
