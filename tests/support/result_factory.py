"""Rows with known figures, and results directories made of them."""

import itertools
import random

from kernelsweep.analysis.speedup import add_derived_columns
from kernelsweep.core.device import Device
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import complete_row
from kernelsweep.results.manifest import write_manifest
from kernelsweep.results.parquet import write_rows

# Time relative to fp32, and error.
TYPICAL = {"fp32": (1.0, 4e-8), "fp64": (2.0, 0.0), "fp16": (0.8, 4e-4), "fp16-packed": (0.45, 4e-4)}


def make_row(precision="fp32", time=1e-4, spread=0.002, *, params=None, defines=None, **columns):
    params, defines = params or {"n": 1024}, defines or {}
    row = {
        "kernel": "scale",
        "precision": precision,
        "flags": "default",
        "device": "Some GPU",
        "language": "cuda",
        "device_kind": "gpu",
        "device_uuid": "one",
        "driver": "1.0",
        "params": list(params),
        "defines": list(defines),
        **params,
        **defines,
        "status": "ok",
        "indicative": True,
        "time_s": time,
        "time_low_s": time and time * (1 - spread),
        "time_high_s": time and time * (1 + spread),
        "samples_s": time and [time * (1 + step * spread) for step in (-2, -1, -0.5, 0, 0.5, 1, 2)],
        "rel_error": TYPICAL.get(precision, (1, 1e-3))[1],
        "launch": "1024/256",
        **columns,
    }
    name = compute_hash([row[key] for key in ("kernel", "precision", "flags")], params, defines)
    return complete_row(
        {
            "id": compute_hash(name, row["device"], row["device_uuid"], row["driver"]),
            "code_hash": name,
        }
        | row
    )


def derive_against_fp32(rows, extra=()):
    """Each row against the fp32 one with default flags at the same point."""

    def get_point(row):
        return row["kernel"], row["device"], *(row[name] for name in (*row["params"], *row["defines"]))

    baselines = [row for row in (*rows, *extra) if (row["precision"], row["flags"]) == ("fp32", "default")]
    ids = {get_point(row): row["id"] for row in baselines}
    return add_derived_columns(
        rows, extra, {row["id"]: ids[get_point(row)] for row in rows if get_point(row) in ids}
    )


def make_study(count, seed=0, noise=0.001, drift=1.0, **columns):
    """`count` variants of kernels with 4 precisions, 2 block sizes and 5 sizes each."""
    rng = random.Random(seed)
    sizes = [4**power for power in range(8, 13)]
    points = itertools.product(range(count), sizes, (64, 256), TYPICAL)
    return [
        make_row(
            precision,
            n
            * 1e-11
            * TYPICAL[precision][0]
            * (1.2 if block == 64 else 1)
            * drift
            * rng.lognormvariate(0, noise),
            params={"n": n},
            defines={"BLOCK": block},
            kernel=f"kernel{kernel}",
            flops=2.0 * n * (kernel + 1),
            bytes=12.0 * n * TYPICAL[precision][0],
            arithmetic={"fp32": "float32", "fp64": "float64"}.get(precision, "float16"),
            peak_flops={"fp32": 3e13, "fp64": 1.5e13}.get(precision, 6e13),
            peak_bandwidth=1.5e12,
            ulp_histogram=[n // 2, n // 4, n // 8, n // 8, 0, 0],
            **columns,
        )
        for kernel, n, block, precision in itertools.islice(points, count)
    ]


def write_results_directory(output_directory, rows, name="study", **study):
    """Returns the related rows and the manifest."""
    rows = derive_against_fp32(rows)
    views = {
        (row["device"], row["language"], row["device_kind"], row["driver"], row["device_uuid"])
        for row in rows
    }
    devices = [Device(*view[:3], driver=view[3], uuid=view[4]) for view in sorted(views)]
    write_rows(output_directory / "results.parquet", rows)
    return rows, write_manifest(
        output_directory / "manifest.json", {"name": name, "seed": 0, **study}, devices, rows, {}
    )
