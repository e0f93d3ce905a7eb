import random

import pytest

from kernelsweep.analysis.speedup import add_derived_columns
from support.result_factory import derive_against_fp32, make_row


def compare_with_fp32(row, **baseline):
    return derive_against_fp32([make_row(**baseline), row])[1]


@pytest.mark.parametrize(
    ("time", "spread", "expected"),
    [
        (0.5e-4, 0.002, "faster"),
        (2e-4, 0.002, "slower"),
        (1.05e-4, 0.002, "unclear"),
        (0.8e-4, 0.3, "unclear"),
        (1.3e-4, 0.3, "unclear"),
    ],
)
def test_a_verdict_needs_the_intervals(time, spread, expected):
    row = compare_with_fp32(make_row("fp16", time, spread))
    assert row["verdict"] == expected
    assert row["speedup"] == pytest.approx(1e-4 / time)
    assert row["speedup_low"] < row["speedup"] < row["speedup_high"]


def test_overlapping_intervals_are_never_faster_or_slower():
    rng = random.Random(0)
    decided = 0
    for _ in range(300):
        baseline, row = (make_row(name, rng.uniform(1, 2), rng.uniform(0, 0.2)) for name in ("fp32", "fp16"))
        verdict = derive_against_fp32([baseline, row])[1]["verdict"]
        assert verdict != "faster" or row["time_high_s"] < baseline["time_low_s"]
        assert verdict != "slower" or row["time_low_s"] > baseline["time_high_s"]
        decided += verdict in ("faster", "slower")
    assert decided > 50


def test_identical_code_is_the_same_whatever_the_noise():
    row = compare_with_fp32(make_row(time=0.65e-4, flags="mad", code_hash="x"), code_hash="x")
    assert row["verdict"] == "same"
    assert "identical-code" in row["findings"]
    assert len(row["evidence"]) == len(row["findings"])


@pytest.mark.parametrize("difference", [{"launch": "1024/64"}, {"code_hash": None}])
def test_another_launch_or_unknown_code_is_judged_by_time(difference):
    baseline = {"code_hash": difference.get("code_hash", "x")}
    row = make_row(time=0.65e-4, flags="mad", **baseline | difference)
    assert compare_with_fp32(row, **baseline)["verdict"] == "faster"


def test_a_wrong_variant_or_baseline_gives_no_speedup():
    for row in (
        compare_with_fp32(make_row("fp16", 1e-6, status="wrong")),
        compare_with_fp32(make_row("fp16"), status="wrong"),
    ):
        assert (row["speedup"], row["verdict"]) == (None, None)


def test_a_baseline_from_another_physical_device_is_not_used():
    baseline, row = make_row(), make_row("fp16", 1e-5, device_uuid="two")
    (row,) = add_derived_columns([row], [baseline], {row["id"]: baseline["id"]})
    assert (row["speedup"], row["baseline_id"]) == (None, None)


def test_an_unlisted_baseline_is_used_but_not_returned():
    (row,) = derive_against_fp32([make_row("fp16", 0.5e-4)], [make_row(source_file="a.cu")])
    assert (row["speedup"], row["baseline"], row["baseline_source_file"]) == (2, "fp32", "a.cu")
