"""The interface between the tuner and a search strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from kernelsweep.tuning.candidates import Candidate, EvaluationCache, PlanProvider
from kernelsweep.tuning.search_space import SearchSpace
from kernelsweep.tuning.value_sensitivity import SensitivityModel


@dataclass(frozen=True)
class SearchContext:
    """The candidates that a strategy may try, and the cache that measures them."""

    cache: EvaluationCache
    """It already has the row of the original at each point of `space`."""
    space: SearchSpace
    get_plan: PlanProvider
    precisions: Sequence[str]
    flags: Sequence[str]

    def list_candidates(self, precision: str | None = None) -> list[Candidate]:
        """Return the measured candidates in `space`, of `precision` if that is given."""
        return [
            candidate
            for candidate in self.cache.rows
            if candidate.point in self.space.defines
            and not candidate.is_check
            and precision in (None, candidate.precision.name)
        ]


class Strategy(Protocol):
    """Decides which candidates to measure. The tuner then ranks them, and validates the winner."""

    def __init__(self, context: SearchContext) -> None: ...

    def run(self) -> Mapping[str, SensitivityModel]:
        """Measure candidates through `context.cache`. Return any sensitivity models, by precision."""
        ...
