import pytest

from kernelsweep.core.sources import Sources
from kernelsweep.transform.frontend.parser import parse
from kernelsweep.transform.ir.lowering import lower_kernel


@pytest.fixture
def lower_text():
    """Return a function that lowers the kernel `f` of a CUDA source to new IR."""

    def lower(text, **options):
        unit = parse(Sources.from_text(text, "cuda"), {})
        assert not unit.errors
        return lower_kernel(unit, unit.kernels["f"], **options)

    return lower
