"""Interleaved timing of a variant and a baseline, and the interval of their ratio."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelsweep.core.device import Device
from kernelsweep.execution import timing
from kernelsweep.execution.buffers import BufferStore
from kernelsweep.execution.loaded_program import LoadedProgram
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.execution.worker import use_worker

MIN_PAIR_COUNT = 6
"""The smallest sample whose range is a 95% interval of the median."""
UNDECIDED_PAIR_COUNT = 32
"""While the interval is undecided, sampling continues at least to this count, or to `UNDECIDED_LIMIT_S`."""
UNDECIDED_LIMIT_S = 1.5
WIDEST_GAIN_INTERVAL = 2.0
"""A gain is reported to the user as a figure, so `high / low` must fall below this too."""
PROMISING_EXTENSION = 5
"""Multiplies the undecided budgets while the median itself shows a relevant gain."""
PREEMPTION_FACTOR, UNDISTURBED_QUANTILE = 2.2, 0.15
"""A block that takes this multiple of its side's quantile was preempted, and is discarded."""


class SamplingPolicy(NamedTuple):
    block_length: int
    """The largest number of timed launches in a block."""
    block_s: float
    budget_s: float
    """After this time, sampling stops as soon as the interval is decisive."""
    undecided_budget_s: float
    relevant_gain: float
    """An interval is decisive if it is entirely above 1 or entirely below this ratio."""
    floor: float
    floor_slope: float
    """
    Buffer addresses, clocks and cache sharing are constant within a process, so the pairs do not sample them.
    `floor + floor_slope * abs(log(ratio))` is added to each side of the interval of `log(ratio)`.
    """
    resolution_s: float


POLICIES = {
    "gpu": SamplingPolicy(5, 0.3e-3, 3e-3, 30e-3, 1.04, 0.008, 0.03, 32e-9),
    "cpu": SamplingPolicy(3, 1.5e-3, 80e-3, 0.6, 1.25, 0.05, 0.12, 1e-6),
}
POLICIES["accelerator"] = POLICIES["gpu"]


@dataclass(frozen=True)
class PairedSamples:
    variant_s: list[float]
    baseline_s: list[float]
    """One time for each block. Equal indices are adjacent blocks."""
    ratio: float
    """The median of `baseline_s[i] / variant_s[i]`, over the pairs that were not preempted."""
    low: float
    high: float


def get_median_rank(count: int) -> int:
    """Return the largest index `k` for which sorted samples `k` and `-1 - k` are a 95% interval, or 0."""
    rank, tail = 0, 1 + count
    while 40 * tail <= 2**count:
        rank += 1
        tail += math.comb(count, rank + 1)
    return rank


def drop_preempted_pairs(
    variant_s: Sequence[float], baseline_s: Sequence[float]
) -> list[tuple[float, float]]:
    """Preemption hits the longer kernel more often, so it would bias the median."""
    variant_limit, baseline_limit = (
        PREEMPTION_FACTOR * sorted(side)[int(UNDISTURBED_QUANTILE * len(side))]
        for side in (variant_s, baseline_s)
    )
    pairs = zip(variant_s, baseline_s, strict=True)
    return [
        (variant_time, baseline_time)
        for variant_time, baseline_time in pairs
        if variant_time <= variant_limit and baseline_time <= baseline_limit
    ]


def estimate_ratio(
    variant_s: Sequence[float], baseline_s: Sequence[float], policy: SamplingPolicy
) -> tuple[PairedSamples, bool]:
    """Return the estimate, and whether the floor dominates its interval so that more pairs gain little."""
    variant_s, baseline_s = ([max(seconds, 1e-9) for seconds in side] for side in (variant_s, baseline_s))
    pairs = drop_preempted_pairs(variant_s, baseline_s)
    if len(pairs) < MIN_PAIR_COUNT:
        pairs = list(zip(variant_s, baseline_s, strict=True))
    logs = sorted(math.log(baseline_time / variant_time) for variant_time, baseline_time in pairs)
    median, rank = statistics.median(logs), get_median_rank(len(logs))
    shortest_s = min(statistics.median(variant_s), statistics.median(baseline_s))
    floor = policy.floor + policy.floor_slope * abs(median) + math.log1p(policy.resolution_s / shortest_s)
    floor *= max(1, MIN_PAIR_COUNT / len(logs))
    low, high = logs[rank], logs[-1 - rank]
    samples = PairedSamples(variant_s, baseline_s, *map(math.exp, (median, low - floor, high + floor)))
    return samples, high - low <= 2 * floor


