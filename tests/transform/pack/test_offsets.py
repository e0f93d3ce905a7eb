"""Packed OpenCL kernels under a global work offset, and the aliases of barriers and atomics."""

import numpy as np
import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.base import open_runtime
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.launch import Launch
from kernelsweep.transform.options import KernelCall
from support import kernel_runner
from support.conversion_runner import convert_text

BODIES = {
    "global_id": "y[row + get_global_id(0)] = x[get_global_id(0)] + x[get_global_id(1)];",
    "relative": """int i = get_global_id(0) - get_global_offset(0);
        if (i < 21) y[row + i] = x[get_global_id(0)];""",
    "clamped": "int i = get_global_id(0); y[row + i] = x[max(i - 1, 0)] + x[i / 8] + x[i % 8];",
    "group_id": "y[row + get_group_id(0) * get_local_size(0) + get_local_id(0)] = x[get_global_id(0)];",
    "barrier": """local float tile[16]; int t = get_local_id(0); tile[t] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE); y[row + get_global_id(0)] = tile[15 - t];""",
}


def run_at_offsets(device, conversion, offsets):
    import pyopencl

    runtime = open_runtime(device)
    kernel = pyopencl.Kernel(
        runtime.load_program(compilation.build_binary(conversion.text, device, ["k"])), "k"
    )
    launch, extra = conversion.map_launch("k", Launch((32, 2), (16, 1)))
    x_type, y_type = (
        parameter.layout.fields[0].scalar for parameter in conversion.signatures["k"].parameters
    )
    for offset in offsets:
        arrays = [np.arange(1, 65).astype(x_type), np.zeros(8 * 64, y_type)]
        buffers = [runtime.allocate_buffer(array.nbytes) for array in arrays]
        for buffer, array in zip(buffers, arrays, strict=True):
            runtime.write_buffer(buffer, array.view(np.uint8))
        arguments = (*buffers, *map(np.int32, extra))
        kernel(runtime.queue, launch.global_size, launch.local_size, *arguments, global_offset=offset)
        yield runtime.read_buffer(buffers[1], arrays[1].nbytes).view(y_type).astype(float)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.slow
def test_packed_kernel_matches_the_original_at_any_offset(device, body):
    if device.language != "opencl":
        pytest.skip("CUDA has no global work offset")
    if "Portable" in device.compiler and "barrier" not in body:
        pytest.skip("PoCL compiles slowly, and only barriers are packed differently for it")
    text = (
        f"kernel void k(global const float *x, global float *y) {{ int row = get_global_id(1) * 64; {body} }}"
    )
    offsets, half = (
        [(0, 0), (8, 0), (3, 0), (16, 3), (13, 1)],
        kernel_runner.get_cached_capabilities(device).half,
    )
    expected, actual = (
        list(run_at_offsets(device, convert_text(text, precision, half=half, pack=4), offsets))
        for precision in ("original", "fp16-packed")
    )
    assert all(output.any() for output in expected)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("language", "barrier"),
    [
        ("opencl", "barrier(CLK_LOCAL_MEM_FENCE)"),
        ("opencl", "work_group_barrier(CLK_LOCAL_MEM_FENCE)"),
        ("opencl", "work_group_barrier(CLK_LOCAL_MEM_FENCE, memory_scope_work_group)"),
        ("cuda", "__syncthreads()"),
        ("cuda", "cooperative_groups::this_thread_block().sync()"),
        ("cuda", "auto block = cooperative_groups::this_thread_block(); cooperative_groups::sync(block)"),
    ],
)
def test_every_barrier_keeps_64_threads_in_a_group(language, barrier):
    head = {
        "opencl": "kernel void k(global float *y) { local float tile[128]; int t = get_local_id(0);",
        "cuda": "__global__ void k(float *y) { __shared__ float tile[128]; int t = threadIdx.x;",
    }[language]
    text, launch = f"{head} tile[t] = y[t]; {barrier}; y[t] = tile[127 - t]; }}", Launch((2**22,), (128,))
    conversion = convert_text(text, "fp16-packed", language, calls=(KernelCall("k", launch, {}),))
    assert conversion.map_launch("k", launch)[0].local_size == (64,)


@pytest.mark.parametrize(
    "acquire",
    [
        "atomic_exchange(lock, 1)",
        "atomic_exchange_explicit(lock, 1, memory_order_acquire)",
        "(expected = 0, !atomic_compare_exchange_strong(lock, &expected, 1))",
    ],
)
def test_opencl_2_spin_locks_are_refused(acquire):
    text = f"""kernel void k(global float *y, global atomic_int *lock) {{
        int expected; while ({acquire}) {{}} y[0] += y[get_global_id(0)]; atomic_store(lock, 0); }}"""
    with pytest.raises(UnsupportedError, match="may be a lock"):
        convert_text(text, "fp16-packed")
