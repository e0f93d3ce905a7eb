"""Lowers CUDA's warp shuffles and warp barrier."""

from kernelsweep.transform.ast import Node
from kernelsweep.transform.ir.lower_expressions import ExpressionLowering
from kernelsweep.transform.ir.nodes import BOOL, INT, Expr, WarpBarrier, make_binary, make_cast, make_integer

WARP_SIZE = 32


def lower_shuffle(lowering: ExpressionLowering, node: Node) -> Expr:
    """Lower any form of `__shfl_sync` to a `shuffle` from an absolute lane, selected if that is in range."""
    member_mask, value, lane_operand, *rest = map(lowering.lower_rvalue, node.children)
    if member_mask.constant is None:
        raise lowering.make_error(node, f"the mask given to {node.op} is not a constant")
    value, lane_operand = lowering.declare_temporary("sent", value), make_cast(lane_operand, INT)
    size = make_cast(rest[0], INT) if rest else make_integer(WARP_SIZE)
    lane = lowering.declare_temporary("lane", Expr("id", INT, text="lane"))
    segment_lane = make_binary("&", lane, make_binary("-", size, make_integer(1)))
    start = make_binary("-", lane, segment_lane)
    source = {
        "__shfl_sync": make_binary(
            "+", start, make_binary("&", lane_operand, make_binary("-", size, make_integer(1)))
        ),
        "__shfl_up_sync": make_binary("-", lane, lane_operand),
        "__shfl_down_sync": make_binary("+", lane, lane_operand),
        "__shfl_xor_sync": make_binary("^", lane, lane_operand),
    }[node.op]
    source = lowering.declare_temporary("source", source)
    if node.op == "__shfl_up_sync":
        in_segment = make_binary(">=", source, start, BOOL)
    else:
        in_segment = make_binary("<", source, make_binary("+", start, size), BOOL)
    is_uniform = all(
        part.op in ("binary", "cast")
        or part.constant is not None
        or part.variable in lowering.uniform_counters
        for part in (*lane_operand.walk(), *size.walk())
    )
    received = Expr(
        "shuffle",
        value.type,
        (value, source),
        "uniform" * is_uniform,
        number=member_mask.constant % 2**WARP_SIZE,
    )
    return Expr("select", value.type, (in_segment, lowering.declare_temporary("received", received), value))


def lower_warp_barrier(lowering: ExpressionLowering, node: Node) -> None:
    member_mask = lowering.lower_rvalue(node.children[0]).constant if node.children else 2**WARP_SIZE - 1
    if member_mask is None:
        raise lowering.make_error(node, "the mask given to __syncwarp is not a constant")
    lowering.block.append(WarpBarrier(member_mask % 2**WARP_SIZE, location=lowering.location))
