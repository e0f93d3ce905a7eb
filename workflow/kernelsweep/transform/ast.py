"""The typed AST of a program's device code, common to OpenCL C and CUDA.

Offsets index `TranslationUnit.text`, in which macros are expanded, so every node has a distinct extent.
Translation units are cached and shared, and must not be mutated. Nodes and declarations hash by identity.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from kernelsweep.core.dtypes import FLOAT_TYPES, get_dtype
from kernelsweep.core.flags import Language
from kernelsweep.core.sources import Sources
from kernelsweep.transform.builtins.record import UNKNOWN_BUILTIN, Builtin
from kernelsweep.transform.frontend.preprocessor import PreprocessedSource

AddressSpace = Literal["private", "global", "local", "constant"]
LOOPS = ("for", "while", "do")


@dataclass(frozen=True)
class Type:
    """A type with its typedefs resolved. The AST and the IR share it."""

    kind: Literal["number", "pointer", "reference", "array", "record", "void", "other"]
    scalar: str = ""
    """NumPy's name for a number, or for each lane of a vector. CUDA's float4 and __half2 are vectors too."""
    lanes: int = 1
    target: "Type | None" = None
    """The pointee of a pointer or reference, or the element type of an array."""
    count: int = 0
    """The length of an array; 0 if it is unspecified."""
    record: "Record | None" = None
    size: int = 0
    align: int = field(default=1, compare=False)
    const: bool = False
    volatile: bool = False
    space: AddressSpace = "private"
    """The OpenCL address space. For CUDA, see `Variable.space`."""
    distinct_name: str = ""
    """The C++ name, if another type has the same representation: `long`, `ks_half2`."""
    floating: bool = field(init=False)
    """Whether this is a floating-point scalar or vector."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "floating", self.scalar in FLOAT_TYPES)

    @property
    def integer(self) -> bool:
        return self.kind == "number" and not self.floating

    @property
    def base(self) -> "Type":
        """The innermost type, with all pointers, references and arrays removed."""
        return self.target.base if self.target else self

    @cached_property
    def scalar_kind(self) -> Literal["bool", "int", "float", "pointer"] | None:
        """The class of one of C's scalar types; None for a vector, array, record, opaque type or void."""
        if self.kind != "number" or self.lanes > 1:
            return "pointer" if self.kind == "pointer" else None
        return "float" if self.floating else "bool" if self.scalar == "bool" else "int"

    @property
    def signed(self) -> bool:
        """False only for `bool` and the unsigned integers and their vectors."""
        return not self.scalar.startswith(("uint", "bool"))

    @property
    def element_type(self) -> "Type":
        """The innermost element type of an array; the type itself otherwise."""
        return self.target.element_type if self.kind == "array" and self.target else self

    @cached_property
    def unqualified(self) -> "Type":
        """The type of a private, writable copy."""
        target = self.target.unqualified if self.kind == "array" and self.target else self.target
        return replace(self, target=target, space="private", const=False, volatile=False)


VOID = Type("void")


def make_scalar_type(name: str) -> Type:
    """Return the unqualified type for the row `name` of the dtype table."""
    size = get_dtype(name).size
    return Type("number", name, size=size, align=size)


@dataclass(eq=False)
class Record:
    name: str
    union: bool
    start: int
    """Negative for a type that the language provides."""
    templated: bool = False
    fields: list["Variable"] = field(default_factory=list, repr=False)
    """The fields that it declares, without inherited ones."""
    base_class: Type | None = field(default=None, repr=False)
    """The base class that has fields, at offset 0. Its kind is `other` if that layout cannot be assumed."""

    @property
    def all_fields(self) -> list["Variable"]:
        """The inherited fields, then the declared ones."""
        parent = self.base_class.record if self.base_class else None
        return [*parent.all_fields, *self.fields] if parent else self.fields


@dataclass(eq=False)
class Variable:
    name: str
    kind: Literal["local", "parameter", "global", "field", "result", "typedef"]
    type: Type
    start: int
    """The offset of the declaration. `float a, b;` gives two variables with the same `start`."""
    name_offset: int
    """The offset of the name."""
    end: int
    owner: "Function | Record | None" = field(default=None, repr=False)
    space: AddressSpace = "private"
    """The address space of the variable itself: `__shared__` is local, `__device__` is global."""
    storage: Literal["", "extern", "static"] = ""
    init: "Node | None" = field(default=None, repr=False)
    offset: int = 0
    """The byte offset of a field; -1 for a bit-field."""
    spelling: str = ""
    """The type as spelled in the source."""

    @property
    def path(self) -> str:
        """The qualified name, in the syntax of `keep`: `function.variable`."""
        return f"{self.owner.name}.{self.name}" if self.owner else self.name


