"""A kernel's parameters, with the memory layout that the device gives them."""

from dataclasses import dataclass, field
from typing import Literal

from kernelsweep.core.dtypes import FLOAT_TYPES


@dataclass(frozen=True)
class Field:
    """`count` adjacent numbers of one type inside an element."""

    name: str
    """Empty for a scalar or vector; the member's path (`pos`, `a.b`, `a[1].b`) in a struct."""
    scalar: str
    """NumPy's name for the type: `float32`, `bfloat16`, `uint8`..."""
    offset: int = 0
    count: int = 1


@dataclass(frozen=True)
class Layout:
    """One element of a buffer, or one value. OpenCL's float3 is 16 bytes with one field of count 3."""

    size: int
    fields: tuple[Field, ...]
    align: int = field(default=1, compare=False)
    """The alignment of a value in a CUDA kernel's argument buffer."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["value", "buffer", "local", "symbol"]
    """`local` is a `__local` pointer; `symbol` is a CUDA `__constant__` or `__device__` variable."""
    layout: Layout
    spelling: str
    """The type as written in the source, for messages."""
    const: bool = False
    count: int = 1
    """Elements in a symbol."""


@dataclass(frozen=True)
class Signature:
    entry: str
    """As a user names it: `axpy`, `ns::axpy` or `axpy<float, 4>`."""
    parameters: tuple[Parameter, ...]
    symbols: tuple[Parameter, ...] = ()
    """The uninitialised file-scope variables that the kernel uses, which the host initialises by name."""
    shared: Layout | None = None
    """The element of the kernel's `extern __shared__` array."""
    location: str = ""
    """`file:line` of the definition."""

    @property
    def float_types(self) -> set[str]:
        """The floating types that the kernel exchanges with the host."""
        members = (
            member for parameter in (*self.parameters, *self.symbols) for member in parameter.layout.fields
        )
        return {member.scalar for member in members if member.scalar in FLOAT_TYPES}
