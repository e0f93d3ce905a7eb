"""Checks the invariants of the IR that its passes and printers rely on."""

from collections.abc import Iterable
from string import Formatter

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.transform.ast import Type
from kernelsweep.transform.ir.nodes import (
    BOOL,
    WORK_ITEM_IDS,
    Assign,
    Block,
    Declare,
    Evaluate,
    Expr,
    If,
    IRKernel,
    IRVariable,
    Jump,
    SourceLocation,
    Statement,
    WhileLoop,
    get_operands,
)

_OPERAND_COUNTS = {
    "const": 0, "var": 0, "id": 0, "unary": 1, "cast": 1, "member": 1, "address": 1,
    "binary": 2, "index": 2, "shuffle": 2, "select": 3,
}  # fmt: skip
_INTEGER_OPERATORS = ("%", "&", "|", "^", "<<", ">>", "~")
_BOOLEAN_OPERATORS = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")
_OPERATORS = {
    "unary": ("-", "!", "~"),
    "binary": ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", *_BOOLEAN_OPERATORS),
}

_Scope = dict[str, IRVariable]


class InvalidIRError(UnsupportedError):
    """A pass broke an invariant of the IR. The kernel is refused rather than converted incorrectly."""


def verify_kernel(kernel: IRKernel, stage: str, predeclared: Iterable[IRVariable] = ()) -> None:
    """Raise InvalidIRError, naming the source location and `stage`, unless `kernel` is well formed.

    - A variable is used only in the scope of its one declaration, and shadows no other. The parameters, the
      variables in memory and `predeclared`, which the pass declares itself, are in scope throughout.
    - Each expression has the operand count, operand types and result type that its `op` requires.
    - An effect or shuffle is the whole value of a statement, so expressions can be duplicated and reordered.
    - The target of an assignment is a writable lvalue of a type compatible with the value's.
    - Control flow is structured: there is no `Jump`, and a loop's body declares its break flag.
    - No statement occurs twice, since analyses key their results by statement.
    """
    variables = (*kernel.parameters, *kernel.memory_variables, *predeclared)
    _Verifier(kernel, stage, set(variables)).check_block(
        kernel.body, {variable.name: variable for variable in variables}
    )


class _Verifier:
    def __init__(self, kernel: IRKernel, stage: str, outer_variables: set[IRVariable]) -> None:
        self.stage, self.location, self.outer_variables = stage, kernel.location, outer_variables
        self.statements: set[Statement] = set()
        self.declared: set[IRVariable] = set(outer_variables)

    def check_block(self, block: Block, outer_scope: _Scope) -> _Scope:
        """Check `block`, and return the variables that are in scope at its end, by name."""
        scope, previous = dict(outer_scope), None
        for statement in block:
            self.location = statement.location
            self._require(statement not in self.statements, "the statement occurs twice")
            self.statements.add(statement)
            self._check_statement(statement, previous, scope)
            previous = statement
        return scope

    def _require(self, condition: object, message: str, location: SourceLocation | None = None) -> None:
        if not condition:
            raise InvalidIRError(f"{location or self.location}: invalid IR after {self.stage}: {message}")

    def _check_statement(self, statement: Statement, previous: Statement | None, scope: _Scope) -> None:
        for operand in get_operands(statement):
            self._check_expression(operand, scope, may_be_effect=isinstance(statement, Declare | Evaluate))
        match statement:
            case Declare():
                self._check_declaration(statement, scope)
            case Assign(target, value):
                self._require(_is_assignable(target), "the target of an assignment is not a writable lvalue")
                self._require(
                    _is_compatible(target.type, value), "the assigned value has an incompatible type"
                )
            case Evaluate(value):
                self._require(value.op == "effect", f"Evaluate takes an effect, not '{value.op}'")
            case If(condition, then_block, else_block):
                self._require(_is_condition(condition), "the condition is not a scalar")
                self.check_block(then_block, scope)
                self.check_block(else_block, scope)
            case WhileLoop():
                self._check_loop(statement, previous, scope)
            case Jump():
                self._require(False, "a Jump was not replaced with structured control flow")

    def _check_declaration(self, declaration: Declare, scope: _Scope) -> None:
        variable, name = declaration.variable, declaration.variable.name
        self._require(variable not in self.declared, f"'{name}' is declared twice")
        self._require(name not in scope, f"'{name}' shadows another variable")
        self._require(variable.kind == "private", f"'{name}' is declared but is not private")
        if declaration.value:
            self._require(
                _is_compatible(variable.type, declaration.value),
                f"the value of '{name}' has an incompatible type",
            )
        self.declared.add(variable)
        scope[name] = variable

    def _check_loop(self, loop: WhileLoop, previous: Statement | None, scope: _Scope) -> None:
        self._require(_is_condition(loop.condition), "the condition is not a scalar")
        if loop.counter:
            self._require(
                isinstance(previous, Declare) and previous.variable is loop.counter,
                f"the counter '{loop.counter.name}' is not declared immediately before its loop",
            )
        body_scope = self.check_block(loop.body, scope)
        if flag := loop.break_flag:
            self._require(
                body_scope.get(flag.name) is flag and flag.name not in scope and flag.type == BOOL,
                f"the break flag '{flag.name}' is not a bool that the loop's body declares",
                loop.location,
            )
        self.check_block(loop.step, body_scope)
        if loop.counter:
            # The declaration may be printed in the header of a `for`.
            del scope[loop.counter.name]

    def _check_expression(self, root: Expr, scope: _Scope, *, may_be_effect: bool) -> None:
        for node in root.walk():
            if variable := node.variable:
                is_visible = scope.get(variable.name) is variable or variable in self.outer_variables
                self._require(is_visible, f"'{variable.name}' is used outside the scope of its declaration")
            elif node.op in ("effect", "shuffle"):
                message = f"the {node.op} is not the whole value of a Declare or Evaluate"
                self._require(may_be_effect and node is root, message, node.location)
            expected, actual = _get_operand_count(node), len(node.args)
            if actual != expected:
                self._require(False, f"'{node.op}' takes {expected} operands, not {actual}", node.location)
            if error := _find_type_error(node):
                self._require(False, error, node.location)


