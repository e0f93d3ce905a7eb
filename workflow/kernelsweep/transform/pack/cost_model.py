"""Chooses the default pack width."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod

from kernelsweep.core.errors import UnsupportedError
from kernelsweep.transform import ast
from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.ir.lower_calls import is_group_barrier
from kernelsweep.transform.ir.nodes import WhileLoop, walk_statements
from kernelsweep.transform.options import KernelCall
from kernelsweep.transform.pack.analysis import PackingAnalysis
from kernelsweep.transform.pack.legality import lower_packable_kernel
from kernelsweep.transform.pack.loops import is_compute_only, is_register_bound
from kernelsweep.transform.pack.uniformity import UniformityAnalysis

WIDTHS = (2, 4, 8, 16)
# The thread counts at which a large GPU hides memory latency and arithmetic latency.
MIN_THREADS_MEMORY_BOUND, MIN_THREADS_COMPUTE_BOUND = 2**17, 2**15
# With more bytes of private variables than this, eight lanes of them reduce occupancy.
MAX_PRIVATE_BYTES = 96


def choose_default_width(
    unit: ast.TranslationUnit,
    functions: Sequence[ast.Function],
    dialect: Dialect,
    calls: Sequence[KernelCall],
) -> int:
    """Return the largest width that leaves `calls` enough threads, and each thread enough registers."""
    reachable_functions = find_reachable_functions(functions)
    kinds = {node.kind for function in reachable_functions for node in function.body.walk()}
    variables = (
        variable
        for function in reachable_functions
        for variable in function.locals
        if variable.space == "private"
    )
    private_bytes = sum(variable.type.size for variable in variables)
    elements = (parameter.type.target for function in functions for parameter in function.parameters)
    has_vector_buffers = any(element and element.lanes > 1 for element in elements)
    has_barriers = any(
        is_group_barrier(node) for function in reachable_functions for node in function.body.walk()
    )
    width, min_threads = (
        8 if private_bytes <= MAX_PRIVATE_BYTES and not has_vector_buffers else 4,
        MIN_THREADS_MEMORY_BOUND,
    )
    if width == 8 and len(functions) == 1 and not has_barriers and kinds.intersection(ast.LOOPS):
        for loop, uniformity in _find_compute_only_loops(unit, functions[0], dialect, calls):
            min_threads = MIN_THREADS_COMPUTE_BOUND
            if (
                dialect.has_register_hints
                and is_register_bound(loop, uniformity, dialect)
                and 2 * private_bytes <= MAX_PRIVATE_BYTES
            ):
                width = 16
    if not calls:
        return width
    launch = max((call.launch for call in calls), key=lambda candidate: prod(candidate.global_size))
    max_width = prod(launch.global_size) // min_threads
    if launch.local_size and has_barriers:
        max_width = min(max_width, prod(launch.local_size) // 64, launch.local_size[0])
    return max((candidate for candidate in WIDTHS if candidate <= min(width, max_width)), default=2)


def _find_compute_only_loops(
    unit: ast.TranslationUnit, function: ast.Function, dialect: Dialect, calls: Sequence[KernelCall]
) -> Iterator[tuple[WhileLoop, UniformityAnalysis]]:
    """Yield the long loops of `function` if all of them are compute-only."""
    with suppress(UnsupportedError):
        analysis = PackingAnalysis(
            lower_packable_kernel(unit, function), 8, calls, dialect.language == "cuda"
        )
        loops = [
            statement
            for statement in walk_statements(analysis.body)
            if isinstance(statement, WhileLoop) and not statement.unroll_key
        ]
        if all(is_compute_only(loop, analysis.uniformity) for loop in loops):
            yield from ((loop, analysis.uniformity) for loop in loops)
