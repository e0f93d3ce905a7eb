"""Estimate which buffers a kernel reads and writes, their lengths, and the launch that it expects.

The analysis is unsound by design: the user corrects the generated kernel.yaml, and a run then checks it.
Unlike `transform.analysis.value_ranges`, it bounds values by polynomials of the parameters, in one pass.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from kernelsweep.kernel_spec.polynomial import Polynomial
from kernelsweep.transform.analysis.induction import iterate_updates
from kernelsweep.transform.analysis.intervals import NEGATED_COMPARISONS
from kernelsweep.transform.analysis.syntax import split_loop
from kernelsweep.transform.ast import LOOPS, Function, Node, TranslationUnit, Variable
from kernelsweep.transform.builtins.families import POSITIVE_DOMAIN

ZERO = Polynomial()
_QUERY_SYMBOLS = {
    "global_id": "item", "local_id": "local", "group_id": "group",
    "global_size": "items", "local_size": "locals", "num_groups": "groups",
}  # fmt: skip
_INCREASING_OPERATORS = ("++", "post++", "+=", "*=", "<<=")
_MAX_TERMS = 24


def _make_launch_symbol(kind: str, axis: int) -> Polynomial:
    """Return the symbol for `items`, `locals` or `groups` along `axis`. It cannot clash with a C name."""
    return Polynomial.from_atom(f"@{kind}{axis}")


@dataclass(frozen=True)
class SymbolicRange:
    """Symbolic bounds of an integer, or of a pointer's offset into `buffer`."""

    low: Polynomial | None = None
    high: Polynomial | None = None
    role: tuple[str, int] | None = None
    """The launch index that the value equals (`item`, `local` or `group`), and its axis."""
    stride: Polynomial | None = None
    """The factor by which a group index has been multiplied."""
    buffer: str | None = None

    @property
    def uniform_value(self) -> Polynomial | None:
        """Its value, if that is the same in every work-item."""
        return self.high if self.low == self.high else None


@dataclass
class KernelUsage:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    """Buffers in which every work-item writes its own element."""
    lengths: dict[str, list[Polynomial | None]] = field(default_factory=lambda: defaultdict(list))
    """The maximum index plus one for each access; None where it is unknown."""
    extents: dict[int, Polynomial] = field(default_factory=dict)
    """By axis, the bound that the work-item's index is tested against."""
    blocks: dict[int, Polynomial] = field(default_factory=dict)
    """By axis, a work-group size that the source assumes."""
    sizes: list[Polynomial] = field(default_factory=list)
    """Every upper bound of a test or loop, and every stride."""
    dimensions: int = 1
    loop_depth: int = 0
    needs_positive: bool = False


def analyze_usage(unit: TranslationUnit, kernel: Function) -> KernelUsage:
    """Analyse the buffer accesses and launch queries of `kernel` and the functions that it calls."""
    walker = _AccessVisitor(unit)
    for parameter in kernel.parameters:
        if parameter.type.target:
            walker.values[parameter] = SymbolicRange(ZERO, ZERO, buffer=parameter.name)
        elif parameter.type.integer and parameter.type.lanes == 1:
            walker.values[parameter] = _make_exact_range(Polynomial.from_atom(parameter.name))
    walker.visit(kernel.body)
    if not walker.usage.written:  # its writes are not analysable, as through a library
        walker.usage.written = {parameter.name for parameter in kernel.parameters if parameter.type.target}
        walker.usage.read |= walker.usage.written
    return walker.usage


def _depends_on_launch(size: Polynomial) -> bool:
    return any(name.startswith("@") for name in size.names)


def _make_exact_range(value: Polynomial) -> SymbolicRange:
    return SymbolicRange(value, value)


