"""A snapshot of a study and its kernels in the results directory, which makes the run repeatable."""

import io
import json
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from kernelsweep.core.errors import InputError
from kernelsweep.core.file_fingerprints import DIRECTORY, MISSING, SPECIAL, has_changed, list_entries
from kernelsweep.core.files import replace_atomically, write_atomic
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.results.manifest import read_manifest
from kernelsweep.study.data_files import hash_file
from kernelsweep.study.kernel_model import KernelModel
from kernelsweep.study.loader import Study, find_kernel, load_study
from kernelsweep.study.references import PYTHON_REFERENCE
from kernelsweep.study.validators import validate_model
from kernelsweep.study.yaml_loader import YamlPath, read_document

SNAPSHOT_DIRECTORY = "study"
MAX_COPIED_BYTES = 256 * 2**20
"""A larger data file is stored as a symlink and a hash."""


def write_snapshot(study: Study, results_directory: Path, rows: Iterable[Row] = ()) -> str:
    """Copy `study`, and return the path of the snapshot's study file relative to `results_directory`.

    The path contains a content hash, so an unchanged study is copied only once. The snapshot includes the
    files in the `dependencies` column of `rows`.
    """
    name = _copy_declared_files(study, results_directory)
    dependencies = _collect_dependencies(rows)
    return _add_dependencies(study, results_directory, name, dependencies) if dependencies else name


def _copy_declared_files(study: Study, results_directory: Path) -> str:
    study_data = json.loads(json.dumps(study.to_mapping()))
    kernels = [find_kernel(entry["name"], Path(), YamlPath("")) for entry in study_data["kernels"]]
    includes = [directory for kernel in kernels for directory in _get_include_directories(kernel)]
    kernel_directories = [kernel.parent for kernel in kernels]
    # `study.files` lists the study file, if any, before the first kernel.yaml.
    files = {_normalize_path(file): file for file in study.files[study.files.index(kernels[0]) :]}
    # The directory layout is preserved, because the files refer to each other by relative paths.
    common_root = Path(
        os.path.commonpath([*includes, *(path.parent for path in (*files, *kernel_directories))])
    )
    for entry in study_data["kernels"]:
        entry["name"] = f"./files/{Path(entry['name']).relative_to(common_root)}"
    case_keys = [case.key for case in study.cases]
    name = f"{SNAPSHOT_DIRECTORY}/{compute_hash(study_data, case_keys)}/study.yaml"
    if (results_directory / name).exists():
        return name

    copy_root = (results_directory / name).with_name("files")
    for include in includes:
        (copy_root / include.relative_to(common_root)).mkdir(parents=True, exist_ok=True)
    for path, original in files.items():
        _copy_file(original, copy_root / path.relative_to(common_root))
    for kernel in kernels:
        data = read_document(kernel)[0]
        if (portable := _relativize_paths(data, kernel.parent, {*files, *includes})) != data:
            _write_yaml(copy_root / kernel.relative_to(common_root), portable)
    if [case.key for case in load_study(study_data, copy_root.parent).cases] != case_keys:
        raise InputError("a kernel's files changed while the study was starting")
    _write_yaml(results_directory / name, study_data)
    return name


def _collect_dependencies(rows: Iterable[Row]) -> dict[str, dict[str, str]]:
    """Return the fingerprints of the existing files and directories that `rows` depend on, by kernel."""
    dependencies: dict[str, dict[str, str]] = {}
    for row in rows:
        for name, fingerprint in (row["dependencies"] or {}).items():
            if fingerprint not in (MISSING, SPECIAL):
                dependencies.setdefault(row["kernel"], {})[name] = fingerprint
    return dependencies


def _add_dependencies(
    study: Study, results_directory: Path, base_name: str, dependencies: Mapping[str, Mapping[str, str]]
) -> str:
    """Extend the copy `base_name`, which was made before the run and so is unaffected by later edits."""
    name = f"{SNAPSHOT_DIRECTORY}/{compute_hash(base_name, dependencies)}/study.yaml"
    study_file, base_file = results_directory / name, results_directory / base_name
    if study_file.exists():
        return name
    study_data = read_document(base_file)[0]
    base_root = Path(study.kernels[0]["name"]).parents[len(Path(study_data["kernels"][0]["name"]).parts) - 2]
    directories = {case.kernel: case.directory for case in study.cases}
    paths = [
        directories[kernel] / path for kernel, fingerprints in dependencies.items() for path in fingerprints
    ]
    root = Path(os.path.commonpath([base_root, *(_normalize_path(path) for path in paths)]))
    copy_root = study_file.with_name("files")

    def get_copy_path(path: Path) -> Path:
        return copy_root / _normalize_path(path).relative_to(root)

    shutil.rmtree(copy_root, ignore_errors=True)
    shutil.copytree(base_file.with_name("files"), get_copy_path(base_root), symlinks=True)
    for kernel, fingerprints in dependencies.items():
        for path, fingerprint in fingerprints.items():
            original = directories[kernel] / path
            try:
                _copy_dependency(original, get_copy_path(original), path.endswith("/"), fingerprint)
            except FileNotFoundError:
                raise InputError(f"{original} was deleted while the study was running") from None
    for kernel, fingerprints in dependencies.items():
        files = {path: fingerprint for path, fingerprint in fingerprints.items() if not path.endswith("/")}
        if has_changed(get_copy_path(directories[kernel]), files):
            raise InputError(f"a file that the reference of {kernel} reads changed during the run")
    for entry, original_entry in zip(study_data["kernels"], study.kernels, strict=True):
        entry["name"] = f"./files/{Path(original_entry['name']).relative_to(root)}"
    _write_yaml(study_file, study_data)
    return name


