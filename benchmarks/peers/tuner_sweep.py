"""Kernel Tuner on the sweep of benchmarks/sweep.py, with every variant checked against `answer`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel
from kernel_tuner.accuracy import Tunable

TYPES = {"original": ("float", np.float32), "fp64": ("double", np.float64), "fp16": ("half", np.float16)}
HALF = {".cu": "#include <cuda_fp16.h>", ".cl": "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"}
ONLY_FOR_HALF = "#define IS_half 1\n#define IS_(t) IS_##t\n#define IS(t) IS_(t)\n#if IS(REAL)\n{}\n#endif\n"


def check_max_error(answer: list, result: list, atol: float) -> bool:
    """NumPy's `allclose`, which Kernel Tuner calls by default, is very slow on float16."""
    return np.abs(result[0].astype(answer[0].dtype, copy=False) - answer[0]).max() <= atol


def main(
    kernel: str, backend: str, n: int, precisions: list[str], defines: dict, device_options: dict, quick: bool
) -> None:
    # Kernel Tuner converts nothing, so the kernel is rewritten for it with a type macro.
    path = Path(kernel)
    source = ONLY_FOR_HALF.format(HALF[path.suffix])
    source += path.read_text().replace("float", "REAL").replace("BLOCK", "block_size_x")
    dtypes = dict(TYPES[precision] for precision in precisions)
    x = np.random.default_rng(0).uniform(1, 2, n)

    def make_tunable(array: np.ndarray) -> Tunable:
        return Tunable("REAL", {name: array.astype(dtype) for name, dtype in dtypes.items()})

    answer = Tunable(
        "REAL",
        {
            name: [(1 / x).astype(np.promote_types(dtype, np.float32)), None, None]
            for name, dtype in dtypes.items()
        },
    )
    axes = {"block_size_x": defines["BLOCK"], "ITERATIONS": defines["ITERATIONS"], "REAL": list(dtypes)}
    arguments = [make_tunable(np.zeros(n)), make_tunable(x), np.int32(n)]
    device_options |= {"verify": check_max_error} if quick else {}
    start = time.perf_counter()
    results, _ = tune_kernel(
        path.stem,
        source,
        n,
        arguments,
        axes,
        answer=answer,
        atol=1e-2,
        lang=backend,
        quiet=True,
        **device_options,
    )
    print(sum(isinstance(result["time"], float) for result in results), time.perf_counter() - start)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
