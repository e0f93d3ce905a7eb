"""The float pass's alias classes: the constraints on each class's type, and the text that spells it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from kernelsweep.core.dtypes import FLOAT_TYPES, is_narrow_float
from kernelsweep.transform.analysis.alias import AliasAnalysis, AliasClass, TypedEntity
from kernelsweep.transform.ast import Function, Record, TranslationUnit, Type, Variable
from kernelsweep.transform.builtins.cuda_types import HALF_SPELLINGS

_QUALIFIER = re.compile(
    r"(?:__)?(?:const|volatile|restrict|global|local|constant|private|generic|kernel|inline|device|host|shared)(?:__)?"
    r"|static|extern|register|typedef|constexpr|friend|mutable|virtual|explicit|struct|__(?:managed|forceinline|noinline)__"
    r"|(?:static|reinterpret|const)_cast|sizeof|__grid_constant__|using"
)
_WORD = re.compile(
    r'(?:__attribute__|__align__|alignas|__launch_bounds__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|"C"|((?:\w+\s*::\s*)*\w+)|([*&\[)])'
)
_SCALAR_NAMES = {
    name
    for dtype in FLOAT_TYPES.values()
    for name in (dtype.opencl.scalar, dtype.cuda.scalar, *dtype.cuda.aliases)
    if name
}
FLOAT_NAME = re.compile(rf"(?:{'|'.join(sorted(_SCALAR_NAMES))})(?:2|3|4|8|16|4_16a|4_32a)?")
_CUDA_NAMES = {spelling.clang_type: spelling.scalar for spelling in HALF_SPELLINGS}


class TypeNameSpan(NamedTuple):
    """The identifier that names a floating type in a declaration or a cast, with its source offsets."""

    start: int
    end: int
    text: str


@dataclass(eq=False)
class FloatAliasClass(AliasClass):
    wide_reason: str = ""
    """Why the storage type cannot have 16 bits; empty if it can."""
    round_at_use_reason: str = ""
    """Why it is stored in 32 bits even under 16-bit arithmetic; empty if it is not."""
    in_memory: bool = False
    """It is in global, constant or local memory, as opposed to registers."""

    def absorb_class(self, other: Self) -> None:
        super().absorb_class(other)
        self.wide_reason = self.wide_reason or other.wide_reason
        self.round_at_use_reason = self.round_at_use_reason or other.round_at_use_reason
        self.in_memory |= other.in_memory


class FloatAliasAnalysis(AliasAnalysis[FloatAliasClass]):
    """The alias classes of the floating entities of `unit`, and the text that spells each entity's type."""

    def __init__(self, unit: TranslationUnit, widen_pairs: bool = False) -> None:
        super().__init__(unit, FloatAliasClass)
        self.widen_pairs = widen_pairs
        """Whether CUDA's `__half2` may become a wider vector. 16-bit precisions leave it unchanged."""
        self.names: dict[TypedEntity, TypeNameSpan] = {}
        self.functions: dict[TypedEntity, Function | None] = {}
        """Every declared entity, with the function that contains it."""
        self.typedefs: dict[str, Variable] = {}

    def record_conflict(self, source: TypedEntity | None, target: TypedEntity | None, offset: int) -> None:
        location = self.unit.format_location(offset)
        if source and target:
            self[source].pin_reason = self[target].pin_reason = f"is read as another type at {location}"
        else:
            self.pin_type(source or target, f"shares memory with something of a fixed type at {location}")

    def pin_type(self, entity: TypedEntity | None, reason: str) -> None:
        if entity is not None:
            self[entity].pin_reason = self[entity].pin_reason or reason

    def pin_reachable_types(self, value_type: Type, entity: TypedEntity | None, reason: str) -> None:
        """Pin `entity` if `value_type` is floating, else every floating field reachable from the type."""
        for member in (entity,) if value_type.base.floating else iter_floating_fields(value_type):
            self.pin_type(member, reason)

    def add_declaration(self, variable: Variable, function: Function | None) -> None:
        if not variable.type.base.floating or variable in self.functions:
            return
        end = variable.name_offset if variable.name_offset > variable.start else variable.end
        if self.unit.code.startswith("using", variable.start):
            self.record_spelling(
                variable, self.unit.code.index("=", variable.name_offset), variable.end, function
            )
        else:
            self.record_spelling(variable, variable.start, end, function)
        if variable.kind == "typedef" and variable.name:
            self.typedefs[variable.name] = variable

    def record_spelling(self, entity: TypedEntity, start: int, end: int, function: Function | None) -> None:
        """Record the identifier in `code[start:end]` that spells the type of `entity`; pin it if absent."""
        self.functions[entity] = function
        self.add_entity(entity)
        name = self.find_type_name(start, end)
        if is_packed_pair(entity.type.base, self.unit) and not self.widen_pairs:
            self.pin_type(entity, "is already a pair of 16-bit numbers")
        if name and name.text == "auto" and not (isinstance(entity, Variable) and entity.kind == "result"):
            return
        typedef = self.typedefs.get(name.text.rpartition(":")[2].strip()) if name else None
        if typedef and not is_plain_typedef(typedef):
            self.unify(entity, typedef, entity.start)
        elif name and (
            typedef
            or FLOAT_NAME.fullmatch(name.text)
            or name.text in get_type_parameters(self.unit.code, function)
        ):
            self.names[entity] = name
        else:
            self.pin_type(entity, "has a type that is not spelled out")

    def find_type_name(self, start: int, end: int) -> TypeNameSpan | None:
        """Return the first identifier in `code[start:end]` that is not a qualifier or a template name."""
        code = self.unit.code
        if template := re.compile(r"\s*template\s*<[^<>]*>").match(code, start, end):
            start = template.end()
        for match in _WORD.finditer(code, start, end):
            if match[2]:
                break
            if match[1] and not _QUALIFIER.fullmatch(match[1]):
                return None if code.startswith("<", match.end()) else TypeNameSpan(*match.span(), match[1])
        return None


