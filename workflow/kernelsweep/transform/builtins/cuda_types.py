"""The declarations of CUDA's types, constants and namespaces."""

import math
import re

from kernelsweep.core.dtypes import FLOAT_TYPES, FloatType, list_narrow_types
from kernelsweep.transform.builtins.constants import CONSTANTS

BASE_DECLARATIONS = """
#define __global__ __attribute__((annotate("global")))
#define __device__ __attribute__((annotate("device")))
#define __managed__ __attribute__((annotate("device")))
#define __shared__ __attribute__((annotate("shared")))
#define __constant__ __attribute__((annotate("constant")))
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define NULL 0
typedef unsigned long size_t; typedef long ptrdiff_t, clock_t;
struct uint3 { unsigned x, y, z; };
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;
"""
# Typedefs from C's headers. NVRTC lacks these too, so the device text also declares them.
TYPEDEFS = {
    "uint": "unsigned", "ushort": "unsigned short", "ulong": "unsigned long", "intptr_t": "long",
    "uintptr_t": "unsigned long", "int8_t": "signed char", "uint8_t": "unsigned char", "int16_t": "short",
    "uint16_t": "unsigned short", "int32_t": "int", "uint32_t": "unsigned", "int64_t": "long",
    "uint64_t": "unsigned long",
}  # fmt: skip
LANE_TYPES = {
    "char": ("signed char", 1), "uchar": ("unsigned char", 1), "short": ("short", 2),
    "ushort": ("unsigned short", 2), "int": ("int", 4), "uint": ("unsigned", 4), "long": ("long", 8),
    "ulong": ("unsigned long", 8), "longlong": ("long long", 8), "ulonglong": ("unsigned long long", 8),
    "float": ("float", 4), "double": ("double", 8),
}  # fmt: skip
HALF_SPELLINGS = tuple(dtype.cuda for dtype in list_narrow_types() if dtype.cuda.clang_type)
"""The narrow types that the parser sees as built-in ones, and that have pairs and intrinsics."""
HALF_TYPES = tuple(spelling.scalar for spelling in HALF_SPELLINGS)
PAIR_TYPES = tuple(spelling.pair for spelling in HALF_SPELLINGS)
CAST_ONLY = " in casts"
"""Appended to `__half_raw` where it only serves to copy a volatile `__half`, so that the cast is a no-op."""
LIBCUDACXX = "cuda::std"


def _declare_narrow_type(dtype: FloatType) -> dict[str, str]:
    """Return the declarations of the type, its pair and their aliases, by name."""
    spelling, name = dtype.cuda, dtype.cuda.scalar
    if not spelling.clang_type:
        members = f"{name}() = default; template <class T> {name}(T); operator float() const;"
        return {name: f"struct {name} {{ {dtype.bits_type.cuda.scalar} __x; {members} }};"}
    return {
        name: f"typedef {spelling.clang_type} {name};",
        spelling.pair: f"typedef {spelling.clang_type} {spelling.pair} __attribute__((ext_vector_type(2)));",
        **{
            alias + count: f"typedef {name}{count} {alias}{count};"
            for alias in spelling.aliases
            for count in ("", "2")
        },
    }


