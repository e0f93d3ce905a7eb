"""The builtin functions and variables of CUDA device code."""

import re

from kernelsweep.transform.builtins.cuda_types import (
    HALF_SPELLINGS,
    HALF_TYPES,
    LANE_TYPES,
    PAIR_TYPES,
    VECTOR_NAME,
)
from kernelsweep.transform.builtins.record import Builtin, Effect, FloatRole, Trait

HALF_MATH = "sqrt|rsqrt|rcp|exp|exp2|exp10|log|log2|log10|sin|cos|tanh|floor|ceil|trunc|rint"
_INT, _UNSIGNED, _FLOAT, _DOUBLE = ("int",), ("unsigned",), ("float",), ("double",)
_REALS = _FLOAT + _DOUBLE
_INTEGERS = ("int", "unsigned", "long", "unsigned long", "long long", "unsigned long long")
_NUMBERS = _INTEGERS + _REALS
_ALL = _NUMBERS + HALF_TYPES + PAIR_TYPES
_UNARY, _BINARY, _TERNARY = "T(T)", "T(T, T)", "T(T, T, T)"
# As in <cmath>, integer and mixed arguments select the double overload.
_PROMOTING_OVERLOADS = {
    _UNARY: "template <class A> double(A)",
    _BINARY: "template <class A, class B> double(A, B)",
    _TERNARY: "template <class A, class B, class C> double(A, B, C)",
}
_MIXED_MIN_MAX = (
    "T(T, T);unsigned(int, unsigned);unsigned(unsigned, int);double(float, double);double(double, float)"
)
_CONVERTED_TYPES = {
    "float": "float", "double": "double", "int": "int", "uint": "unsigned", "ll": "long long",
    "longlong": "long long", "ull": "unsigned long long", "short": "short", "ushort": "unsigned short",
    **{spelling.conversion_name: spelling.scalar for spelling in HALF_SPELLINGS},
    **{f"{spelling.conversion_name}2": spelling.pair for spelling in HALF_SPELLINGS},
    "float2": "float2",
}  # fmt: skip
_HALF_NAME = "|".join(spelling.conversion_name for spelling in HALF_SPELLINGS)
_CONVERTED_TYPE = "|".join(_CONVERTED_TYPES)
_CONVERSION = f"__({_CONVERTED_TYPE})(?:2|_as_)({_CONVERTED_TYPE})(?:_r[nzud])?"
_COMPARISON = "(eq|ne|lt|le|gt|ge)"
_SCOPE = "(?:_block|_system)?"
_UPDATES = Effect.ATOMIC | Effect.READS | Effect.WRITES


def _make_math(
    names: str,
    signature: str,
    effects: Effect = Effect.NONE,
    traits: Trait = Trait.NONE,
    float_role: FloatRole = "math",
    float_operands: tuple[int, ...] | None = None,
) -> list[Builtin]:
    """Return the records of the <cmath> functions `names`, and of their float forms with the suffix f."""
    main_signature = signature.partition(";")[0]
    overloads = f"{signature};{_PROMOTING_OVERLOADS.get(main_signature, '')}"
    common = Builtin("", effects=effects, traits=traits, float_role=float_role, float_operands=float_operands)
    return [
        builtin
        for name in names.split()
        for builtin in (
            common._replace(spellings=name, signature=overloads, types=_REALS, family=name),
            common._replace(spellings=f"{name}f", signature=main_signature, types=_FLOAT, family=name),
        )
    ]


def _make_pair_builtins(name: str, scalar: str, pair: str) -> list[Builtin]:
    """Return the functions that build and split `pair`, two values of `scalar`, spelled with `name`."""
    return [
        Builtin(f"make_{name}2", f"{pair}({scalar}, {scalar})", traits=Trait.PAIR, operation="make",
                float_role="make"),
        Builtin(f"__halves2{name}2", f"{pair}({scalar}, {scalar})", traits=Trait.PAIR, float_role="make"),
        Builtin(f"__floats2{name}2_rn", f"{pair}(float, float)", traits=Trait.PAIR, float_role="make"),
        # The constructors, as `respell_pair_constructors` spells them.
        Builtin(f"{pair[:-1]}_ {pair[2:-1]}_", f"{pair}({scalar}, {scalar})"),
        Builtin(f"__{name}22float2 __float22{name}2_rn", _build_conversion_signature, traits=Trait.PAIR,
                float_role="cast"),
        Builtin(f"__float2{name}2_rn __{name}2{name}2", _build_conversion_signature, traits=Trait.PAIR,
                float_role="math", family="both"),
        Builtin(f"__low2{name}", f"{scalar}({pair})", traits=Trait.PAIR, float_role="math", family="low"),
        Builtin(f"__high2{name}", f"{scalar}({pair})", traits=Trait.PAIR, float_role="math", family="high"),
        Builtin(f"__low2{name}2 __high2{name}2", f"{pair}({pair})"),
        Builtin(f"__lows2{name}2 __highs2{name}2", f"{pair}({pair}, {pair})"),
    ]  # fmt: skip


