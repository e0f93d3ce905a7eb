"""The entry point of the IR: lowers a kernel's AST."""

from collections.abc import Collection, Container
from dataclasses import replace

from kernelsweep.transform import ast
from kernelsweep.transform.analysis.call_graph import walk_reachable_nodes
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.ir.lower_statements import StatementLowering
from kernelsweep.transform.ir.nodes import (
    Declare,
    IRKernel,
    IRVariable,
    NameAllocator,
    SourceLocation,
    find_assigned_variables,
    find_escaped_variables,
    make_address,
    make_dereference,
    make_read,
    rewrite_expressions,
)
from kernelsweep.transform.ir.verifier import verify_kernel


def lower_kernel(
    unit: ast.TranslationUnit,
    function: ast.Function,
    *,
    reserved_names: Collection[str] = (),
    unrolled: Container[object] = (),
) -> IRKernel:
    """Return new IR for the kernel `function` of `unit`, or raise `LoweringError`.

    Only the leading declarations, which copy or alias it, refer to a variable with one of `reserved_names`,
    so a pass may declare those names in nested scopes. The loops whose `unroll_key` in an earlier lowering is
    in `unrolled` are fully unrolled.
    """
    head_start = max(unit.code.rfind(end, 0, function.name_offset) for end in ";}") + 1
    head_words = WORD.findall(unit.code, head_start, function.name_offset)
    names = NameAllocator([*reserved_names, *head_words, *_list_visible_names(unit, function)])
    lowering = StatementLowering(unit, names, function, unrolled)
    parameters = [
        IRVariable(parameter.name, lowering.lower_type(parameter.type), "parameter")
        for parameter in function.parameters
    ]
    lowering.bindings |= dict(zip(function.parameters, map(make_read, parameters), strict=True))
    body = lowering.lower_function_body(function, None)
    kernel = IRKernel(
        SourceLocation(unit, function.body.start),
        unit.text[head_start : function.body.start],
        body,
        parameters,
        lowering.memory_variables,
        lowering.initializers,
        lowering.find_integer_macros(),
        names,
        lowering.lower_type.record_names,
        lowering.lower_type.typedefs,
    )
    _copy_parameters(kernel, reserved_names)
    _alias_memory_variables(kernel, reserved_names)
    verify_kernel(kernel, "lowering")
    return kernel


def _list_visible_names(unit: ast.TranslationUnit, function: ast.Function) -> list[str]:
    """Return the names that a local variable of `function` must not shadow once its helpers are inlined."""
    declarations = (unit.variables, unit.functions, unit.records, function.parameters)
    nodes = walk_reachable_nodes([function])
    return [
        *unit.expanded.macros,
        *(declaration.name for group in declarations for declaration in group),
        *(node.op for node in nodes if node.kind == "call"),
    ]


def _copy_parameters(kernel: IRKernel, reserved_names: Container[str]) -> None:
    """Replace each parameter that is modified, or whose name is reserved, with a private copy."""
    modified = find_assigned_variables(kernel.body) | find_escaped_variables(kernel.body)
    for index, variable in enumerate(kernel.parameters):
        if variable in modified or variable.name in reserved_names:
            # The body already refers to `variable`, so that object becomes the copy.
            kernel.parameters[index] = parameter = replace(variable)
            variable.name, variable.kind = kernel.names.allocate_name(variable.name), "private"
            kernel.body.insert(0, Declare(variable, make_read(parameter), location=kernel.location))


def _alias_memory_variables(kernel: IRKernel, reserved_names: Container[str]) -> None:
    """Access each variable in memory whose name is reserved through a pointer."""
    for variable in kernel.memory_variables:
        if variable.name in reserved_names:
            address = make_address(make_read(variable))
            pointer = kernel.names.create_variable(variable.name, address.type)
            rewrite_expressions(kernel.body, {make_read(variable): make_dereference(make_read(pointer))}.get)
            kernel.body.insert(0, Declare(pointer, address, location=kernel.location))
