"""Lowers calls: work-item functions, barriers, built-ins, and helpers that cannot be inlined."""

import re

from kernelsweep.transform import ast
from kernelsweep.transform.analysis.call_graph import is_recursive, walk_reachable_nodes
from kernelsweep.transform.ast import VOID, Node, Type
from kernelsweep.transform.builtins.record import Effect
from kernelsweep.transform.ir.lower_expressions import ExpressionLowering
from kernelsweep.transform.ir.lower_warps import lower_shuffle, lower_warp_barrier
from kernelsweep.transform.ir.nodes import (
    Evaluate,
    Expr,
    SourceLocation,
    Verbatim,
    make_address,
    make_dereference,
)

NO_VALUE = Expr("const", VOID)


def is_inlinable(function: ast.Function) -> bool:
    """Return whether calls to `function` are inlined.

    Methods, recursive functions and those with `goto` or assembly are not. A generated `ks_` helper is
    inlined only if it takes a pointer, since its access may be vectorizable.
    """
    if function.record or is_recursive(function):
        return False
    if function.name.startswith("ks_") and not any(
        parameter.type.target for parameter in function.parameters
    ):
        return False
    return not any(node.kind in ("goto", "asm") for node in function.body.walk())


def is_thread_block(type: Type) -> bool:
    record = type.base.record
    return record is not None and record.start < 0 and record.name in ("thread_block", "thread_group")


def is_group_barrier(node: Node) -> bool:
    """Whether `node` calls a work-group barrier, under any of its names."""
    if node.builtin.operation == "group_sync":
        return bool(node.children) and is_thread_block(node.children[0].type)
    return Effect.BARRIER in node.builtin.effects


def lower_call(lowering: ExpressionLowering, node: Node, used: bool) -> Expr:
    """Lower a call that is not inlined. `used` is whether the caller reads its result."""
    name, type = node.op, lowering.lower_type(node.type).unqualified
    if node.function:
        return _emit_if_effect(lowering, _lower_helper_call(lowering, node, node.function, used), used)
    if query := node.builtin.launch_query:
        dimension = lowering.lower_rvalue(node.children[0]).constant
        if dimension is None:
            raise lowering.make_error(node, f"the dimension given to {name} is not a constant")
        return Expr("const", type, text=f"{name}({dimension})") if dimension else Expr("id", type, text=query)
    if node.builtin.operation == "global_offset" and node.children[0].unwrapped.value == 0:
        return Expr("id", type, text="global_offset")
    if collective := _lower_collective(lowering, node):
        return collective
    args = tuple(map(lowering.lower_rvalue, node.children))
    if node.builtin.operation == "load":
        return make_dereference(args[0])
    if name.startswith("operator "):  # The conversion of a __half_raw.
        return Expr("form", type, args, "(({type})({}))")
    if node.type.record and name == node.type.record.name:
        return Expr("call", type, args, lowering.lower_type.record_names[node.type.record])
    name = lowering.unit.code[node.start : node.end].partition("(")[0].strip()
    if (
        any(arg.type.kind == "pointer" for arg in args)
        or node.type.kind == "void"
        or Effect.IMPURE in node.builtin.effects
    ):
        template, location = (
            f"{name}({_make_placeholders(len(args))})",
            SourceLocation(lowering.unit, node.start),
        )
        effect = Expr("effect", type, args, template, builtin=node.builtin, location=location)
        return _emit_if_effect(lowering, effect, used)
    return Expr("call", type, args, name, builtin=node.builtin)


