import random
from pathlib import Path

import pytest

from kernelsweep.analysis.comparison import compare_results
from kernelsweep.core.errors import InputError
from kernelsweep.results.reader import Results
from support.result_factory import make_row, make_study


def compare_runs(before, after, manifests=({}, {}), **options):
    runs = (
        Results(Path(name), *make_run)
        for name, *make_run in zip("ab", manifests, (before, after), strict=True)
    )
    return compare_results(*runs, **options)


def scale_times(row, factor, **columns):
    times = {name: row[name] * factor for name in ("time_s", "time_low_s", "time_high_s")}
    return row | times | {"samples_s": [sample * factor for sample in row["samples_s"]]} | columns


def get_regressed_ids(comparison):
    return {change.ids[0] for change in comparison.changes if change.effect == "regression"}


@pytest.mark.parametrize(("noise", "drift"), [(0.001, 1.0), (0.003, 1.01), (0.02, 1.0)])
def test_repeats_on_a_gpu_are_no_regression(noise, drift):
    first = make_study(200, noise=noise)
    for seed in range(1, 11):
        assert not compare_runs(first, make_study(200, seed, noise, drift)).regression


@pytest.mark.parametrize("count", [1, 5, 100, 200])
@pytest.mark.parametrize("edit", [{}, {"id": "new", "code_hash": "new"}])
def test_three_percent_slowdown_is_detected_in_exactly_the_affected_variants(count, edit):
    def make_run(seed):
        """From 3 µs up, where 3% is more than the clock's tick."""
        return [scale_times(row, 10) for row in make_study(200, seed, noise=0.0005)]

    first = make_run(0)
    for seed in (1, 2, 3):
        slowed_ids = set(random.Random(seed).sample([row["id"] for row in first], count))
        second = make_run(seed)
        comparison = compare_runs(
            first, [scale_times(row, 1.03, **edit) if row["id"] in slowed_ids else row for row in second]
        )
        assert get_regressed_ids(comparison) == slowed_ids


def test_aggregate_slowdown_is_detected_below_the_per_variant_noise():
    comparison = compare_runs(make_study(200, noise=0.015), make_study(200, 1, noise=0.015, drift=1.04))
    assert comparison.regression
    assert comparison.shifts["Some GPU (cuda)"].regression


def test_median_shift_within_bimodal_samples_is_no_regression():
    def make_run(time, samples):
        return [make_row(time=time, spread=0.0005) | {"samples_s": samples}]

    fast_s, slow_s = 100e-6, 103.5e-6
    mixed = make_run(fast_s, [fast_s] * 110 + [slow_s] * 90), make_run(slow_s, [fast_s] * 90 + [slow_s] * 110)
    assert not compare_runs(*mixed).regression
    assert compare_runs(make_run(fast_s, [fast_s] * 200), make_run(slow_s, [slow_s] * 200)).regression


def test_one_tick_of_the_clock_is_no_change():
    assert not compare_runs([make_row(time=1.5e-6, spread=0)], [make_row(time=1.564e-6, spread=0)]).changes


def test_a_busy_cpu_is_no_regression_but_slower_code_on_it_is():
    def make_run(seed, drift):
        return [scale_times(row, 1000) for row in make_study(200, seed, 0.12, drift, device_kind="cpu")]

    first = make_run(0, 1.0)
    for seed in range(1, 11):
        assert not compare_runs(first, make_run(seed, 0.5 + seed / 5)).regression
    second = make_run(11, 1.0)
    second[7] = scale_times(second[7], 4, id="new", code_hash="new")
    assert get_regressed_ids(compare_runs(first, second)) == {first[7]["id"]}


def test_cpu_ignores_identical_code_and_raises_the_threshold_under_load():
    original = make_row(time=1e-3, device_kind="cpu")
    others = make_study(4, device_kind="cpu")
    (change,) = compare_runs([original, *others], [scale_times(original, 10), *others]).changes
    assert change.effect == "change"
    edited = scale_times(original, 2, id="new", code_hash="new")
    assert compare_runs([original], [edited]).regression
    assert compare_runs(
        [original], [edited | {"samples_s": [2e-3] * 6 + [9e-3], "time_high_s": 9e-3}]
    ).regression
    assert not compare_runs([original], [edited | {"samples_s": [2e-3] * 4 + [9e-3] * 3}]).regression


def test_the_threshold_can_be_raised():
    runs = [make_row()], [make_row(time=1.04e-4)]
    assert compare_runs(*runs).regression
    assert not compare_runs(*runs, threshold=0.05).regression


@pytest.mark.parametrize(
    ("edit", "kind", "effect"),
    [
        ({"status": "wrong"}, "status", "regression"),
        ({"time": 0.5e-4}, "time", "improvement"),
        ({"rel_error": 1e-5}, "error", "regression"),
        ({"rel_error": 1e-7}, "error", "change"),
        ({"rel_error": 1e-5, "output_hash": "another order of atomics"}, "error", "change"),
        ({"code_hash": "new", "instructions": {"FFMA": 2}}, "code", "change"),
    ],
)
def test_change_kind_and_effect(edit, kind, effect):
    comparison = compare_runs([make_row(tolerance=1e-4)], [make_row(tolerance=1e-4, **edit)])
    assert [(change.kind, change.effect) for change in comparison.changes] == [(kind, effect)]
    assert comparison.regression == (effect == "regression")


def test_different_gpus_are_matched_and_setup_differences_listed():
    def make_manifest(name, driver):
        return {"devices": [{"name": name, "language": "cuda", "driver": driver}], "packages": {"numpy": "2"}}

    second = [make_row(time=2e-4, device="Other"), make_row("fp16", device="Other")]
    comparison = compare_runs(
        [make_row()], second, (make_manifest("Some GPU", "1"), make_manifest("Other", "2"))
    )
    assert [change.kind for change in comparison.changes] == ["time", "added"]
    assert comparison.setup == {
        "Some GPU (cuda).name": ("Some GPU", "Other"),
        "Some GPU (cuda).driver": ("1", "2"),
    }


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(InputError, match="no variant in common"):
        compare_runs([make_row()], [make_row(kernel="other")])
