"""A kernel and a variant with every expression evaluated, as picklable data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from kernelsweep.core.device import Device
from kernelsweep.core.flags import Flags
from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import Precision
from kernelsweep.core.sources import Sources

Number = int | float


@dataclass(frozen=True)
class Contents:
    kind: Literal["uniform", "normal", "integers", "constant", "values", "expr", "file", "fields"]
    value: Any
    """
    uniform, normal, integers: two numbers. constant, values: a flat tuple of numbers.
    expr: the text, and the numbers that it names. fields: contents by member name.
    file: the path relative to the kernel's directory, and its SHA-256.
    """


@dataclass(frozen=True)
class Argument:
    """One entry of `args`. Steps that name the same argument share it."""

    name: str
    kind: Literal["value", "buffer", "local"]
    key: str
    """Equal for two arguments exactly when their data is equal, so that it is generated once."""
    shape: tuple[int, ...] = ()
    """In elements of the parameter's type: () for a value, (count,) for local memory."""
    contents: Contents | None = None
    """None for a write-only output and for local memory."""
    output: bool = False
    location: str = field(default="", compare=False)
    """`file:line: key`, for messages."""
    scratch: bool = False
    """The kernel may write this buffer, and its contents are not checked."""


@dataclass(frozen=True)
class Step:
    """One launch. Repeats are unrolled into separate steps."""

    entry: str | None
    """None where the source has only one kernel."""
    launch: Launch
    """Its `shared_bytes` is 0: that depends on the precision, and follows from `shared`."""
    shared: int = 0
    """Elements of the kernel's `extern __shared__` array."""
    args: Mapping[str, str | Number] = field(default_factory=dict)
    """Parameters that take a number, or an argument of another name, in this step."""
    indices: Mapping[str, int] = field(default_factory=dict)
    """The enclosing loops' indices, which parameters of the same names take."""
    location: str = field(default="", compare=False)


@dataclass(frozen=True)
class ReferenceDependencies:
    """What an entry of `Case.reference` depends on."""

    names: Mapping[str, str]
    """The arguments, params and defines that it uses, keyed by its spelling of them."""
    key: str
    """A hash of its text and files."""
    files: tuple[str, ...] = ()
    location: str = field(default="", compare=False)


@dataclass(frozen=True)
class Case:
    """A kernel in one language at one point of its own axes."""

    key: str
    """A hash of every field that can affect a result row, including data files and Python references."""
    kernel: str
    directory: Path
    sources: Sources
    params: Mapping[str, Number]
    defines: Mapping[str, Number | str]
    args: Mapping[str, Argument]
    steps: tuple[Step, ...]
    reference: Mapping[str, str]
    """By output: an expression or `file.py:function`. The kernel itself is the reference for the others."""
    tolerance: Mapping[str, float]
    """By precision name."""
    keep: tuple[str, ...] = ()
    flops: float | None = None
    bytes: float | None = None
    seed: int = 0
    reference_dependencies: Mapping[str, ReferenceDependencies] = field(default_factory=dict)
    data_files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each `.npy` input and Python reference file, by its path relative to `directory`."""
    derived_names: frozenset[str] = frozenset()
    """The params and defines that are computed from others."""
    referenced_names: frozenset[str] = frozenset()
    """Every name that an expression uses. An argument among them is valid even if no launch takes it."""
    verify: str | None = None
    """`file.py:function` that computes the error in place of the built-in comparison."""
    verify_dependencies: ReferenceDependencies | None = None
    options: tuple[str, ...] = ()
    """The kernel's own compiler options for its language."""


@dataclass(frozen=True)
class Settings:
    """The measurement settings of a study."""

    timeout: float = 60.0
    cache: Literal["hot", "cold"] = "hot"
    save_outputs: bool = False


@dataclass(frozen=True)
class Variant:
    case: Case
    precision: Precision
    """Holds the pass specifications, whose options tuning varies. `Case.keep` is added to their `keep`."""
    flags: Flags
    device: Device
    settings: Settings

    @property
    def compiler_flags(self) -> Flags:
        """`flags`, preceded by the case's own options."""
        options = self.case.options
        return replace(self.flags, opencl=options + self.flags.opencl, cuda=options + self.flags.cuda)
