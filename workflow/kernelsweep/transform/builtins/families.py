"""The numerical properties of the families of floating builtins. See `Builtin.family`."""

FAMILY_ALIASES = {"min": "fmin", "max": "fmax", "abs": "fabs", "div": "divide", "rcp": "recip"}
"""The family of a name that is part of an intrinsic's spelling, such as `div` in `__hdiv`."""
FUSED = ("fma", "mad")
SELECTIONS = ("fmin", "fmax", "min", "max", "clamp")
"""These return one of their operands."""
NORMS = ("fabs", "length", "hypot")
DISCONTINUOUS = (
    "floor", "ceil", "round", "rint", "nearbyint", "trunc", "fract", "modf", "fmod", "remainder",
)  # fmt: skip
"""Rounding an operand of these can change the result by a whole step."""
_LOGARITHMS, _POWERS = ("log", "log2", "log10"), ("pow", "powr", "pown")
SENSITIVE_OPERANDS = {
    **dict.fromkeys(("rsqrt", "recip", "normalize", *_LOGARITHMS, *_POWERS), 0),
    "divide": 1,
}
"""The index of the operand that must keep its relative precision at any magnitude."""
AMPLIFYING = (*_POWERS, *_LOGARITHMS, "acos", "acosh", "atanh")
"""These turn a small error in an operand near 1 into a large relative error of the result."""
POSITIVE_DOMAIN = ("sqrt", "rsqrt", "log1p", *_LOGARITHMS, *_POWERS)
"""These can return NaN or infinity for an operand that is not positive."""
