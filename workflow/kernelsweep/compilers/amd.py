"""OpenCL source to AMD assembly, with the clang inside the `ziglang` wheel."""

import re
import subprocess
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from kernelsweep.compilers.amd_builtins import BUILTINS
from kernelsweep.compilers.binary import Binary, extract_errors
from kernelsweep.compilers.opencl_library import generate_prelude
from kernelsweep.compilers.opencl_versions import COLLECTIVES, SUBGROUPS, LanguageSupport, build_with_standard
from kernelsweep.core.errors import CompileError, InputError, TimeLimitError, UnsupportedError

ARCHITECTURES = ("gfx900", "gfx90a", "gfx942", "cayman")
TIMEOUT_S = 120

_PLACEHOLDER_FUNCTIONS = [name for row in BUILTINS if "library_" in row.body for name in row.names.split()]
_CAYMAN_UNSUPPORTED = re.compile(
    rf"cl_khr_fp|unsupported call|'(?:(?:half|double)\d*|{'|'.join(_PLACEHOLDER_FUNCTIONS)})'"
)


def is_installed() -> bool:
    return find_spec("ziglang") is not None


def _run_clang(*arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise InputError("AMD targets need the clang in ziglang; install kernelsweep's `targets` extra")
    command = [str(Path(spec.origin).with_name("zig")), "clang", *arguments]
    try:
        return subprocess.run(
            command, input=text, capture_output=True, encoding="utf-8", errors="replace", timeout=TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise TimeLimitError(f"clang did not finish within {TIMEOUT_S} s") from None


@cache
def get_version() -> str:
    return _run_clang("--version").stdout.partition("\n")[0].replace(" version", "")


def compile_program(text: str, arch: str, flags: Sequence[str], names: Sequence[str]) -> Binary:
    support = LanguageSupport() if arch == "cayman" else LanguageSupport(["CL2.0"], {COLLECTIVES, SUBGROUPS})
    return build_with_standard(partial(_compile_with_flags, text, arch, names), text, flags, support)


def _compile_with_flags(text: str, arch: str, names: Sequence[str], flags: Sequence[str]) -> Binary:
    is_r600 = arch == "cayman"
    opencl_2 = not is_r600 and any(re.search("-cl-std=CL[23]", flag) for flag in flags)
    options = ["-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-nogpulib", "-O3", "-fno-crash-diagnostics"]
    # The integrated assembler would reject the prelude's `library_*` placeholder instructions.
    options += ["-fno-integrated-as", "-fverbose-asm"]
    # Otherwise each kernel also gets a callable copy, in which cayman cannot use local memory.
    options += ["-mllvm", "-amdgpu-internalize-symbols"]
    options += ["-target", "r600--" if is_r600 else "amdgcn-amd-amdhsa", f"-mcpu={arch}", *flags]
    program = f'{generate_prelude(text, is_r600, opencl_2)}#line 1 "kernel.cl"\n{text}'
    result = _run_clang(*options, "-S", "-o", "-", "-", text=program)
    if result.returncode:
        message = extract_errors(result.stderr)
        if is_r600 and _CAYMAN_UNSUPPORTED.search(message):
            features = "doubles, half arithmetic, calls or long maths functions"
            raise UnsupportedError(f"the cayman target has no {features}: {message}")
        if re.search(r"'(?:CLK_[A-Z_]+|(?:read|write)_image\w+|async_work_group\w+)'", message):
            raise UnsupportedError(f"the AMD targets have no images and no asynchronous copies: {message}")
        raise CompileError(message)
    if missing := [name for name in names if f"\n{name}:" not in result.stdout]:
        raise CompileError(f"the program has no kernel named '{missing[0]}'")
    lowered_names = {name: name for name in names}
    return Binary(
        "r600" if is_r600 else "amdgcn",
        result.stdout.encode(),
        lowered_names,
        arch,
        result.stderr,
        result.stdout,
    )
