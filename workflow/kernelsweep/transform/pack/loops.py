"""Classifies the bottleneck of a packed loop, and chooses its unroll factor."""

from kernelsweep.transform.builtins.families import FUSED
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.nodes import WhileLoop, is_barrier, walk_expressions, walk_statements
from kernelsweep.transform.pack.pairing import is_half
from kernelsweep.transform.pack.printer import LaneMask
from kernelsweep.transform.pack.uniformity import UniformityAnalysis
from kernelsweep.transform.pack.vectorize_expressions import needs_broadcast

MAX_UNROLLED_STATEMENTS = 20
MAX_SHORT_CHAIN_OPERATIONS = 4
_ONE_INSTRUCTION = ("+", "-", "*", "ks_fma")


def is_compute_only(loop: WhileLoop, uniformity: UniformityAnalysis) -> bool:
    """Return whether `loop` is long, is not divergent, and indexes only uniform memory."""
    accesses = (node for node in walk_expressions(loop.body) if node.op == "index")
    is_long_and_uniform = not (loop.unroll_key or uniformity.is_divergent(loop))
    return is_long_and_uniform and all(
        access.in_memory and uniformity.is_uniform(access) for access in accesses
    )


def is_register_bound(loop: WhileLoop, uniformity: UniformityAnalysis, dialect: Dialect) -> bool:
    """Return whether `loop` is limited by register bandwidth.

    NVIDIA GPUs read two registers per cycle, one from each bank. A third operand is free only while one warp
    reuses it, which requires eight independent pairs.
    """
    return is_compute_only(loop, uniformity) and needs_broadcast(loop.body, uniformity, dialect)


def choose_unroll_pragma(
    loop: WhileLoop, uniformity: UniformityAnalysis, dialect: Dialect, mask: LaneMask | None
) -> str:
    """Return the unroll pragma for `loop`, or an empty string.

    Compilers consider a packed body too long to unroll, although with fewer threads it benefits more.
    """
    if loop.pragma:
        return loop.pragma
    body_statements = list(walk_statements(loop.body))
    if any(isinstance(statement, WhileLoop) or is_barrier(statement) for statement in body_statements):
        return ""
    has_constant_bound = any(arg.constant is not None for arg in loop.condition.args)
    compute_only = is_compute_only(loop, uniformity)
    if uniformity.width == 1 or (mask and mask.partial):
        # These versions rarely run, and unrolling them would dominate the compile time.
        return "#pragma unroll 4" if has_constant_bound and compute_only else ""
    if mask and not compute_only:
        return ""
    if loop.unroll_key and len(body_statements) <= 2 * MAX_UNROLLED_STATEMENTS:
        return "#pragma unroll"
    if len(body_statements) > MAX_UNROLLED_STATEMENTS or loop.break_flag:
        return ""
    operations = [
        node for node in walk_expressions(loop.body) if node.args and not uniformity.is_uniform(node)
    ]
    paired = all(
        is_half(node.type, dialect) and (node.text in _ONE_INSTRUCTION or node.builtin.family in FUSED)
        for node in operations
    )
    if paired and len(operations) <= 2 * MAX_SHORT_CHAIN_OPERATIONS and compute_only:
        return f"#pragma unroll {64 if len(operations) <= MAX_SHORT_CHAIN_OPERATIONS else 32}"
    is_small = len(body_statements) <= MAX_UNROLLED_STATEMENTS // 2
    return f"#pragma unroll {16 if has_constant_bound and is_small else 4}"
