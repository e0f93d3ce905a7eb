"""The clang options and the predefined macros of each language."""

import re
from collections.abc import Iterable

from kernelsweep.core.device import get_specific_macros
from kernelsweep.core.flags import Language
from kernelsweep.transform.builtins.constants import OPENCL_CONSTANTS

_EXTENSIONS = (
    "fp64 byte_addressable_store global_int32_base_atomics global_int32_extended_atomics "
    "local_int32_base_atomics local_int32_extended_atomics int64_base_atomics"
)
OPTIONS: dict[Language, tuple[str, ...]] = {
    "opencl": (
        "-xcl",
        "-cl-std=CL1.2",
        "--target=spir64",
        "-cl-no-stdinc",
        "-Xclang",
        "-fdeclare-opencl-builtins",
    ),
    # As plain C++: host code is set aside first, and clang's CUDA mode would look for a toolkit.
    "cuda": ("-xc++", "-std=c++17", "--target=nvptx64", "-Wno-c++11-narrowing", "-Wno-register"),
}
DEVICE_MACROS: dict[Language, str] = {"opencl": "__OPENCL_VERSION__", "cuda": "__CUDA_ARCH__"}
"""Defined only while device code is compiled."""
COMPILER_MACROS: dict[Language, str] = {"opencl": "__OPENCL_VERSION__", "cuda": "__CUDACC__"}
"""Defined by every compiler of the language, also in nvcc's host pass, and by no C or C++ compiler."""
_C_COMPILERS: tuple[dict[str, str], ...] = ({}, {"__cplusplus": "201703L"})
HOST_MACROS: dict[Language, tuple[dict[str, str], ...]] = {
    "opencl": _C_COMPILERS,
    "cuda": (*_C_COMPILERS, {"__cplusplus": "201703L", "__CUDACC__": "1", "__NVCC__": "1"}),
}
"""The predefined macros of each kind of host compiler: C, C++ and nvcc's host pass."""
INTEL_RELAXED_MATH = "#if defined(__FAST_RELAXED_MATH__) && defined(cl_intel_vec_len_hint)"
"""Opens a generated block that only the driver can evaluate. The extension is that of Intel's CPU runtime."""
COMMON_OPTIONS = (
    "-nostdinc",
    "-w",
    "-ferror-limit=0",
    "-fno-spell-checking",
    "-fbracket-depth=1024",
)


def get_predefined_macros(language: Language, arch: str) -> dict[str, str]:
    """Return the predefined macros that `#if` may test."""
    if language == "cuda":
        capability = re.match(r"sm_(\d+)", arch)
        return {
            "__CUDA_ARCH__": f"{capability[1] if capability else 90}0",
            **get_specific_macros(arch or "sm_90"),
            "__cplusplus": "201703L",
            "__CUDACC_VER_MAJOR__": "13",
            "__CUDACC_VER_MINOR__": "0",
            "CUDART_VERSION": "13000",
            **dict.fromkeys(
                ("__cpp_if_constexpr", "__cpp_inline_variables", "__cpp_structured_bindings"), "201606L"
            ),
            **dict.fromkeys(("__cpp_constexpr", "__cpp_fold_expressions"), "201603L"),
            **dict.fromkeys(
                (
                    "__CUDACC__",
                    "__CUDACC_RTC__",
                    "__NVCC__",
                    "__DRIVER_TYPES_H__",
                    "__VECTOR_TYPES_H__",
                    "__CUDA_RUNTIME_H__",
                ),
                "1",
            ),
        }
    return {
        **dict.fromkeys(("__OPENCL_VERSION__", "__OPENCL_C_VERSION__"), "120"),
        **{f"CL_VERSION_1_{minor}": f"1{minor}0" for minor in range(3)},
        **{f"cl_khr_{name}": "1" for name in _EXTENSIONS.split()},
        "__ENDIAN_LITTLE__": "1",
    }


def get_unexpanded_macros(language: Language) -> Iterable[str]:
    """Return the macros that count as defined but are not expanded: the AST has them as constants."""
    return OPENCL_CONSTANTS if language == "opencl" else ("__global__", "__device__", "__host__")
