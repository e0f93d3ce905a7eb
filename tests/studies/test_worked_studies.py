"""What the pages under docs/studies say of machine code, on each study's own files at a small size."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from kernelsweep.analysis.speedup import add_derived_columns
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.shared_engine import measure_variants
from kernelsweep.study.loader import load_study
from kernelsweep.study.matrix import expand_study
from support.compiled_rows import needs_amd, needs_nvidia, require_nvrtc

pytestmark = [pytest.mark.slow, needs_nvidia, needs_amd]
STUDIES = Path(__file__).parents[2] / "config/studies"


def run_study(name, devices=None, **params):
    """The study's rows on its compile-only targets, and a function that picks some by their columns."""
    spec = YAML(typ="safe").load(STUDIES / f"{name}.yaml")
    kernels = (kernel if isinstance(kernel, dict) else {"name": kernel} for kernel in spec["kernels"])
    spec["kernels"] = [kernel | {"params": params} for kernel in kernels]
    study = load_study(spec, STUDIES)
    resolved_devices = resolve_devices(devices or [device for device in study.devices if device != "auto"])
    matrix = expand_study(study, resolved_devices, compute_code_fingerprint(), lambda case: "fp32")
    rows = add_derived_columns(measure_variants(list(matrix.variants.values())), [], matrix.baselines)
    assert [row["message"] for row in rows if row["status"] not in ("ok", "compiled")] == []
    return lambda **columns: [row for row in rows if columns.items() <= row.items()]


def count_opcodes(row, *parts):
    opcodes = dict(row["ptx_instructions"] or row["instructions"])
    return sum(number for opcode, number in opcodes.items() if any(part in opcode for part in parts))


def test_gfx900_pairs_halves_only_for_vectors_and_packed_work_items():
    rows = run_study("half_maths", n=1024, rounds=8)
    for row in rows(kernel="undistort"):
        half = row["precision"] in ("fp16", "fp16-packed")
        paired = row["precision"] == "fp16-packed" or (half and row["SOURCE"] == "vector")
        assert bool(count_opcodes(row, "v_pk_fma_f16")) == paired
        assert ("not-packed" in row["findings"]) == (half and not paired)
    assert "identical-code" in rows(SOURCE="enabled", precision="fp32")[0]["findings"]
    original, int24, int16 = rows(kernel="blend")
    assert (
        count_opcodes(original, "24")
        == 0
        < count_opcodes(int24, "mul_lo", "mad_u64")
        < count_opcodes(int24, "24")
    )
    assert count_opcodes(int16, "mul_lo", "mad_u64") == 0
    assert count_opcodes(int16, "load_ushort", "load_sshort") == 3


def test_half_maths_is_right_on_the_cpu():
    assert len(run_study("half_maths", ["cpu"], n=1024, rounds=8)(status="ok")) == 15


def test_one_ray_in_half2_is_longer_than_fp32_on_pascal_and_shorter_with_hmin2_on_hopper():
    rows = run_study("ray_step", n=256)

    def count_instructions(device, **columns):
        return sum(dict(rows(device=device, **columns)[0]["instructions"]).values())

    fp32 = {"kernel": "march", "precision": "original"}
    assert (
        count_instructions("sm_90", RAYS=1, MIN="by_hmin2")
        < count_instructions("sm_90", **fp32)
        < count_instructions("sm_90", RAYS=1, MIN="by_permute")
    )
    for row in rows(device="sm_60", RAYS=1):
        assert count_instructions("sm_60", id=row["id"]) > count_instructions("sm_60", **fp32)
    for device, native in (("sm_60", False), ("sm_90", True)):
        assert bool(count_opcodes(rows(device=device, RAYS=1, MIN="by_hmin2")[0], "min.f16x2")) == native
        (union,), (memcpy,) = (rows(device=device, ABS=name) for name in ("by_union", "by_memcpy"))
        assert (union["code_hash"], union["registers"]) == (memcpy["code_hash"], memcpy["registers"])
    assert count_opcodes(rows(device="sm_90", precision="fp16-packed")[0], "min.f16x2")


def test_the_ray_reference_agrees_with_listing_the_walls():
    random = np.random.default_rng(0)
    start, aim = random.uniform(0, 1, (3, 200)), random.uniform(-1, 1, (3, 200))
    first = np.where(aim < 0, start, 1 - start)
    walls = (first + np.arange(40)[:, None, None]) / (np.abs(aim) + 0.25)
    path = runpy.run_path(STUDIES / "ray_step/reference.py")["path"]
    np.testing.assert_allclose(path(start, aim, 40), np.sort(walls.reshape(-1, 200), axis=0)[39], rtol=1e-6)


@pytest.mark.parametrize("target", ["gfx900", "sm_90"])
def test_mad_is_the_code_that_the_operators_already_give(target):
    rows = run_study("mad", [target], n=256, rounds=1)
    for precision in ("fp32", "fp64"):
        hashes = {(row["FORM"], row["flags"]): row["code_hash"] for row in rows(precision=precision)}
        fused = hashes["operators", "default"]
        for form in ("operators", "with_mad", "with_fma", "contract_on"):
            assert hashes[form, "default"] == hashes[form, "mad"] == fused
        assert hashes["with_fma", "strict"] == fused != hashes["operators", "strict"]
        assert not count_opcodes(
            rows(precision=precision, FORM="contract_off", flags="default")[0], "fma", "mad_f"
        )


def test_only_an_old_toolkit_on_an_old_architecture_adds_halves_as_integers():
    require_nvrtc("12.1")
    rows = run_study("hadd")
    wrong = [row["device"] for row in rows(SUM="by_hadd") if "integer-intrinsic-on-half" in row["findings"]]
    assert wrong == ["sm_50@12.1"]
    assert "identical-code" in rows(device="sm_50@12.1", SUM="as_integers")[0]["findings"]
    assert "identical-code" in rows(device="sm_50", SUM="in_float")[0]["findings"]
    assert not any("integer-intrinsic-on-half" in row["findings"] for row in rows(SUM="in_float"))
