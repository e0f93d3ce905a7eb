"""The constant counter values of a lowered loop, for unrolling."""

from kernelsweep.transform.ir.nodes import (
    Assign,
    Declare,
    Statement,
    WhileLoop,
    find_assigned_variables,
    find_escaped_variables,
    make_read,
)

MAX_UNROLL_TRIP_COUNT = 11


def get_counter_values(initializer: Statement | None, loop: WhileLoop) -> range:
    """Return the values of a counter with constant bounds and step.

    The range is empty for any other loop, and for one with over MAX_UNROLL_TRIP_COUNT iterations.
    """
    test, step = loop.condition, loop.step[0] if len(loop.step) == 1 else None
    if not (
        isinstance(initializer, Declare | Assign)
        and initializer.value
        and isinstance(step, Assign)
        and test.op == "binary"
    ):
        return range(0)
    counter = make_read(initializer.variable) if isinstance(initializer, Declare) else initializer.target
    if not (
        counter.variable and counter == test.args[0] == step.target and step.value.args[:1] == (counter,)
    ):
        return range(0)
    start, end, stride = initializer.value.constant, test.args[1].constant, step.value.args[-1].constant
    if (
        start is None
        or end is None
        or (stride or 0) <= 0
        or step.value.text != "+"
        or test.text not in ("<", "<=")
    ):
        return range(0)
    if counter.variable in find_assigned_variables(loop.body) | find_escaped_variables(loop.body):
        return range(0)
    values = range(start, end + (test.text == "<="), stride or 1)
    return values if len(values) <= MAX_UNROLL_TRIP_COUNT else range(0)
