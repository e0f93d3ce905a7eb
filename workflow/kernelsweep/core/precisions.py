"""The precision axis. The floating precisions are derived from the rows of `dtypes`."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from kernelsweep.core.dtypes import FLOAT_TYPES, FloatType, is_narrow_float
from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.passes import PassSpec


@dataclass(frozen=True)
class Precision:
    name: str
    passes: tuple[PassSpec, ...] = ()
    """The compiler passes that produce it, in order. In `PRECISIONS`, their options have the defaults."""
    storage: str | None = None
    """NumPy's name for floating values in memory; None leaves them as written."""
    arithmetic: str | None = None
    planned: bool = False
    """Values that would overflow or underflow in 16 bits stay in fp32, which requires a profiling run."""

    @property
    def packed(self) -> bool:
        return self.has_pass("pack")

    @property
    def is_narrow(self) -> bool:
        return is_narrow_float(self.storage)

    def has_pass(self, name: str) -> bool:
        return any(spec.name == name for spec in self.passes)

    def get_option(self, name: str, default: Any = None) -> Any:
        """Return the value of the option `name`, or `default` if no pass takes it."""
        return next((value for spec in self.passes for key, value in spec.options if key == name), default)

    def with_options(self, **options: Hashable) -> "Precision":
        """Return a copy with each of `options` set in every pass that takes it. Any other is ignored."""
        return replace(self, passes=tuple(spec.with_options(**options) for spec in self.passes))


_FLOATS = PassSpec.create("floats", keep=(), narrow=(), pins=(), fixed=(), keep_interface=False)
_PACK = PassSpec.create("pack", pack=None)


def _create_float_precision(dtype: FloatType, suffix: str) -> Precision:
    return Precision(
        dtype.short_name + suffix,
        passes=(_FLOATS, _PACK) if suffix == "-packed" else (_FLOATS,),
        storage=dtype.name,
        arithmetic="float32" if suffix == "-storage" else dtype.name,
        planned=dtype.is_narrow and suffix != "-naive",
    )


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("original"),
        *(
            _create_float_precision(dtype, suffix)
            for suffix in ("", "-storage", "-packed", "-naive")
            for dtype in FLOAT_TYPES.values()
            if suffix in dtype.precision_suffixes
        ),
        Precision("int24", (PassSpec.create("integers", bits=24, keep=()),)),
        Precision("int16", (PassSpec.create("integers", bits=16, keep=()),)),
    )
}
_ALIASES = {alias: dtype.short_name for dtype in FLOAT_TYPES.values() for alias in dtype.aliases}


def parse_precision(name: str) -> Precision:
    """Look up a precision, accepting aliases, underscores and any letter case: `FP16`, `half_packed`."""
    base, dash, suffix = name.strip().lower().replace("_", "-").partition("-")
    try:
        return PRECISIONS[_ALIASES.get(base, base) + dash + suffix]
    except KeyError:
        raise InputError(f"unknown precision '{name}'; {suggest_name(name, PRECISIONS)}") from None
