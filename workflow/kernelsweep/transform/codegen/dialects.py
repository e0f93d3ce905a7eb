"""The tables that a language fills in, and the spellings that are derived from them in every language."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from kernelsweep.core.device import DeviceCapabilities
from kernelsweep.core.dtypes import FLOAT_TYPES, FloatType, get_dtype, list_narrow_types
from kernelsweep.core.flags import Language
from kernelsweep.core.precisions import Precision

# A value's form is its representation in source text: NumPy's name for its type, or one of these two.
BITS = "bits"
"""The bits of a narrow type in an unsigned integer, where the device has no such floating type."""
ROUNDED = "rounded"
"""A float that has been rounded to the narrow type: the arithmetic of emulation."""
NARROW_FORMS = (*(dtype.name for dtype in list_narrow_types()), BITS)

type Wrap = tuple[str, str]
"""The text before and after an expression. A cast has none after."""
type PairedOperations = Mapping[tuple[str, int], str]

COMPARISON_OPERATORS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ARITHMETIC_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "divide": "/"}
OPERATOR_TEMPLATES = {
    family: f"(({{}}) {operator} ({{}}))"
    for family, operator in (_ARITHMETIC_OPERATORS | COMPARISON_OPERATORS).items()
} | {"neg": "(-({}))"}
"""The built-in families that have no function in some types, with one `{}` per argument."""


def format_lane_count(lanes: int) -> str:
    """Return the suffix of a vector type's name; empty for a scalar."""
    return str(lanes) * (lanes > 1)


