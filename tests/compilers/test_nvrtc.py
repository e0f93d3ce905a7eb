import locale
import tempfile

import pytest

from kernelsweep.compilers import nvrtc, sass
from kernelsweep.core.errors import CompileError, UnsupportedError
from kernelsweep.core.flags import Flags
from support.compiled_rows import compile_for_target, create_kernel_source, needs_nvidia, require_nvrtc

pytestmark = needs_nvidia
HALF = create_kernel_source("sm_90", "half* x", "x[i] = x[i] * x[N] + hexp(x[0]);")


def precompile_header(target="sm_90"):
    return [compile_for_target(HALF, target, N=1) for _ in range(nvrtc._USES_BEFORE_PRECOMPILING)][-1]


@pytest.mark.parametrize("target", ["sm_61", "sm_90"])
def test_precompiled_headers_change_no_code_and_leave_no_file(target, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    nvrtc._headers.clear_cache()
    precompiled = precompile_header(target)
    toolkit = nvrtc.find_toolkit(target)
    options = [f"-arch={target}", *(f"-I{directory}" for directory in toolkit.include_directories)]
    plain = nvrtc._run_nvrtc("#define N 1\n" + HALF, options, toolkit, target, ["k"])
    assert "using precompiled header" in precompiled.log
    assert sass.extract_functions(precompiled) == sass.extract_functions(plain)
    assert f".target {target}" in precompiled.text
    assert not list(tmp_path.iterdir())


def test_a_program_can_still_configure_or_skip_the_half_header():
    precompile_header()
    with pytest.raises(CompileError, match="conversion"):
        compile_for_target("#define __CUDA_NO_HALF_OPERATORS__\n" + HALF, "sm_90", N=1)
    source = (
        "#if 0\n#include <cuda_fp16.h>\n#endif\ntypedef float half;\n__global__ void k(half* x) { *x += 1; }"
    )
    assert "add.f32" in compile_for_target(source, "sm_90").text


def test_templates_namespaces_and_symbols_are_looked_up():
    text = """namespace n { __constant__ float table[4];
    template <class T, int N> __global__ void k(T* x) { *x = table[N]; } }"""
    compiled = compile_for_target(text, "sm_90", names=["n::k<float, 2>", "n::table"])
    assert compiled.names == {"n::k<float, 2>": "_ZN1n1kIfLi2EEEvPT_", "n::table": "_ZN1n5tableE"}


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("", "*x = tex1Dfetch<float>((cudaTextureObject_t)x, i);"),
        ("#include <cooperative_groups.h>", "cooperative_groups::this_thread_block().sync();"),
        (
            "#include <mma.h>",
            "*x = sizeof(nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float>);",
        ),
        ("#include <cuda/std/cstdint>", "*x = sizeof(cuda::std::uint16_t);"),
    ],
)
@pytest.mark.slow
def test_features_outside_minimal_mode_compile(header, body):
    assert (
        ".entry k"
        in compile_for_target(create_kernel_source("sm_90", "float* x", body, header), "sm_90").text
    )


def test_flags_cannot_change_the_architecture():
    with pytest.raises(UnsupportedError, match="device's own"):
        compile_for_target(HALF, "sm_90", Flags("old", cuda=("-arch=sm_75",)), N=1)


def test_a_bad_option_is_named():
    with pytest.raises(CompileError, match="--no-such"):
        compile_for_target(HALF, "sm_90", Flags("bad", cuda=("--no-such",)), N=1)


@pytest.mark.parametrize("target", ["sm_90", "sm_50@12.1"])
def test_compiling_preserves_the_locale(target):
    require_nvrtc("12.1")
    locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    compile_for_target(create_kernel_source(target, "int* x", "*x = i;"), target)
    assert locale.getencoding() == "UTF-8"
