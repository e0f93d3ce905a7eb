"""The derived columns: each variant's speed-up over its baseline, its verdict and its findings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsweep.analysis.findings import diagnose_row
from kernelsweep.analysis.findings.code import check_identical_code
from kernelsweep.analysis.labels import format_variant_label
from kernelsweep.analysis.paired import PairIndex, get_default_drift
from kernelsweep.analysis.problems import classify_problems
from kernelsweep.core.row import DerivedColumns, Row, create_null_columns, get_measured_time, require_value
from kernelsweep.execution.paired_timing import PairedSamples
from kernelsweep.results.pairs import PairTiming

GPU_MARGIN, CPU_MARGIN = 1.02, 1.10
"""The smallest ratios that count as a difference in time."""
_NULL_DERIVED_COLUMNS = create_null_columns(DerivedColumns.__annotations__)


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: PairedSamples) -> "Ratio":
        return cls(samples.ratio, samples.low, samples.high)

    def widen(self, factor: float) -> "Ratio":
        return Ratio(self.value, self.low / factor, self.high * factor)

    def divide(self, other: "Ratio") -> "Ratio":
        """The two errors are independent, so they add in quadrature."""
        value = self.value / other.value
        below = math.hypot(math.log(self.value / self.low), math.log(other.high / other.value))
        above = math.hypot(math.log(self.high / self.value), math.log(other.value / other.low))
        return Ratio(value, value / math.exp(below), value * math.exp(above))


def is_timed(row: Row) -> bool:
    return row["status"] == "ok" and bool(row["time_s"])


def get_time_interval(row: Row) -> tuple[float, float]:
    return row["time_low_s"] or get_measured_time(row), row["time_high_s"] or get_measured_time(row)


def compute_speedup(row: Row, baseline: Row) -> Ratio:
    """Return the speed-up over `baseline`, with a conservative interval from the opposite ends of theirs."""
    (low, high), (baseline_low, baseline_high) = get_time_interval(row), get_time_interval(baseline)
    return Ratio(
        get_measured_time(baseline) / get_measured_time(row), baseline_low / high, baseline_high / low
    )


def estimate_time(row: Row) -> float:
    """Return a row's time under the conditions in which its baseline was measured."""
    if row["confirmed"]:
        return require_value(row["baseline_time_s"]) / require_value(row["speedup"])
    return get_measured_time(row)


def get_confirmed_ratios(row: Row) -> dict[str, Ratio]:
    """Return a row's confirmed speed-ups, by the id of the row that each is relative to."""
    ratios = {row["id"]: Ratio(1.0, 1.0, 1.0)}
    if row["confirmed"]:
        bounds = row["speedup"], row["speedup_low"], row["speedup_high"]
        ratios[require_value(row["baseline_id"])] = Ratio(*map(require_value, bounds))
    if row["paired_speedup"]:
        bounds = row["paired_speedup"], row["paired_speedup_low"], row["paired_speedup_high"]
        ratios[require_value(row["paired_baseline_id"])] = Ratio(*map(require_value, bounds))
    return ratios


def compare_rows(row: Row, other: Row) -> Ratio:
    """Return the speed-up of `row` over `other`: from paired timings, or else widened by drift."""
    ratios, other_ratios = get_confirmed_ratios(row), get_confirmed_ratios(other)
    if shared := [key for key in (other["id"], *ratios) if key in ratios and key in other_ratios]:
        return ratios[shared[0]].divide(other_ratios[shared[0]])
    drifts = [member["drift"] for member in (row, other) if member["drift"]]
    # An unlisted baseline has no status, and its unknown `run_id` does not count as another run.
    if not drifts or (other["status"] and row["run_id"] != other["run_id"]):
        drifts.append(get_default_drift(row))
    ratio = compute_speedup(row, other)
    correction = estimate_time(other) / estimate_time(row) / ratio.value
    return Ratio(*(bound * correction for bound in ratio)).widen(max(drifts))


def get_margin(device_kind: str | None) -> float:
    return CPU_MARGIN if device_kind == "cpu" else GPU_MARGIN


def classify_ratio(ratio: Ratio, device_kind: str | None) -> str:
    """Return `faster`, `slower`, `same` or `unclear`, using the margin of `device_kind`."""
    margin = get_margin(device_kind)
    if ratio.low > 1 and ratio.value > margin:
        return "faster"
    if ratio.high < 1 and ratio.value < 1 / margin:
        return "slower"
    return "same" if 1 / margin <= ratio.low and ratio.high <= margin else "unclear"


