"""OpenCL's built-in functions for the AMD targets, as a table.

A row is (names, element types, result and parameters, body). In it, NAME is the function and T the type.
S is T's element and BITS its size; I, U and INT are the signed, unsigned and `int` types of T's shape.
A row follows the rows that it calls. If two rows define the same overload, the first takes precedence.
"""

import re
from typing import NamedTuple

HALF_FLOAT = ("half", "float")
FLOATS = (*HALF_FLOAT, "double")
SIGNED = ("char", "short", "int", "long")
INTEGERS = (*SIGNED, *(f"u{name}" for name in SIGNED))
ALL_TYPES = (*FLOATS, *INTEGERS)
INTEGERS_32 = ("int", "uint")
SCALAR, VECTORS = (1,), (2, 3, 4, 8, 16)


class AmdBuiltin(NamedTuple):
    names: str
    types: tuple[str, ...]
    signature: str
    body: str
    widths: tuple[int, ...] = (*SCALAR, *VECTORS)
    lanewise: bool = False
    """The body is for scalars, and a vector calls it once for each lane."""
    only: str = ""
    """`amdgcn` or `r600`, for a row that applies to only one instruction set."""


UNARY, BINARY, TERNARY = "T(T a)", "T(T a, T b)", "T(T a, T b, T c)"
_ELEMENTWISE = "__builtin_elementwise_"


def _make_lanewise(
    names: str, types: tuple[str, ...], signature: str, body: str, only: str = ""
) -> AmdBuiltin:
    return AmdBuiltin(names, types, signature, body, lanewise=True, only=only)


def _make_placeholder(names: str, signature: str) -> AmdBuiltin:
    """AMD's maths library is not available, so each library function is one placeholder instruction."""
    operands = ("a", "b") if "b" in signature else ("a",)
    operand_list = ", ".join(f"%{number}" for number in range(len(operands) + 1))
    inputs = ", ".join(f'"v"({name})' for name in operands)
    body = f'({{ T r; __asm("library_NAME_fBITS {operand_list}" : "=v"(r) : {inputs}); r; }})'
    return _make_lanewise(names, FLOATS, signature, body, "amdgcn")


def _make_native(name: str, signature: str, body: str) -> AmdBuiltin:
    return AmdBuiltin(f"native_{name} half_{name}", ("float",), signature, body)


def _make_collective(names: str, types: tuple[str, ...], signature: str) -> AmdBuiltin:
    """A placeholder as in `_make_placeholder`, with side effects since it synchronises work-items."""
    inputs = ", ".join(f'"v"({name})' for name in re.findall(r"(\w)[,)]", signature))
    body = f'({{ T r; __asm volatile("library_NAME %0, %1" : "=v"(r) : {inputs} : "memory"); r; }})'
    return AmdBuiltin(names, types, signature, body, SCALAR)


_COLLECTIVE_TYPES = (*FLOATS, *INTEGERS_32, "long", "ulong")
_REDUCTIONS = " ".join(
    f"{scope}_group_{pattern}_{operation}"
    for scope in ("work", "sub")
    for pattern in ("reduce", "scan_inclusive", "scan_exclusive")
    for operation in ("add", "min", "max")
)
# Defined only under `-cl-std=CL2.0` or later, since a 1.2 source may have its own functions of these names.
OPENCL_2_BUILTINS = (
    _make_collective(_REDUCTIONS, _COLLECTIVE_TYPES, UNARY),
    _make_collective("work_group_all work_group_any sub_group_all sub_group_any", ("int",), UNARY),
    _make_collective("work_group_broadcast sub_group_broadcast", _COLLECTIVE_TYPES, "T(T a, size_t x)"),
    _make_collective("work_group_broadcast", _COLLECTIVE_TYPES, "T(T a, size_t x, size_t y)"),
    _make_collective("work_group_broadcast", _COLLECTIVE_TYPES, "T(T a, size_t x, size_t y, size_t z)"),
    _make_lanewise("ctz", INTEGERS, UNARY, "__builtin_ctzg((U)a, BITS)"),
)

