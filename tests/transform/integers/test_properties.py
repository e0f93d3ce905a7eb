"""Seeded random kernels: every inferred range is sound, and every conversion is bit-exact."""

import pytest

from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.value_ranges import RangeAnalysis
from kernelsweep.transform.integers.inputs import InputRanges, analyze_aliases
from kernelsweep.transform.integers.type_names import INTEGER_TYPE_NAMES
from kernelsweep.transform.signatures import build_conversion, parse_request, select_kernels
from kernelsweep.transform.source_rewriter import SourceRewriter
from support.integer_runner import (
    RandomIntegerKernel,
    convert_integers,
    create_integer_request,
    run_integer_kernel,
)

pytestmark = pytest.mark.slow

# Random code overflows signed integers, which an optimiser treats as undefined behaviour.
UNOPTIMIZED_OPTIONS = ("-cl-opt-disable", "-w")
RANGE_CHECK_FUNCTIONS = "".join(
    f"{name} in_{name}({name} x, {name} low, {name} high, int line, __global int *bad)"
    "{ if (x < low || x > high) *bad = line; return x; }\n"
    for name in ("int", "uint", "long", "ulong")
)


def instrument_factors(conversion_request):
    """Return a conversion that checks each factor against its inferred range at run time."""
    unit = parse_request(conversion_request)
    aliases = analyze_aliases(CallGraph(unit), conversion_request, select_kernels(unit))
    inputs = InputRanges(aliases, conversion_request, select_kernels(unit), generalize=False)
    analysis, edits = RangeAnalysis(aliases, inputs.entry_points, inputs.memory_ranges), SourceRewriter(unit)
    for node in (node for nodes in aliases.call_graph.nodes.values() for node in nodes):
        if node.kind == "binary" and node.op == "*":
            for factor, claimed in zip(
                node.children, analysis.factor_ranges.get(node, [(1, 0)] * 2), strict=True
            ):
                low, high = (f"{bound % 2**64}ul" for bound in claimed)
                line = unit.format_location(node.start).rpartition(":")[2]
                edits.wrap(
                    factor,
                    f"in_{INTEGER_TYPE_NAMES['opencl'][node.type.scalar]}(",
                    f", {low}, {high}, {line}, bad)",
                )
    return build_conversion(conversion_request, edits.apply(), RANGE_CHECK_FUNCTIONS)


def check_random_kernel(device, seed):
    """Return the numbers of narrowed multiplies and narrowed buffers."""
    kernel = RandomIntegerKernel(seed)
    values, checked = (
        kernel.values(),
        instrument_factors(create_integer_request(kernel.text, "int24", kernel.call())),
    )
    expected = run_integer_kernel(device, checked, values, options=UNOPTIMIZED_OPTIONS)
    assert expected["bad"] == [0], kernel.text
    conversions = [convert_integers(kernel.text, name, kernel.call()) for name in ("int24", "int16")]
    for conversion in conversions:
        assert run_integer_kernel(device, conversion, values, options=UNOPTIMIZED_OPTIONS) == expected, (
            conversion.text
        )
    return [sum(decision.narrowed for decision in conversion.plan) for conversion in conversions]


def test_random_kernels_have_sound_ranges_and_exact_results(cpu):
    multiplies, stores = zip(*(check_random_kernel(cpu, seed) for seed in range(30)), strict=True)
    assert sum(multiplies) > 80
    assert sum(stores) > 80
