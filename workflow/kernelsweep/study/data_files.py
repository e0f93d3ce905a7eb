"""Locate and hash the files that a kernel.yaml refers to."""

import hashlib
from pathlib import Path

from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.study.case import Case
from kernelsweep.study.yaml_loader import YamlPath


def require_file(directory: Path, name: str, yaml_path: YamlPath) -> Path:
    path = directory / name
    try:
        if path.is_file():
            return path
        sibling_names = [sibling.name for sibling in path.parent.glob(f"*{path.suffix}") if sibling.is_file()]
    except (OSError, ValueError) as error:
        raise yaml_path.make_error(f"cannot read '{name}': {error}") from None
    raise yaml_path.make_error(
        f"there is no file '{name}' in {directory.absolute()}"
        + (f"; {suggest_name(path.name, sibling_names)}" if sibling_names else "")
    )


def require_unchanged(case: Case, name: str) -> None:
    """Raise InputError if the data file `name` no longer has the hash that is part of `case.key`."""
    if hash_file(case.directory / name, YamlPath("")) != case.data_files[name]:
        raise InputError(f"{case.directory / name} changed while the study was running; run it again")


def hash_file(path: Path, yaml_path: YamlPath) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise yaml_path.make_error(f"{path}: {error.strerror}") from None
