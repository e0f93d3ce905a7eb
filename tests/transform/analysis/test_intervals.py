"""Every operator against Python's integers, on random ranges of 6-bit types."""

import itertools
import math
import operator
import random

import pytest

from kernelsweep.transform.analysis.intervals import (
    BOOL,
    NEGATED_COMPARISONS,
    Interval,
    apply_operator,
    constrain_interval,
    make_signed_range,
    make_unsigned_range,
)

OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "/": lambda a, b: int(a / b), "%": lambda a, b: int(math.fmod(a, b)),
    "<<": lambda a, b: a << b % 6, ">>": lambda a, b: a >> b % 6,
}  # fmt: skip
COMPARISONS = dict(
    zip(
        NEGATED_COMPARISONS,
        (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        strict=True,
    )
)


def generate_interval_pairs(type_range):
    rng = random.Random(0)

    def generate_interval():
        low = rng.choice([rng.randint(*type_range), rng.randint(max(type_range.low, -3), 5)])
        return Interval(low, min(low + rng.choice([0, 1, 3, 20]), type_range.high))

    return [(generate_interval(), generate_interval()) for _ in range(400)]


def enumerate_members(*ranges):
    return itertools.product(*(range(interval.low, interval.high + 1) for interval in ranges))


@pytest.mark.parametrize("symbol", OPERATORS)
def test_result_contains_every_concrete_result(symbol):
    for type_range in (make_signed_range(6), make_unsigned_range(6)):
        for a, b in generate_interval_pairs(type_range):
            result = apply_operator(symbol, a, b, type_range)
            assert result.is_within(type_range)
            for x, y in enumerate_members(a, b):
                if y or symbol not in "/%":
                    assert (
                        result.low
                        <= (OPERATORS[symbol](x, y) - type_range.low) % 64 + type_range.low
                        <= result.high
                    ), (
                        a,
                        b,
                    )


@pytest.mark.parametrize("symbol", COMPARISONS)
def test_comparison_constraint_is_exact(symbol):
    for a, b in generate_interval_pairs(make_signed_range(6)):
        passing = [x for x, y in enumerate_members(a, b) if COMPARISONS[symbol](x, y)]
        assert constrain_interval(a, symbol, b) == (Interval(min(passing), max(passing)) if passing else None)


def test_conversions_wrap():
    assert Interval(-3, -1).wrap(make_unsigned_range(8)) == (253, 255)
    assert Interval(-1, 1).wrap(make_unsigned_range(8)) == make_unsigned_range(8)
    assert Interval(2, 4).wrap(BOOL) == (1, 1)