def _combine_ranges(op: str, left: SymbolicRange, right: SymbolicRange) -> SymbolicRange:
    if op == "<<" and right.high and not right.high.names:
        op, right = "*", _make_exact_range(Polynomial.from_atom(1 << min(right.high.evaluate({}), 32)))
    if op == "%" and right.high:
        return SymbolicRange(ZERO, right.high - 1)
    if op == "&" and right.high and not right.high.names:
        return SymbolicRange(ZERO, right.high)
    if op in ("/", ">>"):
        return SymbolicRange(ZERO, left.high)
    if op not in ("+", "-", "*"):
        return SymbolicRange()
    right_bounds = (right.high, right.low) if op == "-" else (right.low, right.high)
    operation = {"+": Polynomial.__add__, "-": Polynomial.__sub__, "*": Polynomial.__mul__}[op]
    pairs = zip((left.low, left.high), right_bounds, strict=True)
    results = (operation(first, second) if first and second else None for first, second in pairs)
    low, high = (bound if bound and len(bound.terms) <= _MAX_TERMS else None for bound in results)
    return SymbolicRange(low, high, buffer=left.buffer or right.buffer)


class _AccessVisitor:
    def __init__(self, unit: TranslationUnit) -> None:
        self.unit, self.usage = unit, KernelUsage()
        self.values: dict[Variable, SymbolicRange] = {}
        self.calls: list[Function] = []
        self.conditional_depth = self.depth = 0

    def visit(self, node: Node) -> SymbolicRange:
        if node.kind in LOOPS:
            return self.visit_loop(node)
        if isinstance(node.value, int):
            name = self.unit.get_source_text(node)
            return _make_exact_range(Polynomial.from_atom(name if name in self.unit.defines else node.value))
        return getattr(self, f"on_{node.kind}", self.visit_children)(node)

    def visit_children(self, node: Node) -> SymbolicRange:
        results = [self.visit(child) for child in node.children]
        return results[0] if len(results) == 1 else SymbolicRange()

    def on_name(self, node: Node) -> SymbolicRange:
        return self.values.get(node.variable, SymbolicRange()) if node.variable else SymbolicRange()

    def on_variable(self, node: Node) -> SymbolicRange:
        if node.variable and node.children:
            self.values[node.variable] = self.visit(node.children[0])
        return SymbolicRange()

    def on_assign(self, node: Node) -> SymbolicRange:
        target, value = node.children[0].unwrapped, self.visit(node.children[1])
        if target.kind != "name" or not target.variable:
            self.visit_access(target, read=node.op != "=", written=True)
        elif node.op == "=":
            self.values[target.variable] = value
        else:
            self.values[target.variable] = _combine_ranges(node.op[:-1], self.on_name(target), value)
        return value

    def on_unary(self, node: Node) -> SymbolicRange:
        operand = node.children[0].unwrapped
        if node.op == "&":
            return self.resolve_address(operand)
        if node.op == "*":
            return self.visit_access(node)
        if node.op.endswith(("++", "--")) and operand.kind != "name":
            return self.visit_access(operand, written=True)
        value = self.visit(operand)
        return value if value.buffer else SymbolicRange()

    def on_index(self, node: Node) -> SymbolicRange:
        return self.visit_access(node)

    def on_member(self, node: Node) -> SymbolicRange:
        if not node.children:  # of the object that a method is called on
            return SymbolicRange()
        owner = node.children[0].unwrapped
        if (query := owner.builtin.launch_query) and node.op in ("x", "y", "z"):
            return self.visit_launch_query(_QUERY_SYMBOLS[query], "xyz".index(node.op))
        return self.visit_access(node)

    def resolve_address(self, node: Node) -> SymbolicRange:
        if node.kind == "index":
            return self.add_ranges(*map(self.visit, node.children))
        if not node.children:
            return SymbolicRange()
        if node.kind == "member" and not node.children[0].type.target:
            return self.resolve_address(node.children[0].unwrapped)
        return self.visit(node.children[0]) if node.kind in ("member", "unary") else SymbolicRange()

    def visit_access(self, node: Node, read: bool = True, written: bool = False) -> SymbolicRange:
        address = self.resolve_address(node)
        self.record_access(address, read, written)
        is_elementwise = node.kind != "member" and address.role == ("item", 0) and not self.conditional_depth
        if address.buffer and written and is_elementwise:
            self.usage.filled.add(address.buffer)
        return SymbolicRange(buffer=address.buffer) if node.type.kind == "array" else SymbolicRange()

    def record_access(self, address: SymbolicRange, read: bool, written: bool) -> None:
        if address.buffer:
            self.usage.lengths[address.buffer].append(address.high + 1 if address.high else None)
            self.usage.read |= {address.buffer} if read else set()
            self.usage.written |= {address.buffer} if written else set()

    def visit_launch_query(self, kind: str, axis: int) -> SymbolicRange:
        self.usage.dimensions = max(self.usage.dimensions, axis + 1)
        if kind.endswith("s"):
            return _make_exact_range(_make_launch_symbol(kind, axis))
        return SymbolicRange(ZERO, _make_launch_symbol(f"{kind}s", axis) - 1, (kind, axis))

    def on_binary(self, node: Node) -> SymbolicRange:
        left, right = map(self.visit, node.children)
        self.usage.needs_positive |= (
            node.op == "/" and node.children[1].unwrapped.kind != "literal" and node.type.floating
        )
        if node.op == "+":
            return self.add_ranges(left, right)
        for group, other in ((left, right), (right, left)):
            if node.op in ("*", "%") and other.uniform_value and not group.uniform_value:
                self.usage.sizes.append(other.uniform_value)
            if node.op == "*" and group.role and group.role[0] == "group" and other.uniform_value:
                return replace(_combine_ranges("*", left, right), role=group.role, stride=other.high)
        return _combine_ranges(node.op, left, right)

    def add_ranges(self, left: SymbolicRange, right: SymbolicRange) -> SymbolicRange:
        for first, second in ((left, right), (right, left)):
            if first.buffer and first.high == ZERO:
                return replace(second, buffer=first.buffer)
            if first.stride and first.role and second.role == ("local", axis := first.role[1]):
                if not _depends_on_launch(first.stride):
                    self.usage.blocks[axis] = first.stride
                return self.visit_launch_query("item", axis)
        return _combine_ranges("+", left, right)

    def on_call(self, node: Node) -> SymbolicRange:
        values = [self.visit(child) for child in node.children]
        if node.function:
            return self.visit_function(node.function, values)
        builtin = node.builtin
        if builtin.launch_query and isinstance(axis := node.children[0].unwrapped.value, int) and axis < 3:
            return self.visit_launch_query(_QUERY_SYMBOLS[builtin.launch_query], axis)
        if builtin.operation == "mul24":
            return _combine_ranges("*", *values)
        self.usage.needs_positive |= builtin.family in POSITIVE_DOMAIN
        if builtin.operation in ("vector_load", "vector_store"):
            lanes = int("".join(filter(str.isdigit, node.op)) or 1)
            start = _combine_ranges("*", values[-2], _make_exact_range(Polynomial.from_atom(lanes)))
            address = _combine_ranges(
                "+",
                values[-1],
                _combine_ranges("+", start, _make_exact_range(Polynomial.from_atom(lanes - 1))),
            )
            self.record_access(address, builtin.is_read_only, not builtin.is_read_only)
            return SymbolicRange()
        for value in values:
            self.record_access(value, True, not builtin.is_read_only)
        if builtin.operation in ("min", "clamp"):
            return SymbolicRange(ZERO, values[-1].high or values[0].high)
        return (
            SymbolicRange(ZERO, values[0].high)
            if builtin.operation in ("max", "abs") and values[0].high != ZERO
            else SymbolicRange()
        )

    def visit_function(self, function: Function, values: list[SymbolicRange]) -> SymbolicRange:
        if function not in self.calls and len(self.calls) < 4:
            self.values.update(zip(function.parameters, values[function.takes_object :], strict=False))
            self.calls.append(function)
            conditional_depth = self.conditional_depth
            self.visit(function.body)
            self.conditional_depth = conditional_depth
            self.calls.pop()
        return SymbolicRange()

    def assume_condition(self, condition: Node, holds: bool) -> bool:
        """Refine the ranges that `condition == holds` bounds. Return whether it is only a bounds check."""
        node = condition.unwrapped
        if node.op == ("&&" if holds else "||"):
            return all([self.assume_condition(child, holds) for child in node.children])  # noqa: C419 (visit both)
        if node.kind != "binary" or node.op not in ("<", "<=", ">", ">="):
            return False
        op = node.op if holds else NEGATED_COMPARISONS[node.op]
        lesser, greater = (child.unwrapped for child in node.children[:: 1 if op[0] == "<" else -1])
        bound, value = self.visit(greater), self.visit(lesser)
        if not lesser.type.integer or not bound.high:
            return False
        limit = bound.high + (1 if "=" in op else 0)
        if bound.uniform_value and lesser.value is None:
            self.usage.sizes.append(limit)
        if lesser.kind == "name" and lesser.variable and not value.uniform_value:
            self.values[lesser.variable] = replace(value, low=value.low or ZERO, high=limit - 1)
        if bound.uniform_value and value.role and value.role[0] == "item" and not _depends_on_launch(limit):
            # `i < n - 1` excludes a boundary, which the kernel may handle in an `else` branch.
            extent = limit + max(0, -dict(limit.terms).get((), 0))
            return self.usage.extents.setdefault(value.role[1], extent) == limit
        return False

    def visit_branch(self, condition: Node, holds: bool, body: list[Node]) -> SymbolicRange:
        before = dict(self.values)
        step = 0 if self.assume_condition(condition, holds) else 1
        narrowed = {name: value for name, value in self.values.items() if value is not before.get(name)}
        self.conditional_depth += step
        results = [self.visit(node) for node in body]
        self.conditional_depth -= step
        for name, value in narrowed.items():
            if self.values[name] is value:
                self.values[name] = before.get(name, SymbolicRange())
        return results[0] if results else SymbolicRange()

    def on_if(self, node: Node) -> SymbolicRange:
        condition, then_branch, *else_branch = node.children
        self.visit(condition)
        last = (
            then_branch.children[-1] if then_branch.kind == "block" and then_branch.children else then_branch
        )
        if last.kind == "return" and not else_branch:
            self.conditional_depth += 1
            self.visit(then_branch)
            self.conditional_depth -= self.assume_condition(condition, holds=False)
        else:
            self.visit_branch(condition, True, [then_branch])
            self.conditional_depth += 1
            self.visit_children(replace(node, children=else_branch))
            self.conditional_depth -= 1
        return SymbolicRange()

    def on_ternary(self, node: Node) -> SymbolicRange:
        condition, then_branch, else_branch = node.children
        self.visit(condition)
        first, second = self.visit_branch(condition, True, [then_branch]), self.visit(else_branch)
        return SymbolicRange(
            ZERO, first.high if first.low != first.high else second.high, buffer=first.buffer
        )

    def visit_loop(self, node: Node) -> SymbolicRange:
        initializer, condition, step, body = split_loop(node)
        if initializer:
            self.visit(initializer)
        self.visit(condition)
        # A variable that the loop increments has no upper bound until the condition supplies one.
        for operator, operand in iterate_updates(node):
            variable = operand.unwrapped.variable
            if operator in _INCREASING_OPERATORS and variable and variable in self.values:
                self.values[variable] = replace(self.values[variable], high=None)
        # A grid-stride loop distributes the launch's work; any other loop multiplies it.
        counted = step and step.op.endswith("++")
        strided = not counted and any(
            self.on_name(descendant).role == ("item", 0) for descendant in condition.walk()
        )
        sized = not strided and any(
            descendant.variable and descendant.variable.kind == "parameter" for descendant in condition.walk()
        )
        self.depth += sized
        self.usage.loop_depth = max(self.usage.loop_depth, self.depth)
        self.visit_branch(condition, True, [body])
        self.depth -= sized
        return SymbolicRange()
