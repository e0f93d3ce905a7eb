import sys
from dataclasses import replace

import pytest

from kernelsweep.compilers import nvrtc, toolkits
from kernelsweep.compilers.cuda_headers import find_include_directories
from support.compiled_rows import create_kernel_source, needs_nvidia

pytestmark = pytest.mark.slow

CCCL_HEADERS = ("cuda/std/type_traits", "nv/target")
LIBRARY_KERNEL = create_kernel_source(
    "sm_90",
    "float* x",
    """cooperative_groups::this_thread_block().sync();
    using Reduce = cub::BlockReduce<float, 64>;
    __shared__ Reduce::TempStorage storage;
    x[0] = Reduce(storage).Sum(x[i]) + cuda::std::numeric_limits<float>::epsilon();
    #if __CUDA_ARCH__ >= 700
    x[1] = sizeof(nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float>);
    #endif
    """,
    """#include <cooperative_groups.h>
    #include <mma.h>
    #include <cuda/std/limits>
    #include <cub/block/block_reduce.cuh>""",
)


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def create_toolkit(prefix, cudart_version):
    include = create_files(prefix / "include", "cuda_fp16.h", "crt/mma.h")
    (include / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {cudart_version}\n")
    create_files(include / "cccl", *CCCL_HEADERS)
    return prefix


@pytest.mark.parametrize(
    ("installed_versions", "expected_version"),
    [((12090, 13050, 13020, 13010), 13020), ((13010, 13050, 13040), 13040), ((13000, 13010, 14020), 13010)],
)
def test_missing_headers_come_from_the_nearest_release(tmp_path, installed_versions, expected_version):
    wheel_include = create_files(tmp_path / "site/nvidia/cu13/include", "cuda_fp16.h")
    roots = [create_toolkit(tmp_path / str(version), version) for version in installed_versions]
    expected = tmp_path / str(expected_version) / "include"
    directories = find_include_directories(wheel_include.parent / "lib", (13, 2), roots)
    assert directories == (wheel_include, expected, expected / "cccl")


def test_cuda_12_wheels_combine_across_roots_but_not_with_cuda_13(tmp_path):
    runtime = create_files(tmp_path / "a/nvidia/cuda_runtime/include", "cuda_fp16.h")
    cccl = create_files(tmp_path / "b/nvidia/cuda_cccl/include", *CCCL_HEADERS)
    (tmp_path / "b/nvidia_cuda_cccl_cu12-12.9.27.dist-info").mkdir()
    roots = [create_toolkit(tmp_path / "cuda-13", 13000), tmp_path / "a", tmp_path / "b"]
    assert find_include_directories(tmp_path / "a/nvidia/cuda_nvrtc/lib", (12, 1), roots) == (runtime, cccl)


def test_a_complete_toolkit_uses_only_its_own_headers(tmp_path):
    other, complete = (create_toolkit(tmp_path / name, 13000) for name in ("other", "own"))
    assert find_include_directories(complete / "lib", (13, 0), [other]) == (
        complete / "include",
        complete / "include/cccl",
    )


@needs_nvidia
def test_pytorch_wheels_compile_with_the_headers_of_a_system_toolkit(tmp_path, monkeypatch):
    installed = toolkits.get_default_toolkit()
    wheel, system = tmp_path / "site/nvidia/cu13", tmp_path / "local/cuda/targets/x86_64-linux"
    for prefix, excluded in ((wheel, ("cccl", "crt", "nv", "cuda", "cub", "thrust")), (system, ())):
        (prefix / "include").mkdir(parents=True)
        entries = {
            path.name: path for directory in installed.include_directories for path in directory.iterdir()
        }
        for name in entries.keys() - excluded:
            (prefix / "include" / name).symlink_to(entries[name])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path / "site")])
        patch.setattr(sys, "prefix", str(tmp_path))
        patch.setattr(toolkits, "SYSTEM_DIRECTORY", tmp_path / "local")
        for name in (toolkits.TOOLKITS_VARIABLE, "CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"):
            patch.delenv(name, raising=False)
        toolkit = replace(
            installed, library_directory=wheel / "lib", search_roots=tuple(toolkits.list_search_roots())
        )
        assert toolkit.include_directories == (wheel / "include", system / "include")
    assert "shfl" in nvrtc.compile_program(LIBRARY_KERNEL, toolkit, "sm_90", (), ["k"]).text


@needs_nvidia
@pytest.mark.parametrize("arch", ["sm_60", "sm_70"])
def test_library_headers_compile_for_old_gpus(arch):
    if int(arch.removeprefix("sm_")) not in nvrtc.list_installed_architectures():
        pytest.skip("needs NVRTC 12")
    toolkit = nvrtc.find_toolkit(arch)
    for header in ("crt/mma.h", "cuda/std/limits"):
        if not any((directory / header).exists() for directory in toolkit.include_directories):
            pytest.skip("needs nvidia-cuda-cccl-cu12 and nvidia-cuda-nvcc-cu12")
    assert "shfl" in nvrtc.compile_program(LIBRARY_KERNEL, toolkit, arch, (), ["k"]).text
