"""Call a Python reference or `verify` function, isolated from earlier calls in the same process."""

import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from kernelsweep.execution.file_tracing import FileTrace, is_installed, trace_files


def call_user_function(
    path: Path, function_name: str, args: Sequence[Any], kwargs: Mapping[str, Any], trace: FileTrace
) -> Any:
    """Call the function in its file's directory, on copies of the arrays in `kwargs`.

    Raises ValueError, with the file and line, for any exception in the user's code.
    """
    directory = path.parent.resolve()
    copies = {
        name: value.copy() if isinstance(value, np.ndarray) else value for name, value in kwargs.items()
    }
    try:
        with chdir(directory), redirect_stdout(sys.stderr), _isolate_imports(), trace_files(trace):
            sys.path.insert(0, str(directory))
            return runpy.run_path(str(directory / path.name))[function_name](*args, **copies)
    except (Exception, SystemExit) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if _is_user_file(frame.filename)
        ]
        location = (
            f"{os.path.relpath(frames[-1].filename, directory)}:{frames[-1].lineno}" if frames else path.name
        )
        raise ValueError(f"{location}: {type(error).__name__}: {error}") from None


@contextmanager
def _isolate_imports() -> Iterator[None]:
    """Unload the user's modules after the block: they may be edited, or differ between kernels."""
    module_names, search_path, finders = set(sys.modules), list(sys.path), set(sys.path_importer_cache)
    dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        for name in [name for name in set(sys.modules) - module_names if _is_user_module(sys.modules[name])]:
            del sys.modules[name]
        for entry in set(sys.path_importer_cache) - finders:
            del sys.path_importer_cache[entry]
        sys.path[:] = search_path
        sys.dont_write_bytecode = dont_write_bytecode


def _is_user_module(module: object) -> bool:
    if not (spec := getattr(module, "__spec__", None)):
        return False
    locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(map(_is_user_file, locations))


def _is_user_file(path: str) -> bool:
    return path.startswith("/") and not is_installed(path)
