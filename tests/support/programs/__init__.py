"""Small OpenCL programs, in C and Python, for the tests of `capture`, `optimize` and `exec`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelsweep.backends import icd

PROGRAM_DIRECTORY = Path(__file__).parent


def build_c_program(name, output_directory, *arguments):
    """Compile `name`.c, and return the command that runs it. Its first argument is the kernels' directory."""
    compiler = shutil.which("cc") or pytest.skip("no C compiler")
    loader = Path(sys.prefix, "lib", "libOpenCL.so.1")
    # Unlike RUNPATH, RPATH also applies to the libraries that the loader needs.
    libraries = (
        [loader, f"-Wl,--disable-new-dtags,-rpath,{loader.parent}"]
        if loader.exists()
        else ["-l:libOpenCL.so.1"]
    )
    executable = Path(output_directory, name)
    subprocess.run([compiler, PROGRAM_DIRECTORY / f"{name}.c", *libraries, "-o", executable], check=True)
    return [str(executable), str(PROGRAM_DIRECTORY), *map(str, arguments)]


def get_python_command(name, *arguments):
    return [sys.executable, str(PROGRAM_DIRECTORY / f"{name}.py"), *map(str, arguments)]


def select_cpu_runtime(monkeypatch, output_directory):
    """Make Intel's runtime, which builds quickly, the only one that programs see, if it is installed."""
    if icd.INTEL_LIBRARY.exists():
        vendors = Path(output_directory, "vendors")
        vendors.mkdir(exist_ok=True)
        (vendors / "intel.icd").write_bytes(os.fsencode(icd.INTEL_LIBRARY) + b"\n")
        monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
