"""The Python API of `kernelsweep merge`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelsweep.analysis.answers import summarize_answers
from kernelsweep.analysis.dataset import write_dataset
from kernelsweep.analysis.merging import assign_part_names, merge_rows
from kernelsweep.analysis.tuning_summary import add_stored_tuning
from kernelsweep.core.errors import InputError
from kernelsweep.core.file_fingerprints import compute_fingerprint
from kernelsweep.core.files import replace_atomically, write_atomic
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row
from kernelsweep.report.html import write_html
from kernelsweep.report.markdown import write_markdown
from kernelsweep.results.manifest import Manifest, read_manifest, save_manifest, summarize_rows
from kernelsweep.results.parquet import write_rows
from kernelsweep.results.reader import FILE_COLUMNS, Results, read_results, resolve_result_files
from kernelsweep.results.schema import FORMAT_VERSION


def merge(folders: Sequence[str | Path], out: str | Path) -> Results:
    """Merge the results directories `folders` into the directory `out`, with its dataset and reports."""
    out = Path(out)
    parts = assign_part_names([read_results(Path(directory)) for directory in folders])
    _check_destination(out, list(parts.values()))
    rows = merge_rows(parts, {name: _copy_files(part, out) for name, part in parts.items()})
    merged: dict[str, Manifest] = {}
    for name, part in parts.items():
        merged |= part.manifest.get("merged") or {
            name: add_stored_tuning(part.manifest, part.rows, part.directory)
        }
    manifest = {"format_version": FORMAT_VERSION, "name": out.resolve().name, **summarize_rows(rows)}
    manifest["merged"] = merged
    manifest = save_manifest(out / "manifest.json", manifest | summarize_answers(rows, manifest))
    write_rows(out / "results.parquet", rows)
    write_dataset(out / "dataset.nc", rows)
    write_html(rows, manifest, out)
    write_markdown(rows, manifest, out)
    return Results(out, manifest, rows)


def _check_destination(out: Path, parts: Sequence[Results]) -> None:
    if not parts:
        raise InputError("there is no directory to merge")
    if any(out.resolve() == part.directory.resolve() for part in parts):
        raise InputError(f"{out} is one of the directories to merge; write to a new one")
    if out.is_file():
        raise InputError(f"{out} is a file; name a directory to write to")
    has_other_files = out.is_dir() and any(entry.name not in ("code", "outputs") for entry in out.iterdir())
    if has_other_files and not ((out / "manifest.json").is_file() and "merged" in read_manifest(out)):
        raise InputError(f"{out} contains files that are not from a merge; write to a new directory")


def _copy_files(part: Results, out: Path) -> list[Row]:
    """Copy the files of `part` to `out` under content-hash names, and return rows that refer to the copies.

    A file that is missing from `part` is omitted from its row.
    """
    code_names = (row[column] for row in part.rows for column in FILE_COLUMNS)
    output_names = (name for row in part.rows for name in row["output_files"] or ())
    code = {name: _copy_code(path, out) for name, path in resolve_result_files(part.directory, code_names)}
    outputs = {
        name: _copy_output(path, out) for name, path in resolve_result_files(part.directory, output_names)
    }
    rows = [row.copy() for row in part.rows]
    for row in rows:
        for column in FILE_COLUMNS:
            row[column] = code.get(row[column] or "")
        if row["output_files"]:
            row["output_files"] = [outputs[name] for name in row["output_files"] if name in outputs]
    return rows


def _copy_code(path: Path, out: Path) -> str:
    content = path.read_bytes()
    name = f"code/{compute_hash(content)}{path.suffix}"
    write_atomic(out / name, content)
    return name


def _copy_output(path: Path, out: Path) -> str:
    """The file is streamed, since an array can be large, and keeps its name, which is the buffer's."""
    name = f"outputs/{compute_fingerprint(str(path))[:16]}/{path.name}"
    with replace_atomically(out / name) as temporary_path:
        shutil.copyfile(path, temporary_path)
    return name
