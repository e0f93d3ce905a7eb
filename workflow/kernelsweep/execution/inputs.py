"""Generate an argument's values, and convert between values and device bytes.

Values are one array for each field of a layout, of shape (elements, field.count). They are float64,
not yet rounded to any precision, or exact integers: int64, or uint64 for that type alone.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.signature import Field, Layout
from kernelsweep.study import array_expressions
from kernelsweep.study.arguments import RANDOM_KINDS, get_index_names
from kernelsweep.study.array_functions import ArrayFunction
from kernelsweep.study.case import Argument, Case, Contents
from kernelsweep.study.data_files import require_unchanged
from kernelsweep.study.expressions import EVALUATION_ERRORS, resolve_name
from kernelsweep.study.integer_overflow import normalize_integers

Values = tuple[np.ndarray, ...]


def is_ml_dtype(name: str) -> bool:
    """Whether NumPy lacks the type `name`, so that it comes from the package `ml_dtypes`."""
    return name in FLOAT_TYPES and FLOAT_TYPES[name].in_ml_dtypes


def get_scalar_dtype(name: str) -> np.dtype:
    if not is_ml_dtype(name):
        return np.dtype(name)
    import ml_dtypes  # takes as long as NumPy itself

    return np.dtype(getattr(ml_dtypes, name))


def get_wide_dtype(field: Field) -> np.dtype:
    return np.dtype(
        "float64" if field.scalar in FLOAT_TYPES else "uint64" if field.scalar == "uint64" else "int64"
    )


def generate_input(case: Case, argument: Argument, layout: Layout) -> Values:
    """Return the values of `argument` for the source's `layout`. A write-only output gives zeros.

    The values depend only on the case's seed and the argument, and are identical on every machine.
    """
    values = []
    try:
        for field, contents in zip(
            layout.fields, split_contents_by_field(argument.contents, layout), strict=True
        ):
            # Each field has its own stream, so that adding an argument or member changes no other.
            generator = np.random.default_rng(int(compute_hash(case.seed, argument.name, field.name), 16))
            shape = (*argument.shape, field.count)
            values.append(
                coerce_field_values(
                    _generate_field(case, contents, field, shape, generator), field, argument.shape
                )
            )
    except EVALUATION_ERRORS as error:
        raise InputError(f"{argument.location}: {error}") from None
    return tuple(values)


def split_contents_by_field(contents: Contents | None, layout: Layout) -> list[Contents]:
    """Return each field's contents, or raise ValueError. The key `a` also covers `a.b` and `a[1]`."""
    if contents is None or contents.kind != "fields":
        return [contents or Contents("constant", (0,))] * len(layout.fields)
    if not layout.fields[0].name:
        raise ValueError("`fields` is for a struct, and this is not one")
    flat_members = _flatten_members(contents.value)
    paths = [_list_member_paths(field.name) for field in layout.fields]
    valid_paths = [path for field_paths in paths for path in field_paths]
    members = {resolve_name(name, set(valid_paths)) or name: member for name, member in flat_members.items()}
    for name in members.keys() - valid_paths:
        raise ValueError(f"the struct has no member '{name}'; {suggest_name(name, valid_paths)}")
    if missing := [field_paths[0] for field_paths in paths if not members.keys() & field_paths]:
        raise ValueError(f"`fields` needs contents for {', '.join(missing)} too")
    return [next(members[path] for path in field_paths if path in members) for field_paths in paths]


def _flatten_members(members: Mapping[str, Contents]) -> dict[str, Contents]:
    flat: dict[str, Contents] = {}
    for name, member in members.items():
        inner = _flatten_members(member.value) if member.kind == "fields" else {"": member}
        flat |= {f"{name}.{rest}".rstrip("."): contents for rest, contents in inner.items()}
    return flat


def _list_member_paths(name: str) -> list[str]:
    """Return the paths that cover the field `name`, most specific first: `a[1].b`, `a.b`, `a[1]`, `a`."""
    ends = [len(name), *reversed([match.start() for match in re.finditer(r"[.\[]", name)])]
    return [path for end in ends for path in (name[:end], re.sub(r"\[\d+\]", "", name[:end]))]


def _generate_field(
    case: Case, contents: Contents, field: Field, shape: tuple[int, ...], generator: Any
) -> Any:
    """Return an array of `shape`, or one that the caller must still validate and reshape."""
    if contents.kind in RANDOM_KINDS:
        return _draw_random(contents.kind, generator, shape, *contents.value)
    if contents.kind == "expr":
        text, scope = contents.value
        return _evaluate_expression(text, scope, shape, generator)
    if contents.kind == "file":
        require_unchanged(case, contents.value[0])
        return np.array(read_file(case, contents, field))
    numbers = np.array(contents.value, dtype=float if field.scalar in FLOAT_TYPES else object)
    return np.broadcast_to(numbers, shape) if contents.kind == "constant" else numbers


def read_file(case: Case, contents: Contents, field: Field) -> np.ndarray:
    try:
        array = np.load(case.directory / contents.value[0], mmap_mode="r")
    except OSError as error:
        raise ValueError(str(error)) from None
    if array.dtype.names:
        if field.name not in array.dtype.names:
            raise ValueError(f"{contents.value[0]} has no column '{field.name}'")
        array = array[field.name]
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def _draw_random(kind: str, generator: Any, shape: tuple[int, ...], first: Any, second: Any) -> np.ndarray:
    if kind == "integers":
        return generator.integers(
            first, second, shape, dtype=np.uint64 if np.max(second) > 2**63 else np.int64
        )
    if kind == "uniform":
        numbers, scale = generator.random(shape), second - first
    else:
        # The tails come from the C library's logarithm, whose last bits differ between machines.
        numbers, scale = np.rint(generator.standard_normal(shape) * 2**30), second / 2**30
    # Two roundings on every processor; NumPy's own scaling is fused on some.
    numbers *= scale
    numbers += first
    return numbers


