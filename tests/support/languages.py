"""Tests write a kernel once, in OpenCL C, and translate it for a CUDA device."""

SUFFIXES = {"opencl": ".cl", "cuda": ".cu"}
_CUDA_SPELLINGS = {
    "kernel void": "__global__ void",
    "global ": "",
    "local ": "__shared__ ",
    "get_global_id(0)": "(blockIdx.x * blockDim.x + threadIdx.x)",
    "get_local_id(0)": "threadIdx.x",
    "barrier(CLK_LOCAL_MEM_FENCE)": "__syncthreads()",
}


def translate_source(text, language):
    """Return `text`, which uses only what both languages have, in the spelling of `language`."""
    for opencl, cuda in _CUDA_SPELLINGS.items() if language == "cuda" else ():
        text = text.replace(opencl, cuda)
    return text


def format_kernel(language, name, parameters, body, index_type="int"):
    """Return a kernel whose `body` has the work-item in `i`. `parameters` are in OpenCL's spelling."""
    header = f"kernel void {name}({parameters}) {{\n    {index_type} i = get_global_id(0);"
    return f"{translate_source(header, language)}\n{body}\n}}\n"
