import os
import signal
from dataclasses import replace

import pytest

from kernelsweep.engine import shared_engine
from support.kernel_factory import IN, OUT, measure_kernel, write_kernel

pytestmark = pytest.mark.slow

BODY = """
#if FAULT == 1
    this does not compile;
#elif FAULT == 2
    y[i + (1L << 42)] = 1;
#elif FAULT == 3
    while (x[i] > 0) y[i] = 0;
#endif
    y[i] = x[i];
"""


def test_failures_become_rows_and_the_sweep_continues(tmp_path, device):
    config = {"defines": {"FAULT": [0, 1, 2, 3, 4]}, "args": {"y": OUT, "x": IN}, "reference": {"y": "x"}}
    kernel_directory = write_kernel(
        tmp_path, "@volatile float* y, @volatile float* x", BODY, device.language, **config
    )
    rows = measure_kernel(kernel_directory, device, timeout=4)
    assert [row["status"] for row in rows] == ["ok", "compile_error", "crashed", "timeout", "ok"]
    assert all(row["message"] and not row["transient"] for row in rows[1:4])
    assert device.kind != "cpu" or "check that its buffers' shapes" in rows[2]["message"]
    assert ":6" in rows[1]["message"] or "(6)" in rows[1]["message"]


def test_a_launch_that_the_device_refuses_is_unsupported(tmp_path, device):
    config = {"args": {"y": OUT}, "params": {"n": 2**15}, "launch": {"global": "n", "local": 2**15}}
    (row,) = measure_kernel(
        write_kernel(tmp_path, "@float* y", "y[i] = 1;", device.language, **config), device
    )
    assert row["status"] == "unsupported"
    assert "device" in row["message"]


def test_killed_worker_is_replaced_without_failing_a_variant(tmp_path, cpu):
    kernel_directory = write_kernel(tmp_path, "@float* y", "y[i] = 1;", args={"y": OUT})
    measure_kernel(kernel_directory, cpu)
    os.kill(shared_engine.get_shared_engine().get_executor(cpu)._worker.call(os.getpid), signal.SIGKILL)
    assert measure_kernel(kernel_directory, cpu)[0]["status"] == "ok"


def test_buffers_past_the_devices_memory_are_refused_by_name(tmp_path, cpu):
    config = {"args": {"y": OUT}, "params": {"n": 2**26}, "reference": {"y": "1"}}
    (row,) = measure_kernel(
        write_kernel(tmp_path, "@float* y", "y[i] = 1;", **config), replace(cpu, memory_bytes=2**28)
    )
    assert row["status"] == "unsupported"
    assert "out of memory" in row["message"]
    assert "'y'" in row["message"]


def test_a_kernel_with_no_source_for_the_device_is_unsupported(tmp_path, cpu):
    (row,) = measure_kernel(write_kernel(tmp_path, "@float* y", "y[i] = 1;", "cuda", args={"y": OUT}), cpu)
    assert (row["status"], ".cl source" in row["message"]) == ("unsupported", True)
