"""Math functions for 16-bit results, built on NVIDIA's single-instruction approximations.

The library functions are accurate to fp32, or correctly rounded to half, at several times the cost.
"""

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.transform.codegen.dialects import Dialect

_INSTRUCTIONS = ("ex2", "lg2", "sqrt", "rsqrt", "rcp", "sin", "cos")
# Multiples of 2 pi are subtracted in two steps, since a half may be as large as 65504.
_RANGE_REDUCTION = (
    "float n = rint(a * 0.1591549431f), r = fma(n, 1.748455531e-7f, fma(n, -6.283185482f, a)); "
)
_BODIES = {
    "exp": "return kp_ex2_ptx(1.442695041f * a);",
    "exp2": "return kp_ex2_ptx(a);",
    "exp10": "return kp_ex2_ptx(3.321928095f * a);",
    "log": "return 0.6931471806f * kp_lg2_ptx(a);",
    "log2": "return kp_lg2_ptx(a);",
    "log10": "return 0.3010299957f * kp_lg2_ptx(a);",
    "sqrt": "return kp_sqrt_ptx(a);",
    "rsqrt": "return kp_rsqrt_ptx(a);",
    "rcp": "return kp_rcp_ptx(a);",
    "div": "return a * kp_rcp_ptx(b);",
    "sin": _RANGE_REDUCTION + "return fabs(r) < 0.015625f ? (n == 0.0f ? a : r) : kp_sin_ptx(r);",
    "cos": _RANGE_REDUCTION + "return kp_cos_ptx(r);",
    "tanh": "return fabs(a) < 0.015625f ? a : 1.0f - 2.0f * kp_rcp_ptx(kp_ex2_ptx(2.885390082f * a) + 1.0f);",
    # The polynomial is a least-squares fit of log2(erfc(x) exp(x^2) / t), within 2e-5.
    "erfc": """
    float t = kp_rcp_ptx(1.0f + 0.5f * fabs(a));
    float p = t * (1.4722838f + t * (0.3522173f + t * (0.7130404f + t * (-1.0487759f + t * 0.3388158f))));
    float r = t * kp_ex2_ptx(p - 1.8275535f - 1.442695041f * a * a);
    return a < 0.0f ? 2.0f - r : r;
""",
    "pow": """
    float size = fabs(a), r = b == 0.0f || size == 1.0f ? 1.0f : kp_ex2_ptx(b * kp_lg2_ptx(size));
    if (rint(b) != b)
        return a < 0.0f && !isinf(a) ? kp_sqrt_ptx(a) : r;
    return 2.0f * rint(0.5f * b) != b ? copysign(r, a) : r;
""",
}
_BINARY = ("div", "pow")
# A type with float32's range has values too large for the range reduction, or for a normal reciprocal.
_SMALL_RANGE_ONLY = ("sin", "cos", "div")


def _get_arities(dialect: Dialect) -> dict[str, int]:
    excluded = _SMALL_RANGE_ONLY if FLOAT_TYPES[dialect.scalar].has_float32_range else ()
    return {name: 1 + (name in _BINARY) for name in _BODIES if name not in excluded}


def map_approximations(dialect: Dialect, *name_templates: str) -> dict[tuple[str, int], str]:
    """Map each scalar function, as spelled by any of `name_templates`, to its approximation on pairs."""
    arities = _get_arities(dialect)
    spellings = {
        (template.format(name), count): f"kp_{name}"
        for name, count in arities.items()
        for template in name_templates
    }
    return spellings | ({("/", 2): "kp_div"} if "div" in arities else {})


def define_approximations(dialect: Dialect) -> dict[str, str]:
    """Return the approximations' definitions by name. `kp_NAME` takes pairs and `kp_NAMEf` floats."""
    # A subnormal float rounds to zero in a type with a smaller range, so it may be flushed.
    flush = "" if FLOAT_TYPES[dialect.scalar].has_float32_range else ".ftz"
    helpers: dict[str, str] = {}
    for name in _INSTRUCTIONS:
        asm = f'{dialect.asm_keyword}("{name}.approx{flush}.f32 %0, %1;"'
        body = f'float r; {asm} : "=f"(r) : "f"(a)); return r;'
        if not dialect.is_cuda:
            body = f'uint r; {asm} : "=r"(r) : "r"(as_uint(a))); return as_float(r);'
        helpers |= dialect.define_helper(f"float kp_{name}_ptx(float a)", body)
    for name, count in _get_arities(dialect).items():
        operands = "ab"[:count]
        floats = ", ".join(f"float {operand}" for operand in operands)
        pairs = ", ".join(f"{dialect.pair} {operand}" for operand in operands)
        lanes = (
            f"kp_{name}f({', '.join(f'(float){operand}.{lane}' for operand in operands)})" for lane in "xy"
        )
        body = f"return {dialect.round_template.format(*lanes)};"
        helpers |= dialect.define_helper(f"float kp_{name}f({floats})", _BODIES[name])
        helpers |= dialect.define_helper(f"{dialect.pair} kp_{name}({pairs})", body)
    return helpers
