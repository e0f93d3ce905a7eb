"""`kernelsweep capture`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer


def capture(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program to run.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write the kernel directories and study.yaml.")
    ] = Path("captured"),
    kernel: Annotated[
        str, typer.Option(metavar="GLOB", help="Write only the kernels with such a name.")
    ] = "*",
    disk_limit: Annotated[
        float,
        typer.Option(metavar="GIB", help="The limit on the buffers that are saved while the program runs."),
    ] = 8,
) -> None:
    """Run an unmodified OpenCL program, and write its launches as kernel directories and a study."""
    from kernelsweep.api.capture import capture as capture_command
    from kernelsweep.application.capture import STUDY_FILENAME, ShimNotLoadedError
    from kernelsweep.application.capture_summary import format_capture
    from kernelsweep.application.process import exit_like_program

    try:
        result = capture_command(command, out, kernel, disk_limit)
    except ShimNotLoadedError as error:
        print(f"kernelsweep: {error}", file=sys.stderr, flush=True)
        return exit_like_program(error.return_code or 1)
    lines = [format_capture(result)]
    if any(entry.directories for entry in result.kernels):
        lines.append(f"Measure them with: kernelsweep run {shlex.quote(str(out / STUDY_FILENAME))}")
    print(*lines, sep="\n", file=sys.stderr, flush=True)
    return exit_like_program(result.return_code)
