"""Bindings for the part of libclang's C API that the AST builder uses.

The bundled Python classes cost several times as much per node, and do not expose operator kinds.
"""

import ctypes
import gc
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_longlong, c_uint, c_ulong, c_void_p
from enum import IntEnum
from functools import cache
from itertools import count
from typing import Any


class Cursor(ctypes.Structure):
    _fields_ = (("kind", c_int), ("xdata", c_int), ("declaration", c_void_p), ("data", c_void_p * 2))


class ClangType(ctypes.Structure):
    _fields_ = (("kind", c_int), ("identity", c_void_p), ("unit", c_void_p))


class ClangLocation(ctypes.Structure):
    _fields_ = (("data", c_void_p * 2), ("raw", c_uint))


class _Range(ctypes.Structure):
    _fields_ = (("data", c_void_p * 2), ("begin", c_uint), ("end", c_uint))


class _String(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class _File(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


class CursorKind(IntEnum):
    """The CXCursorKind values that are referred to by name, from clang-c/Index.h."""

    UNEXPOSED_DECL = 1
    STRUCT = 2
    UNION = 3
    CLASS = 4
    FIELD = 6
    FUNCTION = 8
    VARIABLE = 9
    PARAMETER = 10
    TYPEDEF = 20
    METHOD = 21
    NAMESPACE = 22
    LINKAGE = 23
    CONSTRUCTOR = 24
    DESTRUCTOR = 25
    CONVERSION = 26
    TYPE_PARAMETER = 27
    VALUE_PARAMETER = 28
    TEMPLATE_PARAMETER = 29
    TYPE_ALIAS = 36
    TYPE_REF = 43
    BASE_SPECIFIER = 44
    MEMBER_REF = 47
    UNEXPOSED = 100
    NAME = 101
    MEMBER = 102
    BLOCK = 202
    ANNOTATION = 406


_VISITOR = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, ctypes.py_object)
_FIELD_VISITOR = ctypes.CFUNCTYPE(c_int, Cursor, ctypes.py_object)
_PROTOTYPES: list[tuple[Any, Sequence[Any], str]] = [
    (c_void_p, [c_int, c_int], "createIndex"),
    (c_void_p, [c_void_p, c_char_p, POINTER(c_char_p), c_int, POINTER(_File), c_uint, c_uint],
     "parseTranslationUnit"),
    (None, [c_void_p], "disposeTranslationUnit disposeDiagnostic EvalResult_dispose"),
    (Cursor, [c_void_p], "getTranslationUnitCursor"),
    (c_int, [c_void_p], "getNumDiagnostics getDiagnosticSeverity EvalResult_getKind"),
    (c_void_p, [c_void_p, c_uint], "getDiagnostic"),
    (_String, [c_void_p], "getDiagnosticSpelling"),
    (ClangLocation, [c_void_p], "getDiagnosticLocation"),
    (c_longlong, [c_void_p], "EvalResult_getAsLongLong"),
    (c_double, [c_void_p], "EvalResult_getAsDouble"),
    (c_char_p, [_String], "getCString"),
    (None, [_String], "disposeString"),
    (c_uint, [Cursor, _VISITOR, ctypes.py_object], "visitChildren"),
    (c_uint, [ClangType, _FIELD_VISITOR, ctypes.py_object], "Type_visitFields"),
    (_Range, [Cursor], "getCursorExtent"),
    (ClangLocation, [Cursor], "getCursorLocation"),
    (None, [ClangLocation, c_void_p, c_void_p, c_void_p, POINTER(c_uint)], "getExpansionLocation"),
    (_String, [Cursor], "getCursorSpelling"),
    (c_void_p, [Cursor], "Cursor_Evaluate"),
    (ClangType, [Cursor], "getCursorType getCursorResultType getEnumDeclIntegerType"),
    (Cursor, [Cursor], "getCursorReferenced getCursorDefinition getCursorSemanticParent getCanonicalCursor"),
    (Cursor, [Cursor], "getSpecializedCursorTemplate Cursor_getVarDeclInitializer"),
    (c_int, [Cursor], "getCursorBinaryOperatorKind getCursorUnaryOperatorKind Cursor_getStorageClass"),
    (c_int, [Cursor], "isCursorDefinition Cursor_getNumArguments Cursor_getNumTemplateArguments"),
    (c_int, [Cursor], "Cursor_isBitField CXXMethod_isStatic CXXMethod_isDefaulted isInvalidDeclaration"),
    (c_int, [Cursor], "isVirtualBase CXXMethod_isVirtual"),
    (c_longlong, [Cursor], "Cursor_getOffsetOfField"),
    (Cursor, [Cursor, c_uint], "Cursor_getArgument"),
    (ClangType, [Cursor, c_uint], "Cursor_getTemplateArgumentType"),
    (c_longlong, [Cursor, c_uint], "Cursor_getTemplateArgumentValue"),
    (ClangType, [ClangType], "getCanonicalType getPointeeType getElementType"),
    (c_longlong, [ClangType], "getNumElements Type_getSizeOf Type_getAlignOf"),
    (c_uint, [ClangType], "isConstQualifiedType isVolatileQualifiedType getAddressSpace"),
    (Cursor, [ClangType], "getTypeDeclaration"),
    (_String, [ClangType], "getTypeSpelling"),
]  # fmt: skip


class _Library:
    """libclang's functions, without their `clang_` prefix."""

    def __getattr__(self, name: str) -> Any:
        result, arguments, _ = next(prototype for prototype in _PROTOTYPES if name in prototype[2].split())
        function = _load_library()[f"clang_{name}"]
        function.restype, function.argtypes = result, arguments
        setattr(self, name, function)
        return function


@cache
def _load_library() -> ctypes.CDLL:
    from clang.cindex import conf

    # PyDLL keeps the GIL, which is cheaper than releasing it around thousands of tiny calls.
    return ctypes.PyDLL(conf.get_filename())


lib = _Library()
_collect = _VISITOR(lambda cursor, _parent, cursors: cursors.append(cursor) or 1)
_collect_field = _FIELD_VISITOR(lambda cursor, cursors: cursors.append(cursor) or 1)
_MACRO_LOCATION = 1 << 31
_ERROR = 3


def get_children(cursor: Cursor) -> list[Cursor]:
    cursors: list[Cursor] = []
    lib.visitChildren(cursor, _collect, cursors)
    return cursors


def get_fields(record: ClangType) -> list[Cursor]:
    cursors: list[Cursor] = []
    lib.Type_visitFields(record, _collect_field, cursors)
    return cursors


def decode_string(raw: _String) -> str:
    text = lib.getCString(raw) or b""
    lib.disposeString(raw)
    return text.decode(errors="replace")


def get_name(cursor: Cursor) -> str:
    return decode_string(lib.getCursorSpelling(cursor))


def evaluate_constant(cursor: Cursor) -> int | float | None:
    if not (result := lib.Cursor_Evaluate(cursor)):
        return None
    read = {1: lib.EvalResult_getAsLongLong, 2: lib.EvalResult_getAsDouble}.get(
        lib.EvalResult_getKind(result)
    )
    value = read(result) if read else None
    lib.EvalResult_dispose(result)
    return value


_parse_counter, _PARSES_PER_COLLECTION = count(1), 24


@cache
def _get_index() -> int:
    return lib.createIndex(0, 0)


class ClangUnit:
    """One parse of `prefix + code`. Offsets count from the start of `code`, so the prefix's are negative."""

    def __init__(self, prefix: str, code: str, options: Sequence[str]) -> None:
        # An AST has reference cycles and owns a megabyte of native memory that the collector cannot see.
        if next(_parse_counter) % _PARSES_PER_COLLECTION == 0:
            gc.collect()
        contents = (prefix + code).encode()
        arguments = (c_char_p * len(options))(*(option.encode() for option in options))
        file = _File(b"unit", contents, len(contents))
        self._dispose = lib.disposeTranslationUnit
        self._handle = lib.parseTranslationUnit(
            _get_index(), b"unit", arguments, len(options), byref(file), 1, 0
        )
        self._prefix_length = len(prefix)
        self.root = lib.getTranslationUnitCursor(self._handle)
        # Within one file a raw location is the offset plus a constant, which saves two calls per node.
        first = lib.getCursorExtent(self.root)
        self._shift = first.begin - self._get_offset(ClangLocation(first.data, first.begin))

    def __del__(self) -> None:
        self._dispose(self._handle)

    def _get_offset(self, location: ClangLocation) -> int:
        offset = c_uint()
        lib.getExpansionLocation(location, None, None, None, byref(offset))
        return offset.value - self._prefix_length

    def get_extent(self, cursor: Cursor) -> tuple[int, int]:
        extent = lib.getCursorExtent(cursor)
        begin, end = extent.begin, extent.end
        if (begin | end) < _MACRO_LOCATION:
            return begin - self._shift, end - self._shift
        return self._get_offset(ClangLocation(extent.data, begin)), self._get_offset(
            ClangLocation(extent.data, end)
        )

    def get_position(self, cursor: Cursor) -> int:
        return self._get_offset(lib.getCursorLocation(cursor))

    def get_errors(self) -> list[tuple[int, str]]:
        errors = []
        for index in range(lib.getNumDiagnostics(self._handle)):
            diagnostic = lib.getDiagnostic(self._handle, index)
            if lib.getDiagnosticSeverity(diagnostic) >= _ERROR:
                offset = self._get_offset(lib.getDiagnosticLocation(diagnostic))
                errors.append((offset, decode_string(lib.getDiagnosticSpelling(diagnostic))))
            lib.disposeDiagnostic(diagnostic)
        return errors
