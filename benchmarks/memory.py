"""
Does a sweep's memory grow by more than its rows?

    python benchmarks/memory.py [--device cuda:0] [--variants 2000,20000] [--through cli]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from sweep import COMMANDS, create_axes, write_study

from kernelsweep.results.reader import read_results

PRECISIONS = ["original", "fp64", "fp16"]
COLUMN_TITLES = ("controller", "its helpers", "rows in Python", "rows' files")


def measure_child_memory(process: psutil.Process) -> int:
    """Proportional set size, which counts a page that they share once."""
    total = 0
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total


def measure_sweep(directory: Path, interface: str) -> tuple[int, float, list[int]]:
    """Return the variant count, the seconds, and the bytes of each of COLUMN_TITLES."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path[1:])}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start, peak_helper_bytes = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *COMMANDS[interface]], cwd=directory, env=environment, **quiet)
    while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
        peak_helper_bytes = max(peak_helper_bytes, measure_child_memory(process))
        time.sleep(0.5)
    seconds = time.perf_counter() - start
    read_results(directory / "results/s")  # for its imports
    tracemalloc.start()
    rows = read_results(directory / "results/s").rows
    row_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    file_bytes = sum(path.stat().st_size for path in directory.glob("results/s/variants/*"))
    return len(rows), seconds, [wait_result[2].ru_maxrss * 1024, peak_helper_bytes, row_bytes, file_bytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--variants", default="2000,20000")
    parser.add_argument("--size", type=int, default=2**22)
    parser.add_argument("--through", default="cli")
    args = parser.parse_args()
    print(f"{'peak MB':24}", *(f"{name:>15}" for name in COLUMN_TITLES))
    counts, peaks = [], []
    for requested_count in map(int, args.variants.split(",")):
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_study(
                Path(temporary_directory),
                args.device,
                PRECISIONS,
                create_axes(requested_count // 3, args.size),
            )
            count, seconds, sizes = measure_sweep(Path(temporary_directory), args.through)
        print(
            f"{count:7} variants {seconds:5.0f} s",
            *(f"{byte_count / 1e6:15.0f}" for byte_count in sizes),
            flush=True,
        )
        counts.append(count)
        peaks.append(sizes)
    if counts[1:]:
        growth = np.subtract(peaks[-1], peaks[-2]) / (counts[-1] - counts[-2])
        print(f"{'kB for one more':24}", *(f"{byte_count / 1e3:15.1f}" for byte_count in growth))


if __name__ == "__main__":
    main()
