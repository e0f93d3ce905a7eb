"""The constraints that keep a value in fp32 where a 16-bit type would give a wrong result."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.transform.ast import Function, Node
from kernelsweep.transform.builtins.families import (
    DISCONTINUOUS,
    FUSED,
)
from kernelsweep.transform.builtins.record import Trait
from kernelsweep.transform.floats import comparisons, updates
from kernelsweep.transform.floats.accumulators import (
    find_accumulators,
    find_feeding_products,
    find_intermediate_sums,
)
from kernelsweep.transform.floats.cancellation import compute_amplifications
from kernelsweep.transform.floats.estimates import ValueEstimate, ValueEstimator, get_operator
from kernelsweep.transform.floats.expression_graph import (
    FloatDataflow,
    FloatExpression,
    evaluate_constant,
    is_small_integer,
)
from kernelsweep.transform.floats.program_analysis import get_bound_variables
from kernelsweep.transform.floats.range_profile import (
    FloatFormat,
    ObservedMagnitudes,
    ObservedRange,
    ProbeSite,
    collect_magnitudes,
    decode_observed_ranges,
    find_probe_sites,
    get_holding_classes,
)
from kernelsweep.transform.floats.record import decode_statistics, get_record_layout
from kernelsweep.transform.floats.resolution import find_resolution_dependencies
from kernelsweep.transform.floats.slots import FloatAliasClass
from kernelsweep.transform.options import ConversionRequest, OutputStatistics
from kernelsweep.transform.signatures import select_kernels

ACCUMULATOR = "is an accumulator"
# From this launch count on, `out[i] += x` is an accumulation even with no enclosing loop.
_MIN_ACCUMULATING_LAUNCHES = 8
# The usable fraction of the range: intermediate rounding can make a value exceed its fp32 counterpart.
_HEADROOM = 0.97
# An upper bound: about a third of the comparisons with a gap below the rounding error change their outcome.
_FLIP_PROBABILITY = 0.65


@dataclass
class WideValues:
    """The alias classes and expressions that must stay in fp32, each with its reason."""

    alias_classes: dict[FloatAliasClass, str] = field(default_factory=dict)
    expressions: dict[FloatExpression, tuple[Node, str]] = field(default_factory=dict)
    """The responsible node and the reason. An empty reason is not listed in the plan."""
    evidence: dict[FloatAliasClass, str] = field(default_factory=dict)
    """The observed range of each class that is narrowed, as text for the plan."""
    causes: dict[FloatAliasClass, str] = field(default_factory=dict)
    """For a class that stays wide because another value does, that value's reason."""


