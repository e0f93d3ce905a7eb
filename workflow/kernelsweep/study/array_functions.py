"""The NumPy functions that an expression may call, each with an estimator of its result's size."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class ArrayFunction(NamedTuple):
    call: Callable[..., Any]
    estimate_size: Callable[..., float]
    """Takes the same arguments as `call`, and returns an upper bound on the number of elements allocated."""


def count_elements(value: Any) -> int:
    """Return the total element count of an array or of nested containers of arrays."""
    if isinstance(value, dict):
        return count_elements(tuple(value.values()))
    return sum(map(count_elements, value)) if isinstance(value, tuple | list) else getattr(value, "size", 1)


def estimate_broadcast_size(*operands: Any, **options: Any) -> int:
    return math.prod(np.broadcast_shapes(*map(np.shape, (*operands, *options.values()))))


def _estimate_input_size(*operands: Any, **_: Any) -> int:
    return count_elements(operands)


def _estimate_view_size(*_: Any, **__: Any) -> int:
    return 0


def _estimate_shape_size(shape: Any, *_: Any, **__: Any) -> float:
    return math.prod(map(float, np.ravel(shape)))


def _estimate_outer_size(left: Any, right: Any, *_: Any, **__: Any) -> int:
    return count_elements(left) * count_elements(right)


def _estimate_dot_size(left: Any, right: Any) -> int:
    inner = max(np.shape(left)[-1], 1) if np.ndim(left) and np.ndim(right) else 1
    return count_elements(left) * count_elements(right) // inner**2


def _estimate_matmul_size(left: Any, right: Any) -> int:
    first, second = np.shape(left), np.shape(right)
    columns = second[-1] if len(second) > 1 else 1
    return math.prod((*np.broadcast_shapes(first[:-2], second[:-2]), *first[-2:-1], columns))


def _estimate_einsum_size(subscripts: str, *operands: Any) -> int:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow or "." in subscripts:
        raise ValueError("einsum needs '->' and takes no '...'")
    lengths: dict[str, int] = {}
    for letters, operand in zip(inputs.split(","), operands, strict=True):
        for letter, length in zip(letters, np.shape(operand), strict=True):
            lengths[letter] = max(length, lengths.get(letter, 0))
    return math.prod(lengths[letter] for letter in output)


def _estimate_arange_size(first: float, stop: float | None = None, step: float = 1) -> float:
    return abs((first if stop is None else stop - first) / step)


def _estimate_pad_size(array: Any, pad_width: Any, *_: Any, **__: Any) -> float:
    added = np.broadcast_to(np.asarray(pad_width, float), (np.ndim(array), 2)).sum(axis=1)
    return math.prod(np.shape(array) + added)


def _estimate_take_size(array: Any, indices: Any, axis: int | None = None) -> int:
    return count_elements(indices) * (1 if axis is None else count_elements(array) // np.shape(array)[axis])


def _estimate_bincount_size(values: Any, weights: Any = None, minlength: int = 0) -> float:
    return max(float(np.max(values)) + 1, minlength)


def _estimate_triangle_size(array: Any, k: int = 0) -> int:
    return count_elements(array) ** (2 if np.ndim(array) == 1 else 1)


def _reshape_array(array: Any, *shape: Any) -> Any:
    return np.reshape(array, shape[0] if len(shape) == 1 else shape)


def _vectorize_math_function(function: Callable[[float], float]) -> ArrayFunction:
    return ArrayFunction(np.vectorize(function, otypes=[float]), estimate_broadcast_size)


def _make_fft_function(function: Callable[..., Any]) -> ArrayFunction:
    """NumPy's length argument is not offered, because it would make the result's size unbounded."""
    return ArrayFunction(lambda values, *, axis=-1: function(values, axis=axis), _estimate_input_size)


_UFUNCS = {
    name: ufunc for name, ufunc in vars(np).items() if isinstance(ufunc, np.ufunc) and not ufunc.signature
}
_NON_EXPANDING = (
    "all angle any argmax argmin argsort around concatenate convolve correlate count_nonzero cumprod cumsum "
    "diff hstack imag interp max mean median min nan_to_num ones_like prod ravel real roll round "
    "searchsorted sinc sort stack std sum trace var vdot vstack zeros_like"
)
_VIEWS = "diagonal expand_dims flip moveaxis squeeze swapaxes transpose"
FUNCTIONS: dict[str, ArrayFunction] = {
    **{
        name: ArrayFunction(ufunc, estimate_broadcast_size)
        for name, ufunc in _UFUNCS.items()
        if ufunc.nout == 1
    },
    **{name: ArrayFunction(getattr(np, name), _estimate_input_size) for name in _NON_EXPANDING.split()},
    **{name: ArrayFunction(getattr(np, name), _estimate_view_size) for name in _VIEWS.split()},
    **{
        name: ArrayFunction(getattr(np, name), estimate_broadcast_size) for name in ("where", "clip", "cross")
    },
    **{name: ArrayFunction(getattr(np, name), _estimate_outer_size) for name in ("outer", "kron")},
    **{name: _vectorize_math_function(getattr(math, name)) for name in ("erf", "erfc", "lgamma")},
    **{name: ArrayFunction(getattr(np, name), _estimate_triangle_size) for name in ("tril", "triu")},
    **{name: _make_fft_function(getattr(np.fft, name)) for name in ("fft", "ifft", "rfft")},
    "zeros": ArrayFunction(lambda shape: np.zeros(shape), _estimate_shape_size),
    "ones": ArrayFunction(lambda shape: np.ones(shape), _estimate_shape_size),
    "full": ArrayFunction(lambda shape, value: np.full(shape, value), _estimate_shape_size),
    "array": ArrayFunction(lambda items: np.array(items), count_elements),
    "eye": ArrayFunction(np.eye, lambda rows: rows * rows),
    "diag": ArrayFunction(
        np.diag, lambda array, k=0: (len(array) + abs(k)) ** (2 if np.ndim(array) == 1 else 1)
    ),
    "arange": ArrayFunction(np.arange, _estimate_arange_size),
    "linspace": ArrayFunction(
        np.linspace, lambda start, stop, num=50, endpoint=True: estimate_broadcast_size(start, stop) * num
    ),
    "tile": ArrayFunction(np.tile, lambda array, reps: count_elements(array) * _estimate_shape_size(reps)),
    "repeat": ArrayFunction(
        np.repeat, lambda array, repeats, axis=None: count_elements(array) * float(np.max(repeats))
    ),
    "pad": ArrayFunction(np.pad, _estimate_pad_size),
    "take": ArrayFunction(np.take, _estimate_take_size),
    "bincount": ArrayFunction(np.bincount, _estimate_bincount_size),
    "reshape": ArrayFunction(_reshape_array, _estimate_input_size),
    "flatten": ArrayFunction(np.ravel, _estimate_input_size),
    "dot": ArrayFunction(np.dot, _estimate_dot_size),
    "matmul": ArrayFunction(np.matmul, _estimate_matmul_size),
    "einsum": ArrayFunction(np.einsum, _estimate_einsum_size),
    "norm": ArrayFunction(np.linalg.norm, _estimate_input_size),
    "rsqrt": ArrayFunction(lambda values: 1 / np.sqrt(values), estimate_broadcast_size),
    "float": ArrayFunction(lambda values: np.asarray(values).astype(np.float64), estimate_broadcast_size),
    "int": ArrayFunction(lambda values: np.asarray(values).astype(np.int64), estimate_broadcast_size),
}
