"""A variant is measured again after an edit to a file that its reference opened."""

import json
import shutil

import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.core.file_fingerprints import compute_fingerprint
from kernelsweep.results import snapshot
from kernelsweep.results.manifest import read_manifest
from kernelsweep.results.parquet import write_rows
from kernelsweep.results.row_cache import RowCache
from kernelsweep.study.loader import load_cases, load_study
from support.cli_process import CliProcess, read_result_rows
from support.kernel_factory import IN, OUT, measure_kernel, write_kernel
from support.result_factory import make_row

REFERENCE = """\
import sys
from pathlib import Path
import numpy as np
HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / ".." / ".." / "common"))
import shared

def scale(in_):
    return in_ * shared.FACTOR * sum(np.loadtxt(path) for path in (HERE / "data").glob("*.txt"))
"""


def write_project(directory, device_language="opencl", name="scale"):
    kernel = write_kernel(
        directory / "kernels" / name,
        "@const float *in, @float *y",
        "y[i] = 2 * in[i];",
        device_language,
        args={"in": IN, "y": OUT},
        reference="ref.py:scale",
    )
    files = {"ref.py": REFERENCE, "data/gain.txt": "2", "data/private.key": "secret"}
    for path, text in (files | {"../../common/shared.py": "FACTOR = 1"}).items():
        (kernel / path).parent.mkdir(exist_ok=True)
        (kernel / path).write_text(text)
    return kernel


@pytest.mark.slow
def test_a_warm_worker_sees_each_edit(tmp_path, device):
    kernel = write_project(tmp_path, device.language)
    for path, text, expected in [
        ("data/gain.txt", "2", "ok"),
        ("data/gain.txt", "4", "wrong"),
        ("../../common/shared.py", "FACTOR = 0.5", "ok"),
        ("data/more.txt", "not a number", "unverified"),
        ("data/more.txt", "0", "ok"),
    ]:
        (kernel / path).write_text(text)
        assert measure_kernel(kernel, device)[0]["status"] == expected, (path, text)


@pytest.mark.slow
def test_run_measures_again_and_the_snapshot_repeats(tmp_path):
    project, output_directory = tmp_path / "project", tmp_path / "out"
    kernel = write_project(project)
    broken = write_project(project, name="broken")
    (broken / "data/gain.txt").write_text("invalid")
    study = project / "study.yaml"
    study.write_text(json.dumps({"kernels": ["broken", "scale"], "devices": "cpu"}))
    run = CliProcess.start_study(study, output_directory).assert_success()
    assert [row["status"] for row in read_result_rows(output_directory)] == ["unverified", "ok"]
    assert "ref.py:9: ValueError" in read_result_rows(output_directory)[0]["message"]
    assert "ValueError" in run.output_text
    assert "ValueError" in (output_directory / "report.md").read_text()

    (broken / "data/gain.txt").write_text("2")
    (kernel / "data/gain.txt").write_text("3")
    CliProcess.start_study(study, output_directory).assert_success()
    assert [row["status"] for row in read_result_rows(output_directory)] == ["ok", "wrong"]
    assert "ValueError" not in (output_directory / "report.md").read_text()
    assert "scale/data/gain.txt" in read_manifest(output_directory)["data_files"]
    assert {path.read_text() for path in output_directory.rglob("private.key")} == {""}

    shutil.rmtree(project)
    CliProcess.start_study(output_directory, tmp_path / "repeat").assert_success()
    for first, second in zip(
        read_result_rows(output_directory), read_result_rows(tmp_path / "repeat"), strict=True
    ):
        assert (second["status"], second["dependencies"]) == (first["status"], first["dependencies"])


def make_dependent_row(kernel):
    dependencies = {"data/gain.txt": compute_fingerprint(f"{kernel}/data/gain.txt")}
    return make_row("original") | {"kernel": "scale", "transient": False, "dependencies": dependencies}


def test_row_cache_checks_the_files_of_a_copied_project(tmp_path):
    row = make_dependent_row(write_project(tmp_path / "original"))
    write_rows(path := tmp_path / "row.parquet", [row])
    kernel = shutil.copytree(tmp_path / "original", tmp_path / "copy") / "kernels/scale"
    row_cache = RowCache(tmp_path)
    row_cache.register_cases(load_cases(kernel))
    assert not row_cache.read_row(row["id"], path)["transient"]
    (kernel / "data/gain.txt").write_text("3")
    assert row_cache.read_row(row["id"], path)["transient"]


def test_row_cache_rejects_a_row_whose_saved_output_is_missing(tmp_path):
    row = make_row("original") | {"output_files": ["y.npy"]}
    write_rows(path := tmp_path / "row.parquet", [row])
    (output := tmp_path / "y.npy").touch()
    assert RowCache(tmp_path).read_row(row["id"], path)["output_files"] == ["y.npy"]
    output.unlink()
    with pytest.raises(InputError, match=r"y\.npy is missing"):
        RowCache(tmp_path).read_row(row["id"], path)


def test_a_dependency_edited_during_the_run_gives_no_snapshot(tmp_path):
    kernel = write_project(tmp_path)
    row = make_dependent_row(kernel)
    (kernel / "data/gain.txt").write_text("3")
    with pytest.raises(InputError, match="changed during the run"):
        snapshot.write_snapshot(load_study(kernel), tmp_path / "out", [row])


def test_a_cluster_node_uses_the_original_directory_until_it_is_edited(tmp_path):
    kernel = write_project(tmp_path)
    copy = load_study(tmp_path / "out" / snapshot.write_snapshot(load_study(kernel), tmp_path / "out"))
    assert snapshot.use_original_directories(copy, {"scale": str(kernel)}).cases[0].directory == kernel
    (kernel / "ref.py").write_text("def scale(in_): return in_")
    assert snapshot.use_original_directories(copy, {"scale": str(kernel)}) == copy


def test_a_reference_that_ends_the_worker_is_retried(tmp_path, cpu):
    kernel = write_project(tmp_path)
    (kernel / "ref.py").write_text("import os\n\ndef scale(in_):\n    os._exit(3)\n")
    (row,) = measure_kernel(kernel, cpu)
    assert (row["status"], row["transient"]) == ("crashed", True)
