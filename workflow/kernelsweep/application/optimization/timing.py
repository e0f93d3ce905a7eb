"""Times the program with and without a table, in alternating runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from kernelsweep.analysis.speedup import Ratio
from kernelsweep.application.optimization.run_summary import RunSummary
from kernelsweep.application.optimization.runner import ProgramRunner
from kernelsweep.application.optimization.validation import describe_run_failure

MIN_PAIR_COUNT, MAX_PAIR_COUNT = 5, 9
"""A gain needs all of 5 pairs, or 8 of 9. If nothing changed, that has a probability of 4%."""
MAX_OPTIONAL_TIME_S = 10.0
"""Where no speed-up is required and a pair has shown none, no further pair starts after this long."""

type Metric = Callable[[RunSummary], float]


@dataclass
class PairedRuns:
    originals: list[RunSummary] = field(default_factory=list)
    substituted: list[RunSummary] = field(default_factory=list)
    failure: str = ""

    def compute_speedup(self, get_time: Metric) -> Ratio:
        """Return the median of the pairs' ratios. Its interval spans all of them but the outliers."""
        ratios = self.list_ratios(get_time)
        outlier_count = int(len(ratios) >= MAX_PAIR_COUNT)
        low, high = ratios[outlier_count], ratios[-1 - outlier_count]
        # So few pairs establish no gain, and a single one no loss.
        low = low if len(ratios) >= MIN_PAIR_COUNT else min(low, 1.0)
        return Ratio(median(ratios), low, high if len(ratios) > 1 else max(high, 1.0))

    def list_ratios(self, get_time: Metric) -> list[float]:
        """Return each pair's speed-up, in ascending order."""
        return sorted(
            get_time(before) / get_time(after) if get_time(after) else 1.0
            for before, after in zip(self.originals, self.substituted, strict=True)
        )


def get_device_time(summary: RunSummary) -> float:
    return summary.device_time_s


def get_wall_time(summary: RunSummary) -> float:
    return summary.run.wall_time_s


def time_table(runner: ProgramRunner, table_directory: Path, requires_speedup: bool) -> PairedRuns:
    """Run pairs until a gain is decided. The original runs last, so the output files are its own."""
    pairs = PairedRuns()
    while len(pairs.originals) < MAX_PAIR_COUNT:
        summary = runner.run_once(table_directory).summary
        if failure := describe_run_failure(summary):
            return PairedRuns(failure=failure)
        pairs.substituted.append(summary)
        pairs.originals.append(runner.run_once(None).summary)
        elapsed_s = sum(map(get_wall_time, (*pairs.originals, *pairs.substituted)))
        loss_count = sum(ratio <= 1 for ratio in pairs.list_ratios(get_device_time))
        is_confirmed = not loss_count and len(pairs.originals) >= MIN_PAIR_COUNT
        max_loss_count = 1 if requires_speedup or elapsed_s < MAX_OPTIONAL_TIME_S else 0
        if is_confirmed or loss_count > max_loss_count:
            break
    return pairs
