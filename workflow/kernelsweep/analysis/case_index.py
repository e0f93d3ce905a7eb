"""The xarray index of the `case` dimension."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.indexes import PandasIndex, PandasMultiIndex


class CaseIndex(PandasMultiIndex):
    """A MultiIndex whose dimension coordinate holds text, such as `kernel=axpy n=1024`, instead of tuples.

    xarray cannot serialize tuples. Derived objects inherit the index, so `to_netcdf` works on all.
    """

    __slots__ = ()

    def create_variables(self, variables: Mapping[Any, Any] | None = None) -> dict[Any, Any]:
        created = super().create_variables(variables)
        # Reinserted last, because `set_index(append=True)` takes the MultiIndex from the first variable.
        original = created.pop(self.dim)
        created[self.dim] = xr.IndexVariable(
            (self.dim,), self._format_labels(), original.attrs, original.encoding
        )
        return created

    def sel(self, labels: dict[Hashable, Any], method: Any = None, tolerance: Any = None) -> Any:
        """Accept the text labels in addition to the level values and tuples that the base class accepts."""
        requested = np.asarray(labels.get(self.dim), object).ravel()
        if requested.size and all(isinstance(label, str) and "=" in label for label in requested):
            text_index = PandasIndex(self._format_labels(), self.dim)
            return text_index.sel(labels, method, tolerance)
        return super().sel(labels, method, tolerance)

    def _format_labels(self) -> NDArray[Any]:
        names = self.index.names
        return np.array(
            [
                " ".join(
                    f"{name}={_format_value(value)}"
                    for name, value in zip(names, values, strict=True)
                    if not pd.isna(value) and value != ""
                )
                for values in self.index
            ],
            object,
        )


def _format_value(value: object) -> str:
    """An integer axis has a float dtype when another kernel lacks it, which must not change its labels."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
