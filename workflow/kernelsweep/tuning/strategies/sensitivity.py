"""Sensitivity search: try each precision, choose types per value in the promising ones, then hill-climb."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from kernelsweep.analysis.labels import group_by
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.transform.pack.cost_model import WIDTHS
from kernelsweep.tuning.candidates import Candidate
from kernelsweep.tuning.search_space import MIXABLE_PRECISIONS
from kernelsweep.tuning.strategies.base import SearchContext
from kernelsweep.tuning.value_sensitivity import SensitivityModel, TunableValues, measure_sensitivity

MAX_CLIMB_ITERATIONS = 4
BEAM_WIDTH = 2
PRUNE_RATIO = 1.5
"""Hill climbing is skipped for a precision whose best mixture has this multiple of the best cost."""


class SensitivitySearch:
    def __init__(self, context: SearchContext) -> None:
        self.context, self.cache, self.space = context, context.cache, context.space
        self.tie_ratio = context.cache.objective.tie_ratio
        self.values: dict[str, TunableValues] = {}
        """By precision, for those in `MIXABLE_PRECISIONS`."""
        self.sensitivities: dict[str, SensitivityModel] = {}
        """By precision, for those whose mixtures were searched."""

    def run(self) -> dict[str, SensitivityModel]:
        point = min(self.space.originals, key=self.cache.get_time).point
        mixable = [name for name in MIXABLE_PRECISIONS if name in self.context.precisions]
        self.values = {
            name: TunableValues.from_plan(self.context.get_plan(Candidate.create(point, name)))
            for name in mixable
        }
        self.cache.measure_candidates(self._generate_initial_candidates(point))
        for name, values in self.values.items():
            if self._is_promising(name, values):
                self._search_mixtures(name, values)
        self._run_hill_climbing(None)
        return self.sensitivities

    def _generate_initial_candidates(self, point: int) -> Iterator[Candidate]:
        """Yield each precision with its default plan, and with its accumulators narrowed too."""
        for name in ("original", *self.context.precisions):
            # Packing reduces the thread count of a group, so its best block size differs from the original's.
            points = self.space.get_neighbour_points(point) if name == MIXABLE_PRECISIONS[0] else [point]
            for other_point, flags, pack in product(points, self.context.flags, _get_pack_widths(name)):
                if other_point == point or flags == self.context.flags[0]:
                    yield (planned := Candidate.create(other_point, name, flags, pack=pack))
                    yield self.values[name].with_wide_values(planned, ()) if name in self.values else planned

    def _get_sort_key(self, candidate: Candidate) -> tuple[float, float]:
        """Among equal costs, the least error leaves the most budget for further narrowing."""
        return self.cache.get_cost(candidate), self.cache.get_error(candidate)

    def _get_min_cost(self, precision: str) -> float:
        return min(map(self.cache.get_cost, self.context.list_candidates(precision)))

    def _get_best_acceptable_cost(self, precision: str | None) -> float:
        return min(
            map(
                self.cache.get_cost, filter(self.cache.is_acceptable, self.context.list_candidates(precision))
            ),
            default=math.inf,
        )

    def _is_promising(self, precision: str, values: TunableValues) -> bool:
        """Return whether to search the mixtures of `precision`.

        The first precision that runs is always searched, since an fp32 value can be faster. A later one must
        be able to beat the best acceptable cost, and must not be dominated by one already searched.
        """
        statuses = {
            self.cache.rows[candidate]["status"] for candidate in self.context.list_candidates(precision)
        }
        if not values.names or not statuses & {"ok", "wrong"}:
            return False
        if not self.sensitivities:
            return True
        min_cost = self._get_min_cost(precision)
        if self._get_best_acceptable_cost(None) <= min_cost * self.tie_ratio:
            return False
        return not any(
            set(values.names) <= set(mixed.values.names)
            and self._get_min_cost(name) <= min_cost * self.tie_ratio**2
            for name, mixed in self.sensitivities.items()
        )

    def _search_mixtures(self, precision: str, values: TunableValues) -> None:
        cache = self.cache
        executed = (
            candidate
            for candidate in self.context.list_candidates(precision)
            if cache.rows[candidate]["status"] in ("ok", "wrong")
        )
        start = min(executed, key=self._get_sort_key)
        widest = []
        if not cache.is_acceptable(start):
            # Fast-math flags consume part of the error budget, and may leave none for narrowing.
            widest = [
                values.with_wide_values(replace(start, flags=flags), values.names)
                for flags in self.context.flags
            ]
            cache.measure_candidates(widest)
            start = min(
                widest,
                key=lambda candidate: (not cache.is_acceptable(candidate), self._get_sort_key(candidate)),
            )
        sensitivity = self.sensitivities[precision] = measure_sensitivity(cache, start, values)
        models = {start: sensitivity}
        models |= {
            candidate: replace(sensitivity, base_squared_error=cache.get_error(candidate) ** 2)
            for candidate in filter(cache.is_acceptable, widest)
        }
        cache.measure_candidates(
            values.with_wide_values(candidate, wide)
            for candidate, model in models.items()
            for wide in model.propose_mixtures(cache.budget)
        )
        if self._get_best_acceptable_cost(precision) < PRUNE_RATIO * self._get_best_acceptable_cost(None):
            self._run_hill_climbing(precision)

    def _run_hill_climbing(self, precision: str | None) -> None:
        """Measure the neighbours of the best acceptable mixtures until none has a lower cost."""
        previous = math.inf
        for _ in range(MAX_CLIMB_ITERATIONS):
            ordered = sorted(
                filter(self.cache.is_acceptable, self.context.list_candidates(precision)),
                key=self._get_sort_key,
            )
            if not ordered or self.cache.get_cost(ordered[0]) * self.tie_ratio >= previous:
                return
            previous = self.cache.get_cost(ordered[0])
            mixtures = group_by(
                ordered, lambda candidate: (candidate.precision.with_options(pack=None), candidate.flags)
            )
            leaders = [group[0] for group in mixtures.values()][: BEAM_WIDTH if precision else 1]
            self.cache.measure_candidates(
                candidate for leader in leaders for candidate in self._generate_neighbours(leader)
            )

    def _generate_neighbours(self, best: Candidate) -> Iterator[Candidate]:
        precision = best.precision
        for point, pack in product(
            self.space.get_neighbour_points(best.point), _get_pack_widths(precision.name)
        ):
            yield replace(best, point=point).with_options(pack=pack)
        yield from (replace(best, flags=flags) for flags in self.context.flags)
        if precision.get_option("keep") or precision.get_option("narrow"):
            family, wide = precision.name.partition("-")[0], self.values[precision.name].get_wide_values(best)
            for name, values in self.values.items():
                for pack in _get_pack_widths(name) if name.startswith(family) else ():
                    yield values.with_wide_values(
                        Candidate.create(best.point, name, best.flags, pack=pack), wide & set(values.names)
                    )
        if sensitivity := self.sensitivities.get(precision.name):
            moves = sensitivity.propose_moves(
                sensitivity.values.get_wide_values(best), self.cache.get_error(best), self.cache.budget
            )
            yield from (sensitivity.values.with_wide_values(best, wide) for wide in moves)


def _get_pack_widths(precision: str) -> Sequence[int | None]:
    return WIDTHS if PRECISIONS[precision].packed else (None,)
