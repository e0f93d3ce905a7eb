"""The int16 pass: retype the alias classes whose values fit in 16 bits.

Only the storage type changes. Each load is widened to the original type, so arithmetic is unchanged.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kernelsweep.transform.analysis.escape import IntegerAliasClass, is_tracked_type
from kernelsweep.transform.analysis.intervals import (
    ZERO,
    get_type_range,
    make_signed_range,
    make_unsigned_range,
)
from kernelsweep.transform.analysis.value_ranges import RangeAnalysis
from kernelsweep.transform.ast import Function, Node, Variable
from kernelsweep.transform.integers.type_names import INTEGER_TYPE_NAMES
from kernelsweep.transform.options import TypeDecision
from kernelsweep.transform.source_rewriter import SourceRewriter

_NARROW_RANGES = {"int16": make_signed_range(16), "uint16": make_unsigned_range(16)}
_DECLARATION_TOKEN = re.compile(
    r"(?:__attribute__|__align__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|(\w+)|[*(]"
)
_QUALIFIER = re.compile(
    r"const|constexpr|volatile|static|extern|register|(?:__)?(?:global|local|constant|private)|__\w+__|auto"
)
_INTEGER_SPECIFIER = re.compile(r"(?:signed|unsigned|int|long|size_t|ptrdiff_t|u?(?:int|long)\d*|u?int\d+_t)")
# In these parent nodes, C's integer promotion converts a short to an int.
_PROMOTING_KINDS = ("binary", "assign", "unary", "index", "convert", "cast")


class StorageNarrowing:
    """Chooses a storage type for each alias class with a buffer. `keep` names the variables to exclude."""

    def __init__(self, analysis: RangeAnalysis, keep: Sequence[str]) -> None:
        self._analysis, self._call_graph, self._keep = analysis, analysis.aliases.call_graph, keep
        self._unit = self._call_graph.unit
        self._type_names = INTEGER_TYPE_NAMES[self._unit.language]
        self._definition_counts = Counter(function.name for function in self._call_graph.nodes)
        nodes = [node for function_nodes in self._call_graph.nodes.values() for node in function_nodes]
        declared = [
            *self._unit.variables,
            *(node.variable for node in nodes if node.kind == "variable" and node.variable),
        ]
        self._typedefs = [variable for variable in declared if variable.kind == "typedef"]
        self._declarators: dict[int, list[Variable]] = defaultdict(list)
        for variable in declared:
            self._declarators[variable.start].append(variable)
        self._for_init_offsets = {node.children[0].start for node in nodes if node.kind == "for"}
        self._choices = {
            alias_class: self._choose_type(alias_class)
            for alias_class in analysis.aliases
            if _list_wide_buffers(alias_class)
        }
        self.narrowed_targets: set[object] = {
            alias_class for alias_class, (scalar, _) in self._choices.items() if scalar
        }
        self.has_unproved_targets = len(self.narrowed_targets) < len(self._choices)

    def _choose_type(self, alias_class: IntegerAliasClass) -> tuple[str, str]:
        """Return `(scalar, reason)`, where `scalar` is the 16-bit type, or empty if the type is unchanged."""
        if alias_class.escape_reason:
            return "", f"it {alias_class.escape_reason}"
        values = self._analysis.memory_ranges.get(alias_class, ZERO)
        type_range = get_type_range(alias_class.members[0].type.base)
        candidates = [name for name, narrow in _NARROW_RANGES.items() if values.is_within(narrow)]
        if not candidates:
            return (
                "",
                "nothing bounds its values"
                if values == type_range
                else f"it holds {values}, which needs more than 16 bits",
            )
        if blocker := next(self._find_blockers(alias_class), ""):
            return "", blocker
        return candidates[0 if type_range.low < 0 else -1], f"it holds {values}"

    def _find_blockers(self, alias_class: IntegerAliasClass) -> Iterator[str]:
        if alias_class.pin_reason:
            yield f"it {alias_class.pin_reason}"
        for variable in alias_class.variables:
            if variable.path in self._keep or variable.name in self._keep:
                yield f"`keep` names {variable.path}"
            if blocker := self._find_declaration_blocker(variable):
                yield f"{variable.path} {blocker}"
        for node in alias_class.writes:
            # After narrowing these compute in int, which matches the original only if that was int32.
            if node.type.scalar != "int32" and node.op in ("/=", "%=", "<<=", ">>="):
                yield f"it is the target of {node.op} at {self._unit.format_location(node.start)}"
            elif node.type.lanes > 1 and node.op != "=":
                yield f"its vectors are the target of {node.op} at {self._unit.format_location(node.start)}"

    def _find_declaration_blocker(self, variable: Variable) -> str:
        owner, element = variable.owner, variable.type.base
        if variable.kind == "result":
            return "returns a pointer to it"
        if not variable.type.target or (variable.type.kind == "array" and variable.space == "private"):
            return "shares a pointer with it, and is not an array in memory"
        if element.scalar not in self._type_names:
            return "holds 64-bit integers, which are narrowed only in OpenCL"
        if element.lanes > 1 and self._unit.language == "cuda":
            return "holds vectors, which are narrowed only in OpenCL"
        if element.lanes > 1 and variable.init and variable.type.kind == "array":
            return "is a table of vectors"
        if isinstance(owner, Function) and (
            self._definition_counts[owner.name] > 1 or self._call_graph.is_host_function(owner)
        ):
            return "is in a function that is overloaded, has several instantiations or is also host code"
        if variable.start in self._for_init_offsets and len(self._declarators[variable.start]) > 1:
            return "shares its declaration in a `for`"
        if not all(self._find_type_specifiers(declaration) for declaration in _list_redeclarations(variable)):
            return "gets its type from a template, `auto`, or a typedef of more than a number"
        return ""

    def _find_specifiers(self, variable: Variable) -> tuple[list[re.Match[str]], int]:
        """Return the specifiers of the declaration of `variable`, and the offset of its first declarator."""
        first = (self._declarators.get(variable.start) or [variable])[0]
        specifiers: list[re.Match[str]] = []
        for match in _DECLARATION_TOKEN.finditer(self._unit.code, variable.start, first.name_offset):
            if match[0] in ("*", "("):
                return specifiers, match.start()
            specifiers += [match] if match[1] else []
        return specifiers, first.name_offset

    def _find_type_specifiers(self, variable: Variable) -> list[re.Match[str]]:
        """Return the specifiers that name the element type; empty unless they name a plain integer type."""
        specifiers = [
            specifier
            for specifier in self._find_specifiers(variable)[0]
            if not _QUALIFIER.fullmatch(specifier[0])
        ]
        for specifier in specifiers:
            typedef_types = [typedef.type for typedef in self._typedefs if typedef.name == specifier[0]]
            is_plain = all(
                typedef_type.integer
                and not (typedef_type.const or typedef_type.volatile)
                and typedef_type.space == "private"
                for typedef_type in typedef_types
            )
            if not (is_plain if typedef_types else _INTEGER_SPECIFIER.fullmatch(specifier[0])):
                return []
        return specifiers

    def list_decisions(self) -> list[TypeDecision]:
        entries = [
            (variable, *choice)
            for alias_class, choice in self._choices.items()
            for variable in _list_wide_buffers(alias_class)
        ]
        return [
            TypeDecision(
                variable.path,
                self._unit.format_location(variable.name_offset),
                variable.type.base.scalar,
                scalar or variable.type.base.scalar,
                reason,
                bool(scalar),
            )
            for variable, scalar, reason in sorted(entries, key=lambda entry: entry[0].name_offset)
        ]

    def write_edits(self, edits: SourceRewriter) -> None:
        """Add the retyped declarations, and the casts of their loads and stores, to `edits`."""
        chosen = {alias_class: scalar for alias_class, (scalar, _) in self._choices.items() if scalar}
        narrowed = {
            declaration: scalar
            for alias_class, scalar in chosen.items()
            for variable in alias_class.variables
            for declaration in _list_redeclarations(variable)
        }
        for variable in {declaration.start: declaration for declaration in narrowed}.values():
            self._rewrite_declaration(edits, self._declarators.get(variable.start) or [variable], narrowed)
        # Keyed by source extent, because the instantiations of a template share their text.
        write_nodes = {
            (node.start, node.end): (node, scalar)
            for alias_class, scalar in chosen.items()
            for node in alias_class.writes
        }
        read_nodes = {
            (node.start, node.end): node
            for alias_class in chosen
            for node, user in alias_class.reads
            if _needs_cast(node, user)
        }
        for node in read_nodes.values():
            if node.type.lanes > 1:
                edits.wrap(node, f"convert_{self._format_type(node.type.scalar, node.type.lanes)}(", ")")
            else:
                cast = f"({self._type_names[node.type.scalar]})"
                edits.wrap(node, *((f"{cast}(", ")") if node.kind == "assign" else (cast, "")))
        for node, scalar in write_nodes.values():
            if node.type.lanes > 1:
                value, name = node.children[1], self._format_type(scalar, node.type.lanes)
                is_broadcast = value.kind == "convert" and value.children[0].type.lanes == 1
                edits.wrap(value, f"({name})(" if is_broadcast else f"convert_{name}(", ")")

    def _format_type(self, scalar: str, lanes: int) -> str:
        return f"{self._type_names[scalar]}{lanes if lanes > 1 else ''}"

    def _rewrite_declaration(
        self, edits: SourceRewriter, variables: list[Variable], narrowed: dict[Variable, str]
    ) -> None:
        """Retype one declaration, splitting it between adjacent declarators whose new types differ."""
        first, code = variables[0], self._unit.code
        specifiers, end = self._find_type_specifiers(first), self._find_specifiers(first)[1]

        def replace_type(target: SourceRewriter, variable: Variable) -> SourceRewriter:
            if scalar := narrowed.get(variable):
                target.replace(*specifiers[0].span(), self._format_type(scalar, variable.type.base.lanes))
                for specifier in specifiers[1:]:
                    target.replace(len(code[: specifier.start()].rstrip(" ")), specifier.end(), "")
            return target

        replace_type(edits, first)
        for previous, variable in pairwise(variables):
            if narrowed.get(previous) != narrowed.get(variable):
                comma = code.index(",", previous.end)
                specifier_text = replace_type(SourceRewriter(self._unit), variable).render(first.start, end)
                edits.replace(comma, comma + 1, f"; {specifier_text.strip()}{' ' * (code[comma + 1] != ' ')}")


def _list_wide_buffers(alias_class: IntegerAliasClass) -> list[Variable]:
    """Return the buffers and non-private arrays of `alias_class` with elements wider than 16 bits."""

    def is_memory(variable: Variable) -> bool:
        if variable.kind == "parameter":
            return (
                variable.type.kind == "pointer"
                and isinstance(variable.owner, Function)
                and variable.owner.kernel
            )
        return variable.type.kind == "array" and variable.space != "private"

    return [
        variable
        for variable in alias_class.variables
        if is_tracked_type(variable.type)
        and get_type_range(variable.type.base).bit_width > 16
        and is_memory(variable)
    ]


def _list_redeclarations(variable: Variable) -> list[Variable]:
    if variable.kind != "parameter" or not isinstance(owner := variable.owner, Function):
        return [variable]
    index = owner.parameters.index(variable)
    return [variable, *(prototype.parameters[index] for prototype in owner.prototypes)]


def _needs_cast(node: Node, user: Node) -> bool:
    is_broadcast = user.type.lanes > 1
    return (
        node.type.scalar != "int32"
        or node.type.lanes > 1
        or is_broadcast
        or user.kind not in _PROMOTING_KINDS
    )
