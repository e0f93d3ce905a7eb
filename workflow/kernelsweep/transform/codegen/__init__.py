"""How each language spells types and operations: one `Dialect` subclass a language."""

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.flags import Language
from kernelsweep.core.precisions import Precision
from kernelsweep.transform.codegen.cuda import CudaDialect
from kernelsweep.transform.codegen.dialects import Dialect
from kernelsweep.transform.codegen.opencl import OpenClDialect

_DIALECTS: dict[Language, type[Dialect]] = {"cuda": CudaDialect, "opencl": OpenClDialect}


def create_dialect(language: Language, capabilities: DeviceCapabilities, precision: Precision) -> Dialect:
    """Return a dialect with an empty prelude, for code in `precision` on a device with `capabilities`."""
    return _DIALECTS[language](capabilities, precision)
