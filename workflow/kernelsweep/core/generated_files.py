"""Write generated sources without overwriting a user's edits, which recorded content hashes detect."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelsweep.core.errors import InputError
from kernelsweep.core.files import write_atomic
from kernelsweep.core.hashing import compute_hash

HASHES_FILENAME = ".kernelsweep-receipt.json"


def write_generated_files(directory: Path, files: Mapping[str, bytes | Path], prune: bool = False) -> None:
    """Write `files` under `directory`, or raise InputError before any write if one would lose an edit.

    A file that is given as a path, on the same file system, is moved. With `prune`, unmodified files from
    earlier calls that are not in `files` are deleted.
    """
    with _translate_errors(directory):
        recorded_hashes = _read_hashes(directory)
        new_hashes = {name: _hash_content(content) for name, content in files.items()}
        existing_hashes = _hash_existing_files(directory, (*files, *recorded_hashes))
        unmodified_names = {name for name, _ in existing_hashes.items() & recorded_hashes.items()}
        for name in files.keys() & existing_hashes.keys() - unmodified_names:
            if existing_hashes[name] != new_hashes[name]:
                raise _make_conflict_error(directory / name)
        for name in unmodified_names - files.keys() if prune else ():
            if (directory / name).resolve().is_relative_to(directory.resolve()):
                (directory / name).unlink()
                _remove_empty_parents(directory, name)
        for name, content in files.items():
            if isinstance(content, Path):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                content.replace(directory / name)
            else:
                write_atomic(directory / name, content)
        write_atomic(directory / HASHES_FILENAME, json.dumps(recorded_hashes | new_hashes).encode())


def require_unmodified(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if a generated file in `directory` was edited, or one of `names` is a user's file."""
    with _translate_errors(directory):
        recorded_hashes = _read_hashes(directory)
        for name, content_hash in _hash_existing_files(directory, (*names, *recorded_hashes)).items():
            if content_hash != recorded_hashes.get(name):
                raise _make_conflict_error(directory / name)


@contextmanager
def _translate_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write to {directory}: {error}") from None


def _make_conflict_error(path: Path) -> InputError:
    return InputError(f"{path} exists and is not as kernelsweep left it; remove it or choose another --out")


def _read_hashes(directory: Path) -> dict[str, str]:
    path = directory / HASHES_FILENAME
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _hash_content(content: bytes | Path) -> str:
    return compute_hash(content.read_bytes() if isinstance(content, Path) else content)


def _hash_existing_files(directory: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: _hash_content(directory / name) for name in set(names) if (directory / name).exists()}


def _remove_empty_parents(directory: Path, name: str) -> None:
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (directory / parent).rmdir()
