from dataclasses import replace

import pytest

from kernelsweep.core.passes import PassSpec
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.signatures import build_conversion

SOURCES = Sources.from_text("kernel void k(global float* x) { x[get_global_id(0)] *= 2; }", "opencl")


def prepend_banner(request, previous):
    conversion = previous or build_conversion(request, request.sources)
    return replace(conversion, text=f"// {request.precision.get_option('banner')}\n{conversion.text}")


@pytest.mark.parametrize("base_name", ["original", "fp16"])
def test_a_registered_pass_runs_after_the_others_with_its_options(monkeypatch, base_name):
    monkeypatch.setitem(pipeline.PASSES, "banner", f"{__name__}:prepend_banner")
    base = PRECISIONS[base_name]
    extended = replace(base, passes=(*base.passes, PassSpec.create("banner", banner="default")))
    request = ConversionRequest(SOURCES, extended)
    base_text = pipeline.convert(ConversionRequest(SOURCES, base)).text
    assert ("half" in base_text) == (base_name == "fp16")
    assert pipeline.convert(request).text == f"// default\n{base_text}"
    assert pipeline.convert(request.with_options(banner="custom")).text == f"// custom\n{base_text}"


def test_an_option_changes_only_the_passes_that_take_it():
    packed = PRECISIONS["fp16-packed"]
    floats, pack = packed.with_options(pack=4).passes
    assert (floats, pack) == (packed.passes[0], PassSpec.create("pack", pack=4))
    assert PRECISIONS["fp16"].with_options(pack=4) == PRECISIONS["fp16"]


def test_the_precisions_use_exactly_the_registered_passes():
    names = {spec.name for precision in PRECISIONS.values() for spec in precision.passes}
    assert names == pipeline.PASSES.keys()