def _copy_dependency(original: Path, copy: Path, is_listing: bool, fingerprint: str) -> None:
    if not is_listing and fingerprint != DIRECTORY:
        _copy_file(original, copy)
        return
    copy.mkdir(parents=True, exist_ok=True)
    # An entry that was listed but never read may be private, so it is reproduced without its contents.
    for entry in list_entries(original) if is_listing else ():
        if entry.endswith("/"):
            (copy / entry).mkdir(exist_ok=True)
        elif not (copy / entry).exists():
            (copy / entry).touch()


def use_original_directories(study: Study, directories: Mapping[str, str]) -> Study:
    """Run the Python references of a copied `study` in their original `directories`, by kernel name.

    Before its first run, a copy lacks the files that a reference opens by a computed path.
    A kernel whose original files were edited, or are not accessible, keeps using the copy.
    """
    cases = {case.kernel: case for case in study.cases}
    usable = {
        kernel: Path(directories[kernel])
        for kernel, case in cases.items()
        if (case.verify or any(uses.files for uses in case.reference_dependencies.values()))
        and not has_changed(Path(directories[kernel]), case.data_files)
    }
    return replace(
        study,
        cases=tuple(replace(case, directory=usable.get(case.kernel, case.directory)) for case in study.cases),
    )


def delete_other_snapshots(results_directory: Path, name: str | None) -> None:
    """Delete every snapshot except the one whose study file is `name`."""
    for copy in (results_directory / SNAPSHOT_DIRECTORY).glob(16 * "[0-9a-f]"):
        if not name or copy != (results_directory / name).parent:
            shutil.rmtree(copy, ignore_errors=True)


def load_snapshot(results_directory: Path) -> Study:
    """Load the study from its snapshot. Raise InputError if there is none or a data file has changed."""
    manifest = read_manifest(results_directory)
    if not manifest.get("study_file"):
        cause = "it is a merge; repeat its parts" if "merged" in manifest else "it holds no copy of its study"
        raise InputError(f"{results_directory}: cannot be repeated: {cause}")
    path = results_directory / manifest["study_file"]
    linked_files = {}
    for link in path.parent.rglob("*"):
        if link.is_symlink() and not link.exists():
            raise InputError(
                f"{link}: this data file was too large to copy, and {link.readlink()} is gone; "
                "restore it at either path (its SHA-256 is in manifest.json)"
            )
        if link.is_symlink():
            linked_files[str(link)] = hash_file(link, YamlPath(""))
    study = load_study(path)
    for name, file_hash in (collect_data_file_hashes(study) | linked_files).items():
        if file_hash not in manifest["data_files"].values():
            raise InputError(
                f"{results_directory}: {name} differs from the file that these results were made with"
            )
    return study


def collect_data_file_hashes(study: Study, rows: Iterable[Row] = ()) -> dict[str, str]:
    """Return the SHA-256 of each data file of `study`, and of each file that a reference read for `rows`."""
    hashes = {case.kernel: case.data_files for case in study.cases}
    return {
        f"{kernel}/{name}": file_hash
        for kernel, fingerprints in (*hashes.items(), *_collect_dependencies(rows).items())
        for name, file_hash in fingerprints.items()
        if file_hash != DIRECTORY and not name.endswith("/")
    }


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _get_include_directories(kernel: Path) -> list[Path]:
    return [
        _normalize_path(kernel.parent / name)
        for name in validate_model(KernelModel, *read_document(kernel)).include
    ]


def _copy_file(original: Path, copy: Path) -> None:
    with replace_atomically(copy) as temporary_path:
        if original.stat().st_size > MAX_COPIED_BYTES:
            temporary_path.symlink_to(original.resolve())
        else:
            shutil.copyfile(original, temporary_path)


def _relativize_paths(data: Any, kernel_directory: Path, copied_paths: Collection[Path]) -> Any:
    """Return kernel.yaml's `data` with each path in `copied_paths` made relative to `kernel_directory`."""
    if isinstance(data, dict):
        return {key: _relativize_paths(value, kernel_directory, copied_paths) for key, value in data.items()}
    if isinstance(data, list):
        return [_relativize_paths(value, kernel_directory, copied_paths) for value in data]
    if isinstance(data, str) and data.startswith("/"):
        path = match["file"] if (match := PYTHON_REFERENCE.fullmatch(data)) else data
        if _normalize_path(Path(path)) in copied_paths:
            return os.path.relpath(path, kernel_directory) + data.removeprefix(path)
    return data


def _write_yaml(path: Path, data: Any) -> None:
    yaml, text = YAML(), io.BytesIO()
    yaml.dump(data, text)
    write_atomic(path, text.getvalue())