def _lower_collective(lowering: ExpressionLowering, node: Node) -> Expr | None:
    """Lower a builtin that involves other work-items; return None for any other builtin."""
    name, effects, operation = node.op, node.builtin.effects, node.builtin.operation
    if effects & (Effect.BARRIER | Effect.FENCE):
        text = " ".join(lowering.unit.code[node.start : node.end].split())
        lowering.block.append(
            Verbatim(f"{text};", is_barrier=Effect.BARRIER in effects, location=lowering.location)
        )
        return NO_VALUE
    if operation == "this_thread_block":
        return NO_VALUE
    if node.children and is_thread_block(node.children[0].type) and Effect.COLLECTIVE not in effects:
        if operation != "group_sync":
            raise lowering.make_error(
                node, f"thread_block supports only sync; use threadIdx instead of {name}"
            )
        lowering.block.append(Verbatim("__syncthreads();", is_barrier=True, location=lowering.location))
        return NO_VALUE
    if operation == "warp_shuffle":
        return lower_shuffle(lowering, node)
    if operation == "warp_barrier":
        lower_warp_barrier(lowering, node)
        return NO_VALUE
    if Effect.COLLECTIVE in effects:
        raise lowering.make_error(
            node, f"{name} is a collective operation across threads, which is not supported"
        )
    return None


def _lower_helper_call(lowering: ExpressionLowering, node: Node, function: ast.Function, used: bool) -> Expr:
    """Lower a call to the non-inlinable `function`, which must not depend on the work-item's identity."""
    pure = True
    for inner in walk_reachable_nodes([function]):
        builtin = inner.builtin
        text = lowering.unit.code[inner.start : inner.end] if inner.kind == "asm" else ""
        if builtin.launch_query or is_group_barrier(inner) or Effect.COLLECTIVE in builtin.effects:
            raise lowering.make_error(inner, f"{function.name} cannot be inlined, and it uses {inner.op}")
        if re.search(r"%+(n?tid|n?ctaid|lane|warp)|\b(bar|barrier|shfl|vote|mma|redux|match)\.", text):
            raise lowering.make_error(inner, "this assembly depends on the thread that runs it")
        if inner.variable and inner.variable.space == "local":
            raise lowering.make_error(inner, f"{function.name} cannot be inlined, and it uses local memory")
        reads_global = inner.variable and inner.variable.kind == "global" and inner.value is None
        pure &= not (
            reads_global
            or "volatile" in text
            or inner.type.kind == "pointer"
            or Effect.IMPURE in builtin.effects
        )
    # The generated `ks_` helpers take addresses only to reinterpret their arguments.
    pure |= function.name.startswith("ks_")
    type, argument_nodes = lowering.lower_type(node.type).unqualified, list(node.children)
    if function.result.type.kind == "reference" and used:
        raise lowering.make_error(node, f"{function.name} returns a reference and cannot be inlined")
    args, name = [], function.entry
    if function.takes_object:
        receiver = lowering.lower_rvalue(argument_nodes.pop(0))
        receiver = make_dereference(receiver) if receiver.type.kind == "pointer" else receiver
        is_const_method = re.search(
            r"\)\s*const\s*\Z", lowering.unit.code[function.name_offset : function.body.start]
        )
        args, name = [receiver if is_const_method else make_address(receiver, "")], f"({{}}).{function.name}"
        pure &= bool(is_const_method)
    for parameter, arg in zip(function.parameters, argument_nodes, strict=False):
        is_mutable_reference = (
            parameter.type.kind == "reference" and parameter.type.target and not parameter.type.target.const
        )
        args.append(
            make_address(lowering.lower_mutable_lvalue(arg), "")
            if is_mutable_reference
            else lowering.lower_rvalue(arg)
        )
        pure &= not is_mutable_reference and args[-1].type.kind != "pointer"
    if function.record and function.name == function.record.name:
        name = lowering.lower_type.record_names[type.record] if type.record else type.distinct_name
    if pure and not function.takes_object and (function.name.startswith("ks_") or function.record):
        return Expr("call", type, tuple(args), name)
    return Expr(
        "form" if pure and function.takes_object else "effect",
        type,
        tuple(args),
        f"{name}({_make_placeholders(len(argument_nodes))})",
        location=SourceLocation(lowering.unit, node.start),
    )


def _emit_if_effect(lowering: ExpressionLowering, call: Expr, used: bool) -> Expr:
    if call.op != "effect":
        return call
    if used and call.type != VOID:
        return lowering.declare_temporary("result", call)
    lowering.block.append(Evaluate(call, location=lowering.location))
    return NO_VALUE


def _make_placeholders(count: int) -> str:
    return ", ".join(["{}"] * count)
