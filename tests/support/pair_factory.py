"""Paired timings with known ratios."""

from kernelsweep.execution.paired_timing import PairedSamples
from kernelsweep.results.pairs import PairTiming


def make_pair(variant, baseline, ratio, spread=0.01, baseline_s=None, run_id=None):
    baseline_s = baseline_s or baseline["time_s"]
    samples = PairedSamples(
        [baseline_s / ratio], [baseline_s], ratio, ratio / (1 + spread), ratio * (1 + spread)
    )
    run_ids = [variant.get("run_id"), baseline.get("run_id")]
    return PairTiming(variant["id"], baseline["id"], run_ids, run_id or run_ids[0], samples)
