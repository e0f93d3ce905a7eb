"""Result ranges of built-in functions and variables. The default is the range of the result's type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelsweep.core.launch import Launch
from kernelsweep.transform.analysis.intervals import (
    UNBOUNDED,
    ZERO,
    Interval,
    add,
    make_signed_range,
    make_singleton,
    make_unsigned_range,
    multiply,
    subtract,
    take_absolute,
    take_maximum,
    take_minimum,
)
from kernelsweep.transform.builtins.record import Builtin, LaunchQuery, OperationName, Trait

_SIZE_QUERY_OF_ID = {"global_id": "global_size", "local_id": "local_size", "group_id": "num_groups"}


@dataclass(frozen=True)
class LaunchBounds:
    """The ranges of a launch's sizes in three dimensions. Each field is named after its `LaunchQuery`."""

    global_size: tuple[Interval, ...]
    local_size: tuple[Interval, ...]
    num_groups: tuple[Interval, ...]

    def get_query_range(self, query: LaunchQuery, dimension: Interval) -> Interval:
        """Return the range of `query` along `dimension`."""
        sizes: tuple[Interval, ...] = getattr(self, _SIZE_QUERY_OF_ID.get(query, query), ())
        if not sizes:
            return UNBOUNDED
        is_constant_dimension = dimension.low == dimension.high and dimension.is_within(Interval(0, 2))
        size = (
            sizes[dimension.low]
            if is_constant_dimension
            else Interval(1, max(size_range.high for size_range in sizes))
        )
        return Interval(0, size.high - 1) if query in _SIZE_QUERY_OF_ID else size


def _make_size_ranges(*sizes: int) -> tuple[Interval, ...]:
    return tuple(Interval(1, size) for size in sizes)


# CUDA's limits are the same on every architecture. OpenCL's depend on the device.
DEFAULT_LAUNCH_BOUNDS = {
    "cuda": LaunchBounds((), _make_size_ranges(1024, 1024, 64), _make_size_ranges(2**31 - 1, 65535, 65535)),
    "opencl": LaunchBounds((), (), ()),
}


def make_launch_bounds(launch: Launch, include_smaller: bool) -> LaunchBounds:
    """Return the bounds of `launch`, and of every smaller launch if `include_smaller` is set."""
    global_size = (*launch.global_size, 1, 1)[:3]
    global_ranges = (
        _make_size_ranges(*global_size) if include_smaller else tuple(map(make_singleton, global_size))
    )
    if launch.local_size is None:
        return LaunchBounds(global_ranges, _make_size_ranges(*global_size), _make_size_ranges(*global_size))
    local_size = (*launch.local_size, 1, 1)[:3]
    group_counts = [-(-count // size) for count, size in zip(global_size, local_size, strict=True)]
    return LaunchBounds(
        global_ranges,
        tuple(map(make_singleton, local_size)),
        _make_size_ranges(*group_counts) if include_smaller else tuple(map(make_singleton, group_counts)),
    )


def _evaluate_mad24(a: Interval, b: Interval, c: Interval = ZERO) -> Interval:
    return add(multiply(a, b), c)


def _join_intervals(*values: Interval) -> Interval:
    return Interval(min(value.low for value in values), max(value.high for value in values))


_FUNCTIONS: dict[OperationName, Callable[..., Interval]] = {
    "min": take_minimum,
    "max": take_maximum,
    "clamp": lambda value, low, high: take_minimum(take_maximum(value, low), high),
    "abs": take_absolute,
    "abs_diff": lambda a, b: take_absolute(subtract(a, b)),
    "select": lambda a, b, _: a.join(b),
    "mul24": _evaluate_mad24,
    "mad24": _evaluate_mad24,
}


def evaluate_builtin(
    builtin: Builtin, values: Sequence[Interval], argument_types: Sequence[Interval], result_type: Interval
) -> Interval:
    """Return the range of `builtin` applied to `values`, before wrapping to `result_type`."""
    operation = builtin.operation
    if builtin.result_range:
        return Interval(*builtin.result_range)
    if operation == "make" and values:
        return _join_intervals(*values)
    if operation == "reinterpret":
        return values[0] if argument_types[0].bit_width == result_type.bit_width else UNBOUNDED
    if operation == "convert":
        low, high = make_singleton(result_type.low), make_singleton(result_type.high)
        return (
            take_minimum(take_maximum(values[0], low), high)
            if Trait.SATURATES in builtin.traits
            else values[0]
        )
    if operation not in _FUNCTIONS:
        return UNBOUNDED
    if operation in ("min", "max"):
        # CUDA's mixed overloads convert both operands to the result's type first.
        values = [value.wrap(result_type) for value in values]
    if operation in ("mul24", "mad24") and not _join_intervals(*values[:2]).is_within(
        get_factor_range(result_type)
    ):
        return UNBOUNDED
    return _FUNCTIONS[operation](*values)


def get_factor_range(result_type: Interval) -> Interval:
    """Return the range of factors for which a 24-bit multiply with `result_type` is defined."""
    return make_signed_range(24) if result_type.low < 0 else make_unsigned_range(24)
