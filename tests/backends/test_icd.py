import os
from pathlib import Path

import pytest

from kernelsweep.backends import icd


def test_unreadable_entries_do_not_remove_the_other_drivers(tmp_path, monkeypatch):
    (tmp_path / "dangling.icd").symlink_to(tmp_path / "removed")
    (tmp_path / "cycle.icd").symlink_to(tmp_path / "cycle.icd")
    (tmp_path / "directory.icd").mkdir()
    (tmp_path / "valid.icd").write_text("libvalid.so\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(icd, "INTEL_LIBRARY", tmp_path / "absent.so")
    with icd.register_vendors():
        merged = {path.name: path.read_text() for path in Path(os.environ["OCL_ICD_VENDORS"]).iterdir()}
    assert merged == {"valid.icd": "libvalid.so\n"}


@pytest.mark.parametrize(("directory_name", "expected_count"), [("venv", 1), ("my venv", 0)])
def test_intel_is_registered_only_from_a_path_without_spaces(
    tmp_path, monkeypatch, directory_name, expected_count
):
    library = tmp_path / directory_name / "libintelocl.so"
    library.parent.mkdir()
    library.touch()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(icd, "INTEL_LIBRARY", library)
    with icd.register_vendors():
        assert len(list(Path(os.environ["OCL_ICD_VENDORS"]).iterdir())) == expected_count
