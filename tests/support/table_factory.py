"""Builds substitutes from source text, without a capture."""

import struct

from kernelsweep.application.captured import CapturedKernel, ProgramSource
from kernelsweep.application.table import Substitute
from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import parse_precision
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest

LAUNCHES = (Launch((256,)), Launch((256,), (64,)))


def make_substitute(
    text,
    entry,
    precision="fp16-storage",
    launches=LAUNCHES,
    floats=None,
    magnitudes=None,
    source=None,
    defines=None,
    **options,
):
    """`floats` maps the index of a float argument to its captured values. `source` defaults to `text`."""
    request = ConversionRequest(
        Sources.from_text(text, "opencl"),
        parse_precision(precision).with_options(**options),
        defines or {},
        capabilities=DeviceCapabilities(half="storage"),
        entries=(entry,),
    )
    values = {
        index: frozenset(struct.pack("f", number) for number in numbers)
        for index, numbers in (floats or {}).items()
    }
    source = source or ProgramSource(text.encode(), b"", {}, ())
    kernel = CapturedKernel(entry, entry, source, 1, 1.0, frozenset(launches), values, ())
    return Substitute(kernel, request, pipeline.convert(request), magnitudes or {})
