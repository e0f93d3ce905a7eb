import os

import pytest

from support.cli_process import CliProcess, read_result_rows, write_study

pytestmark = pytest.mark.slow


def test_study_runs_with_unwritable_home(tmp_path, monkeypatch):
    # Not even root can create a directory below a regular file.
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    run = CliProcess.start_study(write_study(tmp_path, [2]), tmp_path / "out").assert_success()
    assert {row["status"] for row in read_result_rows(tmp_path / "out")} == {"ok"}
    assert "Traceback" not in run.output_text
