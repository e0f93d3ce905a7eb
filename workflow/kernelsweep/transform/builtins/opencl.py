"""The builtins of OpenCL C. clang declares nearly all of them, so few records have a signature."""

from kernelsweep.transform.builtins.opencl_types import list_types_of_equal_size
from kernelsweep.transform.builtins.record import Builtin, Effect, Trait

_MATH = """acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi atan2pi cbrt ceil copysign cos cosh
    cospi cross degrees distance dot erf erfc exp exp10 exp2 expm1 fdim floor fmod hypot length lgamma log
    log10 log1p log2 mix normalize pow powr radians remainder rint round rsqrt sign sin sinh sinpi smoothstep
    sqrt step tan tanh tanpi tgamma trunc"""
_FAST_MATH = "fabs fma fmax fmin mad maxmag minmag"
_APPROXIMATED = "cos divide exp exp2 exp10 log log2 log10 powr recip rsqrt sin sqrt tan"
_PREDICATES = """isequal isfinite isgreater isgreaterequal isinf isless islessequal islessgreater isnan
    isnotequal isordered isunordered signbit"""
_GROUP = "(?:work|sub)_group"
_UPDATES = Effect.ATOMIC | Effect.READS | Effect.WRITES


def _make_math(names: str, prefix: str = "", traits: Trait = Trait.NONE) -> list[Builtin]:
    """Return a record for each of `names`, spelled with `prefix`, whose family is that name."""
    return [Builtin(prefix + name, traits=traits, float_role="math", family=name) for name in names.split()]


def _build_reinterpret_signature(name: str) -> str:
    result_type = name.removeprefix("as_")
    return ";".join(f"{result_type}({type_name})" for type_name in list_types_of_equal_size(result_type))


