"""However a run ends, the same command finishes it and measures no finished variant again."""

import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernelsweep
from support.cli_process import CliProcess, read_measurement_times, read_result_rows, wait_until, write_study

pytestmark = pytest.mark.slow

FACTORS = range(1, 25)
AGGREGATED_FILES = ("results.parquet", "manifest.json", "dataset.nc", "report.html", "report.md")
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)


def assert_complete(output_directory, measured):
    rows = read_result_rows(output_directory)
    assert [(row["FACTOR"], row["status"]) for row in rows] == [(factor, "ok") for factor in FACTORS]
    assert measured.items() <= {row["id"]: row["measured_at"] for row in rows}.items()
    assert all((output_directory / name).stat().st_size for name in AGGREGATED_FILES)
    assert not list(output_directory.rglob("*.partial"))


def list_files(output_directory):
    return {
        path
        for pattern in ("*.*", "*/*.*", ".work/ready/*", "study/*")
        for path in output_directory.glob(pattern)
    }


def kill_at_random(run, output_directory, rng):
    """Send a signal after a random number of new files, so the timing is independent of machine speed."""
    before, new_file_count = list_files(output_directory), rng.choice([0, 1, 1, 2, 2, 3, 4, 6, 9])
    while run.process.is_alive() and len(list_files(output_directory) - before) < new_file_count:
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.3) if new_file_count < 2 else rng.uniform(0, 0.02))
    run.send(rng.choice(SIGNALS))
    return run.wait(60) != 0


def delete_random_outputs(output_directory, rng):
    """Delete aggregated files, move some results back to the spool, and delete a few others."""
    for name in rng.sample(AGGREGATED_FILES, 3):
        (output_directory / name).unlink()
    variants = sorted(output_directory.glob("variants/*.parquet"))
    (output_directory / ".work/ready").mkdir(exist_ok=True)
    for path in rng.sample(variants, 12):
        if rng.random() < 0.5:
            path.rename(output_directory / ".work/ready" / path.name)
        elif rng.random() < 0.1:
            path.unlink()


def kill_and_resume(directory, seed, kill_count):
    rng, study, output_directory = random.Random(seed), write_study(directory, FACTORS), directory / "out"
    measured = {}
    while kill_count:
        run = CliProcess.start_study(study, output_directory, rng.choice(["kernelsweep", "snakemake"]))
        kill_count -= kill_at_random(run, output_directory, rng)
        assert run.process.exitcode != 2, run.output_text
        current = read_measurement_times(output_directory)
        assert measured.items() <= current.items(), run.output_text
        if (
            all((output_directory / name).exists() for name in AGGREGATED_FILES)
            and len(list(output_directory.glob("variants/*.parquet"))) == 24
        ):
            delete_random_outputs(output_directory, rng)
        measured = read_measurement_times(output_directory)
    CliProcess.start_study(study, output_directory).assert_success()
    assert_complete(output_directory, measured)
    assert kernelsweep.load(output_directory)["status"].size == len(FACTORS)


def test_fifty_kills_at_random_moments_lose_nothing(tmp_path):
    with ThreadPoolExecutor() as threads:
        for future in [threads.submit(kill_and_resume, tmp_path / str(seed), seed, 25) for seed in (1, 2)]:
            future.result()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, small_disk):
    study, output_directory, measured = write_study(tmp_path, FACTORS), small_disk / "out", {}
    # These fill up while it starts, compiles, measures and gathers.
    for size, command in (
        ("16k", "kernelsweep"),
        ("200k", "snakemake"),
        ("1m", "kernelsweep"),
        ("3m", "kernelsweep"),
    ):
        subprocess.run(["mount", "-o", f"remount,size={size}", small_disk], check=True)
        run = CliProcess.start_study(study, output_directory, command)
        assert run.wait() == 1
        assert "No space left on device" in run.output_text
        assert "Traceback" not in run.output_text, run.output_text
        assert measured.items() <= read_measurement_times(output_directory).items()
        measured = read_measurement_times(output_directory)
    assert measured
    subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    CliProcess.start_study(study, output_directory).assert_success()
    assert_complete(output_directory, measured)


def test_a_compiler_without_scratch_space_leaves_no_failed_row(tmp_path, small_disk, monkeypatch):
    study, output_directory = write_study(tmp_path, FACTORS), tmp_path / "out"
    subprocess.run(["mount", "-o", "remount,size=32m", small_disk], check=True)
    monkeypatch.setenv("TMPDIR", str(small_disk))
    (hold := tmp_path / "hold-2").touch()
    run = CliProcess.start_study(study, output_directory)
    wait_until(lambda: list(tmp_path.glob("at-2-*")))
    with pytest.raises(OSError, match="No space"):
        (small_disk / "ballast").write_bytes(bytes(33 * 2**20))
    hold.unlink()
    assert run.wait() == 1
    assert "TMPDIR" in run.output_text
    measured = read_measurement_times(output_directory)
    assert len(measured) == 1
    (small_disk / "ballast").unlink()
    CliProcess.start_study(study, output_directory).assert_success()
    assert_complete(output_directory, measured)
