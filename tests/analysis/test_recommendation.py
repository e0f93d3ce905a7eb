import random

from kernelsweep.analysis.labels import summarize_message
from kernelsweep.analysis.recommendation import (
    NOT_INDICATIVE_REASON,
    build_recommendations,
    find_pareto_front,
)
from kernelsweep.analysis.speedup import add_derived_columns
from support.fingerprint_factory import make_fingerprint
from support.result_factory import derive_against_fp32, make_row


def get_recommendations(*rows, extra=()):
    (kernel,) = build_recommendations(derive_against_fp32(rows, extra))
    return kernel.recommendations


def test_the_fastest_variant_is_not_best_when_it_is_wrong():
    zeros = make_row("fp16-naive", 1e-6, status="wrong", message="y is all zeros")
    (recommendation,) = get_recommendations(make_row(), zeros, make_row("fp16", 0.5e-4))
    assert recommendation.answer == "Use fp16"
    assert recommendation.detail.startswith(
        "2.00× faster (1.81–2.21) than fp32: 50 µs, relative error 4.0e-04. Not confirmed"
    )
    assert recommendation.reasons[zeros["id"]] == "wrong: y is all zeros"
    assert zeros["id"] not in [row["id"] for row in recommendation.front]


def test_non_indicative_time_is_never_recommended():
    half = make_row("fp16", 1e-5, indicative=False)
    (recommendation,) = get_recommendations(make_row(), half)
    assert (recommendation.answer, recommendation.reasons[half["id"]]) == ("Keep fp32", NOT_INDICATIVE_REASON)
    assert get_recommendations(half)[0].answer == "No recommendation"


def test_noise_and_identical_code_do_not_displace_the_baseline():
    identical_row = make_row(time=0.6e-4, flags="mad", code_hash="x")
    (recommendation,) = get_recommendations(
        make_row(code_hash="x"), identical_row, make_row("fp16", 0.8e-4, spread=0.4)
    )
    assert (recommendation.answer, recommendation.reasons[identical_row["id"]]) == (
        "Keep fp32",
        "the same machine code",
    )


def test_of_tied_variants_the_most_accurate_with_the_first_flags_wins():
    half = {"code_hash": "x", "precision": "fp16"}
    rows = make_row(time=0.502e-4, **half), make_row(time=0.5e-4, flags="mad", **half)
    assert (
        get_recommendations(make_row(), *rows, make_row("bf16", 0.499e-4, rel_error=4e-3))[0].answer
        == "Use fp16"
    )


def test_the_gain_is_over_the_baseline_at_its_best_block_size():
    times = {("fp32", 32): 4e-4, ("fp32", 256): 1e-4, ("fp16", 32): 0.8e-4, ("fp16", 256): 0.9e-4}
    rows = [
        make_row(name, time, defines={"B": b}, reference_fingerprint=make_fingerprint(1.0))
        for (name, b), time in times.items()
    ]
    for (recommendation,) in (get_recommendations(*rows), get_recommendations(*rows[2:], extra=rows[:2])):
        assert recommendation.answer == "Use fp16 B=32"
        assert recommendation.detail.startswith("1.25× faster (1.13–1.38) than fp32 B=256")


def test_less_work_is_not_a_recommendation():
    for column in ("flops", "output_hash"):
        rows = [make_row(time=loops * 1e-5, defines={"LOOPS": loops}, **{column: loops}) for loops in (1, 9)]
        assert [recommendation.size for recommendation in get_recommendations(*rows)] == [
            "n=1024 LOOPS=9",
            "n=1024 LOOPS=1",
        ]


def test_variant_that_failed_without_flops_stays_in_its_problem():
    (recommendation,) = get_recommendations(
        make_row(flops=8.0), make_row("fp16", None, status="unsupported", message="no half")
    )
    assert list(recommendation.reasons.values()) == ["unsupported: no half"]


def test_baseline_at_other_defines_joins_them_into_one_problem():
    rows = [make_row(time=time, defines={"LIMB": bits}, flops=bits) for bits, time in ((32, 2.0), (24, 1.0))]
    (kernel,) = build_recommendations(
        add_derived_columns(rows, [], {row["id"]: rows[0]["id"] for row in rows})
    )
    assert [recommendation.answer for recommendation in kernel.recommendations] == ["Use fp32 LIMB=24"]


def test_answers_without_a_winner():
    assert get_recommendations(make_row("fp64", 2e-4), extra=[make_row()])[0].answer == "Keep fp32"
    assert get_recommendations(make_row(time=None, status="compiled"))[0].answer == "Compiled only"
    assert get_recommendations(make_row(time=None, status="crashed"))[0].answer == "No correct variant"
    assert get_recommendations(make_row(status="wrong"), make_row("fp64"))[0].answer == "Use fp64"


def test_the_front_is_the_variants_that_nothing_dominates():
    rng = random.Random(1)
    rows = [make_row(time=rng.random(), rel_error=rng.random()) for _ in range(80)]
    expected = [
        row
        for row in rows
        if not any(
            other["time_s"] < row["time_s"] and other["rel_error"] < row["rel_error"] for other in rows
        )
    ]
    assert find_pareto_front(rows) == sorted(expected, key=lambda row: row["time_s"])


def test_a_log_is_cut_to_the_line_with_the_error():
    assert (
        summarize_message("Compilation started\nk.cl:3:1: error: no such type\n  ^")
        == "k.cl:3:1: error: no such type"
    )
