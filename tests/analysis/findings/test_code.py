import pytest

from kernelsweep.analysis.findings import FINDINGS, diagnose_row
from kernelsweep.core.flags import Flags
from kernelsweep.core.row import complete_row
from support.compiled_rows import (
    compile_for_target,
    create_code_rows,
    create_kernel_source,
    needs_amd,
    needs_nvidia,
    require_nvrtc,
)

pytestmark = [pytest.mark.slow, needs_nvidia, needs_amd]
FMA = "x[i] = x[i] * x[i + 64] + x[i + 128];"
BF16 = "#include <cuda_bf16.h>"
UNROLLED_LOOP = '_Pragma("unroll") for (int j = 0; j < 96; j++)'
MANY_REGISTERS_BODY = f"""float v[96]; {UNROLLED_LOOP} v[j] = x[i + 64 * j];
for (int r = 0; r < x[0]; r++) {{ {UNROLLED_LOOP} v[j] *= v[(j + 1) % 96]; }}
{UNROLLED_LOOP} x[i + 64 * j] = v[j];"""
MIXED_TYPES_BODY = "x[i] = (half)((float)x[i] * 0.1f + (float)x[i + 64]);"
LONG_CHAIN_BODY = "float v = x[i]; v = v * v + 0.1f; v = v * v + 0.2f; v = v * v + 0.3f; x[i] = v * v + 0.4f;"
ARITHMETIC = {"float": "float32", "double": "float64", "__nv_bfloat16": "bfloat16"}

# finding, whether it holds, targets, element type, body
CASES = [
    ("unintended-fp64", True, "sm_90 gfx900", "float", "x[i] = x[i] + x[1] - 2.0 * x[2];"),
    ("unintended-fp64", False, "sm_90 gfx900", "float", "x[i] = x[i] + x[1] - 2.0f * x[2];"),
    ("unintended-fp64", False, "sm_90 gfx900", "double", "x[i] = x[i] + x[1] - 2.0 * x[2];"),
    ("unintended-fp64", False, "sm_90 sm_61 gfx900", "float", "x[i] = sin(x[i]) + cos(x[0]);"),
    ("unintended-fp64", True, "sm_90", "float", "x[i] = sin(x[i]) * 0.1;"),
    ("not-packed", True, "sm_90 sm_60 gfx900", "half", FMA),
    ("not-packed", False, "sm_90 sm_60 gfx900", "half2", FMA),
    ("not-packed", False, "sm_90 gfx900", "float", FMA),
    ("not-packed", True, "sm_90", "__nv_bfloat16", FMA),
    ("conversion-heavy", True, "sm_90 gfx900", "half", MIXED_TYPES_BODY),
    ("conversion-heavy", False, "sm_90 gfx900", "half", FMA),
    ("conversion-heavy", False, "sm_90 gfx900", "half", LONG_CHAIN_BODY),
    ("emulated-half", True, "sm_50", "half", FMA),
    ("emulated-half", False, "sm_50", "half", LONG_CHAIN_BODY),
    ("emulated-half", False, "sm_90 sm_60 gfx900", "half", FMA),
    ("emulated-half", False, "sm_90 gfx900", "half", MIXED_TYPES_BODY),
    ("emulated-half", True, "sm_75", "__nv_bfloat16", FMA),
    ("emulated-half", False, "sm_90", "__nv_bfloat16", FMA),
    ("integer-intrinsic-on-half", True, "sm_90", "half", "x[i] = __hadd((int)x[i], (int)x[0]);"),
    ("integer-intrinsic-on-half", True, "sm_90", "half", "x[i] = __sad(x[i], x[0], 0);"),
    ("integer-intrinsic-on-half", False, "sm_90 sm_50", "half", "x[i] = __hadd(x[i], x[0]);"),
    ("integer-intrinsic-on-half", False, "sm_90", "half", "x[i] = (int)x[i] / 2 + (int)x[0];"),
    ("integer-intrinsic-on-half", True, "sm_90", "half", "x[i] = __rhadd(x[i], x[0]);"),
    ("spills", False, "sm_90 gfx900", "float", FMA),
]
CASES_BY_TARGET = [
    (name, holds, target, *rest) for name, holds, targets, *rest in CASES for target in targets.split()
]


@pytest.fixture(scope="module")
def compiled():
    programs = dict.fromkeys(case[2:] for case in CASES_BY_TARGET)
    for target, kind, body in programs:
        text = create_kernel_source(target, f"global {kind}* x", body, BF16 if "bfloat" in kind else "")
        programs[target, kind, body] = compile_for_target(text, target)
    return create_code_rows(programs)


@pytest.mark.parametrize(("name", "holds", "target", "kind", "body"), CASES_BY_TARGET)
def test_finding_is_reported_only_where_it_applies(compiled, name, holds, target, kind, body):
    row = compiled[target, kind, body] | {"arithmetic": ARITHMETIC.get(kind, "float16")}
    assert (name in diagnose_row(row, None)) == holds, row["listing"]


def test_a_register_limit_causes_spills():
    limited = "#define kernel kernel __attribute__((amdgpu_num_vgpr(32)))"
    cuda = compile_for_target(
        create_kernel_source("sm_90", "float* x", MANY_REGISTERS_BODY),
        "sm_90",
        Flags("few", cuda=("--maxrregcount=32",)),
    )
    amd = compile_for_target(
        create_kernel_source("gfx900", "global float* x", MANY_REGISTERS_BODY, limited), "gfx900"
    )
    for row in create_code_rows({"cuda": cuda, "amd": amd}).values():
        assert f"{row['spill_bytes']} bytes" in diagnose_row(row, None)["spills"]


def test_an_old_nvrtc_adds_halves_as_integers_only_before_sm_53():
    require_nvrtc("12.1")
    text = create_kernel_source("sm_50", "half* x", "x[i] = __hadd(x[i], x[0]);")
    compiled_rows = create_code_rows(
        {target: compile_for_target(text, target) for target in ("sm_50@12.1", "sm_53@12.1")}
    )
    assert "__hadd(int, int)" in diagnose_row(compiled_rows["sm_50@12.1"], None)["integer-intrinsic-on-half"]
    assert "integer-intrinsic-on-half" not in diagnose_row(compiled_rows["sm_53@12.1"], None)


@pytest.mark.parametrize("target", ["sm_90", "gfx900"])
def test_identical_code_needs_the_same_code_and_the_same_work(target):
    text = create_kernel_source(target, "global float* x", FMA)
    binaries = {flags: compile_for_target(text, target, flags) for flags in ("default", "mad", "strict")}
    default, mad, strict = create_code_rows(binaries, params=["n"], n=8, launch="8/8").values()
    assert mad["code_hash"] in diagnose_row(mad, default)["identical-code"]
    for other in (strict, default, mad | {"n": 9}, mad | {"launch": "8/4"}, mad | {"input_hash": "other"}):
        assert "identical-code" not in diagnose_row(other, default)


def test_unknown_code_is_not_identical():
    assert diagnose_row(complete_row({"id": "a"}), complete_row({"id": "b"})) == {}


def test_counts_may_be_pairs_as_parquet_gives_them(compiled):
    row = compiled["gfx900", "half", FMA]
    assert (
        diagnose_row(row | {"instructions": list(row["instructions"].items())}, None)
        == diagnose_row(row, None)
        != {}
    )


def test_the_docs_explain_every_finding(request):
    page = (request.config.rootpath / "docs/findings.md").read_text()
    assert len(FINDINGS) == 14
    assert [name for name in FINDINGS if f"| `{name}` |" not in page] == []
