"""Compare outputs with their references on the device, to avoid copying them to the host."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelsweep.backends import compilation
from kernelsweep.backends.base import Memory, Runtime, ValueArgument
from kernelsweep.compilers.binary import Binary
from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.dtypes import FLOAT_TYPES, get_dtype, list_narrow_types
from kernelsweep.core.launch import Launch
from kernelsweep.core.signature import Layout
from kernelsweep.execution.device_code import read_device_source

BIN_COUNT = 24
_SUM_COUNT, _REAL_COUNT, _COUNTER_COUNT = 4, 7, BIN_COUNT + 4
_SIGNED, _FLOATING, _MANTISSA_SHIFT = 16, 32, 8


class DeviceArray(NamedTuple):
    """Elements of one layout, starting at byte `offset` of `memory`."""

    memory: Memory
    offset: int
    layout: Layout


type UpdateBases = Mapping[int, tuple[DeviceArray, DeviceArray]]
"""By field index: the input that the output updates, as the variant and as the reference received it."""


class MemoryRegion(NamedTuple):
    """`size` bytes to compare. Changes before, inside and after the range `body` are reported separately."""

    current: Memory
    original: Memory
    size: int
    body: range


class BufferIntegrity(NamedTuple):
    front_changed: bool
    body_changed: bool
    back_changed: bool
    hash: str


@dataclass(frozen=True)
class ErrorMetrics:
    """Of one field. Elements counted as unwritten or not finite make all three errors infinite."""

    rel_error: float
    update_error: float | None
    """None if the field is not an update of an input."""
    max_abs_error: float
    max_ulp: float
    max_reference: float
    histogram: list[int]
    unwritten: int
    not_finite: int
    both_nan: int
    rounded_integers: int
    """The number of integer values that the output's floating type has changed by less than one ulp."""

    @property
    def value_count(self) -> int:
        return sum(self.histogram) + self.unwritten + self.not_finite + self.both_nan

    @property
    def mismatch_count(self) -> int:
        """For a field of labels, the number of values that differ from the reference."""
        return self.value_count - self.histogram[0] + self.rounded_integers


def divide_norms(error_squares: float, reference_squares: float) -> float:
    if reference_squares:
        return math.sqrt(error_squares / reference_squares)
    return math.inf if error_squares else 0.0


def _get_group_size(device: Device) -> int:
    return 1 if device.kind == "cpu" else 64


def build_checker(device: Device, capabilities: DeviceCapabilities) -> Binary:
    defines = {"FP64": int(capabilities.fp64), "WIDTH": _get_group_size(device), "BINS": BIN_COUNT}
    defines |= {"SIGNED": _SIGNED, "FLOATING": _FLOATING, "MANTISSA_SHIFT": _MANTISSA_SHIFT}
    defines |= {"FLOAT32": get_type_code("float32"), "FLOAT64": get_type_code("float64")}
    cases = " ".join(f"X({get_type_code(dtype.name)})" for dtype in list_narrow_types())
    return compilation.build_binary(
        f"#define FOR_EACH_NARROW_TYPE(X) {cases}\n" + read_device_source("check.h", "sketch.h"),
        device,
        ["reduce_errors", "check_integrity", "sketch_field"],
        defines=defines,
    )


def get_type_code(scalar: str) -> int:
    """Encode NumPy's type `scalar` for the device: its size in bytes, its kind and its mantissa's length."""
    if dtype := FLOAT_TYPES.get(scalar):
        return dtype.size | _FLOATING | dtype.mantissa_bits << _MANTISSA_SHIFT
    return get_dtype(scalar).size | _SIGNED * scalar.startswith("int")


