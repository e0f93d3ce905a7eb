"""A compiler's output, and the result of inspecting it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kernelsweep.core.diagnostics import find_error_lines


@dataclass(frozen=True)
class Binary:
    format: Literal["cubin", "ptx", "amdgcn", "r600", "driver"]
    """`ptx` is what NVIDIA's OpenCL returns; `driver` is what any other OpenCL runtime returns."""
    image: bytes
    names: Mapping[str, str]
    """Entries and symbols: the name in the source to the name in the image."""
    arch: str = ""
    log: str = ""
    text: str = ""
    """PTX or assembly that the compiler emitted in addition to the image."""
    options: tuple[str, ...] = ()
    """The build options. An OpenCL driver rebuilds the image on loading, and needs the same options."""


@dataclass(frozen=True)
class MachineCode:
    code_hash: str | None = None
    isa: str | None = None
    """The instruction set of `listing` and `instructions`: `sass`, `ptx`, `amdgcn`, `r600` or `x86`."""
    listing: str = ""
    instructions: Mapping[str, int] = field(default_factory=dict)
    ptx: str = ""
    ptx_instructions: Mapping[str, int] = field(default_factory=dict)
    registers: int | None = None
    spill_bytes: int | None = None


def extract_errors(log: str, limit: int = 5) -> str:
    """Return the first `limit` distinct error lines of a compiler's `log`, for a row's message."""
    return "\n".join(find_error_lines(log)[:limit]) or "the compiler failed and gave no reason"
