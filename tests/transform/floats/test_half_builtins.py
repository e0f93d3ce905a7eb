"""Every OpenCL math, common and geometric built-in must build in fp16, with default and with fast flags."""

import numpy as np
import pytest

from kernelsweep.core.flags import PRESETS
from kernelsweep.core.launch import Launch
from kernelsweep.transform import pipeline
from support import kernel_runner
from support.conversion_runner import create_request

pytestmark = pytest.mark.slow

UNARY = """acos acospi asin asinh asinpi atan atanh atanpi cbrt cos cosh cospi degrees erf erfc exp exp10
    exp2 expm1 fabs lgamma log log10 log1p log2 radians rsqrt sign sin sinh sinpi sqrt
    tan tanh tanpi tgamma native_sqrt native_exp native_recip half_log half_rsqrt"""
BINARY = """atan2 atan2pi copysign fdim fmax fmin hypot max maxmag min minmag pow powr step
    native_divide native_powr"""
CALLS = [
    *(f"{name}(a)" for name in UNARY.split()),
    *(f"{name}(a, b)" for name in BINARY.split()),
    *(f"{name}(a, b, b + b)" for name in ("clamp", "fma", "mad", "mix")),
    *("acosh(b + b)", "smoothstep(a, b + b, b)", "fmax(a, s)", "fmin(a, s)", "clamp(a, s, s)"),
    *("mix(a, b, s)", "step(s, a)", "ldexp(a, 2)", "ldexp(a, n)", "pown(a, n)", "rootn(a, n)"),
    *("sincos(a, &whole)", "frexp(a, &n)", "lgamma_r(a, &n)"),
]
# A planned precision keeps the operands of these in fp32.
DISCONTINUOUS = [
    *(f"{name}(a)" for name in ("ceil", "floor", "rint", "round", "trunc")),
    *("fmod(a, b)", "remainder(a, b)", "fract(a, &whole)", "modf(a, &whole)"),
]
GEOMETRIC = [
    "dot(a, b)",
    "length(a)",
    "distance(a, b)",
    "normalize(a)",
    "fast_length(a)",
    "fast_normalize(a)",
]


def generate_kernel(suffix, precision):
    """Return the source and its calls, each of which fills one row of `y`."""
    calls = CALLS + GEOMETRIC * (suffix != "8") + ["cross(a, b.yzxw)"] * (suffix == "4")
    calls += DISCONTINUOUS * (precision == "fp16-naive")
    stores = "\n".join(f"y[{index} * 16 + i] = {call};" for index, call in enumerate(calls))
    return (
        f"""kernel void k(global const float{suffix} *x, global float{suffix} *y) {{
        int i = get_global_id(0);
        int{suffix} n = 2;
        float s = 0.5f;
        float{suffix} a = x[i], b = x[i + 16], whole;
        {stores}
    }}""",
        calls,
    )


@pytest.mark.parametrize("flags", ["default", "fast"])
@pytest.mark.parametrize(
    ("precision", "lane_count"), [("fp16", 1), ("fp16-packed", 1), ("fp16-naive", 4), ("fp16", 8)]
)
def test_builtins_build_and_match_fp32(cpu, precision, lane_count, flags):
    text, calls = generate_kernel(str(lane_count) * (lane_count > 1), precision)
    x = np.repeat([0.3125, 0.8125], 16 * lane_count)
    results = []
    for name in ("original", precision):
        conversion_request = create_request(
            text, name, half=kernel_runner.get_cached_capabilities(cpu).half, pack=2
        )
        conversion = pipeline.convert(conversion_request)
        x_type, y_type = (
            parameter.layout.fields[0].scalar for parameter in conversion.signatures["k"].parameters
        )
        y = np.zeros((len(calls), 16 * lane_count), y_type)
        launch, extra = conversion.map_launch("k", Launch((16,), (8,)))
        arguments = [x.astype(x_type), y, *map(np.int32, extra)]
        kernel_runner.run_kernel(cpu, conversion.text, "k", launch, arguments, PRESETS[flags])
        results.append(y.astype(float))
    assert x_type == "float16", conversion.plan
    for call, expected, actual in zip(calls, *results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-3, err_msg=call)
