"""Record the files that user code reads, lists or tests for existence while it runs in this process."""

import inspect
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from kernelsweep.core.file_fingerprints import DIRECTORY, MISSING, SPECIAL, compute_fingerprint
from kernelsweep.core.files import PACKAGE_DIRECTORY
from kernelsweep.core.paths import normalize_path

_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib")
_INSTALLATION_DIRECTORIES = tuple(
    f"{directory}/"
    for path in (
        *_SYSTEM_DIRECTORIES,
        str(PACKAGE_DIRECTORY),
        sys.executable,
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    )
    for directory in {path, os.path.realpath(path)}
)
_UNAUDITED_FUNCTIONS = ("stat", "lstat", "access", "fspath")
"""Functions of `os` that raise no audit event. Libraries such as h5py pass their paths to `fspath`."""
_AUDITED_EVENTS = frozenset(
    {"open", "import", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen"}
    | {f"os.{name}" for name in ("listdir", "scandir", "mkdir", "remove", "rename", "rmdir")}
)

_active_traces: list["FileTrace"] = []
_thread_state = threading.local()


def is_installed(path: str) -> bool:
    """Return whether the absolute `path` belongs to the system, the interpreter or an installed package."""
    path += "/"
    return (
        path.startswith(_INSTALLATION_DIRECTORIES) or "/site-packages/" in path or "/dist-packages/" in path
    )


class FileTrace:
    def __init__(self) -> None:
        self.fingerprints: dict[str, str] = {}
        """By absolute path, as of the first access. A trailing `/` denotes a directory listing."""
        self.libraries: set[str] = set()
        """The shared libraries among `fingerprints`."""
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()
        self._initial_sys_path = set(sys.path)

    def record_event(self, event: str, args: tuple[Any, ...]) -> None:
        match event:
            case "open":
                write_only = args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                (self._record_write if write_only else self._record_read)(args[0])
            case "os.listdir" | "os.scandir":
                self._record_path("." if args[0] is None else args[0], suffix="/")
            case "os.mkdir" | "os.remove" | "os.rmdir":
                self._record_write(args[0])
            case "os.rename":
                self._record_write(args[0])
                self._record_write(args[1])
            case "import" | "ctypes.dlopen":
                if path := self._record_if_file(args[1] if event == "import" else args[0]):
                    self.libraries.add(path)
            case "subprocess.Popen":
                for argument in args[1]:
                    self._record_if_file(Path(os.fsdecode(args[2] or "."), os.fsdecode(argument)))
            case "os.fspath" | "sqlite3.connect":
                self._record_if_file(args[0])
            case "find_spec":
                self._record_module_candidates(*args)
            case _:
                self._record_path(args[0])

    def _record_path(self, argument: Any, suffix: str = "") -> str | None:
        path = _get_user_path(argument)
        if path is None or path in self._written_paths:
            return None
        if path + suffix not in self.fingerprints:
            self.fingerprints[path + suffix] = compute_fingerprint(path + suffix)
        return path

    def _record_if_file(self, argument: Any) -> str | None:
        path = _get_user_path(argument)
        return self._record_path(path) if path and Path(path).is_file() else None

    def _record_read(self, argument: Any) -> None:
        if path := self._record_path(argument):
            self._read_paths.add(path)

    def _record_write(self, argument: Any) -> None:
        """A file that the code writes before it reads it is an output, not a dependency."""
        if (path := _get_user_path(argument)) and path not in self._read_paths:
            self._written_paths.add(path)
            self.fingerprints.pop(path, None)

    def _record_module_candidates(self, name: str, package_path: Sequence[str] | None) -> None:
        """Record the files whose creation would change the result of `import name`."""
        if name.partition(".")[0] in sys.stdlib_module_names:
            return
        spec = PathFinder.find_spec(name, package_path)
        if spec and spec.origin and is_installed(spec.origin):
            return
        stem = name.rpartition(".")[2]
        for directory in package_path or set(sys.path) - self._initial_sys_path:
            self._record_path(Path(directory, f"{stem}.py"))
            self._record_path(Path(directory, stem, "__init__.py"))

    def find_spec(self, name: str, package_path: Sequence[str] | None, _target: object = None) -> None:
        """The `sys.meta_path` protocol. Returning None passes the import on to the next finder."""
        _dispatch_event("find_spec", (name, package_path))

    def drop_temporary_files(self) -> None:
        """Forget the files that no longer exist, such as those that a child process created."""
        for path, fingerprint in list(self.fingerprints.items()):
            if fingerprint not in (MISSING, DIRECTORY, SPECIAL) and not Path(path).exists():
                del self.fingerprints[path]


def _get_user_path(argument: Any) -> str | None:
    """Return `argument` as an absolute path, or None for a file descriptor or an installed file."""
    if not isinstance(argument, str | bytes | os.PathLike):
        return None
    path = str(normalize_path(os.fsdecode(argument)))
    return None if is_installed(path) or "/__pycache__/" in f"{path}/" else path


def _is_caused_by_import_system(event: str) -> bool:
    """True for importlib's directory scans, and while an installed package initialises itself."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    if frame and event == "os.listdir" and frame.f_code.co_filename.startswith("<frozen importlib"):
        return True
    while frame and (frame.f_code.co_filename.startswith("<") or is_installed(frame.f_code.co_filename)):
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith("/"):
            return True
        frame = frame.f_back
    return False


def _dispatch_event(event: str, args: tuple[Any, ...]) -> None:
    if not _active_traces or getattr(_thread_state, "is_recording", False):
        return
    _thread_state.is_recording = True
    try:
        # An invalid path must raise in the function that received it, not here.
        with suppress(OSError, ValueError, TypeError):
            if not _is_caused_by_import_system(event):
                _active_traces[-1].record_event(event, args)
    finally:
        _thread_state.is_recording = False


def _handle_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if not _active_traces or event not in _AUDITED_EVENTS:
        return
    path = args[0]
    if event == "open" and isinstance(path, str) and "/__pycache__/" in path and path.endswith(".pyc"):
        # Bytecode is validated by size and whole seconds, so it can miss an edit.
        # After an OSError, importlib reads the source instead.
        if not is_installed(path):
            raise FileNotFoundError(path)
    else:
        _dispatch_event(event, args)


@cache
def _install_audit_hook() -> None:
    """An audit hook cannot be removed, so only a process that runs user code gets one."""
    sys.addaudithook(_handle_audit_event)


def _wrap_function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call_traced(path: Any, *args: Any, **kwargs: Any) -> Any:
        _dispatch_event(f"os.{name}", (path,))
        return function(path, *args, **kwargs)

    return call_traced


@contextmanager
def trace_files(trace: FileTrace) -> Iterator[None]:
    """Record into `trace` the file accesses of every thread during the block."""
    _install_audit_hook()
    with ExitStack() as cleanup:
        cleanup.callback(trace.drop_temporary_files)
        for name in _UNAUDITED_FUNCTIONS:
            cleanup.callback(setattr, os, name, getattr(os, name))
            setattr(os, name, _wrap_function(name, getattr(os, name)))
        sys.meta_path.insert(0, trace)
        cleanup.callback(sys.meta_path.remove, trace)
        _active_traces.append(trace)
        cleanup.callback(_active_traces.pop)
        yield