class OutputChecker:
    def __init__(self, runtime: Runtime, binary: Binary, fp64: bool) -> None:
        self.runtime = runtime
        self.program = runtime.load_program(binary)
        self.names = binary.names
        self.real_type: Any = np.float64 if fp64 else np.float32
        self.group_size = _get_group_size(runtime.device)
        self.max_group_count = 16 * runtime.device.compute_units
        self.reals = runtime.allocate_buffer(self.max_group_count * _REAL_COUNT * 8)
        self.counts = runtime.allocate_buffer(max(self.max_group_count * _COUNTER_COUNT * 4, 2**16))

    def launch_kernel(self, name: str, item_count: int, *args: Any) -> int:
        group_count = max(1, min(self.max_group_count, item_count // (16 * self.group_size)))
        values = [ValueArgument.from_scalar(arg) if isinstance(arg, np.generic) else arg for arg in args]
        launch = Launch((group_count * self.group_size,), (self.group_size,))
        self.runtime.bind_launch(self.program, self.names[name], launch, values)()
        return group_count

    def check_buffer_integrity(self, regions: Sequence[MemoryRegion]) -> list[BufferIntegrity]:
        if not regions:
            return []
        self.runtime.fill_buffer(self.counts, 0, 20 * len(regions))
        for index, (current, original, size, body) in enumerate(regions):
            limits = np.array([size // 4, body.start, body.stop], np.uint64)
            self.launch_kernel(
                "check_integrity", size // 4, self.counts, np.int32(index), current, original, *limits
            )
        records = (
            self.runtime.read_buffer(self.counts, 20 * len(regions)).view(np.uint32).reshape(-1, 5).tolist()
        )
        return [
            BufferIntegrity(front > 0, inside > 0, back > 0, f"{high:08x}{low:08x}")
            for front, inside, back, low, high in records
        ]

    def compare_arrays(
        self,
        output: DeviceArray,
        reference: DeviceArray,
        element_count: int,
        poison: int = 0,
        bases: UpdateBases | None = None,
    ) -> list[ErrorMetrics]:
        """Return the errors of each field, so that a struct's large members cannot mask its small ones.

        A value that differs from its reference and consists of `poison` bytes counts as unwritten, unless
        `poison` is 0.
        """
        return [
            self._compare_field(
                index, (output, reference, *(bases or {}).get(index, ())), element_count, poison
            )
            for index in range(len(output.layout.fields))
        ]

    def _compare_field(
        self, index: int, arrays: Sequence[DeviceArray], element_count: int, poison: int
    ) -> ErrorMetrics:
        """`arrays` are the output and its reference, optionally followed by the base of each."""
        output_field = arrays[0].layout.fields[index]
        args = [self.reals, self.counts, np.uint64(element_count), np.int32(output_field.count)]
        for array in arrays:
            field = array.layout.fields[index]
            args += [array.memory, np.uint64(array.offset + field.offset)]
            args += [np.int32(array.layout.size), np.int32(get_type_code(field.scalar))]
        args += [arrays[0].memory, np.uint64(0), np.int32(0), np.int32(0)] * (4 - len(arrays))
        args += [np.uint64(int.from_bytes(bytes([poison]) * get_dtype(output_field.scalar).size))]
        dtype = FLOAT_TYPES.get(output_field.scalar)
        args += map(self.real_type, (dtype.epsilon, dtype.smallest_normal) if dtype else (1, 1))
        reals, counts = self._reduce_errors(element_count, args, 1.0)
        float_info = np.finfo(self.real_type)
        if reals[-1] and not float_info.smallest_normal**0.25 < reals[-1] < float_info.max**0.25:
            # The squares would overflow or underflow, so repeat with a scale.
            reals, counts = self._reduce_errors(
                element_count, args, 1 / max(reals[-1], float(float_info.smallest_normal))
            )
        max_error, max_ulp, max_reference = reals[_SUM_COUNT:]
        *histogram, unwritten, not_finite, both_nan, rounded_integers = counts
        rel_error = divide_norms(*reals[:2]) if reals[1] or not max_error else math.inf
        update_error = divide_norms(*reals[2:_SUM_COUNT]) if len(arrays) > 2 else None
        if unwritten or not_finite:
            rel_error = max_error = max_ulp = math.inf
            update_error = None if update_error is None else math.inf
        return ErrorMetrics(
            rel_error,
            update_error,
            max_error,
            max_ulp,
            max_reference,
            histogram,
            unwritten,
            not_finite,
            both_nan,
            rounded_integers,
        )

    def _reduce_errors(
        self, element_count: int, args: list[Any], scale: float
    ) -> tuple[list[float], list[int]]:
        group_count = self.launch_kernel("reduce_errors", element_count, *args, self.real_type(scale))
        size = np.dtype(self.real_type).itemsize
        reals = (
            self.runtime.read_buffer(self.reals, group_count * _REAL_COUNT * size)
            .view(self.real_type)
            .reshape(_REAL_COUNT, -1)
        )
        counts = (
            self.runtime.read_buffer(self.counts, group_count * _COUNTER_COUNT * 4)
            .view(np.uint32)
            .reshape(_COUNTER_COUNT, -1)
        )
        with np.errstate(over="ignore"):
            sums = reals[:_SUM_COUNT].sum(axis=1, dtype=np.float64).tolist()
        return [*sums, *reals[_SUM_COUNT:].max(axis=1).tolist()], counts.sum(axis=1, dtype=np.int64).tolist()
