"""A flow-insensitive taint analysis of what kernels store in the host's buffers.

Each operation that rounds to an integer is a taint source. A field holds a rounded quantity if it receives
a source that the program never uses as an index.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from kernelsweep.transform.analysis.induction import find_loop_indices
from kernelsweep.transform.ast import Function, Node, Type, Variable
from kernelsweep.transform.builtins.record import Effect, Trait

_CONTEXT_DEPTH = 3
"""A function is analysed once for each distinct chain of this many call sites."""
_MAX_PATH_LENGTH = 8
_MAX_FILTER_WEIGHT = 4
"""In `a * k + b`, a constant `k` up to this is an interpolation weight and not a row stride."""

_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=", "&&", "||")

type Path = tuple[str, ...]
type Context = tuple[Function | Node, ...]


class _Tag(Enum):
    LOADED = auto()
    """Derived from the contents of a buffer."""
    FRACTIONAL = auto()
    """A floating value that may have a fraction, unlike an index held in a float."""
    COMPUTED = auto()
    """A floating value that is neither a literal nor a converted integer."""
    STORED = auto()
    """Marks a field of a host argument that a kernel stores to."""
    COUNTER = auto()
    """Derived from a work-item id or a loop index."""
    STRIDED = auto()
    """Multiplied by a uniform value."""


class _Rounding(NamedTuple):
    context: Context
    node: Node
    from_float: bool


class _Location(NamedTuple):
    """A struct member of a variable or of a host argument. All elements of an array are one location."""

    root: object
    """The argument's name, a file-scope variable, or `(context, local)`."""
    path: Path = ()


type Origin = _Tag | _Rounding | _Location
type Value = set[tuple[Path, Origin]]
"""The origins of each struct member. A `_Location` is the target of a pointer."""


def _make_value(*origins: Origin) -> Value:
    return {((), origin) for origin in origins}


def _select_origins[T](value: Value, kind: type[T]) -> list[T]:
    return [origin for _, origin in value if isinstance(origin, kind)]


def _has_tag(value: Value, tag: _Tag) -> bool:
    return ((), tag) in value


def _select_member(value: Value, path: Path) -> Value:
    """An origin of the whole struct is an origin of each member."""
    return {
        (member_path[len(path) :], origin)
        for member_path, origin in value
        if member_path[: len(path)] == path[: len(member_path)]
    }


def _get_member_path(field: Variable | None) -> Path:
    """The lanes of a vector and the members of a union share one location."""
    return (field.name,) if field and field.name and not getattr(field.owner, "union", False) else ()


def compares_floats(node: Node) -> bool:
    """Return whether rounding can change the truth value of `node`."""
    is_test = node.op in _COMPARISONS or Trait.PREDICATE_OR_COUNT in node.builtin.traits
    return is_test and any(child.type.floating for child in node.children)


def _iterate_terms(node: Node) -> Iterator[Node]:
    if node.unwrapped.kind == "binary" and node.unwrapped.op == "+":
        for child in node.unwrapped.children:
            yield from _iterate_terms(child)
    else:
        yield node


