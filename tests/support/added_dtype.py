"""Add one row to the dtype table, use its precision, and print the observations as JSON.

Other modules derive their tables on import, so this runs in a new process: `python -m support.added_dtype`.
"""

import json

from kernelsweep.core.dtypes import FLOAT_TYPES, CudaSpelling, FloatType, OpenClSpelling

# An E5M2 number is the upper byte of a half.
ROW = FloatType(
    name="float8_e5m2",
    short_name="e5m2",
    size=1,
    mantissa_bits=2,
    tolerance=0.25,
    precision_suffixes=("-storage",),
    in_ml_dtypes=True,
    typedef_name="ks_e5m2",
    cuda=CudaSpelling("__nv_fp8_e5m2", header="cuda_fp8.h"),
    opencl=OpenClSpelling(
        load="""float{n} {name}({bits} v)
            {{ ushort{n} h = convert_ushort{n}(v) << 8; return vload_half{n}(0, (const half *)&h); }}""",
        store="""{bits} {name}(float{n} x)
            {{ ushort{n} h; vstore_half{n}_rte(x, 0, (half *)&h); uint{n} u = convert_uint{n}(h);
               return convert_uchar{n}((u + 0x7fu + (u >> 8 & 1u)) >> 8); }}""",
    ),
)
INPUT = [0.3, -1.1, 2.4, 100.0]
OPENCL_SOURCE = """kernel void k(global const float2 *x, global float *y) {
    int i = get_global_id(0); y[2 * i] = 3 * x[i].x; y[2 * i + 1] = 3 * x[i].y; }"""
CUDA_SOURCE = """__global__ void k(const float2 *x, float *y) {
    int i = threadIdx.x; y[2 * i] = 3 * x[i].x; y[2 * i + 1] = 3 * x[i].y; }"""


def describe_conversion(conversion):
    layouts = [parameter.layout for parameter in conversion.signatures["k"].parameters]
    return {
        "text": conversion.text,
        "layouts": [[layout.fields[0].scalar, layout.size] for layout in layouts],
    }


def observe_precision():
    from importlib.util import find_spec

    import numpy as np

    from kernelsweep.backends.base import import_backend
    from kernelsweep.core.launch import Launch
    from support.conversion_runner import convert_text, execute_conversion
    from support.device_checker import compare_on_device

    cpu = next(device for device in import_backend("opencl").discover_devices() if device.kind == "cpu")
    conversion = convert_text(OPENCL_SOURCE, "e5m2-storage")
    output = execute_conversion(cpu, conversion, "k", {"x": INPUT, "y": np.zeros(4)}, Launch((2,)))["y"]
    errors = compare_on_device(cpu, output.astype(ROW.name), 3 * np.array(INPUT))
    cuda_conversion = convert_text(CUDA_SOURCE, "e5m2-storage", "cuda")
    observations = {
        "opencl": describe_conversion(conversion),
        "cuda": describe_conversion(cuda_conversion),
        "output": output.tolist(),
        "max_abs_error": errors.max_abs_error,
        "max_ulp": errors.max_ulp,
    }
    if find_spec("cuda"):
        from support.compiled_rows import inspect_kernel

        observations["ptx"] = inspect_kernel(cuda_conversion.text, "sm_90").ptx
    return observations


if __name__ == "__main__":
    FLOAT_TYPES[ROW.name] = ROW
    print(json.dumps(observe_precision()))
