"""The `kernelsweep` command. Commands import the library inside their bodies, so that `--help` is instant."""

import atexit
import gc
import sys
from importlib import import_module

import typer

from kernelsweep.core.errors import InputError, KernelsweepError

# Each is a function of the same name in a module of the same name.
COMMANDS: tuple[str, ...] = (
    "run",
    "devices",
    "add",
    "convert",
    "inspect",
    "tune",
    "capture",
    "optimize",
    "exec",
    "compare",
    "merge",
    "report",
)


def create_application() -> typer.Typer:
    app = typer.Typer(
        help="Convert, check, time and explain GPU kernels across precisions, flags and devices.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"{__name__}.{name}"), name))
    return app


def main() -> None:
    # Nearly every object is an imported library's. Scanning those, now and at the exit, takes 0.3 s.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        create_application()(prog_name="kernelsweep")
    except KernelsweepError as error:
        print(f"kernelsweep: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        sys.exit(f"kernelsweep: {error}")
