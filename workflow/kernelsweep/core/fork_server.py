"""A server that imports the library once and forks worker processes, which then start in milliseconds.

multiprocessing's fork server is unsuitable: it reruns the user's `__main__` in each process.
"""

import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple, NoReturn

_PRELOADED_MODULES = (
    "kernelsweep.execution.range_profiling",
    "kernelsweep.execution.worker",
    "kernelsweep.transform.floats.conversion",
)
_COMMAND = [
    sys.executable,
    "-P",
    "-c",
    "from kernelsweep.core.fork_server import _serve_requests; _serve_requests()",
]
_PYTHON_PATH = os.pathsep.join(entry for entry in sys.path if Path(entry).is_absolute())
"""The workers' import path. It is absolute, because Snakemake changes the working directory."""

_lock = threading.Lock()
_servers: list[tuple[subprocess.Popen[bytes], socket.socket]] = []


class ForkedProcess(NamedTuple):
    connection: Connection
    control_pipe: Connection
    """To the supervisor, which kills the worker when this is written to or closed (as when the parent dies).

    After the worker exits, the supervisor sends its exit code and the tail of its stderr.
    """


def start_server() -> socket.socket:
    """Start the server if necessary, without waiting for its imports, and return its request socket."""
    with _lock:
        if not _servers or _servers[0][0].poll() is not None:
            client_socket, server_socket = socket.socketpair()
            with server_socket:
                environment = {**os.environ, "PYTHONPATH": _PYTHON_PATH}
                process = subprocess.Popen(
                    _COMMAND,
                    stdin=server_socket.fileno(),
                    stdout=subprocess.DEVNULL,
                    env=environment,
                    start_new_session=True,
                )
            _servers[:] = [(process, client_socket)]
        return _servers[0][1]


def fork_worker(main: Callable[[Connection], None]) -> ForkedProcess:
    """Run `main` in a new process, with the caller's environment and directory, and a private TMPDIR."""
    (connection, child_connection), (control_pipe, child_control_pipe) = Pipe(), Pipe()
    with child_connection, child_control_pipe:
        socket.send_fds(start_server(), [b"."], [child_connection.fileno(), child_control_pipe.fileno()])
    control_pipe.send((main, dict(os.environ), Path.cwd()))
    return ForkedProcess(connection, control_pipe)


def _serve_requests() -> NoReturn:
    for name in _PRELOADED_MODULES:
        import_module(name)
    gc.freeze()  # garbage collection in the workers then neither scans nor copies the imported objects
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if not os.fork():
            _run_and_exit(_supervise_worker, *map(Connection, descriptors))
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _run_and_exit(function: Callable[..., None], *args: object) -> NoReturn:
    try:
        with suppress(EOFError, ConnectionError):
            function(*args)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _supervise_worker(connection: Connection, control_pipe: Connection) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Slurm signals every process of a job. The supervisor must outlive a worker that ignores SIGTERM.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main, environment, directory = control_pipe.recv()
    os.chdir(directory)
    temporary_directory = Path(tempfile.mkdtemp(prefix="kernelsweep-", dir=environment.get("TMPDIR")))
    try:
        os.dup2(os.open(temporary_directory / "stderr", os.O_WRONLY | os.O_CREAT), 2)
        if not (pid := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.setpgid(0, 0)
            control_pipe.close()
            os.set_inheritable(connection.fileno(), False)
            os.environ.clear()
            os.environ.update(environment, TMPDIR=str(temporary_directory), PYTHONPATH=_PYTHON_PATH)
            tempfile.tempdir = None
            _run_and_exit(main, connection)
        connection.close()
        os.setpgid(pid, pid)
        threading.Thread(target=_kill_on_request, args=(control_pipe, pid), daemon=True).start()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        _kill_group(pid)
        control_pipe.send(
            (exit_code, (temporary_directory / "stderr").read_text(errors="replace").strip()[-400:])
        )
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _kill_on_request(control_pipe: Connection, process_group: int) -> None:
    control_pipe.poll(None)
    _kill_group(process_group)


def _kill_group(process_group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process_group, signal.SIGKILL)
