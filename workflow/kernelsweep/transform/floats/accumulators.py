"""Find accumulators. An fp16 sum stagnates at 2,048 times its addends, a bf16 sum at 256 times."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.analysis.graphs import find_reachable, find_strong_components
from kernelsweep.transform.analysis.induction import InductionVariables
from kernelsweep.transform.analysis.syntax import split_loop
from kernelsweep.transform.ast import Function, Node, Variable
from kernelsweep.transform.builtins.families import (
    FUSED,
)
from kernelsweep.transform.floats.expression_graph import FloatDataflow, FloatExpression
from kernelsweep.transform.floats.pointers import PointerResolver
from kernelsweep.transform.floats.slots import FloatAliasClass


def find_addends(expression: FloatExpression) -> tuple[list[Node], bool]:
    """Return `(leaves, has_addition)`: the leaves that reach the root unscaled, and whether any are added."""
    leaves, has_addition, pending = [], False, [expression.root]
    while pending:
        node = pending.pop()
        if (operation := expression.operations.get(node)) is None:
            leaves.append(node)
        elif node.op in ("+", "-", "+=", "-=") or operation.family in ("add", "sub", "group_sum", *FUSED):
            has_addition |= node.kind != "unary"
            pending += operation.operands[2:] if operation.family in FUSED else operation.operands
        elif not expression.is_arithmetic(node):
            pending += operation.operands
    return leaves, has_addition


def _find_revisiting_loops(expression: FloatExpression, induction: InductionVariables) -> set[Node]:
    """Return the enclosing loops in which several iterations store to the same `expression.target`."""
    if expression.target is None or not expression.loops:
        return set()
    base = _find_base_variable(expression.target)
    is_local = base is not None and base.kind == "local" and base.type.kind not in ("pointer", "reference")
    outlived_loops = {loop for loop in expression.loops if not (is_local and base and _is_inside(base, loop))}
    return outlived_loops - induction.find_advancing_loops(expression.target, expression.loops)


def _is_inside(variable: Variable, loop: Node) -> bool:
    body = split_loop(loop).body
    return body.start <= variable.name_offset < body.end


def _find_base_variable(node: Node) -> Variable | None:
    return next(
        (
            descendant.variable
            for descendant in node.walk()
            if descendant.kind == "name" and not descendant.type.integer
        ),
        None,
    )


def find_accumulators(dataflow: FloatDataflow, repeated_kernels: Iterable[Function]) -> set[FloatAliasClass]:
    """Return the classes on a loop-carried cycle of additions, and those of reductions and running products.

    Launches of `repeated_kernels`, and calls inside a loop, count as loop iterations.
    """
    alias_classes, code = dataflow.alias_classes, dataflow.alias_classes.unit.code
    induction = InductionVariables(dataflow.updates)
    in_loops = (node.function for node, _, is_in_loop in dataflow.calls if is_in_loop and node.function)
    repeated = set(find_reachable_functions([*repeated_kernels, *in_loops]))
    sums: set[FloatAliasClass] = set()
    streaming_loops: dict[FloatAliasClass, set[Node]] = defaultdict(set)
    sources: dict[FloatAliasClass, list[FloatAliasClass]] = defaultdict(list)
    addition_edges, loop_carried_edges = [], []
    for expression in dataflow.expressions:
        if expression.sink is None:
            continue
        sink, (nodes, has_addition) = alias_classes[expression.sink], find_addends(expression)
        terms = {node: alias_classes[entity] for node in nodes if (entity := expression.leaves[node].entity)}
        sink_reads = [
            node
            for node, leaf in expression.leaves.items()
            if leaf.entity and alias_classes[leaf.entity] is sink
        ]
        # The loops in which every iteration reads new data.
        input_loops = set[Node]()
        for node, leaf in expression.leaves.items() if expression.loops else ():
            if leaf.entity and node not in sink_reads:
                input_loops |= (
                    streaming_loops[alias_classes[leaf.entity]]
                    if node.kind == "name"
                    else induction.find_advancing_loops(node, expression.loops)
                )
        if not sink.in_memory:
            streaming_loops[sink] |= input_loops
        if sink_reads and sink not in terms.values():
            if (revisiting_loops := _find_revisiting_loops(expression, induction)) and _is_scaled_accumulator(
                expression, sink_reads, bool(input_loops & revisiting_loops)
            ):
                sums.add(sink)
            continue
        if has_addition and _is_reduction_step(
            code, [node for node in sink_reads if node in terms], expression
        ):
            sums.add(sink)
        if expression.loops or expression.function in repeated:
            sources[sink] += terms.values()
            edges = [(sink, alias_class) for alias_class in terms.values()]
            addition_edges += edges * has_addition
            between_calls = (
                expression.function in repeated and expression.target and _outlives_call(expression.target)
            )
            loop_carried_edges += (
                edges if between_calls or _find_revisiting_loops(expression, induction) else []
            )
    component = find_strong_components(sources)
    cycles = [
        {component[sink] for sink, alias_class in edges if component[sink] is component[alias_class]}
        for edges in (addition_edges, loop_carried_edges)
    ]
    return sums | {
        alias_class for alias_class, root in component.items() if root in cycles[0] and root in cycles[1]
    }


def _is_scaled_accumulator(
    expression: FloatExpression, sink_reads: list[Node], has_streaming_input: bool
) -> bool:
    """Whether a value scaled in each iteration is a running product or a rescaled running sum.

    `v = a * v + b` with loop-invariant `a` and `b` is neither: it converges, and its errors decay.
    """
    root = expression.root.unwrapped
    if root.op in ("*", "*=") and len(sink_reads) == 1 and sink_reads[0] in root.children:
        return True
    arithmetic = (
        operation.operands
        for node, operation in expression.operations.items()
        if node.kind in ("binary", "assign") or operation.family in FUSED
    )
    return has_streaming_input and any(
        operand.unwrapped in sink_reads for operands in arithmetic for operand in operands
    )


def _is_reduction_step(code: str, sink_terms: list[Node], expression: FloatExpression) -> bool:
    """Whether `expression` adds another thread's value or another element of its own array."""
    if not sink_terms or (target := expression.target) is None:
        return False
    if any(operation.family == "shuffle" for operation in expression.operations.values()):
        return True
    elements = [
        term
        for term in sink_terms
        if term.kind == target.kind == "index" and _find_base_variable(term) is _find_base_variable(target)
    ]
    target_text, *element_texts = (
        "".join(code[node.start : node.end].split()) for node in (target, *elements)
    )
    return bool(set(element_texts) - {target_text}) and (
        target_text in element_texts or bool(expression.loops)
    )


