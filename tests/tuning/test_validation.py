import pytest

from kernelsweep.transform.options import TypeDecision
from kernelsweep.tuning.candidates import Candidate, EvaluationCache, with_fresh_inputs
from kernelsweep.tuning.objectives import NARROWEST, TIME
from kernelsweep.tuning.validation import WinnerValidation
from support.pair_factory import make_pair
from support.result_factory import make_row

ORIGINAL, OTHER_BLOCK = Candidate(0), Candidate(1)
FIRST, SECOND = Candidate.create(0, "fp16-packed", pack=8), Candidate.create(0, "fp16-storage")
TIMES = {ORIGINAL: 10, OTHER_BLOCK: 12, FIRST: 4, SECOND: 7}


def validate_winner(changes, times=TIMES, budget=1e-2, plan=lambda _: (), paired=None, objective=TIME):
    def make_candidate_row(candidate):
        time = {**times, **{with_fresh_inputs(key): time for key, time in times.items()}}.get(candidate, 5)
        columns = {"time": time, "id": repr(candidate), "source_file": "k.cu", "rel_error": 1e-4}
        return make_row(candidate.precision.name, **columns | changes.get(candidate, {}))

    cache = EvaluationCache(lambda batch: list(map(make_candidate_row, batch)), budget, objective)
    cache.measure_candidates(times)

    def time_pair(candidate, baseline):
        variant, original = (make_candidate_row(with_fresh_inputs(key)) for key in (candidate, baseline))
        return make_pair(
            variant, original, (paired or {}).get(candidate, original["time_s"] / variant["time_s"])
        )

    return WinnerValidation(cache, plan, time_pair).select_winner(list(times))


def test_winner_that_passes_on_fresh_inputs_is_kept():
    validation = validate_winner({})
    assert (validation.winner, validation.baseline, validation.rejected) == (FIRST, ORIGINAL, {})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rel_error": 0.011}, "checked_error 0.011 on fresh inputs is over the budget 0.01"),
        ({"status": "wrong", "message": "3 values are NaN"}, "wrong on fresh inputs: 3 values are NaN"),
        ({"time": 9.9}, "no faster than the original"),
    ],
)
def test_failure_on_fresh_inputs_selects_the_next_candidate(change, reason):
    validation = validate_winner({with_fresh_inputs(FIRST): change})
    assert validation.winner == SECOND
    assert reason in validation.rejected[FIRST]


def test_the_interleaved_timing_decides_and_gives_the_ratio():
    validation = validate_winner({}, paired={FIRST: 0.93, SECOND: 1.2})
    assert (validation.winner, validation.ratios[SECOND].value) == (SECOND, 1.2)
    assert "timed interleaved" in validation.rejected[FIRST]


def test_the_fallback_goes_past_the_first_batch():
    many = {Candidate.create(0, "fp16", keep=(f"v{number}",)): 2 + number / 10 for number in range(9)}
    assert (
        validate_winner({with_fresh_inputs(key): {"rel_error": 0.4} for key in many}, TIMES | many).winner
        == FIRST
    )


def test_baseline_is_reselected_on_fresh_inputs():
    validation = validate_winner({with_fresh_inputs(OTHER_BLOCK): {"time": 3}})
    assert validation.winner == validation.baseline == OTHER_BLOCK


def test_the_same_machine_code_cannot_win_by_noise():
    fast = Candidate(0, flags="fast")
    same = {
        key: {"code_hash": "same"}
        for key in (ORIGINAL, fast, with_fresh_inputs(ORIGINAL), with_fresh_inputs(fast))
    }
    assert validate_winner(same, {ORIGINAL: 10, fast: 6}).winner == ORIGINAL


def test_a_slower_variant_wins_where_the_original_is_over_the_budget():
    wide = Candidate.create(0, "fp64")
    exact = {key: {"rel_error": 0.0} for key in (wide, with_fresh_inputs(wide))}
    assert validate_winner(exact, TIMES | {wide: 30}, budget=1e-9).winner == wide
    assert validate_winner({}, budget=1e-9).winner is None


def test_a_value_that_fresh_inputs_keep_wide_is_pinned_in_the_winner():
    def plan(candidate):
        return [
            TypeDecision("k.x", "", "fp32", "", "", not candidate.fresh, "" if candidate.fresh else "k.x")
        ]

    validation = validate_winner({with_fresh_inputs(FIRST): {"source_file": "other.cu"}}, plan=plan)
    assert validation.winner == Candidate.create(0, "fp16-packed", pack=8, keep=("k.x",))


def make_width_columns(widths):
    return {
        candidate: {"footprint_bytes": footprint_bytes, "narrowed_fraction": fraction}
        for candidate, (footprint_bytes, fraction) in (
            {ORIGINAL: (8, None), OTHER_BLOCK: (8, None)} | widths
        ).items()
    }


@pytest.mark.parametrize(
    ("widths", "expected"),
    [
        ({FIRST: (6, 1.0), SECOND: (4, 0.2)}, SECOND),
        ({FIRST: (4, 0.5), SECOND: (4, 0.6)}, SECOND),
        ({FIRST: (4, 0.5), SECOND: (4, 0.5)}, FIRST),
        ({FIRST: (8, 0.0), SECOND: (8, 0.0)}, ORIGINAL),
    ],
)
def test_narrowest_ranks_by_bytes_then_fraction_then_time(widths, expected):
    validation = validate_winner(make_width_columns(widths), TIMES | {SECOND: 70}, objective=NARROWEST)
    assert (validation.winner, validation.ratios) == (expected, {})


def test_narrowest_must_meet_the_budget_on_fresh_inputs():
    changes = make_width_columns({FIRST: (6, 1.0), SECOND: (4, 1.0)})
    changes[with_fresh_inputs(SECOND)] = {"rel_error": 0.011}
    assert validate_winner(changes, objective=NARROWEST).winner == FIRST
