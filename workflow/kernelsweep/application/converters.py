"""Generates the OpenCL kernels that convert a buffer to its narrow shadow and back, and measure its range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelsweep.core.dtypes import FLOAT_TYPES, get_dtype, list_narrow_types
from kernelsweep.core.errors import UnsupportedError
from kernelsweep.core.signature import Layout

ELEMENTS_PER_WORK_ITEM = 8
"""Equals the constant of the same name in the shim."""

# A magnitude is the bits of a non-negative float, which order as integers, with NaN above infinity.
_FLOAT_HELPERS = "uint magnitude_float(float x) { return as_uint(x) & 0x7fffffffu; }"
_DOUBLE_HELPERS = """
uint magnitude_double(double x) { return max(magnitude_float((float)x), (uint)(x != 0)); }
float round_to_odd(double x)
{
    float rounded = (float)x;
    return as_float((as_uint(rounded) - (fabs((double)rounded) > fabs(x))) | (rounded != x));
}"""
# Adjacent work-items take adjacent elements, and each has several independent loads in flight.
_KERNEL = """uint {name}_element(global uchar* restrict wide, global uchar* restrict narrow)
{{
    uint magnitude = 0;
    {statements}
    return magnitude;
}}
kernel void {name}(global uchar* restrict wide, ulong offset, global uchar* restrict narrow, ulong first,
    ulong count, global uint* restrict result)
{{
    local uint group_magnitude;
    ulong index = get_group_id(0) * get_local_size(0) * {unroll} + get_local_id(0), step = get_local_size(0);
    uint magnitude = 0;
    wide += offset + (first + index) * {wide_bytes};
    narrow += (first + index) * {narrow_bytes};
    if (index + {unroll} * step - step < count) {{
        #pragma unroll
        for (uint k = 0; k < {unroll}; k++) {call}
    }} else {{
        for (uint k = 0; index + k * step < count; k++) {call}
    }}
    if (get_local_id(0) == 0) group_magnitude = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (magnitude > group_magnitude) atomic_max(&group_magnitude, magnitude);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0 && group_magnitude > *result) atomic_max(result, group_magnitude);
}}"""


@dataclass(frozen=True)
class Run:
    """`count` adjacent numbers of an element, in the program's buffer and in its shadow."""

    wide_scalar: str
    narrow_scalar: str
    wide_offset: int
    narrow_offset: int
    count: int


@dataclass(frozen=True)
class Format:
    wide_bytes: int
    narrow_bytes: int
    """0 if the substitute uses the program's buffer, whose range is then only measured."""
    runs: tuple[Run, ...]


def create_format(wide: Layout, narrow: Layout) -> Format:
    """Return the format of a buffer that the host has in the layout `wide`, and a substitute in `narrow`.

    Layouts of one type with no padding reduce to that scalar, so `float4*` and `float*` share a shadow.
    """
    if [field.count for field in wide.fields] != [field.count for field in narrow.fields]:
        raise UnsupportedError("its members change")
    runs = tuple(
        Run(old.scalar, new.scalar, old.offset, new.offset, old.count)
        for old, new in zip(wide.fields, narrow.fields, strict=True)
    )
    for run in runs:
        old, new = FLOAT_TYPES.get(run.wide_scalar), FLOAT_TYPES.get(run.narrow_scalar)
        if run.wide_scalar != run.narrow_scalar and not (old and new and new.size < old.size):
            raise UnsupportedError(f"{run.wide_scalar} cannot be converted to {run.narrow_scalar}")
    wide_bytes, narrow_bytes = wide.size, narrow.size
    if len({(run.wide_scalar, run.narrow_scalar) for run in runs}) == 1:
        first, count = runs[0], sum(run.count for run in runs)
        sizes = get_dtype(first.wide_scalar).size, get_dtype(first.narrow_scalar).size
        if (wide_bytes, narrow_bytes) == (count * sizes[0], count * sizes[1]):
            (wide_bytes, narrow_bytes), runs = sizes, (Run(first.wide_scalar, first.narrow_scalar, 0, 0, 1),)
    is_unchanged = wide_bytes == narrow_bytes and all(
        (run.wide_scalar, run.wide_offset) == (run.narrow_scalar, run.narrow_offset) for run in runs
    )
    return Format(wide_bytes, 0 if is_unchanged else narrow_bytes, runs)


