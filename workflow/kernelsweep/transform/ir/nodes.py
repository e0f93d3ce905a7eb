"""The nodes of the intermediate representation (IR), with their constructors and traversals.

In the IR, helpers are inlined, side effects are separate statements, and `return`, `break` and `continue` are
replaced by flags. The only control flow is `If` and `WhileLoop`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from kernelsweep.transform import ast
from kernelsweep.transform.ast import VOID, Type, make_scalar_type
from kernelsweep.transform.builtins.record import UNKNOWN_BUILTIN, Builtin

INT, BOOL, FLOAT = map(make_scalar_type, ("int32", "bool", "float32"))
SIZE_T = make_scalar_type("uint64")
"""OpenCL's `size_t`, as the parser resolves it."""
WORK_ITEM_IDS = (
    "global_id", "global_index", "global_offset", "global_size", "group_id", "num_groups",
    "local_id", "local_size", "lane",
)  # fmt: skip
"""OpenCL's names, with `global_index` for `global_id - global_offset` and `lane` for the index in a warp."""


@dataclass(frozen=True)
class SourceLocation:
    """An offset in the text of a translation unit. It prints as `file:line`."""

    unit: ast.TranslationUnit = field(repr=False)
    offset: int

    def __str__(self) -> str:
        return self.unit.format_location(self.offset)


@dataclass(eq=False)
class IRVariable:
    name: str
    type: Type
    kind: Literal["private", "parameter", "memory"] = "private"
    """A `parameter` is never assigned. `memory` is shared between work-items: local, constant or global."""


