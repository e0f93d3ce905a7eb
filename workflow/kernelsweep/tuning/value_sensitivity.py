"""A model of each value's error in 16 bits and cost in fp32, and the mixtures that it predicts are best.

The model treats squared errors and costs as additive. Both hold only approximately, so every proposed mixture
is measured.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean

from kernelsweep.transform.options import TypeDecision
from kernelsweep.tuning.candidates import Candidate, EvaluationCache

WideValues = frozenset[str]
"""The values that are in fp32."""

TIME_NOISE = 0.005
"""A smaller relative time difference counts as a small positive cost, so no value is widened needlessly."""
BUDGET_MULTIPLES = (0.3, 0.5, 0.7, 0.85, 1.0, 1.15, 1.4, 2.0, 3.0)
"""The predicted errors to try, as multiples of the budget."""
MAX_FRONT_SIZE = 400
MAX_PAIRED_VALUES = 32
MAX_COMPOUND_MOVES = 16


@dataclass(frozen=True)
class TunableValues:
    """The values whose type tuning may change, in source order."""

    names: tuple[str, ...]
    accumulators: WideValues
    """The values that the conversion leaves in fp32 unless they are listed in `narrow`."""

    @classmethod
    def from_plan(cls, plan: Sequence[TypeDecision]) -> "TunableValues":
        names = tuple(dict.fromkeys(decision.choice for decision in plan if decision.choice))
        return cls(names, frozenset(names) - {decision.choice for decision in plan if decision.narrowed})

    def get_wide_values(self, candidate: Candidate) -> WideValues:
        keep, narrow = (candidate.precision.get_option(name, ()) for name in ("keep", "narrow"))
        return self.accumulators.difference(narrow).union(keep)

    def with_wide_values(self, candidate: Candidate, wide: Iterable[str]) -> Candidate:
        """Return `candidate` with `keep` and `narrow` set so that exactly the values in `wide` are fp32."""
        chosen = frozenset(wide)
        keep, narrow = tuple(sorted(chosen - self.accumulators)), tuple(sorted(self.accumulators - chosen))
        return candidate.with_options(keep=keep, narrow=narrow)


@dataclass(frozen=True)
class SensitivityModel:
    values: TunableValues
    base_squared_error: float
    """The squared error with every value wide."""
    squared_errors: dict[str, float]
    """What each value adds to the squared error when it is narrow."""
    costs: dict[str, float]
    """What each value adds to the objective's cost when it is wide, as a fraction of it."""
    min_squared_errors: dict[str, float]
    """The minimum observed increase of the squared error per value, which depends on the other values."""
    failures: dict[str, str] = field(default_factory=dict)
    """For each value whose error could not be measured, the status and cause of the variant that failed."""

    def predict_error(self, wide: WideValues) -> float:
        return math.sqrt(
            self.base_squared_error
            + sum(squared_error for name, squared_error in self.squared_errors.items() if name not in wide)
        )

    def predict_cost(self, wide: WideValues) -> float:
        return sum(
            cost if abs(cost) > TIME_NOISE else TIME_NOISE / 4
            for name, cost in self.costs.items()
            if name in wide
        )

    def propose_mixtures(self, budget: float) -> Iterator[WideValues]:
        """Yield the cheapest mixtures near `budget`, then sets of the most sensitive values at any cost."""
        front = self._compute_pareto_front(budget * max(BUDGET_MULTIPLES))
        for multiple in BUDGET_MULTIPLES:
            yield from [wide for wide in front if self.predict_error(wide) <= multiple * budget][:1]
        if self.predict_error(self.values.accumulators) > budget:
            order = sorted(self.squared_errors, key=self.squared_errors.__getitem__, reverse=True)
            counts = {round(1.3**step) for step in range(len(order))}
            yield from (frozenset(order[:count]) for count in sorted(counts) if count < len(order))

    def _compute_pareto_front(self, limit: float) -> list[WideValues]:
        """Return the Pareto front of cost and error up to `limit`, cheapest first, as in a knapsack."""
        front = [(0.0, self.base_squared_error, WideValues())]
        for name, squared_error in self.squared_errors.items():
            value_cost = self.predict_cost(WideValues([name]))
            extended = [(cost + value_cost, error, wide | {name}) for cost, error, wide in front]
            extended += [
                (cost, error + squared_error, wide)
                for cost, error, wide in front
                if error + squared_error <= limit**2
            ]
            front = []
            for entry in sorted(extended, key=lambda entry: entry[:2]):
                if not front or entry[1] < front[-1][1] - limit**2 / MAX_FRONT_SIZE**2:
                    front.append(entry)
            front = front[:: len(front) // MAX_FRONT_SIZE + 1]
        return [wide for _, _, wide in front]

    def propose_moves(self, wide: WideValues, error: float, budget: float) -> Iterator[WideValues]:
        """Yield the neighbours of `wide`: each plausible change of one value, then compound changes."""
        error_headroom = (1.2 * budget) ** 2 - error**2
        widenings = [WideValues([name]) for name in self.values.names if name not in wide]
        narrowings = [
            WideValues([name])
            for name in self.values.names
            if name in wide and self.min_squared_errors[name] <= (1.5 * budget) ** 2
        ]
        yield from (wide ^ change for change in widenings + narrowings)
        # An expression is narrow only if all its values are, so narrowing two can gain what neither does
        # alone.
        pairs = [first | second for first, second in combinations(narrowings[:MAX_PAIRED_VALUES], 2)]
        changes = [
            *pairs,
            *(
                narrowing | widening
                for narrowing in narrowings + pairs
                for widening in widenings[:MAX_PAIRED_VALUES]
            ),
        ]
        likely = [
            wide ^ change
            for change in changes
            if sum(
                self.min_squared_errors[name] if name in wide else -self.squared_errors[name]
                for name in sorted(change)
            )
            <= error_headroom
        ]
        yield from sorted(likely, key=self.predict_cost)[:MAX_COMPOUND_MOVES]


def measure_sensitivity(cache: EvaluationCache, start: Candidate, values: TunableValues) -> SensitivityModel:
    """Fit the model by changing the type of one value at a time in the default plan of `start`.

    If that plan is over the budget, one value's error can mask the others', so each is also narrowed alone.
    """
    all_values = WideValues(values.names)

    def get_candidate(wide: WideValues) -> Candidate:
        return values.with_wide_values(start, wide)

    cache.measure_candidates([get_candidate(values.accumulators)])
    origins = (
        [values.accumulators]
        if cache.is_acceptable(get_candidate(values.accumulators))
        else [values.accumulators, all_values]
    )
    pairs = {
        name: [(get_candidate(origin | {name}), get_candidate(origin - {name})) for origin in origins]
        for name in values.names
    }
    cache.measure_candidates(
        candidate for value_pairs in pairs.values() for pair in value_pairs for candidate in pair
    )

    squared_errors, costs, min_squared_errors, failures = {}, {}, {}, {}
    for name, value_pairs in pairs.items():
        timed_pairs = [(wide, narrow) for wide, narrow in value_pairs if cache.get_time(wide) < math.inf]
        increments = [
            max(0.0, cache.get_error(b) ** 2 - cache.get_error(a) ** 2) for a, b in timed_pairs
        ] or [0.0]
        squared_errors[name], min_squared_errors[name] = max(increments), min(increments)
        failed = [narrow for _, narrow in timed_pairs if cache.get_time(narrow) == math.inf]
        if failed or not timed_pairs:
            failures[name] = cache.get_rejection_reason(failed[0] if failed else value_pairs[0][0])
        ratios = [
            cache.get_cost(a) / cache.get_cost(b) for a, b in timed_pairs if cache.get_time(b) < math.inf
        ]
        costs[name] = fmean(ratios or [1.0]) - 1
    last = origins[-1]
    base_squared_error = cache.get_error(get_candidate(last)) ** 2 - sum(
        squared_errors[name] for name in values.names if name not in last
    )
    return SensitivityModel(
        values,
        base_squared_error if 0 < base_squared_error < math.inf else 0.0,
        squared_errors,
        costs,
        min_squared_errors,
        failures,
    )
