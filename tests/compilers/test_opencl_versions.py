import numpy as np
import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.base import open_runtime
from kernelsweep.compilers.opencl_versions import COLLECTIVES, LanguageSupport, build_with_standard
from kernelsweep.core.errors import CompileError, UnsupportedError
from kernelsweep.core.launch import Launch
from support.compiled_rows import compile_for_target, inspect_kernel, needs_amd

REDUCE = (
    "kernel void k(global float* x) { x[get_global_id(0)] = work_group_reduce_max(x[get_global_id(0)]); }"
)
OWN_FUNCTION = """
float work_group_reduce_max(float value) { return value + 1; }
kernel void k(global float* x) { x[get_global_id(0)] = work_group_reduce_max(__OPENCL_C_VERSION__); }
"""


@pytest.fixture
def runtime(device):
    if device.language != "opencl":
        pytest.skip("needs an OpenCL device")
    return open_runtime(device)


def run_kernel(runtime, text):
    program, memory = (
        runtime.load_program(compilation.build_binary(text, runtime.device, ["k"])),
        runtime.allocate_buffer(32),
    )
    runtime.write_buffer(memory, np.arange(8, dtype=np.float32).view(np.uint8))
    runtime.bind_launch(program, "k", Launch((8,), (4,)), [memory])()
    return runtime.read_buffer(memory, 32).view(np.float32).tolist()


def test_a_collective_runs_or_is_unsupported(runtime):
    try:
        assert run_kernel(runtime, REDUCE) == [3] * 4 + [7] * 4
    except UnsupportedError as error:
        assert "work_group_reduce_max" in str(error)
        assert COLLECTIVES not in {feature.name for feature in runtime.handle.opencl_c_features}


def test_work_group_barrier_and_linear_ids_run(runtime):
    text = """kernel void k(global float* x) {
        local float tile[4];
        tile[get_local_linear_id()] = x[get_global_linear_id()];
        work_group_barrier(CLK_LOCAL_MEM_FENCE);
        x[get_global_linear_id()] = tile[3 - get_local_linear_id()];
    }"""
    assert run_kernel(runtime, text) == [3, 2, 1, 0, 7, 6, 5, 4]


def test_a_valid_1_2_source_gets_no_option(runtime):
    text = "// work_group_reduce_max\nkernel void k(global int* x) { int atomic_load_count = 1; *x = 2; }"
    assert not any(
        "-cl-std" in option for option in compilation.build_binary(text, runtime.device, ["k"]).options
    )


@pytest.mark.parametrize(
    ("text", "options", "expected_attempts"),
    [
        (REDUCE, (), [(), ("-cl-std=CL2.0",), ("-cl-std=CL3.0",)]),
        (REDUCE, ("-cl-std=CL1.2",), [("-cl-std=CL1.2",)]),
        ("kernel void k() { typo; }", (), [()]),
    ],
)
def test_only_2_0_sources_without_an_explicit_standard_are_retried(text, options, expected_attempts):
    attempts = []

    def fail_build(build_options):
        attempts.append(build_options)
        raise CompileError("undeclared identifier 'typo'")

    with pytest.raises(CompileError, match="typo"):
        build_with_standard(fail_build, text, options, LanguageSupport(["CL2.0", "CL3.0"]))
    assert attempts == expected_attempts


@needs_amd
def test_amd_targets_compile_2_0_builtins():
    text = """float load_lane(float* p) { return vload4(0, p).y; }
    kernel void k(global float* x, global atomic_int* count) {
        x[get_global_linear_id()] = work_group_reduce_max(load_lane(x)) + sub_group_broadcast(x[9], 1);
        work_group_barrier(CLK_GLOBAL_MEM_FENCE);
        atomic_fetch_add_explicit(count, get_sub_group_size(), memory_order_relaxed);
    }"""
    expected = {
        "library_work_group_reduce_max",
        "library_sub_group_broadcast",
        "s_barrier",
        "global_atomic_add",
    }
    assert expected <= inspect_kernel(text, "gfx900").instructions.keys()
    assert "0x42f20000" in compile_for_target(OWN_FUNCTION, "gfx900").text  # 121.0f
    with pytest.raises(UnsupportedError, match="work_group_reduce_max requires"):
        compile_for_target(REDUCE, "cayman")
