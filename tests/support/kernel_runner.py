"""Runs a kernel's text in the test's own process."""

from functools import cache

import numpy as np

from kernelsweep.backends import compilation
from kernelsweep.backends.base import LocalArgument, ValueArgument, open_runtime
from kernelsweep.core.flags import Flags

__all__ = ["LocalArgument", "ValueArgument", "get_cached_capabilities", "run_kernel"]

get_cached_capabilities = cache(compilation.query_capabilities)


@cache
def _load(device, text, entry, options):
    flags = options if isinstance(options, Flags) else Flags("test", options, options)
    binary = compilation.build_binary(text, device, [entry], flags)
    return open_runtime(device).load_program(binary), binary.names[entry]


def run_kernel(device, text, entry, launch, args, options=()):
    """In `args`, an array is a buffer that is changed in place, and a NumPy scalar is a value."""
    runtime = open_runtime(device)
    program, name = _load(device, text, entry, options if isinstance(options, Flags) else tuple(options))
    bound_arguments = [ValueArgument.from_scalar(arg) if isinstance(arg, np.generic) else arg for arg in args]
    arrays = {
        index: arg.reshape(-1).view(np.uint8) for index, arg in enumerate(args) if isinstance(arg, np.ndarray)
    }
    for index, raw in arrays.items():
        bound_arguments[index] = runtime.allocate_buffer(raw.size)
        runtime.write_buffer(bound_arguments[index], raw)
    runtime.bind_launch(program, name, launch, bound_arguments)()
    for index, raw in arrays.items():
        result = runtime.read_buffer(bound_arguments[index], raw.size)
        if raw.flags.writeable:
            raw[:] = result
