"""The paired timings that apply to a set of rows, and the drift that they reveal."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from kernelsweep.core.row import Row
from kernelsweep.execution.paired_timing import PairedSamples
from kernelsweep.results.pairs import PairKey, PairTiming

GPU_DEFAULT_DRIFT, CPU_DEFAULT_DRIFT = 1.10, 8.0
"""Where no drift was measured. Other load can multiply every sample of a variant on a CPU by over six."""
DRIFT_QUANTILE = 0.95
RunKey = tuple[str, str | None]


def get_default_drift(row: Row) -> float:
    return CPU_DEFAULT_DRIFT if row["device_kind"] == "cpu" else GPU_DEFAULT_DRIFT


def get_run_key(row: Row) -> RunKey:
    return row["device_uuid"] or row["device"], row["run_id"]


class PairIndex:
    def __init__(self, rows: Mapping[str, Row], pairs: Iterable[PairTiming]) -> None:
        self.pairs: dict[PairKey, PairTiming] = {
            pair.key: pair
            for pair in pairs
            if [rows[key]["run_id"] if key in rows else None for key in pair.key] == pair.row_run_ids
        }
        self.samples: dict[str, dict[str, PairedSamples]] = defaultdict(dict)
        """By variant id, then by baseline id."""
        self._row_changes: dict[str, float] = defaultdict(float)
        same_run: dict[RunKey, list[tuple[str, float]]] = defaultdict(list)
        later_run: dict[RunKey, list[tuple[str, float]]] = defaultdict(list)
        for pair in self.pairs.values():
            if not (samples := pair.samples):
                continue
            self.samples[pair.variant_id][pair.baseline_id] = samples
            for key, times in zip(pair.key, (samples.variant_s, samples.baseline_s), strict=True):
                if time_s := rows[key]["time_s"]:
                    change = abs(math.log(statistics.median(times) / time_s))
                    changes = same_run if rows[key]["run_id"] == pair.run_id else later_run
                    changes[get_run_key(rows[key])].append((key, change))
        self._run_changes = {}
        # What a later run observes says less about an earlier one than that run's own pairs do.
        for run_key, observed in (later_run | same_run).items():
            ordered = sorted(change for _, change in observed)
            self._run_changes[run_key] = ordered[int(DRIFT_QUANTILE * len(ordered))]
            for key, change in observed:
                self._row_changes[key] = max(self._row_changes[key], change)

    def get_drift(self, row: Row, baseline: Row) -> float:
        """Return the factor by which the ratio of these rows' separately measured times may be off."""
        run_key = get_run_key(row)
        if run_key != get_run_key(baseline) or run_key not in self._run_changes:
            return get_default_drift(row)
        changes = (
            max(self._run_changes[run_key], self._row_changes[member["id"]]) for member in (row, baseline)
        )
        return math.exp(math.hypot(*changes))
