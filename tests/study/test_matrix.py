from dataclasses import replace
from itertools import groupby

import pytest

from kernelsweep.core.device import Device
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.study.case import Settings
from kernelsweep.study.loader import load_study
from kernelsweep.study.matrix import compute_variant_id, expand_study
from support.case_factory import replace_in_yaml, write_kernel_files

CPU = Device("cpu", "opencl", "cpu", uuid="c")
CUDA, OPENCL = (Device("gpu", language, "gpu", uuid="g") for language in ("cuda", "opencl"))
AXPY = {"name": "axpy", "params": {"n": [8, 16]}, "defines": {"BLOCK": [2, 4]}}


def build_matrix(devices=(CPU,), **study):
    return expand_study(load_study({"kernels": AXPY, **study}), devices, "method", lambda case: "fp32")


def pair_with_baselines(matrix):
    all_variants = matrix.variants | matrix.unlisted_baselines
    return [(variant, all_variants[matrix.baselines[key]]) for key, variant in matrix.variants.items()]


def test_the_id_depends_on_everything_that_can_change_a_row():
    variant, other = list(build_matrix().variants.values())[:2]
    changes = [
        {},
        {"case": other.case},
        {"precision": PRECISIONS["fp16"]},
        {"flags": PRESETS["fast"]},
        {"flags": replace(variant.flags, opencl=("-w",))},
        {"flags": replace(variant.flags, contract=False)},
        *({"device": replace(CPU, **{part: "x"})} for part in ("name", "driver", "compiler", "uuid")),
        {"settings": Settings(cache="cold")},
        {"precision": PRECISIONS["fp16-packed"]},
        *(
            {"precision": PRECISIONS["fp16-packed"].with_options(**{name: ("a",)})}
            for name in ("keep", "narrow", "pins")
        ),
        {"precision": PRECISIONS["fp16-packed"].with_options(pack=4)},
    ]
    ids = [compute_variant_id(replace(variant, **change), "method") for change in changes]
    assert len({*ids, compute_variant_id(variant, "another")}) == len(changes) + 1
    assert (
        compute_variant_id(replace(variant, flags=replace(variant.flags, cuda=("-w",))), "method") == ids[0]
    )


@pytest.mark.parametrize(
    ("precisions", "name", "extra"),
    [(["fp16", "fp32"], "fp32", 0), (["fp32", "original"], "original", 0), (["fp16"], "original", 4)],
)
def test_the_default_baseline_is_the_kernel_as_written(precisions, name, extra):
    matrix = build_matrix(precisions=precisions, flags=["fast", "default"])
    assert (len(matrix.variants), len(matrix.unlisted_baselines)) == (8 * len(precisions), extra)
    for variant, baseline in pair_with_baselines(matrix):
        assert baseline == replace(variant, precision=PRECISIONS[name], flags=PRESETS["fast"])


def test_a_chosen_baseline():
    baseline_spec = {"precision": "double", "flags": "mad", "BLOCK": 4, "language": "cuda"}
    matrix = build_matrix((CUDA, OPENCL), flags=["default", "mad"], baseline=baseline_spec)
    assert len(matrix.unlisted_baselines) == 2
    for variant, baseline in pair_with_baselines(matrix):
        assert (baseline.precision.name, baseline.flags.name, baseline.device) == ("fp64", "mad", CUDA)
        assert (baseline.case.params, baseline.case.defines) == (variant.case.params, {"BLOCK": 4})


def test_another_kernel_is_the_baseline_at_the_same_size(tmp_path):
    directory = write_kernel_files(tmp_path, replace_in_yaml("BLOCK: 4", "BLOCK: 8"))
    for variant, baseline in pair_with_baselines(build_matrix(kernels=[AXPY, directory], baseline="k")):
        assert baseline.case.kernel == ("k" if variant.case.params["n"] == 8 else "axpy")
        assert baseline.case.params == variant.case.params


def test_a_kernel_in_one_language(tmp_path):
    target = Device("sm_90", "cuda", "target")
    variants = build_matrix((CUDA, OPENCL, target), kernels=write_kernel_files(tmp_path)).variants.values()
    assert [variant.device for variant in variants] == [OPENCL, target]


def test_variants_that_share_inputs_are_adjacent():
    kernels = [{**AXPY, "defines": {"BLOCK": block}} for block in (2, 4)]
    variants = build_matrix(kernels=kernels, precisions=["fp32", "fp16"]).variants.values()
    assert [n for n, _ in groupby(variant.case.params["n"] for variant in variants)] == [8, 16]


def test_twenty_thousand_variants_are_allowed():
    kernel = {"name": "axpy", "params": {"n": "range(1, 1001)"}}
    matrix = build_matrix(kernels=kernel, precisions=list(PRECISIONS)[:5], flags=list(PRESETS))
    assert len(matrix.variants) == 20_000


def test_an_entry_can_be_for_one_kind_of_device():
    sizes = [("cpu", [8, 16]), ("gpu", [16, 32])]
    kernels = [{"name": "axpy", "device_kind": kind, "params": {"n": n}} for kind, n in sizes]
    variants = build_matrix((CPU, CUDA), kernels=kernels).variants.values()
    assert {(variant.device.kind, variant.case.params["n"]) for variant in variants} == {
        (kind, size) for kind, n in sizes for size in n
    }
