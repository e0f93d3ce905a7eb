"""OpenCL devices, through pyopencl."""

import ctypes
import os
import platform
import re
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np

from kernelsweep.backends import icd, nvml
from kernelsweep.backends.base import Bytes, FailureHandler, LocalArgument, Memory, Runtime, ValueArgument
from kernelsweep.compilers.binary import Binary
from kernelsweep.compilers.opencl_versions import COLLECTIVES, SUBGROUPS, LanguageSupport, build_with_standard
from kernelsweep.core.device import Device
from kernelsweep.core.diagnostics import prepend_first_error
from kernelsweep.core.errors import CompileError, CrashError, TransientError, UnsupportedError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.launch import Launch

# Read at import. Results are cached by id, so a second cache could only serve stale code.
os.environ["PYOPENCL_NO_CACHE"] = "1"

import pyopencl

cl: Any = pyopencl
CL_DEVICE_UUID_KHR = 0x106A
CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38
_VERSION_MAJOR_SHIFT = 22
_CACHE_BUSTING_PREFIX = "kernelsweep_unique_"
_STATUS = cl.status_code
_INVALID_LAUNCH_CODES = {
    _STATUS.INVALID_WORK_GROUP_SIZE,
    _STATUS.INVALID_WORK_ITEM_SIZE,
    _STATUS.INVALID_GLOBAL_WORK_SIZE,
}
_OUT_OF_MEMORY_CODES = {_STATUS.MEM_OBJECT_ALLOCATION_FAILURE, _STATUS.OUT_OF_HOST_MEMORY}


@cache
def _get_platforms() -> list[Any]:
    with icd.register_vendors():
        try:
            return cl.get_platforms()
        except cl.LogicError as error:
            if error.code == _STATUS.PLATFORM_NOT_FOUND_KHR:
                return []
            raise


def discover_devices(on_failure: FailureHandler = lambda selector, reason: None) -> list[Device]:
    devices = []
    for platform_index, platform_handle in enumerate(_get_platforms()):
        try:
            for device_index, handle in enumerate(platform_handle.get_devices()):
                if handle.type & cl.device_type.CUSTOM:
                    on_failure(f"opencl:{handle.name.strip()}", "a custom device does not compile OpenCL C")
                else:
                    devices.append(_describe_device(handle, (platform_index, device_index)))
        except cl.Error as error:
            on_failure(f"opencl:{platform_handle.name}", str(error))
    # Vendor runtimes precede PoCL, which has less half arithmetic; NVIDIA precedes an integrated GPU.
    return sorted(
        devices, key=lambda device: (device.kind == "cpu", "Portable" in device.compiler, not device.arch)
    )


def _get_kind(handle: Any) -> Literal["cpu", "gpu", "accelerator"]:
    if handle.type & cl.device_type.CPU:
        return "cpu"
    return "gpu" if handle.type & cl.device_type.GPU else "accelerator"


def _query_language_support(handle: Any) -> LanguageSupport:
    features = (
        {SUBGROUPS} if {"cl_khr_subgroups", "cl_intel_subgroups"} & {*handle.extensions.split()} else set()
    )
    # The format is "OpenCL <major>.<minor> <vendor text>". OpenCL 3.0 added the lists, and made 2.0 optional.
    if int(handle.version.split()[1].partition(".")[0]) >= 3:
        majors = {entry.version >> _VERSION_MAJOR_SHIFT for entry in handle.opencl_c_all_versions}
        features |= {entry.name for entry in handle.opencl_c_features}
    else:
        majors = {2} if handle.opencl_c_version.startswith("OpenCL C 2") else set()
    if 2 in majors:
        features.add(COLLECTIVES)
    return LanguageSupport([f"CL{major}.0" for major in (2, 3) if major in majors], features)


def _describe_device(handle: Any, index: tuple[int, int]) -> Device:
    kind = _get_kind(handle)
    is_nvidia = "cl_nv_device_attribute_query" in handle.extensions
    return Device(
        name=handle.name.strip(),
        language="opencl",
        kind=kind,
        arch=f"sm_{handle.compute_capability_major_nv}{handle.compute_capability_minor_nv}"
        if is_nvidia
        else "",
        compiler=" ".join(f"{handle.platform.name} {handle.platform.version}".split()),
        driver=handle.driver_version,
        uuid=f"CPU-{compute_hash(platform.node())}"
        if kind == "cpu"
        else _query_gpu_uuid(handle, index[1], is_nvidia),
        index=index,
        memory_bytes=handle.global_mem_size,
        cache_bytes=_query_nvidia_l2_bytes(index[1]) if is_nvidia else handle.global_mem_cache_size,
        compute_units=handle.max_compute_units,
        max_clock_mhz=handle.max_clock_frequency,
    )


def _query_nvidia_l2_bytes(ordinal: int) -> int:
    """Query the CUDA driver: NVIDIA's OpenCL reports the sum of the L1 caches instead."""
    cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetAttribute(ctypes.byref(size), CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, ordinal)
    return size.value


def _query_gpu_uuid(handle: Any, index: int, is_nvidia: bool) -> str:
    """Call `clGetDeviceInfo` through ctypes, since pyopencl does not wrap cl_khr_device_uuid."""
    raw, prefix = ctypes.create_string_buffer(16), _get_kind(handle).upper()
    query = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    if query(ctypes.c_void_p(handle.int_ptr), CL_DEVICE_UUID_KHR, ctypes.c_size_t(16), raw, None):
        return f"{prefix}-{compute_hash(platform.node(), handle.name, index)}"
    return nvml.format_uuid(raw.raw, handle.name) if is_nvidia else f"{prefix}-{uuid.UUID(bytes=raw.raw)}"


