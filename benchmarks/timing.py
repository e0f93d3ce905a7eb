"""
How close are kernelsweep's CUDA times to Nsight Compute's, how well do they repeat, and what do they cost?

Needs `ncu`, cupy and cuda-bench.

    python benchmarks/timing.py [--no-peers]
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine.batch import Batch
from kernelsweep.engine.batch_measurement import measure_batch
from kernelsweep.engine.shared_engine import get_shared_engine
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases

HERE = Path(__file__).parent
PEER = [sys.executable, str(HERE / "peers/timed_triad.py")]


def time_with_kernelsweep(variant: Variant) -> tuple[list[float], list[float]]:
    """Return five kernel times and the wall time of each, check included, after one warm-up."""
    batch = Batch(get_shared_engine().get_executor(variant.device), {"": variant}).prepare()
    times, wall_times = [], []
    for _ in range(6):
        start = time.perf_counter()
        times += [columns["time_s"] for _, columns in measure_batch(batch)]
        wall_times.append(time.perf_counter() - start)
    return times[1:], wall_times[1:]


def time_with_nsight(sizes: int, cache_control: str) -> list[float]:
    options = ["--csv", "--metrics", "gpu__time_duration.sum", "--print-units", "base", "-k", "triad"]
    options += ["--clock-control", "none", "--cache-control", cache_control]
    output = subprocess.run(["ncu", *options, *PEER, "launch"], capture_output=True, text=True, check=True)
    rows = csv.DictReader(line for line in output.stdout.splitlines() if line.startswith('"'))
    times = [float(row["Metric Value"].replace(",", "")) * 1e-9 for row in rows]
    launch_count = len(times) // sizes
    return [
        statistics.median(times[start : start + launch_count]) for start in range(0, len(times), launch_count)
    ]


def time_with_nvbench() -> dict[str, list[float]]:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run(
            [*PEER, "nvbench", "--json", file.name, "--timeout", "3"], capture_output=True, check=True
        )
        states = json.loads(Path(file.name).read_text())["benchmarks"][0]["states"]
    summaries = [{summary["tag"]: summary.get("data") for summary in state["summaries"]} for state in states]
    return {
        f"nvbench, {kind}": [float(summary[f"nv/{kind}/time/gpu/mean"][0]["value"]) for summary in summaries]
        for kind in ("cold", "batch")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    peers = not parser.parse_args().no_peers
    (device,) = resolve_devices(["cuda:0"])
    cases = load_cases(HERE / "kernels/triad")
    variants = [
        Variant(case, PRECISIONS["original"], PRESETS["default"], device, Settings()) for case in cases
    ]
    print(device.name, "| n =", *(case.params["n"] for case in cases))

    def print_row(name: str, values: list[float], scale: float = 1e6) -> None:
        print(f"{name:44}", *(f"{value * scale:9.2f}" for value in values), flush=True)

    for cache in ("hot", "cold"):
        runs = [
            time_with_kernelsweep(replace(variant, settings=Settings(cache=cache))) for variant in variants
        ]
        print_row(f"kernelsweep, {cache}, µs", [statistics.median(times) for times, _ in runs])
        print_row("  spread of five repeats, %", [max(times) / min(times) - 1 for times, _ in runs], 100)
        print_row("  longest repeat with its check, ms", [max(wall_times) for _, wall_times in runs], 1e3)
    get_shared_engine().close()
    if peers:
        print_row("Nsight Compute, hot, µs", time_with_nsight(len(cases), "none"))
        print_row("Nsight Compute, cold, µs", time_with_nsight(len(cases), "all"))
        for name, values in time_with_nvbench().items():
            print_row(f"{name}, µs", values)


if __name__ == "__main__":
    main()
