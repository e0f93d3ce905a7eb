"""Generate the OpenCL built-ins that a program references, for a clang without an OpenCL library."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from kernelsweep.compilers.amd_builtins import (
    ALL_TYPES,
    BUILTINS,
    FLOATS,
    OPENCL_2_BUILTINS,
    SIGNED,
    VECTORS,
    AmdBuiltin,
)

_BIT_WIDTHS = {"char": 8, "short": 16, "half": 16, "int": 32, "float": 32, "long": 64, "double": 64}
_CONSTANTS = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
_TYPE, _WIDTH = "|".join(ALL_TYPES), "16|[2348]|"
_CONVERT = re.compile(rf"convert_({_TYPE})({_WIDTH})(_sat)?(?:_rt([eznp]))?")
_MEMORY = re.compile(rf"v(load|store)(a?_half)?({_WIDTH})(?:_rte)?")
_PLACEHOLDER = re.compile(r"\b(?:[TSIU]|INT)\b|NAME|BITS|WIDTH")
_ROUNDING = {"e": "rint", "p": "ceil", "n": "floor"}
_NEEDS_EXTENSION = ("half", "double")
_IDENTIFIER = re.compile(r"\w+")


def generate_prelude(text: str, is_r600: bool, opencl_2: bool = False) -> str:
    """Return definitions of the built-ins that `text` references. Compiling all overloads takes seconds."""
    identifiers = set(_IDENTIFIER.findall(text))
    # Token pasting can form a name that is not in the text, such as convert_ ## TYPE.
    if "##" in text:
        stems = {f"convert_{name}" for name in ALL_TYPES if "convert_" in identifiers}
        stems |= identifiers & {
            "vload",
            "vstore",
            "vload_half",
            "vstore_half",
            *(f"convert_{name}" for name in ALL_TYPES),
        }
        identifiers |= {f"{stem}{width}" for stem in stems for width in ("", *VECTORS)}
    rows: list[AmdBuiltin] = []
    for row in reversed((*BUILTINS, *OPENCL_2_BUILTINS) if opencl_2 else BUILTINS):
        names = [name for name in row.names.split() if name in identifiers]
        if names and row.only != ("amdgcn" if is_r600 else "r600"):
            rows.insert(0, row._replace(names=" ".join(names)))
            identifiers |= {
                identifier
                for _, code in _expand_overloads(rows[0], is_r600)
                for identifier in _IDENTIFIER.findall(code)
            }
    definitions: dict[str, str] = {}
    for row in (
        *(row for identifier in sorted(identifiers) for row in _parse_typed_builtin(identifier)),
        *rows,
    ):
        for declaration, code in _expand_overloads(row, is_r600):
            if not (is_r600 and declaration.startswith(_NEEDS_EXTENSION)):
                definitions.setdefault(declaration, code)
            if (
                opencl_2 and "private " in declaration
            ):  # An unqualified pointer is generic from OpenCL C 2.0 on.
                definitions.setdefault(declaration.replace("private ", ""), code)
    casts = (name + width for name in ALL_TYPES for width in ("", *map(str, VECTORS)))
    lines = [
        Path(__file__).with_name("prelude.h").read_text(),
        *([Path(__file__).with_name("prelude_opencl_2.h").read_text()] if opencl_2 else []),
        *(f"#define as_{name}(x) __builtin_astype((x), {name})" for name in casts),
        *(
            f"#define M_{name}{ending} {value}{suffix}"
            for name, value in _CONSTANTS.items()
            for ending, suffix in (("", ""), ("_F", "f"), ("_H", "h"))
        ),
        *(f"KS_INLINE {declaration} {{ return {code}; }}" for declaration, code in definitions.items()),
        "#pragma OPENCL EXTENSION cl_khr_fp16 : disable\n",
    ]
    return "\n".join(lines)


def _expand_overloads(row: AmdBuiltin, is_r600: bool) -> Iterator[tuple[str, str]]:
    """Yield the declaration and the returned expression of each overload of `row`."""
    result, parameters = row.signature.split("(", 1)
    arguments = re.findall(r"(\w)[,)]", parameters)
    for name in row.names.split():
        for element in (
            type_name for type_name in row.types if not (is_r600 and type_name in _NEEDS_EXTENSION)
        ):
            bits = _BIT_WIDTHS[element.removeprefix("u")]
            signed = next(type_name for type_name in SIGNED if _BIT_WIDTHS[type_name] == bits)
            for count in row.widths:
                width = str(count) if count > 1 else ""
                shapes = {"T": element, "I": signed, "U": f"u{signed}", "INT": "int"}
                values = {key: value + width for key, value in shapes.items()}
                values |= {"S": element, "NAME": name, "BITS": str(bits), "WIDTH": width}
                body = row.body
                if row.lanewise and width:
                    lanes = (
                        ", ".join(f"{argument}.s{lane:x}" for argument in arguments) for lane in range(count)
                    )
                    body = f"({result})({', '.join(f'NAME({lane})' for lane in lanes)})"
                yield _fill_template(f"{result} NAME({parameters}", values), _fill_template(body, values)


def _fill_template(template: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values[match[0]], template)


def _parse_typed_builtin(name: str) -> list[AmdBuiltin]:
    """Return the rows of a built-in whose `name` encodes its types: `convert_int4_sat`, `vload_half2`."""
    if match := _CONVERT.fullmatch(name):
        return [_make_conversion(name, source, *match.groups()) for source in ALL_TYPES]
    if match := _MEMORY.fullmatch(name):
        spaces = ("private", "local", "global", "constant")[: 4 if match[1] == "load" else 3]
        return [_make_memory_access(name, space, match[1], match[2], int(match[3] or 1)) for space in spaces]
    return []


def _make_conversion(
    name: str, source: str, target: str, width: str, saturate: str, rounding: str
) -> AmdBuiltin:
    value = "a"
    if source in FLOATS and target not in FLOATS and rounding in _ROUNDING:
        value = f"__builtin_elementwise_{_ROUNDING[rounding]}(a)"
    if saturate:
        (low, high), (source_min, source_max) = _get_value_range(target), _get_value_range(source)
        for function, limit, is_needed in (("max", low, source_min < low), ("min", high, source_max > high)):
            if is_needed:
                builtin = f"__builtin_elementwise_{function}{'num' if source in FLOATS else ''}"
                value = f"{builtin}({value}, (T)(S){limit}{'.0f' if source in FLOATS else 'L'})"
    value = f"__builtin_convertvector({value}, {target}{width})" if width else f"({target}){value}"
    return AmdBuiltin(name, (source,), f"{target}{width}(T a)", value, (int(width or 1),))


def _get_value_range(element: str) -> tuple[float, float]:
    if element in FLOATS:
        return -math.inf, math.inf
    bits = _BIT_WIDTHS[element.removeprefix("u")]
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if element in SIGNED else (0, 2**bits - 1)


def _make_memory_access(name: str, space: str, action: str, half: str | None, count: int) -> AmdBuiltin:
    stride = 4 if half == "a_half" and count == 3 else count
    addresses = [f"p + {stride} * i + {lane}" for lane in range(count)]
    element = "half" if half else "S"
    if action == "load":
        loads = ", ".join(
            f"__builtin_load_halff({address})" if half else f"*({address})" for address in addresses
        )
        signature = f"T(size_t i, const {space} {element} *p)"
        return AmdBuiltin(name, ("float",) if half else ALL_TYPES, signature, f"(T)({loads})", (count,))
    lanes = [f"a.s{lane:x}" for lane in range(count)] if count > 1 else ["a"]
    store = "__builtin_store_halff({}, {})" if half else "(void)(*({1}) = {0})"
    stores = ", ".join(store.format(*pair) for pair in zip(lanes, addresses, strict=True))
    signature = f"void(T a, size_t i, {space} {element} *p)"
    return AmdBuiltin(name, ("float", "double") if half else ALL_TYPES, signature, stores, (count,))
