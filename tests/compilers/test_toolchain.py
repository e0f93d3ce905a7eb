from dataclasses import replace

import pytest

from kernelsweep.compilers import amd, nvrtc, toolchain, toolkits
from kernelsweep.core.errors import CompileError, InputError, UnsupportedError
from kernelsweep.core.flags import PRESETS
from support.compiled_rows import compile_for_target, create_kernel_source, needs_amd, needs_nvidia

pytestmark = [needs_nvidia, needs_amd]


def test_a_gpu_is_compiled_by_the_nvrtc_that_discovery_selected():
    toolkit = nvrtc.select_toolkit("sm_90", driver_major=12)
    device = replace(toolchain.find_target("sm_90"), kind="gpu", compiler=toolkit.label)
    compiled = toolchain.compile_text("__global__ void k() {}", device, PRESETS["default"], {}, ["k"])
    assert f"release {toolkit.version_string}," in compiled.text


def test_the_targets_extra_installs_every_documented_target():
    names = {device.name for device in toolchain.list_targets()}
    assert {"sm_50", "sm_61", "sm_75", "sm_90", "gfx900", "gfx90a", "gfx942", "cayman"} <= names


@pytest.mark.parametrize("spelling", ["sm_90", "SM_90", " sm90 "])
def test_target_names_are_normalised(spelling):
    device = toolchain.find_target(spelling)
    assert (device.name, device.language, device.kind, device.arch) == ("sm_90", "cuda", "target", "sm_90")
    assert device.compiler == toolkits.get_default_toolkit().label


@pytest.mark.parametrize("name", ["cpu", "auto", "cuda:0", "opencl:sm_90", "sm_"])
def test_other_names_are_no_targets(name):
    assert toolchain.find_target(name) is None


@pytest.mark.parametrize(
    ("name", "cause"), [("sm_35", "it knows"), ("sm_990", "newer"), ("sm_50@twelve", "MAJOR.MINOR")]
)
def test_an_impossible_target_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        toolchain.find_target(name)


def test_an_old_architecture_names_a_supporting_nvrtc(monkeypatch):
    monkeypatch.setattr(toolkits, "list_other_toolkits", tuple)
    nvrtc.find_toolkit.cache_clear()
    with pytest.raises(InputError, match=r"does not compile for sm_61; NVRTC 12\.9 does: pip install"):
        toolchain.find_target("sm_61")


def test_a_missing_release_fails_only_its_own_variants():
    assert "not installed" in toolchain.find_target("sm_50@11.0").compiler
    with pytest.raises(UnsupportedError, match=r"nvidia-cuda-nvrtc-cu11==11\.0"):
        compile_for_target("", "sm_50@11.0")


def test_a_missing_amd_compiler_names_the_extra(monkeypatch):
    monkeypatch.setattr(amd, "find_spec", lambda name: None)
    amd.get_version.cache_clear()
    assert not [device for device in toolchain.list_targets() if device.language == "opencl"]
    with pytest.raises(InputError, match="`targets` extra"):
        toolchain.find_target("gfx900")


def test_the_preamble_carries_defines_and_the_contraction_pragma():
    text = toolchain.format_preamble("opencl", PRESETS["strict"], {"T": "unsigned int", "N": 4})
    assert text == "#define T unsigned int\n#define N 4\n#pragma OPENCL FP_CONTRACT OFF\n"
    assert toolchain.format_preamble("cuda", PRESETS["strict"], {}) == ""


@pytest.mark.parametrize("target", ["sm_90", "sm_61", "gfx900", "cayman"])
def test_errors_name_the_users_file_and_line(target):
    text = (
        '#line 7 "mine.h"\n'
        + create_kernel_source(target, "global int* x", "x[i] = absent;").rpartition("\n")[2]
    )
    with pytest.raises(CompileError, match=r"mine\.h[(:]7.*absent"):
        compile_for_target(text, target, N=1)


@pytest.mark.parametrize("target", ["sm_90", "gfx900"])
def test_an_unknown_entry_is_an_error(target):
    with pytest.raises(CompileError, match="other"):
        compile_for_target(
            create_kernel_source(target, "global int* x", "x[i] = 1;"), target, names=["other"]
        )


@pytest.mark.parametrize("body", ["double d = x[i]; x[i] = d * d;", "half2 h;", "x[i] = erf(x[i]);"])
def test_what_cayman_lacks_is_unsupported(body):
    with pytest.raises(UnsupportedError, match="cayman"):
        compile_for_target(create_kernel_source("cayman", "global float* x", body), "cayman")