def _build_conversion_signature(name: str) -> str:
    match = re.fullmatch(_CONVERSION, name)
    return f"{_CONVERTED_TYPES[match[2]]}({_CONVERTED_TYPES[match[1]]})" if match else ""


def _build_constructor_signature(name: str) -> str:
    vector = VECTOR_NAME.fullmatch(name.removeprefix("make_"))
    return f"{vector[0]}({', '.join([LANE_TYPES[vector[1]][0]] * int(vector[2]))})" if vector else ""


BUILTINS = [
    # Variables, which `cuda_types` declares
    Builtin("threadIdx", effects=Effect.WORK_ITEM_ID, launch_query="local_id"),
    Builtin("blockIdx", effects=Effect.WORK_ITEM_ID, launch_query="group_id"),
    Builtin("blockDim", launch_query="local_size"),
    Builtin("gridDim", launch_query="num_groups"),

    # Floating-point functions
    *_make_math("""acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc erfcinv erfcx erfinv exp
        exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2 nearbyint normcdf normcdfinv rcbrt rint round
        rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0 y1 cyl_bessel_i0 cyl_bessel_i1""", _UNARY),
    *_make_math("atan2 copysign fdim fmod hypot remainder rhypot", _BINARY),
    *_make_math("pow", "T(T, T);T(T, int)"),
    *_make_math("norm3d rnorm3d", _TERNARY),
    *_make_math("norm4d rnorm4d", "T(T, T, T, T)"),
    *_make_math("fabs", _UNARY, traits=Trait.FAST),
    *_make_math("fmax fmin", _BINARY, traits=Trait.FAST),
    *_make_math("fma", _TERNARY, traits=Trait.FAST),
    *_make_math("ldexp scalbn", "T(T, int)", float_operands=(0,)),
    *_make_math("frexp", "T(T, int*)", Effect.WRITES),
    *_make_math("modf", "T(T, T*)", Effect.WRITES),
    *_make_math("sincos sincospi", "void(T, T*, T*)", Effect.WRITES),
    *_make_math("lrint lround", "long(T)", traits=Trait.TO_INTEGER),
    *_make_math("llrint llround", "long long(T)", traits=Trait.TO_INTEGER),
    *_make_math("logb", _UNARY, float_role=""),
    *_make_math("ilogb", "int(T)", traits=Trait.PREDICATE_OR_COUNT, float_role=""),
    *_make_math("nextafter", _BINARY, traits=Trait.DIRECTED_ROUNDING, float_role=""),
    Builtin("(isnan|isinf|isfinite|signbit)", "bool(T)", _REALS, traits=Trait.PREDICATE_OR_COUNT,
            float_role="math", family="{}"),
    Builtin("__(isnan|isinf|finite|signbit)f?", "int(T)", _REALS, traits=Trait.PREDICATE_OR_COUNT),
    Builtin("nan nanf", "float(const char*)"),
    Builtin("normf rnormf", "float(int, const float*)"),
    Builtin("remquo remquof", "T(T, T, int*)", _REALS, Effect.WRITES),
    Builtin("jn jnf yn ynf", "T(int, T)", _REALS),
    Builtin("scalbln scalblnf", "T(T, long)", _REALS),
    Builtin("fdivide", _BINARY, _DOUBLE),

    # Floating-point intrinsics
    Builtin("__(exp|exp10|log|log2|log10|sin|cos|tan|tanh|saturate)f", _UNARY, _FLOAT, float_role="math",
            family="{}"),
    Builtin("__powf", _BINARY, _FLOAT, float_role="math", family="pow"),
    Builtin("__sincosf", "void(T, T*, T*)", _FLOAT, Effect.WRITES, float_role="math", family="sincos"),
    Builtin("fdividef __fdividef", _BINARY, _FLOAT, float_role="math", family="divide"),
    *(
        builtin
        for stem, signature, types in (
            ("__f(sqrt|rcp|rsqrt)", _UNARY, _FLOAT), ("__d(sqrt|rcp)", _UNARY, _DOUBLE),
            ("__f(add|sub|mul|div)", _BINARY, _FLOAT), ("__d(add|sub|mul|div)", _BINARY, _DOUBLE),
            ("__(fma)f", _TERNARY, _FLOAT), ("__(fma)", _TERNARY, _DOUBLE),
        )
        for builtin in (
            Builtin(f"{stem}_rn", signature, types, float_role="math", family="{}"),
            Builtin(f"{stem}_r[zud]", signature, types, traits=Trait.DIRECTED_ROUNDING, family="{}"),
        )
    ),

    # Functions of both integers and floats
    Builtin("min", _MIXED_MIN_MAX, _NUMBERS, traits=Trait.FAST, operation="min", float_role="math",
            family="fmin"),
    Builtin("max", _MIXED_MIN_MAX, _NUMBERS, traits=Trait.FAST, operation="max", float_role="math",
            family="fmax"),
    Builtin("abs", _UNARY, ("int", "long", "long long", *_REALS), operation="abs", float_role="math",
            family="fabs"),
    # The integer overload is a halving add.
    Builtin("__hadd", _BINARY, _INT + HALF_TYPES, traits=Trait.ROUNDS_INTEGER, float_role="math",
            family="add"),

    # Integer functions
    Builtin("labs llabs", "long(long)"),
    Builtin("umin", _BINARY, _UNSIGNED, operation="min"),
    Builtin("umax", _BINARY, _UNSIGNED, operation="max"),
    Builtin("llmin llmax", _BINARY, ("long long",)),
    Builtin("ullmin ullmax", _BINARY, ("unsigned long long",)),
    Builtin("__mul24", _BINARY, _INT, operation="mul24"),
    Builtin("__umul24", _BINARY, _UNSIGNED, operation="mul24"),
    Builtin("__mulhi __rhadd", _BINARY, _INT, traits=Trait.ROUNDS_INTEGER),
    Builtin("__umulhi __uhadd __urhadd __vavg[us]*[24]", _BINARY, _UNSIGNED, traits=Trait.ROUNDS_INTEGER),
    Builtin("__mul64hi", _BINARY, ("long long",), traits=Trait.ROUNDS_INTEGER),
    Builtin("__umul64hi", _BINARY, ("unsigned long long",), traits=Trait.ROUNDS_INTEGER),
    Builtin("__popc __clz __ffs", "int(int)", traits=Trait.PREDICATE_OR_COUNT, result_range=(0, 64)),
    Builtin("__popcll __clzll __ffsll", "int(long long)", traits=Trait.PREDICATE_OR_COUNT,
            result_range=(0, 64)),
    Builtin("__brev __v(abs|neg)(ss)?[24]", _UNARY, _UNSIGNED),
    Builtin("__brevll", _UNARY, ("unsigned long long",)),
    Builtin("__v(add|sub|max|min|absdiff)[us]*[24]", _BINARY, _UNSIGNED),
    Builtin("__byte_perm __sad __usad __funnelshift_[lr]c?", _TERNARY, _UNSIGNED),
    Builtin("__dp4a", _TERNARY, _INT + _UNSIGNED),
    Builtin("__fns __dp2a_lo __dp2a_hi __vi(addmax|addmin|max3|min3)_[su]32", _TERNARY, _INT),

    # 16-bit scalars
    Builtin(f"__h(neg|abs) h({HALF_MATH})", _UNARY, HALF_TYPES, float_role="math", family="{}"),
    Builtin("__h(add|sub|mul|div|max|min)(_rn)?", _BINARY, HALF_TYPES, float_role="math", family="{}"),
    Builtin("__h(add|sub|mul|div|max|min)(_sat|_nan)", _BINARY, HALF_TYPES),
    Builtin("__hfma", _TERNARY, HALF_TYPES, float_role="math", family="fma"),
    Builtin("__hfma_sat __hfma_relu", _TERNARY, HALF_TYPES),
    Builtin(f"__h{_COMPARISON}", "bool(T, T)", HALF_TYPES, traits=Trait.PREDICATE_OR_COUNT, float_role="math",
            family="{}"),
    Builtin(f"__h{_COMPARISON}u", "bool(T, T)", HALF_TYPES, traits=Trait.PREDICATE_OR_COUNT),
    Builtin("__hisnan __hisinf", "int(T)", HALF_TYPES, traits=Trait.PREDICATE_OR_COUNT),

    # 16-bit pairs
    *(builtin for spelling in HALF_SPELLINGS
      for builtin in _make_pair_builtins(spelling.conversion_name, spelling.scalar, spelling.pair)),
    Builtin(f"__h(neg|abs)2 h2({HALF_MATH})", _UNARY, PAIR_TYPES, traits=Trait.PAIR, float_role="math",
            family="{}"),
    Builtin("__h(add|sub|mul|max|min)2(_rn)? __h2(div)", _BINARY, PAIR_TYPES, traits=Trait.PAIR,
            float_role="math", family="{}"),
    Builtin("__h(add|sub|mul|max|min)2(_sat|_nan)", _BINARY, PAIR_TYPES),
    Builtin("__hfma2", _TERNARY, PAIR_TYPES, traits=Trait.PAIR, float_role="math", family="fma"),
    Builtin("__hfma2_sat __hfma2_relu", _TERNARY, PAIR_TYPES),
    Builtin("__low2float", "float(T)", PAIR_TYPES, traits=Trait.PAIR, float_role="math", family="low"),
    Builtin("__high2float", "float(T)", PAIR_TYPES, traits=Trait.PAIR, float_role="math", family="high"),
    Builtin("__lowhigh2highlow", _UNARY, PAIR_TYPES),
    Builtin(f"__h{_COMPARISON}u?2", _BINARY, PAIR_TYPES, traits=Trait.PREDICATE_OR_COUNT),
    Builtin(f"__hb{_COMPARISON}u?2", "bool(T, T)", PAIR_TYPES, traits=Trait.PREDICATE_OR_COUNT),
    Builtin(f"__h{_COMPARISON}u?2_mask", "unsigned(T, T)", PAIR_TYPES, traits=Trait.PREDICATE_OR_COUNT),

    # Constructors and conversions
    Builtin("make_(float|double)[234](_16a|_32a)?", _build_constructor_signature, operation="make",
            float_role="make"),
    Builtin(r"make_\w+", _build_constructor_signature, operation="make"),
    Builtin(f"""__({_HALF_NAME})2float __double2float_rn __(float|double)2({_HALF_NAME})(_rn)?
        __(u?int|u?ll)2(float|double)_rn""", _build_conversion_signature, float_role="cast"),
    Builtin("__(float|double)2u?(int|ll)_r.", _build_conversion_signature, traits=Trait.TO_INTEGER),
    Builtin("__double2float_r[udz]", _build_conversion_signature, traits=Trait.DIRECTED_ROUNDING),
    Builtin("__double2hiint __double2loint", "int(double)", traits=Trait.BIT_CAST),
    Builtin("__hiloint2double", "double(int, int)"),
    Builtin(r"__\w+_as_\w+", _build_conversion_signature, traits=Trait.BIT_CAST),
    Builtin(_CONVERSION, _build_conversion_signature),

    # Memory
    Builtin("__ldg", "template <class T> T(const T*)", effects=Effect.READS, operation="load",
            float_role="load"),
    Builtin("__ldcs __ldca __ldcg __ldlu", "template <class T> T(const T*)", effects=Effect.READS,
            operation="hinted_load", float_role="load"),
    # A volatile load, which may see a value that no kernel stored.
    Builtin("__ldcv", "template <class T> T(const T*)", effects=Effect.READS | Effect.IMPURE,
            float_role="load"),
    Builtin("__stcs __stcg __stwb __stwt", "template <class T> void(T*, T)", effects=Effect.WRITES),
    Builtin("memcpy", "void*(void*, const void*, size_t)", effects=Effect.READS | Effect.WRITES),
    Builtin("__builtin_memcpy", effects=Effect.READS | Effect.WRITES),
    Builtin("memset", "void*(void*, int, size_t)", effects=Effect.WRITES),
    Builtin("malloc", "void*(size_t)", effects=Effect.IMPURE),
    Builtin("free", "void(void*)", effects=Effect.IMPURE),
    Builtin("__cvta_generic_to_shared __cvta_generic_to_global", "size_t(const void*)"),
    Builtin("__isGlobal __isShared __isConstant __isLocal", "size_t(const void*)",
            traits=Trait.PREDICATE_OR_COUNT),
    *(
        Builtin(name, f"template <class T> T(unsigned long long, {coordinates})", effects=Effect.IMPURE,
                traits=Trait.TEXTURE)
        for name, coordinates in (
            ("tex1Dfetch", "int"), ("tex1D", "float"), ("tex2D", "float, float"),
            ("tex3D", "float, float, float"),
        )
    ),
    Builtin(r"(tex|surf)[123]D\w+", effects=Effect.IMPURE, traits=Trait.TEXTURE),

    # Synchronisation and atomics
    Builtin("__syncthreads", "void()", effects=Effect.BARRIER),
    Builtin("__threadfence __threadfence_block __threadfence_system", "void()", effects=Effect.FENCE),
    Builtin("__syncwarp", "void(unsigned = 0)", effects=Effect.COLLECTIVE, operation="warp_barrier"),
    Builtin(f"atomicAdd{_SCOPE}", "T(T*, T)", (*_ALL, "float2", "float4"), _UPDATES, operation="atomic_add",
            float_role="atomic", float_operands=(1,)),
    Builtin(f"atomic(Sub|Min|Max|Inc|Dec|And|Or|Xor){_SCOPE}", "T(T*, T)", _ALL, _UPDATES),
    Builtin(f"atomicExch{_SCOPE}", "T(T*, T)", _ALL, _UPDATES, operation="exchange"),
    Builtin(f"atomicCAS{_SCOPE}", "T(T*, T, T)", (*_INTEGERS, "unsigned short"), _UPDATES,
            operation="exchange"),

    # Warp and block collectives
    Builtin("__syncthreads_count __syncthreads_and __syncthreads_or __any __all", "int(int)",
            effects=Effect.COLLECTIVE, traits=Trait.PREDICATE_OR_COUNT),
    Builtin("__any_sync __all_sync __uni_sync", "int(unsigned, int)", effects=Effect.COLLECTIVE,
            traits=Trait.PREDICATE_OR_COUNT),
    Builtin("__ballot", _UNARY, _UNSIGNED, Effect.COLLECTIVE, Trait.PREDICATE_OR_COUNT),
    Builtin("__ballot_sync __match_any_sync", "unsigned(unsigned, int)", effects=Effect.COLLECTIVE,
            traits=Trait.PREDICATE_OR_COUNT),
    Builtin("__match_all_sync", "unsigned(unsigned, int, int*)", effects=Effect.COLLECTIVE | Effect.WRITES,
            traits=Trait.PREDICATE_OR_COUNT),
    Builtin("__activemask", "unsigned()", effects=Effect.COLLECTIVE),
    Builtin("__reduce_(add|min|max|and|or|xor)_sync", "T(unsigned, T)", _INT + _UNSIGNED, Effect.COLLECTIVE),
    Builtin("__shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync", "T(unsigned, T, int, int = 32)",
            _ALL, Effect.COLLECTIVE, operation="warp_shuffle", data_arguments=(1,), float_role="move",
            family="shuffle"),
    Builtin("__shfl __shfl_up __shfl_down __shfl_xor", "T(T, int, int = 32)", _NUMBERS, Effect.COLLECTIVE,
            data_arguments=(0,), float_role="move", family="shuffle"),

    # Cooperative groups, which `cuda_types` declares. Argument 0 of a method is the group.
    Builtin("this_thread_block", effects=Effect.COLLECTIVE, operation="this_thread_block"),
    Builtin("this_grid coalesced_threads tiled_partition binary_partition", effects=Effect.COLLECTIVE),
    Builtin("sync", operation="group_sync"),
    Builtin("thread_rank", effects=Effect.WORK_ITEM_ID),
    Builtin("any all ballot", effects=Effect.COLLECTIVE, traits=Trait.PREDICATE_OR_COUNT),
    Builtin("shfl shfl_up shfl_down shfl_xor", effects=Effect.COLLECTIVE, data_arguments=(1,),
            float_role="move", family="shuffle"),

    # Diagnostics and timing
    Builtin("printf", "int(const char*, ...)", effects=Effect.IMPURE, operation="print"),
    Builtin("clock clock64", "long()", effects=Effect.IMPURE),
    Builtin("assert __builtin_assume", "void(bool)"),
    Builtin("__trap __brkpt", "void()"),
    Builtin("__nanosleep", "void(unsigned = 0)"),
]  # fmt: skip