class FloatTypeParameter(NamedTuple):
    argument: str
    end: int
    has_default: bool


def get_type_parameters(code: str, function: Function | None) -> dict[str, FloatTypeParameter]:
    """Return the template parameters that are floating scalars or vectors in the instantiation `function`."""
    if function is None or not function.template_arguments:
        return {}
    opening = code.index("<", find_template_start(code, function))
    declarations = re.compile(r"(\w+)\s*(=[^,]*)?(?:,|\Z)").finditer(code, opening, code.index(">", opening))
    arguments = (_CUDA_NAMES.get(argument, argument) for argument in function.template_arguments)
    return {
        match[1]: FloatTypeParameter(argument, match.end(1), bool(match[2]))
        for match, argument in zip(declarations, arguments, strict=False)
        if FLOAT_NAME.fullmatch(argument)
    }


def is_packed_pair(value_type: Type, unit: TranslationUnit) -> bool:
    return unit.language == "cuda" and value_type.lanes > 1 and is_narrow_float(value_type.scalar)


def is_plain_typedef(typedef: Variable) -> bool:
    """Whether `typedef` is an unqualified alias of a number, so that each use can be respelled separately."""
    value_type = typedef.type
    return value_type.floating and not (
        value_type.const or value_type.volatile or value_type.space != "private"
    )


def find_template_start(code: str, function: Function) -> int:
    return max(code.rfind("template", 0, function.name_offset), 0)


def iter_floating_fields(value_type: Type, visited: set[Record] | None = None) -> Iterator[Variable]:
    """Yield the floating fields reachable from `value_type` through nested structs and pointers."""
    visited = set() if visited is None else visited
    if (record := value_type.base.record) and record not in visited:
        visited.add(record)
        for member in record.fields:
            if member.type.base.floating:
                yield member
            yield from iter_floating_fields(member.type, visited)
