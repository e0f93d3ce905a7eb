"""ctypes bindings for a non-default NVRTC. cuda-bindings can load only one library per process."""

import ctypes
from typing import Any

from kernelsweep.compilers.toolkits import Toolkit

_LC_GLOBAL_LOCALE = ctypes.c_void_p(-1)


class CtypesNvrtc:
    """A subset of `cuda.bindings.nvrtc`, with the same arguments and results."""

    def __init__(self, toolkit: Toolkit) -> None:
        # NVRTC opens its builtins library without a path, which succeeds only if it is already loaded.
        self._builtins = ctypes.CDLL(str(toolkit.builtins))
        self._library = ctypes.CDLL(str(toolkit.nvrtc))

    def nvrtcCreateProgram(self, *arguments: Any) -> tuple[int, ctypes.c_void_p]:
        program = ctypes.c_void_p()
        return self._library.nvrtcCreateProgram(
            ctypes.byref(program), *map(_convert_argument, arguments)
        ), program

    def nvrtcCompileProgram(self, *arguments: Any) -> tuple[int]:
        status = self._library.nvrtcCompileProgram(*map(_convert_argument, arguments))
        # Old releases leave the thread in the C locale, in which Python opens text files as ASCII.
        ctypes.CDLL(None).uselocale(_LC_GLOBAL_LOCALE)
        return (status,)

    def nvrtcDestroyProgram(self, program: ctypes.c_void_p) -> tuple[int]:
        return (self._library.nvrtcDestroyProgram(ctypes.byref(program)),)

    def nvrtcGetLoweredName(self, program: ctypes.c_void_p, name: bytes) -> tuple[int, bytes | None]:
        lowered = ctypes.c_char_p()
        return self._library.nvrtcGetLoweredName(program, name, ctypes.byref(lowered)), lowered.value

    def nvrtcGetSupportedArchs(self) -> tuple[int, list[int]]:
        count = ctypes.c_int()
        self._library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        return self._library.nvrtcGetSupportedArchs(numbers), list(numbers)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._library, name)

        def query_size(program: ctypes.c_void_p) -> tuple[int, int]:
            result = ctypes.c_size_t()
            return function(program, ctypes.byref(result)), result.value

        return (
            query_size
            if name.endswith("Size")
            else lambda *arguments: (function(*map(_convert_argument, arguments)),)
        )


def _convert_argument(value: Any) -> Any:
    if isinstance(value, list):
        return (ctypes.c_char_p * len(value))(*value)
    if isinstance(value, bytearray):
        return (ctypes.c_char * len(value)).from_buffer(value)
    return value
