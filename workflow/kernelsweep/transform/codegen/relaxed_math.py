"""Half overloads that Intel's CPU runtime needs under `-cl-fast-relaxed-math`.

With that option the runtime redirects calls of these built-ins to `native_` forms, which it has for float
only, so the build fails at link time. A built-in that the program defines is not redirected.
"""

from kernelsweep.transform.builtins.predefined import INTEL_RELAXED_MATH

_UNARY = """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt cos cospi erf erfc exp exp10 exp2 expm1
    log log10 log1p log2 rsqrt sin sinpi sqrt tan tanpi"""
_BINARY = "atan2 atan2pi fdim fmax fmin fmod hypot pow powr"
_PARAMETER_NAMES = dict.fromkeys(_UNARY.split(), "a") | dict.fromkeys(_BINARY.split(), "ab")


def define_overloads(name: str, lane_count: int) -> list[str]:
    """Return the overloads of the built-in `name` for `lane_count` halves; empty if it needs none."""
    if name not in _PARAMETER_NAMES:
        return []
    parameter_names, suffix = _PARAMETER_NAMES[name], str(lane_count) * (lane_count > 1)
    parameters = ", ".join(f"half{suffix} {parameter}" for parameter in parameter_names)
    arguments = ", ".join(f"convert_float{suffix}({parameter})" for parameter in parameter_names)
    head = f"half{suffix} __attribute__((overloadable)) {name}"
    overloads = [f"{head}({parameters}) {{ return convert_half{suffix}({name}({arguments})); }}"]
    if name in ("fmax", "fmin") and lane_count > 1:
        overloads.append(f"{head}(half{suffix} a, half b) {{ return {name}(a, (half{suffix})(b)); }}")
    return overloads


def guard_overloads(overloads: list[str]) -> list[str]:
    """Return the lines that define `overloads` for that runtime and option only."""
    comment = "// Intel's CPU runtime lacks these overloads under -cl-fast-relaxed-math."
    return [comment, INTEL_RELAXED_MATH, *overloads, "#endif"] if overloads else []
