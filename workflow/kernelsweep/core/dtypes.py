"""The numeric types, one row each. Limits, precisions and generated code are derived from these rows."""

from dataclasses import dataclass

from kernelsweep.core.flags import Language


@dataclass(frozen=True)
class CudaSpelling:
    scalar: str
    aliases: tuple[str, ...] = ()
    header: str = ""
    clang_type: str = ""
    """The built-in type that the parser substitutes for `scalar`. With none, it sees a struct of the bits."""
    conversion_name: str = ""
    """The type's name in conversion intrinsics: `half` in `__float2half` and `__floats2half2_rn`."""
    intrinsic_prefix: str = ""
    """The type's prefix in arithmetic intrinsics: `h` in `__hmul_rn`."""
    constant_suffix: str = ""
    """The suffix of the type's `CUDART_` constants."""

    @property
    def pair(self) -> str:
        return f"{self.scalar}2"


@dataclass(frozen=True)
class OpenClSpelling:
    scalar: str = ""
    """Empty if OpenCL has no such type, so that it is always emulated."""
    extension: str = ""
    load: str = ""
    store: str = ""
    """The emulation's conversions between `{bits}`, an unsigned integer type, and floats, for `{n}` lanes."""

    @property
    def pragma(self) -> str:
        """The line that enables `extension`; empty if there is none."""
        return self.extension and f"#pragma OPENCL EXTENSION {self.extension} : enable"


@dataclass(frozen=True, kw_only=True)
class DType:
    name: str
    """NumPy's name, which identifies the type everywhere, including in stored results."""
    size: int
    cuda: CudaSpelling
    opencl: OpenClSpelling

    def get_spelling(self, language: Language) -> str:
        return self.cuda.scalar if language == "cuda" else self.opencl.scalar


@dataclass(frozen=True, kw_only=True)
class FloatType(DType):
    """A binary format with IEEE 754's layout: a sign, a biased exponent, subnormals, infinities and NaN."""

    short_name: str
    aliases: tuple[str, ...] = ()
    """Other names accepted for `short_name` in a precision."""
    mantissa_bits: int
    """Excluding the implicit leading bit."""
    tolerance: float
    """The largest `rel_error` that is `ok` by default, if this is the narrowest type of a variant."""
    precision_suffixes: tuple[str, ...] = ("",)
    """The type has the precision `short_name + suffix` for each of these."""
    min_sm: int | None = None
    """The first NVIDIA architecture with arithmetic in this narrow type. Older ones compute in fp32."""
    in_ml_dtypes: bool = False
    """Whether NumPy needs the package `ml_dtypes` for this type."""
    typedef_name: str = ""
    """The name in converted source of a narrow type or vector that the language lacks."""

    @property
    def is_narrow(self) -> bool:
        """Whether the type is smaller than float32."""
        return self.size < 4

    @property
    def exponent_bits(self) -> int:
        return 8 * self.size - 1 - self.mantissa_bits

    @property
    def epsilon(self) -> float:
        """The spacing of the numbers just above 1."""
        return 2.0**-self.mantissa_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (2 - (1 << self.exponent_bits - 1))

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * (2 / self.smallest_normal)

    @property
    def has_float32_range(self) -> bool:
        """Whether the exponent is float32's, so that a shift converts the type's bits to a float32."""
        return self.exponent_bits == 8

    @property
    def bits_type(self) -> DType:
        """The unsigned integer type of the same size."""
        return INTEGER_TYPES[f"uint{8 * self.size}"]


