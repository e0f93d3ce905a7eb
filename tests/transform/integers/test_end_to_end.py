"""Integer precisions end to end: from the ranges in `kernel.yaml` to validated result rows."""

import pytest

from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.shared_engine import get_conversion_options, measure_variants
from kernelsweep.study.loader import load_study
from kernelsweep.study.matrix import expand_study
from kernelsweep.transform.pipeline import convert

pytestmark = pytest.mark.slow

SOURCE = """__kernel void blend(__global const int *a, __global const int *b, __global int *out, int weight) {
    int i = get_global_id(0);
    out[i] = (a[i] * weight + b[i] * (256 - weight)) >> 8;
}"""
KERNEL = """source: blend.cl
params: {top: [256, 1000000]}
args:
  a: {shape: 256, integers: [0, top]}
  b: {shape: 256, integers: [-100, 100]}
  out: {shape: 256, output: true}
  weight: 77
launch: {global: 256, local: 64}
"""


def test_declared_ranges_select_narrowed_buffers(cpu, tmp_path):
    (tmp_path / "blend.cl").write_text(SOURCE)
    (tmp_path / "kernel.yaml").write_text(KERNEL)
    study = load_study({"kernels": [str(tmp_path)], "precisions": ["int24", "int16"]}, tmp_path)
    variants = list(
        expand_study(study, [cpu], compute_code_fingerprint(), lambda case: "original").variants.values()
    )
    assert [(row["status"], row["max_abs_error"]) for row in measure_variants(variants)] == [("ok", 0)] * 4
    narrowed = {
        (variant.precision.name, variant.case.params["top"]): [
            decision.name for decision in convert(get_conversion_options(variant)).plan if decision.narrowed
        ]
        for variant in variants
    }
    assert narrowed["int16", 256] == ["blend.a", "blend.b", "blend.out"]
    assert narrowed["int16", 1000000] == ["blend.b"]
    assert len(narrowed["int24", 1000000]) == 2
