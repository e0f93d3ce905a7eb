"""The entry point of the compiler: runs the passes that a precision lists."""

import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from kernelsweep.transform.floats.range_instrumentation import build_probe
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.signatures import build_conversion, find_float_types

__all__ = ["PASSES", "Pass", "build_probe", "convert"]


class Pass(Protocol):
    def __call__(self, request: ConversionRequest, previous: Conversion | None, /) -> Conversion:
        """Return `previous`, the preceding pass's result, transformed. It is None for the first pass.

        `request` always describes the original program, and `request.precision.get_option` reads the pass's
        options. Raises `UnsupportedError` if the program cannot be transformed.
        """


PASSES = {
    "floats": "kernelsweep.transform.floats.conversion:convert_floats",
    "integers": "kernelsweep.transform.integers.conversion:convert_integers",
    "pack": "kernelsweep.transform.pack.conversion:pack_kernels",
}
"""Each `Pass` by name, as `module:attribute`. A module is imported on first use: most studies need one."""


def convert(request: ConversionRequest) -> Conversion:
    """Run `request.precision.passes` in order. Raises `UnsupportedError` if one of them cannot be applied."""
    with _disable_garbage_collection():
        conversion = None
        for spec in request.precision.passes:
            run_pass: Pass = pkgutil.resolve_name(PASSES[spec.name])
            conversion = run_pass(request, conversion)
        conversion = conversion or build_conversion(request, request.sources)
        return replace(conversion, floats=find_float_types(request))


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend the cycle collector, which would repeatedly scan the growing AST and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
