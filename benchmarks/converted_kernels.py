"""
Are the built-in and the tuning kernels still `ok` when converted, and as fast as with another checkout?

    python benchmarks/converted_kernels.py --out new.json [--against old.json] [--devices auto] [--repeats 3]

Write `old.json` by running this file with the other checkout's `workflow` on PYTHONPATH, on the same device.
"""

import argparse
import json
from pathlib import Path

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine.shared_engine import measure_variants
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_study

ROOT = Path(__file__).parents[1].resolve()
PRECISION_NAMES = ("original", "fp16-storage", "fp16", "fp16-packed")
MAX_SLOWDOWN = 1.03


def create_variants(device_names: list[str]) -> dict[str, Variant]:
    """Return the variants by label: each kernel of the default study and each tuning kernel at one point."""
    default_study = load_study(ROOT / "config/config.yaml")
    tuning_study = load_study({"kernels": sorted(map(str, (ROOT / "benchmarks/kernels/tuning").iterdir()))})
    variants = {}
    for device in resolve_devices(device_names):
        for study in (default_study, tuning_study):
            for case in study.cases:
                if case.sources.language == device.language and study.runs_on(case, device):
                    for name in PRECISION_NAMES:
                        variant = Variant(case, PRECISIONS[name], PRESETS["default"], device, Settings())
                        variants[f"{case.kernel} {device.language} {name}"] = variant
    return variants


def print_comparison(results: dict[str, dict], previous_results: dict[str, dict]) -> None:
    ratios = {}
    for label, result in results.items():
        previous = previous_results[label]
        if result["status"] != previous["status"]:
            print(f"{label}: was {previous['status']}, is {result['status']}: {result['message']}")
        elif result["time_s"] and not (result["code_hash"] and result["code_hash"] == previous["code_hash"]):
            ratios[label] = result["time_s"] / previous["time_s"]
    slower_count = sum(ratio > MAX_SLOWDOWN for ratio in ratios.values())
    print(
        f"{len(ratios)} of {len(results)} have other machine code; {slower_count} of those are over 3% slower"
    )
    for label, ratio in sorted(ratios.items(), key=lambda item: -item[1]):
        print(f"  {label}: {ratio:.3f} times the previous time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    variants = create_variants(options.devices.split(","))
    runs = [measure_variants(list(variants.values())) for _ in range(options.repeats)]
    results = {}
    for label, rows in zip(variants, zip(*runs, strict=True), strict=True):
        fastest = min(rows, key=lambda row: row["time_s"] or 0)
        results[label] = {
            name: fastest.get(name)
            for name in ("status", "message", "time_s", "code_hash", "rel_error", "checked_error")
        }
    options.out.write_text(json.dumps(results, indent=1))
    failures = {label: result["status"] for label, result in results.items() if result["status"] != "ok"}
    print(f"{len(results) - len(failures)} of {len(results)} are ok", failures or "")
    if options.against:
        print_comparison(results, json.loads(options.against.read_text()))


if __name__ == "__main__":
    main()