def _evaluate_expression(text: str, scope: Mapping[str, Any], shape: tuple[int, ...], generator: Any) -> Any:
    *outer, lanes = shape
    shape = shape if lanes > 1 else tuple(outer)
    axes = get_index_names(len(outer)) | ({"lane": len(outer)} if lanes > 1 else {})
    spelling = array_expressions.resolve_names(text, {*scope, *axes, "index", "lane"}, RANDOM_KINDS)
    variables = {"lane": 0, **scope}
    for name in axes.keys() & spelling.values():
        index_shape = [length if axis == axes[name] else 1 for axis, length in enumerate(shape)]
        variables[name] = np.arange(math.prod(index_shape)).reshape(index_shape)
    if "index" in spelling.values():
        variables["index"] = np.arange(math.prod(outer)).reshape(outer + [1] * (lanes > 1))

    def make_random_function(kind: str) -> ArrayFunction:
        return ArrayFunction(
            lambda a, b: normalize_integers(_draw_random(kind, generator, shape, a, b)),
            lambda a, b: math.prod(shape),
        )

    names = {spelled: variables[name] for spelled, name in spelling.items() if name in variables}
    result = np.asarray(
        array_expressions.evaluate_expression(
            text, names, math.prod(shape), {kind: make_random_function(kind) for kind in RANDOM_KINDS}
        )
    )
    # The caller validates the shape of a result that does not broadcast.
    broadcasts = all(
        length in (1, expected_length)
        for length, expected_length in zip(result.shape[::-1], shape[::-1], strict=False)
    )
    return np.broadcast_to(result, shape) if broadcasts and result.ndim <= len(shape) else result


def check_shape(actual_shape: tuple[int, ...], field: Field, shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the sizes are equal and, for equal rank, so are the axes longer than 1."""
    expected_shape = (*shape, field.count) if field.count > 1 else shape
    expected_axes, actual_axes = (
        [length for length in axes if length > 1] for axes in (expected_shape, actual_shape)
    )
    if math.prod(actual_shape) != math.prod(expected_shape) or (
        len(expected_axes) == len(actual_axes) and expected_axes != actual_axes
    ):
        vector = f" ({field.count} numbers in each of {math.prod(shape)} elements)" if field.count > 1 else ""
        raise ValueError(
            f"the numbers have the shape {list(actual_shape)}, but {list(expected_shape)} is needed{vector}"
        )


def coerce_field_values(numbers: Any, field: Field, shape: tuple[int, ...]) -> np.ndarray:
    """Return `numbers` as the values of `field`. Raises ValueError for a wrong shape, type or range."""
    numbers = np.asarray(numbers)
    check_shape(numbers.shape, field, shape)
    if numbers.dtype.kind not in "biufO":
        raise ValueError(f"expected real numbers, not {numbers.dtype}")
    if field.scalar not in FLOAT_TYPES:
        with np.errstate(invalid="ignore"):
            if numbers.dtype.kind in "fO" and (fractional := numbers[numbers % 1 != 0]).size:
                raise ValueError(f"{fractional.flat[0]} is not a whole number, as {field.scalar} needs")
        check_range(int(np.min(numbers)), int(np.max(numbers)), field)
    return np.ascontiguousarray(numbers, get_wide_dtype(field)).reshape(-1, field.count)


def check_range(low: int, high: int, field: Field) -> None:
    limits = None if field.scalar == "bool" else np.iinfo(field.scalar)
    type_min, type_max = (limits.min, limits.max) if limits else (0, 1)
    if low < type_min or high > type_max:
        raise ValueError(
            f"{low if low < type_min else high} does not fit {field.scalar} ({type_min} to {type_max})"
        )


def compute_bounds(values: Values) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, ignoring NaN. Integers stay exact."""
    lows = [low for array in values if (low := np.fmin.reduce(array, axis=None).item()) == low]
    highs = [high for array in values if (high := np.fmax.reduce(array, axis=None).item()) == high]
    return min(lows, default=math.nan), max(highs, default=math.nan)


def _view_field(raw: np.ndarray, layout: Layout, field: Field) -> np.ndarray:
    dtype = get_scalar_dtype(field.scalar)
    shape = (raw.size // layout.size, field.count)
    return np.ndarray(shape, dtype, raw, field.offset, (layout.size, dtype.itemsize))


def encode_values(values: Values, layout: Layout) -> np.ndarray:
    """Return the device bytes of `values` in `layout`, each rounded once, to nearest. Padding is zero."""
    raw = np.zeros(len(values[0]) * layout.size, np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        for array, field in zip(values, layout.fields, strict=True):
            _view_field(raw, layout, field)[...] = (
                _round_to_odd(array) if is_ml_dtype(field.scalar) else array
            )
    return raw


def _round_to_odd(array: np.ndarray) -> np.ndarray:
    """Round to odd in float32. This avoids double rounding, as ml_dtypes converts via float32."""
    single = array.astype(np.float32)
    inexact, rounded_away = single != array, np.abs(single) > np.abs(array)
    bits = single.view(np.uint32)
    bits -= rounded_away
    bits |= inexact
    return single


def decode_values(raw: np.ndarray, layout: Layout) -> Values:
    raw = np.frombuffer(raw, np.uint8)
    with np.errstate(invalid="ignore"):
        return tuple(_view_field(raw, layout, field).astype(get_wide_dtype(field)) for field in layout.fields)