class TaintAnalysis:
    def __init__(self) -> None:
        self.memory: dict[object, Value] = defaultdict(set)
        self.indices: set[_Rounding] = set()
        self.loop_indices: set[Variable] = set()
        self.visited: set[tuple[Context, Function]] = set()
        self.arguments: dict[str, str] = {}
        self.context: Context = ()

    def solve(self, launches: Iterable[tuple[Function, dict[str, str]]]) -> None:
        """Iterate to the fixed point; `indices` is that of the last pass."""
        previous_size = -1
        while previous_size != (size := sum(map(len, self.memory.values()))):
            previous_size, self.indices = size, set()
            for kernel, self.arguments in launches:
                self.context, self.visited = (kernel,), set()
                for parameter in kernel.parameters:
                    value = set() if parameter.type.integer else _make_value(_Tag.COMPUTED)
                    if parameter.type.floating:
                        value |= _make_value(_Tag.FRACTIONAL)
                    if parameter.type.target:
                        value = _make_value(_Location(self.arguments.get(parameter.name, parameter)))
                    self.store([self.locate_variable(parameter)], value)
                self.evaluate(kernel.body)

    def _load_field(self, argument: str, field_name: str) -> Value:
        path = tuple(re.findall(r"[A-Za-z_]\w*", field_name))
        return _select_member(self.memory[argument], path)

    def holds_quantity(self, argument: str, field_name: str) -> bool:
        return not self.indices.issuperset(_select_origins(self._load_field(argument, field_name), _Rounding))

    def holds_only_labels(self, argument: str, field_name: str) -> bool:
        """Return whether the field is stored to, and only with literals, truth values, indices or counts."""
        tags = set(_select_origins(self._load_field(argument, field_name), _Tag))
        is_data = bool(tags & {_Tag.LOADED, _Tag.COMPUTED}) or self.holds_quantity(argument, field_name)
        return _Tag.STORED in tags and not is_data

    def load(self, locations: Iterable[_Location]) -> Value:
        value: Value = set()
        for root, path in locations:
            value |= _select_member(self.memory[root], path)
            if isinstance(root, str):
                value |= _make_value(_Tag.LOADED)
        return value

    def store(self, locations: Iterable[_Location], value: Value) -> None:
        for root, path in locations:
            self.memory[root] |= {
                ((*path, *member_path)[:_MAX_PATH_LENGTH], origin) for member_path, origin in value
            }
            if isinstance(root, str):
                self.memory[root].add((path, _Tag.STORED))

    def mark_index(self, value: Value) -> None:
        self.indices.update(_select_origins(value, _Rounding))

    def locate_variable(self, variable: Variable) -> _Location:
        if variable.kind == "global":
            return _Location(self.arguments.get(variable.name, variable))
        return _Location((self.context, variable))

    def dereference(self, pointer: Node) -> list[_Location]:
        return _select_origins(self.evaluate(pointer), _Location)

    def locate(self, node: Node) -> list[_Location]:
        """Return the locations that an lvalue may name. An rvalue is stored in a temporary."""
        children, variable = node.children, node.variable
        if node.kind == "paren":
            return self.locate(children[0])
        if node.kind == "name" and variable:
            locations = [self.locate_variable(variable)]
            return (
                _select_origins(self.load(locations), _Location)
                if variable.type.kind == "reference"
                else locations
            )
        if node.kind == "unary" and node.op == "*":
            return self.dereference(children[0])
        if node.kind in ("index", "member"):
            for subscript in children[1:]:
                self.mark_index(self.evaluate(subscript))
            objects = self.locate_object(children[0] if children else None)
            member = _get_member_path(variable)
            return [_Location(root, (*path, *member)[:_MAX_PATH_LENGTH]) for root, path in objects]
        if node.kind == "call" and node.function and node.function.result.type.kind == "reference":
            return _select_origins(self.call_function(node, node.function), _Location)
        temporary = [_Location((self.context, node))]
        self.store(temporary, self.evaluate(node))
        return temporary

    def locate_object(self, node: Node | None) -> list[_Location]:
        """Resolve the left side of `.`, `->` or `[]`; None is an implicit `this`."""
        if node is None or node.kind == "this":
            return _select_origins(self.memory[self.context, "this"], _Location)
        return self.dereference(node) if node.type.kind in ("pointer", "array") else self.locate(node)

    def evaluate_as(self, node: Node, target: Type) -> Value:
        return _make_value(*self.locate(node)) if target.kind == "reference" else self.evaluate(node)

    def evaluate(self, node: Node) -> Value:
        children = node.children
        match node.kind:
            case "literal":
                return _make_value(_Tag.FRACTIONAL) if node.value and node.value % 1 else set()
            case "name":
                return self.read_name(node)
            case "index" | "member" | "unary" if node.kind != "unary" or node.op == "*":
                return self.read_lvalue(node)
            case "this":
                return _make_value(*self.locate_object(node))
            case "unary" if node.op == "&":
                return _make_value(*self.locate(children[0]))
            case "cast" | "convert":
                return self.convert(node, self.evaluate(children[0]), children[0].type, node.type)
            case "binary" if node.op == "+" and node.type.integer:
                return self.add_terms([self.evaluate(term) for term in _iterate_terms(node)])
            case "binary":
                return self.apply_operator(node, node.op, *map(self.evaluate, children))
            case "assign" if len(children) == 2:
                return self.assign(node)
            case "call" if node.function:
                result = self.call_function(node, node.function)
                by_reference = node.function.result.type.kind == "reference"
                return self.load(_select_origins(result, _Location)) if by_reference else result
            case "call":
                return self.call_builtin(node)
            case "list" if node.type.record:
                return {
                    ((*_get_member_path(field), *path), origin)
                    for field, child in zip(node.type.record.fields, children, strict=False)
                    for path, origin in self.evaluate(child)
                }
        return self.evaluate_children(node)

    def evaluate_children(self, node: Node) -> Value:
        """Handle statements, and expressions whose value is that of their operands."""
        children, target = node.children, node.variable
        if node.kind == "return":
            callee = self.context[-1]
            function = callee.function if isinstance(callee, Node) else callee
            target = function.result if function else None
        if node.kind in ("variable", "return") and target and children:
            self.store([self.locate_variable(target)], self.evaluate_as(children[0], target.type))
            return set()
        if node.kind == "for":
            self.loop_indices |= find_loop_indices(children[1], children[2])
        values = [self.evaluate(child) for child in children]
        if node.kind == "sizeof" or node.op == "!" or node.type.kind == "void":
            return set()
        return set().union(*values[node.kind == "ternary" :])

    def read_name(self, node: Node) -> Value:
        variable = node.variable
        if not variable:
            return _make_value(_Tag.COUNTER) if Effect.WORK_ITEM_ID in node.builtin.effects else set()
        if variable in self.loop_indices:
            return _make_value(_Tag.COUNTER)
        if variable.kind == "global" and variable.type.base.floating:
            self.store([self.locate_variable(variable)], _make_value(_Tag.FRACTIONAL, _Tag.COMPUTED))
        return self.read_lvalue(node)

    def read_lvalue(self, node: Node) -> Value:
        locations = self.locate(node)
        variable = node.variable
        is_pointer = variable and variable.kind == "parameter" and variable.type.kind != "reference"
        decays = node.type.kind == "array" and not is_pointer
        return _make_value(*locations) if decays else self.load(locations)

    def convert(self, node: Node, value: Value, source: Type, target: Type) -> Value:
        if target.scalar == "bool":
            return set()
        inexact = _has_tag(value, _Tag.FRACTIONAL) or _has_tag(value, _Tag.LOADED)
        if source.floating and target.integer and inexact:
            return _make_value(_Rounding(self.context, node, from_float=True))
        return value

    def round_integer(self, node: Node, value: Value) -> Value:
        loaded = _has_tag(value, _Tag.LOADED)
        return _make_value(_Rounding(self.context, node, from_float=False)) if loaded else value

    def assign(self, node: Node) -> Value:
        left, right = node.children
        locations, value = self.locate(left), self.evaluate(right)
        if node.op != "=":
            value = self.apply_operator(node, node.op[:-1], self.load(locations), value)
            value = self.convert(node, value, right.type, left.type)
        self.store(locations, value)
        return value

    def apply_operator(self, node: Node, operator: str, left: Value, right: Value) -> Value:
        if operator == ",":
            return right
        if operator in _COMPARISONS:
            return set()
        if node.type.target:
            self.mark_index(left | right)
            return _make_value(*_select_origins(left | right, _Location))
        if any(child.type.floating for child in node.children):
            return left | right | _make_value(_Tag.COMPUTED, *([_Tag.FRACTIONAL] if operator == "/" else ()))
        if operator in (">>", "/"):
            return self.round_integer(node, left)
        if operator in ("%", "^"):
            # Neither preserves magnitude: the result is a bucket, a column or a hash.
            return {entry for entry in left | right if isinstance(entry[1], _Tag)}
        if operator == "*":
            return self.multiply(node, left, right)
        return left if operator == "<<" else left | right

    def multiply(self, node: Node, left: Value, right: Value) -> Value:
        factor = node.children[1 if left else 0].unwrapped.value
        strided = bool(left) != bool(right) and (factor is None or factor > _MAX_FILTER_WEIGHT)
        return left | right | (_make_value(_Tag.STRIDED) if strided else set())

    def add_terms(self, terms: list[Value]) -> Value:
        """Mark the conversions in `row * width + column` as indices: one term has no stride, the rest do."""
        total: Value = set().union(*terms)
        coordinates = [
            term for term in terms if _has_tag(term, _Tag.COUNTER) or _select_origins(term, _Rounding)
        ]
        strided_count = sum(_has_tag(term, _Tag.STRIDED) for term in coordinates)
        if strided_count and strided_count == len(coordinates) - 1:
            self.indices.update(
                rounding for rounding in _select_origins(total, _Rounding) if rounding.from_float
            )
            return total - _make_value(_Tag.STRIDED)
        return total

    def call_function(self, node: Node, function: Function) -> Value:
        arguments = list(node.children)
        is_constructor = function.record and not function.takes_object and node.type.record is function.record
        receiver = [_Location((self.context, node, "object"))] if is_constructor else []
        if function.takes_object and arguments:
            receiver = self.locate_object(arguments.pop(0))
        pairs = zip(function.parameters, arguments, strict=False)
        passed = [(parameter, self.evaluate_as(argument, parameter.type)) for parameter, argument in pairs]
        caller, self.context = self.context, (*self.context, node)[-_CONTEXT_DEPTH:]
        self.store([_Location((self.context, "this"))], _make_value(*receiver))
        for parameter, value in passed:
            self.store([self.locate_variable(parameter)], value)
        if (self.context, function) not in self.visited:
            self.visited.add((self.context, function))
            self.evaluate(function.body)
        result = self.load([self.locate_variable(function.result), *(receiver if is_constructor else ())])
        self.context = caller
        return result

    def clobber_arguments(self, node: Node, values: list[Value]) -> None:
        """Assume that a builtin computes into the floating memory that it can write, as `sincos` does."""
        if node.builtin.is_read_only:
            return
        by_reference = node.type.kind == "void" or node.op.startswith("operator")
        for child, value in zip(node.children, values, strict=True):
            if child.type.base.integer or (child.type.target and child.type.target.const):
                continue
            if child.type.target:
                self.store(_select_origins(value, _Location), _make_value(_Tag.COMPUTED))
            elif by_reference and child.unwrapped.kind in ("name", "index", "member", "unary"):
                self.store(self.locate(child), _make_value(_Tag.COMPUTED))

    def call_builtin(self, node: Node) -> Value:
        builtin, values = node.builtin, [self.evaluate(child) for child in node.children]
        if Effect.WORK_ITEM_ID in builtin.effects:
            return _make_value(_Tag.COUNTER)
        if not values or Trait.PREDICATE_OR_COUNT in builtin.traits:
            return set()
        if builtin.operation in ("vector_load", "vector_store"):
            self.mark_index(values.pop(-2))
        if builtin.operation == "vector_store":
            self.store(_select_origins(values[1], _Location), values[0])
        else:
            self.clobber_arguments(node, values)
        if builtin.operation in ("mad24", "mad_sat") and len(values) == 3:
            return self.add_terms([self.multiply(node, *values[:2]), values[2]])
        if builtin.operation == "mul24":
            return self.multiply(node, *values)
        if builtin.data_arguments:
            values = [value for index, value in enumerate(values) if index in builtin.data_arguments]
        value: Value = set().union(*values)
        if node.type.target:
            return value
        pointers = _select_origins(value, _Location)
        value = (value - _make_value(*pointers)) | self.load(pointers)
        if Effect.WRITES in builtin.effects:
            self.store(_select_origins(values[0], _Location), value)
        if node.type.floating and builtin.operation not in ("convert", "make", "select"):
            return value | _make_value(_Tag.FRACTIONAL, _Tag.COMPUTED)
        if node.type.floating or Trait.BIT_CAST in builtin.traits:
            return value
        if node.children[0].type.floating:
            return self.convert(node, value, node.children[0].type, node.type)
        return self.round_integer(node, value) if Trait.ROUNDS_INTEGER in builtin.traits else value
