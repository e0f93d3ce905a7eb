"""The logs are those of the compilers, for a file named error_diffusion."""

import random

import pytest

from kernelsweep.core.diagnostics import find_first_error, prepend_first_error

INTEL_WARNINGS = """Compilation started
error_diffusion.cl:2:11: warning: implicit conversion from 'double' to 'int' changes value from 1.5 to 1
    2 | int error=1.5;
      |     ~~~~~ ^~~
error_diffusion.cl:3:2: warning: error: small
    3 | #warning error: small
      |  ^
"""
NVRTC_WARNING = """error_diffusion.cu(3): warning #1105-D: #warning directive: error: small
  #warning error: small
   ^

Remark: The warnings can be suppressed with "-diag-suppress <warning-number>"

"""
POCL_WARNING = "warning: error_diffusion.cl:3:2: error: small\n"
POCL_END = "\nDevice pthread-haswell-AMD EPYC failed to build the program"
LOGS = {
    "intel": (
        INTEL_WARNINGS,
        "error_diffusion.cl:5:1: error: use of undeclared identifier 'absent'",
        "\n    5 | absent=1;}\n      | ^~~~~~\nCompilation failed",
    ),
    "intel-option": ("Compilation failed\n", "Unrecognized build options: -cl-fast-relaxd-math", ""),
    "intel-linker": (
        f"{INTEL_WARNINGS}Compilation done\nLinking started\nLinking done\nDevice build started\n"
        "Failed to build device program\nCompilerException Failed to lookup symbol k\n",
        "JIT session error: Symbols not found: [ foo ]",
        "\nFailed to materialize symbols: { (main, { k }) }",
    ),
    "pocl": ("", "error: error_diffusion.cl:5:1: use of undeclared identifier 'absent'", POCL_END),
    "pocl-option": ("", "Invalid build option: -cl-fast-relaxd-math", ""),
    "pocl-linker": (
        f"{POCL_WARNING}Error(s) while linking: \n",
        "Cannot find symbol foo in kernel library",
        POCL_END,
    ),
    "nvrtc": (
        NVRTC_WARNING,
        'error_diffusion.cu(5): error: identifier "absent" is undefined',
        "\n  absent=1;\n  ^",
    ),
    "nvrtc-option": ("", "nvrtc: error: unrecognized option --fast-maths found", ""),
    "ptxas": (NVRTC_WARNING, "ptxas fatal   : Unresolved extern function '_Z3foof'", ""),
    "clang-option": ("", "zig: error: unknown argument '-cl-fast-relaxd-math'", ""),
    "check": ("", "y: rel_error 0.3 is over the tolerance 0.01", ""),
    "no-cause": ("", "Compilation failed", ""),
    "empty": ("", "", ""),
}


@pytest.mark.parametrize(("prefix", "expected", "suffix"), LOGS.values(), ids=LOGS)
def test_first_error_is_found_and_leads_the_message(prefix, expected, suffix):
    log = prefix + expected + suffix
    message = prepend_first_error(log)
    assert find_first_error(log) == find_first_error(message) == message.split("\n")[0] == expected
    assert message.endswith(log)


def test_warnings_never_change_the_first_error():
    rng = random.Random(0)
    for prefix, expected, suffix in list(LOGS.values())[:-2]:
        warnings = "".join(rng.choices([INTEL_WARNINGS, NVRTC_WARNING, POCL_WARNING], k=50))
        assert find_first_error(warnings + prefix + expected + suffix) == expected
