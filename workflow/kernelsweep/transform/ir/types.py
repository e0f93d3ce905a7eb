"""Canonicalizes AST types for the IR, and names their records."""

import re
from dataclasses import replace

from kernelsweep.transform import ast
from kernelsweep.transform.ast import VOID, Type

_BRACE = re.compile(r"(?:\bnamespace\s+([\w:]+)\s*)?\{|\}")


class TypeLowering:
    def __init__(self, unit: ast.TranslationUnit, kernel: ast.Function) -> None:
        self.unit, self.kernel, self.cuda = unit, kernel, unit.language == "cuda"
        self.record_names: dict[ast.Record, str] = {}
        self.typedefs: list[str] = []
        self._cache: dict[int, tuple[Type, Type]] = {}

    def __call__(self, source: Type) -> Type:
        """Return the canonical form of `source`, in which types that need no conversion are equal.

        References are removed, only the elements of an array have an address space, and only C++ has distinct
        names for one representation.
        """
        # The cache holds `source` so that its id is not reused.
        if id(source) not in self._cache:
            self._cache[id(source)] = source, self._canonicalize_type(source)
        return self._cache[id(source)][1]

    def _canonicalize_type(self, source: Type) -> Type:
        target = self(source.target) if source.target else None
        if source.kind == "reference":
            return target or VOID
        if source.record and source.record not in self.record_names:
            self.record_names[source.record] = self._spell_record(source.record)
        space = "private" if source.kind == "array" else source.space
        distinct_name = source.distinct_name if self.cuda else ""
        if target is source.target and (space, distinct_name) == (source.space, source.distinct_name):
            return source
        return replace(source, target=target, space=space, distinct_name=distinct_name)

    def qualify_name(self, name: str, offset: int) -> str:
        """Return the namespace-qualified form of `name`, which is declared at `offset`."""
        scopes: list[str] = []
        if self.cuda and offset > 0 and "namespace" in self.unit.code:
            for match in _BRACE.finditer(self.unit.code, 0, offset):
                if match[0] == "}":
                    scopes.pop()
                else:
                    scopes.append(match[1] or "")
        return "::".join([*filter(None, scopes), name])

    def _hoist_local_record(self, record: ast.Record) -> str:
        """Return the name of a function-local `record`, registering its typedef for the top of the kernel."""
        code, depth = self.unit.code, 0
        start = code.index("{", record.start)
        for match in _BRACE.finditer(code, start):
            if not (depth := depth + (-1 if match[0] == "}" else 1)):
                break
        keyword, members = "union" if record.union else "struct", " ".join(code[start : match.end()].split())
        name = f"kp_{keyword}_{len(self.typedefs) + 1}"
        self.typedefs.append(f"typedef {keyword} {members} {name};")
        return name

    def _spell_record(self, record: ast.Record) -> str:
        if any(
            function.name_offset < record.start < function.end
            for function in (self.kernel, *self.unit.functions)
        ):
            return self._hoist_local_record(record)
        for alias in self.unit.variables:
            is_unqualified = alias.type.record is record and not (alias.type.const or alias.type.volatile)
            if alias.kind == "typedef" and is_unqualified and alias.type.space == "private":
                return self.qualify_name(alias.name, alias.name_offset)
        if self.cuda:
            return self.qualify_name(record.name, record.start)
        return f"{'union' if record.union else 'struct'} {record.name}"
