"""Rows made from really compiled code, for tests of what the code shows."""

from dataclasses import asdict
from importlib.util import find_spec

import pytest

from kernelsweep.compilers import toolchain, toolkits
from kernelsweep.compilers.inspection import inspect_binaries
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.row import complete_row

needs_nvidia = pytest.mark.skipif(not find_spec("cuda"), reason="needs the targets extra")
needs_amd = pytest.mark.skipif(not find_spec("ziglang"), reason="needs the targets extra")


def require_nvrtc(version):
    if not toolkits.find_by_version(version):
        pytest.skip(f"needs: {toolkits.format_install_command(version)}")


def compile_for_target(text, target, flags="default", names=("k",), **defines):
    return toolchain.compile_text(
        text, toolchain.find_target(target), PRESETS.get(flags, flags), defines, names
    )


def inspect_kernel(*arguments, **defines):
    return inspect_binaries([compile_for_target(*arguments, **defines)])[0]


def create_kernel_source(target, parameters, body, declarations=""):
    """A kernel `k` in the target's language. `half`, `half2`, `global` and the index `i` serve in both."""
    if target.startswith("sm_"):
        parameters = parameters.replace("global ", "")
        head = f'#include <cuda_fp16.h>\n{declarations}\nextern "C" __global__ void'
        return f"{head} k({parameters}) {{ int i = threadIdx.x; {body} }}"
    head = f"#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{declarations}\nkernel void"
    return f"{head} k({parameters}) {{ int i = get_global_id(0); {body} }}"


def create_code_rows(binaries, **columns):
    """Rows for a dict of binaries, under the same keys."""
    return {
        key: complete_row(asdict(machine_code) | {"arch": binaries[key].arch} | columns)
        for key, machine_code in zip(binaries, inspect_binaries(list(binaries.values())), strict=True)
    }
