"""Lowers a kernel for packing, and refuses one that packing would break."""

from collections.abc import Container, Iterator

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.transform import ast
from kernelsweep.transform.codegen.packing_helpers import RESERVED_NAMES
from kernelsweep.transform.ir.lower_expressions import LoweringError
from kernelsweep.transform.ir.lowering import lower_kernel
from kernelsweep.transform.ir.nodes import Declare, Expr, IRKernel, SourceLocation, WhileLoop, walk_statements


def lower_packable_kernel(
    unit: ast.TranslationUnit,
    function: ast.Function,
    unrolled: Container[object] = (),
) -> IRKernel:
    """Return the IR of `function`, or raise UnsupportedError with the location of what prevents packing."""
    try:
        kernel = lower_kernel(unit, function, reserved_names=RESERVED_NAMES, unrolled=unrolled)
    except LoweringError as error:
        raise UnsupportedError(f"{error.location}: cannot pack {function.name}: {error.reason}") from None
    for location, reason in _find_illegal_constructs(unit, kernel):
        raise UnsupportedError(f"{location}: cannot pack {function.name}: {reason}")
    return kernel


def _find_illegal_constructs(
    unit: ast.TranslationUnit, kernel: IRKernel
) -> Iterator[tuple[SourceLocation, str]]:
    """Yield the location and the reason for each construct that the IR can express but lanes cannot run."""
    loops = (statement for statement in walk_statements(kernel.body) if isinstance(statement, WhileLoop))
    for statement in (statement for loop in loops for statement in walk_statements([loop])):
        if isinstance(statement, Declare) and (call := statement.value) and _may_acquire_lock(call):
            yield (
                call.location or statement.location,
                f"{call.text.partition('(')[0]} in a loop may be a lock, "
                "on which the lanes of a thread would deadlock",
            )
    for name in sorted(unit.expanded.macros.keys() & RESERVED_NAMES):
        yield kernel.location, f"the macro '{name}' conflicts with a name that packed code uses"
    if "__block_size__" in kernel.declaration_head:
        yield kernel.location, "__block_size__ fixes the block size, which packing changes"


def _may_acquire_lock(call: Expr) -> bool:
    """Return whether `call` is an atomic exchange that stores a constant."""
    # OpenCL 2.0's compare-exchange takes the expected value by pointer, before the new one.
    if call.builtin.operation == "compare_exchange":
        return all(arg.op == "const" for arg in call.args[2:])
    return call.builtin.operation == "exchange" and all(arg.op == "const" for arg in call.args[1:])
