"""Copy and rename the functions that share a name or source text but are assigned different types."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from kernelsweep.transform.analysis.call_graph import find_declaration_start, find_reachable_functions
from kernelsweep.transform.ast import Function, Node
from kernelsweep.transform.floats.expression_graph import FloatDataflow
from kernelsweep.transform.floats.program_analysis import find_overload_groups
from kernelsweep.transform.floats.slots import find_template_start, get_type_parameters
from kernelsweep.transform.frontend.hostcode import WORD
from kernelsweep.transform.source_rewriter import SourceRewriter


class FunctionSpecializer:
    """The edits of a program, kept per function where the function may need a copy.

    Template instantiations that need different edits each get a copy of the template. So does each of
    `host_functions`, whose original text the host needs.
    """

    def __init__(self, dataflow: FloatDataflow, host_functions: Sequence[Function] = ()) -> None:
        self.dataflow, self.unit = dataflow, dataflow.alias_classes.unit
        self.main = SourceRewriter(self.unit)
        self.names: dict[Function, str] = {}
        by_text = defaultdict(list)
        for function in dataflow.functions:
            if function.template_arguments and function not in dataflow.frozen:
                by_text[function.name_offset].append(function)
        self.host_functions = host_functions
        self.groups = [*by_text.values(), *([function] for function in self.host_functions)]
        self.copies = {function: SourceRewriter(self.unit) for group in self.groups for function in group}

    def get_edits(self, function: Function | None) -> SourceRewriter:
        return self.copies.get(function, self.main) if function else self.main

    def rename_overloads(self, excluded: Container[Function] = ()) -> None:
        for group in find_overload_groups(self.dataflow):
            if group[0].name.isidentifier() and not group[0].record and group[0] not in excluded:
                self._assign_numbered_names(group)

    def _assign_numbered_names(self, group: list[Function]) -> None:
        for number, function in enumerate(group[1:], 2):
            self.names[function] = f"{function.name}_ks{number}"

    @property
    def entries(self) -> dict[str, str]:
        """The new name of each renamed kernel, by its original name."""
        renamed = ((entry, kernel) for entry, kernel in self.unit.kernels.items() if kernel in self.names)
        return {
            entry: entry.replace(f"{kernel.name}<", f"{self.names[kernel]}<") for entry, kernel in renamed
        }

    def merge_edits(self) -> SourceRewriter:
        """Return all edits as one set, with the copies inserted and their callers renamed."""
        self._name_copies()
        for function in self.copies:
            self._add_default_types(function)
        for function, name in self.names.items():
            for declaration in (function, *function.prototypes):
                self.get_edits(function).replace(
                    declaration.name_offset, declaration.name_offset + len(declaration.name), name
                )
        for node, caller, _ in self.dataflow.calls:
            if node.function in self.names:
                self._rename_callee(node, self.get_edits(caller))
        for first, *others in self.groups:
            if first in self.host_functions:
                self._add_device_copy(first)
                continue
            self.main.text_edits += self.copies[first].text_edits
            start = find_template_start(self.unit.code, first)
            for function in (other for other in others if other in self.names):
                self.main.insert(first.end, "\n" + self.copies[function].render(start, first.end))
        return self.main

    def _add_device_copy(self, function: Function) -> None:
        code, edits = self.unit.code, self.copies[function]
        for declaration in (function, *function.prototypes) if edits.text_edits else ():
            end = code.index(";", declaration.end) + 1 if declaration.declared_only else declaration.end
            text = edits.render(find_declaration_start(code, declaration), end)
            self.main.insert(end, "\n" + re.sub(r"\b__host__\s*", "", text, count=1))

    def _name_copies(self) -> None:
        """Name the copies, iterating to a fixed point: renaming a callee can make its callers differ."""
        while True:
            name_count = len(self.names)
            for group in self.groups:
                versions = {self._get_fingerprint(function) for function in group}
                if len(versions) > 1:
                    self._assign_numbered_names(group)
                elif group[0] in self.host_functions and any(map(any, versions)):
                    self.names.setdefault(group[0], f"{group[0].name}_ks")
            if len(self.names) == name_count:
                return

    def _get_fingerprint(self, function: Function) -> tuple[frozenset[object], frozenset[object]]:
        edits = frozenset((piece.start, piece.end, piece.text) for piece in self.copies[function].text_edits)
        calls = frozenset(
            (node.start, self.names[node.function])
            for node in function.references
            if node.function in self.names
        )
        return edits, calls

    def _rename_callee(self, call: Node, edits: SourceRewriter) -> None:
        assert call.function
        name = re.compile(rf"\b{call.function.name}\b").search(self.unit.code, call.start, call.end)
        if name:
            edits.replace(*name.span(), self.names[call.function])

    def _add_default_types(self, function: Function) -> None:
        """Add default template arguments: `T` cannot be deduced once its uses are respelled as `__half`."""
        if not function.kernel and any(
            piece.start < function.body.start for piece in self.copies[function].text_edits
        ):
            for parameter in get_type_parameters(self.unit.code, function).values():
                if not parameter.has_default:
                    self.copies[function].insert(parameter.end, f" = {parameter.argument}")


def find_host_functions(dataflow: FloatDataflow) -> list[Function]:
    """Return the `__host__ __device__` functions that host code calls and that can be copied and renamed."""
    unit = dataflow.alias_classes.unit
    if "__host__" not in unit.code:
        return []
    host_identifiers = Counter(WORD.findall(unit.expanded.code)) - Counter(WORD.findall(unit.code))
    called_by_host = [
        function
        for function in dataflow.functions
        if function.name in host_identifiers
        and "__host__" in unit.code[find_declaration_start(unit.code, function) : function.name_offset]
    ]
    return [
        function
        for function in find_reachable_functions(called_by_host)
        if function.name.isidentifier()
        and not (function.record or function.template_arguments)
        and not any(
            variable.type.base.record
            for variable in (function.result, *function.parameters, *function.locals)
        )
    ]