BUILTINS = [
    # Work-item functions
    Builtin("get_global_id", effects=Effect.WORK_ITEM_ID, launch_query="global_id"),
    Builtin("get_local_id", effects=Effect.WORK_ITEM_ID, launch_query="local_id"),
    Builtin("get_group_id", effects=Effect.WORK_ITEM_ID, launch_query="group_id"),
    Builtin("get_global_size", launch_query="global_size"),
    Builtin("get_local_size", launch_query="local_size"),
    Builtin("get_num_groups", launch_query="num_groups"),
    Builtin("get_global_offset", operation="global_offset"),
    Builtin("get_global_linear_id get_local_linear_id get_sub_group_id get_sub_group_local_id",
            effects=Effect.WORK_ITEM_ID | Effect.COLLECTIVE, traits=Trait.OPENCL_2),
    Builtin(r"get_enqueued_\w+ get_\w*sub_group\w*", effects=Effect.COLLECTIVE, traits=Trait.OPENCL_2),

    # Floating-point functions
    *_make_math(_MATH),
    *_make_math(_FAST_MATH, traits=Trait.FAST),
    *_make_math(_APPROXIMATED, "native_", Trait.FAST),
    *_make_math(_APPROXIMATED, "half_"),
    *_make_math("distance length normalize", "fast_"),
    *_make_math(_PREDICATES, traits=Trait.PREDICATE_OR_COUNT),
    Builtin("(fract|modf|sincos)", effects=Effect.WRITES, float_role="math", family="{}"),
    Builtin("(ldexp|pown|rootn)", float_role="math", family="{}", float_operands=(0,)),
    Builtin("(frexp|lgamma_r)", effects=Effect.WRITES, float_role="math", family="{}", float_operands=(0,)),
    Builtin("nextafter", traits=Trait.DIRECTED_ROUNDING),
    Builtin("isnormal ilogb any all", traits=Trait.PREDICATE_OR_COUNT),

    # Functions of both integers and floats
    Builtin("min", traits=Trait.FAST, operation="min", float_role="math", family="min"),
    Builtin("max", traits=Trait.FAST, operation="max", float_role="math", family="max"),
    Builtin("clamp", traits=Trait.FAST, operation="clamp", float_role="math", family="clamp"),
    Builtin("select", operation="select", data_arguments=(0, 1), float_role="move", family="select"),
    Builtin("bitselect", traits=Trait.BIT_CAST, data_arguments=(0, 1)),
    Builtin("shuffle", data_arguments=(0,)),

    # Integer functions
    Builtin("abs", operation="abs"),
    Builtin("abs_diff", operation="abs_diff"),
    Builtin("mul24", operation="mul24"),
    Builtin("mad24", operation="mad24"),
    Builtin("mad_sat", operation="mad_sat"),
    Builtin("mul_hi mad_hi hadd rhadd", traits=Trait.ROUNDS_INTEGER),
    Builtin("popcount clz ctz", traits=Trait.PREDICATE_OR_COUNT, result_range=(0, 64)),

    # Conversions
    Builtin(r"convert_(?:half|float|double)\d*(?:_rte)?", operation="convert", float_role="cast"),
    Builtin(r"convert_u?char\d*_sat\w*", traits=Trait.SATURATES, operation="convert"),
    Builtin(r"convert_\w+_sat\w*", traits=Trait.TO_INTEGER | Trait.SATURATES, operation="convert"),
    Builtin(r"convert_u?(?:short|int|long)\w*", traits=Trait.TO_INTEGER, operation="convert"),
    Builtin(r"convert_\w+", operation="convert"),
    Builtin(r"as_\w+", _build_reinterpret_signature, traits=Trait.BIT_CAST, operation="reinterpret"),

    # Memory
    Builtin(r"vload\d+", effects=Effect.READS, operation="vector_load", float_role="load"),
    Builtin(r"vloada?_half\d*", effects=Effect.READS, operation="vector_load"),
    Builtin(r"vstore\d+", effects=Effect.WRITES, operation="vector_store", float_role="store",
            float_operands=(0,)),
    Builtin(r"vstorea?_half\w*", effects=Effect.WRITES, operation="vector_store"),
    Builtin("prefetch", effects=Effect.READS, float_role="copy"),
    Builtin("async_work_group_copy async_work_group_strided_copy",
            effects=Effect.COLLECTIVE | Effect.READS | Effect.WRITES, float_role="copy"),
    Builtin("__builtin_memcpy", effects=Effect.READS | Effect.WRITES),
    Builtin(r"read_image\w+", effects=Effect.IMPURE, traits=Trait.TEXTURE),
    Builtin("printf", effects=Effect.IMPURE, operation="print"),

    # Synchronisation and atomics
    Builtin("barrier", effects=Effect.BARRIER),
    Builtin("work_group_barrier", effects=Effect.BARRIER, traits=Trait.OPENCL_2),
    Builtin("mem_fence read_mem_fence write_mem_fence", effects=Effect.FENCE),
    Builtin("atomic_work_item_fence", effects=Effect.FENCE, traits=Trait.OPENCL_2),
    Builtin("atom_add atomic_add", effects=_UPDATES, operation="atomic_add"),
    Builtin("atom_xchg atom_cmpxchg atomic_xchg atomic_cmpxchg", effects=_UPDATES, operation="exchange"),
    Builtin("atomic_fetch_add atomic_fetch_add_explicit", effects=_UPDATES, traits=Trait.OPENCL_2,
            operation="atomic_add"),
    Builtin(r"atomic_(?:exchange|flag_test_and_set)\w*", effects=_UPDATES, traits=Trait.OPENCL_2,
            operation="exchange"),
    Builtin(r"atomic_compare_exchange_\w+", effects=_UPDATES, traits=Trait.OPENCL_2,
            operation="compare_exchange"),
    Builtin(r"atomic_(?:fetch|load|store|flag|init)\w*", effects=_UPDATES, traits=Trait.OPENCL_2),
    Builtin(r"atom(?:ic)?_\w+", effects=_UPDATES),

    # Work-group and sub-group collectives
    Builtin(rf"{_GROUP}_(?:reduce|scan_\w+)_add", effects=Effect.COLLECTIVE, traits=Trait.OPENCL_2,
            float_role="math", family="group_sum"),
    Builtin(rf"{_GROUP}_(?:broadcast|(?:reduce|scan_\w+)_m..)", effects=Effect.COLLECTIVE,
            traits=Trait.OPENCL_2, data_arguments=(0,), float_role="math", family="group"),
    Builtin("work_group_any work_group_all sub_group_any sub_group_all", effects=Effect.COLLECTIVE,
            traits=Trait.OPENCL_2 | Trait.PREDICATE_OR_COUNT),
    Builtin(rf"{_GROUP}_(?:reduce|scan|broadcast|barrier)\w*", effects=Effect.COLLECTIVE,
            traits=Trait.OPENCL_2, data_arguments=(0,)),
    Builtin(r"sub_group_\w*ballot\w*", effects=Effect.COLLECTIVE, traits=Trait.PREDICATE_OR_COUNT),
    Builtin(r"(?:intel_)?sub_group_shuffle\w*", effects=Effect.COLLECTIVE, data_arguments=(0,)),
    Builtin(r"wait_group_events (?:sub_group|work_group|async_work_group|intel_sub)_\w+",
            effects=Effect.COLLECTIVE),
]  # fmt: skip
