"""The float and integer alias analyses give the same partition for the same pointer flow."""

import pytest

from kernelsweep.core.sources import Sources
from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.escape import IntegerAliasAnalysis
from kernelsweep.transform.floats.program_analysis import build_dataflow
from kernelsweep.transform.frontend.parser import parse


@pytest.mark.parametrize("scalar", ["float", "int"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[0] = b[0];", {"a"}),
        ("a = b + n;", {"a", "b"}),
        ("a = &(b)[n];", {"a", "b"}),
        ("a = (c++, b++);", {"a", "b"}),
        ("a = n ? b : c;", {"a", "b", "c"}),
        ("a = advance(b);", {"a", "b", "p", "result"}),
    ],
)
def test_pointer_flow_merges_classes(scalar, body, expected):
    pointer = f"__global {scalar} *"
    text = f"""{pointer}advance({pointer}p) {{ return p + 1; }}
    __kernel void k({pointer}a, {pointer}b, {pointer}c, int n) {{ {body} }}"""
    unit = parse(Sources.from_text(text, "opencl"), {})
    aliases = (
        build_dataflow(unit, ()).alias_classes
        if scalar == "float"
        else IntegerAliasAnalysis(CallGraph(unit), ())
    )
    variables = aliases[unit.kernels["k"].parameters[0]].variables
    assert {"result" if variable.kind == "result" else variable.name for variable in variables} == expected
