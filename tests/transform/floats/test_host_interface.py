"""Types of buffers that the host shares between kernels, and the result columns of a conversion."""

from dataclasses import replace

import pytest

from kernelsweep.api.convert import convert as convert_files
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.execution.static_metrics import get_conversion_columns
from kernelsweep.study.case import Settings, Variant
from kernelsweep.study.loader import load_cases
from kernelsweep.transform import pipeline
from kernelsweep.transform.host_changes import list_host_changes
from kernelsweep.transform.summary import format_wide_values
from support.conversion_runner import convert_text, create_request, get_converted_file, get_decisions
from support.kernel_factory import IN, OUT, write_kernel

PRODUCER = (
    "kernel void add(global float* x, global float* SUM) { for (int j = 0; j < 99; j++) *SUM += x[j]; }"
)


@pytest.mark.parametrize(
    ("produced", "consumed", "result", "expected"),
    [
        ("sums", "sums", "y", {"add.sums", "scale.sums"}),
        ("sums", "totals", "y", {"add.x", "add.sums", "scale.totals", "scale.y"}),
        ("out", "in", "out", {"add.x", "add.out", "scale.in", "scale.out"}),
    ],
)
def test_buffers_that_kernels_may_share_have_one_type(tmp_path, produced, consumed, result, expected):
    (tmp_path / "a.cl").write_text(PRODUCER.replace("SUM", produced))
    consumer = f"kernel void scale(global float* {consumed}, global float* {result})"
    (tmp_path / "b.cl").write_text(f"{consumer} {{ *{result} = *{consumed} / 2; }}")
    (converted,) = convert_files([tmp_path / "a.cl", tmp_path / "b.cl"], "fp16")
    assert {decision.name for decision in converted.conversion.plan if not decision.narrowed} == expected
    assert len(format_wide_values(converted.conversion)) == 1


def test_fixed_buffer_keeps_its_type_in_other_kernels_in_fp64():
    text = """__global__ void swap(float* bins) { atomicExch(bins, 1.0f); }
        __global__ void scale(float* bins, float* y) { *y = *bins * 2; }"""
    types = {decision.name: decision.after for decision in convert_text(text, "fp64", "cuda").plan}
    assert types == {"swap.bins": "fp32", "scale.bins": "fp32", "scale.y": "fp64"}


@pytest.mark.parametrize(("operator", "typedef"), [("+=", "float"), ("=", "__half")])
def test_typedef_has_the_size_of_dynamic_shared_memory(operator, typedef):
    text = f"""typedef float real;
        __global__ void k(real* x, real* y, real* z) {{
            extern __shared__ real part[];
            part[0] = x[0]; part[1] {operator} part[0]; y[0] = z[0] = part[1];
        }}"""
    original = create_request(text, "fp16", "cuda")
    conversion = pipeline.convert(original)
    assert f"typedef {typedef} real;" in get_converted_file(conversion)
    changes = list_host_changes(original, conversion)
    assert ("real: fp32 is now fp16 (2 bytes, not 4)" in changes) == (typedef == "__half")


def test_epsilon_in_a_divisor_does_not_widen_the_output():
    text = """constant float EPSILON = 1e-9f;
        float2 unit(float2 v) { return v / (length(v) + EPSILON); }
        kernel void k(global float2* x, global float2* out) { *out = unit(*x); }"""
    conversion = convert_text(text, "fp16")
    assert get_decisions(conversion)["out"].narrowed
    assert format_wide_values(conversion) == [
        "EPSILON stays fp32: is 1e-09, which underflows fp16; likewise unit.return"
    ]


@pytest.fixture
def get_columns(tmp_path, cpu):
    directory = write_kernel(tmp_path, "@float* x, @float* y", "y[i] = 2 * x[i];", args={"x": IN, "y": OUT})
    (case,) = load_cases(directory)

    def get(precision, keep=()):
        variant = Variant(case, PRECISIONS[precision], PRESETS["default"], cpu, Settings())
        conversion = pipeline.convert(replace(create_request("", precision, keep=keep), sources=case.sources))
        return get_conversion_columns(variant, conversion, None)

    return get


def test_row_with_nothing_narrowed_is_described_as_fp32(get_columns):
    columns = get_columns("fp16", keep=("x", "y"))
    assert columns["plan"][0].startswith("Nothing was narrowed")
    names = ("storage", "arithmetic", "indicative", "tolerance", "narrowed_fraction")
    assert [columns[name] for name in names] == ["float32", "float32", True, 1e-4, 0]


def test_narrowed_fraction_counts_operations_loads_and_stores(get_columns):
    fractions = [get_columns(name)["narrowed_fraction"] for name in ("fp16", "fp16-storage", "fp64")]
    assert fractions == [1, 2 / 3, 0]
    assert get_columns("fp64")["plan"] == ["k.x becomes fp64: every floating value is fp64; likewise k.y"]