def sample_pairs(
    time_variant: Callable[[], float],
    time_baseline: Callable[[], float],
    policy: SamplingPolicy,
    deadline: float,
    clock: Callable[[], float] = time.monotonic,
) -> PairedSamples:
    """Alternate the two block timers. After the first, no pair starts that would end past `deadline`."""
    variant_s: list[float] = []
    baseline_s: list[float] = []
    started = clock()
    while True:
        sides = [(variant_s, time_variant), (baseline_s, time_baseline)]
        # The Thue-Morse order, ABBA BAAB, cancels a trend and has no period for other load to align with.
        for times, time_block in reversed(sides) if len(variant_s).bit_count() % 2 else sides:
            times.append(time_block())
        count, elapsed = len(variant_s), clock() - started
        expired = started + elapsed + elapsed / count > deadline
        if not expired and (count < MIN_PAIR_COUNT or count % 2):
            continue
        samples, converged = estimate_ratio(variant_s, baseline_s, policy)
        has_enough_pairs = len(drop_preempted_pairs(variant_s, baseline_s)) >= MIN_PAIR_COUNT
        is_narrow = converged or samples.high < WIDEST_GAIN_INTERVAL * samples.low
        if has_enough_pairs and ((samples.low > 1 and is_narrow) or samples.high < policy.relevant_gain):
            finished = converged or elapsed >= policy.budget_s
        else:
            extension = PROMISING_EXTENSION if samples.ratio > math.sqrt(policy.relevant_gain) else 1
            has_sample_quota = count >= extension * UNDECIDED_PAIR_COUNT
            finished = elapsed >= extension * (
                policy.undecided_budget_s if has_sample_quota else UNDECIDED_LIMIT_S
            )
        if finished or expired:
            return samples


class _BlockTimer:
    """Times consecutive launches of one program, after a discarded launch that refills the cache."""

    def __init__(self, store: BufferStore, program: CompiledVariant, cold: bool) -> None:
        self.loaded, self.cold = LoadedProgram(program, store), cold
        integrity, self.launch_s = self.loaded.run_from_inputs()
        self.modified_inputs = set(self.loaded.list_changed_inputs(integrity))

    def time_block(self) -> float:
        kind = self.loaded.runtime.device.kind
        policy = POLICIES[kind]
        length = max(1, min(policy.block_length, int(policy.block_s / (self.launch_s + timing.LAUNCH_S))))
        length = 1 if self.cold else length  # there is no warm-up launch to amortise
        discarded = int(not self.cold and self.launch_s < timing.NEEDS_NO_WARM_UP_S)
        times = self.loaded.time_runs(discarded + length, self.modified_inputs, self.cold)[discarded:]
        self.launch_s = min(self.launch_s, *times)
        # Other processes on a CPU only add time.
        return min(times) if kind == "cpu" else statistics.median(times)


def time_pair(
    device: Device, variant: CompiledVariant, baseline: CompiledVariant, cold: bool, timeout: float
) -> PairedSamples:
    """Worker entry point. `timeout` is the limit of the whole call."""
    deadline = timing.compute_deadline(timeout)
    with use_worker(device) as worker:
        first, second = timers = [_BlockTimer(worker.store, program, cold) for program in (variant, baseline)]
        # Arguments of equal name and layout share a buffer, so each program must undo the other's writes.
        modified = first.modified_inputs | second.modified_inputs
        for timer in timers:
            timer.modified_inputs = modified & timer.loaded.buffers.keys()
        return sample_pairs(first.time_block, second.time_block, POLICIES[device.kind], deadline)


def time_block(device: Device, program: CompiledVariant, cold: bool) -> float:
    """Worker entry point for one side of a pair whose programs need different runtimes."""
    with use_worker(device) as worker:
        return _BlockTimer(worker.store, program, cold).time_block()
