import math
import random
from itertools import combinations

import pytest

from kernelsweep.report.tuning_opening import format_sensitivity
from kernelsweep.transform.options import TypeDecision
from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.value_sensitivity import SensitivityModel, TunableValues, measure_sensitivity
from support.result_factory import make_row


def test_values_that_share_a_type_are_one_choice():
    plan = [
        TypeDecision("k.x", "", "fp32", "fp16", "", True, "k.x"),
        TypeDecision("helper.p", "", "fp32", "fp16", "", True, "k.x"),
        TypeDecision("k.sum", "", "fp32", "fp32", "is an accumulator", False, "k.sum"),
        TypeDecision("k.huge", "", "fp32", "fp32", "overflows"),
    ]
    values = TunableValues.from_plan(plan)
    assert values.names == ("k.x", "k.sum")
    mixed = values.with_wide_values(Candidate.create(0, "fp16"), ["k.x"])
    assert (mixed.precision.get_option("keep"), mixed.precision.get_option("narrow")) == (
        ("k.x",),
        ("k.sum",),
    )
    assert values.get_wide_values(mixed) == {"k.x"}


def test_compile_failure_is_shown_as_its_cause():
    def create_row(candidate):
        if "k.sum" in candidate.precision.get_option("narrow", ()):
            return make_row(time=None, status="compile_error", message="k.cl:2:1: error: ambiguous call")
        return make_row()

    cache = EvaluationCache(lambda candidates: list(map(create_row, candidates)), 1e-2)
    values = TunableValues(("k.x", "k.sum"), frozenset(["k.sum"]))
    model = measure_sensitivity(cache, Candidate.create(0, "fp16"), values)
    assert model.failures == {"k.sum": "compile_error: k.cl:2:1: error: ambiguous call"}
    entry = {"error": model.squared_errors["k.sum"], "cost": 0.0, "failure": model.failures["k.sum"]}
    assert format_sensitivity(entry) == (model.failures["k.sum"], "")


@pytest.mark.parametrize("seed", range(20))
def test_the_proposals_include_the_models_optimum(seed):
    rng, names = random.Random(seed), tuple("abcdefgh")
    squared_errors = {name: 10 ** rng.uniform(-8, -4) for name in names} | {"a": math.inf}
    costs = {name: rng.uniform(-0.05, 0.3) for name in names}
    model = SensitivityModel(TunableValues(names, frozenset()), 1e-9, squared_errors, costs, squared_errors)
    mixtures = [frozenset(subset) for count in range(9) for subset in combinations(names, count)]
    best, proposed = (
        min(model.predict_cost(wide) for wide in choices if model.predict_error(wide) <= 3e-3)
        for choices in (mixtures, model.propose_mixtures(3e-3))
    )
    assert proposed == pytest.approx(best)
