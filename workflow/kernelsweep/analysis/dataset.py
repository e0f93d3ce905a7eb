"""Rows as an xarray dataset over (case, precision, flags, device, language).

A case is a kernel at one point of its own axes. Cases are enumerated instead of forming a Cartesian product,
so kernels with different axes add to the size and do not multiply it.
"""

import io
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernelsweep.analysis.labels import format_axis_value
from kernelsweep.core.files import write_atomic
from kernelsweep.core.row import Row, get_axis_value, list_axis_columns
from kernelsweep.results.reader import read_results
from kernelsweep.results.schema import COLUMNS, FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr

PRODUCT_DIMENSIONS: Final = ("precision", "flags", "device", "language")
DIMENSIONS = ("case", *PRODUCT_DIMENSIONS)
# These lists are joined with spaces. Other list and map columns are only in the Parquet file.
JOINED_LIST_COLUMNS = ("findings", "keep", "narrow")
VARIABLES = {
    name: column
    for name, column in COLUMNS.items()
    if name in JOINED_LIST_COLUMNS
    or (not pa.types.is_nested(column.type) and name not in ("kernel", *PRODUCT_DIMENSIONS))
}


class DatasetArrays(NamedTuple):
    cases: dict[str, NDArray[Any]]
    """The coordinates along `case`: the kernel and each param and define."""
    labels: dict[str, NDArray[Any]]
    values: dict[str, NDArray[Any]]


def build_dataset(rows: Sequence[Row]) -> "xr.Dataset":
    import pandas as pd
    import xarray as xr

    from kernelsweep.analysis.case_index import CaseIndex

    arrays = _build_arrays(rows)
    # NaN is encoded as an ordinary label, because pandas's missing-value code breaks `unstack`.
    codes, levels = zip(
        *(pd.factorize(values, use_na_sentinel=False) for values in arrays.cases.values()), strict=True
    )
    cases = pd.MultiIndex(levels, codes, names=list(arrays.cases), verify_integrity=False)
    index = CaseIndex(cases, "case")
    variables = index.create_variables()
    return xr.Dataset(
        {name: (DIMENSIONS, values, _get_attributes(name)) for name, values in arrays.values.items()},
        coords=xr.Coordinates(variables, dict.fromkeys(variables, index)).assign(arrays.labels),
        attrs={"kernelsweep_format": FORMAT_VERSION},
    )


def open_dataset(results_directory: Path) -> "xr.Dataset":
    return build_dataset(read_results(Path(results_directory)).rows)


def write_dataset(path: Path, rows: Sequence[Row]) -> None:
    """Write NetCDF-4 (HDF5 with dimension scales) with h5py, which is ten times faster than xarray."""
    arrays = _build_arrays(rows)
    # The file is built in memory, because HDF5 makes thousands of small writes.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs["kernelsweep_format"] = FORMAT_VERSION
        file.attrs["coordinates"] = " ".join(arrays.cases)
        scales = []
        for name, labels in ({"case": np.arange(len(arrays.cases["kernel"]))} | arrays.labels).items():
            scales.append(_write_array(file, name, labels, ()))
            scales[-1].make_scale(name)
        for name, labels in arrays.cases.items():
            _write_array(file, name, labels, scales[:1])
        for name, values in arrays.values.items():
            _write_array(file, name, values, scales).attrs.update(_get_attributes(name))
    write_atomic(path, buffer.getvalue())


def _write_array(
    file: h5py.File, name: str, values: NDArray[Any], scales: Sequence[h5py.Dataset]
) -> h5py.Dataset:
    dataset = file.create_dataset(
        name, data=values, dtype=h5py.string_dtype() if values.dtype == object else None
    )
    for axis, scale in enumerate(scales):
        dataset.dims[axis].attach_scale(scale)
    return dataset


def _get_attributes(name: str) -> dict[str, str]:
    column = VARIABLES[name]
    return {"description": column.description} | ({"units": column.unit} if column.unit else {})


def _build_arrays(rows: Sequence[Row]) -> DatasetArrays:
    names = list_axis_columns(rows)
    cases: dict[tuple[Any, ...], int] = {}
    labels: dict[str, dict[str, int]] = {name: {} for name in PRODUCT_DIMENSIONS}
    trial_counts: Counter[tuple[Any, ...]] = Counter()
    cells = []
    for row in rows:
        point = (row["kernel"], *[get_axis_value(row, name) for name in names])
        cell = tuple(labels[name].setdefault(row[name], len(labels[name])) for name in PRODUCT_DIMENSIONS)
        # Tuning measures several variants with the same labels; `trial` numbers them.
        cells.append((cases.setdefault((*point, trial_counts[point, cell]), len(cases)), *cell))
        trial_counts[point, cell] += 1

    kernels, *points, trials = zip(*cases, strict=True)
    case_coordinates = {"kernel": np.array(kernels, object)}
    case_coordinates |= {
        f"{name}_" if name in ("case", "trial") else name: _build_axis_array(values)
        for name, values in zip(names, points, strict=True)
    }
    if any(trials):
        case_coordinates["trial"] = np.array(trials)
    shape = (len(cases), *map(len, labels.values()))
    cell_indices = tuple(np.array(cells).T)
    return DatasetArrays(
        case_coordinates,
        {name: np.array(list(label_indices), object) for name, label_indices in labels.items()},
        {name: _build_variable_array(rows, name, shape, cell_indices) for name in VARIABLES},
    )


def _build_axis_array(values: Sequence[Any]) -> NDArray[Any]:
    """Return an axis's coordinate array, with "" or NaN for the kernels that lack the axis."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else format_axis_value(value) for value in values], object)
    return np.array([np.nan if value is None else value for value in values])


def _build_variable_array(
    rows: Sequence[Row], name: str, shape: tuple[int, ...], cell_indices: tuple[Any, ...]
) -> NDArray[Any]:
    column = list(map(itemgetter(name), rows))
    if name in JOINED_LIST_COLUMNS:
        column = [" ".join(words or ()) for words in column]
    if name in JOINED_LIST_COLUMNS or VARIABLES[name].type == pa.string():
        values = np.full(shape, "", object)
        # HDF5 strings are NUL-terminated, and a compiler log can contain NUL.
        values[cell_indices] = [text.replace("\0", "") if text else "" for text in column]
    else:
        values = np.full(shape, np.nan)
        values[cell_indices] = np.array(column, float)
    return values
