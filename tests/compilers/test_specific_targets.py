import numpy as np
import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.base import open_runtime
from kernelsweep.compilers import toolchain
from kernelsweep.core.device import get_specific_macros
from kernelsweep.core.errors import CompileError, InputError
from kernelsweep.core.flags import Flags
from kernelsweep.core.launch import Launch
from support.compiled_rows import compile_for_target, create_kernel_source, inspect_kernel, needs_nvidia

pytestmark = needs_nvidia

# A 64x16 by 16x8 product in which every element of both operands is 1, so every result is 16 in any layout.
WGMMA = r"""
extern "C" __global__ void k(float* out) {
    __shared__ __align__(1024) unsigned short ones[4096];
    for (int index = threadIdx.x; index < 4096; index += 128) ones[index] = 0x3c00;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    unsigned long long matrix = (__cvta_generic_to_shared(ones) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32;
    float d[4] = {};
    asm volatile(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\n"
        "wgmma.wait_group.sync.aligned 0;\n"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
    for (int index = 0; index < 4; index++) out[4 * threadIdx.x + index] = d[index];
}
"""


@pytest.mark.parametrize("target", ["sm_90", "sm_90a"])
@pytest.mark.slow
def test_wgmma_compiles_and_disassembles(target):
    machine_code = inspect_kernel(WGMMA, target)
    assert any(opcode.startswith("wgmma.mma_async") for opcode in machine_code.ptx_instructions)
    assert machine_code.isa == "ptx" or "HGMMA" in machine_code.listing


def test_the_baseline_target_is_kept_unless_flags_request_the_specific_one():
    text = create_kernel_source("sm_90", "int* x", "*x = i;")
    assert compile_for_target(text, "sm_90").arch == "sm_90"
    assert compile_for_target(text, "sm_90", Flags("specific", cuda=("-arch=sm_90a",))).arch == "sm_90a"


@pytest.mark.parametrize("target", ["sm_90", "sm_100f", "sm_120"])
def test_a_source_that_tests_the_specific_macros_sees_them(target):
    checks = [f'static_assert({name} == {value}, "");' for name, value in get_specific_macros(target).items()]
    assert (
        compile_for_target(create_kernel_source(target, "int* x", "".join(checks)), target).arch[-1] in "af"
    )


def test_an_older_architecture_has_no_specific_target():
    with pytest.raises(InputError, match="starts at sm_90"):
        toolchain.find_target("sm_80a")
    with pytest.raises(CompileError, match="sm_80'"):
        compile_for_target(WGMMA, "sm_80")


def test_wgmma_runs_on_hopper(device):
    if (device.language, device.arch) != ("cuda", "sm_90"):
        pytest.skip("needs an sm_90 CUDA device")
    runtime = open_runtime(device)
    program, output = (
        runtime.load_program(compilation.build_binary(WGMMA, device, ["k"])),
        runtime.allocate_buffer(2048),
    )
    launch = runtime.bind_launch(program, "k", Launch((128,), (128,)), [output])
    runtime.time_launches(lambda: [launch()])
    assert runtime.read_buffer(output, 2048).view(np.float32).tolist() == [16] * 512
