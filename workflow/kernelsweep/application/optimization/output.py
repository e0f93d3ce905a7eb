"""The output directory of `optimize`: its lock, the removal of an earlier result, and the patch."""

import difflib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kernelsweep.application.capture import STUDY_FILENAME
from kernelsweep.application.optimization.report import REPORT_FILENAMES, render_reports
from kernelsweep.application.optimization.result import (
    HOST_CHANGES_FILENAME,
    PATCH_FILENAME,
    RESULT_FILENAME,
    OptimizationResult,
)
from kernelsweep.application.substitution import MANIFEST_FILENAME
from kernelsweep.application.table import Substitute
from kernelsweep.core.directory_lock import lock_directory
from kernelsweep.core.errors import InputError
from kernelsweep.core.generated_files import HASHES_FILENAME, require_unmodified, write_generated_files
from kernelsweep.transform.host_changes import list_host_changes
from kernelsweep.transform.pack.conversion import PackedConversion

CAPTURE_DIRECTORY, TABLE_DIRECTORY, LOG_DIRECTORY = "capture", "table", "logs"
PATCHED_DIRECTORY = "patched"
_STATE_DIRECTORY = ".kernelsweep-optimize"
_LOG_NAME = re.compile(r"\d{2,}-(capture|original|substituted)")


@contextmanager
def open_output_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory`, delete what an earlier run wrote there, and yield a temporary directory in it."""
    state_directory = directory / _STATE_DIRECTORY
    work_directory = state_directory / "work"
    with ExitStack() as stack:
        try:
            _require_no_user_files(directory)
            state_directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_directory(state_directory))
        except BlockingIOError:
            raise InputError(
                f"{directory}: another run is writing there; wait for it, or use --out"
            ) from None
        except OSError as error:
            raise InputError(f"{directory}: cannot hold results: {error.strerror}") from None
        # One rename invalidates the table, whenever this process is killed.
        shutil.rmtree(work_directory, ignore_errors=True)
        work_directory.mkdir()
        stack.callback(shutil.rmtree, work_directory, ignore_errors=True)
        with suppress(FileNotFoundError):
            (directory / TABLE_DIRECTORY).rename(work_directory / "previous-table")
        for generated in (directory, directory / CAPTURE_DIRECTORY):
            if (generated / HASHES_FILENAME).exists():
                write_generated_files(generated, {}, prune=True)
        for path in _list_logs(directory):
            shutil.rmtree(path)
        yield work_directory


def _list_logs(directory: Path) -> list[Path]:
    return [path for path in (directory / LOG_DIRECTORY).glob("*") if _LOG_NAME.fullmatch(path.name)]


def _require_no_user_files(directory: Path) -> None:
    if not (directory / _STATE_DIRECTORY).is_dir():
        # Another command's receipt lists files that are not ours to delete.
        receipts = [path / HASHES_FILENAME for path in (directory, directory / CAPTURE_DIRECTORY)]
        for path in (*_list_logs(directory), *filter(Path.exists, receipts)):
            raise InputError(f"{path} was not written by `optimize`; choose another --out")
    table_directory = directory / TABLE_DIRECTORY
    if table_directory.exists():
        names = [path.name for path in table_directory.iterdir() if path.name != HASHES_FILENAME]
        require_unmodified(table_directory, [MANIFEST_FILENAME, *names])
    require_unmodified(directory, [RESULT_FILENAME, PATCH_FILENAME, HOST_CHANGES_FILENAME, *REPORT_FILENAMES])
    require_unmodified(directory / CAPTURE_DIRECTORY, [STUDY_FILENAME])


def publish_result(
    directory: Path, result: OptimizationResult, substitutes: Sequence[Substitute], table_directory: Path
) -> None:
    """Write the result's files, and then move the validated table into `directory`."""
    files = {
        RESULT_FILENAME: result.encode_json(),
        PATCH_FILENAME: b"".join(line for item in substitutes for line in _generate_patch(item, directory)),
        HOST_CHANGES_FILENAME: os.fsencode("".join(f"{line}\n" for line in result.host_changes)),
        **render_reports(result),
    }
    write_generated_files(directory, files, prune=True)
    table_directory.rename(directory / TABLE_DIRECTORY)


def _generate_patch(substitute: Substitute, directory: Path) -> Iterator[bytes]:
    """Yield a git diff that copies the kernel's captured sources, since each kernel is converted alone."""
    sources = substitute.conversion.sources
    original_files = substitute.request.sources.files
    root_name = Path(substitute.request.sources.roots[-1])
    source_directory = Path(CAPTURE_DIRECTORY, "sources", root_name.stem)
    for name, text in sources.files.items():
        old_path, new_path = source_directory / name, Path(PATCHED_DIRECTORY, substitute.kernel.name, name)
        exists = name in original_files and (directory / old_path).is_file()
        old_label, new_label = (
            _quote_path(f"a/{old_path if exists else new_path}"),
            _quote_path(f"b/{new_path}"),
        )
        yield b"diff --git %s %s\n" % (old_label, new_label)
        if exists:
            yield b"copy from %s\ncopy to %s\n" % (_quote_path(str(old_path)), _quote_path(str(new_path)))
        else:
            yield b"new file mode 100644\n"
        old_text = (directory / old_path).read_bytes() if exists else b""
        old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", content) for content in (old_text, text))
        for line in difflib.diff_bytes(
            difflib.unified_diff, old_lines, new_lines, old_label if exists else b"/dev/null", new_label
        ):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quote_path(path: str) -> bytes:
    encoded = os.fsencode(path)
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%03o" % match[0][0], encoded)
    return encoded if escaped == encoded and b" " not in encoded else b'"%s"' % escaped


def describe_host_changes(substitute: Substitute) -> Iterator[str]:
    """Yield what a host must do to use the patched kernel without `exec`."""
    kernel, conversion = substitute.kernel, substitute.conversion
    files = ", ".join(f"{PATCHED_DIRECTORY}/{kernel.name}/{root}" for root in conversion.sources.roots)
    options = "".join(f", and {option}" for option in substitute.flags.opencl)
    yield f"{kernel.entry}: build it from {files}, with the same options as now{options}"
    if directories := conversion.sources.include_directories:
        paths = ", ".join(str(Path(PATCHED_DIRECTORY, kernel.name, name)) for name in directories)
        yield f"{kernel.entry}: take its headers from {paths}, and not from the original directories"
    other_prefixes = tuple(f"{name}." for name in substitute.original[0].kernels if name != kernel.entry)
    for line in list_host_changes(substitute.request, conversion):
        if not line.startswith(other_prefixes):
            yield line
    if isinstance(conversion, PackedConversion):
        yield conversion.lane_mappings[kernel.entry].describe_launch(kernel.entry, cuda=False)
