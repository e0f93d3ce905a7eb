"""Every header that a compiler reads is hashed, and any other is not found."""

import shutil

import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.discovery import resolve_devices
from kernelsweep.core.errors import CompileError, InputError
from kernelsweep.core.sources import read_sources
from kernelsweep.results.snapshot import write_snapshot
from kernelsweep.study.loader import load_cases, load_study
from support.case_factory import SCALE, replace_in_yaml, write_kernel_files

KERNELS = {
    "opencl": "kernel void k(global int *y) { *y = 1; }",
    "cuda": "__global__ void k(int *y) { *y = 1; }",
}


def assert_unhashed_headers_are_not_found(device, directory, monkeypatch):
    (directory / "work").mkdir()
    for header in ("work/gen.h", "parent.h"):
        (directory / header).write_text("#define GAIN 2\n")
    monkeypatch.chdir(directory / "work")
    monkeypatch.setenv("CPATH", str(directory / "work"))
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    kernel = KERNELS[device.language]
    for name in ('"gen.h"', "<gen.h>", '"../parent.h"'):
        with pytest.raises(CompileError, match=name[1:-1]):
            compilation.build_binary(f"#include {name}\n{kernel}", device, ["k"])
    tests = '#if __has_include("gen.h") || __has_include("../parent.h")\n#include "../parent.h"\n#endif'
    assert compilation.build_binary(f"{tests}\n{kernel}", device, ["k"]).image


def test_a_device_does_not_search_the_current_directory(device, tmp_path, monkeypatch):
    assert_unhashed_headers_are_not_found(device, tmp_path, monkeypatch)


@pytest.mark.parametrize("target", ["sm_90", "gfx900"])
def test_a_target_does_not_search_the_current_directory(target, tmp_path, monkeypatch):
    assert_unhashed_headers_are_not_found(resolve_devices([target])[0], tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "directive",
    [
        '#include /* gain */ "g.h"',
        '/* gain */ # /**/ include "g.h"',
        '#include \\\n  "g.h"',
        "char quote = '\"'; /* \"\n#include MACRO\n*/\n#include <g.h>",
        '#if __has_include ( "g.h" )\n#include "g.h"\n#endif',
    ],
)
def test_every_spelling_of_an_include_is_inlined(tmp_path, directive):
    (tmp_path / "k.cl").write_text(f"{directive}\nint last;")
    (tmp_path / "g.h").write_text("int gain;")
    text = read_sources([tmp_path / "k.cl"]).flatten()
    assert "int gain;" in text
    assert "__has_include" not in text
    following = text[text.rindex("#line") :].split("\n")
    assert int(following[0].split()[1]) + following.index("int last;") - 1 == directive.count("\n") + 2


def test_has_include_depends_on_the_file(tmp_path):
    (tmp_path / "k.cl").write_text('#if __has_include("option.h") && X\n#endif')
    before = read_sources([tmp_path / "k.cl"])
    (tmp_path / "option.h").touch()
    after = read_sources([tmp_path / "k.cl"])
    assert before.key != after.key
    assert "#if 1                         && X" in after.flatten()


@pytest.mark.parametrize("directive", ['#include "/g.h"', "#include /**/ NAME", '#if __has_include("/g.h")'])
def test_absolute_and_computed_names_are_refused(tmp_path, directive):
    (tmp_path / "k.cl").write_text(directive)
    with pytest.raises(InputError, match=r"k\.cl:1: #include needs a relative"):
        read_sources([tmp_path / "k.cl"])


@pytest.mark.parametrize(
    "option", ["-isystem inc", "-iquoteinc", "-imacros g.h", "-Wp,-DX,-Iinc", "@options", "--options-file=o"]
)
def test_options_that_read_files_are_refused(option):
    with pytest.raises(InputError, match="use `include`"):
        load_study({"kernels": "dot", "flags": {"own": option}})


@pytest.mark.parametrize(
    ("yaml", "include"),
    [
        (replace_in_yaml(), "../inc/g.h"),
        (replace_in_yaml() + "include: ../inc", "g.h"),
        (replace_in_yaml("k.cl", "[../inc/g.h, k.cl]"), "other.h"),
    ],
)
def test_parent_of_a_symlinked_kernel_directory(tmp_path, yaml, include):
    source = f'#include "{include}"\n{SCALE}'
    original = write_kernel_files(tmp_path / "library", yaml, source, files={"../inc/g.h": "#define GAIN 2"})
    (tmp_path / "project/inc").mkdir(parents=True)
    (tmp_path / "project/inc/g.h").write_text("#define GAIN 99")
    (link := tmp_path / "project/k").symlink_to(original)
    (case,) = load_cases(link)
    assert "GAIN 2" in case.sources.flatten()
    assert case.key == load_cases(original)[0].key == load_cases(link / "../k")[0].key
    study_file = write_snapshot(load_study(link), tmp_path / "out")
    shutil.rmtree(tmp_path / "library")
    assert load_study(tmp_path / "out" / study_file).cases[0].key == case.key