_FLOAT_ROWS = (
    FloatType(
        name="float64",
        short_name="fp64",
        aliases=("double",),
        size=8,
        mantissa_bits=52,
        tolerance=1e-10,
        cuda=CudaSpelling("double", conversion_name="double", intrinsic_prefix="d"),
        opencl=OpenClSpelling("double", extension="cl_khr_fp64"),
    ),
    FloatType(
        name="float32",
        short_name="fp32",
        aliases=("float", "single"),
        size=4,
        mantissa_bits=23,
        tolerance=1e-4,
        cuda=CudaSpelling("float", conversion_name="float", intrinsic_prefix="f", constant_suffix="_F"),
        opencl=OpenClSpelling("float"),
    ),
    FloatType(
        name="float16",
        short_name="fp16",
        aliases=("half",),
        size=2,
        mantissa_bits=10,
        tolerance=2e-2,
        precision_suffixes=("", "-storage", "-packed", "-naive"),
        min_sm=53,
        typedef_name="ks_half",
        cuda=CudaSpelling(
            "__half",
            aliases=("half",),
            header="cuda_fp16.h",
            clang_type="_Float16",
            conversion_name="half",
            intrinsic_prefix="h",
            constant_suffix="_FP16",
        ),
        opencl=OpenClSpelling(
            "half",
            extension="cl_khr_fp16",
            load="float{n} {name}({bits} v) {{ return vload_half{n}(0, (const half *)&v); }}",
            store="{bits} {name}(float{n} x) {{ {bits} v; vstore_half{n}_rte(x, 0, (half *)&v); return v; }}",
        ),
    ),
    FloatType(
        name="bfloat16",
        short_name="bf16",
        aliases=("bfloat16",),
        size=2,
        mantissa_bits=7,
        tolerance=1e-1,
        precision_suffixes=("", "-storage", "-packed"),
        min_sm=80,
        in_ml_dtypes=True,
        typedef_name="ks_bf16",
        cuda=CudaSpelling(
            "__nv_bfloat16",
            aliases=("nv_bfloat16",),
            header="cuda_bf16.h",
            clang_type="__bf16",
            conversion_name="bfloat16",
            intrinsic_prefix="h",
            constant_suffix="_BF16",
        ),
        opencl=OpenClSpelling(
            load="float{n} {name}({bits} v) {{ return as_float{n}(convert_uint{n}(v) << 16); }}",
            store="""{bits} {name}(float{n} x)
{{
    uint{n} u = as_uint{n}(x); // To nearest, ties to even; a NaN must not carry into the sign.
    u = (u & 0x7fffffffu) > 0x7f800000u ? u | 0x400000u : u + 0x7fffu + (u >> 16 & 1u);
    return convert_ushort{n}(u >> 16);
}}""",
        ),
    ),
)
FLOAT_TYPES = {dtype.name: dtype for dtype in _FLOAT_ROWS}
"""By NumPy name, from the most precise to the least."""
INTEGER_TYPES = {
    name: DType(name=name, size=size, cuda=CudaSpelling(cuda), opencl=OpenClSpelling(opencl))
    for name, size, cuda, opencl in (
        ("bool", 1, "bool", "bool"),
        ("int8", 1, "char", "char"),
        ("uint8", 1, "unsigned char", "uchar"),
        ("int16", 2, "short", "short"),
        ("uint16", 2, "unsigned short", "ushort"),
        ("int32", 4, "int", "int"),
        ("uint32", 4, "unsigned int", "uint"),
        ("int64", 8, "long long", "long"),
        ("uint64", 8, "unsigned long long", "ulong"),
    )
}


def get_dtype(name: str) -> DType:
    """Return the floating or integer type with NumPy's name `name`."""
    return FLOAT_TYPES.get(name) or INTEGER_TYPES[name]


def get_short_name(name: str) -> str:
    """Return `fp16` for `float16`. Any `name` that is not a floating type's is returned unchanged."""
    return FLOAT_TYPES[name].short_name if name in FLOAT_TYPES else name


def is_narrow_float(name: str | None) -> bool:
    return name in FLOAT_TYPES and FLOAT_TYPES[name].is_narrow


def list_narrow_types() -> list[FloatType]:
    return [dtype for dtype in FLOAT_TYPES.values() if dtype.is_narrow]
