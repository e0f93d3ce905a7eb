import json

import pytest

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.source_map import SourceMap, encode_value_types

HEADER = b"#pragma once\nfloat square(float v)\n{\n    float product = v * v;\n    return product;\n}\n"
KERNEL = b"""// y is the sum of squares of x
#include "square.h"
kernel void k(global const float *x, global float *y)
{
    int i = get_global_id(0);
    float sum = 0.0f;
    for (int j = 0; j < 64; ++j)
        sum += square(x[i]);
    y[i] = sum;
}
"""
SOURCES = Sources("opencl", {"k.cl": KERNEL, "square.h": HEADER}, ("k.cl",))


def convert_sources(precision):
    conversion = pipeline.convert(
        ConversionRequest(SOURCES, PRECISIONS[precision], {}, (), DeviceCapabilities())
    )
    return conversion, SourceMap(conversion.text, conversion.inlined_line_counts)


def list_own_lines(source_map):
    bounds = source_map.list_generated_lines()
    generated = {
        n for first, last in zip(bounds[::2], bounds[1::2], strict=True) for n in range(first, last + 1)
    }
    return [
        line for number, line in enumerate(source_map.lines, 1) if number not in generated and line.strip()
    ]


def test_own_lines_of_the_original_are_exactly_the_files():
    kernel_lines, header_lines = KERNEL.decode().splitlines(), HEADER.decode().splitlines()
    assert list_own_lines(convert_sources("original")[1]) == [
        kernel_lines[0],
        *header_lines[1:],
        *kernel_lines[2:],
    ]


@pytest.mark.parametrize("precision", ["fp64", "fp16", "bf16", "fp16-packed", "bf16-packed"])
def test_helpers_are_generated_and_each_value_is_found(precision):
    conversion, source_map = convert_sources(precision)
    own_lines = list_own_lines(source_map)
    assert own_lines[0] == "// y is the sum of squares of x"
    assert not any(line.startswith(("#line", "#define", "#endif", "typedef")) for line in own_lines)
    entries = map(json.loads, encode_value_types(conversion.plan, source_map, conversion.pack > 1))
    by_name = {entry["name"]: entry for entry in entries}
    assert (by_name["k.sum"]["file"], by_name["k.sum"]["line"]) == ("k.cl", 6)
    assert by_name["k.sum"]["type"] == ("fp64" if precision == "fp64" else "fp32")
    for name, expected in (("k.x", "kernel void k("), ("k.sum", " sum"), ("square.product", " product = ")):
        assert expected in source_map.lines[by_name[name]["source_line"] - 1]