@dataclass(frozen=True)
class Expr:
    """An immutable expression, compared by value.

    | op | args | text |
    | const | | its source, which is the same for all work-items of a row; `number` if an integer |
    | var | | |
    | id | | a work-item function of dimension 0: one of `WORK_ITEM_IDS` |
    | unary, binary | operands | the operator |
    | select | condition, then, else | |
    | cast | operand | `explicit`, or empty if the language converts implicitly |
    | index | pointer, array or vector; index | |
    | member | object | the name; `number` is the byte offset, if known |
    | address | lvalue | `&`, or empty for array decay or reference binding |
    | call | arguments | the name of a pure function |
    | form | arguments | a pure operation's template: `{}` for each argument, `{type}` for the type |
    | effect | arguments | the template of an operation that must run once per work-item |
    | shuffle | value, source lane | `uniform` if the lane operand is uniform; `number` is the mask |

    An `effect` or `shuffle` is never an operand: it is the whole value of a `Declare` or `Evaluate`.
    """

    op: Literal[
        "const", "var", "id", "unary", "binary", "select", "cast", "index", "member", "address", "call",
        "form", "effect", "shuffle",
    ]  # fmt: skip
    type: Type
    args: tuple["Expr", ...] = ()
    text: str = ""
    variable: IRVariable | None = None
    number: int | None = None
    builtin: Builtin = field(default=UNKNOWN_BUILTIN, repr=False, compare=False)
    """For a `call` or an `effect`, the record of the builtin that it calls, if any."""
    location: SourceLocation | None = field(default=None, compare=False)
    """For an `effect`, the call that it was lowered from. Other nodes have their statement's location."""

    @property
    def constant(self) -> int | None:
        return self.number if self.op == "const" else None

    def walk(self) -> Iterator["Expr"]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += node.args

    def replace_args(self, args: Iterable["Expr"]) -> "Expr":
        return Expr(
            self.op,
            self.type,
            tuple(args),
            self.text,
            self.variable,
            self.number,
            self.builtin,
            self.location,
        )

    def rewrite_nodes(self, rule: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """Return a copy with each outermost subexpression replaced for which `rule` returns a node."""
        return rule(self) or (
            self.replace_args(arg.rewrite_nodes(rule) for arg in self.args) if self.args else self
        )

    @property
    def variables(self) -> set[IRVariable]:
        return {node.variable for node in self.walk() if node.variable}

    @property
    def base_object(self) -> "Expr":
        """The object that contains this element or member; the node itself if it dereferences a pointer."""
        is_subobject = self.op == "member" or (self.op == "index" and self.args[0].type.kind != "pointer")
        return self.args[0].base_object if is_subobject else self

    @property
    def in_memory(self) -> bool:
        base = self.base_object
        return base.op == "index" or (base.variable is not None and base.variable.kind == "memory")

    @property
    def private_variable(self) -> IRVariable | None:
        """The private variable or parameter that contains this lvalue; None for an lvalue in memory."""
        return None if self.in_memory else self.base_object.variable

    @property
    def may_have_side_effects(self) -> bool:
        """Whether speculative evaluation could fault or have an observable effect."""
        return any(
            node.op in ("effect", "shuffle")
            or (node.op == "index" and (node.args[1].constant is None or node.in_memory))
            or (
                node.op == "binary"
                and node.text in "/%"
                and not (node.type.scalar_kind == "float" or node.args[1].constant)
            )
            for node in self.walk()
        )


def make_read(variable: IRVariable) -> Expr:
    return Expr("var", variable.type, variable=variable)


def make_integer(number: int, type: Type = INT) -> Expr:
    if type.scalar_kind == "bool":
        return Expr("const", type, text="true" if number else "false", number=int(bool(number)))
    suffix = ("" if type.signed or type.size < 4 else "u") + ("L" if type.size > 4 else "")
    return Expr("const", type.unqualified, text=f"{number}{suffix}", number=number)


def make_binary(operator: str, left: Expr, right: Expr, type: Type | None = None) -> Expr:
    return Expr("binary", type or left.type.unqualified, (left, right), operator)


def make_element(array: Expr, index: Expr) -> Expr:
    return Expr("index", array.type.target or VOID, (array, index))


def make_address(lvalue: Expr, operator: str = "&") -> Expr:
    """Return the address of `lvalue`. An empty `operator` denotes array decay or reference binding."""
    decays = lvalue.type.kind == "array" and not operator
    return Expr(
        "address",
        Type("pointer", size=8, target=lvalue.type.target if decays else lvalue.type),
        (lvalue,),
        operator,
    )


def make_dereference(pointer: Expr) -> Expr:
    """Return `*pointer`, folding `*&x` to `x` and `*(p + i)` to `p[i]`."""
    if pointer.op == "address" and pointer.text:
        return pointer.args[0]
    if pointer.op == "binary" and pointer.text == "+":
        return make_subscript(*pointer.args)
    return make_subscript(pointer, make_integer(0))


def make_subscript(base: Expr, index: Expr) -> Expr:
    """Return `base[index]`, undoing any array decay of `base`."""
    return make_element(base.args[0] if base.op == "address" and not base.text else base, index)


def make_negation(condition: Expr) -> Expr:
    if condition.op == "unary" and condition.text == "!":
        return condition.args[0]
    return Expr("unary", BOOL, (condition,), "!")


def make_cast(value: Expr, type: Type) -> Expr:
    """Return `value` explicitly cast to `type`, unless it has that type. Implicit casts have no `text`."""
    return (
        value
        if value.type.unqualified == type.unqualified
        else Expr("cast", type.unqualified, (value,), "explicit")
    )


@dataclass(eq=False)
class Statement:
    """The base of the statements, which are mutable and compared by identity."""

    location: SourceLocation = field(kw_only=True)
    """The source statement that this was lowered from; for an inlined one, in the helper."""


@dataclass(eq=False)
class Declare(Statement):
    variable: IRVariable
    value: Expr | None = None
    zeroed: bool = False


@dataclass(eq=False)
class Assign(Statement):
    target: Expr
    value: Expr


@dataclass(eq=False)
class Evaluate(Statement):
    """Evaluates an `effect` expression and discards its result."""

    value: Expr


@dataclass(eq=False)
class Verbatim(Statement):
    """A barrier, fence or comment, emitted unchanged."""

    text: str
    is_barrier: bool = False


@dataclass(eq=False)
class WarpBarrier(Statement):
    """CUDA's `__syncwarp`."""

    member_mask: int


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then_block: "Block"
    else_block: "Block" = field(default_factory=list)


@dataclass(eq=False)
class WhileLoop(Statement):
    """`while (condition) { body; if (break_flag) break; step; }`"""

    condition: Expr
    body: "Block"
    step: "Block" = field(default_factory=list)
    break_flag: IRVariable | None = None
    pragma: str = ""
    counter: IRVariable | None = None
    """Declared by the statement before the loop, and not used after it."""
    unroll_key: object = None
    """The source loop, if its trip count is a small constant so that it can be fully unrolled."""


@dataclass(eq=False)
class Jump(Statement):
    """Exits the innermost loop body, switch or function. Exists only during lowering."""


Block = list[Statement]


def walk_statements(block: Block) -> Iterator[Statement]:
    """Yield every statement of `block` in pre-order, including nested ones."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from walk_statements(statement.then_block + statement.else_block)
        elif isinstance(statement, WhileLoop):
            yield from walk_statements(statement.body + statement.step)


def get_operands(statement: Statement) -> tuple[Expr, ...]:
    """Return the top-level expressions of `statement`, excluding those of nested statements."""
    match statement:
        case Assign(target, value):
            return target, value
        case Declare(_, Expr() as value) | Evaluate(value) | If(value) | WhileLoop(value):
            return (value,)
    return ()


def walk_expressions(block: Block) -> Iterator[Expr]:
    """Yield every subexpression of every statement of `block`."""
    return (
        subexpression
        for statement in walk_statements(block)
        for operand in get_operands(statement)
        for subexpression in operand.walk()
    )


def find_assigned_variables(block: Block) -> set[IRVariable]:
    return {
        statement.target.private_variable
        for statement in walk_statements(block)
        if isinstance(statement, Assign) and statement.target.private_variable
    }


def find_declared_variables(block: Block) -> set[IRVariable]:
    return {statement.variable for statement in walk_statements(block) if isinstance(statement, Declare)}


def find_defined_variables(block: Block) -> set[IRVariable]:
    return find_assigned_variables(block) | find_declared_variables(block)


def find_escaped_variables(block: Block) -> set[IRVariable]:
    """Return the variables whose address is taken, which any store through a pointer may modify."""
    return {
        node.args[0].private_variable
        for node in walk_expressions(block)
        if node.op == "address" and node.args[0].private_variable
    }


def is_barrier(statement: Statement) -> bool:
    return isinstance(statement, WarpBarrier) or (isinstance(statement, Verbatim) and statement.is_barrier)


def has_synchronization(block: Block) -> bool:
    """Return whether `block` contains a barrier or a shuffle."""
    return any(
        is_barrier(statement)
        or (
            isinstance(statement, Declare) and statement.value is not None and statement.value.op == "shuffle"
        )
        for statement in walk_statements(block)
    )


def rewrite_expressions(block: Block, rule: Callable[[Expr], Expr | None]) -> None:
    """Apply `rule` to every expression of `block`, in place."""
    for statement in walk_statements(block):
        if isinstance(statement, If | WhileLoop):
            statement.condition = statement.condition.rewrite_nodes(rule)
        elif isinstance(statement, Declare | Assign | Evaluate) and statement.value:
            statement.value = statement.value.rewrite_nodes(rule)
        if isinstance(statement, Assign):
            statement.target = statement.target.rewrite_nodes(rule)


class NameAllocator:
    """Allocates names that shadow no other, so that code can be moved between scopes."""

    def __init__(self, used_names: Iterable[str]) -> None:
        self.used_names = set(used_names)
        self._suffix_counts: Counter[str] = Counter()

    def allocate_name(self, name_hint: str) -> str:
        name = name_hint
        while name in self.used_names:
            self._suffix_counts[name_hint] += 1
            name = f"{name_hint}_{self._suffix_counts[name_hint] + 1}"
        self.used_names.add(name)
        return name

    def create_variable(self, name_hint: str, type: Type) -> IRVariable:
        return IRVariable(self.allocate_name(name_hint), type.unqualified)


@dataclass
class IRKernel:
    """A lowered kernel. Passes rewrite `body` in place."""

    location: SourceLocation
    """The start of the kernel's body."""
    declaration_head: str
    """The source before the body, with the kernel's attributes."""
    body: Block
    parameters: list[IRVariable]
    memory_variables: dict[IRVariable, ast.Variable]
    """The variables in memory that the kernel references, with their declarations."""
    initializers: dict[IRVariable, Expr]
    """The initial values of those `memory_variables` that the kernel declares with one."""
    macros: dict[str, str]
    """The integer macros whose values lowering may have folded."""
    names: NameAllocator
    record_names: dict[ast.Record, str]
    """The spelling of each record type that the kernel uses, valid anywhere in its body."""
    typedefs: list[str]
    """The definitions of the function-local record types, to be emitted before the body."""
