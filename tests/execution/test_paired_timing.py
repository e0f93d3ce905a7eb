import itertools
import math
import random

import pytest

from kernelsweep.execution.paired_timing import POLICIES, estimate_ratio, get_median_rank, sample_pairs


def simulate_sampling(kind, variant_s, baseline_s, get_slowdown, deadline=100.0):
    """Sample two kernels on a simulated clock. `get_slowdown(now)` multiplies each block's time."""
    now = 0.0

    def time_block(seconds):
        nonlocal now
        seconds *= get_slowdown(now)
        now += 4 * seconds
        return seconds

    timers = (lambda: time_block(variant_s)), (lambda: time_block(baseline_s))
    return sample_pairs(*timers, POLICIES[kind], deadline, lambda: now), now


def test_median_ranks_match_the_binomial_table():
    assert [get_median_rank(count) for count in (1, 6, 8, 9, 12, 20, 100)] == [0, 0, 0, 1, 2, 5, 39]


def test_a_noiseless_pair_stops_at_the_minimum_count_and_keeps_a_floor():
    samples, _ = simulate_sampling("gpu", 1e-5, 1.05e-5, lambda _: 1)
    assert (len(samples.variant_s), samples.ratio) == (6, pytest.approx(1.05))
    assert 1 < samples.low < 1.045 < 1.055 < samples.high


def test_a_trend_cancels():
    samples, _ = simulate_sampling("gpu", 1e-4, 1e-4, lambda now: 1 + 50 * now)
    assert samples.low < 1 < samples.high
    assert samples.ratio == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("ratio", [1.0, 1.3])
def test_intervals_cover_the_ratio_under_random_load(ratio):
    generator = random.Random(0)

    def get_slowdown(_):
        return generator.lognormvariate(0, 0.1) * generator.choice([1, 1, 1, 2, 4])

    runs = [simulate_sampling("cpu", 5e-4, 5e-4 * ratio, get_slowdown)[0] for _ in range(60)]
    assert sum(samples.low <= ratio <= samples.high for samples in runs) >= 56
    gain_count = sum(samples.low > 1 for samples in runs)
    assert gain_count >= 57 if ratio > 1 else gain_count <= 1


def test_preemption_of_mostly_one_side_does_not_bias_the_ratio():
    baseline_s = [1e-3 + 4e-3 * (index % 3 > 0) for index in range(30)]
    samples, _ = estimate_ratio([1e-3] * 30, baseline_s, POLICIES["cpu"])
    assert samples.low < samples.ratio == 1 < samples.high < 1.1


def test_an_undecided_gain_is_sampled_longer_than_an_undecided_tie():
    def count_pairs(ratio):
        baseline_s = itertools.cycle([ratio * factor for factor in (0.7, 1.4)])
        ticks = itertools.count(step=0.05)
        samples = sample_pairs(
            lambda: 1.0, lambda: next(baseline_s), POLICIES["cpu"], 100, lambda: next(ticks)
        )
        return len(samples.variant_s)

    assert count_pairs(1.3) > 4 * count_pairs(1.0)


def test_a_slow_kernel_gets_fewer_pairs_and_a_wider_floor():
    samples, elapsed = simulate_sampling("gpu", 1.0, 1.0, lambda _: 1, deadline=20)
    assert (len(samples.variant_s), elapsed) == (2, 16)
    assert samples.high > simulate_sampling("gpu", 1.0, 1.0, lambda _: 1)[0].high


def test_zero_durations_give_a_finite_interval():
    for variant_s, baseline_s in itertools.product([0.0, 1e-6], repeat=2):
        samples, _ = estimate_ratio([variant_s] * 6, [baseline_s] * 6, POLICIES["cpu"])
        assert 0 < samples.low < samples.high < math.inf