BUILTINS = (
    AmdBuiltin("floor ceil trunc rint round sqrt", FLOATS, UNARY, f"{_ELEMENTWISE}NAME(a)"),
    AmdBuiltin("exp exp2 exp10 log log2 log10", HALF_FLOAT, UNARY, f"{_ELEMENTWISE}NAME(a)"),
    AmdBuiltin("sin cos", ("float",), UNARY, f"{_ELEMENTWISE}NAME(a)", only="r600"),
    AmdBuiltin("pow powr", ("float",), BINARY, f"{_ELEMENTWISE}pow(a, b)", only="r600"),
    AmdBuiltin("fabs", FLOATS, UNARY, f"{_ELEMENTWISE}abs(a)"),
    AmdBuiltin("copysign", FLOATS, BINARY, f"{_ELEMENTWISE}copysign(a, b)"),
    AmdBuiltin("fmin min", FLOATS, BINARY, f"{_ELEMENTWISE}minnum(a, b)"),
    AmdBuiltin("fmax max", FLOATS, BINARY, f"{_ELEMENTWISE}maxnum(a, b)"),
    AmdBuiltin("min", INTEGERS, BINARY, "a < b ? a : b"),
    AmdBuiltin("max", INTEGERS, BINARY, "a > b ? a : b"),
    AmdBuiltin("fmin fmax", FLOATS, "T(T a, S b)", "NAME(a, (T)b)", VECTORS),
    AmdBuiltin("min max", ALL_TYPES, "T(T a, S b)", "NAME(a, (T)b)", VECTORS),
    AmdBuiltin("clamp", ALL_TYPES, TERNARY, "min(max(a, b), c)"),
    AmdBuiltin("clamp", ALL_TYPES, "T(T a, S b, S c)", "clamp(a, (T)b, (T)c)", VECTORS),
    AmdBuiltin("fma", FLOATS, TERNARY, f"{_ELEMENTWISE}fma(a, b, c)"),
    AmdBuiltin("mad", FLOATS, TERNARY, "a * b + c"),
    AmdBuiltin("mix", FLOATS, TERNARY, "a + (b - a) * c"),
    AmdBuiltin("mix", FLOATS, "T(T a, T b, S c)", "mix(a, b, (T)c)", VECTORS),
    AmdBuiltin("step", FLOATS, BINARY, "b < a ? (T)0 : (T)1"),
    AmdBuiltin(
        "smoothstep",
        FLOATS,
        TERNARY,
        "({ T t = clamp((c - a) / (b - a), (T)0, (T)1); t * t * (3 - 2 * t); })",
    ),
    AmdBuiltin("step", FLOATS, "T(S a, T b)", "step((T)a, b)", VECTORS),
    AmdBuiltin("smoothstep", FLOATS, "T(S a, S b, T c)", "smoothstep((T)a, (T)b, c)", VECTORS),
    AmdBuiltin("sign", FLOATS, UNARY, "a != a ? (T)0 : a == 0 ? a : copysign((T)1, a)"),
    AmdBuiltin("fdim", FLOATS, BINARY, "a <= b ? (T)0 : a - b"),
    AmdBuiltin("degrees", FLOATS, UNARY, "a * (S)57.29577951308232"),
    AmdBuiltin("radians", FLOATS, UNARY, "a * (S)0.017453292519943295"),
    _make_lanewise("rsqrt native_rsqrt half_rsqrt", ("float",), UNARY, "__builtin_amdgcn_rsqf(a)", "amdgcn"),
    _make_lanewise(
        "rsqrt native_rsqrt half_rsqrt", ("float",), UNARY, "__builtin_r600_recipsqrt_ieeef(a)", "r600"
    ),
    AmdBuiltin("rsqrt", FLOATS, UNARY, "1 / sqrt(a)"),
    _make_lanewise("native_recip half_recip", ("float",), UNARY, "__builtin_amdgcn_rcpf(a)", "amdgcn"),
    _make_lanewise("native_exp2 half_exp2", ("float",), UNARY, "__builtin_amdgcn_exp2f(a)", "amdgcn"),
    _make_lanewise("native_log2 half_log2", ("float",), UNARY, "__builtin_amdgcn_logf(a)", "amdgcn"),
    _make_lanewise("native_sqrt half_sqrt", ("float",), UNARY, "__builtin_amdgcn_sqrtf(a)", "amdgcn"),
    *(
        _make_native(name, UNARY, f"{_ELEMENTWISE}{name}(a)")
        for name in ("sin", "cos", "exp2", "log2", "sqrt")
    ),
    _make_native("recip", UNARY, "1 / a"),
    _make_native("divide", BINARY, "a * native_recip(b)"),
    _make_native("tan", UNARY, "native_divide(native_sin(a), native_cos(a))"),
    _make_native("exp", UNARY, "native_exp2(a * 1.44269504f)"),
    _make_native("exp10", UNARY, "native_exp2(a * 3.32192809f)"),
    _make_native("log", UNARY, "native_log2(a) * 0.693147181f"),
    _make_native("log10", UNARY, "native_log2(a) * 0.301029996f"),
    _make_native("powr", BINARY, "native_exp2(b * native_log2(a))"),
    _make_placeholder("exp exp2 exp10 expm1 log log2 log10 log1p logb cbrt erf erfc lgamma tgamma", UNARY),
    _make_placeholder("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinpi cospi tanpi", UNARY),
    _make_placeholder("pow powr atan2 fmod remainder hypot nextafter", BINARY),
    _make_placeholder("pown rootn", "T(T a, INT b)"),
    AmdBuiltin("ldexp", FLOATS, "T(T a, INT b)", f"{_ELEMENTWISE}ldexp(a, b)"),
    *(
        AmdBuiltin(name, FLOATS, f"T(T a, {space} T *b)", body)
        for space in ("private", "local", "global")
        for name, body in (
            ("sincos", "*b = cos(a), sin(a)"),
            ("fract", "*b = floor(a), a - floor(a)"),
            ("modf", "*b = trunc(a), a - trunc(a)"),
        )
    ),
    # Geometry.
    AmdBuiltin("dot", FLOATS, "S(T a, T b)", "a * b", SCALAR),
    AmdBuiltin("dot", FLOATS, "S(T a, T b)", "a.x * b.x + a.y * b.y", (2,)),
    AmdBuiltin("dot", FLOATS, "S(T a, T b)", "dot(a.xy, b.xy) + a.z * b.z", (3,)),
    AmdBuiltin("dot", FLOATS, "S(T a, T b)", "dot(a.xyz, b.xyz) + a.w * b.w", (4,)),
    AmdBuiltin("cross", FLOATS, BINARY, "a.yzx * b.zxy - a.zxy * b.yzx", (3,)),
    AmdBuiltin("cross", FLOATS, BINARY, "(T)(cross(a.xyz, b.xyz), 0)", (4,)),
    AmdBuiltin("length fast_length", FLOATS, "S(T a)", "sqrt(dot(a, a))", (1, 2, 3, 4)),
    AmdBuiltin("distance fast_distance", FLOATS, "S(T a, T b)", "length(a - b)", (1, 2, 3, 4)),
    AmdBuiltin("normalize fast_normalize", FLOATS, UNARY, "a * rsqrt(dot(a, a))", (1, 2, 3, 4)),
    # Comparison and selection. A scalar test gives an int, and a vector's a mask.
    *(
        AmdBuiltin(name, FLOATS, f"{result}({parameters})", body, widths)
        for result, widths in (("int", SCALAR), ("I", VECTORS))
        for name, parameters, body in (
            ("isnan", "T a", "a != a"),
            ("isinf", "T a", "fabs(a) == (S)INFINITY"),
            ("isfinite", "T a", "fabs(a) < (S)INFINITY"),
            ("signbit", "T a", "__builtin_astype(a, I) < (I)0"),
            ("isequal", "T a, T b", "a == b"),
            ("isnotequal", "T a, T b", "a != b"),
            ("isless", "T a, T b", "a < b"),
            ("islessequal", "T a, T b", "a <= b"),
            ("isgreater", "T a, T b", "a > b"),
            ("isgreaterequal", "T a, T b", "a >= b"),
            ("isordered", "T a, T b", "a == a && b == b"),
            ("isunordered", "T a, T b", "a != a || b != b"),
        )
    ),
    AmdBuiltin("select", ALL_TYPES, "T(T a, T b, I c)", "c ? b : a"),
    AmdBuiltin("select", ALL_TYPES, "T(T a, T b, U c)", "c ? b : a"),
    AmdBuiltin(
        "bitselect",
        ALL_TYPES,
        TERNARY,
        "({ U x = __builtin_astype(a, U), y = __builtin_astype(b, U), z = __builtin_astype(c, U);"
        " __builtin_astype((U)(x ^ ((x ^ y) & z)), T); })",
    ),
    AmdBuiltin("any all", SIGNED, "int(T a)", "a < 0", SCALAR),
    AmdBuiltin("any", SIGNED, "int(T a)", "__builtin_reduce_or(a) < 0", VECTORS),
    AmdBuiltin("all", SIGNED, "int(T a)", "__builtin_reduce_and(a) < 0", VECTORS),
    # Integers.
    AmdBuiltin("abs", INTEGERS, "U(T a)", "__builtin_astype((T)(a < (T)0 ? -a : a), U)"),
    AmdBuiltin("abs_diff", INTEGERS, "U(T a, T b)", "__builtin_astype((T)(a > b ? a - b : b - a), U)"),
    AmdBuiltin("add_sat sub_sat", INTEGERS, BINARY, f"{_ELEMENTWISE}NAME(a, b)"),
    AmdBuiltin("popcount", INTEGERS, UNARY, f"{_ELEMENTWISE}popcount(a)"),
    AmdBuiltin("hadd", INTEGERS, BINARY, "(a & b) + ((a ^ b) >> 1)"),
    AmdBuiltin("rhadd", INTEGERS, BINARY, "(a | b) - ((a ^ b) >> 1)"),
    _make_lanewise("clz", INTEGERS, UNARY, "__builtin_clzg((U)a, BITS)"),
    _make_lanewise("rotate", INTEGERS, BINARY, "__builtin_rotateleftBITS(a, b)"),
    AmdBuiltin("mul24", INTEGERS_32, BINARY, "(a << 8 >> 8) * (b << 8 >> 8)"),
    AmdBuiltin("mad24", INTEGERS_32, TERNARY, "mul24(a, b) + c"),
    _make_lanewise("mul_hi", ("long",), BINARY, "(_BitInt(128))a * b >> 64"),
    _make_lanewise("mul_hi", ("ulong",), BINARY, "(unsigned _BitInt(128))a * b >> 64"),
    _make_lanewise("mul_hi", SIGNED, BINARY, "(long)a * b >> BITS"),
    _make_lanewise("mul_hi", INTEGERS, BINARY, "(ulong)a * b >> BITS"),
    AmdBuiltin("mad_hi", INTEGERS, TERNARY, "mul_hi(a, b) + c"),
    *(
        AmdBuiltin(
            "upsample",
            (sign + narrow,),
            f"{sign}{wide}WIDTH(T a, U b)",
            f"convert_{sign}{wide}WIDTH(a) << BITS | convert_{sign}{wide}WIDTH(b)",
        )
        for sign in ("", "u")
        for narrow, wide in (("char", "short"), ("short", "int"), ("int", "long"))
    ),
    # Atomics.
    *(
        AmdBuiltin(
            f"atomic_{name} atom_{name}",
            (*INTEGERS_32, "long", "ulong"),
            f"T(volatile {space} T *p{operands})",
            body,
            SCALAR,
        )
        for space in ("local", "global")
        for name, operands, body in (
            *(
                (name, ", T a", f"__atomic_fetch_{name}(p, a, __ATOMIC_RELAXED)")
                for name in ("add", "sub", "and", "or", "xor", "min", "max")
            ),
            ("inc", "", "atomic_add(p, (T)1)"),
            ("dec", "", "atomic_sub(p, (T)1)"),
            ("xchg", ", T a", "__atomic_exchange_n(p, a, __ATOMIC_RELAXED)"),
            (
                "cmpxchg",
                ", T a, T b",
                "__atomic_compare_exchange_n(p, &a, b, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED), a",
            ),
        )
    ),
)
