"""Detection of time differences between two runs that exceed noise and drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelsweep.analysis.speedup import get_time_interval
from kernelsweep.core.row import Row, get_measured_time

FALSE_POSITIVE_RATE = 0.001
"""The probability, under the noise model, that comparing two repeats reports any slow-down."""
MIN_REPEAT_COUNT = 8
"""The number of repeated variants that is needed to estimate the scatter."""
MAX_DISTURBANCE = 8.0
"""Other load can multiply every sample of a variant on a CPU by over six."""


class NoiseModel(NamedTuple):
    """The variation that is tolerated on a kind of device, as fractions of the time."""

    threshold: float
    """The smallest change that is reported."""
    scatter: float
    """The minimum standard deviation of one variant between runs, in addition to its own interval."""
    drift: float
    """The maximum change that is common to all variants."""
    tick_s: float
    """The resolution of the clock, in seconds."""


GPU_NOISE = NoiseModel(threshold=0.02, scatter=0.002, drift=0.01, tick_s=64e-9)
CPU_NOISE = NoiseModel(threshold=0.25, scatter=0.10, drift=math.inf, tick_s=20e-6)


@dataclass(frozen=True)
class TimeShift:
    """The aggregate change in one device's times between the runs."""

    variants: int
    overall: float
    """The median ratio of the times, second run over first."""
    drift: float
    """The part of `overall` that is attributed to drift."""
    scatter: float
    detectable: float
    """The smallest slow-down that a typical variant would be reported for."""
    regression: bool
    """The variants are slower in aggregate, even if no single slow-down is significant."""


def classify_time_changes(
    pairs: Sequence[tuple[Row, Row]], repeated: Sequence[bool], comparisons: int, threshold: float | None
) -> tuple[TimeShift, list[str | None]]:
    """Return the aggregate shift, and `slower`, `faster` or None for each of one device's `pairs`.

    `repeated` marks the pairs that ran identical code on the same model, whose scatter is measurement noise.
    `comparisons` is the pair count over all devices, for the Bonferroni correction. `threshold` overrides the
    smallest relative change that is reported.
    """
    on_cpu = any(row["device_kind"] == "cpu" for row in pairs[0])
    noise = CPU_NOISE if on_cpu else GPU_NOISE
    min_log_change = math.log1p(noise.threshold if threshold is None else threshold)
    log_ratios = np.log([get_measured_time(after) / get_measured_time(before) for before, after in pairs])
    repeat_log_ratios = log_ratios[np.array(repeated)]
    if on_cpu and threshold is None:
        # Sharing a core can slow all samples of a variant equally, which only the repeated pairs reveal.
        observed_disturbance = max(
            _estimate_disturbance(pairs), float(np.abs(repeat_log_ratios).max(initial=0))
        )
        min_log_change = max(min_log_change, min(observed_disturbance, math.log(MAX_DISTURBANCE)))
    max_drift = math.log1p(noise.drift)
    drift = (
        float(np.clip(np.median(repeat_log_ratios), -max_drift, max_drift)) if repeat_log_ratios.size else 0.0
    )
    scatter = max(
        noise.scatter,
        _estimate_scatter(repeat_log_ratios) if repeat_log_ratios.size >= MIN_REPEAT_COUNT else 0.0,
    )

    # On a CPU the intervals mostly reflect other load, which `min_log_change` already covers.
    deviation = np.array(
        [math.hypot(scatter, *(() if on_cpu else map(_estimate_deviation, pair))) for pair in pairs]
    )
    z_score = NormalDist().inv_cdf(1 - FALSE_POSITIVE_RATE / (comparisons + 1))
    ticks = np.log1p([noise.tick_s / min(get_measured_time(a), get_measured_time(b)) for a, b in pairs])
    floors, noise_bounds = np.maximum(min_log_change, ticks), z_score * deviation

    outcomes: list[str | None] = []
    for (before, after), log_ratio, floor, noise_bound in zip(
        pairs, log_ratios, floors, noise_bounds, strict=True
    ):
        sign = math.copysign(1, log_ratio)
        # Drift only discounts a change: a variant whose time is constant while the others drift is unchanged.
        is_significant = bool(abs(log_ratio) > floor and abs(log_ratio) - max(sign * drift, 0) > noise_bound)
        if is_significant and on_cpu:
            is_significant = _are_samples_separated(
                *((before, after) if log_ratio > 0 else (after, before)), min_log_change
            )
        outcomes.append(("slower" if log_ratio > 0 else "faster") if is_significant else None)

    overall = float(np.median(log_ratios))
    # The standard error of a median is 1.25 times that of a mean.
    median_uncertainty = z_score * 1.25 * float(np.median(deviation)) / math.sqrt(len(pairs))
    is_overall_regression = (
        not on_cpu and len(pairs) >= MIN_REPEAT_COUNT and overall - median_uncertainty > min_log_change
    )
    detectable = math.expm1(np.median(np.maximum(floors, noise_bounds + max(drift, 0))))
    return TimeShift(
        len(pairs), math.exp(overall), math.exp(drift), scatter, detectable, is_overall_regression
    ), outcomes


def _estimate_deviation(row: Row) -> float:
    """Return the standard deviation of the log median between runs.

    Consecutive samples are correlated, so the interval is widened. For bimodal samples the mix of modes
    differs between runs at any sample count, so the interquartile range gives a lower bound.
    """
    (low, high), ordered = get_time_interval(row), sorted(_get_samples(row))
    lower, upper = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    return max(1.5 * math.log(high / low) / (2 * 1.96), math.log(upper / lower) / 3)


def _estimate_scatter(changes: NDArray[np.float64]) -> float:
    """Return Rousseeuw and Croux's Qn: the scaled first quartile of the pairwise distances.

    Unlike the median absolute deviation, it does not mistake a group of real slow-downs for noise.
    """
    sample = changes[:: len(changes) // 500 + 1]
    distances = np.abs(sample[:, None] - sample)[np.triu_indices(len(sample), 1)]
    return 2.22 * float(np.quantile(distances, 0.25))


def _estimate_disturbance(pairs: Sequence[tuple[Row, Row]]) -> float:
    """Return the log factor by which other load inflated samples; it can inflate a whole variant too."""
    # The upper quartile is used, because one interrupt inflates the maximum even on an idle machine.
    ordered = [[sorted(_get_samples(row)) for row in pair] for pair in pairs]
    spreads = [[samples[len(samples) * 3 // 4] / samples[0] for samples in pair] for pair in ordered]
    return math.log(np.quantile(spreads, 0.9, axis=0).max())


def _get_samples(row: Row) -> list[float]:
    return [sample for sample in row["samples_s"] or () if sample > 0] or [get_measured_time(row)]


def _are_samples_separated(fast_row: Row, slow_row: Row, min_log_change: float) -> bool:
    """Other load on a CPU only adds time, so the minimum sample of `slow_row` must be slower too."""
    return math.log(min(_get_samples(slow_row)) / get_measured_time(fast_row)) > min_log_change