@dataclass(eq=False, slots=True)
class Node:
    """A statement or an expression.

    | kind | op | children |
    | literal | | none; `value` |
    | name | the name | none; `variable`, or None for a built-in; `value` if it is a constant number |
    | unary | - + ! ~ * & ++ -- post++ post-- | operand |
    | binary, assign | the operator: + < && , = += | left, right |
    | ternary | | condition, then, else |
    | call | the name | arguments; `function`, or None for a built-in; a method's object comes first |
    | index | | base, index |
    | member | the name | object or pointer; `variable` is the field, or None for a vector's lanes |
    | cast, convert | | operand. A convert is implicit, changes a number's type and has no text of its own |
    | paren, vector, list | | what is in `(x)`, `(float4)(a, b)` or `{a, b}` |
    | sizeof | | the operand, if it is an expression, or else a nameless typedef as `variable`; `value` |
    | declare | | `variable` nodes, each with `variable` and its initialiser as the only child |
    | for | | init, condition, step, body; a missing one is `empty` |
    | if, while, do, switch, case, default, label, block, return | | in the order of the text |
    | break, continue, goto, empty, string, this, asm, lambda, other | | |

    An expression statement has no wrapper node. Only `declare` and `empty` extents include the semicolon.
    """

    kind: str
    type: Type
    start: int
    end: int
    children: Sequence["Node"] = ()
    op: str = ""
    value: int | float | None = None
    variable: Variable | None = None
    function: "Function | None" = None
    builtin: Builtin = field(default=UNKNOWN_BUILTIN, repr=False)
    """The registry's record, for a call or a name that the language provides."""

    def walk(self) -> Iterator["Node"]:
        """Yield this node and its descendants in pre-order."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)

    @property
    def unconverted(self) -> "Node":
        """The expression with implicit conversions removed. It has the same extent."""
        return self.children[0].unconverted if self.kind == "convert" else self

    @property
    def unwrapped(self) -> "Node":
        """The expression with parentheses and implicit conversions removed."""
        node = self
        while node.kind in ("paren", "convert"):
            node = node.children[0]
        return node


@dataclass(eq=False)
class Function:
    """A function definition. Template instantiations are separate functions with the same extent."""

    name: str
    entry: str
    """The name qualified with namespaces and template arguments."""
    kernel: bool
    start: int
    name_offset: int
    end: int
    read_body: Callable[["Function"], Node] = field(repr=False)
    result: Variable = field(init=False, repr=False)
    parameters: list[Variable] = field(default_factory=list, repr=False)
    prototypes: list["Function"] = field(default_factory=list, repr=False)
    template_arguments: tuple[str, ...] | None = None
    """None unless it is instantiated from a template."""
    record: Record | None = None
    """The class of a method."""
    takes_object: bool = False
    """Whether calls pass the receiver object as their first child."""
    declared_only: bool = False
    """Whether this is one of another function's `prototypes`."""

    @cached_property
    def body(self) -> Node:
        return self.read_body(self)

    @cached_property
    def locals(self) -> tuple[Variable, ...]:
        return tuple(node.variable for node in self.references if node.variable)

    @cached_property
    def references(self) -> list[Node]:
        """The nodes that declare a variable, or call or name a user-defined function."""
        return [node for node in self.body.walk() if node.function or node.kind == "variable"]

    @cached_property
    def callees(self) -> tuple["Function", ...]:
        return tuple(dict.fromkeys(node.function for node in self.references if node.function))


@dataclass(eq=False)
class TranslationUnit:
    sources: Sources
    expanded: PreprocessedSource
    code: str
    """`text` with comments, directives, inactive branches and host code replaced by spaces."""
    kernels: dict[str, Function]
    """Keyed by each requested entry name, and by `Function.entry`."""
    functions: list[Function]
    """All definitions except template instantiations, which are reached through `kernels` and calls."""
    variables: list[Variable]
    """The file-scope variables and typedefs."""
    records: list[Record]
    errors: Sequence[tuple[int, str]]
    defines: Mapping[str, int | float | str]
    """The user's defines and the language's predefined macros."""
    host_spans: Sequence[tuple[int, int]]
    """The extents of the host code."""
    full_unit: "TranslationUnit | None" = None
    """If other kernels were excluded because of errors: the unit that includes them and those errors."""

    @property
    def language(self) -> Language:
        return self.sources.language

    @property
    def text(self) -> str:
        return self.expanded.text

    def format_location(self, offset: int) -> str:
        """Return `file:line` for an offset in `text`."""
        return self.expanded.format_location(offset)

    def get_source_text(self, node: Node) -> str:
        """Return the source text of `node`. Macro invocations that it fully contains stay unexpanded."""
        return self.expanded.get_source_text(node.start, node.end)