class ConstraintAnalysis:
    def __init__(self, dataflow: FloatDataflow, request: ConversionRequest) -> None:
        self.dataflow, self.alias_classes, self.request = dataflow, dataflow.alias_classes, request
        self.format = FloatFormat.from_dtype(FLOAT_TYPES[request.precision.storage or ""])
        self.kept = WideValues()
        self.stores: dict[FloatAliasClass, list[FloatExpression]] = defaultdict(list)
        self.reads: dict[FloatAliasClass, list[FloatExpression]] = defaultdict(list)
        for expression in dataflow.expressions:
            if expression.sink:
                self.stores[self.alias_classes[expression.sink]].append(expression)
            for alias_class in self._get_read_classes(expression):
                self.reads[alias_class].append(expression)
        self._traced: set[FloatAliasClass] = set()

    def find_wide_values(self) -> WideValues:
        """Apply every constraint. The first constraint that keeps a value supplies its reason."""
        self._keep_accumulators()
        self._keep_out_of_range_values()
        self._keep_directed_rounding()
        self._keep_index_operands()
        self._keep_coordinates()
        if self.request.observed is None:
            estimates = self._estimate_values(None)
            self._keep_small_updates(estimates, ())
            self._keep_resolution_dependencies(estimates)
        else:
            self._apply_record(self.request.observed)
        return self.kept

    def _estimate_values(self, magnitudes: ObservedMagnitudes | None) -> Mapping[Node, ValueEstimate]:
        return ValueEstimator(self.dataflow, self.request.calls, self.format, magnitudes).estimate_values()

    def _apply_record(self, record: bytes) -> None:
        sites = find_probe_sites(self.dataflow)
        layout = get_record_layout(self.dataflow, sites)
        observed = decode_observed_ranges(sites, record[: layout.histogram_offset])
        magnitudes, outputs = (
            collect_magnitudes(self.dataflow, observed),
            decode_statistics(record[layout.size :]),
        )
        amplification_factors = dict(
            compute_amplifications(
                self.dataflow,
                {node: observed_range for node, (_, observed_range) in observed.items()},
                magnitudes.alias_classes,
            )
        )
        self._keep_observed_ranges(observed, magnitudes.alias_classes, amplification_factors)
        estimates = self._estimate_values(magnitudes)
        self._keep_small_updates(estimates, outputs)
        self._keep_resolution_dependencies(estimates)
        if histograms := record[layout.histogram_offset : layout.size]:
            self._keep_close_comparisons(histograms, estimates, amplification_factors, outputs)

    def _get_read_classes(self, expression: FloatExpression) -> list[FloatAliasClass]:
        return [self.alias_classes[entity] for entity in expression.entities]

    def _keep_classes(self, alias_classes: Iterable[FloatAliasClass], reason: str, cause: str = "") -> None:
        for alias_class in alias_classes:
            if alias_class not in self.kept.alias_classes:
                self.kept.alias_classes[alias_class], self.kept.causes[alias_class] = reason, cause

    def _keep_expression(self, expression: FloatExpression, node: Node, reason: str = "") -> None:
        if not self.kept.expressions.get(expression, (node, ""))[1]:
            self.kept.expressions[expression] = node, reason

    def _propagate_backward(self, expression: FloatExpression, subtree: Node, reason: str) -> None:
        """Keep every class that `subtree` of `expression` transitively depends on."""
        self._keep_expression(expression, subtree)
        leaves = (expression.leaves[node] for node in subtree.walk() if node in expression.leaves)
        pending = [self.alias_classes[leaf.entity] for leaf in leaves if leaf.entity]
        reason = f"{reason} at {self.alias_classes.unit.format_location(subtree.start)}"
        while pending:
            if (alias_class := pending.pop()) not in self._traced:
                self._traced.add(alias_class)
                self._keep_classes([alias_class], reason)
                pending += [
                    operand_class
                    for store in self.stores[alias_class]
                    for operand_class in self._get_read_classes(store)
                ]

    def _propagate_forward(
        self,
        initial_expressions: Iterable[FloatExpression],
        should_propagate: Callable[[FloatExpression, set[FloatAliasClass]], bool],
        reason: str,
        cause: str = "",
    ) -> None:
        """Keep the sinks of `initial_expressions`, and of their transitive users while `should_propagate`."""
        pending, reached = list(initial_expressions), set[FloatAliasClass]()
        while pending:
            expression = pending.pop()
            if (
                expression.sink
                and (alias_class := self.alias_classes[expression.sink]) not in reached
                and should_propagate(expression, reached)
            ):
                reached.add(alias_class)
                pending += self.reads[alias_class]
        self._keep_classes(reached, reason, cause)

    def _keep_accumulators(self) -> None:
        launches: Counter[Function] = Counter()
        for call in self.request.calls:
            launches[select_kernels(self.alias_classes.unit, [call.entry])[call.entry]] += call.repeats
        sums = find_accumulators(
            self.dataflow,
            [kernel for kernel, count in launches.items() if count >= _MIN_ACCUMULATING_LAUNCHES],
        )
        exempt_names = self.request.precision.get_option("narrow")
        sums = {
            alias_class
            for alias_class in sums
            if not any(variable.path in exempt_names for variable in alias_class.variables)
        }
        self._keep_classes(sums, ACCUMULATOR)
        self._keep_classes(
            find_feeding_products(self.dataflow, sums), "is a product that feeds an accumulator", ACCUMULATOR
        )
        self._keep_classes(
            find_intermediate_sums(self.dataflow, sums),
            "carries the value of an accumulator or an atomic",
            ACCUMULATOR,
        )

    def _keep_out_of_range_values(self) -> None:
        """Keep literals and arguments outside the format's range, and the variables that receive them."""
        tainted: dict[str, list[FloatExpression]] = defaultdict(list)
        for expression in self.dataflow.expressions:
            for node, leaf in expression.leaves.items():
                if leaf.value is not None and (range_error := self.format.describe_range_error(leaf.value)):
                    self._keep_expression(expression, node, "" if leaf.entity else range_error)
                    reason = f"is {leaf.value:g}, which {range_error}" if leaf.entity else range_error
                    self._keep_classes([self.alias_classes[leaf.entity]] if leaf.entity else [], reason)
                    tainted[reason].append(expression)
        for call in self.request.calls:
            for name, variable in get_bound_variables(self.alias_classes.unit, call).items():
                if (bounds := call.bindings[name].bounds) and variable.type.base.floating:
                    alias_class, extreme = self.alias_classes[variable], max(bounds, key=abs)
                    is_scalar = bounds[0] == bounds[1]
                    if (range_error := self.format.describe_range_error(extreme)) and (
                        is_scalar or "whole" not in range_error
                    ):
                        reason = f"{'is' if is_scalar else 'reaches'} {extreme:g}, which {range_error}"
                        self._keep_classes([alias_class], reason)
                        tainted[reason] += self.reads[alias_class] if is_scalar else []
        direct_uses, is_unprofiled = (
            set[FloatExpression]().union(*tainted.values()),
            self.request.observed is None,
        )

        def reaches_register(expression: FloatExpression, _: set[FloatAliasClass]) -> bool:
            assert expression.sink
            return not self.alias_classes[expression.sink].in_memory and (
                expression.is_copy or is_unprofiled or expression in direct_uses
            )

        def reaches_memory(expression: FloatExpression, reached: set[FloatAliasClass]) -> bool:
            # An epsilon that guards a division does not determine the magnitude of the quotient.
            return expression.is_copy or (
                reaches_register(expression, reached) and not _divides_by_variable(expression)
            )

        reason = f"can hold a number that is out of {self.format.name}'s range"
        # A named constant is a better cause than the literal that initialises it.
        for cause in sorted(tainted, key=lambda cause: cause not in self.kept.alias_classes.values()):
            for should_propagate in (reaches_register, reaches_memory):
                self._propagate_forward(tainted[cause], should_propagate, reason, cause)

    def _keep_index_operands(self) -> None:
        for expression in self.dataflow.expressions:
            if expression.use in ("index", "bits"):
                self._propagate_backward(
                    expression, expression.root, "decides an index, a coordinate or a bit pattern"
                )
            for node, operation in expression.operations.items():
                if operation.family in DISCONTINUOUS:
                    self._propagate_backward(expression, node, f"decides which way {node.op} goes")

    def _keep_coordinates(self) -> None:
        from_integers, from_bit_casts = [], []
        for expression in self.dataflow.expressions:
            for node, leaf in expression.leaves.items():
                if leaf.kind == "integer" and leaf.value is None and not is_small_integer(node):
                    self._keep_expression(expression, node)
                    from_integers.append(expression)
                elif leaf.kind == "fixed" and Trait.BIT_CAST in node.builtin.traits:
                    from_bit_casts.append(expression)

        def should_propagate(expression: FloatExpression, coordinates: set[FloatAliasClass]) -> bool:
            assert expression.sink
            if expression.is_copy:
                return True
            operators = {
                node.op.rstrip("=") for node in expression.operations if expression.is_arithmetic(node)
            }
            if self.alias_classes[expression.sink].in_memory:
                return operators <= {"+", "-"} and all(
                    alias_class in coordinates for alias_class in self._get_read_classes(expression)
                )
            uniform = (
                alias_class in coordinates or alias_class.round_at_use_reason
                for alias_class in self._get_read_classes(expression)
            )
            return operators <= {"+", "-", "*", "/", *FUSED} and all(uniform)

        self._propagate_forward(from_integers, should_propagate, "holds an index or a coordinate")
        self._propagate_forward(
            from_bit_casts, lambda expression, _: expression.is_copy, "holds a bit pattern"
        )

    def _keep_directed_rounding(self) -> None:
        """Keep the operands and results of `nextafter`, and of operations that round up or down."""
        for expression in self.dataflow.expressions:
            for node, leaf in expression.leaves.items():
                if leaf.kind == "fixed" and Trait.DIRECTED_ROUNDING in node.builtin.traits:
                    reason = f"depends on the last bit of {node.op}"
                    operands = {child.unconverted for child in node.children}
                    for operand in (
                        candidate for candidate in self.dataflow.expressions if candidate.root in operands
                    ):
                        self._propagate_backward(operand, operand.root, reason)
                    located_reason = f"{reason} at {self.alias_classes.unit.format_location(node.start)}"
                    self._propagate_forward(
                        [expression], lambda candidate, _: candidate.is_copy, located_reason
                    )

    def _keep_small_updates(
        self, estimates: Mapping[Node, ValueEstimate], outputs: Sequence[OutputStatistics]
    ) -> None:
        small_updates = [
            *updates.find_measured_updates(self.dataflow, self.request.calls, outputs, self.format),
            *updates.find_estimated_updates(self.dataflow, estimates, self.format),
        ]
        verb = "is estimated to change" if self.request.observed is None else "changes"
        for update in small_updates:
            reason = (
                f"{verb} by {update.relative_change:.2g} of its magnitude, too little for {self.format.name}"
            )
            self._keep_classes([update.output], reason)
        small_updates.sort(key=lambda update: update.relative_change / update.limit, reverse=True)
        for update in {(update.output, update.source): update for update in small_updates}.values():
            state = updates.find_state_classes(self.dataflow, update, self.stores, estimates)
            self._keep_classes(
                state, "carries state that changes little", self.kept.alias_classes[update.output]
            )

    def _keep_resolution_dependencies(self, estimates: Mapping[Node, ValueEstimate]) -> None:
        dependencies = list(find_resolution_dependencies(self.dataflow, estimates, self.format))
        stores = {dependency.expression for dependency in dependencies if dependency.includes_sink}

        def should_propagate(expression: FloatExpression, _: set[FloatAliasClass]) -> bool:
            assert expression.sink
            return expression in stores or (
                expression.is_copy and not self.alias_classes[expression.sink].in_memory
            )

        for expression, node, reason, includes_sink in dependencies:
            located_reason = f"{reason} at {self.alias_classes.unit.format_location(node.start)}"
            self._keep_expression(expression, node, located_reason)
            self._propagate_backward(expression, node, reason)
            self._propagate_forward([expression] if includes_sink else [], should_propagate, located_reason)

    def _keep_close_comparisons(
        self,
        histograms: bytes,
        estimates: Mapping[Node, ValueEstimate],
        amplification_factors: Mapping[FloatExpression, float],
        outputs: Sequence[OutputStatistics],
    ) -> None:
        """Keep comparisons whose expected number of flipped outcomes exceeds the tolerated output count."""
        work_items = max((math.prod(call.launch.global_size) for call in self.request.calls), default=1)
        output_count = min(
            (output.value_count for output in outputs if not output.is_floating), default=work_items
        )
        for expression, index in comparisons.find_discrete_comparisons(self.dataflow).items():
            if comparisons.compares_with_zero(expression):
                # Rounding preserves a sign, unless the value is a difference.
                resolution = max(
                    estimates[operand].resolution
                    for operand in expression.operations[expression.root].operands
                )
                max_gap = resolution / 2 / comparisons.ZERO_SCALE
            else:
                max_gap = self.format.roundoff * max(amplification_factors[expression], 1)
            close_count = comparisons.count_close_comparisons(histograms, index, max_gap)
            if _FLIP_PROBABILITY * close_count > self.format.tolerance * output_count:
                reason = f"decides an integer by differences too small for {self.format.name}"
                self._propagate_backward(expression, expression.root, reason)

    def _keep_observed_ranges(
        self,
        observed: Mapping[Node, tuple[ProbeSite, ObservedRange]],
        peaks: Mapping[FloatAliasClass, float],
        amplification_factors: Mapping[FloatExpression, float],
    ) -> None:
        for node, (site, observed_range) in observed.items():
            expression, leaf = site.expression, site.expression.leaves.get(node)
            # `_keep_out_of_range_values` has already checked the exact value of an argument or a constant.
            is_scalar = (
                leaf
                and leaf.entity
                and self.alias_classes[leaf.entity].round_at_use_reason
                and observed_range.largest <= 2**11
            )
            range_error = self._describe_range_error(
                observed_range._replace(is_integral=False) if is_scalar else observed_range
            )
            holding_classes = get_holding_classes(self.dataflow, site)
            if range_error:
                self._keep_classes(holding_classes, range_error)
                self._keep_expression(expression, node, "" if holding_classes or leaf else range_error)
            if (
                site.sensitive
                and node not in site.expression.radicands
                and observed_range.smallest < self.format.smallest
            ):
                self._propagate_backward(
                    expression,
                    node,
                    f"feeds a divisor or logarithm that falls to {observed_range.smallest:.3g}",
                )
        # A result that loses more than half of its significant bits exceeds the default tolerance.
        limit = 2 ** (self.format.digits // 2 + 1)
        for expression, amplification in amplification_factors.items():
            if expression.sink and amplification > limit:
                self._propagate_backward(
                    expression, expression.root, f"has its rounding error multiplied by {amplification:.0f}"
                )
        self.kept.evidence = {
            alias_class: f"reaches {peak:.3g}, which {self.format.name} holds"
            for alias_class, peak in peaks.items()
        }

    def _describe_range_error(self, observed_range: ObservedRange) -> str:
        if observed_range.largest > self.format.largest * _HEADROOM:
            return f"reaches {observed_range.largest:.3g}, which overflows {self.format.name}"
        if observed_range.largest < self.format.smallest:
            return f"stays within {observed_range.largest:.3g} of zero, which underflows {self.format.name}"
        if observed_range.is_integral and 2**self.format.digits < observed_range.largest < 2**24:
            largest = observed_range.largest
            return f"holds whole numbers up to {largest:.0f}, which {self.format.name} would change"
        return ""


def _divides_by_variable(expression: FloatExpression) -> bool:
    return any(
        get_operator(expression, node) in ("/", "rsqrt", "recip")
        and operation.operands[-1].value is None
        and evaluate_constant(operation.operands[-1]) is None
        for node, operation in expression.operations.items()
    )