def has_identical_code(row: Row, other: Row) -> bool:
    """Return whether both rows have the same machine code, launch and inputs."""
    return row["id"] == other["id"] or check_identical_code(row, other) is not None


def is_same_device(row: Row, other: Row) -> bool:
    return (row["device_uuid"] or row["device"]) == (other["device_uuid"] or other["device"])


def add_derived_columns(
    rows: Sequence[Row],
    unlisted_baselines: Sequence[Row],
    baselines: Mapping[str, str],
    pairs: Iterable[PairTiming] = (),
) -> list[Row]:
    """Return copies of `rows` with the derived columns.

    `baselines` maps a row's id to its baseline's id, which is in `rows` or `unlisted_baselines`.
    """
    by_id = {row["id"]: row for row in (*unlisted_baselines, *rows)}
    related = add_speedups(rows, by_id, baselines, PairIndex(by_id, pairs))
    for row in related:
        baseline_id = row["baseline_id"]
        findings = diagnose_row(row, by_id[baseline_id] if baseline_id and baseline_id != row["id"] else None)
        row["findings"], row["evidence"] = list(findings), list(findings.values())
    return related


def add_speedups(
    rows: Sequence[Row], by_id: Mapping[str, Row], baselines: Mapping[str, str], index: PairIndex
) -> list[Row]:
    """Return copies of `rows` with every derived column but the findings. `by_id` includes the baselines."""
    problems = classify_problems(by_id.values(), baselines)
    errors = {pair.variant_id: pair.message for pair in index.pairs.values() if pair.message}
    related = []
    for row in rows:
        baseline = by_id.get(baselines.get(row["id"], ""))
        if baseline is not None and not is_same_device(row, baseline):
            baseline = None
        result = row | _NULL_DERIVED_COLUMNS | problems[row["id"]]
        result["problem"] = row["problem"] or result["problem"]
        if baseline is not None:
            result |= _get_baseline_columns(row, baseline, index)
        if is_timed(row):
            result |= _get_paired_columns(row, by_id, index)
            result["pairing_error"] = errors.get(row["id"])
        related.append(result)
    return related


def _get_paired_columns(row: Row, by_id: Mapping[str, Row], index: PairIndex) -> Row:
    samples = {
        key: paired_samples
        for key, paired_samples in index.samples.get(row["id"], {}).items()
        if is_timed(by_id[key])
    }
    if not samples:
        return {}
    key = min(samples, key=lambda key: get_measured_time(by_id[key]))
    return {
        "paired_baseline_id": key,
        "paired_speedup": samples[key].ratio,
        "paired_speedup_low": samples[key].low,
        "paired_speedup_high": samples[key].high,
    }


def _get_baseline_columns(row: Row, baseline: Row, index: PairIndex) -> Row:
    columns: Row = {
        "baseline_id": baseline["id"],
        "baseline": format_variant_label(baseline),
        "baseline_time_s": baseline["time_s"] if is_timed(baseline) else None,
        "baseline_source_file": baseline["source_file"],
        "baseline_listing_file": baseline["listing_file"],
    }
    if not (is_timed(row) and is_timed(baseline)):
        return columns
    drift = index.get_drift(row, baseline)
    if samples := index.samples.get(row["id"], {}).get(baseline["id"]):
        ratio = Ratio.from_samples(samples)
    else:
        ratio = Ratio(1.0, 1.0, 1.0) if row is baseline else compute_speedup(row, baseline).widen(drift)
    if has_identical_code(row, baseline):
        outcome = "same"
        if row["run_id"] != baseline["run_id"]:
            ratio = Ratio(1.0, 1.0, 1.0)  # the two times differ only by the conditions of their runs
    elif samples or row["run_id"] == baseline["run_id"]:
        outcome = classify_ratio(ratio, row["device_kind"])
    else:
        outcome = "unclear"  # nothing bounds the drift between two runs
    return columns | {
        "speedup": ratio.value,
        "speedup_low": ratio.low,
        "speedup_high": ratio.high,
        "verdict": outcome,
        "confirmed": samples is not None,
        "drift": drift,
    }
