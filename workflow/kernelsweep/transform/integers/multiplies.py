"""The int24 pass: replace the multiplies whose factors fit in 24 bits with intrinsics."""

import re
from collections import defaultdict
from dataclasses import dataclass

from kernelsweep.transform.analysis.builtin_ranges import get_factor_range
from kernelsweep.transform.analysis.call_graph import CallGraph
from kernelsweep.transform.analysis.intervals import (
    Interval,
    get_type_range,
    make_signed_range,
    make_unsigned_range,
    multiply,
)
from kernelsweep.transform.analysis.syntax import is_read_only, strip_parentheses
from kernelsweep.transform.analysis.value_ranges import RangeAnalysis
from kernelsweep.transform.ast import Function, Node, TranslationUnit, Type
from kernelsweep.transform.integers.type_names import INTEGER_TYPE_NAMES
from kernelsweep.transform.options import TypeDecision
from kernelsweep.transform.source_rewriter import SourceRewriter

_RESULT_RANGES = {"int32": make_signed_range(32), "uint32": make_unsigned_range(32)}
_SHIFT_REASON = "a multiply by a power of two is a shift"
_CUDA_INTRINSICS = {"int32": "__mul24", "uint32": "__umul24"}


@dataclass(frozen=True)
class _MultiplySite:
    node: Node
    function: Function
    result_type: str
    """The result type of the intrinsic; empty if the multiply is unchanged."""
    reason: str


