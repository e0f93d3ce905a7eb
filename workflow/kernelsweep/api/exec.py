"""The Python API of `kernelsweep exec`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from kernelsweep.application.process import create_trace_directory
from kernelsweep.application.substitution import SubstitutedRun, run_with_table


def exec(
    directory: str | Path,
    command: Sequence[str | Path],
    stdin: IO[bytes] | int | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
) -> SubstitutedRun:
    """Run the OpenCL program `command` with the kernels that `optimize` wrote to `directory`.

    The program inherits the streams that are None. The result's `return_code` is nonzero if the program
    failed or a substitute overflowed, and `describe_problems` gives what the command line prints.
    """
    with create_trace_directory() as trace_directory:
        return run_with_table(
            [os.fspath(argument) for argument in command],
            Path(directory, "table"),
            trace_directory,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )
