"""The sites that the probe instruments, and the value ranges recorded at them."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from kernelsweep.core.dtypes import FloatType, is_narrow_float
from kernelsweep.transform.ast import Node
from kernelsweep.transform.builtins.families import (
    SENSITIVE_OPERANDS,
)
from kernelsweep.transform.floats.expression_graph import ExpressionLeaf, FloatDataflow, FloatExpression
from kernelsweep.transform.floats.slots import FloatAliasClass

# Per site: the bits of the largest finite magnitude, the inverted bits of the smallest non-zero magnitude,
# and whether any value had a fractional part. All three are monotonic: zero-initialised, updated by atomic
# max.
RECORD = struct.Struct("<fII")
_MIN_SUBNORMAL_BITS = 8


@dataclass(frozen=True)
class FloatFormat:
    """The range and precision of a narrow type."""

    name: str
    largest: float
    smallest: float
    """The smallest magnitude that is normal, or has `_MIN_SUBNORMAL_BITS` mantissa bits."""
    digits: int
    tolerance: float

    @classmethod
    def from_dtype(cls, dtype: FloatType) -> Self:
        smallest = dtype.smallest_normal / 2 ** max(dtype.mantissa_bits - _MIN_SUBNORMAL_BITS, 0)
        return cls(dtype.short_name, dtype.largest, smallest, dtype.mantissa_bits + 1, dtype.tolerance)

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.digits

    @property
    def min_change(self) -> float:
        """The smallest relative change of a value that survives rounding to within `tolerance`."""
        return self.roundoff / self.tolerance

    def describe_range_error(self, value: float) -> str:
        """Return why the scalar `value` cannot be rounded to this format; empty if it can."""
        magnitude = abs(value)
        if magnitude != magnitude or magnitude == float("inf") or magnitude == 0:
            return ""
        if magnitude > self.largest:
            return f"overflows {self.name}"
        if magnitude < self.smallest:
            return f"underflows {self.name}"
        if (
            2**11 < magnitude < 2**24
            and magnitude % 1 == 0
            and int(magnitude).bit_length() - (int(magnitude) & -int(magnitude)).bit_length() >= self.digits
        ):
            return f"is a whole number that {self.name} would change"
        return ""


class ObservedRange(NamedTuple):
    largest: float
    smallest: float
    is_integral: bool


class ProbeSite(NamedTuple):
    expression: FloatExpression
    node: Node
    sensitive: bool
    """Whether the minimum magnitude is recorded too, as for a divisor."""


class ObservedMagnitudes(NamedTuple):
    """The largest magnitudes that the probe recorded. An absent key was always zero or never executed."""

    nodes: Mapping[Node, float]
    alias_classes: Mapping[FloatAliasClass, float]


def get_holding_classes(dataflow: FloatDataflow, site: ProbeSite) -> list[FloatAliasClass]:
    """Return the classes that the value at `site` is read from or stored in."""
    expression, leaf = site.expression, site.expression.leaves.get(site.node)
    entities = (leaf and leaf.entity, site.node in expression.result_nodes and expression.sink)
    return [dataflow.alias_classes[entity] for entity in entities if entity]


def collect_magnitudes(
    dataflow: FloatDataflow, observed: Mapping[Node, tuple[ProbeSite, ObservedRange]]
) -> ObservedMagnitudes:
    by_class: dict[FloatAliasClass, float] = defaultdict(float)
    for site, observed_range in observed.values():
        for alias_class in get_holding_classes(dataflow, site):
            by_class[alias_class] = max(by_class[alias_class], observed_range.largest)
    return ObservedMagnitudes(
        {node: observed_range.largest for node, (_, observed_range) in observed.items()}, dict(by_class)
    )


def find_probe_sites(dataflow: FloatDataflow) -> list[tuple[ProbeSite, int]]:
    """Return each site with the index of its record. Instantiations of a template share records."""
    record_indices: dict[tuple[int, int], int] = {}
    sites = (
        site
        for expression in dataflow.expressions
        if is_executed(expression, dataflow)
        for site in _find_expression_sites(expression, dataflow)
    )
    return [
        (site, record_indices.setdefault((site.node.start, site.node.end), len(record_indices)))
        for site in sites
    ]


def is_executed(expression: FloatExpression, dataflow: FloatDataflow) -> bool:
    """Whether `expression` is evaluated at run time, rather than at compile time."""
    function, code = expression.function, dataflow.alias_classes.unit.code
    if function is None or not function.body.start <= expression.root.start:
        return False
    constants = all(leaf.value is not None for leaf in expression.leaves.values())
    return not constants and "constexpr" not in code[function.start : function.name_offset]


def _find_expression_sites(expression: FloatExpression, dataflow: FloatDataflow) -> Iterator[ProbeSite]:
    sensitive = set(expression.radicands)
    for node, operation in expression.operations.items():
        index = 1 if node.op in ("/", "/=") else SENSITIVE_OPERANDS.get(operation.family)
        if index is not None:
            sensitive.add(operation.operands[index])
    result_nodes = expression.result_nodes if expression.sink else set()
    for node in (*expression.leaves, *expression.operations):
        leaf = expression.leaves.get(node)
        if leaf is None:
            is_profiled = expression.is_arithmetic(node) and node.type.floating
        else:
            is_profiled = leaf.value is None and (
                node in result_nodes or not _is_recorded_at_store(leaf, dataflow)
            )
        if (
            (is_profiled or node in sensitive)
            and node is not expression.target
            and _is_profilable(node, dataflow)
        ):
            yield ProbeSite(expression, node, node in sensitive)


def _is_recorded_at_store(leaf: ExpressionLeaf, dataflow: FloatDataflow) -> bool:
    """Whether `leaf` reads an unconstrained register, whose value was recorded when it was stored."""
    alias_class = dataflow.alias_classes[leaf.entity] if leaf.entity else None
    return alias_class is not None and not (
        alias_class.in_memory
        or alias_class.round_at_use_reason
        or alias_class.wide_reason
        or alias_class.pin_reason
    )


def _is_profilable(node: Node, dataflow: FloatDataflow) -> bool:
    """CUDA's 16-bit pairs are never converted, and a volatile `__half` cannot be passed to a function."""
    is_narrow = dataflow.alias_classes.unit.language == "cuda" and is_narrow_float(node.type.scalar)
    return node.type.kind == "number" and not (is_narrow and (node.type.lanes > 1 or node.type.volatile))


def decode_observed_ranges(
    sites: Sequence[tuple[ProbeSite, int]], record: bytes
) -> dict[Node, tuple[ProbeSite, ObservedRange]]:
    """Decode `record` into the range of each of `sites` that was executed and not always zero."""
    observed, records = {}, list(RECORD.iter_unpack(record))
    for site, index in sites if records else ():
        largest, inverted, has_fraction = records[index]
        (smallest,) = struct.unpack("<f", struct.pack("<I", ~inverted & 0xFFFFFFFF))
        if largest:
            observed[site.node] = (
                site,
                ObservedRange(largest, smallest if inverted else largest, not has_fraction),
            )
    return observed
