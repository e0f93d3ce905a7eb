from itertools import combinations

import pytest

from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.objectives import NARROWEST
from kernelsweep.tuning.value_sensitivity import TunableValues
from support.fake_device import FakeKernel

pytestmark = pytest.mark.slow


def test_narrowest_search_matches_exhaustive_search_in_95_percent_of_cases():
    ranks = []
    for seed in range(20):
        kernel = FakeKernel(seed)
        values = TunableValues.from_plan(kernel.get_plan(None))
        exhaustive = EvaluationCache(kernel.measure, 0, NARROWEST)
        exhaustive.measure_candidates([Candidate(0)])
        exhaustive.measure_candidates(
            values.with_wide_values(Candidate.create(0, "fp16"), wide)
            for count in range(len(values.names))
            for wide in combinations(values.names, count)
        )
        for budget in (3e-4, 1e-3, 3e-3, 1e-2):
            exhaustive.budget = budget
            caches = kernel.run_search(budget, NARROWEST).cache, exhaustive
            ranks.append([cache.get_rank(cache.rank_candidates(cache.rows)[0]) for cache in caches])
    assert sum(actual != expected for actual, expected in ranks) <= len(ranks) / 20
