"""The Arrow type, description and unit of each column, derived from the annotations of `Row`."""

from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin

import pyarrow as pa

from kernelsweep.core.row import Row

FORMAT_VERSION = 1
_SCALAR_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}


class Column(NamedTuple):
    type: pa.DataType
    description: str
    unit: str | None = None


def _get_arrow_type(annotation: Any) -> pa.DataType:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return _get_arrow_type(arguments[0])  # every Arrow type is nullable
    if origin is list:
        return pa.list_(*map(_get_arrow_type, arguments))
    if origin is dict:
        return pa.map_(*map(_get_arrow_type, arguments))
    return _SCALAR_TYPES[annotation]


def _parse_column(annotation: Any) -> Column:
    value_type, *metadata = get_args(annotation)
    return Column(_get_arrow_type(value_type), *metadata)


COLUMNS = {name: _parse_column(annotation) for name, annotation in Row.__annotations__.items()}
