"""
How much faster is a packed kernel than its fp32 source, and how close is it to one packed by hand?

Every figure is the best over the block sizes, and every variant is checked before it is timed.

    python benchmarks/packing.py [KERNEL ...] [--devices auto] [--small]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.device import Device
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.engine.shared_engine import measure_variants
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_study
from kernelsweep.transform.pack.cost_model import WIDTHS

KERNELS_DIRECTORY = Path(__file__).parent.resolve() / "kernels"
BLOCKS = [128, 256, 512, 1024]
# The size, and the axes.
KERNELS = {
    "axpy": (2**26, {"BLOCK": BLOCKS}),
    "fma_chain": (2**22, {"BLOCK": BLOCKS[:2], "STEPS": 2048}),
    "square_chain": (2**22, {"BLOCK": BLOCKS[:2], "STEPS": 2048}),
    "stencil": (2**13, {"BLOCK_X": [32, 128], "BLOCK_Y": [2, 8]}),
    "blur": (2**12, {"BLOCK_X": [32, 128], "BLOCK_Y": 4}),
    "dot": (2**26, {"BLOCK": BLOCKS[1:]}),
    "black_scholes": (2**23, {"BLOCK": BLOCKS[:2]}),
    "nbody": (2**13, {"BLOCK": [64, 128]}),
    "matmul": (2**11, {"TILE": [16, 32]}),
}
COLUMNS = ["fp32", "fp16", "fp16-packed", *(f"width {width}" for width in WIDTHS), "bf16-packed", "by hand"]


def create_variants(kernel: str, size: int, devices: list[Device]) -> list[tuple[str, Variant]]:
    kernel_directory, handwritten_directory = (
        KERNELS_DIRECTORY / kernel,
        KERNELS_DIRECTORY / f"{kernel}_by_hand",
    )
    labelled_variants = []
    for name in [
        str(kernel_directory) if kernel_directory.exists() else kernel,
        *[str(handwritten_directory)] * handwritten_directory.exists(),
    ]:
        study = load_study({"kernels": {"name": name, "params": {"n": size}, "defines": KERNELS[kernel][1]}})
        for device in devices:
            for case in (case for case in study.cases if case.sources.language == device.language):
                original = Variant(case, PRECISIONS["original"], PRESETS["default"], device, Settings())
                labelled_variants += (
                    [("by hand", original)]
                    if name == str(handwritten_directory)
                    else _create_conversions(original)
                )
    return labelled_variants


def _create_conversions(original: Variant) -> list[tuple[str, Variant]]:
    names = ["fp32", "fp16", "fp16-packed", *["bf16-packed"] * (original.device.language == "cuda")]
    labelled_variants = {name: replace(original, precision=PRECISIONS[name]) for name in names}
    labelled_variants |= {
        f"width {width}": replace(
            labelled_variants["fp16-packed"], precision=PRECISIONS["fp16-packed"].with_options(pack=width)
        )
        for width in WIDTHS
    }
    return list(labelled_variants.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "kernels", nargs="*", default=["axpy", "fma_chain", "square_chain"], help=", ".join(KERNELS)
    )
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script on a CPU")
    options = parser.parse_args()
    devices = resolve_devices(options.devices.split(","))
    print(f"{devices[0].name}: the time of fp32 in µs, then speed-ups over it")
    print(f"{'':21}", *(f"{name:>11}" for name in (*COLUMNS, "of hand's")))
    for kernel in options.kernels:
        variants_by_label = create_variants(kernel, 64 if options.small else KERNELS[kernel][0], devices)
        times: dict[str, dict[str, float]] = defaultdict(dict)
        for (label, variant), row in zip(
            variants_by_label, measure_variants([variant for _, variant in variants_by_label]), strict=True
        ):
            best = times[variant.device.language]
            if row["status"] == "ok":
                best[label] = min(row["time_s"], best.get(label, row["time_s"]))
            else:
                print(f"  {kernel}, {label}, {dict(variant.case.defines)}: {row['status']}: {row['message']}")
        for language, best in times.items():
            cells = [f"{best['fp32'] * 1e6:.1f}"]
            cells += [f"{best['fp32'] / best[name]:.2f}" if name in best else "" for name in COLUMNS[1:]]
            if {"by hand", "fp16-packed"} <= best.keys():
                cells.append(f"{best['by hand'] / best['fp16-packed']:.1%}")
            print(f"{kernel:14}{language:7}", *(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
