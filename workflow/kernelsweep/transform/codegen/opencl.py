"""The OpenCL C dialect, at each level of support for `half`."""

from typing import ClassVar

from kernelsweep.core.device import DeviceCapabilities, parse_sm_number
from kernelsweep.core.dtypes import FLOAT_TYPES, FloatType
from kernelsweep.core.precisions import Precision
from kernelsweep.transform.codegen import fast_math, packing_helpers, relaxed_math
from kernelsweep.transform.codegen.dialects import (
    BITS,
    COMPARISON_OPERATORS,
    NARROW_FORMS,
    OPERATOR_TEMPLATES,
    ROUNDED,
    Dialect,
    PairedOperations,
    Wrap,
    format_lane_count,
)

# Their internal sums can overflow fp16, and the probe cannot instrument them.
_COMPUTED_IN_FLOAT = ("length", "distance", "normalize", "group", "group_sum")
_PAIRED_MATH = {
    1: "acos asin atan cbrt ceil cos cosh erf erfc exp exp2 exp10 expm1 fabs floor log log2 log10 log1p rint "
    "round rsqrt sign sin sinh sqrt tan tanh trunc",
    2: "atan2 copysign fdim fmax fmin fmod hypot max min pow powr step",
    3: "clamp fma mad mix smoothstep",
}
_CLANG_HALF = "_Float16"


