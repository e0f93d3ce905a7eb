"""Vectorizes expressions: half arithmetic in pairs, and everything else per lane."""

from dataclasses import replace

from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import (
    BOOL,
    FLOAT,
    Block,
    Expr,
    IRVariable,
    make_binary,
    make_cast,
    make_integer,
    walk_expressions,
)
from kernelsweep.transform.pack.pairing import is_half, needs_guard
from kernelsweep.transform.pack.printer import (
    ATOM,
    SELECT,
    UNARY,
    LaneMask,
    LanePrinter,
    SourceText,
    format_infix,
    parenthesize,
)
from kernelsweep.transform.pack.uniformity import UniformityAnalysis
from kernelsweep.transform.pack.vectorize_memory import MemoryVectorizer, suggest_lanes_name

EVEN, ODD = "2 * k", "2 * k + 1"
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
# A longer expression is stored in a temporary instead of being repeated for both lanes of a pair.
MAX_DUPLICATED_LENGTH = 40


class ExpressionVectorizer:
    """Each method emits the statements that its result depends on, for the active lanes of `mask`."""

    def __init__(self, printer: LanePrinter) -> None:
        self.printer, self.uniformity, self.dialect = printer, printer.uniformity, printer.dialect
        self.memory = MemoryVectorizer(printer)
        self.broadcasts = False
        """Whether a uniform half is broadcast into a register, which costs one or two instructions."""
        self.loop_variant_variables: set[IRVariable] | None = None
        """The variables that the enclosing long loop defines. Broadcasts of other values are hoisted."""
        self._register_literals: set[Expr] = set()
        """The literals that exceed an instruction's one immediate operand."""

    def vectorize_rvalue(self, value: Expr, mask: LaneMask | None) -> Expr:
        """Return `value` for per-lane printing, with its wide loads and paired operations in temporaries."""
        if not value.args or self.uniformity.get_lane_info(value).stride is not None:
            return value
        if self._is_pairable(value):
            return self.materialize_value(value, mask)
        value = self._approximate_float_power(value) if is_half(value.type, self.dialect) else value
        if value.op == "address":
            return value.replace_args([self.vectorize_lvalue(value.args[0], mask)])
        if value.in_memory:
            if loaded := self.memory.emit_load(value, mask):
                return loaded
            # Loading all of a small struct transfers no more sectors than gathering one member.
            if value.op != "member" or value.args[0].type.size > 16:
                value = self.vectorize_lvalue(value, mask)
                return self.memory.rebase_to_first_lane(value) if mask else value
        return value.replace_args(self.vectorize_rvalue(arg, mask) for arg in value.args)

    def vectorize_lvalue(self, value: Expr, mask: LaneMask | None) -> Expr:
        """Like `vectorize_rvalue`, for an expression that is assigned or whose address is taken."""
        if value.op not in ("index", "member"):
            return value
        base, *indices = value.args
        base = (
            self.vectorize_rvalue(base, mask)
            if base.type.kind == "pointer"
            else self.vectorize_lvalue(base, mask)
        )
        return value.replace_args([base, *(self.vectorize_rvalue(index, mask) for index in indices)])

    def materialize_value(self, value: Expr, mask: LaneMask | None, name_hint: str = "t") -> Expr:
        """Return a variable that holds `value` and can be read in any lane.

        With a `name_hint`, the variable is aligned for a wide store.
        """
        printer, aligned_lanes = self.printer, self.printer.width if name_hint != "t" else 0
        if aligned_lanes and _is_load(value):
            value = self.vectorize_rvalue(value, mask)
            if value.variable in printer.aligned and value.variable not in printer.shifts:
                return value
        # Words are stored from pairs: NVIDIA's OpenCL cannot build one from an array of eight halves.
        if is_half(value.type, self.dialect) and (aligned_lanes or self._is_pairable(value)):
            text = self.format_pair(value, mask)[0]
            temporary = printer.declare_temporary(
                name_hint, value.type, paired=True, aligned_lanes=aligned_lanes
            )
            printer.emit_pair_loop(f"{printer.format_pair_array(temporary)}[k] = {text}")
            return temporary
        value = self.vectorize_rvalue(value, mask)
        if value.variable:
            return value
        mask = mask if needs_guard(value, self.dialect) else None
        name_hint = suggest_lanes_name(value) if value.in_memory else name_hint
        temporary = printer.declare_temporary(
            name_hint, value.type, zeroed=bool(mask), aligned_lanes=aligned_lanes
        )
        printer.emit_lane_loop(
            f"{printer.format_expression(temporary, 'l')} = {printer.format_expression(value, 'l')}", mask
        )
        return temporary

    def format_pair(self, value: Expr, mask: LaneMask | None) -> SourceText:
        """Return the source of pair `k` of the half expression `value`."""
        printer, dialect = self.printer, self.dialect
        if self.uniformity.is_uniform(value):
            return self._get_broadcast_template(value).format(printer.format_expression(value)), ATOM
        if self._is_pairable(value):
            return self._format_paired_operation(_narrow_call(value, self.dialect), mask)
        value = self._approximate_float_power(value)
        if (
            value.op == "cast"
            and value.args[0].type.scalar_kind in ("float", "int", "bool")
            and not is_half(value.args[0].type, dialect)
            and value.args[0].type.size <= 4
        ):
            return dialect.round_template.format(
                *self._format_lane_pair(make_cast(value.args[0], FLOAT), mask)
            ), ATOM
        value = self.vectorize_rvalue(value, mask)
        if (
            (owner := value.private_variable)
            and owner in printer.paired
            and printer.shifts.get(owner, 0) % 2 == 0
        ):
            shift = f" + {printer.shifts[owner] // 2}" if owner in printer.shifts else ""
            return f"{printer.format_pair_array(value)}[k{shift}]", ATOM
        return dialect.join_template.format(*self._format_lane_pair(value, mask)), ATOM

    def _get_broadcast_template(self, value: Expr) -> str:
        """Return the template that broadcasts the uniform half `value` to a pair."""
        broadcast, loop_variant = self.dialect.broadcast_template, self.loop_variant_variables
        if not self.dialect.has_register_hints:
            return broadcast
        if self.uniformity.is_literal(value):
            needs_register = value in self._register_literals and (
                self.broadcasts or loop_variant is not None
            )
            return f"kp_apart({broadcast})" if needs_register else broadcast
        hoisted = loop_variant is not None and not (
            value.may_have_side_effects or value.variables & loop_variant
        )
        return "kp_spread({})" if self.broadcasts or hoisted else broadcast

    def format_mask_word(self, value: Expr, mask: LaneMask | None) -> SourceText:
        """Return the source of word `k` of the mask of lanes in which the condition `value` is true."""
        value = strip_boolean_casts(value)
        if value.type.scalar_kind == "float":  # which OpenCL does not take before `?`
            value = make_binary("!=", value, make_cast(make_integer(0), value.type), BOOL)
        if self.uniformity.is_uniform(value):
            return f"{parenthesize(self.printer.format_with_precedence(value), 1)} ? ~0u : 0u", SELECT
        if value.op == "unary" and value.text == "!":
            return "~" + parenthesize(self.format_mask_word(value.args[0], mask), ATOM), UNARY
        if value.op == "binary" and value.text in ("&&", "||"):
            return format_infix(value.text[0], *(self.format_mask_word(arg, mask) for arg in value.args))
        if value.op == "binary" and value.text in COMPARISONS and _are_all_half(value.args, self.dialect):
            left, right = (self.format_pair(arg, mask)[0] for arg in value.args)
            return f"kp_{COMPARISONS[value.text]}({left}, {right})", ATOM
        return "KP_MASK({}, {})".format(*self._format_lane_pair(value, mask)), ATOM

    def _approximate_float_power(self, value: Expr) -> Expr:
        """Replace `pow(half, float)`, which has no paired form, with its per-lane approximation."""
        call = value.args[0] if value.op == "cast" else value
        if (
            call is not value
            and call.op == "call"
            and self.dialect.paired_operations.get((call.text, 2)) == "kp_pow"
            and call.type.unqualified == FLOAT
        ):
            base = call.args[0]
            if (
                base.op == "cast"
                and is_half(base.args[0].type, self.dialect)
                and call.args[1].type.unqualified == FLOAT
            ):
                return value.replace_args([replace(call, text="kp_powf")])
        return value

    def _format_lane_pair(self, value: Expr, mask: LaneMask | None) -> tuple[str, str]:
        value = self.vectorize_rvalue(value, mask)
        if (
            value.may_have_side_effects
            or (mask and needs_guard(value, self.dialect))
            or len(self.printer.format_expression(value, EVEN)) > MAX_DUPLICATED_LENGTH
        ):
            value = self.materialize_value(value, mask)
        return self.printer.format_expression(value, EVEN), self.printer.format_expression(value, ODD)

    def _is_pairable(self, value: Expr) -> bool:
        if not is_half(value.type, self.dialect):
            return False
        value = _narrow_call(value, self.dialect)
        if value.op == "select":
            return _are_all_half(value.args[1:], self.dialect)
        has_paired_form = (
            value.op in ("unary", "binary", "call")
            and (value.text, len(value.args)) in self.dialect.paired_operations
        )
        return has_paired_form and _are_all_half(value.args, self.dialect)

    def _format_paired_operation(self, value: Expr, mask: LaneMask | None) -> SourceText:
        if value.op == "select":
            condition, *arms = value.args
            if_true, if_false = (self.format_pair(arm, mask) for arm in arms)
            if self.uniformity.is_uniform(condition):
                return (
                    f"{parenthesize(self.printer.format_with_precedence(condition), 1)} "
                    f"? {parenthesize(if_true, 1)} : {if_false[0]}",
                    SELECT,
                )
            return f"kp_blend({self.format_mask_word(condition, mask)[0]}, {if_true[0]}, {if_false[0]})", ATOM
        self._register_literals.update(
            [operand for operand in _get_instruction_operands(value) if self.uniformity.is_literal(operand)][
                :-1
            ]
        )
        args = [self.format_pair(arg, mask) for arg in value.args]
        spelling = self.dialect.paired_operations[value.text, len(args)]
        if spelling.isidentifier():
            return f"{spelling}({', '.join(arg[0] for arg in args)})", ATOM
        return format_infix(spelling, *args) if args[1:] else (spelling + parenthesize(args[0], ATOM), UNARY)


