import json
from pathlib import Path

import pytest

from kernelsweep.core.errors import InputError
from kernelsweep.core.flags import PRESETS, Flags
from kernelsweep.study.case import Settings
from kernelsweep.study.loader import load_study
from support.case_factory import replace_in_yaml, write_kernel_files


def load_study_text(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    return load_study(tmp_path / "mine.yaml")


def test_only_kernels_is_required(tmp_path):
    study = load_study_text(tmp_path, "kernels: axpy")
    assert (study.name, study.devices, study.settings, study.seed) == ("mine", ("auto",), Settings(), 0)
    assert [axis_value.name for axis_value in (*study.precisions, *study.flags)] == ["original", "default"]
    assert [file.name for file in study.files] == ["mine.yaml", "kernel.yaml", "axpy.cl", "axpy.cu"]


def test_keys_and_names_are_case_insensitive(tmp_path):
    text = "Kernels: AXPY\nPRECISIONS: [Half, float, double, fp16]\nFlags: Strict\ndevices: CPU\ncache: Cold"
    study = load_study_text(tmp_path, text)
    assert [precision.name for precision in study.precisions] == ["fp16", "fp32", "fp64"]
    assert (study.flags, study.devices, study.settings.cache) == ((PRESETS["strict"],), ("cpu",), "cold")
    assert study.cases[0].kernel == "axpy"


@pytest.mark.parametrize("directory", [".", "config", "config/studies"])
def test_the_users_kernels_come_before_the_built_in(tmp_path, directory):
    write_kernel_files(tmp_path / "kernels", name="axpy")
    (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    assert (
        load_study_text(tmp_path / directory, "kernels: axpy").cases[0].directory == tmp_path / "kernels/axpy"
    )


def test_a_kernel_directory_is_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(write_kernel_files(tmp_path))
    for source in (Path(), Path("kernel.yaml"), tmp_path / "k"):
        study = load_study(source)
        assert (study.name, study.cases[0].kernel, len(study.precisions)) == ("k", "k", 4)


@pytest.mark.parametrize(
    "flags",
    [
        "[{name: own, opencl: -a -b, cuda: [-c]}]",
        "[{own: {OpenCL: [-a, -b], cuda: -c}}]",
        "{own: {opencl: -a -b, cuda: -c}}",
    ],
)
def test_custom_flags(tmp_path, flags):
    assert load_study_text(tmp_path, f"kernels: axpy\nflags: {flags}").flags == (
        Flags("own", ("-a", "-b"), ("-c",)),
    )


FULL = """
kernels:
  - {name: ./k, params: {N: [2**4, 32]}, defines: {BLOCK: [2, 16]}, where: BLOCK < n, keep: a}
  - {name: axpy, precisions: fp64, language: CUDA, tolerance: {fp64: 1e-3}}
precisions: [fp32, fp16]
flags: [strict, {name: own, cuda: '-DA="b c"', contract: false}]
devices: [cpu, {partition: gpu, gpu_model: a100, count: 2}]
baseline: {precision: half, block: 2}
tolerance: 0.5
timeout: 5
seed: 3
"""


def test_a_study_overrides_its_kernels(tmp_path):
    write_kernel_files(tmp_path)
    study = load_study_text(tmp_path, FULL)
    *custom_cases, axpy = study.cases
    assert [(case.params["n"], case.defines["BLOCK"]) for case in custom_cases] == [
        (16, 2),
        (32, 2),
        (32, 16),
    ]
    assert (axpy.sources.language, axpy.tolerance["fp64"], axpy.tolerance["fp16"]) == ("cuda", 1e-3, 0.5)
    assert [precision.name for precision in study.get_precisions(axpy)] == ["fp64"]
    assert study.flags[1].cuda == ("-DA=b c", "--fmad=false")
    assert (study.devices[1].name, study.devices[1].count) == ("a100", 2)


def test_a_resolved_study_round_trips(tmp_path):
    write_kernel_files(tmp_path)
    study = load_study_text(tmp_path, FULL)
    reloaded = load_study(json.loads(json.dumps(study.to_mapping())))
    assert {**vars(reloaded), "files": ()} == {**vars(study), "files": ()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: kernels: is required"),
        ("- axpy", ":1: expected a mapping"),
        ("kernels:\n- dot\n- axpi", r":3: kernels: unknown kernel 'axpi'; did you mean 'axpy'\?"),
        ("kernels: ./nowhere", ":1: .*nowhere/kernel.yaml"),
        ("kernels: [./a/k, ./b/k]", "has the name 'k' too"),
        ("kernels: dot\nprecision: fp16", r":2: .*did you mean 'precisions'\?"),
        ("kernels: dot\nprecisions:\n- fp32\n- fp17", r":4: precisions: .*did you mean 'fp16'\?"),
        ("kernels: dot\nprecisions: fp32, fp16", r":2: .*\[fp32, fp16\]"),
        ("kernels: dot\nflags: [stirct]", r":2: flags: .*did you mean 'strict'\?"),
        ("kernels: dot\nflags: -O3", ":2: .*your own options go in"),
        ("kernels: dot\nflags: {own: -Iinc}", ":2: .*use `include`"),
        ("kernels: dot\nflags: [fast, {fast: -O3}]", ":2: .*two different sets"),
        ("kernels: dot\ndevices:\n- partition: a\n  gpu: b", ":4: .*unknown key 'gpu'"),
        ("kernels: dot\ntimeout: 0", ":2: timeout: expected greater than 0"),
        ("kernels: dot\ncache: warm", ":2: cache: expected 'hot' or 'cold'"),
        ("kernels: dot\nname: ../up", ":2: name: is used as a directory name"),
        ("kernels: dot\nbaseline: {flags: fast}", ":2: baseline.flags: the study has no flags 'fast'"),
        ("kernels: dot\nbaseline: {BLOCK: 3}", ":2: .*BLOCK is never 3"),
        ("kernels:\n- name: axpy\n  params: {m: 4}", ":3: kernels.params.m: axpy has no param 'm'"),
        ("kernels:\n- name: axpy\n  defines: {BLOK: 4}", r":3: .*did you mean 'BLOCK'\?"),
        (
            "kernels: {name: axpy, params: {n: 'range(1, 30001)'}}\nflags: [default, fast, mad, strict]",
            r"n \(30,000\) × flags \(4\) exceeds the limit of 100,000 variants",
        ),
    ],
)
def test_an_error_names_its_line_and_cause(tmp_path, text, message):
    write_kernel_files(tmp_path / "a")
    write_kernel_files(tmp_path / "b", replace_in_yaml("1.5", "2"))
    with pytest.raises(InputError, match=message):
        load_study_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "message"),
    [("mien.yaml", "did you mean 'mine.yaml'"), (".", "kernelsweep add"), ("k.cu", "kernelsweep add")],
)
def test_a_path_that_is_not_a_study(tmp_path, name, message):
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / name)
