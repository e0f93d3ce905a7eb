"""The call graph, whose edges are `Function.callees`, and the properties that limit a proof over it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernelsweep.transform.analysis.graphs import find_reachable
from kernelsweep.transform.analysis.syntax import contains_jump, iterate_switch_items
from kernelsweep.transform.ast import Function, Node, TranslationUnit, Variable

_IDENTIFIER = re.compile(r'"(?:\\.|[^"\\\n])*"|(?:\.|->)\s*\w+|\b([A-Za-z_]\w*)')
_CLOSING_PARENTHESIS = re.compile(r"\s*\)")


def find_reachable_functions(functions: Iterable[Function]) -> list[Function]:
    """Return `functions` and their transitive callees, in breadth-first order."""
    return find_reachable(functions, lambda function: function.callees)


def list_functions(unit: TranslationUnit) -> list[Function]:
    """Return every function of `unit`, including the template instantiations, with the kernels first."""
    return find_reachable_functions([*unit.kernels.values(), *unit.functions])


def walk_reachable_nodes(functions: Iterable[Function]) -> Iterator[Node]:
    """Yield the nodes in the bodies of `functions` and of their transitive callees."""
    return (node for function in find_reachable_functions(functions) for node in function.body.walk())


def is_recursive(function: Function) -> bool:
    return function in find_reachable_functions(function.callees)


def find_address_taken_functions(functions: Iterable[Function]) -> list[Function]:
    """Return the functions that the bodies of `functions` name without calling them."""
    references = (node for function in functions for node in function.references)
    return [node.function for node in references if node.kind == "name" and node.function]


def is_header_function(unit: TranslationUnit, function: Function) -> bool:
    """Return whether `function` is defined in one of kernelsweep's own headers."""
    return unit.format_location(function.name_offset).startswith("kernelsweep/")


def find_declaration_start(code: str, function: Function) -> int:
    """Return the offset of the leading qualifiers of `function`, which clang's extent excludes."""
    previous_end = max(code.rfind(delimiter, 0, function.start) for delimiter in ";{}") + 1
    return function.name_offset - len(code[previous_end : function.name_offset].lstrip())


class CallGraph:
    """The user's functions in `unit`, with their nodes in source order."""

    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        # The shipped headers are excluded: the compiler may select another branch than the parser did.
        self.nodes = {
            function: list(function.body.walk())
            for function in list_functions(unit)
            if not is_header_function(unit, function)
        }
        self._initialisers = [
            node for variable in unit.variables if variable.init for node in variable.init.walk()
        ]
        self._unparsed_offsets = self._find_unparsed_identifiers()
        self.unstructured_functions = {
            function for function, nodes in self.nodes.items() if self._has_unstructured_flow(nodes)
        }
        """Functions whose control flow does not follow the nesting of their statements."""
        address_taken = {
            *find_address_taken_functions(self.nodes),
            *(node.function for node in self._initialisers),
        }
        self.open_functions = [
            function
            for function in self.nodes
            if not function.kernel
            and (function.record or function in address_taken or function.name in self._unparsed_offsets)
        ]
        """Functions that may have call sites outside the AST: methods and address-taken functions."""

    def has_unparsed_use(self, variable: Variable) -> bool:
        """Return whether `variable` is named outside the AST, as in a type or an unused template."""
        owner, offsets = variable.owner, self._unparsed_offsets.get(variable.name, ())
        return any(not isinstance(owner, Function) or owner.start <= offset < owner.end for offset in offsets)

    def is_named_by_host(self, variable: Variable) -> bool:
        """Return whether the name of `variable` occurs in the host code."""
        pattern = re.compile(rf"\b{re.escape(variable.name)}\b")
        return len(pattern.findall(self.unit.expanded.code)) > len(pattern.findall(self.unit.code))

    def is_host_function(self, function: Function) -> bool:
        """Return whether `function` is declared `__host__` or `constexpr`."""
        code = self.unit.code
        qualifiers = code[find_declaration_start(code, function) : function.name_offset]
        return bool(re.search(r"\b(?:__host__|constexpr)\b", qualifiers))

    def _find_unparsed_identifiers(self) -> dict[str, list[int]]:
        """Map each identifier to the offsets of its occurrences that no AST node covers."""
        unit, code = self.unit, self.unit.code
        functions = [
            declaration
            for function in (*unit.functions, *self.nodes)
            for declaration in (function, *function.prototypes)
        ]
        parsed_offsets = {declaration.name_offset for declaration in functions} | {
            declaration.name_offset for declaration in unit.variables
        }
        parsed_offsets |= {
            parameter.name_offset for function in functions for parameter in function.parameters
        }
        parsed_offsets |= {field.name_offset for record in unit.records for field in record.fields}
        for nodes in (*self.nodes.values(), self._initialisers):
            parsed_offsets |= {
                code.find(node.op, node.start) for node in nodes if node.kind in ("name", "variable", "call")
            }
        unparsed_offsets = defaultdict(list)
        for match in _IDENTIFIER.finditer(code):
            if match[1] and match.start() not in parsed_offsets:
                unparsed_offsets[match[1]].append(match.start())
        return unparsed_offsets

    def _has_unstructured_flow(self, nodes: list[Node]) -> bool:
        labels = {node for node in nodes if node.kind in ("case", "default")}
        for node in nodes:
            if node.kind == "switch":
                labels -= set(iterate_switch_items(node))
            # C++ allows a statement or a declaration before the condition.
            has_init_statement = node.kind in ("if", "switch", "while") and not _CLOSING_PARENTHESIS.match(
                self.unit.code, node.children[0].end
            )
            has_nested_jump = node.kind == "other" and contains_jump(node)
            if node.kind == "goto" or has_init_statement or has_nested_jump:
                return True
        return bool(labels)
