"""Builds a kernel around a few statements that use the shipped headers, in a device's language."""

from kernelsweep.core.files import PACKAGE_DIRECTORY
from kernelsweep.core.sources import Sources
from support.languages import format_kernel

_HEADERS = {
    f"kernelsweep/{path.name}": path.read_bytes()
    for path in PACKAGE_DIRECTORY.glob("include/kernelsweep/*.h")
}


def create_header_program(device, header, parameters, bodies, prologue=""):
    """One kernel per entry of `bodies`, in which `i` is the work-item."""
    parameter_list = ", ".join("global " * ("*" in parameter) + parameter for parameter in parameters)
    text = f"{prologue}\n#include <kernelsweep/{header}>\n" + "".join(
        format_kernel(device.language, name, parameter_list, body, "ks_u32") for name, body in bodies.items()
    )
    return Sources(device.language, {**_HEADERS, "kernel": text.encode()}, ("kernel",)).flatten()