_FIXED = {
    **{name: text for dtype in list_narrow_types() for name, text in _declare_narrow_type(dtype).items()},
    **{
        f"{name}_raw": f"struct alignas({name}) {name}_raw {{ unsigned short {fields}; "
        f"{name}_raw() = default; template <class... T> {name}_raw(T...); operator {name}() const; }};"
        for names, fields in ((HALF_TYPES, "x"), (PAIR_TYPES, "x, y"))
        for name in names
    },
    **{f"{name}_raw{CAST_ONLY}": f"typedef {name} {name}_raw;" for name in HALF_TYPES},
    **dict.fromkeys(("cuComplex", "cuFloatComplex"), "typedef float2 cuComplex, cuFloatComplex;"),
    "cuDoubleComplex": "typedef double2 cuDoubleComplex;",
    "cudaSurfaceObject_t": "typedef unsigned long long cudaSurfaceObject_t;",
    LIBCUDACXX: "namespace cuda { namespace std { using ::size_t; using ::ptrdiff_t; "
    + " ".join(f"typedef {target} {name};" for name, target in TYPEDEFS.items() if name.endswith("_t"))
    + " template <class T> struct alignas(2 * sizeof(T)) complex { T real, imag; }; } }",
    **{name: f"typedef {definition} {name};" for name, definition in TYPEDEFS.items()},
    "dim3": "struct dim3 { unsigned x, y, z; dim3(unsigned = 1, unsigned = 1, unsigned = 1); dim3(uint3); };",
    "cudaTextureObject_t": "typedef unsigned long long cudaTextureObject_t;",
    "nvcuda": "namespace nvcuda { namespace wmma {} }",
    "cooperative_groups": """namespace cooperative_groups {
        struct thread_group { void sync() const; unsigned thread_rank() const; unsigned size() const;
            unsigned num_threads() const; };
        struct thread_block : thread_group { uint3 group_index() const; uint3 thread_index() const; };
        struct grid_group : thread_group {};
        struct coalesced_group : thread_group {
            int any(int) const; int all(int) const; unsigned ballot(int) const;
            unsigned meta_group_rank() const; unsigned meta_group_size() const;
            template <class T> T shfl(T, int) const; template <class T> T shfl_down(T, int) const;
            template <class T> T shfl_up(T, int) const; template <class T> T shfl_xor(T, int) const; };
        template <unsigned N> struct thread_block_tile : coalesced_group {};
        thread_block this_thread_block(); grid_group this_grid(); coalesced_group coalesced_threads();
        void sync(const thread_group&); coalesced_group binary_partition(const thread_group&, bool);
        template <class T> struct plus {}; template <class T> struct less {};
        template <class T> struct greater {};
        template <class T, class F> T reduce(const thread_group&, T, F);
        thread_group tiled_partition(const thread_group&, unsigned);
        template <unsigned N> thread_block_tile<N> tiled_partition(const thread_group&); }""",
}  # fmt: skip
TYPE_NAME = re.compile(rf"\b(?:{'|'.join(HALF_TYPES + PAIR_TYPES)}|[a-z]+[1234](?:_(?:16|32)a)?)\b")
"""Matches the type names in a declaration that may need a declaration themselves."""
VECTOR_NAME = re.compile(rf"({'|'.join(LANE_TYPES)})([1-4])(?:_(16|32)a)?")
_MINIFLOAT = re.compile(r"__nv_fp([468])(?:x([24]))?_(e\dm\d|storage_t)")
_CONSTANT_TYPES = {
    dtype.cuda.constant_suffix: dtype.cuda.scalar
    for dtype in FLOAT_TYPES.values()
    if dtype.cuda.constant_suffix
}
_CONSTANT = re.compile(rf"CUDART_(\w+?)({'|'.join(_CONSTANT_TYPES)})?")
# The commonly used part of <math_constants.h>. For the rest, only the type is declared.
_CONSTANT_VALUES = {
    "INF": "__builtin_huge_val()", "NAN": '__builtin_nan("")', "ZERO": 0.0, "ONE": 1.0, "THIRD": 1 / 3,
    "PI": math.pi, "PIO2": math.pi / 2, "PIO4": math.pi / 4, "2_OVER_PI": 2 / math.pi,
    "SQRT_TWO": math.sqrt(2), "SQRT_HALF": math.sqrt(0.5), "SQRT_2PI": math.sqrt(2 * math.pi),
    "L2E": math.log2(math.e), "LN2": math.log(2), "LNT": math.log(10),
}  # fmt: skip


def resolve_words(words: set[str], code: str) -> set[str]:
    """Return `words`, with the keys of the declarations that depend on how `code` uses a name."""
    if "volatile" in words:
        for name in words & {f"{half_type}_raw" for half_type in HALF_TYPES}:
            if code.count(name) == code.count(f"({name})") and f"(({name})" not in code:
                words = words - {name} | {name + CAST_ONLY}
    return words | {LIBCUDACXX} if "cuda" in words and re.search(r"\bcuda\s*::\s*std\b", code) else words


def declare_name(name: str) -> list[str]:
    """Return the declarations of the type, constant or namespace `name`; none for any other name."""
    if name in _FIXED:
        return [_FIXED[name]]
    if name in CONSTANTS:
        return [f"constexpr {CONSTANTS[name][0]} {name} = {CONSTANTS[name][1]};"]
    if name != "uint3" and (vector := VECTOR_NAME.fullmatch(name)):
        (lane, size), lane_count = LANE_TYPES[vector[1]], int(vector[2])
        alignment = vector[3] or (size if lane_count == 3 else min(size * lane_count, 16))
        return [f"struct alignas({alignment}) {name} {{ {lane} {', '.join('xyzw'[:lane_count])}; }};"]
    if minifloat := _MINIFLOAT.fullmatch(name):
        # Only the layout, for signatures. An fp4 value takes half a byte, and an fp6 value a whole one.
        size = max(int(minifloat[2] or 1) // (2 if minifloat[1] == "4" else 1), 1)
        bits = {1: "unsigned char", 2: "unsigned short", 4: "unsigned"}[size]
        return [
            f"typedef {bits} {name};" if minifloat[3] == "storage_t" else f"struct {name} {{ {bits} __x; }};"
        ]
    if constant := _CONSTANT.fullmatch(name):
        type_name, value = _CONSTANT_TYPES.get(constant[2], "double"), _CONSTANT_VALUES.get(constant[1])
        if value is None or type_name in HALF_TYPES:
            return [f"extern const {type_name} {name};"]
        return [f"constexpr {type_name} {name} = {value};"]
    return []