def _outlives_call(target: Node) -> bool:
    base = _find_base_variable(target)
    return base is None or base.kind == "global" or base.type.kind in ("pointer", "reference")


def find_intermediate_sums(dataflow: FloatDataflow, sums: set[FloatAliasClass]) -> set[FloatAliasClass]:
    """Return the classes that carry a sum between accumulators or atomics, by copies and additions.

    A register that receives the result of an atomic is always included.
    """
    alias_classes = dataflow.alias_classes
    successors: dict[FloatAliasClass, list[FloatAliasClass]] = defaultdict(list)
    predecessors: dict[FloatAliasClass, list[FloatAliasClass]] = defaultdict(list)
    operands = {child.unconverted for call in dataflow.atomics for child in call.children}
    pointers = PointerResolver(alias_classes, None)
    addresses = (pointers.get_entity(call.children[0]) for call in dataflow.atomics)
    sums = sums | {alias_classes[entity] for entity in addresses if entity}
    fetched, extrema, consumed = set[FloatAliasClass](), set[FloatAliasClass](), set(sums)
    for expression in dataflow.expressions if sums or dataflow.atomics else ():
        nodes, _ = find_addends(expression)
        terms = [alias_classes[entity] for node in nodes if (entity := expression.leaves[node].entity)]
        if expression.root in operands:
            consumed.update(terms)
        if expression.sink:
            sink = alias_classes[expression.sink]
            predecessors[sink] += terms
            for term in terms:
                successors[term].append(sink)
            if not sink.in_memory and any(node in dataflow.atomics for node in nodes):
                fetched.add(sink)
            if (
                dataflow.reads_sink(expression)
                and expression.is_copy
                and expression.root.unwrapped.kind == "call"
            ):
                extrema.add(sink)
    # A running maximum may share a scratch array with a sum without ever holding that sum.
    downstream = set(find_reachable(sums | fetched, successors.__getitem__)) - extrema
    upstream = find_reachable(consumed, predecessors.__getitem__)
    return (fetched | downstream.intersection(upstream)) - sums


def find_feeding_products(dataflow: FloatDataflow, sums: set[FloatAliasClass]) -> Iterator[FloatAliasClass]:
    """Yield the registers that hold a product that is added to one of `sums`."""
    products = {
        dataflow.alias_classes[expression.sink]
        for expression in dataflow.expressions
        if expression.sink and (expression.root.unwrapped.op == "*" or expression.root.unwrapped.op == "dot")
    }
    for expression in dataflow.expressions:
        if expression.sink and dataflow.alias_classes[expression.sink] in sums:
            nodes, has_addition = find_addends(expression)
            terms = (
                dataflow.alias_classes[entity]
                for node in nodes
                if has_addition and (entity := expression.leaves[node].entity)
            )
            yield from (
                alias_class for alias_class in terms if alias_class in products and not alias_class.in_memory
            )