def _get_operand_count(node: Expr) -> int:
    if node.op in ("form", "effect"):
        return sum(field_name == "" for _, field_name, _, _ in Formatter().parse(node.text))
    return _OPERAND_COUNTS.get(node.op, len(node.args))


def _find_type_error(node: Expr) -> str | None:
    """Return what is wrong with the types or attributes of `node`, which has the right operand count."""
    match node.op:
        case "var" if not (node.variable and node.type == node.variable.type):
            return "a read does not have the type of its variable"
        case "id" if node.text not in WORK_ITEM_IDS or node.type.scalar_kind != "int":
            return f"'{node.text}' is not an integer work-item function"
        case "unary" | "binary":
            return _find_operator_error(node)
        case "select" if not all(_is_compatible(node.type, arm) for arm in node.args[1:]):
            return "an arm of a select has an incompatible type"
        case "index":
            return _find_index_error(node, *node.args)
        case "member" if node.args[0].type.kind != "record" and node.args[0].type.lanes == 1:
            return f"the object of the member '{node.text}' is not a record or a vector"
        case "address" if node.type.kind != "pointer":
            return "an address is not a pointer"
        case "shuffle" if node.number is None or node.args[1].type.scalar_kind != "int":
            return "a shuffle needs a member mask and an integer source lane"
    return None


def _find_operator_error(node: Expr) -> str | None:
    operator, kinds = node.text, [arg.type.scalar_kind for arg in node.args]
    if operator not in _OPERATORS[node.op]:
        return f"'{operator}' is not a {node.op} operator"
    if operator in _INTEGER_OPERATORS and ("float" in kinds or "pointer" in kinds):
        return f"'{operator}' takes integer operands"
    if operator in _BOOLEAN_OPERATORS and node.type.scalar_kind in ("float", "pointer"):
        return f"the result of '{operator}' is not an integer or a bool"
    is_offset = operator in ("+", "-") and kinds in (["pointer", "int"], ["pointer", "bool"])
    if node.type.kind == "pointer" and not is_offset:
        return "pointer arithmetic takes a pointer and then an integer"
    return None


def _find_index_error(node: Expr, base: Expr, index: Expr) -> str | None:
    if index.type.scalar_kind not in ("int", "bool"):
        return "an index is not an integer"
    if base.type.target:
        return None if node.type == base.type.target else "an element does not have its base's element type"
    is_vector_or_string = base.type.lanes > 1 or base.op == "const"
    return None if is_vector_or_string else "the base of an index is not a pointer, an array or a vector"


def _is_assignable(target: Expr) -> bool:
    base = target.base_object
    is_lvalue = base.op == "index" or (base.variable is not None and base.variable.kind != "parameter")
    return is_lvalue and target.type.kind != "array" and target.type.space != "constant"


def _is_condition(value: Expr) -> bool:
    return value.type.scalar_kind is not None


def _is_compatible(target: Type, value: Expr) -> bool:
    """Return whether `value` can be stored in a `target` with at most an implicit conversion."""
    source = value.type
    if target.kind == "pointer":
        # A constant may be a null pointer or a string.
        return source.kind == "pointer" or value.op == "const"
    if target.kind == "number":
        return source.kind == "number" and source.lanes in (1, target.lanes)
    # Records are not compared, since a derived class converts to its base.
    return source.kind == target.kind
