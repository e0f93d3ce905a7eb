import re

import numpy as np
import pytest

from kernelsweep.core.errors import CompileError
from kernelsweep.core.launch import Launch
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.sources import Sources
from kernelsweep.transform import pipeline
from kernelsweep.transform.frontend.preprocessor import preprocess
from kernelsweep.transform.options import ConversionRequest
from kernelsweep.transform.signatures import build_conversion
from support.conversion_runner import convert_text, execute_conversion, get_converted_file

pytestmark = pytest.mark.slow

TEXT = """
#ifndef BLOCK
#define BLOCK 4
#endif
kernel void k(global float* x, global float* y) {
    float v = x[0];
#if METHOD == 1
    v = v * v;
#elif METHOD > 1
    v = sqrt(v);
  #ifdef NEGATIVE
    v = -v * 2.0;
  #endif
#else
    v += 0.5f;
#endif
#ifdef SUM
    for (int i = 0; i < BLOCK; i++) v += x[0];
#endif
#if 0
    v = "never";
#endif
    y[0] = v;
}
"""


def run_with_defines(device, conversion, **defines):
    original_request = ConversionRequest(conversion.sources, PRECISIONS["original"], defines)
    prefix = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    text = prefix + build_conversion(original_request, conversion.sources).text
    recompiled = type(conversion)(conversion.sources, text, conversion.signatures)
    return execute_conversion(
        device, recompiled, "k", {"x": np.array([4.0]), "y": np.zeros(1)}, Launch((1,))
    )["y"][0]


def test_converted_sources_are_correct_under_other_defines(cpu):
    conversion = convert_text(TEXT, "bf16", all_branches=True)
    assert run_with_defines(cpu, conversion) == 4.5
    assert run_with_defines(cpu, conversion, METHOD=1) == 16
    assert run_with_defines(cpu, conversion, METHOD=5) == 2
    assert run_with_defines(cpu, conversion, METHOD=2, NEGATIVE=1, BLOCK=8) == -4
    with pytest.raises(CompileError, match="not converted to bf16"):
        run_with_defines(cpu, conversion, SUM=1)
    assert get_converted_file(conversion).count("#error") == 1 and "kernel.cl:17" in conversion.notes[0]


def test_conditional_typedef_is_converted_in_both_branches():
    text = "#ifdef WIDE\ntypedef double real;\n#else\ntypedef float real;\n#endif\n"
    text += "kernel void k(global real* x) { *x *= *x; }"
    converted_text = get_converted_file(convert_text(text, "fp16", all_branches=True))
    assert converted_text == text.replace("double", "half").replace("float", "half")


HOST_BRANCHES = [
    "#ifdef DEVICE\n#else\nHOST\n#endif",
    "#ifndef DEVICE\nHOST\n#endif",
    "#if !DEVICE\nHOST\n#endif",
    "#if defined(DEVICE)\n#elif defined(_MSC_VER)\nHOST\n#else\nHOST\n#endif",
    "#ifdef DEVICE\n#define ON_DEVICE\n#endif\n#ifndef ON_DEVICE\nHOST\n#endif",
]
KERNELS = {
    "cuda": ("k.cu", "__global__ void k(float *y) { y[0] *= y[1]; }"),
    "opencl": ("k.cl", "kernel void k(global float *y) { y[0] *= y[1]; }"),
}


def convert_header(header, language):
    name, kernel = KERNELS[language]
    sources = Sources(language, {name: f'#include "c.h"\n{kernel}'.encode(), "c.h": header.encode()}, (name,))
    conversion = pipeline.convert(ConversionRequest(sources, PRECISIONS["fp16"], all_branches=True))
    assert conversion.signatures["k"].float_types == {"float16"}
    return conversion.sources.files["c.h"].decode()


@pytest.mark.parametrize("branches", HOST_BRANCHES)
@pytest.mark.parametrize(
    ("language", "macro"),
    [("cuda", "__CUDACC__"), ("cuda", "__CUDA_ARCH__"), ("opencl", "__OPENCL_VERSION__")],
)
def test_host_only_code_in_a_shared_header_is_unchanged(branches, language, macro):
    header = re.sub(r"\bDEVICE", macro, branches).replace("HOST", "typedef struct { float x, y, z; } float3;")
    header += "\ntypedef struct { float gain; float3 origin; } Config;\n"
    header += "static inline float get_gain(const Config *config) { return 2.0f * config->gain; }\n"
    assert convert_header(header, language) == header


def test_an_unconverted_branch_stops_device_compilers_only():
    header = convert_header("#if defined(A) && defined(B)\nfloat gain = 1.5f;\n#endif\n", "cuda")
    host_defines = {"A": "1", "B": "1"}
    assert not preprocess(header, host_defines, ()).errors
    assert preprocess(header, host_defines | {"__CUDA_ARCH__": "900"}, ()).errors