class Dialect(ABC):
    """Spells code in one language, for one device and precision.

    The text passes call the `spell_` methods, which collect the definitions that they need in `prelude`. The
    packer reads the pair tables, which have no side effects.
    """

    language: ClassVar[Language]
    function_qualifiers: ClassVar[Mapping[str, str]]
    """By inlining: `default`, `inline`, `always` or `never`."""
    builtins: ClassVar[Mapping[str, str]]
    """The spellings of `float_bits`, `atomic_max`, `rint` and `thread_index`."""
    asm_keyword: ClassVar[str]
    global_qualifier: ClassVar[str]
    lane_selectors: ClassVar[tuple[str, ...]]
    vector_literal: ClassVar[str]
    """A template with the fields `type` and `lanes`."""
    zero_initializer: ClassVar[str]

    half_support = "full"
    """The level of `DeviceCapabilities.half` that the code uses."""
    allows_barrier_in_branch = True
    has_register_hints = False
    """Whether `kp_spread` and `kp_apart`, which control NVIDIA's register allocation, are available."""
    hides_alignment = False
    """Whether aligned half loads must not be recognisable as such."""

    def __init__(self, capabilities: DeviceCapabilities, precision: Precision) -> None:
        self.capabilities, self.precision = capabilities, precision
        self.storage = precision.storage or ""
        is_emulated = precision.is_narrow and self.half_support == "storage"
        self.storage_form = BITS if is_emulated else self.storage
        """The form of a narrowed variable."""
        self.compute_form = ROUNDED if is_emulated else self.storage
        self.scalar = self.compute_form if self.compute_form in NARROW_FORMS else ""
        """NumPy's name for the type that is paired; empty if there is none, or it is emulated."""
        self._prelude_lines: dict[str, None] = {}

    @property
    def is_cuda(self) -> bool:
        return self.language == "cuda"

    @property
    def prelude(self) -> str:
        """The headers and definitions that the text spelled so far needs."""
        return "".join(f"{line}\n" for line in self._prelude_lines)

    def _require_line(self, line: str) -> None:
        if line:
            self._prelude_lines[line] = None

    def _require_function(self, definition: str) -> None:
        self._require_line(f"{self.function_qualifiers['inline']} {definition}")

    def define_helper(self, head: str, body: str) -> dict[str, str]:
        """Return `{name: definition}` for an always inlined function with the signature `head`."""
        braced = f"\n{{{body}}}" if body.startswith("\n") else f" {{ {body} }}"
        return {head.partition("(")[0].split()[-1]: f"{self.function_qualifiers['always']} {head}{braced}"}

    # Types

    @abstractmethod
    def get_header(self, dtype: FloatType) -> str:
        """Return the line that makes `dtype` available; empty if it needs none."""

    def get_type_name(self, scalar: str, lanes: int = 1) -> str:
        """Return the device's name for `lanes` numbers of NumPy's type `scalar`."""
        return get_dtype(scalar).get_spelling(self.language) + format_lane_count(lanes)

    def spell_type(self, form: str, lanes: int = 1) -> str:
        """Return the name of `lanes` floating values in `form`, and add its definition to the prelude."""
        dtype = self._get_form_type(form)
        self._require_line(self.get_header(dtype))
        return self.get_type_name(dtype.name, lanes)

    def _get_form_type(self, form: str) -> FloatType:
        return FLOAT_TYPES[{BITS: self.storage, ROUNDED: "float32"}.get(form, form)]

    @staticmethod
    def _get_typedef_name(dtype: FloatType, lanes: int) -> str:
        separator = "x" * (lanes > 1 and dtype.typedef_name[-1].isdigit())
        return dtype.typedef_name + separator + format_lane_count(lanes)

    def spell_mask_type(self, form: str, lanes: int) -> str:
        """Return the integer type of vector comparison results and selection masks for `form`."""
        return self.get_type_name(f"int{8 * self._get_form_type(form).size}", lanes)

    @classmethod
    def spell_lanes(cls, vector: str, lanes: int) -> list[str]:
        return [f"{vector}.{selector}" for selector in cls.lane_selectors[:lanes]] if lanes > 1 else [vector]

    # Conversions

    def get_conversion_wraps(self, source: str, target: str, lanes: int) -> list[Wrap]:
        """Return the wraps, innermost first, that convert a value from the form `source` to `target`."""
        if source == target or (source, target) == (ROUNDED, "float32"):
            return []
        if "float32" not in (source, target):
            widen = self.get_conversion_wraps(source, "float32", lanes)
            return widen + self.get_conversion_wraps("float32", target, lanes)
        if lanes == 1:
            return [(f"({self.spell_type(target)})", "")]
        return [(self._spell_vector_conversion(source, target, lanes) + "(", ")")]

    def _spell_vector_conversion(self, source: str, target: str, lanes: int) -> str:
        source_name, target_name = self.spell_type(source, lanes), self.spell_type(target, lanes)
        name = f"ks_{source_name.removeprefix('ks_')}_to_{target_name.removeprefix('ks_')}"
        casts = ", ".join(f"({self.spell_type(target)}){lane}" for lane in self.spell_lanes("v", lanes))
        vector = self.vector_literal.format(type=target_name, lanes=casts)
        self._require_function(f"{target_name} {name}({source_name} v) {{ return {vector}; }}")
        return name

    # Math functions

    def spell_call(self, family: str, form: str, lanes: int) -> str | None:
        """Return the function name for `family` in `form`, or a template with one `{}` per argument.

        None means that the function must be computed in fp32.
        """
        if family in OPERATOR_TEMPLATES:
            return OPERATOR_TEMPLATES[family]
        if form in NARROW_FORMS:
            return self._spell_narrow_call(family, form, lanes)
        if family == "recip":
            return "(1.0 / ({}))" if form == "float64" else "(1.0f / ({}))"
        return self._spell_wide_call(family, form)

    @abstractmethod
    def _spell_narrow_call(self, family: str, form: str, lanes: int) -> str | None: ...

    def _spell_wide_call(self, family: str, form: str) -> str:
        return family

    # Pairs of `scalar`, for the packer

    @property
    @abstractmethod
    def pair(self) -> str:
        """The name of the pair type."""

    @property
    def pair_header(self) -> str:
        """The line that makes `pair` available."""
        return self.get_header(FLOAT_TYPES[self.scalar])

    @property
    @abstractmethod
    def broadcast_template(self) -> str:
        """Builds a pair from one `scalar`."""

    @property
    @abstractmethod
    def join_template(self) -> str:
        """Builds a pair from two of `scalar`."""

    @property
    @abstractmethod
    def round_template(self) -> str:
        """Builds a pair from two floats."""

    @cached_property
    def paired_operations(self) -> PairedOperations:
        """The operator or function on pairs, keyed by the scalar one and its operand count."""
        operators = {(operator, 2): operator for operator in _ARITHMETIC_OPERATORS.values()}
        return {**operators, ("-", 1): "-", **self._map_paired_functions()} if self.scalar else {}

    @abstractmethod
    def _map_paired_functions(self) -> PairedOperations: ...

    @abstractmethod
    def define_packing_helpers(self) -> dict[str, str]:
        """Return the `kp_` functions that packed code may call, by name, in dependency order."""

    @abstractmethod
    def define_word_type(self, size: int, type_name: str) -> str:
        """Define `kp_word{size}`, through which `size` bytes are loaded and stored as one `type_name`."""
