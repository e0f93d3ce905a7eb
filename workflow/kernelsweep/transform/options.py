"""The inputs and results of a conversion."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import Precision
from kernelsweep.core.signature import Signature
from kernelsweep.core.sources import Sources


class KeepError(UnsupportedError):
    """`keep` names a value that the source does not declare."""


@dataclass(frozen=True)
class Binding:
    """The value that the host passes for one parameter or symbol."""

    argument: str | None
    """Parameters bound to the same argument share memory, so they must keep the same type."""
    bounds: tuple[float, float] | None = None
    """The minimum and maximum passed, equal for a scalar. None if write-only or unknown."""
    output: bool = False


@dataclass(frozen=True)
class KernelCall:
    entry: str
    launch: Launch
    bindings: Mapping[str, Binding]
    repeats: int = 1
    """The number of steps that perform this launch."""


class OutputStatistics(NamedTuple):
    """One field of an output after the probe's run."""

    argument: str
    field: str
    value_count: int
    is_floating: bool
    nearest_input: str
    """The argument of the same shape whose initial contents are nearest. Empty if none is near."""
    relative_change: float
    """`norm(output - nearest_input) / norm(nearest_input)`."""


@dataclass(frozen=True)
class ConversionRequest:
    sources: Sources
    precision: Precision
    """The passes to run, with their options."""
    defines: Mapping[str, int | float | str] = field(default_factory=dict)
    calls: tuple[KernelCall, ...] = ()
    """The distinct launches. If empty, every kernel is converted and its inputs are unknown."""
    capabilities: DeviceCapabilities = field(default_factory=DeviceCapabilities)
    observed: bytes | None = None
    """The profile buffer written by the instrumented program; None if ranges were not profiled."""
    entries: tuple[str, ...] = ()
    """The kernels to convert if `calls` is empty. Only templates must be named."""
    all_branches: bool = False
    """Whether to convert inactive `#if` branches too, because the sources will be written to disk."""

    def with_options(self, **options: Hashable) -> "ConversionRequest":
        """Return a copy whose passes have `options`, as `Precision.with_options` does."""
        return replace(self, precision=self.precision.with_options(**options))


@dataclass(frozen=True)
class TypeDecision:
    """One line of the plan: the type assigned to a value, and the reason."""

    name: str
    """The qualified name, in the syntax of `keep`: `function.variable`."""
    location: str
    before: str
    after: str
    reason: str
    narrowed: bool = False
    choice: str = ""
    """The name under which `keep` can widen it or `narrow` can narrow it, if either can.

    Values that must have one type share it.
    """
    cause: str = ""
    """If this decision follows from another, that one's `reason`."""


@dataclass(frozen=True)
class Conversion:
    sources: Sources
    """The converted files, including host code and comments."""
    text: str
    """The device code as one translation unit for a compiler, without the defines."""
    signatures: Mapping[str, Signature]
    """By the entry's name in the request; `Signature.entry` is its name in `text`."""
    plan: tuple[TypeDecision, ...] = ()
    notes: tuple[str, ...] = ()
    """Messages for the user: assumed ranges, emulation, the new launch."""
    emulated: bool = False
    """The 16-bit arithmetic is exactly rounded emulation, so its speed is not the hardware's."""
    pack: int = 1
    floats: frozenset[str] = frozenset()
    """The NumPy names of the floating types of the original kernels' variables."""
    narrowed_fraction: float | None = None
    """The fraction of floating operations, loads and stores that were narrowed."""
    prelude_line_counts: Mapping[str, int] = field(default_factory=dict)
    """By file, the generated lines that this pass put at its start in `sources`, though not in `text`."""
    inlined_line_counts: Mapping[str, int] = field(default_factory=dict)
    """By file, the generated lines that an earlier pass put at its start, which `text` has there too."""

    def map_launch(self, entry: str, launch: Launch) -> tuple[Launch, tuple[int, ...]]:
        """Return the launch equivalent to the original `launch`, and the `int` arguments to append."""
        return launch, ()


@dataclass(frozen=True)
class InstrumentedProgram:
    """The original program, instrumented to record the ranges of its values.

    Each kernel takes one more buffer than its signature lists: last, zeroed, and shared by all steps.
    """

    conversion: Conversion
    record_bytes: int
