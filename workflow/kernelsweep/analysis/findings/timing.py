"""Findings from the time and the device's measured peaks. Each check returns its evidence, or None."""

from typing import NamedTuple

from kernelsweep.analysis.findings.instruction_mix import InstructionMix
from kernelsweep.core.row import Row

# Fractions of a measured peak. Unfused arithmetic and scalar 16-bit loads reach about half of theirs.
BOUND_FRACTION, ABOVE_PEAK_FRACTION = 0.4, 1.2
LAUNCH_MULTIPLE = 2.0
# A busy GPU normally runs a little under its highest clock.
THROTTLED_CLOCK_FRACTION = 0.85
NOISY_INTERVAL_FRACTION = 0.1
# Buffers up to this many times the cache's size still get part of their traffic from it.
CACHE_SIZE_MULTIPLE = 4


class RooflineLimit(NamedTuple):
    rate: float
    peak: float
    unit: str
    name: str

    @property
    def utilization(self) -> float:
        return self.rate / self.peak

    def __str__(self) -> str:
        rate, peak = (_format_rate(value, self.unit) for value in (self.rate, self.peak))
        return f"{rate} is {self.utilization:.0%} of the measured {self.name}, {peak}"


def _format_rate(value: float, unit: str) -> str:
    scale, prefix = next((entry for entry in ((1e12, "T"), (1e9, "G")) if value >= entry[0]), (1e6, "M"))
    return f"{value / scale:.3g} {prefix}{unit}"


def _get_memory_limit(row: Row, cached: bool) -> RooflineLimit | None:
    if not (row["time_s"] and row["bytes"] and row["peak_bandwidth"]):
        return None
    rate = row["bytes"] / row["time_s"]
    if cached and (cache_bandwidth := row["peak_cache_bandwidth"] or 0) > row["peak_bandwidth"]:
        return RooflineLimit(rate, cache_bandwidth, "B/s", "cache bandwidth")
    return RooflineLimit(rate, row["peak_bandwidth"], "B/s", "memory bandwidth")


def _get_compute_limit(row: Row) -> RooflineLimit | None:
    # The peak of an emulated type does not bound a kernel that does part of its work in fp32.
    if not (row["time_s"] and row["flops"] and row["peak_flops"]) or row["indicative"] is False:
        return None
    return RooflineLimit(
        row["flops"] / row["time_s"], row["peak_flops"], "flop/s", f"{row['arithmetic']} peak"
    )


def _fits_in_cache(row: Row, multiple: float) -> bool:
    return (row["footprint_bytes"] or row["bytes"] or 0) <= multiple * (row["cache_bytes"] or 0)


def _may_be_cached(row: Row) -> bool:
    """A CPU runtime may report one core's cache, far smaller than the last level."""
    return row["device_kind"] == "cpu" or _fits_in_cache(row, CACHE_SIZE_MULTIPLE)


def _find_nearest_limit(row: Row, mix: InstructionMix) -> RooflineLimit | None:
    if not row["time_s"] or check_above_peak(row, mix) or check_launch_bound(row, mix):
        return None
    compute = _get_compute_limit(row)
    if (
        compute
        and mix.count_kinds("single") > mix.count_kinds("paired")
        and compute.utilization < 0.5 * ABOVE_PEAK_FRACTION
    ):
        compute = compute._replace(peak=compute.peak / 2, name=f"{compute.name} without pairing")
    limits = (_get_memory_limit(row, row["cache"] != "cold" and _fits_in_cache(row, 1)), compute)
    return max(
        (limit for limit in limits if limit and limit.utilization >= BOUND_FRACTION),
        key=lambda limit: limit.utilization,
        default=None,
    )


def check_memory_bound(row: Row, mix: InstructionMix) -> str | None:
    limit = _find_nearest_limit(row, mix)
    return str(limit) if limit and limit.unit == "B/s" else None


def check_compute_bound(row: Row, mix: InstructionMix) -> str | None:
    limit = _find_nearest_limit(row, mix)
    return str(limit) if limit and limit.unit == "flop/s" else None


def check_launch_bound(row: Row, mix: InstructionMix) -> str | None:
    empty_launch_s = (row["empty_launch_s"] or 0) * (row["launches"] or 1)
    if not row["time_s"] or row["time_s"] > LAUNCH_MULTIPLE * empty_launch_s:
        return None
    time_us, empty_us = row["time_s"] * 1e6, empty_launch_s * 1e6
    return f"it takes {time_us:.3g} µs, and launching empty kernels takes {empty_us:.3g} µs"


def check_above_peak(row: Row, mix: InstructionMix) -> str | None:
    limits = (_get_memory_limit(row, _may_be_cached(row)), _get_compute_limit(row))
    return (
        "; ".join(str(limit) for limit in limits if limit and limit.utilization > ABOVE_PEAK_FRACTION) or None
    )


def check_throttled(row: Row, mix: InstructionMix) -> str | None:
    clock, max_clock = row["clock_mhz"], row["max_clock_mhz"]
    if not clock or not max_clock or clock >= THROTTLED_CLOCK_FRACTION * max_clock:
        return None
    return f"the clock was {clock:.0f} MHz, {clock / max_clock:.0%} of its highest, {max_clock:.0f} MHz"


def check_noisy(row: Row, mix: InstructionMix) -> str | None:
    time, low, high = row["time_s"], row["time_low_s"], row["time_high_s"]
    if not time or low is None or high is None or high - low <= NOISY_INTERVAL_FRACTION * time:
        return None
    return f"the median's 95% interval spans {(high - low) / time:.0%} of it"
