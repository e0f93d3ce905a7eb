"""The names in `std` that CUDA device code uses. NVRTC has no standard library."""

import re

from kernelsweep.transform.builtins.registry import is_declared

_STANDARD_NAME = re.compile(r"(?<![:\w])(?:::\s*)?std\s*::\s*(\w+)")
_DERIVED_LIMITS = {"lowest": "-max()", "infinity": "max() * 2"}
_LIMITS = {
    "float": {"max": "0x1.fffffep127f", "min": "0x1p-126f", "epsilon": "0x1p-23f", **_DERIVED_LIMITS},
    "double": {"max": "0x1.fffffffffffffp1023", "min": "0x1p-1022", "epsilon": "0x1p-52", **_DERIVED_LIMITS},
    "int": {"max": "0x7fffffff", "min": "-max() - 1", "lowest": "min()"},
}
_NUMERIC_LIMITS = "template <class T> struct numeric_limits; " + " ".join(
    f"template <> struct numeric_limits<{type_name}> {{ "
    + " ".join(
        f"static __device__ {type_name} {name}() {{ return {value}; }}" for name, value in limits.items()
    )
    + " };"
    for type_name, limits in _LIMITS.items()
)
_TAGS = (
    "template <class T, T V> struct integral_constant { static constexpr T value = V; typedef T value_type; "
    "typedef integral_constant type; __device__ constexpr operator T() const { return V; } "
    "__device__ constexpr T operator()() const { return V; } }; "
    "template <bool V> using bool_constant = integral_constant<bool, V>; "
    "typedef bool_constant<true> true_type; typedef bool_constant<false> false_type;"
)
_ENABLE_IF = (
    "template <bool, class T = void> struct enable_if {}; "
    "template <class T> struct enable_if<true, T> { typedef T type; }; "
    "template <bool V, class T = void> using enable_if_t = typename enable_if<V, T>::type;"
)
_CONDITIONAL = (
    "template <bool, class T, class F> struct conditional { typedef T type; }; "
    "template <class T, class F> struct conditional<false, T, F> { typedef F type; }; "
    "template <bool V, class T, class F> using conditional_t = typename conditional<V, T, F>::type;"
)
# Traits that test a type, such as `is_same`, are deliberately absent: a conversion would change their value.
_DEFINITIONS = {
    "numeric_limits": _NUMERIC_LIMITS,
    **dict.fromkeys(("integral_constant", "bool_constant", "true_type", "false_type"), _TAGS),
    **dict.fromkeys(("enable_if", "enable_if_t"), _ENABLE_IF),
    **dict.fromkeys(("conditional", "conditional_t"), _CONDITIONAL),
}
_BUILT_INTO_NVRTC = ("move", "forward", "initializer_list")
_HEADERS_IN_LIBCUDACXX = re.compile(
    r"#\s*include\s*<(algorithm|array|bit|cmath|complex|cstddef|cstdint|functional|limits|numeric|optional|tuple"
    r"|type_traits|utility)>"
)


def _declare_name(name: str) -> str | None:
    is_global = is_declared(name, "cuda") or name in ("size_t", "ptrdiff_t")
    return f"using ::{name};" if is_global else _DEFINITIONS.get(name)


def declare_standard_names(code: str) -> str:
    """Return the declarations, for both the parser and NVRTC, of the supported names that `code` uses."""
    declarations = dict.fromkeys(filter(None, map(_declare_name, sorted(set(_STANDARD_NAME.findall(code))))))
    return f"namespace std {{ {' '.join(declarations)} }}\n" if declarations else ""


def import_standard_names(code: str, source: str) -> str:
    """Return NVRTC's text for the other names in `code`: libcu++'s forms of the headers in `source`."""
    names = {name for name in _STANDARD_NAME.findall(code) if not _declare_name(name)}.difference(
        _BUILT_INTO_NVRTC
    )
    if not names:
        return ""
    headers = dict.fromkeys(["type_traits", *_HEADERS_IN_LIBCUDACXX.findall(source)])
    includes = "".join(
        f"#if __has_include(<cuda/std/{header}>)\n#include <cuda/std/{header}>\n#endif\n"
        for header in headers
    )
    # With a using-directive, a name that libcu++ lacks is reported at the user's line.
    return includes + "namespace cuda::std {}\nnamespace std { using namespace ::cuda::std; }\n"
