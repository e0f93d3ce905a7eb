"""Compares two arrays with the device-side checker, in the test's own process."""

from functools import cache

import numpy as np

from kernelsweep.backends.base import open_runtime
from kernelsweep.core.signature import Field, Layout
from kernelsweep.execution.output_comparison import DeviceArray, OutputChecker, build_checker
from support.kernel_runner import get_cached_capabilities


@cache
def _create_checker(device):
    capabilities = get_cached_capabilities(device)
    return OutputChecker(open_runtime(device), build_checker(device, capabilities), capabilities.fp64)


def compare_on_device(device, output, reference):
    """Return the `ErrorMetrics` of the one-dimensional array `output` against `reference`."""
    checker, arrays = _create_checker(device), []
    for array in (output, reference):
        memory = checker.runtime.allocate_buffer(array.nbytes)
        checker.runtime.write_buffer(memory, array.view(np.uint8))
        arrays.append(DeviceArray(memory, 0, Layout(array.itemsize, (Field("", array.dtype.name),))))
    (errors,) = checker.compare_arrays(*arrays, output.size)
    return errors