class MultiplyNarrowing:
    """Chooses an intrinsic for each integer multiply that is not a constant expression."""

    def __init__(self, analysis: RangeAnalysis) -> None:
        self._analysis, self._call_graph = analysis, analysis.aliases.call_graph
        self._unit = self._call_graph.unit
        # The instantiations of a template share their text, so they must agree.
        sites_by_extent: dict[tuple[int, int], list[_MultiplySite]] = defaultdict(list)
        for function, nodes in self._call_graph.nodes.items():
            for node in nodes:
                if node.op in ("*", "*=") and node.kind in ("binary", "assign"):
                    sites_by_extent[node.start, node.end].append(
                        _MultiplySite(node, function, *self._choose_result_type(node, function))
                    )
        self._sites = [
            _merge_instantiations(sites)
            for _, sites in sorted(sites_by_extent.items())
            if any(
                _has_integer_operands(site.node) and _is_runtime_value(site.node, self._call_graph)
                for site in sites
            )
        ]
        self.narrowed_targets: set[object] = {site.node for site in self._sites if site.result_type}
        self.has_unproved_targets = any(
            not site.result_type and site.reason != _SHIFT_REASON for site in self._sites
        )
        self._fused: set[Node] = set()

    def _choose_result_type(self, node: Node, function: Function) -> tuple[str, str]:
        if not _has_integer_operands(node):
            return "", "another instantiation multiplies floats here"
        if node not in self._analysis.factor_ranges:
            return "", "it is not reached with these inputs"
        factors = self._analysis.factor_ranges[node]
        if blocker := self._find_blocker(node, function, factors):
            return "", blocker
        descriptions = [
            f"{self._get_source_text(operand)} is {value}"
            for operand, value in zip(node.children, factors, strict=True)
        ]
        type_range, factor_hull = get_type_range(node.type), factors[0].join(factors[1])
        candidates = [
            result_type
            for result_type, result_range in _RESULT_RANGES.items()
            if factor_hull.is_within(get_factor_range(result_range))
        ]
        if node.type.lanes > 1:
            candidates = [result_type for result_type in candidates if result_type == node.type.scalar]
        if not candidates:
            return "", self._describe_wide_factors(node, factors, descriptions)
        if type_range.bit_width > 32:
            candidates = [
                result_type
                for result_type in candidates
                if multiply(*factors).is_within(_RESULT_RANGES[result_type])
            ]
        if not candidates:
            return "", f"the product is {multiply(*factors)}, which needs more than 32 bits"
        # Choose the result type that needs the fewest casts.
        types = [node.type.scalar, *(operand.unwrapped.type.scalar for operand in node.children)]
        reasons = [
            description
            for description, operand in zip(descriptions, node.children, strict=True)
            if operand.unwrapped.kind != "literal"
        ]
        return max(candidates, key=types.count), ", ".join(reasons)

    def _find_blocker(self, node: Node, function: Function, factors: tuple[Interval, Interval]) -> str:
        target = strip_parentheses(node.children[0])
        if self._call_graph.is_host_function(function):
            return f"{function.name} is also host code"
        if (
            node.type.scalar not in INTEGER_TYPE_NAMES[self._unit.language]
            or get_type_range(node.type).bit_width < 32
        ):
            return f"it is a multiply of {get_type_range(node.type).bit_width}-bit integers"
        if node.kind == "assign" and (
            target.kind != "name" or node.children[1].type.scalar != node.type.scalar
        ):
            return "write it as `x = x * y` to have it converted"
        if node.type.lanes > 1 and node.type.scalar not in _RESULT_RANGES:
            return "it is a multiply of 64-bit vectors"
        for operand, value in zip(node.children, factors, strict=True):
            if (
                value.low == value.high
                and abs(value.low).bit_count() <= 1
                and not _is_runtime_value(operand, self._call_graph)
            ):
                return _SHIFT_REASON
        return ""

    def _describe_wide_factors(
        self, node: Node, factors: tuple[Interval, Interval], descriptions: list[str]
    ) -> str:
        for operand, value, description in zip(node.children, factors, descriptions, strict=True):
            if (
                value in (get_type_range(operand.type), get_type_range(operand.unwrapped.type))
                and value.bit_width > 24
            ):
                return f"nothing bounds {self._get_source_text(operand)}"
            if not (value.is_within(make_signed_range(24)) or value.is_within(make_unsigned_range(24))):
                return f"{description}, which needs more than 24 bits"
        return f"{' and '.join(descriptions)}: no one form of mul24 takes both"

    def _get_source_text(self, node: Node) -> str:
        return " ".join(self._unit.get_source_text(node).split())

    def list_decisions(self) -> list[TypeDecision]:
        """Return one decision for each multiply. Call it after the edits, which select the `mad24` sites."""
        return [
            TypeDecision(
                f"{site.function.name}: {self._get_source_text(site.node)}",
                self._unit.format_location(site.node.start),
                site.node.type.scalar,
                self._get_intrinsic_name(site) if site.result_type else site.node.type.scalar,
                site.reason,
                narrowed=bool(site.result_type),
            )
            for site in self._sites
        ]

    def _get_intrinsic_name(self, site: _MultiplySite) -> str:
        return (
            _CUDA_INTRINSICS[site.result_type]
            if self._unit.language == "cuda"
            else "mad24"
            if site.node in self._fused
            else "mul24"
        )

    def write_edits(self, edits: SourceRewriter) -> None:
        """Add the intrinsic calls to `edits`. In OpenCL, a multiply and its parent sum become `mad24`."""
        parent_sums = {
            strip_parentheses(child): node
            for nodes in self._call_graph.nodes.values()
            for node in nodes
            if node.op in ("+", "+=")
            and node.kind in ("binary", "assign")
            and self._unit.language == "opencl"
            for child in node.children
        }
        rewrites: dict[Node, _MultiplySite] = {}
        for site in (site for site in self._sites if site.result_type):
            sum_node = parent_sums.get(site.node)
            if sum_node and sum_node not in rewrites and self._can_fuse(site, sum_node):
                self._fused.add(site.node)
                rewrites[sum_node] = site
            else:
                rewrites[site.node] = site
        # Innermost first: of two wraps around the same text, the later one is the outer.
        for node, site in sorted(rewrites.items(), key=lambda entry: entry[0].end - entry[0].start):
            if node is site.node:
                self._write_product(edits, site)
            else:
                self._write_sum(edits, site, node)

    def _can_fuse(self, site: _MultiplySite, sum_node: Node) -> bool:
        first, second = sum_node.children
        if site.node.kind == "assign" or {
            _get_scalar_and_lanes(operand.type) for operand in (sum_node, first, second)
        } != {(site.result_type, site.node.type.lanes)}:
            return False
        if strip_parentheses(first) is site.node:
            return True
        # The addend must move after the factors. If it cannot, compilers still fuse `c + mul24(a, b)`.
        expanded = self._unit.expanded
        in_macro = any(
            expanded.find_enclosing_expansion(offset)
            for offset in (first.start, first.end, site.node.start, site.node.end)
        )
        has_plain_separator = re.fullmatch(r"[ +=()]*", self._unit.text[first.end : site.node.start])
        is_movable = (
            first.kind == "name"
            if sum_node.kind == "assign"
            else not self.narrowed_targets.intersection(first.walk())
        )
        return bool(
            has_plain_separator
            and is_movable
            and not in_macro
            and "\n" not in self._unit.get_source_text(first)
        )

    def _write_product(self, edits: SourceRewriter, site: _MultiplySite) -> None:
        node, prefix = site.node, f"{self._get_intrinsic_name(site)}("
        self._write_factors(edits, site)
        if node.type.scalar != site.result_type:
            prefix = self._format_cast(node.type.scalar, node.type.lanes) + prefix
        if node.kind == "assign":
            prefix = f"{self._unit.get_source_text(node.children[0])} = {prefix}"
        edits.wrap(node, prefix, ")")

    def _write_sum(self, edits: SourceRewriter, site: _MultiplySite, sum_node: Node) -> None:
        first, second = sum_node.children
        self._write_factors(edits, site)
        product, addend = (first, second) if strip_parentheses(first) is site.node else (second, first)
        while product.kind == "paren":
            edits.replace(product.start, product.start + 1, "")
            edits.replace(product.end - 1, product.end, "")
            product = product.children[0]
        if addend is second:
            _replace_operator_with_comma(edits, self._unit, sum_node)
            self._cast_operand(edits, addend, site)
            edits.wrap(sum_node, "mad24(", ")")
            return
        text = self._unit.get_source_text(addend)
        assignment = f"{text} = " * (sum_node.kind == "assign")
        prefix, suffix = self._get_cast_affixes(addend, site)
        edits.replace(sum_node.start, second.start, "")
        edits.wrap(sum_node, f"{assignment}mad24(", f", {prefix}{text}{suffix})")

    def _write_factors(self, edits: SourceRewriter, site: _MultiplySite) -> None:
        _replace_operator_with_comma(edits, self._unit, site.node)
        for operand in site.node.children if self._unit.language == "opencl" else ():
            self._cast_operand(edits, operand, site)

    def _cast_operand(self, edits: SourceRewriter, operand: Node, site: _MultiplySite) -> None:
        edits.wrap(operand, *self._get_cast_affixes(operand, site))

    def _get_cast_affixes(self, operand: Node, site: _MultiplySite) -> tuple[str, str]:
        """Return the prefix and suffix that cast `operand`: OpenCL's overloads require exact types."""
        operand, lanes = operand.unconverted, site.node.type.lanes
        if _get_scalar_and_lanes(operand.type) == (site.result_type, lanes):
            return "", ""
        if lanes == 1 and site.result_type == "uint32" and self._unit.get_source_text(operand).isdigit():
            return "", "u"
        cast = self._format_cast(site.result_type, lanes)
        return (f"{cast}(", ")") if operand.kind in ("binary", "assign") or lanes > 1 else (cast, "")

    def _format_cast(self, scalar: str, lanes: int) -> str:
        return f"({INTEGER_TYPE_NAMES[self._unit.language][scalar]}{lanes if lanes > 1 else ''})"


