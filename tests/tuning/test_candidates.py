from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from support.result_factory import make_row


def rank_by_time_and_error(times_and_errors):
    def measure(batch):
        return [
            make_row(time=times_and_errors[candidate][0], rel_error=times_and_errors[candidate][1])
            for candidate in batch
        ]

    cache = EvaluationCache(measure, 1e-2)
    cache.measure_candidates(times_and_errors)
    return cache.rank_candidates(times_and_errors)


def test_tie_prefers_much_lower_error_then_fewer_changes():
    plain, pinned, accurate, slow, over = (
        Candidate.create(0, "fp16", keep=tuple("abcd"[:n])) for n in range(5)
    )
    times_and_errors = {pinned: (1.0, 4e-4), plain: (1.01, 5e-4), slow: (1.1, 0.0), over: (0.5, 0.011)}
    assert rank_by_time_and_error(times_and_errors) == [plain, pinned, slow]
    assert rank_by_time_and_error(times_and_errors | {accurate: (1.015, 1e-5)}) == [
        accurate,
        plain,
        pinned,
        slow,
    ]


def make_cache(errors):
    cache = EvaluationCache(
        lambda batch: [make_row(checked_error=errors[candidate]) for candidate in batch], 1e-2
    )
    cache.measure_candidates(errors)
    return cache


def test_budget_applies_to_checked_error():
    half = Candidate.create(0, "fp16")
    assert make_cache({half: 0.3}).get_rejection_reason(half) == "checked_error 0.3 is over the budget 0.01"


def test_rounding_cannot_hide_the_error_of_an_original_over_the_budget():
    original, half, reordered, wide = (
        Candidate.create(0, name) for name in ("original", "fp16", "fp32", "fp64")
    )
    cache = make_cache({original: 0.0101, half: 0.0099, reordered: 1e-3, wide: 0.009})
    assert list(filter(cache.is_acceptable, cache.rows)) == [reordered, wide]
    assert "shares the original's checked_error 0.0101" in cache.get_rejection_reason(half)
