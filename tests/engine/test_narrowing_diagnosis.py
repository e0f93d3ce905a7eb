from hypothesis import given
from hypothesis import strategies as st

from kernelsweep.engine.narrowing_diagnosis import NarrowingFailure, diagnose_failures

NAMES = tuple(f"v{index}" for index in range(24))


@given(st.sets(st.sampled_from(NAMES), min_size=1, max_size=3))
def test_exactly_the_causes_are_named(causes):
    def check_pinned(pins):
        return {key: causes <= set(names) for key, names in pins.items()}

    message = diagnose_failures({"a": NarrowingFailure(NAMES, "source")}, check_pinned)["a"]
    assert {name for name in NAMES if f"`{name}`" in message} == causes


def test_a_failure_that_no_value_explains_says_so():
    messages = diagnose_failures(
        {"a": NarrowingFailure(NAMES, "source")}, lambda pins: dict.fromkeys(pins, False)
    )
    assert messages == {"a": "it is also wrong with every named value kept wide"}


def test_further_variants_of_a_conversion_take_one_trial():
    trials = []

    def check_pinned(pins):
        trials.extend(pins)
        return {key: "v7" in names for key, names in pins.items()}

    messages = diagnose_failures(dict.fromkeys("abc", NarrowingFailure(NAMES, "source")), check_pinned)
    assert ["`v7`" in messages[key] for key in "abc"] == [True] * 3
    assert (trials.count("b"), trials.count("c")) == (1, 1)