def _remap_log_locations(log: str, text: str) -> str:
    """Apply the `#line` directives of `text` to the locations in `log`. NVIDIA's compiler ignores them."""
    locations, name, line_number = [], "kernel.cl", 1
    for line in text.split("\n"):
        locations.append(f"{name}:{line_number}")
        directive = re.match(r'#line (\d+) "(.*)"', line)
        name, line_number = (directive[2], int(directive[1])) if directive else (name, line_number + 1)
    return re.sub(r"<kernel>:(\d+)", lambda match: locations[min(int(match[1]), len(locations)) - 1], log)


@cache
def open_runtime(device: Device) -> "OpenCLRuntime":
    try:
        return OpenCLRuntime(device)
    except (cl.Error, IndexError) as error:
        raise TransientError(f"{device.name} cannot be opened; it may be busy or lost: {error}") from None


class OpenCLRuntime(Runtime):
    timer = "opencl-events"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.handle = _get_platforms()[device.index[0]].get_devices()[device.index[1]]
        self.context = cl.Context([self.handle])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def build_binary(self, text: str, options: Sequence[str], names: Sequence[str]) -> Binary:
        build = partial(self._build_source, text, names)
        return build_with_standard(build, text, options, self._language_support)

    @cached_property
    def _language_support(self) -> LanguageSupport:
        return _query_language_support(self.handle)

    def _build_source(self, text: str, names: Sequence[str], options: Sequence[str]) -> Binary:
        is_nvidia = self.device.arch.startswith("sm_")
        build_options = (*options, *(["-cl-nv-verbose"] if is_nvidia else []))
        program = cl.Program(self.context, text)
        try:
            self._build_program(program, build_options)
        except cl.Error as error:
            log = program.get_build_info(self.handle, cl.program_build_info.LOG).strip()
            raise CompileError(prepend_first_error(_remap_log_locations(log, text)) or str(error)) from None
        log = program.get_build_info(self.handle, cl.program_build_info.LOG)
        if is_nvidia and "registers" not in log and _CACHE_BUSTING_PREFIX not in text:
            # A hit in the driver's cache omits the register count from the log. Force a miss.
            return self._build_source(
                f"{text}\nkernel void {_CACHE_BUSTING_PREFIX}{uuid.uuid4().hex}() {{}}\n", names, options
            )
        return Binary(
            format="ptx" if is_nvidia else "driver",
            image=program.binaries[0],
            names={name: name for name in names},
            arch=self.device.arch,
            log=log,
            options=build_options,
        )

    @staticmethod
    def _build_program(program: Any, options: Sequence[str]) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return program.build(list(options))

    def load_program(self, binary: Binary) -> Any:
        return self._build_program(cl.Program(self.context, [self.handle], [binary.image]), binary.options)

    def allocate_buffer(self, size: int) -> Memory:
        if size > (limit := self.handle.max_mem_alloc_size):
            raise UnsupportedError(f"out of memory: a buffer of {size:,} bytes; the device allows {limit:,}")
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def create_view(self, memory: Memory, offset: int, size: int) -> Memory:
        return memory.get_sub_region(offset, size)

    def write_buffer(self, memory: Memory, data: Bytes, offset: int = 0) -> None:
        cl.enqueue_copy(self.queue, memory, data, dst_offset=offset)

    def read_buffer(self, memory: Memory, size: int, offset: int = 0) -> Bytes:
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self.queue, data, memory, src_offset=offset)
        return data

    def fill_buffer(self, memory: Memory, byte: int, size: int) -> None:
        cl.enqueue_fill_buffer(self.queue, memory, np.full(4, byte, np.uint8), 0, size - size % 4)

    def copy_buffer(self, target: Memory, source: Memory, size: int) -> None:
        cl.enqueue_copy(self.queue, target, source, byte_count=size)

    def bind_launch(self, program: Any, name: str, launch: Launch, args: Sequence[Any]) -> Callable[[], Any]:
        kernel = cl.Kernel(program, name)
        for index, arg in enumerate(args):
            if isinstance(arg, LocalArgument):
                kernel.set_arg(index, cl.LocalMemory(arg.size))
            else:
                kernel.set_arg(index, arg.raw if isinstance(arg, ValueArgument) else arg)
        local_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self.handle)
        if local_bytes > (limit := self.handle.local_mem_size):
            raise UnsupportedError(
                f"{name} needs {local_bytes:,} bytes of local memory; the device has {limit:,}"
            )
        return lambda: cl.enqueue_nd_range_kernel(self.queue, kernel, launch.global_size, launch.local_size)

    def time_launches(self, queue_launches: Callable[[], Sequence[Any]]) -> list[float]:
        events = queue_launches()
        cl.wait_for_events(events)
        return [(event.profile.end - event.profile.start) * 1e-9 for event in events]

    def translate_error(self, error: Exception) -> Exception:
        if not isinstance(error, cl.Error):
            return error
        code = getattr(error, "code", None)
        if code in _INVALID_LAUNCH_CODES:
            return UnsupportedError(
                f"the device refuses this launch ({error}); a work-group may hold at most "
                f"{self.handle.max_work_group_size} work-items, and fewer if the kernel uses many registers"
            )
        if code in _OUT_OF_MEMORY_CODES or code == _STATUS.DEVICE_NOT_AVAILABLE:
            return TransientError(f"the device is out of memory or not available: {error}")
        return CrashError(f"the kernel failed on the device, most often by an access out of bounds: {error}")
