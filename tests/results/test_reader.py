"""`stored/` has the results of a real run in each format. Add one for a new format; never edit them."""

import shutil
from pathlib import Path

import pytest

import kernelsweep
from kernelsweep.api.report import report
from kernelsweep.results.reader import FILE_COLUMNS, read_results, resolve_result_files
from kernelsweep.results.schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_results_of_every_format_open(tmp_path, version):
    directory = shutil.copytree(Path(__file__).parent / "stored" / f"format{version}", tmp_path / "stored")
    half = kernelsweep.load(directory).sel(kernel="axpy", precision="fp16", device="AMD EPYC")
    assert half.status.item() == "ok"
    assert half.rel_error.item() == pytest.approx(3.4767e-4, rel=1e-4)

    names = {row[column] for row in read_results(directory).rows for column in FILE_COLUMNS} - {None}
    assert len(names) == 6
    assert set(dict(resolve_result_files(directory, names))) == names
    has_answer = {path.name: "Keep the original" in path.read_text() for path in report(directory)}
    assert has_answer == {"report.html": True, "report.md": True}
    assert kernelsweep.compare(directory, directory).matched == 4


def test_no_file_outside_the_results_directory_is_read(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "other").write_text("")
    (tmp_path / "run" / "link").symlink_to(tmp_path / "other")
    (tmp_path / "run" / "inside").write_text("")
    names = ["../other", str(tmp_path / "other"), "link", "missing", None, "inside"]
    assert list(dict(resolve_result_files(tmp_path / "run", names))) == ["inside"]
