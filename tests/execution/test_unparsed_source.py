"""The compiler decides whether a source that the parser rejects is `unsupported` or a `compile_error`."""

import pytest

from kernelsweep.compilers import toolchain
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.execution.variant_compilation import prepare_variant
from kernelsweep.study.case import Settings, Variant
from support.case_factory import create_case, replace_in_yaml
from support.compiled_rows import needs_nvidia


@needs_nvidia
@pytest.mark.parametrize(
    ("statement", "expected_status"),
    [("for (float v : {1.0f, 2.0f}) *y += v;", "unsupported"), ("*y = absent;", "compile_error")],
)
def test_status_of_a_converted_variant(tmp_path, statement, expected_status):
    source = f"__global__ void scale(int n, float a, const float *x, float *y) {{ {statement} }}"
    case, device = (
        create_case(tmp_path, replace_in_yaml("k.cl", "k.cu"), files={"k.cu": source}),
        toolchain.find_target("sm_90"),
    )
    variant = Variant(
        case=case, precision=PRECISIONS["fp64"], flags=PRESETS["default"], device=device, settings=Settings()
    )
    columns = prepare_variant(variant, toolchain.get_capabilities(device), None, None).columns
    assert columns["status"] == expected_status
    assert "k.cu" in columns["message"]
