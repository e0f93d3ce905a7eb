"""The layer's C source against the compiler's warnings and Khronos's headers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kernelsweep.application.shim_build import SHIM_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")]


def check_syntax(*arguments, text=None):
    command = ["cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *arguments]
    completed = subprocess.run(command, input=text, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


def test_sources_have_no_warnings():
    check_syntax(*SHIM_DIRECTORY.glob("*.c"))


@pytest.mark.skipif(not Path("/usr/include/CL/cl_layer.h").exists(), reason="no OpenCL headers")
def test_dispatch_indices_and_constants_equal_the_headers():
    text = "".join(path.read_text() for path in SHIM_DIRECTORY.glob("opencl*"))
    functions, constants = re.findall(r"X\((\d+), (\w+),", text), re.findall(r"\b(CL_\w+) = (-?\w+)", text)
    assert len(functions) > 40
    conditions = [
        f"offsetof(cl_icd_dispatch, cl{name}) == {index} * sizeof(void*)" for index, name in functions
    ]
    conditions += [f"{name} == {value}" for name, value in constants]
    lines = ["#include <stddef.h>", "#include <CL/cl_layer.h>"]
    lines += [f'_Static_assert({condition}, "{condition}");' for condition in conditions]
    check_syntax("-DCL_TARGET_OPENCL_VERSION=300", "-xc", "-", text="\n".join(lines))
