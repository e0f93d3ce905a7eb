"""`kernelsweep add`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def add(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The kernel's .cl or .cu files.")],
    entry: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The kernel to run; repeat it for several steps.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write it; by default, beside FILE.")
    ] = None,
    define: Annotated[
        list[str] | None, typer.Option("--define", "-D", metavar="NAME=VALUE", help="A macro.")
    ] = None,
    include: Annotated[
        list[Path] | None, typer.Option("--include", "-I", metavar="DIR", help="An include directory.")
    ] = None,
) -> None:
    """Draft a kernel.yaml from a kernel's signature."""
    from kernelsweep.api.add import add as add_kernel

    pairs = (text.partition("=") for text in define or ())
    values = {name: value if equals else "1" for name, equals, value in pairs}
    defines: dict[str, int | str] = {
        name: int(value) if value.isdecimal() else value for name, value in values.items()
    }
    path = add_kernel(files, entry or (), out, defines, include or ())
    print(path.read_text(errors="replace"))
    print(f"Wrote {path}. Check its guesses, then try it: kernelsweep run {shlex.quote(str(path.parent))}")
