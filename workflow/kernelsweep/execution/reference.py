"""Compute an output's reference from its NumPy expression or Python function."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import VariantError, suggest_name
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.dependencies import compute_reference_key, record_dependencies
from kernelsweep.execution.inputs import Values, coerce_field_values
from kernelsweep.execution.user_functions import call_user_function
from kernelsweep.study import array_expressions
from kernelsweep.study.array_functions import count_elements
from kernelsweep.study.case import Case, ReferenceDependencies
from kernelsweep.study.data_files import require_unchanged
from kernelsweep.study.expressions import EVALUATION_ERRORS
from kernelsweep.study.integer_overflow import normalize_integers
from kernelsweep.study.references import PYTHON_REFERENCE

__all__ = [
    "ReferenceFailureError",
    "call_verify",
    "compute_reference_key",
    "evaluate_reference",
    "shape_values",
]

InputGetter = Callable[[str], tuple[Layout, Values]]


class ReferenceFailureError(VariantError):
    """A reference or `verify` function raised or returned an invalid result.

    The next run retries the variant, because the fix may be outside the tracked files: a missing package.
    """

    status = "unverified"
    transient = True


def _describe_failure(uses: ReferenceDependencies, error: Exception) -> ReferenceFailureError:
    """The message omits the directory, because summaries truncate it and the row names the kernel."""
    return ReferenceFailureError(f"{uses.location.rpartition('/')[2]}: {error}")


def evaluate_reference(
    case: Case, name: str, layout: Layout, shape: tuple[int, ...], get_input: InputGetter
) -> Values:
    """Return the reference of the output `name`. `get_input` returns an argument's layout and values."""
    text, uses = case.reference[name], case.reference_dependencies[name]
    names = {spelling: _resolve_value(case, resolved, get_input) for spelling, resolved in uses.names.items()}
    try:
        if PYTHON_REFERENCE.fullmatch(text):
            result = _call_function(case, name, (), names)
            result = result[name] if isinstance(result, Mapping) and name in result else result
        else:
            largest = max([math.prod(shape) * layout.fields[0].count, *map(count_elements, names.values())])
            result = array_expressions.evaluate_expression(
                text, {spelling: normalize_integers(value) for spelling, value in names.items()}, largest
            )
        if layout.fields[0].name and np.iscomplexobj(result):
            return _split_complex_members(result, layout, shape)
        if layout.fields[0].name:
            return _convert_members(
                result, layout, shape, (lambda: get_input(name)[1]) if case.args[name].contents else None
            )
        if result is None or isinstance(result, Mapping):
            raise ValueError(f"it gives no array for '{name}'")
        return (_convert_field(result, layout.fields[0], shape),)
    except EVALUATION_ERRORS as error:
        raise _describe_failure(uses, error) from None


def call_verify(case: Case, outputs: Mapping[str, Any], references: Mapping[str, Any]) -> float:
    """Return the error that the case's `verify` function computes. NaN becomes infinity."""
    match = PYTHON_REFERENCE.fullmatch(case.verify or "")
    assert match and case.verify_dependencies
    try:
        result = np.asarray(_call_function(case, None, (outputs, references), {}))
        if result.size != 1 or result.dtype.kind not in "iuf" or result.item() < 0:
            raise ValueError(
                f"{match['function']} must return the error, one number >= 0, not {result!s:.60}"
            )
    except EVALUATION_ERRORS as error:
        raise _describe_failure(case.verify_dependencies, error) from None
    return math.inf if math.isnan(result.item()) else float(result.item())


def _resolve_value(case: Case, name: str, get_input: InputGetter) -> Any:
    """Return a scalar, or a read-only array of the argument's shape with a last axis for vector lanes."""
    if name not in case.args:
        return {**case.params, **case.defines}[name]
    argument = case.args[name]
    contents = argument.contents
    if contents and contents.kind == "constant" and len(contents.value) == 1 and not argument.shape:
        return contents.value[0]
    return shape_values(argument.shape, *get_input(name))


def shape_values(shape: tuple[int, ...], layout: Layout, values: Values) -> Any:
    """Return `values` as one array of `shape`: a record array for a struct, a last axis for a vector."""
    lanes = [(field.count,) if field.count > 1 else () for field in layout.fields]
    shaped = [array.reshape(shape + lane_shape) for array, lane_shape in zip(values, lanes, strict=True)]
    if not layout.fields[0].name:
        shaped[0].flags.writeable = False
        return shaped[0][()]
    types = [
        (field.name, array.dtype, lane_shape)
        for field, array, lane_shape in zip(layout.fields, values, lanes, strict=True)
    ]
    struct = np.recarray(shape, types)
    for field, array in zip(layout.fields, shaped, strict=True):
        struct[field.name] = array
    return struct


