"""The numeric constants of C's headers, which both languages provide."""

import math

_MATH = {
    "M_E": math.e, "M_LOG2E": 1 / math.log(2), "M_LOG10E": 1 / math.log(10), "M_LN2": math.log(2),
    "M_LN10": math.log(10), "M_PI": math.pi, "M_PI_2": math.pi / 2, "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi, "M_2_PI": 2 / math.pi, "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5),
}  # fmt: skip


def _build_integer_limits(name: str, bits: int) -> dict[str, tuple[str, str]]:
    kind, suffix = ("long", "L") if bits == 64 else ("int", "")
    largest = f"{2 ** (bits - 1) - 1}{suffix}"
    unsigned = (f"unsigned {kind}", f"{2**bits - 1}U{suffix}") if bits >= 32 else (kind, f"{2**bits - 1}")
    return {
        f"{name}_MAX": (kind, largest),
        f"{name}_MIN": (kind, f"(-{largest} - 1)"),
        f"U{name}_MAX": unsigned,
    }


# The type and the value of each constant.
CONSTANTS: dict[str, tuple[str, str]] = {
    **{name: ("double", repr(value)) for name, value in _MATH.items()},
    "FLT_MAX": ("float", "3.402823466e+38f"),
    "FLT_MIN": ("float", "1.175494351e-38f"),
    "FLT_EPSILON": ("float", "1.192092896e-07f"),
    "MAXFLOAT": ("float", "3.402823466e+38f"),
    "DBL_MAX": ("double", "1.7976931348623157e+308"),
    "DBL_MIN": ("double", "2.2250738585072014e-308"),
    "DBL_EPSILON": ("double", "2.220446049250313e-16"),
    "INFINITY": ("float", "__builtin_huge_valf()"),
    "HUGE_VALF": ("float", "__builtin_huge_valf()"),
    "HUGE_VAL": ("double", "__builtin_huge_val()"),
    "NAN": ("float", '__builtin_nanf("")'),
    "CHAR_BIT": ("int", "8"),
    **_build_integer_limits("CHAR", 8),
    **_build_integer_limits("SHRT", 16),
    **_build_integer_limits("INT", 32),
    **_build_integer_limits("LONG", 64),
    **_build_integer_limits("INT16", 16),
    **_build_integer_limits("INT32", 32),
    **_build_integer_limits("INT64", 64),
}
OPENCL_CONSTANTS = {
    **CONSTANTS,
    **{f"{name}_F": ("float", f"{value!r}f") for name, value in _MATH.items()},
    "HALF_MAX": ("float", "65504.0f"),
}
