"""Builds types, variables and functions from libclang cursors."""

import re
from dataclasses import replace
from functools import partial

from kernelsweep.core.dtypes import list_narrow_types
from kernelsweep.core.flags import Language
from kernelsweep.transform.ast import VOID, AddressSpace, Function, Node, Record, Type, Variable
from kernelsweep.transform.frontend import clang
from kernelsweep.transform.frontend.ast_builder import AstBuilder
from kernelsweep.transform.frontend.clang import ClangType, ClangUnit, Cursor, CursorKind, lib

# By CXTypeKind.
_SCALARS = {
    3: "bool", 4: "uint8", 5: "uint8", 8: "uint16", 9: "uint32", 10: "uint64", 11: "uint64",
    13: "int8", 14: "int8", 16: "int16", 17: "int32", 18: "int64", 19: "int64",
    21: "float32", 22: "float64", 23: "float64", 31: "float16", 32: "float16", 39: "bfloat16",
}  # fmt: skip
_NARROW_TYPES = {dtype.cuda.clang_type or dtype.cuda.scalar: dtype.name for dtype in list_narrow_types()}
"""By the name of the built-in type or struct that the parser sees. libclang may have no kind for it."""
_DISTINCT_NAMES = {10: "unsigned long", 14: "signed char", 18: "long"}
_VOID, _POINTER, _REFERENCES, _RECORD, _ENUM = 2, 101, (103, 104), 105, 106
_ARRAYS, _VECTORS = (112, 114, 115), (113, 176)
_SPACES: dict[int, AddressSpace] = {1: "global", 2: "local", 3: "constant"}
_ANNOTATED: dict[str, AddressSpace] = {"shared": "local", "constant": "constant", "device": "global"}
_VECTOR_STRUCT = re.compile(r"(?!dim|__nv_fp)\w+[234](?:_(?:16|32)a)?")
RECORDS = (CursorKind.STRUCT, CursorKind.UNION, CursorKind.CLASS)
FUNCTIONS = (
    CursorKind.FUNCTION,
    CursorKind.METHOD,
    CursorKind.CONSTRUCTOR,
    CursorKind.DESTRUCTOR,
    CursorKind.CONVERSION,
)
TYPEDEFS = (CursorKind.TYPEDEF, CursorKind.TYPE_ALIAS)
_TEMPLATE_PARAMETERS = (CursorKind.TYPE_PARAMETER, CursorKind.VALUE_PARAMETER, CursorKind.TEMPLATE_PARAMETER)
UNKNOWN_ARGUMENT = "?"
"""The placeholder for a template argument that libclang cannot spell: an enumerator, a function or a pack."""


