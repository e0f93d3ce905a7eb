"""The record that describes a builtin function or variable."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Literal, NamedTuple


class Effect(Flag):
    """What a call does, or depends on, besides its argument values."""

    NONE = 0
    BARRIER = auto()
    """Synchronises the whole work-group."""
    FENCE = auto()
    COLLECTIVE = auto()
    """Communicates with other work-items, or depends on how they are grouped."""
    ATOMIC = auto()
    READS = auto()
    """Reads through a pointer argument. With neither this nor `WRITES`, passes assume both."""
    WRITES = auto()
    IMPURE = auto()
    """Has a side effect, or a result that depends on state that no pointer argument refers to."""
    WORK_ITEM_ID = auto()


class Trait(Flag):
    """A property of a builtin's result or cost."""

    NONE = 0
    BIT_CAST = auto()
    """Depends on the representation of its operand, not on the value."""
    TO_INTEGER = auto()
    """Rounds a floating value to an integer that is wide enough for an index."""
    DIRECTED_ROUNDING = auto()
    """Differs from the exact result by up to one ulp, in a direction that matters."""
    ROUNDS_INTEGER = auto()
    """Discards the low bits of an exact integer result."""
    SATURATES = auto()
    PREDICATE_OR_COUNT = auto()
    """Returns a truth value, a mask or a count, which does not preserve the operands' magnitude."""
    TEXTURE = auto()
    PAIR = auto()
    """Operates on `__half2` or `__nv_bfloat162`. Its `float_role` applies only where pairs are widened."""
    FAST = auto()
    """Has no slow path for unusual floating operands."""
    OPENCL_2 = auto()
    """Requires `-cl-std=CL2.0`."""


type FloatRole = Literal["", "math", "move", "make", "cast", "load", "store", "copy", "atomic"]
type LaunchQuery = Literal[
    "", "global_id", "local_id", "group_id", "global_size", "local_size", "num_groups"
]  # fmt: skip
type OperationName = Literal[
    "", "min", "max", "clamp", "abs", "abs_diff", "select", "mul24", "mad24", "mad_sat",
    "make", "convert", "reinterpret", "load", "hinted_load", "vector_load", "vector_store",
    "atomic_add", "exchange", "compare_exchange", "global_offset", "warp_shuffle", "warp_barrier",
    "this_thread_block", "group_sync", "print",
]  # fmt: skip


class Builtin(NamedTuple):
    """Everything that the parser and the passes know of a builtin. Each default means "unknown"."""

    spellings: str
    """Names or regular expressions, separated by whitespace. A name overrides every expression."""
    signature: str | Callable[[str], str] = ""
    """C function types separated by `;`, or a function from the spelling to those.

    Empty if clang or a type declaration provides the builtin, or if the parser does not support it.
    """
    types: tuple[str, ...] = ()
    """The types to substitute for `T` in `signature`, one overload each."""
    effects: Effect = Effect.NONE
    traits: Trait = Trait.NONE
    operation: OperationName = ""
    """The language-independent name, for the builtins whose semantics a pass implements."""
    launch_query: LaunchQuery = ""
    """The launch index or size that it returns, for the dimension in its argument or member."""
    result_range: tuple[int, int] | None = None
    """The inclusive bounds of an integer result, whatever the arguments."""
    data_arguments: tuple[int, ...] | None = None
    """The indices of the arguments that are not a condition, mask or lane index. None: all."""
    float_role: FloatRole = ""
    """How the float pass retypes a call. Without a role, the call keeps its types.

    math: works in any floating type. move: selects or forwards an operand. make, cast: its name contains a
    type. load, store, copy, atomic: takes its type from the memory that it accesses.
    """
    family: str = ""
    """The name shared by the fast and typed forms of a function. `{}` is the spelling's first regex group."""
    float_operands: tuple[int, ...] | None = None
    """The indices of the floating operands, even if passed as integers. None: every numeric data argument."""

    @property
    def is_read_only(self) -> bool:
        """Whether it is known not to write through its pointer arguments."""
        return Effect.READS in self.effects and Effect.WRITES not in self.effects


UNKNOWN_BUILTIN = Builtin("")
"""The record of every name that is not registered, and of every node that is not a builtin."""
