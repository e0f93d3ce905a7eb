import pytest

from kernelsweep.tuning.search_space import get_default_precisions
from support.fake_device import FakeKernel

BUDGETS = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)


def find_fastest(search):
    return search.cache.rank_candidates(search.context.list_candidates())[0]


@pytest.mark.slow
def test_the_search_comes_within_five_percent_of_trying_everything():
    gaps = []
    for seed in range(40):
        kernel = FakeKernel(seed)
        all_results = list(kernel.enumerate_candidates())
        for budget in BUDGETS:
            search = kernel.run_search(budget)
            time, error = kernel.compute_time_and_error(find_fastest(search))
            assert error <= budget
            assert len(search.context.list_candidates()) < len(all_results) / 12
            gaps.append(time / min(time for time, error in all_results if error <= budget))
    assert sum(gap > 1.05 for gap in gaps) <= len(gaps) / 100
    assert max(gaps) < 1.1


@pytest.mark.parametrize("seed", range(3))
def test_twenty_values_take_a_few_batches_and_no_candidate_is_measured_twice(seed):
    kernel = FakeKernel(seed, 20)
    kernel.run_search(3e-3)
    measured = [candidate for batch in kernel.batches for candidate in batch]
    assert len(kernel.batches) <= 14
    assert len(measured) == len(set(measured)) < 500


def make_insensitive_kernel(seed=0):
    kernel = FakeKernel(seed)
    kernel.sums, kernel.fast = set(), (1, 0)
    kernel.rounding = dict.fromkeys(kernel.names, 1e-4)
    kernel.formulas = [({name}, 0.3, 0) for name in kernel.names]
    return kernel


def test_only_the_sensitive_values_are_pinned():
    kernel = make_insensitive_kernel()
    kernel.rounding |= {"k.v02": 0.05, "k.v05": 0.02}
    search = kernel.run_search(1e-3)
    assert find_fastest(search).precision.get_option("keep") == ("k.v02", "k.v05")
    assert search.sensitivities["fp16-packed"].squared_errors["k.v05"] == pytest.approx(0.02**2)


def test_values_that_each_give_nan_are_all_found():
    class Overflowing(FakeKernel):
        def create_row(self, candidate):
            broken = candidate.precision.name != "original" and not {"k.v01", "k.v04"} <= set(
                candidate.precision.get_option("keep")
            )
            return super().create_row(candidate) | ({"status": "wrong", "time_s": None} if broken else {})

    kernel = Overflowing(0)
    vars(kernel).update(vars(make_insensitive_kernel()))
    assert find_fastest(kernel.run_search(1e-2)).precision.get_option("keep") == ("k.v01", "k.v04")


@pytest.mark.parametrize(("budget", "narrow"), [(1e-2, ("k.v03",)), (1e-3, ())])
def test_a_sum_is_narrowed_only_where_the_budget_allows(budget, narrow):
    kernel = make_insensitive_kernel()
    kernel.sums = {"k.v03"}
    kernel.rounding["k.v03"] = 5e-3
    winner = find_fastest(kernel.run_search(budget))
    assert (
        winner.precision.name,
        winner.precision.get_option("keep"),
        winner.precision.get_option("narrow"),
    ) == ("fp16-packed", (), narrow)


def test_error_from_flags_is_not_attributed_to_values():
    kernel = make_insensitive_kernel()
    kernel.fast = (0.6, 0.1)
    kernel.rounding["k.v06"] = 0.05
    winner = find_fastest(kernel.run_search(1e-3))
    assert (winner.precision.name, winner.flags, winner.precision.get_option("keep")) == (
        "fp16-packed",
        "default",
        ("k.v06",),
    )


def test_the_precisions_follow_from_the_kernel():
    assert get_default_precisions({"arithmetic": None}, True) == ["int24", "int16"]
    assert "fp32" in get_default_precisions({"arithmetic": "float64"}, True)
    assert "fp64" in get_default_precisions({"arithmetic": "float32"}, False)
    assert not {"fp32", "fp64"} & set(get_default_precisions({"arithmetic": "float32"}, True))