def generate_converters(formats: Sequence[Format]) -> str:
    """Return the source of `narrow_F`, `widen_F` and `measure_F` for each format, numbered from 1."""
    parts = [_FLOAT_HELPERS]
    if any(run.wide_scalar == "float64" for buffer_format in formats for run in buffer_format.runs):
        parts += [FLOAT_TYPES["float64"].opencl.pragma, _DOUBLE_HELPERS]
    for dtype in list_narrow_types():
        for action, template in (("decode", dtype.opencl.load), ("encode", dtype.opencl.store)):
            bits = dtype.bits_type.opencl.scalar
            parts.append(template.format(n="", name=f"{action}_{dtype.name}", bits=bits))
    for number, buffer_format in enumerate(formats, 1):
        wide_bytes, narrow_bytes = buffer_format.wide_bytes, buffer_format.narrow_bytes
        for action in ("narrow", "widen", "measure"):
            name = f"{action}_{number}"
            element = f"{name}_element(wide + k * step * {wide_bytes}, narrow + k * step * {narrow_bytes})"
            statements = (
                f"for (uint j = 0; j < {run.count}; j++) "
                f"{{ {' '.join(_convert_number(buffer_format, run, action))} }}"
                for run in buffer_format.runs
            )
            parts.append(
                _KERNEL.format(
                    name=name,
                    statements="\n    ".join(statements),
                    call=f"magnitude = max(magnitude, {element});",
                    unroll=ELEMENTS_PER_WORK_ITEM,
                    wide_bytes=wide_bytes,
                    narrow_bytes=narrow_bytes,
                )
            )
    return "\n".join(parts) + "\n"


def _convert_number(buffer_format: Format, run: Run, action: str) -> Iterator[str]:
    """Yield the statements of `action` for the number `j` of `run`."""
    old, new = run.wide_scalar, run.narrow_scalar
    wide = _format_access("wide", old, run.wide_offset, buffer_format.wide_bytes)
    narrow = _format_access("narrow", new, run.narrow_offset, buffer_format.narrow_bytes)
    if not buffer_format.narrow_bytes:
        yield _format_measurement(old, wide)
        return
    yield f"{_get_storage_type(old)} old = {wide};" * (action != "measure")
    yield f"{_get_storage_type(new)} new = {_format_encoding(old, new) if action == 'narrow' else narrow};"
    yield _format_measurement(new, "new")
    if action == "narrow":
        # The wide value's magnitude shows an underflow, and the narrow one's an overflow.
        yield f"{narrow} = new; {_format_measurement(old, 'old')}"
    elif action == "widen" and old == new:
        yield f"{wide} = new;"
    elif action == "widen":
        value = _format_decoding(new, "new")
        yield f"{wide} = {value} != 0 && {_format_encoding(old, new)} == new ? old : {value};"


def _get_storage_type(scalar: str) -> str:
    dtype = FLOAT_TYPES.get(scalar)
    return (dtype.bits_type if dtype and dtype.is_narrow else get_dtype(scalar)).opencl.scalar


def _format_access(pointer: str, scalar: str, offset: int, element_bytes: int) -> str:
    storage, size = _get_storage_type(scalar), get_dtype(scalar).size
    if offset % size or element_bytes % size:
        storage = f"struct __attribute__((packed)) {{ {storage} value; }}"
        return f"((global {storage}*)({pointer} + {offset}))[j].value"
    return f"((global {storage}*)({pointer} + {offset}))[j]"


def _format_decoding(scalar: str, value: str) -> str:
    return f"decode_{scalar}({value})" if FLOAT_TYPES[scalar].is_narrow else value


def _format_encoding(wide_scalar: str, narrow_scalar: str) -> str:
    """Return the variable `old` rounded once, to nearest."""
    if wide_scalar == narrow_scalar:
        return "old"
    if not FLOAT_TYPES[narrow_scalar].is_narrow:
        return "(float)old"
    return f"encode_{narrow_scalar}({'round_to_odd(old)' if wide_scalar == 'float64' else 'old'})"


def _format_measurement(scalar: str, value: str) -> str:
    if scalar not in FLOAT_TYPES:
        return ""
    function = "magnitude_double" if scalar == "float64" else "magnitude_float"
    return f"magnitude = max(magnitude, {function}({_format_decoding(scalar, value)}));"