def needs_broadcast(block: Block, uniformity: UniformityAnalysis, dialect: Dialect) -> bool:
    """Return whether most paired instructions of `block` have a uniform register operand.

    Without a broadcast, those all issue to one of Hopper's two units.
    """
    halves = [
        node
        for node in walk_expressions(block)
        if is_half(node.type, dialect) and not uniformity.is_uniform(node)
    ]
    fused = {id(_find_fused_product(node)) for node in halves}
    takes_register = []
    for node in halves:
        if node.op in ("binary", "call") and id(node) not in fused:
            uniform_operands = list(filter(uniformity.is_uniform, _get_instruction_operands(node)))
            # An instruction can encode one literal.
            takes_register.append(len(uniform_operands) > any(map(uniformity.is_literal, uniform_operands)))
    return 2 * sum(takes_register) > len(takes_register)


def _find_fused_product(value: Expr) -> Expr | None:
    """Return the product that fuses with the sum `value` into a multiply-add, if any."""
    products = (arg for arg in value.args if arg.text == "*")
    return next(products, None) if value.op == "binary" and value.text in "+-" else None


def _get_instruction_operands(value: Expr) -> list[Expr]:
    product = _find_fused_product(value)
    return [part for arg in value.args for part in (arg.args if arg is product else [arg])]


def strip_boolean_casts(condition: Expr) -> Expr:
    """Return `condition` without outer casts between `bool` and `int`, which preserve its truth value."""
    while condition.op == "cast" and {condition.type.scalar_kind, condition.args[0].type.scalar_kind} == {
        "bool",
        "int",
    }:
        condition = condition.args[0]
    return condition


def _narrow_call(value: Expr, dialect: Dialect) -> Expr:
    """Rewrite `(half)f((float)x)`, the fallback for a missing half function, as `f(x)`."""
    if value.op == "cast" and (call := value.args[0]).op == "call" and call.args:
        halves = tuple(arg.args[0] for arg in call.args if arg.op == "cast")
        if len(halves) == len(call.args) and _are_all_half(halves, dialect):
            return Expr("call", value.type, halves, call.text, builtin=call.builtin)
    return value


def _are_all_half(values: tuple[Expr, ...], dialect: Dialect) -> bool:
    return all(is_half(value.type, dialect) for value in values)


def _is_load(value: Expr) -> bool:
    return value.op in ("index", "member") and value.in_memory
