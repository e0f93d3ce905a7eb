"""The CUDA dialect."""

from typing import ClassVar

from kernelsweep.core.dtypes import FLOAT_TYPES, FloatType
from kernelsweep.transform.builtins.cuda import HALF_MATH
from kernelsweep.transform.codegen import fast_math, packing_helpers
from kernelsweep.transform.codegen.dialects import (
    COMPARISON_OPERATORS,
    NARROW_FORMS,
    Dialect,
    PairedOperations,
)

_NARROW_FUNCTIONS = {
    **{name: f"h{name}" for name in HALF_MATH.split("|") if name != "tanh"},  # Older toolkits lack htanh.
    "recip": "hrcp",
    "fabs": "__habs",
    "fmax": "__hmax",
    "fmin": "__hmin",
    "fma": "__hfma",
    "isnan": "__hisnan",
}
_PAIRED_FUNCTIONS = {
    ("__hfma", 3): "__hfma2",
    ("__hdiv", 2): "__h2div",
    **{(f"__h{name}", 2): f"__h{name}2" for name in ("add", "sub", "mul", "max", "min")},
    **{(f"__h{name}", 1): f"__h{name}2" for name in ("abs", "neg")},
    **{(f"h{name}", 1): f"h2{name}" for name in ("sin", "cos", "floor", "ceil", "trunc", "rint")},
}
_ARITIES = {"fma": 3, **dict.fromkeys(("add", "sub", "mul", "divide", "fmin", "fmax"), 2)}
_OVERLOADED_ONLY = ("isnan", "isinf", "isfinite", "signbit")
_WARP_HELPERS = {
    "kp_threads": """/* The threads that hold these work-items of this thread's warp of work-items. */
static __device__ __forceinline__ unsigned kp_threads(unsigned items)
{
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, threads = 0;
    for (int t = 0; t < 32 / KP_WIDTH; ++t)
        threads |= (items >> t * KP_WIDTH & ((1u << KP_WIDTH) - 1) ? 1u : 0u) << t;
    return threads << (thread & (32 - 32 / KP_WIDTH));
}""",
    "kp_shuffle": """/* The value in work-item `source`. `alike`: all threads ask for the same lane. */
template <class T>
static __device__ __forceinline__ T kp_shuffle(const T *lanes, int source, unsigned items, bool alike)
{
    int thread = (source & 31) / KP_WIDTH, lane = source & (KP_WIDTH - 1);
    T value = lanes[0];
    KP_EACH_LANE {
        T offered = alike ? lanes[l] : __shfl_sync(kp_threads(items), lanes[l], thread, 32 / KP_WIDTH);
        value = l == lane ? offered : value;
    }
    return alike ? __shfl_sync(kp_threads(items), value, thread, 32 / KP_WIDTH) : value;
}""",
}