class OpenClDialect(Dialect):
    language = "opencl"
    function_qualifiers: ClassVar = {
        **dict.fromkeys(("default", "inline", "always"), "static inline"),
        "never": "static __attribute__((noinline))",
    }
    builtins: ClassVar = {
        "float_bits": "as_uint",
        "atomic_max": "atomic_max",
        "rint": "rint",
        "thread_index": "get_global_id(0)"
        " + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2))",
    }
    asm_keyword = "__asm__"
    global_qualifier = "__global "
    lane_selectors = tuple(f"s{lane:x}" for lane in range(16))
    vector_literal = "({type})({lanes})"
    zero_initializer = "{0}"

    def __init__(self, capabilities: DeviceCapabilities, precision: Precision) -> None:
        self.half_support = capabilities.half
        if precision.is_narrow:
            # Storage needs no extension. Only a GPU uses one, since its casts are single instructions.
            is_portable_storage = precision.storage != precision.arithmetic and not capabilities.arch
            if is_portable_storage or not FLOAT_TYPES[precision.storage or ""].opencl.scalar:
                self.half_support = "storage"
        super().__init__(capabilities, precision)
        # After a barrier in a branch, PoCL sends all work-items down the first one's path.
        self.allows_barrier_in_branch = capabilities.half in ("full", "operators")
        # NVIDIA's OpenCL merges half loads that it knows to be aligned, then fails to compile the result.
        self.hides_alignment = self.has_register_hints = capabilities.inline_ptx
        self._overloads: dict[str, None] = {}

    @property
    def prelude(self) -> str:
        guarded = relaxed_math.guard_overloads(list(self._overloads))
        return super().prelude + "".join(f"{line}\n" for line in guarded)

    def get_header(self, dtype: FloatType) -> str:
        return dtype.opencl.pragma

    def get_type_name(self, scalar: str, lanes: int = 1) -> str:
        if scalar in NARROW_FORMS and self.capabilities.half == _CLANG_HALF:
            return self._get_typedef_name(FLOAT_TYPES[scalar], lanes) if lanes > 1 else _CLANG_HALF
        return super().get_type_name(scalar, lanes)

    def spell_type(self, form: str, lanes: int = 1) -> str:
        dtype = self._get_form_type(form)
        if form == BITS:
            name, bits = self._get_typedef_name(dtype, lanes), self.get_type_name(dtype.bits_type.name, lanes)
            self._require_line(f"typedef {bits} {name}; // The bits of {dtype.name}.")
        elif dtype.is_narrow and self.half_support == _CLANG_HALF:
            name = self._get_typedef_name(dtype, lanes)
            self._require_line(_define_clang_half(name, lanes))
        else:
            name = dtype.opencl.scalar + format_lane_count(lanes)
            self._require_line(self.get_header(dtype))
        return name

    def get_conversion_wraps(self, source: str, target: str, lanes: int) -> list[Wrap]:
        if source == BITS and target in ("float32", ROUNDED):
            return [(self._spell_emulation("load", lanes) + "(", ")")]
        if source != target and source in ("float32", ROUNDED) and target in (BITS, ROUNDED):
            return [(self._spell_emulation("store" if target == BITS else "round", lanes) + "(", ")")]
        return super().get_conversion_wraps(source, target, lanes)

    def _spell_emulation(self, action: str, lanes: int) -> str:
        """Return the function that does `action` (`load`, `store` or `round`) on the emulated type."""
        count, bits = format_lane_count(lanes), self.spell_type(BITS, lanes)
        name, spelling = f"ks_{action}{count}", FLOAT_TYPES[self.storage].opencl
        if action == "round":
            load, store = self._spell_emulation("load", lanes), self._spell_emulation("store", lanes)
            self._require_function(f"float{count} {name}(float{count} x) {{ return {load}({store}(x)); }}")
        else:
            template = spelling.load if action == "load" else spelling.store
            self._require_function(template.format(name=name, bits=bits, n=count))
        return name

    def _spell_vector_conversion(self, source: str, target: str, lanes: int) -> str:
        if self.half_support != "full" and (source in NARROW_FORMS or target in NARROW_FORMS):
            return super()._spell_vector_conversion(source, target, lanes)
        return f"convert_{self.spell_type(target, lanes)}"

    def _spell_narrow_call(self, family: str, form: str, lanes: int) -> str | None:
        if family == "recip":
            return f"(({self.spell_type(form)})1 / ({{}}))"
        if self.half_support == "full":
            return self._spell_half_builtin(family, lanes)
        if family not in ("fma", "mad"):
            return None
        name, type_name = f"ks_fma{format_lane_count(lanes)}", self.spell_type(form, lanes)
        self._require_function(
            f"{type_name} {name}({type_name} a, {type_name} b, {type_name} c)\n"
            f"{{\n#pragma OPENCL FP_CONTRACT ON\n    return a * b + c;\n}}"
        )
        return name

    def _spell_half_builtin(self, family: str, lanes: int) -> str | None:
        """Return the spelling under cl_khr_fp16, or None to compute in float."""
        # Intel's CPU runtime declares `dot(half, half)` and `ldexp(halfN, int)`, but defines neither.
        if family == "dot" and lanes == 1:
            return OPERATOR_TEMPLATES["mul"]
        if family in _COMPUTED_IN_FLOAT or (family == "ldexp" and lanes > 1):
            return None
        # A device with a known architecture is NVIDIA's or AMD's; any other may be Intel's.
        if not self.capabilities.arch:
            # The packer turns a scalar call into one on half2.
            for count in (1, 2) if self.precision.packed and lanes == 1 else (lanes,):
                self._overloads |= dict.fromkeys(relaxed_math.define_overloads(family, count))
        return family

    @property
    def pair(self) -> str:
        return "kp_pair" if self.half_support == _CLANG_HALF else self.get_type_name(self.scalar, 2)

    @property
    def pair_header(self) -> str:
        return _define_clang_half(self.pair, 2) if self.half_support == _CLANG_HALF else super().pair_header

    @property
    def broadcast_template(self) -> str:
        return f"({self.pair})({{}})"

    @property
    def join_template(self) -> str:
        return f"({self.pair})({{}}, {{}})"

    @property
    def round_template(self) -> str:
        cast = f"({self.get_type_name(self.scalar)})({{}})"
        return self.join_template.format(cast, cast)

    def _map_paired_functions(self) -> PairedOperations:
        has_ptx = self.capabilities.inline_ptx
        if self.half_support == "full":
            functions = {
                (name, count): name for count, names in _PAIRED_MATH.items() for name in names.split()
            }
        else:
            functions = {("fabs", 1): "kp_fabs"}
            for name in ("min", "max") if has_ptx else ():
                functions |= {(name, 2): f"kp_{name}", (f"f{name}", 2): f"kp_{name}"}
        if has_ptx:
            functions |= fast_math.map_approximations(self, "{}") | {("ks_fma", 3): "kp_fma"}
        return functions

    def define_packing_helpers(self) -> dict[str, str]:
        has_ptx = self.capabilities.inline_ptx
        zero = self.define_helper(
            "uint kp_zero(void)", 'uint r; __asm__("mov.u32 %0, 0;" : "=r"(r)); return r;'
        )
        if not self.scalar:
            return zero
        pair = self.pair
        union = f"union {{ {pair} pair; uint bits; }} u; "
        helpers = self.define_helper(f"uint kp_bits({pair} a)", union + "u.pair = a; return u.bits;")
        helpers |= self.define_helper(f"{pair} kp_from_bits(uint a)", union + "u.bits = a; return u.pair;")
        helpers |= packing_helpers.define_blend(self)
        for name, operator in COMPARISON_OPERATORS.items():
            body = f"return KP_MASK(a.x {operator} b.x, a.y {operator} b.y);"
            if has_ptx:
                body = _format_inline_ptx(f"set.{name.replace('ne', 'neu')}.u32.f16x2", "ab") + "return r;"
            helpers |= self.define_helper(f"kp_mask kp_{name}({pair} a, {pair} b)", body)
        helpers |= self.define_helper(
            f"{pair} kp_fabs({pair} a)", "return kp_from_bits(kp_bits(a) & 0x7fff7fffu);"
        )
        if has_ptx:
            helpers |= self._define_extremum("min") | self._define_extremum("max")
            helpers |= fast_math.define_approximations(self) | zero
            helpers |= packing_helpers.define_register_hints(self, self.broadcast_template.format("a"))
            body = _format_inline_ptx("fma.rn.f16x2", "abc") + "return kp_from_bits(r);"
            helpers |= self.define_helper(f"{pair} kp_fma({pair} a, {pair} b, {pair} c)", body)
        return helpers

    def _define_extremum(self, name: str) -> dict[str, str]:
        if (parse_sm_number(self.capabilities.arch) or 0) >= 80:
            body = _format_inline_ptx(f"{name}.f16x2", "ab") + "return kp_from_bits(r);"
        else:
            lanes = (f"f{name}((float)a.{lane}, (float)b.{lane})" for lane in "xy")
            body = f"return {self.round_template.format(*lanes)};"
        return self.define_helper(f"{self.pair} kp_{name}({self.pair} a, {self.pair} b)", body)

    def define_word_type(self, size: int, type_name: str) -> str:
        return f"typedef {type_name} __attribute__((may_alias)) kp_word{size};"


def _define_clang_half(name: str, lanes: int) -> str:
    attribute = f" __attribute__((ext_vector_type({lanes})))" * (lanes > 1)
    return f"typedef {_CLANG_HALF} {name}{attribute};"


def _format_inline_ptx(instruction: str, operands: str) -> str:
    placeholders = ", ".join(f"%{index}" for index in range(len(operands) + 1))
    inputs = ", ".join(f'"r"(kp_bits({name}))' for name in operands)
    return f'uint r; __asm__("{instruction} {placeholders};" : "=r"(r) : {inputs}); '
