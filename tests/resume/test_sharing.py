"""Concurrent runs that share a directory, a device or a machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kernelsweep.core.flags import PRESETS
from kernelsweep.engine import shared_engine
from kernelsweep.study.case import Variant
from kernelsweep.study.loader import load_study
from support.cli_process import CliProcess, read_measurement_times, read_result_rows, wait_until, write_study

pytestmark = pytest.mark.slow


def find_start_markers(directory, factor):
    return list(directory.glob(f"at-{factor}-*"))


def test_second_run_is_refused_the_directory_and_waits_for_the_device(tmp_path):
    study, output_directory = write_study(tmp_path / "one", [1, 2]), tmp_path / "out"
    (hold := study.with_name("hold-2")).touch()
    first = CliProcess.start_study(study, output_directory)
    wait_until(lambda: find_start_markers(study.parent, 2))
    other = CliProcess(
        study.parent, "kernelsweep", "run", write_study(tmp_path / "other", [3]), "--out", "../elsewhere"
    )
    for command, exit_code in (("kernelsweep", 2), ("snakemake", 1)):
        second = CliProcess.start_study(study, output_directory, command)
        assert second.wait() == exit_code
        assert "another run is writing there" in second.output_text
        assert "Traceback" not in second.output_text
    assert not find_start_markers(tmp_path / "other", 3)
    released = time.time()
    hold.unlink()
    first.assert_success(), other.assert_success()
    assert read_result_rows(tmp_path / "elsewhere")[0]["measured_at"] > released
    assert [row["status"] for row in read_result_rows(output_directory)] == ["ok", "ok"]


def test_only_damaged_variants_and_transient_failures_are_measured_again(tmp_path):
    study, output_directory = write_study(tmp_path, range(1, 6)), tmp_path / "out"
    (tmp_path / "hold-5").touch()
    run, killed = CliProcess.start_study(study, output_directory), set()
    for _ in range(2):  # the second is the new worker that tries again
        (marker,) = wait_until(lambda: set(find_start_markers(tmp_path, 5)) - killed)
        killed.add(marker)
        os.kill(int(marker.name.rpartition("-")[2]), signal.SIGKILL)
    run.assert_success()
    assert [row["transient"] for row in read_result_rows(output_directory)] == [False] * 4 + [True]

    (tmp_path / "hold-5").unlink()
    before = read_measurement_times(output_directory)
    truncated, corrupted, swapped, intact = (
        output_directory / f"variants/{row['id']}.parquet" for row in read_result_rows(output_directory)[:4]
    )
    truncated.write_bytes(truncated.read_bytes()[:100])
    corrupted.write_bytes(corrupted.read_bytes().replace(b"scale", b"scalf"))
    swapped.write_bytes(intact.read_bytes())
    output = CliProcess.start_study(study, output_directory).assert_success().output_text
    assert [path.name in output for path in (truncated, corrupted, swapped, intact)] == [
        True,
        True,
        True,
        False,
    ]
    assert [row["status"] for row in read_result_rows(output_directory)] == ["ok"] * 5
    assert dict(before.items() & read_measurement_times(output_directory).items()).keys() == {intact.stem}


@pytest.mark.parametrize(("uuids", "concurrent_count"), [(("GPU-a", "GPU-b"), 2), (("GPU-a", "GPU-a"), 1)])
def test_gpus_run_in_parallel_and_views_of_one_gpu_run_in_sequence(tmp_path, cpu, uuids, concurrent_count):
    study = load_study(write_study(tmp_path, [1]))
    (case,), (precision,) = study.cases, study.precisions
    gpus = [replace(cpu, kind="gpu", name=f"GPU {index}", uuid=uuid) for index, uuid in enumerate(uuids)]
    (hold := tmp_path / "hold-1").touch()
    with ThreadPoolExecutor() as threads:
        try:
            variants = [Variant(case, precision, PRESETS["default"], gpu, study.settings) for gpu in gpus]
            rows = threads.submit(shared_engine.measure_variants, variants)
            wait_until(lambda: len(find_start_markers(tmp_path, 1)) >= concurrent_count)
            time.sleep(0.3)
            assert len(find_start_markers(tmp_path, 1)) == concurrent_count
        finally:
            hold.unlink()
        assert [row["status"] for row in rows.result()] == ["ok", "ok"]
