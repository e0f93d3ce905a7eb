"""The kernel of benchmarks/timing.py under another timer: `launch` for Nsight Compute, or `nvbench ARGS`."""

import sys
from pathlib import Path

import cupy

SIZES = [2**12, 2**20, 2**26]
LAUNCHES = 9
KERNEL = cupy.RawKernel((Path(__file__).parent.parent / "kernels/triad/triad.cu").read_text(), "triad")


def create_launcher(n: int):
    z, x, y = (cupy.full(n, value, cupy.float32) for value in (0, 1, 2))
    return lambda: KERNEL((n // 256,), (256,), (z, x, y, cupy.int32(n)))


def run_under_nvbench(state) -> None:
    launch_once = create_launcher(state.get_int64("n"))

    def launch_on_stream(launch) -> None:
        with cupy.cuda.ExternalStream(launch.get_stream().addressof()):
            launch_once()

    state.exec(launch_on_stream, batched=True)


if __name__ == "__main__":
    if sys.argv[1] == "nvbench":
        from cuda import bench

        bench.register(run_under_nvbench).add_int64_axis("n", SIZES)
        bench.run_all_benchmarks(sys.argv[1:])
    else:
        for launch_once in map(create_launcher, SIZES):
            for _ in range(LAUNCHES):
                launch_once()
        cupy.cuda.Device().synchronize()
