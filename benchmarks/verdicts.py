"""
Do verdicts repeat from run to run, and is a known gain found?

    python benchmarks/verdicts.py [--device cuda:0] [--runs 20] [--load 2] [--only default|planted]
                                  [--out verdicts.jsonl] [--from verdicts.jsonl]

Every run is a new process with an empty results directory. `--load N` runs N processes that keep a core busy
in random bursts. Each run's rows are appended to `--out` as it ends, and `--from` summarises such a file.
"""

import argparse
import json
import math
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kernelsweep.analysis.labels import format_full_label, group_by
from kernelsweep.analysis.recommendation import build_recommendations
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.engine.study_resolution import resolve_study
from kernelsweep.results.reader import read_results

HERE = Path(__file__).parent.absolute()
PLANTED = {"gpu": (2**20, 1344, 1280), "cpu": (2**14, 416, 320)}
"""`n`, and the loop counts of the baseline and of the variant. The loop's result is the same for both."""
RECORDED_COLUMNS = ("status", "verdict", "confirmed", "speedup", "speedup_low", "speedup_high", "drift")


def generate_load(seed: int) -> None:
    generator = random.Random(seed)
    while True:
        deadline = time.monotonic() + generator.expovariate(1 / 0.05)
        while time.monotonic() < deadline:
            pass
        time.sleep(generator.expovariate(1 / 0.025))


def build_study(device: str, kind: str, only: str | None) -> dict:
    """One study holds both parts, so that a run pays the start-up once."""
    study = resolve_study(None).to_mapping() | {"devices": [device]}
    size, baseline_iterations, iterations = PLANTED[kind]
    planted = {
        "name": str(HERE / "kernels/reciprocal"),
        "params": {"n": size},
        "defines": {"BLOCK": 256, "ITERATIONS": [baseline_iterations, iterations]},
        "precisions": ["original"],
    }
    if only != "default":
        study["kernels"] = [*([] if only else study["kernels"]), planted]
        study["baseline"] = {"defines": {"ITERATIONS": baseline_iterations}}
    return study


def run_once(study: dict) -> dict:
    with tempfile.TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory, "study.json")).write_text(json.dumps(study, default=str))
        started = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "kernelsweep",
            "run",
            path,
            "--out",
            Path(temporary_directory, "out"),
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        rows = read_results(Path(temporary_directory, "out")).rows
    return {
        "seconds": seconds,
        "answers": {
            f"{advice.kernel} on {advice.device}": advice.recommendations[0].answer
            for advice in build_recommendations(rows)
        },
        "rows": [
            {
                "label": f"{format_full_label(row)} ({row['language']})",
                "planted": row["kernel"] == "reciprocal",
            }
            | {name: row[name] for name in RECORDED_COLUMNS}
            for row in rows
            if row["baseline_id"] != row["id"]
        ],
    }


def print_summary(runs: list[dict]) -> None:
    contradictions, covered, interval_count = [], 0, 0
    print("\nvariant: verdicts; confirmed runs; pooled ratio (range); median half-width; covered")
    for label, rows in group_by(
        (row for run in runs for row in run["rows"]), lambda row: row["label"]
    ).items():
        verdicts = Counter(row["verdict"] or row["status"] for row in rows)
        contradictions += [label] * bool(verdicts["faster"] and verdicts["slower"])
        line = f"{label}: {dict(verdicts)}"
        if confirmed := [row for row in rows if row["confirmed"]]:
            ratios = [row["speedup"] for row in confirmed]
            pooled = statistics.median(ratios)
            hits = sum(row["speedup_low"] <= pooled <= row["speedup_high"] for row in confirmed)
            width = statistics.median(math.log(row["speedup_high"] / row["speedup_low"]) for row in confirmed)
            line += f"; {len(confirmed)}; {pooled:.3f} ({min(ratios):.3f}-{max(ratios):.3f})"
            line += f"; {width / 2:.1%}; {hits}"
            if len(confirmed) > 2:  # fewer intervals than three cover their own median trivially
                covered, interval_count = covered + hits, interval_count + len(confirmed)
        print(line)
    print()
    for name in runs[0]["answers"]:
        print(f"{name}: {dict(Counter(run['answers'][name] for run in runs))}")
    print(f"\n{len(runs)} runs, median {statistics.median(run['seconds'] for run in runs):.1f} s")
    print(f"both faster and slower: {contradictions or 'none'}")
    print(f"confirmed intervals that cover the pooled ratio: {covered} of {interval_count}")
    if planted := [row for run in runs for row in run["rows"] if row["planted"]]:
        confirmed_count = sum(bool(row["confirmed"]) and row["verdict"] == "faster" for row in planted)
        print(f"planted gain confirmed: {confirmed_count} of {len(planted)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--load", type=int, default=0)
    parser.add_argument("--only", choices=("default", "planted"))
    parser.add_argument("--max-seconds", type=float, default=math.inf, help="start no run after this time")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--from", dest="source", type=Path)
    args = parser.parse_args()
    if args.source:
        print_summary([json.loads(line) for line in args.source.read_text().splitlines()])
        return
    device = resolve_devices([args.device])[0]
    study, runs = build_study(args.device, device.kind, args.only), []
    print(f"{device.name}, {args.load} load processes", flush=True)
    for seed in range(args.load):
        multiprocessing.get_context("spawn").Process(target=generate_load, args=(seed,), daemon=True).start()
    deadline = time.monotonic() + args.max_seconds
    while len(runs) < args.runs and time.monotonic() < deadline:
        runs.append(run := run_once(study))
        print(f"run {len(runs)}: {run['seconds']:.1f} s; {'; '.join(run['answers'].values())}", flush=True)
        if args.out:
            with args.out.open("a") as file:
                print(json.dumps(run), file=file)
    print_summary(runs)


if __name__ == "__main__":
    main()
