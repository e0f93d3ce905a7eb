"""Merges the stores of a branch's two arms, so that they can be one wide store."""

from kernelsweep.transform.ir.nodes import (
    Assign,
    Block,
    Declare,
    If,
    NameAllocator,
    WhileLoop,
    find_defined_variables,
    make_read,
)


def sink_stores(block: Block, names: NameAllocator) -> None:
    """Where both arms of a branch end with a store to the same lvalue, move that store after the branch."""
    result: Block = []
    for statement in block:
        result.append(statement)
        if isinstance(statement, WhileLoop):
            sink_stores(statement.body, names)
        elif isinstance(statement, If):
            sink_stores(statement.then_block, names)
            sink_stores(statement.else_block, names)
            result[-1:] = _sink_branch_stores(statement, names)
    block[:] = result


def _sink_branch_stores(branch: If, names: NameAllocator) -> Block:
    stores = [
        last
        for arm in (branch.then_block, branch.else_block)
        for last in arm[-1:]
        if isinstance(last, Assign)
    ]
    if len(stores) < 2 or (target := stores[0].target) != stores[1].target or not target.in_memory:
        return [branch]
    defined = find_defined_variables([branch])
    indices = (part.args[1] for part in target.walk() if part.op == "index")
    if target.variables & defined or any(index.may_have_side_effects for index in indices):
        return [branch]
    stored_value = names.create_variable("chosen", target.type)
    for store in stores:
        store.target = make_read(stored_value)
    return [
        Declare(stored_value, location=branch.location),
        branch,
        Assign(target, make_read(stored_value), location=stores[0].location),
    ]
