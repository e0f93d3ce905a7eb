"""The files on which each case's Python reference and `verify` function depend, as traced in this process.

They are known only after the function has run, so they are stored in the row, not hashed into its id.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kernelsweep.core.errors import TransientError
from kernelsweep.core.file_fingerprints import DIRECTORY, has_changed
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.execution.file_tracing import FileTrace
from kernelsweep.study.case import Case


@dataclass
class _DependencyRecord:
    fingerprints: dict[str, str] = field(default_factory=dict)
    change_count: int = 0


_records: dict[tuple[Path, str], _DependencyRecord] = {}
_loaded_libraries: dict[str, str] = {}


def compute_reference_key(case: Case, name: str) -> str:
    """Return a key that two cases share exactly if the output `name` has the same reference in both.

    The key does not cover the types in the source.
    """
    if name not in case.reference:
        return compute_hash(name, case.key)
    uses, scope = case.reference_dependencies[name], {**case.params, **case.defines}
    used_values = {
        spelling: case.args[resolved].key if resolved in case.args else scope[resolved]
        for spelling, resolved in uses.names.items()
    }
    return compute_hash(uses.key, used_values, case.args[name].key)


def _get_record_key(case: Case, output_name: str | None) -> tuple[Path, str]:
    """Cases that share a cached reference share its record."""
    return case.directory, case.key if output_name is None else compute_reference_key(case, output_name)


def _list_record_keys(case: Case) -> list[tuple[Path, str]]:
    names = [name for name, uses in case.reference_dependencies.items() if uses.files]
    return [_get_record_key(case, name) for name in (*names, *([None] if case.verify else []))]


def refresh_dependencies(case: Case) -> str:
    """Return a token for the cache keys of the case's references, which changes when a dependency has."""
    keys = _list_record_keys(case)
    for key in keys:
        record = _records.setdefault(key, _DependencyRecord())
        if has_changed(case.directory, record.fingerprints):
            _records[key] = _DependencyRecord(change_count=record.change_count + 1)
    return f"{case.directory}:{[_records[key].change_count for key in keys]}" if keys else ""


def get_dependency_columns(case: Case) -> Row:
    """Return the columns to add to a row of `case`, after its references and `verify` have run."""
    records = [_records[key] for key in _list_record_keys(case) if key in _records]
    fingerprints = {name: value for record in records for name, value in record.fingerprints.items()}
    return {"dependencies": dict(sorted(fingerprints.items()))} if fingerprints else {}


@contextmanager
def record_dependencies(case: Case, output_name: str | None) -> Iterator[FileTrace]:
    """Yield the trace for one call of an output's reference, or of `verify` if `output_name` is None."""
    trace = FileTrace()
    try:
        yield trace
    finally:
        record = _records.setdefault(_get_record_key(case, output_name), _DependencyRecord())
        # A reference's result may be cached from an earlier call, whose fingerprints take precedence.
        earlier = {} if output_name is None else record.fingerprints
        record.fingerprints = _get_relative_fingerprints(case, trace) | earlier
        for path in trace.libraries & trace.fingerprints.keys():
            if _loaded_libraries.setdefault(path, trace.fingerprints[path]) != trace.fingerprints[path]:
                # A shared library cannot be reloaded. This error retries the call in a new worker.
                raise TransientError(f"{path} was modified after the worker process loaded it")


def _get_relative_fingerprints(case: Case, trace: FileTrace) -> dict[str, str]:
    directory, fingerprints = case.directory.resolve(), {}
    for path, fingerprint in trace.fingerprints.items():
        name = os.path.relpath(path, directory) + "/" * path.endswith("/")
        is_ancestor = fingerprint == DIRECTORY and directory.is_relative_to(path)
        # The case's key covers `data_files`.
        if name not in case.data_files and not is_ancestor:
            # Parquet needs UTF-8. An escaped name matches no file, so its row is measured on every run.
            fingerprints[os.fsencode(name).decode(errors="backslashreplace")] = fingerprint
    return fingerprints
