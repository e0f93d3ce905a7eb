"""CUDA devices, through pycuda."""

import atexit
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import pycuda.driver as cu
from cuda.bindings import driver

from kernelsweep.backends import nvml
from kernelsweep.backends.base import Bytes, FailureHandler, Memory, Runtime, ValueArgument
from kernelsweep.backends.cuda_events import EventClock
from kernelsweep.compilers import nvrtc
from kernelsweep.compilers.binary import Binary
from kernelsweep.core.device import Device, parse_sm_number
from kernelsweep.core.errors import CrashError, InputError, TransientError, UnsupportedError
from kernelsweep.core.launch import Launch

_DEFAULT_SHARED_LIMIT = 48 * 1024
"""A kernel must opt in to use more shared memory than this many bytes."""
_MIN_DRIVER_CUDA = 12000
"""cuda-bindings resolves the driver's functions through `cuGetProcAddress_v2`, which CUDA 12.0 added."""
_CUPTI_MIN_DRIVER_CUDA, _CUPTI_MIN_SM = 13000, 75


class LaunchClock(Protocol):
    name: str

    def wrap_launch(self, launch: Callable[[], None]) -> Callable[[], Any]: ...

    def get_durations(self, launch_handles: Sequence[Any]) -> list[float]: ...


def discover_devices(on_failure: FailureHandler = lambda selector, reason: None) -> list[Device]:
    cu.init()
    if cu.get_driver_version() < _MIN_DRIVER_CUDA:
        raise UnsupportedError(f"driver {nvml.get_driver_version()} is too old; CUDA 12 needs 525 or later")
    devices = []
    for ordinal in range(cu.Device.count()):
        try:
            devices.append(_describe_device(ordinal))
        except (InputError, cu.Error) as error:
            on_failure(f"cuda:{ordinal}", str(error))
    return devices


def _describe_device(ordinal: int) -> Device:
    handle = cu.Device(ordinal)
    arch = "sm_{}{}".format(*handle.compute_capability())
    return Device(
        name=handle.name(),
        language="cuda",
        kind="gpu",
        arch=arch,
        compiler=nvrtc.select_toolkit(arch, cu.get_driver_version() // 1000).label,
        driver=f"{nvml.get_driver_version()} (CUDA {cu.get_driver_version()})",
        uuid=nvml.format_uuid(driver.cuDeviceGetUuid(ordinal)[1].bytes, handle.name()),
        index=(ordinal,),
        memory_bytes=handle.total_memory(),
        cache_bytes=handle.l2_cache_size,
        compute_units=handle.multiprocessor_count,
        max_clock_mhz=handle.clock_rate // 1000,
    )


def _create_clock(device: Device) -> LaunchClock:
    if (
        cu.get_driver_version() >= _CUPTI_MIN_DRIVER_CUDA
        and (parse_sm_number(device.arch) or 0) >= _CUPTI_MIN_SM
    ):
        # cupti-python or libcupti may be missing, or another profiler may be attached to this process.
        # Their exceptions share no base class.
        with suppress(Exception):
            from kernelsweep.backends.cupti import KernelClock

            return KernelClock()
    return EventClock()


@cache
def open_runtime(device: Device) -> "CudaRuntime":
    try:
        return CudaRuntime(device)
    except cu.Error as error:
        raise TransientError(f"{device.name} cannot be opened; it may be busy or lost: {error}") from None


class CudaRuntime(Runtime):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        cu.init()
        self.handle = cu.Device(device.index[0])
        self.context = self.handle.retain_primary_context()
        self.context.push()
        atexit.register(self.context.pop)  # pycuda aborts a process that ends with a context current
        self.clock = _create_clock(device)
        self.timer = self.clock.name

    def load_program(self, binary: Binary) -> Any:
        return cu.module_from_buffer(binary.image)

    def get_symbol(self, program: Any, name: str) -> tuple[Memory, int]:
        return program.get_global(name)

    def allocate_buffer(self, size: int) -> Memory:
        return cu.mem_alloc(size)

    def create_view(self, memory: Memory, offset: int, size: int) -> Memory:
        return int(memory) + offset

    def write_buffer(self, memory: Memory, data: Bytes, offset: int = 0) -> None:
        cu.memcpy_htod(int(memory) + offset, data)

    def read_buffer(self, memory: Memory, size: int, offset: int = 0) -> Bytes:
        data = np.empty(size, np.uint8)
        cu.memcpy_dtoh(data, int(memory) + offset)
        return data

    def fill_buffer(self, memory: Memory, byte: int, size: int) -> None:
        cu.memset_d8_async(int(memory), byte, size, None)

    def copy_buffer(self, target: Memory, source: Memory, size: int) -> None:
        cu.memcpy_dtod_async(int(target), int(source), size, None)

    def bind_launch(self, program: Any, name: str, launch: Launch, args: Sequence[Any]) -> Callable[[], Any]:
        function = program.get_function(name)
        local_size = launch.local_size or (1,) * len(launch.global_size)
        block = (*local_size, 1, 1)[:3]
        block_counts = [size // width for size, width in zip(launch.global_size, local_size, strict=True)]
        grid = (*block_counts, 1, 1)[:3]
        self._check_launch_limits(name, function, grid, block, launch.shared_bytes)
        packed = _pack_arguments(args)
        function.prepare(f"{len(packed)}s")
        enqueue = partial(function.prepared_call, grid, block, packed, shared_size=launch.shared_bytes)
        return self.clock.wrap_launch(enqueue)

    def _check_launch_limits(
        self, name: str, function: Any, grid: tuple[int, ...], block: tuple[int, ...], dynamic_shared: int
    ) -> None:
        """Raise `UnsupportedError` naming the exceeded limit. The driver reports only "invalid value"."""
        handle = self.handle
        total_shared = dynamic_shared + function.shared_size_bytes
        limits = {
            "threads in a block": (block[0] * block[1] * block[2], function.max_threads_per_block),
            "threads along z": (block[2], handle.max_block_dim_z),
            "blocks along x": (grid[0], handle.max_grid_dim_x),
            "blocks along y or z": (max(grid[1:]), handle.max_grid_dim_y),
            "bytes of shared memory": (total_shared, handle.max_shared_memory_per_block_optin),
        }
        for resource, (requested, limit) in limits.items():
            if requested > limit:
                raise UnsupportedError(f"{name} requests {requested:,} {resource}; the limit is {limit:,}")
        if total_shared > _DEFAULT_SHARED_LIMIT:
            function.set_attribute(cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_shared)

    def time_launches(self, queue_launches: Callable[[], Sequence[Any]]) -> list[float]:
        launch_handles = queue_launches()
        self.context.synchronize()
        return self.clock.get_durations(launch_handles)

    def translate_error(self, error: Exception) -> Exception:
        if isinstance(error, cu.MemoryError):
            return TransientError(f"the device is out of memory: {error}")
        if isinstance(error, cu.RuntimeError):
            return TransientError(f"the device was lost or has a memory fault: {error}")
        if isinstance(error, cu.Error):
            return CrashError(f"the kernel failed on the device: {error}")
        return error


def _pack_arguments(args: Sequence[Any]) -> bytes:
    """Return the parameter block with each argument aligned. pycuda does not align structs or vectors."""
    packed = b""
    for arg in args:
        value = arg if isinstance(arg, ValueArgument) else ValueArgument.from_scalar(np.uint64(int(arg)))
        packed += bytes(-len(packed) % value.align) + value.raw
    return packed
