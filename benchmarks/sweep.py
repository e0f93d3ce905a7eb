"""
How long does a checked sweep take, whole process and cold, beside Kernel Tuner on the same variants?

    python benchmarks/sweep.py [--device cuda:0] [--variants 480] [--precisions original,fp64,fp16]
                               [--through cli,snakemake,python] [--peer cupy,nvcuda] [--checks answer,quick]

With several Kernel Tuner backends, a short trial picks the fastest. `--peer ''` leaves it out.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kernelsweep.backends import icd
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.files import SHIPPED_DIRECTORY
from kernelsweep.results.reader import read_results

HERE = Path(__file__).parent.absolute()
BLOCKS = [64, 128, 256, 512]
MAX_LOOP_COUNTS = 167
"""A larger sweep adds sizes, so that its kernels take no longer than a 2,000-variant one's."""
COMMANDS = {
    "cli": ["-m", "kernelsweep", "run", "study.json"],
    "snakemake": [
        "-m",
        "snakemake",
        "-s",
        SHIPPED_DIRECTORY / "Snakefile",
        "-c",
        "all",
        "--configfile",
        "study.json",
    ],
    "python": ["-c", "import kernelsweep; kernelsweep.run('study.json')"],
}


def time_command(arguments: list, directory: Path, timeout_s: float | None = None) -> tuple[float, str]:
    """Seconds and the output. Every compiler cache starts empty."""
    with tempfile.TemporaryDirectory() as caches, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | dict.fromkeys(
            ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "XDG_CACHE_HOME"), caches
        )
        environment["PYTHONPATH"] = os.pathsep.join(sys.path[1:])
        start = time.perf_counter()
        completed = subprocess.run(
            [sys.executable, *arguments],
            cwd=directory,
            env=environment,
            stdout=log,
            stderr=log,
            timeout=timeout_s,
        )
        seconds = time.perf_counter() - start
        log.seek(0)
        if completed.returncode:
            raise RuntimeError(log.read()[-3000:])
        return seconds, log.read()


def create_axes(cases: int, size: int) -> dict:
    count = round(cases / len(BLOCKS))
    sizes = [size - 512 * step for step in range(max(1, round(count / MAX_LOOP_COUNTS)))]
    iteration_counts = list(range(6, 6 + min(count, MAX_LOOP_COUNTS)))
    return {"params": {"n": sizes}, "defines": {"BLOCK": BLOCKS, "ITERATIONS": iteration_counts}}


def write_study(directory: Path, device: str, precisions: list[str], axes: dict) -> None:
    shutil.copytree(HERE / "kernels/reciprocal", directory / "reciprocal", dirs_exist_ok=True)
    study = {"name": "s", "kernels": [{"name": "./reciprocal", **axes}], "precisions": precisions}
    (directory / "study.json").write_text(json.dumps(study | {"devices": [device]}))


def time_kernelsweep(directory: Path, interface: str) -> float:
    shutil.rmtree(directory / "results", ignore_errors=True)
    seconds = time_command(COMMANDS[interface], directory)[0]
    rerun_s = time_command(COMMANDS[interface], directory)[0]
    rows = read_results(directory / "results/s").rows
    size = (directory / "results/s/report.html").stat().st_size / 1e6
    print(
        f"kernelsweep, {interface}: {seconds:.2f} s, {1e3 * seconds / len(rows):.2f} ms a variant; "
        f"rerun {rerun_s:.2f} s; report {size:.1f} MB;",
        dict(Counter(row["status"] for row in rows)),
        flush=True,
    )
    return seconds


def time_edit(directory: Path, device: str, precisions: list[str]) -> None:
    write_study(directory, device, precisions, {"defines": {"BLOCK": BLOCKS[: 6 // len(precisions)]}})
    time_command(COMMANDS["cli"], directory)
    for source in (directory / "reciprocal").glob("*.c[lu]"):
        source.write_text(source.read_text().replace("0.7f", "0.71f"))
    print(f"one edit of six variants, to a new report: {time_command(COMMANDS['cli'], directory)[0]:.2f} s")


def time_kernel_tuner(
    directory: Path, args: argparse.Namespace, check: str, axes: dict, timeout_s: float | None
) -> float:
    (device,) = resolve_devices([args.device])
    precisions, quick = args.precisions.split(","), check == "quick"
    backends = args.peer.split(",")
    device_options = dict(zip(("platform", "device")[-len(device.index) :], device.index, strict=True))
    kernel = directory / f"reciprocal/reciprocal.{'cu' if device.language == 'cuda' else 'cl'}"

    def run_peer(
        backend: str, iteration_counts: list[int], timeout_s: float | None = None
    ) -> tuple[float, float]:
        """Seconds for the whole process, and for the tuning alone."""
        task = {
            "kernel": str(kernel),
            "backend": backend,
            "n": axes["params"]["n"][0],
            "device_options": device_options,
        }
        task |= {
            "precisions": precisions,
            "defines": {"BLOCK": BLOCKS, "ITERATIONS": iteration_counts},
            "quick": quick,
        }
        with icd.register_vendors():
            seconds, output = time_command(
                [HERE / "peers/tuner_sweep.py", json.dumps(task)], directory, timeout_s
            )
        count, tuning = output.split()[-2:]
        print(
            f"Kernel Tuner, {backend}: {seconds:.2f} s for {count} variants, {tuning:.6} of it tuning",
            flush=True,
        )
        return seconds, float(tuning)

    def time_short_sweep(backend: str) -> float:
        try:
            return run_peer(backend, iteration_counts[:3])[1]
        except RuntimeError as error:
            print(f"Kernel Tuner, {backend}: failed: {str(error)[-400:]}")
            return float("inf")

    iteration_counts = axes["defines"]["ITERATIONS"]
    fastest = min(backends, key=time_short_sweep) if backends[1:] else backends[0]
    return run_peer(fastest, iteration_counts, timeout_s)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--variants", type=int, default=480)
    parser.add_argument("--size", type=int, default=2**22)
    parser.add_argument("--precisions", default="original,fp64,fp16")
    parser.add_argument("--through", default="cli")
    parser.add_argument("--peer", help="Kernel Tuner's backends")
    parser.add_argument("--checks", default="answer", help="Kernel Tuner's: its own `answer`, our `quick`")
    parser.add_argument("--max-ratio", type=float, help="stop `answer` at this many times our time")
    parser.add_argument("--edit", action="store_true", help="also time one edit of a six-variant study")
    args = parser.parse_args()
    precisions = args.precisions.split(",")
    axes = create_axes(args.variants // len(precisions), args.size)
    if args.peer is None:
        args.peer = "cupy,nvcuda" if "cuda" in args.device else "opencl"
    print(resolve_devices([args.device])[0].name, args.device, flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_study(directory, args.device, precisions, axes)
        times = {interface: time_kernelsweep(directory, interface) for interface in args.through.split(",")}
        for check in args.checks.split(",") if args.peer else ():
            timeout_s = args.max_ratio * max(times.values()) if args.max_ratio and check == "answer" else None
            try:
                peer_seconds, prefix = time_kernel_tuner(directory, args, check, axes, timeout_s), ""
            except subprocess.TimeoutExpired:
                print(f"Kernel Tuner: stopped unfinished after {timeout_s:.0f} s")
                peer_seconds, prefix = timeout_s, "over "
            for interface, seconds in times.items():
                print(
                    f"{interface}: {prefix}{peer_seconds / seconds:.1f}x Kernel Tuner, check: {check}",
                    flush=True,
                )
        if args.edit:
            time_edit(directory, args.device, precisions)


if __name__ == "__main__":
    main()