def _get_scalar_and_lanes(value_type: Type) -> tuple[str, int]:
    return value_type.scalar, value_type.lanes


def _has_integer_operands(node: Node) -> bool:
    return all(operand.type.integer for operand in (node, *node.children))


def _is_runtime_value(node: Node, call_graph: CallGraph) -> bool:
    """Return False if `node` may be a constant expression, which must stay one and is folded anyway."""
    for descendant in node.walk():
        if descendant.kind == "call" and not (
            descendant.function and call_graph.is_host_function(descendant.function)
        ):
            return True
        if descendant.kind == "name" and descendant.value is None:
            is_constant_table = (
                descendant.variable
                and descendant.variable.type.kind in ("array", "record")
                and is_read_only(descendant.variable)
            )
            if not (is_constant_table and descendant.variable and descendant.variable.init):
                return True
    return False


def _merge_instantiations(sites: list[_MultiplySite]) -> _MultiplySite:
    first = sites[0]
    if len({(site.result_type, site.node.type.scalar) for site in sites}) == 1:
        return first
    rejected = next((site for site in sites if not site.result_type), None)
    return rejected or _MultiplySite(
        first.node, first.function, "", "the instantiations of this template differ in type"
    )


def _replace_operator_with_comma(edits: SourceRewriter, unit: TranslationUnit, node: Node) -> None:
    """Replace the operator of `node`, preserving adjacent comments and line breaks."""
    start, end = node.children[0].end, node.children[1].start
    if unit.text[start:end].strip(" ") == node.op and not unit.expanded.find_enclosing_expansion(start):
        edits.replace(start, end, ", ")
    else:
        operator_offset = unit.code.index(node.op, start)
        edits.replace(operator_offset, operator_offset + len(node.op), ",")
