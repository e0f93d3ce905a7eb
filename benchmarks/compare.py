"""
Does `kernelsweep compare` stay quiet on repeats of a 200-variant study, and find a slow-down of 3%?

Each run also measures slowed copies of 20 variants, which do 3% more work. Substituting a copy's row for its
variant's injects a real slow-down without running the study again.

    python benchmarks/compare.py [--device cuda:0] [--repeats 10] [--out DIR]
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kernelsweep.analysis.comparison import compare_results
from kernelsweep.api.run import run_study
from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.results.reader import Results

SLOWDOWN = 1.03
BLOCKS = [64, 128, 256, 512, 1024]
STEPS = [6400, 12800, 19200, 25600, 32000]


def write_study(directory: Path, device: str) -> Path:
    """The built-in axpy and FMA chain: 2 kernels × 5 sizes × 5 block sizes × 4 flag sets."""
    on_cpu = device == "cpu"
    vector = {"shape": "n", "uniform": [-1, 1]}
    axpy = {
        "params": {"n": [2**power for power in (range(12, 21, 2) if on_cpu else range(14, 23, 2))]},
        "defines": {"BLOCK": BLOCKS},
        "args": {"a": 1.5, "x": vector, "y": vector | {"output": True}},
        "reference": {"y": "a * x + y"},
    }
    chain = {
        "params": {"n": 2**10 if on_cpu else 2**18},
        "defines": {"BLOCK": BLOCKS, "STEPS": STEPS},
        "args": {"a": -0.75, "x": vector, "b": vector, "y": {"shape": "n", "output": True}},
        "reference": {"y": "b / (1 - a)"},
    }
    slowed = chain | {"defines": {"BLOCK": 256, "STEPS": [round(steps * SLOWDOWN) for steps in STEPS]}}
    kernels = {"axpy": ("axpy", axpy), "chain": ("fma_chain", chain), "slowed": ("fma_chain", slowed)}
    for name, (built_in, kernel) in kernels.items():
        source = f"{built_in}.{'cu' if device.startswith('cuda') else 'cl'}"
        (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / name / source).write_text(
            (SHIPPED_DIRECTORY / "kernels" / built_in / source).read_text()
        )
        launch = {"source": source, "launch": {"global": "n", "local": "BLOCK"}}
        (directory / name / "kernel.yaml").write_text(json.dumps(kernel | launch))
    study = {
        "kernels": [f"./{name}" for name in kernels],
        "precisions": ["original"],
        "flags": ["default", "strict", "mad", "fast"],
        "devices": [device],
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    return directory / "study.yaml"


def measure_study(study: Path, out: Path) -> Results:
    """Each run starts its own device process, so its context and buffers are new."""
    results = run_study(study, out, progress=False).results
    if failed := [row["message"] for row in results.rows if row["status"] != "ok"]:
        sys.exit(f"{len(failed)} variants failed: {failed[0]}")
    return results


def drop_slowed_rows(results: Results) -> Results:
    return results._replace(rows=[row for row in results.rows if row["kernel"] != "slowed"])


def get_slowed_rows(results: Results) -> dict[str, dict]:
    """Return the slowed copies' rows, with the labels and under the ids of their variants."""

    def get_point(row: dict, factor: float = 1.0) -> tuple:
        return row["flags"], row["BLOCK"], round(row["STEPS"] * factor)

    slowed_rows = {get_point(row): row for row in results.rows if row["kernel"] == "slowed"}
    return {
        row["id"]: slowed | {"kernel": "chain", "STEPS": row["STEPS"]}
        for row in results.rows
        if row["kernel"] == "chain" and (slowed := slowed_rows.get(get_point(row, SLOWDOWN)))
    }


def scale_times(row: dict) -> dict:
    times = {name: row[name] * SLOWDOWN for name in ("time_s", "time_low_s", "time_high_s")}
    return row | times | {"samples_s": [sample * SLOWDOWN for sample in row["samples_s"]]}


def find_regressions(first: Results, run: Results, planted: dict[str, dict]) -> set[str]:
    """The variants that are reported as regressions, with `planted` rows in place of the measured ones."""
    run = run._replace(rows=[planted.get(row["id"], row) for row in drop_slowed_rows(run).rows])
    changes = compare_results(drop_slowed_rows(first), run).changes
    return {change.ids[0] for change in changes if change.effect == "regression"}


def print_report(runs: list[Results]) -> bool:
    first, *repeats = runs
    rng = random.Random(0)
    false_count = sum(
        compare_results(drop_slowed_rows(first), drop_slowed_rows(run)).regression for run in repeats
    )
    pairs = [
        compare_results(drop_slowed_rows(a), drop_slowed_rows(b)).regression
        for a, b in itertools.permutations(runs, 2)
    ]
    print(f"{len(drop_slowed_rows(first).rows)} variants on {first.rows[0]['device']}")
    print(
        f"false regressions: {false_count} in {len(repeats)} repeats, {sum(pairs)} in all {len(pairs)} pairs"
    )
    if first.rows[0]["device_kind"] == "cpu":
        return not false_count

    times = {row["id"]: row["time_s"] for row in first.rows}
    slowdowns = [
        slowed["time_s"] / times[key] - 1 for run in repeats for key, slowed in get_slowed_rows(run).items()
    ]
    print(
        f"the slowed copies took {statistics.median(slowdowns):.1%} longer "
        f"({min(slowdowns):.1%} to {max(slowdowns):.1%})"
    )
    missed = 0
    for count in (1, 3, 20):
        plants = [dict(rng.sample(sorted(get_slowed_rows(run).items()), count)) for run in repeats]
        detections = [
            find_regressions(first, run, plant) & set(plant)
            for run, plant in zip(repeats, plants, strict=True)
        ]
        missed += sum(not detected_ids for detected_ids in detections)
        print(
            f"more work in {count}: found in {sum(map(bool, detections))} of {len(repeats)} repeats, "
            f"naming {sum(map(len, detections))} of {count * len(repeats)} variants"
        )
    scaled = [
        find_regressions(first, run, {row["id"]: scale_times(row) for row in run.rows}) for run in repeats
    ]
    print(
        f"every time scaled by {SLOWDOWN}: found in {sum(map(bool, scaled))} of {len(repeats)} repeats, "
        f"naming {sum(map(len, scaled))} of {len(drop_slowed_rows(first).rows) * len(repeats)} variants"
    )
    return not false_count and not missed and all(scaled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0", help="on `cpu`, only false regressions are counted")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--out", type=Path, help="keep the runs here; those already there are not run again")
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.out or Path(temporary_directory)
        study = write_study(directory, options.device)
        passed = print_report(
            [measure_study(study, directory / f"run{index}") for index in range(options.repeats + 1)]
        )
    print(f"targets {'met' if passed else 'MISSED'}, in {time.monotonic() - started:.0f} s")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
