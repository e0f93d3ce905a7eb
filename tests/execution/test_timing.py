import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.execution.stopping_criteria import MedianIntervalCriterion
from kernelsweep.execution.timing import measure_time, summarise_samples

BUDGET_S = 10e-3


class FakeKernel:
    def __init__(self, times):
        self.times, self.now = iter(times), 0.0

    def time_runs(self, count):
        durations = [next(self.times) for _ in range(count)]
        self.now += sum(durations) + count * 10e-6
        return durations

    def measure_time(self, first_s, deadline=60):
        return measure_time(
            self.time_runs, first_s, MedianIntervalCriterion(0.002, BUDGET_S), deadline, lambda: self.now
        )


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e-1])
def test_a_slow_first_launch_does_not_count(unit):
    timing = FakeKernel(itertools.chain([46 * unit], itertools.repeat(5 * unit))).measure_time(46 * unit)
    assert timing.median == pytest.approx(5 * unit)


def test_steady_times_stop_early_and_noisy_ones_at_the_budget():
    steady, noisy = (
        FakeKernel(itertools.repeat(50e-6)),
        FakeKernel(np.random.default_rng(1).uniform(30e-6, 70e-6, 9999)),
    )
    assert len(steady.measure_time(50e-6).samples) < len(noisy.measure_time(50e-6).samples)
    assert steady.now < BUDGET_S / 10 < BUDGET_S <= noisy.now < 1.2 * BUDGET_S


def test_a_slow_kernel_gets_fewer_samples_instead_of_a_time_out():
    fake = FakeKernel(itertools.repeat(10.0))
    assert fake.measure_time(10.0, deadline=35).samples == [10.0] * 3
    assert fake.measure_time(10.0, deadline=35).samples == [10.0]


def test_the_median_resolves_less_than_a_clock_tick():
    generator = np.random.default_rng(2)
    for true_median_ns in np.linspace(2000, 2032, 9):
        ticks = np.round(generator.normal(true_median_ns, 20, 2000) / 32) * 32e-9
        assert summarise_samples(ticks.tolist()).median * 1e9 == pytest.approx(true_median_ns, abs=4)


def test_the_interval_has_95_percent_coverage():
    generator = np.random.default_rng(3)
    for count in (7, 20, 100):
        timings = [summarise_samples(generator.lognormal(0, 0.3, count).tolist()) for _ in range(500)]
        assert np.mean([timing.low <= 1 <= timing.high for timing in timings]) > 0.92


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=60, unique=True))
def test_without_ties_the_median_is_the_usual_one(ticks):
    timing = summarise_samples([tick * 1e-9 for tick in ticks])
    assert timing.median == pytest.approx(np.median(ticks) * 1e-9)
    assert timing.low <= timing.median <= timing.high
