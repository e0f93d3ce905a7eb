"""Measure a device's peak throughput and bandwidth, for the findings and the roofline."""

from dataclasses import dataclass

import numpy as np

from kernelsweep.backends import compilation
from kernelsweep.backends.base import Memory, Runtime, ValueArgument, open_runtime
from kernelsweep.compilers.binary import Binary
from kernelsweep.core.device import Device, DeviceCapabilities, get_native_types
from kernelsweep.core.dtypes import FLOAT_TYPES, list_narrow_types
from kernelsweep.core.launch import Launch
from kernelsweep.core.row import Row
from kernelsweep.execution.device_code import read_device_source

ITERATION_COUNT = 2048
_MIN_UNCACHED_BYTES = 256 * 2**20


@dataclass(frozen=True)
class DevicePeaks:
    flops: dict[str, float]
    """By NumPy type name. Types without native arithmetic are absent."""
    bandwidth: float
    cache_bandwidth: float
    empty_launch_s: float

    def get_columns(self, arithmetic: str | None) -> Row:
        return {
            "peak_flops": self.flops.get(arithmetic, self.flops["float32"]) if arithmetic else None,
            "peak_bandwidth": self.bandwidth,
            "peak_cache_bandwidth": self.cache_bandwidth,
            "empty_launch_s": self.empty_launch_s,
        }


def _select_fma_chains(device: Device, capabilities: DeviceCapabilities) -> dict[str, tuple[str, str, int]]:
    """Return, by NumPy type name, the device's fastest vector type, its FMA function and its lane count."""
    if device.kind == "cpu":
        chains = {"float32": ("float16", "fma", 16), "float64": ("double8", "fma", 8)}
    else:
        chains = {"float32": ("float", "fma", 1), "float64": ("double", "fma", 1)}
    if device.language == "cuda":
        chains |= {
            name: (FLOAT_TYPES[name].cuda.pair, "__hfma2", 2) for name in get_native_types(device.arch)
        }
    elif device.kind == "gpu" and capabilities.half in ("full", "operators"):
        chains["float16"] = ("half2", "OPERATORS", 2)
    return {name: chain for name, chain in chains.items() if capabilities.fp64 or name != "float64"}


def build_peaks(device: Device, capabilities: DeviceCapabilities) -> Binary:
    chains = _select_fma_chains(device, capabilities)
    header = FLOAT_TYPES["float16"].opencl.pragma + "\n" if "float16" in chains else ""
    if device.language == "cuda":
        header = "".join(f"#include <{dtype.cuda.header}>\n" for dtype in list_narrow_types() if dtype.min_sm)
    lines = "".join(f"CHAINS(chains_{name}, {vector}, {fma})\n" for name, (vector, fma, _) in chains.items())
    names = ["do_nothing", "copy_stream", *(f"chains_{name}" for name in chains)]
    return compilation.build_binary(
        header + read_device_source("peaks.h") + lines,
        device,
        names,
        defines={"ITERATION_COUNT": ITERATION_COUNT},
    )


def measure_peaks(device: Device, capabilities: DeviceCapabilities, binary: Binary) -> DevicePeaks:
    runtime = open_runtime(device)
    with runtime.translate_driver_errors():
        return _PeakBenchmark(runtime, binary).measure_limits(_select_fma_chains(device, capabilities))


class _PeakBenchmark:
    def __init__(self, runtime: Runtime, binary: Binary) -> None:
        self.runtime, self.names = runtime, binary.names
        self.program = runtime.load_program(binary)
        device = runtime.device
        self.group_size = 1 if device.kind == "cpu" else 256
        self.size = min(
            max(_MIN_UNCACHED_BYTES, 16 * device.cache_bytes), device.memory_bytes // 32 // 4096 * 4096
        )
        self.data: Memory = runtime.allocate_buffer(self.size)
        runtime.fill_buffer(self.data, 0, self.size)

    def _time_fastest_launch(self, name: str, group_count: int, *scalars: np.generic) -> float:
        launch = Launch((group_count * self.group_size,), (self.group_size,))
        args = [self.data, *map(ValueArgument.from_scalar, scalars)]
        enqueue = self.runtime.bind_launch(self.program, self.names[name], launch, args)
        return min(self.runtime.time_launches(lambda: [enqueue() for _ in range(4)]))

    def _measure_bandwidth(self, size: int, group_count: int, iteration_count: int) -> float:
        return (
            size
            * iteration_count
            / self._time_fastest_launch(
                "copy_stream", group_count, np.uint64(size // 32), np.int32(iteration_count)
            )
        )

    def measure_limits(self, chains: dict[str, tuple[str, str, int]]) -> DevicePeaks:
        device = self.runtime.device
        group_count = 32 * device.compute_units
        flops = {
            name: group_count
            * self.group_size
            * ITERATION_COUNT
            * 8
            * 2
            * lanes
            / self._time_fastest_launch(f"chains_{name}", group_count)
            for name, (_, _, lanes) in chains.items()
        }
        memory_bandwidth = self._measure_bandwidth(
            self.size, group_count if device.kind == "cpu" else self.size // 32 // 512, 1
        )
        cache_bandwidth = self._measure_bandwidth(
            min(self.size, max(device.cache_bytes // 4, 2**16)), group_count // 4, 32
        )
        return DevicePeaks(
            flops,
            memory_bandwidth,
            max(cache_bandwidth, memory_bandwidth),
            self._time_fastest_launch("do_nothing", 1),
        )
