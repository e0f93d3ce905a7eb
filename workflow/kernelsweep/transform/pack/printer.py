"""Prints declarations, and expressions for a given lane."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from kernelsweep.transform.ast import Record, Type
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import Expr, IRVariable, NameAllocator, make_read
from kernelsweep.transform.pack.uniformity import VARYING, UniformityAnalysis, get_increment_size

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS, 1) for operator in operators.split()}
SELECT, UNARY, ATOM = 0, len(_LEVELS) + 1, len(_LEVELS) + 2
SourceText = tuple[str, int]
"""Source text, and the precedence of its outermost operator."""


@dataclass(frozen=True)
class LaneMask:
    """The active lanes: an array with 16 bits per lane, so that it can blend pairs."""

    name: str
    partial: bool = False
    """Another code path handles the case of all lanes being active."""
    may_check_bounds: bool = True
    """The mask may be a bounds check that keeps lanes inside a buffer."""
    may_be_empty: bool = False
    """All lanes may be inactive."""


def parenthesize(text: SourceText, level: int) -> str:
    """Return `text`, parenthesized if its precedence is below `level`."""
    return text[0] if text[1] >= level else f"({text[0]})"


def format_infix(operator: str, left: SourceText, right: SourceText) -> SourceText:
    level = PRECEDENCE[operator]
    # Add the parentheses that C does not require but compilers warn about.
    min_operand_level = {"||": PRECEDENCE["|"]}.get(
        operator, UNARY if operator in ("|", "^", "&", "<<", ">>") else 0
    )
    chained = level == PRECEDENCE["<"]
    first = parenthesize(left, level + chained if left[1] == level else max(level, min_operand_level))
    return f"{first} {operator} {parenthesize(right, max(level + 1, min_operand_level))}", level


def format_address_space(type: Type) -> str:
    return "" if type.space == "private" else f"__{type.space}"


class LanePrinter:
    def __init__(
        self,
        uniformity: UniformityAnalysis,
        dialect: Dialect,
        names: NameAllocator,
        record_names: Mapping[Record, str],
        paired: set[IRVariable],
    ) -> None:
        self.uniformity, self.dialect, self.names, self.width = uniformity, dialect, names, uniformity.width
        self.record_names = record_names
        self.paired = paired
        """Varying halves that are held two to a register. Other varying values are arrays of lanes."""
        self.shifts: dict[IRVariable, int] = {}
        """For a temporary that holds aligned words of memory, the index of lane 0 in it."""
        self.aligned: set[IRVariable] = set()
        self.lines: list[str] = []
        self.depth = 0

    def emit_line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def emit_braces(self, head: str) -> Iterator[None]:
        if head.startswith("else"):
            head = f"{self.lines.pop().strip()} {head}"
        self.emit_line(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.emit_line("}")

    def emit_lane_loop(self, statement: str, mask: LaneMask | None = None) -> None:
        self.emit_line(f"KP_EACH_ON({mask.name}) {statement};" if mask else f"KP_EACH_LANE {statement};")

    def emit_pair_loop(self, statement: str) -> None:
        self.emit_line(f"KP_EACH_PAIR {statement};")

    def declare_variable(self, variable: IRVariable, *, zeroed: bool = False, aligned_lanes: int = 0) -> None:
        """Declare a varying `variable`. Nonzero `aligned_lanes` sets its length and aligns it for words."""
        count, type = aligned_lanes or self.width, variable.type.unqualified
        if variable in self.paired:
            inner = self.format_declarator(type, variable.name).removeprefix(
                self._spell_type(type.element_type)
            )
            text = f"{self.dialect.pair}{inner}[{(count + 1) // 2}]"
        else:
            text = self.format_declarator(type, f"{variable.name}[{count}]")
        if aligned_lanes:
            self.aligned.add(variable)
            text = f"KP_ALIGNED {text}"
        self.emit_line(f"{text} = {self.dialect.zero_initializer};" if zeroed else f"{text};")

    def declare_temporary(
        self,
        name_hint: str,
        type: Type,
        *,
        paired: bool = False,
        zeroed: bool = False,
        aligned_lanes: int = 0,
    ) -> Expr:
        variable = self.names.create_variable(name_hint, type)
        self.uniformity.variables[variable] = VARYING
        if paired:
            self.paired.add(variable)
        self.declare_variable(variable, zeroed=zeroed, aligned_lanes=aligned_lanes)
        return make_read(variable)

    def format_declarator(self, type: Type, name: str = "") -> str:
        """Return the declaration of `name` with `type`; with no `name`, the type as in a cast."""
        qualifiers = [format_address_space(type), "const" * type.const, "volatile" * type.volatile]
        if type.target is None:
            return " ".join(filter(None, [*qualifiers, self._spell_type(type), name]))
        if type.kind == "array":
            return self.format_declarator(type.target, f"{name}[{type.count or ''}]")
        name = "*" + " ".join(filter(None, [*qualifiers, name]))
        return self.format_declarator(type.target, f"({name})" if type.target.kind == "array" else name)

    def _spell_type(self, type: Type) -> str:
        """Return the name of `type`, which is not a pointer or an array, without qualifiers."""
        if type.record:
            return self.record_names[type.record]
        if type.distinct_name or type.kind != "number":
            return type.distinct_name or "void"
        return self.dialect.get_type_name(type.scalar, type.lanes)

    def format_expression(self, value: Expr, lane: str = "0") -> str:
        return self.format_with_precedence(value, lane)[0]

    def format_pair_array(self, value: Expr) -> str:
        """Return the source of the pair array for a paired variable, or for an element of a paired array."""
        if value.variable:
            return value.variable.name
        return f"{self.format_pair_array(value.args[0])}[{self.format_expression(value.args[1])}]"

    def format_with_precedence(self, value: Expr, lane: str = "0") -> SourceText:
        if value.op in ("var", "index") and (owner := value.base_object.variable) and owner in self.paired:
            return f"KP_LANE({self.format_pair_array(value)}, {self._format_lane_index(owner, lane)})", ATOM
        if value.variable:
            return self._format_variable(value.variable, lane)
        if lane != "0" and self.uniformity.is_uniform(value):
            lane = "0"
        args = [self.format_with_precedence(arg, lane) for arg in value.args]
        match value.op:
            case "const":
                return value.text, UNARY if value.text.startswith("-") else ATOM
            case "unary" | "address":
                return (value.text + parenthesize(args[0], ATOM), UNARY) if value.text else args[0]
            case "binary" if value.text == "+" and (value.args[1].constant or 0) < 0 and args[1][0][0] == "-":
                return format_infix("-", args[0], (args[1][0][1:], ATOM))
            case "binary":
                return format_infix(value.text, *args)
            case "select":
                return f"{parenthesize(args[0], 1)} ? {parenthesize(args[1], 1)} : {args[2][0]}", SELECT
            case "cast":
                return (
                    (f"({self.format_declarator(value.type)}){parenthesize(args[0], UNARY)}", UNARY)
                    if value.text
                    else args[0]
                )
            case "index" if value.args[0].variable and value.args[1].constant == 0 and args[0][1] != ATOM:
                return "{}[{}]".format(*args[0][0].split(" + ", 1)), ATOM
            case "index":
                return f"{parenthesize(args[0], ATOM)}[{args[1][0]}]", ATOM
            case "member":
                return f"{parenthesize(args[0], ATOM)}.{value.text}", ATOM
            case "call":
                return f"{value.text}({', '.join(arg[0] for arg in args)})", ATOM
        type_name = self._spell_type(value.type) if "{type}" in value.text else ""
        return value.text.format(*(arg[0] for arg in args), type=type_name), ATOM

    def _format_lane_index(self, variable: IRVariable, lane: str) -> str:
        return f"{lane} + {self.shifts[variable]}" if variable in self.shifts else lane

    def _format_variable(self, variable: IRVariable, lane: str) -> SourceText:
        stride = self.uniformity.get_lane_info(make_read(variable)).stride
        if stride is None:
            return f"{variable.name}[{self._format_lane_index(variable, lane)}]", ATOM
        if stride == 0 or lane == "0":
            return variable.name, ATOM
        steps = stride // get_increment_size(variable.type)
        offset = lane if steps == 1 else f"{steps} * {f'({lane})' if '+' in lane else lane}"
        return f"{variable.name} + {offset}", PRECEDENCE["+"]