def _convert_field(result: Any, field: Field, shape: tuple[int, ...]) -> np.ndarray:
    # NumPy would round a list that mixes integers above and below 2**63.
    result = (
        np.array(result, object) if isinstance(result, list) and "int" in field.scalar else np.asarray(result)
    )
    if result.dtype.kind == "O" and any(value is None or isinstance(value, str) for value in result.flat):
        raise ValueError("expected numbers, but the result contains None or a string")
    if result.dtype.kind == "c":
        result = _interleave_complex(result, field, shape)
    if result.ndim == 0:
        result = np.broadcast_to(result, (*shape, field.count))
    try:
        return coerce_field_values(result, field, shape)
    except ValueError as error:
        hint = (
            "; if the kernel wraps around, use a modulus such as `% 2**32`"
            if "does not fit" in str(error)
            else ""
        )
        raise ValueError(f"{error}{hint}") from None


def _interleave_complex(result: np.ndarray, field: Field, shape: tuple[int, ...]) -> np.ndarray:
    """Return (real, imaginary) pairs, for an output of two-vectors or of interleaved scalars."""
    scalar_count = math.prod(shape) * field.count
    if result.ndim == 0 and scalar_count % 2 == 0:
        result = np.broadcast_to(result, scalar_count // 2)
    if 2 * result.size != scalar_count:
        raise ValueError(
            f"{result.size} complex values need {2 * result.size} real numbers, but the output has "
            f"{scalar_count}; for a real output, take the real part or the absolute value"
        )
    pairs = np.stack([result.real, result.imag], axis=-1)
    is_last_axis_interleaved = field.count == 1 and result.ndim == len(shape)
    return pairs.reshape(*result.shape[:-1], -1) if is_last_axis_interleaved else pairs


def _split_complex_members(result: Any, layout: Layout, shape: tuple[int, ...]) -> Values:
    """Return the members of a struct of two floating-point numbers, such as `{float re, im;}`."""
    fields = layout.fields
    if sum(field.count for field in fields) != 2 or any(field.scalar not in FLOAT_TYPES for field in fields):
        raise ValueError("a complex result needs a struct of exactly two floating-point numbers")
    if len(fields) == 1:
        return (_convert_field(result, fields[0], shape),)
    parts = [np.real(result), np.imag(result)]
    if fields[0].name.lower().startswith("i") and fields[1].name.lower().startswith("r"):
        parts.reverse()
    return tuple(_convert_field(part, field, shape) for part, field in zip(parts, fields, strict=True))


def _convert_members(
    result: Any, layout: Layout, shape: tuple[int, ...], get_initial_values: Callable[[], Values] | None
) -> Values:
    """Return a struct's fields. A member that `result` omits is expected to keep its initial value."""
    result_members = (
        list(result)
        if isinstance(result, Mapping)
        else getattr(getattr(result, "dtype", None), "names", None)
    )
    member_names = [field.name for field in layout.fields]
    if not result_members:
        raise ValueError(f"the output is a struct, so give its members: {{{member_names[0]}: EXPRESSION}}")
    for member in set(result_members) - set(member_names):
        raise ValueError(f"the struct has no member '{member}'; {suggest_name(member, member_names)}")
    values = []
    for index, field in enumerate(layout.fields):
        if field.name in result_members:
            values.append(_convert_field(result[field.name], field, shape))
        elif get_initial_values:
            values.append(get_initial_values()[index])
        else:
            raise ValueError(f"the output is write-only, so its member '{field.name}' needs a reference too")
    return tuple(values)


def _call_function(
    case: Case, output_name: str | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Call the Python reference of `output_name`, or the `verify` function if that is None."""
    if output_name is None:
        text, uses = case.verify, case.verify_dependencies
    else:
        text, uses = case.reference[output_name], case.reference_dependencies[output_name]
    match = PYTHON_REFERENCE.fullmatch(text or "")
    assert match and uses
    for file in uses.files:
        require_unchanged(case, file)
    with record_dependencies(case, output_name) as trace:
        return call_user_function(case.directory / match["file"], match["function"], args, kwargs, trace)
