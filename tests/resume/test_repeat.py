"""A results directory contains everything that is needed to repeat its study."""

import json
import shutil

import numpy as np
import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.results import snapshot
from kernelsweep.results.manifest import write_manifest
from kernelsweep.study.loader import load_study
from support.cli_process import CliProcess, read_result_rows

KERNEL = """\
source: ../../src/add.cl
include: [{top}/headers, ../../empty]
params: {{n: 64}}
args:
  x: {{file: {top}/data/x.npy}}
  z: {{shape: n, normal: [0, 1]}}
  y: {{shape: n, output: true}}
launch: {{global: n, local: 16}}
reference: {{y: "reference.py:added"}}
"""
SOURCE = """\
#include "gain.h"
kernel void add(global const float *x, global const float *z, global float *y)
{
    int i = get_global_id(0);
    y[i] = GAIN * x[i] + z[i];
}
"""


@pytest.fixture
def study(tmp_path):
    """A study whose files refer to each other by sibling, parent-relative and absolute paths."""
    top = tmp_path / "project"
    texts = {
        "study.yaml": "kernels: [add, {name: axpy, params: {n: 64}}]\ndevices: [cpu]\nseed: 7\n"
        "flags: [{name: mine, opencl: ['-DUNUSED=1']}]",
        "kernels/add/kernel.yaml": KERNEL.format(top=top),
        "kernels/add/reference.py": "from gain import GAIN\ndef added(x, z):\n    return GAIN * x + z",
        "kernels/add/gain.py": "GAIN = int(open('gain.txt').read())",
        "kernels/add/gain.txt": "3",
        "kernels/add/private.txt": "not part of the study",
        "src/add.cl": SOURCE,
        "headers/gain.h": "#define GAIN 3",
    }
    for name, text in texts.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    (top / "empty").mkdir(), (top / "data").mkdir()
    np.save(top / "data/x.npy", np.linspace(0, 1, 64))
    return top / "study.yaml"


def write_snapshot(study, output_directory):
    loaded = load_study(study)
    name = snapshot.write_snapshot(loaded, output_directory)
    write_manifest(
        output_directory / "manifest.json",
        loaded.to_mapping(),
        [],
        [],
        snapshot.collect_data_file_hashes(loaded),
        name,
    )
    return output_directory / name


@pytest.mark.slow
def test_moved_results_directory_repeats_without_original_files(tmp_path, study):
    CliProcess.start_study(study, tmp_path / "first").assert_success()
    shutil.rmtree(study.parent)
    moved = (tmp_path / "first").rename(tmp_path / "moved away")
    CliProcess.start_study(moved, tmp_path / "second").assert_success()
    first, second = read_result_rows(moved), read_result_rows(tmp_path / "second")
    assert [row["status"] for row in second] == ["ok", "ok"]
    for old, new in zip(first, second, strict=True):
        assert old["measured_at"] < new["measured_at"]
        assert all(old[name] and old[name] == new[name] for name in ("id", "input_hash", "output_hash"))
    assert not list(moved.rglob("private.txt"))
    assert snapshot.load_snapshot(tmp_path / "second").seed == 7


def test_a_large_file_is_kept_as_a_link_and_a_hash(tmp_path, study, monkeypatch):
    data = study.parent / "data/x.npy"
    monkeypatch.setattr(snapshot, "MAX_COPIED_BYTES", data.stat().st_size - 1)
    (link,) = write_snapshot(study, tmp_path / "out").parent.rglob("x.npy")
    assert link.readlink() == data
    assert snapshot.load_snapshot(tmp_path / "out").cases[0].key == load_study(study).cases[0].key
    np.save(data, np.zeros(64))
    with pytest.raises(InputError, match=r"x\.npy differs"):
        snapshot.load_snapshot(tmp_path / "out")
    data.unlink()
    with pytest.raises(InputError, match="too large to copy"):
        snapshot.load_snapshot(tmp_path / "out")


def test_edit_creates_new_snapshot_and_edit_after_loading_is_refused(tmp_path, study):
    first, loaded = write_snapshot(study, tmp_path / "out"), load_study(study)
    (study.parent / "headers/gain.h").write_text("#define GAIN 4")
    assert write_snapshot(study, tmp_path / "out") != first
    with pytest.raises(InputError, match="changed while"):
        snapshot.write_snapshot(loaded, tmp_path / "other")


def test_merged_results_cannot_be_repeated(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 1, "merged": {}}))
    with pytest.raises(InputError, match="repeat its parts"):
        snapshot.load_snapshot(tmp_path)
