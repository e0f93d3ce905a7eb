"""Selection, verdicts and advice, with a simulated device whose true times differ from the first timings."""

import random
from dataclasses import replace

import pytest

from kernelsweep.analysis.pair_selection import select_pairs
from kernelsweep.analysis.recommendation import build_recommendations
from kernelsweep.analysis.speedup import add_derived_columns
from support.pair_factory import make_pair
from support.result_factory import make_row


def make_timed_row(precision, measured_s, true_s=None, block=64, **columns):
    columns = {"run_id": "first", "flops": 1.0, "true_s": true_s or measured_s} | columns
    return make_row(precision, measured_s, defines={"B": block}, **columns)


def get_baselines(rows):
    ids = {row["B"]: row["id"] for row in rows if (row["precision"], row["flags"]) == ("fp32", "default")}
    return {row["id"]: ids[row["B"]] for row in rows}


def run_paired_timing(*rows, transform=lambda pair: pair):
    """Return the related rows, the choice, and the pairs that were timed."""
    by_id, baselines, pairs = {row["id"]: row for row in rows}, get_baselines(rows), []
    while keys := select_pairs(rows, [], baselines, pairs):
        assert len({*keys, *(pair.key for pair in pairs)}) == len(keys) + len(pairs)
        for variant, baseline in ([by_id[row_id] for row_id in key] for key in keys):
            ratio = baseline["true_s"] / variant["true_s"]
            pairs.append(transform(make_pair(variant, baseline, ratio, baseline_s=baseline["true_s"])))
    related = add_derived_columns(rows, [], baselines, pairs)
    return related, build_recommendations(related)[0].recommendations[0], pairs


def test_a_gain_that_was_drift_is_not_recommended():
    (_, row), recommendation, _ = run_paired_timing(
        make_timed_row("fp32", 2.08, 0.93), make_timed_row("fp64", 1.0)
    )
    assert (row["verdict"], row["confirmed"], row["speedup"]) == ("slower", True, 0.93)
    assert recommendation.answer == "Keep fp32"


def test_a_gain_that_load_concealed_is_found_on_a_cpu():
    cpu = {"device_kind": "cpu"}
    hidden = make_timed_row("fp32", 2.5, 1 / 1.3, flags="fast", **cpu)
    recommendation = run_paired_timing(make_timed_row("fp32", 1.0, **cpu), hidden)[1]
    assert (recommendation.answer, recommendation.detail[:25]) == (
        "Use fp32 fast",
        "1.30× faster (1.29–1.31) ",
    )


def test_only_the_leader_of_a_precision_is_timed_beside_the_best_baseline():
    blocks = range(1, 9)
    baselines = [make_timed_row("fp32", 1 + abs(block - 3) / 10, block=block) for block in blocks]
    halves = [make_timed_row("fp16", 0.5 + abs(block - 6) / 20, block=block) for block in blocks]
    doubles = [make_timed_row("fp64", 3.0, block=block) for block in blocks]
    _, recommendation, pairs = run_paired_timing(*baselines, *halves, *doubles)
    assert (pairs[0].key, len(pairs)) == ((halves[5]["id"], baselines[2]["id"]), 4)
    assert recommendation.answer == "Use fp16 B=6"
    assert recommendation.detail.startswith("2.00× faster (1.98–2.02) than fp32 B=3")


def test_the_runner_up_is_timed_when_the_leader_fails():
    rows = [make_timed_row("fp32", 1.0, block=block) for block in (1, 2)]
    rows += [make_timed_row("fp16", 0.3, 1.2, block=1), make_timed_row("fp16", 0.6, block=2)]
    assert run_paired_timing(*rows)[1].answer == "Use fp16 B=2"


@pytest.mark.parametrize("measured_s", [1 / 11.2, 11.2])
def test_a_stored_baseline_is_timed_again_beside_every_new_variant(measured_s):
    added = [
        make_timed_row(f"p{index}", measured_s, 1.0, run_id="second", indicative=False) for index in range(6)
    ]
    rows = [make_timed_row("fp32", 1.0), *added]
    assert {row["verdict"] for row in add_derived_columns(rows, [], get_baselines(rows))[1:]} == {"unclear"}
    assert {(row["verdict"], row["speedup"]) for row in run_paired_timing(*rows)[0][1:]} == {("same", 1.0)}


@pytest.mark.parametrize(("true_s", "expected"), [(1.0, "slower"), (0.6, "unclear")])
def test_an_unconfirmed_verdict_allows_for_the_measured_drift(true_s, expected):
    others = [make_timed_row(f"p{index}", 1.5, indicative=False) for index in range(8)]
    related = run_paired_timing(make_timed_row("fp32", 1.0, true_s), *others)[0]
    assert {row["verdict"] for row in related[1:] if not row["confirmed"]} == {expected}


def test_a_failed_pair_recommends_nothing_and_gives_its_cause():
    rows = make_timed_row("fp32", 1.0), make_timed_row("fp16", 0.5)
    _, recommendation, _ = run_paired_timing(
        *rows, transform=lambda pair: replace(pair, samples=None, message="out of memory")
    )
    assert (recommendation.answer, recommendation.reasons[rows[1]["id"]]) == (
        "Keep fp32",
        "not confirmed: out of memory",
    )


def test_a_pair_expires_when_either_row_is_measured_again():
    rows = [make_timed_row("fp32", 1.0), make_timed_row("fp16", 0.5)]
    pairs = run_paired_timing(*rows)[2]
    remeasured_rows = [row | {"run_id": "second"} for row in rows]
    assert select_pairs(remeasured_rows, [], get_baselines(rows), pairs) == [pairs[0].key]


def test_unverified_rows_are_not_called_incorrect():
    row = make_timed_row("fp32", None, status="unverified", message="y is all zeros")
    recommendation = run_paired_timing(row)[1]
    assert (recommendation.answer, recommendation.detail, recommendation.failures) == (
        "Not verified",
        "1 of 1 variant ran unverified.",
        ["In this run, fp32 was unverified: y is all zeros."],
    )


def test_the_checked_error_breaks_a_tie():
    lossy = make_timed_row("fp16", 0.5, rel_error=1e-6, checked_error=5e-3)
    recommendation = run_paired_timing(
        make_timed_row("fp32", 1.0), lossy, make_timed_row("bf16", 0.5, rel_error=1e-3)
    )[1]
    assert recommendation.answer == "Use bf16"


def test_recommended_variant_is_faster_than_its_baseline_under_random_drift():
    generator, recommended = random.Random(0), 0
    for _ in range(100):
        kind = generator.choice(["cpu", "gpu"])
        rows = [
            make_timed_row(
                precision,
                (true_s := generator.uniform(0.5, 2)) * generator.choice([1, 1, 3]),
                true_s,
                block,
                device_kind=kind,
                run_id=generator.choice(["first", "first", "second"]),
            )
            for precision in ("fp32", "fp16", "fp64")
            for block in (1, 2, 3)
        ]
        related, recommendation, _ = run_paired_timing(*rows)
        if recommendation.answer.startswith("Use"):
            baseline = min(
                (row for row in related if row["precision"] == "fp32"), key=lambda row: row["time_s"]
            )
            assert recommendation.best["true_s"] < baseline["true_s"]
            recommended += 1
    assert recommended > 50
