import json

import pytest
from typer.testing import CliRunner

from kernelsweep.cli import create_application
from kernelsweep.core.errors import CompileError, InputError
from support.compiled_rows import needs_amd, needs_nvidia

pytestmark = [needs_nvidia, needs_amd]
FILES = {
    "two.cl": """#include "scale.h"
kernel void mixed(global float* x) { int i = get_global_id(0); x[i] = x[i] + x[1] - 2.0 * x[2]; }
kernel void clean(global float* x) { int i = get_global_id(0); x[i] = x[i] * x[i + 9] + SCALE * x[1]; }""",
    "headers/scale.h": "#ifndef SCALE\n#define SCALE 3.0f\n#endif",
    "host.cu": """#include <cstdio>
__global__ void mixed(float* x) { int i = threadIdx.x; x[i] = x[i] + x[1] - 2.0 * x[2]; }
template <class T> __global__ void square(T* x) { x[threadIdx.x] *= x[0]; }
int main() { printf("host"); mixed<<<1, 1>>>(nullptr); }""",
    "empty.cl": "",
    "broken.cl": "kernel void k(global float* x) {\n x[0] = absent; }",
}


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "headers").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(line):
        result = CliRunner().invoke(create_application(), ["inspect", *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.output) if "--json" in line else result.output

    return run


def test_each_kernel_gets_its_listing_counts_and_findings(inspect):
    mixed, clean = inspect("two.cl -I headers --target gfx900").split("clean:")
    assert "v_fma_f64" in mixed and "unintended-fp64: " in mixed and "Write 2.0f" in mixed
    assert "f64" not in clean and "No findings." in clean and "registers" in clean


@pytest.mark.parametrize("source", ["two.cl -I headers -t gfx900", "host.cu -t sm_90"])
@pytest.mark.slow
def test_a_double_literal_is_found_before_conversion_and_gone_after(inspect, source):
    (before,), (after,) = (
        inspect(f"{source} --entry mixed --json {options}") for options in ("", "--precision fp32")
    )
    assert "unintended-fp64" in before["findings"]
    assert after["findings"] == []
    assert "f64" not in after["listing"] + after["ptx"]


def test_flags_are_compared_with_the_default_ones(inspect):
    line = "two.cl -Iheaders -t gfx900 --entry clean --json"
    (mad,), (strict,), (scaled,) = (
        inspect(f"{line} {options}") for options in ("--flags mad", "--flags strict", "-DSCALE=5")
    )
    assert (mad["findings"], strict["findings"]) == (["identical-code"], [])
    assert scaled["code_hash"] != mad["code_hash"]


@pytest.mark.slow
def test_a_template_is_named_with_its_arguments(inspect):
    assert "mul.f64" in inspect("host.cu -t sm_90 --entry square<double> --ptx")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("two.cl -t gfx9000", "did you mean 'gfx900'"),
        ("two.cl -t sm_90", "compiles .cu files"),
        ("absent.cl -t gfx900", "No such file"),
        ("empty.cl -t gfx900", "no kernel"),
        ("host.cu -t sm_90 --entry mixd", "did you mean 'mixed'"),
        ("host.cu -t sm_90 --entry square", "template"),
        ("host.cu -t sm_90 --flags quick", "unknown flags"),
        ("host.cu -t sm_90 -D =3", "NAME=VALUE"),
    ],
)
def test_error_messages_name_the_invalid_input(inspect, line, cause):
    with pytest.raises(InputError, match=cause):
        inspect(line)


def test_a_compile_error_has_its_source_location(inspect):
    with pytest.raises(CompileError, match=r"broken\.cl:2.*absent"):
        inspect("broken.cl -t gfx900")
