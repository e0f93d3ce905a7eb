"""
What does `kernelsweep tune` gain on ordinary fp32 kernels, how long does it take, and how much does it miss?

    python benchmarks/tuning.py [kernels] [twenty] [exhaustive] [--only KERNEL ...]

kernels     each at rel_error 1e-2, against its source at the best block size, with a cold cache
twenty      the whole command's wall time on a kernel with twenty floating variables
exhaustive  the search against every mixture, width, flag set and block size of a small kernel
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product
from pathlib import Path
from statistics import geometric_mean

from kernelsweep.analysis.labels import format_duration, format_error_value, format_variant_label
from kernelsweep.analysis.speedup import is_timed
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.device import Device
from kernelsweep.engine.shared_engine import get_shared_engine
from kernelsweep.study.loader import Study, load_study
from kernelsweep.transform.pack.cost_model import WIDTHS
from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.evaluator import CandidateEvaluator
from kernelsweep.tuning.result import TuningResult
from kernelsweep.tuning.search_space import find_search_space
from kernelsweep.tuning.strategies.base import SearchContext
from kernelsweep.tuning.strategies.sensitivity import SensitivitySearch
from kernelsweep.tuning.tuner import DEFAULT_FLAGS, tune_study
from kernelsweep.tuning.value_sensitivity import TunableValues

KERNELS = Path(__file__).resolve().parent / "kernels" / "tuning"
BUDGET = 1e-2
DEVELOPMENT_SET = ("heat", "row_norm", "gemm", "gravity", "options", "tone_map")
HELD_OUT = ("jacobi3d", "softmax", "gram", "lennard_jones", "spheres", "haversine")
"""Neither the search nor these kernels were adapted to each other."""
TWENTY_VARIABLE_KERNEL, TWENTY_BUDGET = "moist_air", 5e-4
SMALL_KERNEL, SMALL_BUDGETS = "damped_wave", (2e-2, 1e-2, 6e-3, 3e-3, 1e-3, 3e-4, 1e-5)
CONCURRENT_KERNELS = 4
"""Kernels tuned side by side, so that one compiles while another is timed. Timings never overlap."""


def load_kernel_study(kernel: str) -> Study:
    return load_study({"name": kernel, "kernels": str(KERNELS / kernel), "cache": "cold"})


def describe_fastest(tuning: TuningResult, precision: str) -> str:
    """Speed-up and error of a precision as the conversion plans it, at its fastest."""
    planned_rows = [
        row for row in tuning.rows if row["precision"] == precision and not row["keep"] + row["narrow"]
    ]
    if not (timed_rows := list(filter(is_timed, planned_rows))):
        return planned_rows[0]["status"]
    row = min(timed_rows, key=lambda row: row["time_s"])
    return f"{tuning.baseline['time_s'] / row['time_s']:.2f}× {format_error_value(row['rel_error'])}"


def tune_kernels(names: list[str], devices: list[Device], out: Path) -> None:
    def tune_kernel(name: str) -> TuningResult:
        study = load_kernel_study(name)
        device = next(device for device in devices if device.language == study.cases[0].sources.language)
        return tune_study(study, BUDGET, out / name, warm=(get_shared_engine(), device))

    for device in devices:
        get_shared_engine().get_executor(device)  # opened once, before the threads share it
    line = "{:15}{:>9}{:>16}{:>16}{:>16}{:>7}  {}".format
    print(line("kernel", "fp32", "fp16-naive", "fp16-packed", "tuned", "tried", "winner"))
    gains = {}
    with ThreadPoolExecutor(CONCURRENT_KERNELS) as threads:
        for name, tuning in zip(names, threads.map(tune_kernel, names), strict=True):
            assert tuning.winner and tuning.speedup, tuning.answer
            gains[name] = tuning.speedup
            cells = [name + "*" * (name in HELD_OUT), format_duration(tuning.baseline["time_s"])]
            cells += [describe_fastest(tuning, "fp16-naive"), describe_fastest(tuning, "fp16-packed")]
            cells += [f"{tuning.speedup:.2f}× {format_error_value(tuning.winner['rel_error'])}"]
            print(line(*cells, len(tuning.rows), format_variant_label(tuning.winner)), flush=True)
    print(
        f"geometric mean {geometric_mean(gains.values()):.2f}× (target 2), least {min(gains.values()):.2f}×"
    )
    if held_out_gains := [gain for name, gain in gains.items() if name in HELD_OUT]:
        print(f"* held out: geometric mean {geometric_mean(held_out_gains):.2f}×")


def time_twenty_variables(device: str, out: Path) -> None:
    command = [
        sys.executable,
        "-m",
        "kernelsweep",
        "tune",
        str(KERNELS / TWENTY_VARIABLE_KERNEL),
        "--cache",
        "cold",
    ]
    command += [
        "--max-error",
        str(TWENTY_BUDGET),
        "--device",
        device,
        "--out",
        str(out / TWENTY_VARIABLE_KERNEL),
    ]
    started = time.perf_counter()
    subprocess.run(command, check=True)
    print(f"twenty variables: {time.perf_counter() - started:.1f} s (target 60)", flush=True)


def compare_with_exhaustive(device: Device, out: Path) -> None:
    """The search reads the same rows as the enumeration, so that timing noise favours neither."""
    trials, flags = (
        CandidateEvaluator(load_kernel_study(SMALL_KERNEL), device, out / SMALL_KERNEL, get_shared_engine()),
        DEFAULT_FLAGS[device.language],
    )
    setups = [("fp16-storage", None), ("fp16", None), *(("fp16-packed", width) for width in WIDTHS)]
    candidates = []
    for point, flag, (precision, pack) in product(range(len(trials.cases)), flags, setups):
        start = Candidate.create(point, precision, flag, pack=pack)
        values = TunableValues.from_plan(trials.get_plan(Candidate.create(point, precision)))
        mixtures = (
            mixture for count in range(len(values.names) + 1) for mixture in combinations(values.names, count)
        )
        candidates += [
            Candidate(point, flags=flag),
            *(values.with_wide_values(start, wide) for wide in mixtures),
        ]
    full = EvaluationCache(trials.measure_candidates, 0)
    full.measure_candidates(candidates)
    print(f"{SMALL_KERNEL}: {len(full.rows)} variants in all")
    for full.budget in SMALL_BUDGETS:
        record = EvaluationCache(lambda batch: [full.rows[candidate] for candidate in batch], full.budget)
        space = find_search_space(trials.cases, record)
        SensitivitySearch(SearchContext(record, space, trials.get_plan, list(dict(setups)), flags)).run()
        chosen, best = (
            record.rank_candidates(record.rows)[0],
            min(filter(full.is_acceptable, full.rows), key=full.get_time),
        )
        print(
            f"  budget {full.budget:g}: {full.get_time(chosen) / full.get_time(best) - 1:.1%} "
            f"slower than the best "
            f"(target 5%) after {len(record.rows)} variants: {format_variant_label(full.rows[chosen])}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["twenty", "kernels", "exhaustive"])
    parser.add_argument("--only", nargs="+", default=[*DEVELOPMENT_SET, *HELD_OUT], metavar="KERNEL")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, help="keep the results directory here")
    options = parser.parse_args()
    devices = resolve_devices([options.device])
    print(devices[0].name, flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = options.out or Path(temporary_directory)
        parts = {
            "kernels": lambda: tune_kernels(options.only, devices, out),
            "twenty": lambda: time_twenty_variables(options.device, out),
            "exhaustive": lambda: compare_with_exhaustive(devices[0], out),
        }
        for name in options.parts:
            parts[name]()


if __name__ == "__main__":
    main()