class CudaDialect(Dialect):
    language = "cuda"
    function_qualifiers: ClassVar = {
        "default": "static __device__",
        "inline": "static __device__ inline",
        "always": "static __device__ __forceinline__",
        "never": "static __device__ __noinline__",
    }
    builtins: ClassVar = {
        "float_bits": "__float_as_uint",
        "atomic_max": "atomicMax",
        "rint": "rintf",
        "thread_index": "(blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z)) * 1024"
        " + threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)",
    }
    asm_keyword = "asm"
    global_qualifier = ""
    lane_selectors = ("x", "y", "z", "w")
    vector_literal = "{{{lanes}}}"
    zero_initializer = "{}"
    has_register_hints = True

    def get_header(self, dtype: FloatType) -> str:
        return dtype.cuda.header and f"#include <{dtype.cuda.header}>"

    def spell_type(self, form: str, lanes: int = 1) -> str:
        builtin_name = super().spell_type(form, lanes)
        if lanes == 1 or form not in NARROW_FORMS or not self.precision.is_narrow:
            return builtin_name
        # A struct that is aligned like float2, float3 or float4. __half2 would bring operators of its own.
        dtype = FLOAT_TYPES[form]
        name, alignment = self._get_typedef_name(dtype, lanes), dtype.size * (1 if lanes == 3 else lanes)
        members = ", ".join(self.lane_selectors[:lanes])
        self._require_line(f"struct __align__({alignment}) {name} {{ {dtype.cuda.scalar} {members}; }};")
        return name

    def spell_constructor(self, form: str, lanes: int) -> str:
        """Return the name of the function that makes a vector of `form` from its lanes."""
        vector = self.spell_type(form, lanes)
        if form not in NARROW_FORMS:
            return f"make_{vector}"
        name, members = vector.replace("ks_", "ks_make_"), self.lane_selectors[:lanes]
        parameters = ", ".join(f"{self.spell_type(form)} {member}" for member in members)
        self._require_function(f"{vector} {name}({parameters}) {{ return {{{', '.join(members)}}}; }}")
        return name

    def spell_call(self, family: str, form: str, lanes: int) -> str | None:
        if lanes > 1 or family == "both":
            return self._spell_widened_pair_call(family, form)
        return super().spell_call(family, form, lanes)

    def _spell_narrow_call(self, family: str, form: str, lanes: int) -> str | None:
        return _NARROW_FUNCTIONS.get(family)

    def _spell_wide_call(self, family: str, form: str) -> str:
        if family == "saturate":
            return "fmin(fmax({}, 0.0), 1.0)" if form == "float64" else "__saturatef"
        return family + "f" * (form != "float64" and family not in _OVERLOADED_ONLY)

    def _spell_widened_pair_call(self, family: str, form: str) -> str:
        """Spell a `__half2` function for the wider vector of `form` that replaces the pair."""
        if family in ("low", "high"):
            return "({}).x" if family == "low" else "({}).y"
        pair, name = self.spell_type(form, 2), f"ks_{family}2"
        if family == "both":
            self._require_function(f"{pair} {name}({self.spell_type(form)} a) {{ return {{a, a}}; }}")
            return name
        operands = "abc"[: _ARITIES.get(family, 1)]
        template = self.spell_call(family, form, 1) or family
        if "{}" not in template:
            template += f"({', '.join(['{}'] * len(operands))})"
        lanes = ", ".join(template.format(*(f"{operand}.{lane}" for operand in operands)) for lane in "xy")
        parameters = ", ".join(f"{pair} {operand}" for operand in operands)
        self._require_function(f"{pair} {name}({parameters}) {{ return {{{lanes}}}; }}")
        return name

    def define_pair_operator(self, operator: str, form: str, unary: bool) -> None:
        """Define a `__half2` operator for the wider vector, as a template so that a user's overload wins."""
        pair, head = (
            self.spell_type(form, 2),
            f"template <class = void> {self.function_qualifiers['default']}",
        )
        if unary:
            self._require_line(
                f"{head} {pair} operator{operator}({pair} a) {{ return {{{operator}a.x, {operator}a.y}}; }}"
            )
            return
        self._require_line(
            f"{head} {pair} operator{operator}({pair} a, {pair} b) "
            f"{{ return {{a.x {operator} b.x, a.y {operator} b.y}}; }}"
        )
        self._require_line(
            f"{head} {pair} &operator{operator}=({pair} &a, {pair} b) {{ return a = a {operator} b; }}"
        )

    def define_vector_atomic(self, name: str, form: str, lane_count: int) -> None:
        """Define the atomic addition `name` for a CUDA vector of doubles: per lane, as it is for floats."""
        if form == "float64":
            vector = self.spell_type(form, lane_count)
            lanes = ", ".join(f"{name}(&p->{lane}, v.{lane})" for lane in self.lane_selectors[:lane_count])
            self._require_function(f"{vector} {name}({vector} *p, {vector} v) {{ return {{{lanes}}}; }}")

    @property
    def pair(self) -> str:
        return FLOAT_TYPES[self.scalar].cuda.pair

    @property
    def _conversion_name(self) -> str:
        return FLOAT_TYPES[self.scalar].cuda.conversion_name

    @property
    def broadcast_template(self) -> str:
        return f"__{self._conversion_name}2{self._conversion_name}2({{}})"

    @property
    def join_template(self) -> str:
        return f"__halves2{self._conversion_name}2({{}}, {{}})"

    @property
    def round_template(self) -> str:
        return f"__floats2{self._conversion_name}2_rn({{}}, {{}})"

    def _map_paired_functions(self) -> PairedOperations:
        return _PAIRED_FUNCTIONS | fast_math.map_approximations(self, "h{}", "__h{}", "{}f", "{}")

    def define_packing_helpers(self) -> dict[str, str]:
        pair = self.pair
        helpers = fast_math.define_approximations(self)
        helpers |= self.define_helper(
            f"unsigned kp_bits({pair} a)", "unsigned r; memcpy(&r, &a, 4); return r;"
        )
        helpers |= self.define_helper(
            f"{pair} kp_from_bits(unsigned a)", f"{pair} r; memcpy(&r, &a, 4); return r;"
        )
        helpers |= packing_helpers.define_blend(self) | _WARP_HELPERS
        helpers |= packing_helpers.define_register_hints(self, broadcast=f"{pair}{{a, a}}")
        for name in COMPARISON_OPERATORS:
            body = f"return __h{name.replace('ne', 'neu')}2_mask(a, b);"
            helpers |= self.define_helper(f"kp_mask kp_{name}({pair} a, {pair} b)", body)
        return helpers

    def define_word_type(self, size: int, type_name: str) -> str:
        # NVRTC splits a word into scalars, losing its alignment, unless one operation uses all of it.
        operands = ", ".join(f'"+r"(w.{lane})' for lane in self.lane_selectors[: size // 4])
        body = f'asm("" : {operands}); return w;' if size > 4 else "return w;"
        identity = self.define_helper(f"{type_name} kp_whole({type_name} w)", body)["kp_whole"]
        return f"typedef {type_name} kp_word{size};\n{identity}"
