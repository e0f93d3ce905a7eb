"""Which values are computed two to an instruction, and which operations inactive lanes must skip."""

from kernelsweep.transform.ast import Type
from kernelsweep.transform.builtins.record import Trait
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import Expr


def _is_fast_call(call: Expr) -> bool:
    """Return whether `call` has no slow path: a generated helper, an intrinsic or a simple builtin."""
    return call.text.startswith(("kp_", "ks_", "__")) or Trait.FAST in call.builtin.traits


def is_half(type: Type, dialect: Dialect) -> bool:
    """Return whether `type` is the 16-bit scalar type for which `dialect` has paired arithmetic."""
    return type.scalar == dialect.scalar and type.scalar_kind == "float"


def needs_guard(value: Expr, dialect: Dialect) -> bool:
    """Return whether inactive lanes must skip `value`.

    Besides side effects, unpaired division and math functions take a slow path on undefined operands.
    """
    return value.may_have_side_effects or any(
        (node.text == "/" or (node.op == "call" and not _is_fast_call(node)))
        and node.type.scalar_kind == "float"
        and not is_half(node.type, dialect)
        for node in value.walk()
    )
