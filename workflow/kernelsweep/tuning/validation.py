"""Validation of the winner on fresh inputs, because the best of many measurements is biased by noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelsweep.analysis.labels import summarize_message
from kernelsweep.analysis.paired import CPU_DEFAULT_DRIFT
from kernelsweep.analysis.speedup import Ratio, classify_ratio, has_identical_code
from kernelsweep.results.pairs import PairTiming
from kernelsweep.tuning.candidates import Candidate, EvaluationCache, PlanProvider, with_fresh_inputs
from kernelsweep.tuning.value_sensitivity import TunableValues

VALIDATION_BATCH_SIZE = 3
"""The number of the original's points that are measured again, and of candidates in the first batch."""
_SOURCE_CHANGED_REASON = "fresh inputs change what the conversion keeps wide"


@dataclass
class WinnerValidation:
    cache: EvaluationCache
    get_plan: PlanProvider
    time_pair: Callable[[Candidate, Candidate], PairTiming]
    baseline: Candidate = field(init=False)
    """The original at its best defines."""
    winner: Candidate | None = field(init=False)
    """The baseline if nothing is better, and None if the baseline is over the budget too."""
    rejected: dict[Candidate, str] = field(default_factory=dict)
    """The candidates that would have won, each with the reason for its rejection."""
    ratios: dict[Candidate, Ratio] = field(default_factory=dict)
    """Speed-ups over `baseline`, from interleaved timing."""
    _first_baseline: Candidate = field(init=False)
    """The original that was the fastest in the search, which the reports compare with."""

    def select_winner(self, candidates: Sequence[Candidate]) -> "WinnerValidation":
        """Set `winner` to the best of `candidates` that passes on fresh inputs.

        If the objective has `requires_speedup`, it must also be faster in a paired timing.
        """
        cache, remaining = self.cache, list(candidates)
        originals = sorted(
            (contender for contender in candidates if contender.is_original), key=self._get_baseline_rank
        )
        self.baseline = self._first_baseline = originals[0]
        first = self._select_contenders(remaining, cache.is_acceptable(self.baseline))[:VALIDATION_BATCH_SIZE]
        cache.measure_candidates(map(with_fresh_inputs, [*originals[:VALIDATION_BATCH_SIZE], *first]))
        self.baseline = min(
            originals[:VALIDATION_BATCH_SIZE],
            key=lambda contender: self._get_baseline_rank(with_fresh_inputs(contender)),
        )
        is_baseline_acceptable = cache.is_acceptable(self.baseline) and cache.is_acceptable(
            with_fresh_inputs(self.baseline)
        )
        self.winner = self.baseline if is_baseline_acceptable else None
        while contenders := self._select_contenders(remaining, is_baseline_acceptable):
            candidate = contenders[0]
            if with_fresh_inputs(candidate) not in cache.rows:
                cache.measure_candidates(
                    map(with_fresh_inputs, contenders[: VALIDATION_BATCH_SIZE + len(self.rejected)])
                )
            if not (reason := self._find_rejection_reason(candidate, is_baseline_acceptable)):
                self.winner = candidate
                break
            self.rejected[candidate] = reason
            if reason == _SOURCE_CHANGED_REASON:
                remaining.append(pinned := self._pin_seed_dependent_values(candidate))
                cache.measure_candidates([pinned])
        return self

    def _get_baseline_rank(self, candidate: Candidate) -> tuple[bool, float]:
        return not self.cache.is_acceptable(candidate), self.cache.get_time(candidate)

    def _select_contenders(self, remaining: Sequence[Candidate], must_beat: bool) -> list[Candidate]:
        cache = self.cache
        ranked = cache.rank_candidates(
            contender for contender in remaining if not (must_beat and contender.is_original)
        )
        return [
            contender
            for rank, contender in enumerate(ranked)
            if contender not in self.rejected and (not must_beat or self._is_improvement(contender, rank))
        ]

    def _is_improvement(self, candidate: Candidate, rank: int) -> bool:
        cache = self.cache
        if not cache.objective.requires_speedup:
            return cache.get_rank(candidate) < cache.get_rank(self.baseline)
        return cache.is_faster(candidate, self.baseline) or (
            rank < VALIDATION_BATCH_SIZE and self._may_beat(candidate)
        )

    def _may_beat(self, candidate: Candidate) -> bool:
        """On a CPU, other load during the search can hide a gain."""
        row, baseline = self.cache.rows[candidate], self.cache.rows[self.baseline]
        plausible = self.cache.get_time(candidate) < self.cache.get_time(self.baseline) * CPU_DEFAULT_DRIFT
        return row["device_kind"] == "cpu" and plausible and not has_identical_code(row, baseline)

    def _find_rejection_reason(self, candidate: Candidate, must_beat: bool) -> str:
        if reason := self.cache.get_rejection_reason(with_fresh_inputs(candidate)):
            return reason
        if (
            self.cache.rows[with_fresh_inputs(candidate)]["source_file"]
            != self.cache.rows[candidate]["source_file"]
        ):
            return _SOURCE_CHANGED_REASON
        if not self.cache.objective.requires_speedup:
            return ""
        for baseline in dict.fromkeys((self.baseline, self._first_baseline)):
            if candidate == baseline or self.cache.get_time(baseline) == math.inf:
                continue
            pair = self.time_pair(candidate, baseline)
            ratio = pair.samples and Ratio.from_samples(pair.samples)
            if ratio:
                self.ratios.setdefault(candidate, ratio)
            if not must_beat:
                break
            if not ratio:
                return f"could not be timed beside the original: {summarize_message(pair.message)}"
            if classify_ratio(ratio, self.cache.rows[candidate]["device_kind"]) != "faster":
                return "no faster than the original when the two were timed interleaved"
        return ""

    def _pin_seed_dependent_values(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the values in `keep` whose range analysis differs between the two seeds."""
        values, fresh_values = (
            TunableValues.from_plan(self.get_plan(contender))
            for contender in (candidate, with_fresh_inputs(candidate))
        )
        seed_dependent = (set(values.names) - values.accumulators) ^ (
            set(fresh_values.names) - fresh_values.accumulators
        )
        keep = seed_dependent.union(candidate.precision.get_option("keep", ()))
        return candidate.with_options(keep=tuple(sorted(keep)))
