"""The sampling loop of one variant, and the median with its 95% interval."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

LAUNCH_S = 10e-6
"""The approximate host time of enqueuing one launch."""
NEEDS_NO_WARM_UP_S = 5e-3
_MAX_BATCH_SIZE = 48
_BATCH_S = 0.4e-3
"""A longer queue disturbs more launches of a kernel whose data fits in the cache, which moves the median."""
_SLOW_RUN_S = 10e-3
"""Longer runs are enqueued singly, so that the deadline is tested after each."""


@dataclass(frozen=True)
class Timing:
    median: float
    low: float
    high: float
    samples: list[float]


class StoppingCriterion(Protocol):
    """Decides when a variant has enough samples. Implementations are registered in `stopping_criteria`."""

    @property
    def min_sample_count(self) -> int:
        """`is_finished` is not called with fewer samples."""

    def is_finished(self, timing: Timing, elapsed_s: float) -> bool:
        """Return whether to stop, given all samples so far and the seconds since sampling began."""


def compute_deadline(timeout: float) -> float:
    """Return the monotonic time at which a call that starts now must stop sampling to meet `timeout`."""
    return time.monotonic() + 0.6 * timeout


def summarise_samples(samples: Sequence[float]) -> Timing:
    """Return the median of `samples` and its distribution-free 95% interval, as mid-quantiles.

    A GPU's timer ticks every 32 ns, which is 1.5% of a short kernel, so most samples tie. Mid-quantiles
    interpolate between ticks from the tie counts. Without ties, the result is the ordinary median.
    """
    count = len(samples)
    values, tie_counts = np.unique(np.round(samples, 12), return_counts=True)
    ranks = (np.cumsum(tie_counts) - tie_counts / 2) / count
    half_width = 0.98 / math.sqrt(count)
    low, median, high = np.interp([0.5 - half_width, 0.5, 0.5 + half_width], ranks, values).tolist()
    mode = float(values[tie_counts.argmax()])
    if tie_counts.max() > count / 2 and mode and abs(median - mode) > mode / 50:
        # The neighbouring value is an outlier, not the next tick.
        median = mode
    return Timing(median, min(low, median), max(high, median), list(samples))


def measure_time(
    time_runs: Callable[[int], list[float]],
    first_s: float,
    criterion: StoppingCriterion,
    deadline: float,
    clock: Callable[[], float] = time.monotonic,
) -> Timing:
    """Warm up, then sample in batches until `criterion` is met.

    `time_runs(n)` returns the seconds of n runs, and `first_s` is the duration of the checked run. No run
    starts that would end after `deadline`, so a slow kernel gets fewer samples instead of a timeout.
    """
    started, run_s = clock(), first_s
    warm_up_count = max(1, _get_batch_size(first_s) // 4) if first_s < NEEDS_NO_WARM_UP_S else 0
    samples: list[float] = []
    while clock() + run_s < deadline:
        missing_count = criterion.min_sample_count - len(samples)
        batch_size = 1 if run_s > _SLOW_RUN_S else max(_get_batch_size(run_s), missing_count)
        samples += time_runs(warm_up_count + batch_size)[warm_up_count:]
        warm_up_count = 0
        timing = summarise_samples(samples)
        run_s = timing.median
        if len(samples) >= criterion.min_sample_count and criterion.is_finished(timing, clock() - started):
            return timing
    return summarise_samples(samples or [first_s])


def _get_batch_size(run_s: float) -> int:
    return max(1, min(_MAX_BATCH_SIZE, int(_BATCH_S / (run_s + LAUNCH_S))))
