"""Paired timing on real devices. No test depends on which variant is faster."""

from dataclasses import replace

import pytest

import kernelsweep
from conftest import list_devices
from kernelsweep.core.errors import TransientError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine import shared_engine
from kernelsweep.engine.confirmation import PairTimer
from kernelsweep.engine.program_cache import ProgramCache
from kernelsweep.results.pairs import read_pairs
from kernelsweep.results.reader import read_results
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases
from support.kernel_factory import IN, OUT, write_kernel

pytestmark = pytest.mark.slow

# Without a restore before each launch, `y` grows and the loop no longer ends.
IN_PLACE = "while (y[i] > 100) out[i] += 1; y[i] += 60; out[i] = y[i] * x[i];"


def measure_pair(directory, devices, cache="hot"):
    variants = []
    for precision, device in zip(("fp64", "original"), devices, strict=True):
        kernel = write_kernel(
            directory / device.language / "k",
            "@volatile float* y, @volatile float* out, @const float* x",
            IN_PLACE,
            device.language,
            args={"y": IN | {"output": True}, "out": OUT, "x": IN},
        )
        settings = Settings(timeout=20, cache=cache)
        variants.append(
            Variant(load_cases(kernel)[0], PRECISIONS[precision], PRESETS["default"], device, settings)
        )
    rows = {row["id"]: row for row in shared_engine.measure_variants(variants, directory)}
    assert [row["status"] for row in rows.values()] == ["ok", "ok"]
    return PairTimer(
        shared_engine.get_shared_engine(), dict(zip(rows, variants, strict=True)), rows, directory
    ), tuple(rows)


@pytest.mark.parametrize(("cache", "recompiled"), [("hot", True), ("cold", False)])
def test_in_place_inputs_are_restored_and_the_pair_is_stored(device, tmp_path, cache, recompiled):
    timer, key = measure_pair(tmp_path, [device, device], cache)
    if recompiled:
        timer.engine.programs = ProgramCache()
    timer.time_pairs([key])
    (pair,) = read_pairs(tmp_path)
    assert (pair, pair.message) == (timer.results[key], None)
    assert len(pair.samples.variant_s) == len(pair.samples.baseline_s) >= 6
    assert pair.samples.low < pair.samples.ratio < pair.samples.high


def test_a_baseline_in_another_worker_is_interleaved_too(device, tmp_path):
    views = [view for view in list_devices() if view.physical_id == device.physical_id and view != device]
    timer, key = measure_pair(tmp_path, [device, views[0] if views else replace(device, compiler="other")])
    timer.time_pairs([key])
    assert timer.results[key].message is None
    assert len(timer.results[key].samples.baseline_s) >= 6


def test_an_added_precision_is_confirmed_and_a_transient_failure_is_retried(tmp_path, monkeypatch):
    kernel = write_kernel(
        tmp_path / "k", "@float* y, @const float* x", "y[i] = 3 * x[i];", args={"y": OUT, "x": IN}
    )
    output_directory = tmp_path / "out"

    def run(*precisions):
        kernelsweep.run(
            {"kernels": str(kernel), "precisions": precisions, "devices": "cpu"}, output_directory
        )
        return read_results(output_directory).rows

    def raise_busy(*_):
        raise TransientError("the device is busy")

    (stored,) = run("original")
    with monkeypatch.context() as patch:
        patch.setattr(PairTimer, "_time_batch", raise_busy)
        _, added = run("original", "fp64")
    assert (added["verdict"], added["confirmed"]) == ("unclear", False)
    assert added["pairing_error"] == "the device is busy"

    baseline, retried = rows = run("original", "fp64")
    assert (baseline["measured_at"], retried["measured_at"]) == (stored["measured_at"], added["measured_at"])
    assert (retried["confirmed"], retried["pairing_error"]) == (True, None)
    assert retried["speedup"] == read_pairs(output_directory)[0].samples.ratio

    written = (output_directory / "results.parquet").stat().st_mtime_ns
    assert run("original", "fp64") == rows
    assert (output_directory / "results.parquet").stat().st_mtime_ns == written