class DeclarationBuilder:
    """Builds each declaration on first use, and caches it."""

    def __init__(self, translation: ClangUnit, code: str, language: Language) -> None:
        self.translation, self.code, self.language = translation, code, language
        self.ast_builder = AstBuilder(self)
        self._types: dict[int, Type] = {}
        self._records: dict[int, Record] = {}
        self._variables: dict[int, Variable] = {}
        self._functions: dict[int, Function | None] = {}

    def get_type(self, clang_type: ClangType) -> Type:
        if (cached := self._types.get(clang_type.identity)) is None:
            cached = self._types[clang_type.identity] = self._read_type(lib.getCanonicalType(clang_type))
        return cached

    def _read_type(self, clang_type: ClangType) -> Type:
        if clang_type.kind in (0, _VOID):
            return VOID
        # libclang crashes when asked for the size of one of its placeholder types.
        sized = clang_type.kind in _SCALARS or clang_type.kind >= 100 or self._find_narrow_type(clang_type)
        qualified = partial(
            Type,
            size=max(lib.Type_getSizeOf(clang_type), 0) if sized else 0,
            align=max(lib.Type_getAlignOf(clang_type), 1) if sized else 1,
            const=bool(lib.isConstQualifiedType(clang_type)),
            volatile=bool(lib.isVolatileQualifiedType(clang_type)),
            space=_SPACES.get(lib.getAddressSpace(clang_type), "private"),
        )
        if clang_type.kind in _SCALARS:
            return qualified(
                "number", _SCALARS[clang_type.kind], distinct_name=_DISTINCT_NAMES.get(clang_type.kind, "")
            )
        if clang_type.kind == _ENUM:
            return qualified(
                "number", self.get_type(lib.getEnumDeclIntegerType(lib.getTypeDeclaration(clang_type))).scalar
            )
        if clang_type.kind in _VECTORS:
            return qualified(
                "number", self.get_type(lib.getElementType(clang_type)).scalar, lib.getNumElements(clang_type)
            )
        if clang_type.kind == _POINTER or clang_type.kind in _REFERENCES:
            return qualified(
                "pointer" if clang_type.kind == _POINTER else "reference",
                target=self.get_type(lib.getPointeeType(clang_type)),
            )
        if clang_type.kind in _ARRAYS:
            array = qualified(
                "array",
                target=self.get_type(lib.getElementType(clang_type)),
                count=max(lib.getNumElements(clang_type), 0),
            )
            return _propagate_qualifiers(array, array)
        if clang_type.kind == _RECORD:
            record = self.get_record(lib.getTypeDeclaration(clang_type))
            if record.start < 0 and record.name in _NARROW_TYPES:
                return qualified("number", _NARROW_TYPES[record.name])
            if (record.start < 0 or record.name.startswith("ks_")) and _VECTOR_STRUCT.fullmatch(record.name):
                return qualified(
                    "number", record.fields[0].type.scalar, len(record.fields), distinct_name=record.name
                )
            return qualified("record", record=record)
        scalar = self._find_narrow_type(clang_type)
        return qualified("number", scalar) if scalar else qualified("other")

    def _find_narrow_type(self, clang_type: ClangType) -> str | None:
        return _NARROW_TYPES.get(self._get_spelling(clang_type).rpartition(" ")[2])

    @staticmethod
    def _get_spelling(clang_type: ClangType) -> str:
        return clang.decode_string(lib.getTypeSpelling(clang_type))

    def get_record(self, cursor: Cursor) -> Record:
        key = lib.getCanonicalCursor(cursor).declaration
        if key not in self._records:
            clang_type = lib.getCursorType(cursor)
            name = clang.get_name(cursor)
            record = self._records[key] = Record(
                name if name.isidentifier() else "struct",
                union=cursor.kind == CursorKind.UNION,
                start=self.translation.get_position(cursor),
                templated="<" in self._get_spelling(clang_type),
            )
            record.fields = [self.get_variable(field, record) for field in clang.get_fields(clang_type)]
            if self.language == "cuda" and record.start >= 0 and lib.Type_getSizeOf(clang_type) > 0:
                record.base_class = self._read_base_class(cursor, record)
        return self._records[key]

    def _read_base_class(self, cursor: Cursor, record: Record) -> Type | None:
        """Return `Record.base_class`. libclang has no base offsets, and only a single base's is certain."""
        members = clang.get_children(cursor)
        if not members and record.templated:  # An implicit instantiation has no children.
            members = clang.get_children(lib.getSpecializedCursorTemplate(cursor))
        base_types = (
            self.get_type(lib.getCursorType(member))
            for member in members
            if member.kind == CursorKind.BASE_SPECIFIER
        )
        bases = [
            base for base in base_types if not base.record or base.record.fields or base.record.base_class
        ]
        if not bases:
            return None
        is_virtual = any(lib.isVirtualBase(member) or lib.CXXMethod_isVirtual(member) for member in members)
        if len(bases) == 1 and bases[0].record and not is_virtual:
            return bases[0]
        # A base that depends on a template parameter is unresolved, but is empty if it occupies no bytes.
        if record.fields:
            return Type("other") if record.fields[0].offset else None
        return Type("other") if lib.Type_getSizeOf(lib.getCursorType(cursor)) > 1 else None

    def get_variable(self, cursor: Cursor, owner: Function | Record | None = None) -> Variable:
        if (cached := self._variables.get(cursor.declaration)) is not None:
            return cached
        if cursor.kind == CursorKind.FIELD and owner is None:
            return self.get_variable(cursor, self.get_record(lib.getCursorSemanticParent(cursor)))
        clang_type = lib.getCursorType(cursor)
        start, end = self.translation.get_extent(cursor)
        variable = Variable(
            clang.get_name(cursor),
            "local",
            self.get_type(clang_type),
            start,
            self.translation.get_position(cursor),
            end,
            owner,
        )
        # Reading a recursive type may already have built this field.
        variable = self._variables.setdefault(cursor.declaration, variable)
        variable.space = variable.type.space
        if cursor.kind == CursorKind.FIELD:
            variable.kind = "field"
            variable.offset = (
                -1 if lib.Cursor_isBitField(cursor) else lib.Cursor_getOffsetOfField(cursor) // 8
            )
            if self.code[variable.name_offset : end].count("=") or self.code[
                variable.name_offset : end
            ].endswith("}"):
                variable.init = self.ast_builder.build_last_expression(cursor)
        elif cursor.kind == CursorKind.PARAMETER:
            variable.kind, variable.spelling = (
                "parameter",
                self._get_spelling(clang_type).replace("__private", "").strip(),
            )
            if variable.type.kind == "array":
                variable.type, variable.space = (
                    Type("pointer", target=variable.type.target, size=8),
                    "private",
                )
            if "=" in self.code[variable.name_offset : end]:
                variable.init = self.ast_builder.build_last_expression(cursor)
        elif cursor.kind in TYPEDEFS:
            variable.kind = "typedef"
        else:
            self._read_storage(cursor, variable)
        return variable

    def _read_storage(self, cursor: Cursor, variable: Variable) -> None:
        if variable.owner is None:
            variable.kind, variable.spelling = "global", self._get_spelling(lib.getCursorType(cursor))
        storage = lib.Cursor_getStorageClass(cursor)
        variable.storage = "extern" if storage == 2 else "static" if storage == 3 else ""
        annotations = _get_annotations(cursor)
        variable.space = next(
            (space for annotation, space in _ANNOTATED.items() if annotation in annotations), variable.space
        )
        if 100 <= (init := lib.Cursor_getVarDeclInitializer(cursor)).kind < 200:
            node = self.ast_builder.build_node(init)
            # A struct with no initialiser still has a call of its trivial constructor.
            if node.children or node.function or node.kind != "call" or node.start > variable.name_offset:
                variable.init = node

    def get_function(self, cursor: Cursor) -> Function | None:
        """Return the definition of the function at `cursor`, or None for a builtin."""
        if cursor.declaration not in self._functions:
            definition = lib.getCursorDefinition(cursor)
            if definition.kind not in FUNCTIONS or lib.CXXMethod_isDefaulted(definition):
                self._functions[cursor.declaration] = None
            elif definition.declaration != cursor.declaration:
                self._functions[cursor.declaration] = self.get_function(definition)
            else:
                is_user_defined = self.translation.get_position(cursor) >= 0
                self._functions[cursor.declaration] = self.read_function(cursor) if is_user_defined else None
        return self._functions[cursor.declaration]

    def read_function(self, cursor: Cursor) -> Function:
        start, end = self.translation.get_extent(cursor)
        name_offset, name = self.translation.get_position(cursor), clang.get_name(cursor)
        head = self.code[start:name_offset].replace("__", " ").split()
        arguments = self._read_template_arguments(cursor)
        entry = _get_scope_prefix(cursor) + name + (f"<{', '.join(arguments)}>" if arguments else "")
        kernel = "kernel" in head or "global" in _get_annotations(cursor)
        function = Function(name, entry, kernel, start, name_offset, end, partial(self._read_body, cursor))
        function.template_arguments, function.declared_only = arguments, not lib.isCursorDefinition(cursor)
        result = self.get_type(lib.getCursorResultType(cursor))
        function.result = Variable("return", "result", result, start, name_offset, name_offset, function)
        function.parameters = [
            self.get_variable(lib.Cursor_getArgument(cursor, index), function)
            for index in range(lib.Cursor_getNumArguments(cursor))
        ]
        if cursor.kind != CursorKind.FUNCTION:
            function.record = self.get_record(lib.getCursorSemanticParent(cursor))
            function.takes_object = cursor.kind != CursorKind.CONSTRUCTOR and not lib.CXXMethod_isStatic(
                cursor
            )
        return function

    def _read_template_arguments(self, cursor: Cursor) -> tuple[str, ...] | None:
        if (count := lib.Cursor_getNumTemplateArguments(cursor)) <= 0:
            return None
        head = clang.get_children(lib.getSpecializedCursorTemplate(cursor))
        parameters = [child for child in head if child.kind in _TEMPLATE_PARAMETERS][:count]
        return tuple(
            self._read_template_argument(cursor, *indexed_parameter)
            for indexed_parameter in enumerate(parameters)
        )

    def _read_template_argument(self, cursor: Cursor, index: int, parameter: Cursor) -> str:
        if (clang_type := lib.Cursor_getTemplateArgumentType(cursor, index)).kind:
            return self._get_spelling(clang_type)
        value = lib.Cursor_getTemplateArgumentValue(cursor, index)
        scalar = _SCALARS.get(lib.getCanonicalType(lib.getCursorType(parameter)).kind, "")
        if scalar == "bool":
            return "true" if value else "false"
        return UNKNOWN_ARGUMENT if not scalar or (value < 0 and scalar.startswith("u")) else str(value)

    def _read_body(self, cursor: Cursor, function: Function) -> Node:
        self.ast_builder.function = function
        try:
            return self.ast_builder.build_body(cursor)
        finally:
            self.ast_builder.function = None


def _propagate_qualifiers(part: Type, array: Type) -> Type:
    """Copy the qualifiers of `array` to its elements: clang has them on the array, C on the elements."""
    target = (
        _propagate_qualifiers(part.target, array) if part.kind == "array" and part.target else part.target
    )
    return replace(part, target=target, const=array.const, volatile=array.volatile, space=array.space)


def _get_annotations(cursor: Cursor) -> set[str]:
    return {
        clang.get_name(child) for child in clang.get_children(cursor) if child.kind == CursorKind.ANNOTATION
    }


def _get_scope_prefix(cursor: Cursor) -> str:
    parent = lib.getCursorSemanticParent(cursor)
    if parent.kind == CursorKind.NAMESPACE and (name := clang.get_name(parent)):
        return f"{_get_scope_prefix(parent)}{name}::"
    return (
        _get_scope_prefix(parent)
        if parent.kind in (CursorKind.NAMESPACE, CursorKind.LINKAGE, CursorKind.UNEXPOSED_DECL)
        else ""
    )
