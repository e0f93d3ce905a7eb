"""Assign a storage and a compute type to every alias class and expression, each with a reason."""

from collections import defaultdict
from dataclasses import dataclass, replace

from kernelsweep.core.dtypes import FLOAT_TYPES, get_short_name
from kernelsweep.core.errors import suggest_name
from kernelsweep.transform.analysis.alias import TypedEntity
from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.ast import Function, Node, TranslationUnit, Variable
from kernelsweep.transform.codegen.dialects import NARROW_FORMS
from kernelsweep.transform.floats.expression_graph import FloatDataflow, FloatExpression
from kernelsweep.transform.floats.host_interface import HostInterface
from kernelsweep.transform.floats.precision_constraints import ACCUMULATOR, ConstraintAnalysis, WideValues
from kernelsweep.transform.floats.program_analysis import get_bound_variables
from kernelsweep.transform.floats.sharing import find_aliases
from kernelsweep.transform.floats.slots import FloatAliasClass, is_packed_pair
from kernelsweep.transform.options import ConversionRequest, KeepError, TypeDecision

SHARED_BUFFER = "may be the same buffer as"
# CUDA's limits on statically declared memory, in bytes. OpenCL devices have similar limits.
_STATIC_BYTES = {"local": 48 * 1024, "constant": 64 * 1024}


@dataclass(frozen=True)
class TypeChoice:
    storage_type: str
    compute_type: str
    """The narrowest type in which an expression that reads the class may be computed."""
    reason: str
    cause: str = ""


class TypeAssignment:
    """The types that `request.precision` gives to `dataflow`, after constraints, `keep` and pins."""

    def __init__(
        self, dataflow: FloatDataflow, request: ConversionRequest, interface: HostInterface | None = None
    ) -> None:
        self.dataflow, self.precision = dataflow, request.precision
        self.interface = interface or HostInterface()
        assert self.precision.storage and self.precision.arithmetic
        self.storage, self.arithmetic = self.precision.storage, self.precision.arithmetic
        self.wide_type = "float32" if self.storage in NARROW_FORMS else self.storage
        self.kept = (
            ConstraintAnalysis(dataflow, request).find_wide_values()
            if self.precision.planned
            else WideValues()
        )
        keep, pins = self.precision.get_option("keep"), self.precision.get_option("pins")
        if keep or pins:
            self._apply_pins(keep, pins)
        self._oversized_arrays = _find_oversized_arrays(dataflow) if self.storage == "float64" else set()
        self.choices = {
            alias_class: self._choose_types(alias_class) for alias_class in dataflow.alias_classes
        }
        if request.all_branches or not request.calls:
            self._unify_shared_buffers(request)
        for alias_class in self.interface.fixed_classes:
            self.choices[alias_class] = self._restore_storage_type(alias_class)

    def _restore_storage_type(self, alias_class: FloatAliasClass) -> TypeChoice:
        """Return the choice for a class of the host interface: the original storage, rounded at each use."""
        choice, original_type = self.choices[alias_class], alias_class.original_type
        if alias_class.pin_reason:
            return choice
        owners = [self.dataflow.alias_classes.functions.get(member) for member in alias_class.members]
        reasons = [self.interface.frozen_functions.get(owner) if owner else None for owner in owners]
        if reasons[0] and all(reasons):
            return TypeChoice(original_type, original_type, reasons[0])
        if choice.storage_type != self.storage or choice.storage_type == original_type:
            return replace(choice, storage_type=original_type)
        reason = f"is stored as {get_short_name(original_type)} for the host"
        if choice.compute_type != original_type:
            reason += ", and converted where it is used"
        return TypeChoice(original_type, choice.compute_type, reason)

    @property
    def expressions(self) -> list[FloatExpression]:
        """The expressions to rewrite: those outside the interface's frozen functions."""
        frozen = self.interface.frozen_functions
        return [expression for expression in self.dataflow.expressions if expression.function not in frozen]

    def has_fixed_type(self, entity: TypedEntity) -> bool:
        """Return whether the declaration of `entity` must stay as it is written."""
        alias_class = self.dataflow.alias_classes[entity]
        return bool(alias_class.pin_reason) or alias_class in self.interface.fixed_classes

    def _unify_shared_buffers(self, request: ConversionRequest) -> None:
        """Give each buffer that may alias one whose type is not `storage` that buffer's type.

        The buffers of launched kernels are exempt, since their bindings say what they alias. With
        `keep_interface` no layout depends on this, so only a buffer's name propagates a constraint.
        """
        alias_classes = self.dataflow.alias_classes
        bound = {
            alias_classes[variable]
            for call in request.calls
            for variable in get_bound_variables(alias_classes.unit, call).values()
            if variable.type.base.floating
        }
        roots = [
            alias_class
            for alias_class, choice in self.choices.items()
            if alias_class.in_memory and choice.storage_type != self.storage
        ]
        # A type that cannot change takes precedence over fp32.
        roots.sort(
            key=lambda alias_class: self.choices[alias_class].storage_type != alias_class.original_type
        )
        for alias_class, root in find_aliases(
            self.dataflow, roots, self.precision.get_option("keep_interface")
        ):
            choice = self.choices[root]
            if alias_class not in bound and self.choices[alias_class].storage_type != choice.storage_type:
                reason = f"{SHARED_BUFFER} {root.variables[0].path}"
                self.choices[alias_class] = replace(
                    choice, reason=reason, cause=choice.cause or choice.reason
                )

    def _apply_pins(self, keep: tuple[str, ...], pins: tuple[str, ...]) -> None:
        unit, classes_by_name = self.dataflow.alias_classes.unit, defaultdict(list)
        for alias_class in self.dataflow.alias_classes:
            for variable in alias_class.variables:
                for name in (variable.path, variable.name):
                    classes_by_name[name].append(alias_class)
        reasons = dict.fromkeys(keep, "is pinned by `keep`")
        reasons |= {name: "was kept in another run" for name in pins if name not in keep}
        # A name that is not a variable must be an expression label, as the plan lists it.
        expression_labels, matched_names = reasons.keys() - classes_by_name.keys(), set(classes_by_name)
        for expression in self.dataflow.expressions if expression_labels else ():
            for node in (*expression.leaves, *expression.operations):
                if (name := _format_label(unit, node)) in expression_labels:
                    self.kept.expressions.setdefault(expression, (node, reasons[name]))
                    matched_names.add(name)
        for name, reason in reasons.items():
            if name in keep and name not in matched_names:
                suggestion = suggest_name(name, classes_by_name)
                raise KeepError(f"keep: '{name}' is not a floating value of this source; {suggestion}")
            for alias_class in classes_by_name.get(name, ()):
                self.kept.alias_classes.setdefault(alias_class, reason)

    def _choose_types(self, alias_class: FloatAliasClass) -> TypeChoice:
        if alias_class.pin_reason:
            return TypeChoice(alias_class.original_type, alias_class.original_type, alias_class.pin_reason)
        if alias_class in self._oversized_arrays:
            return TypeChoice(
                alias_class.original_type, self.wide_type, "would no longer fit in local or constant memory"
            )
        if (
            not self.precision.planned
            and alias_class in self.kept.alias_classes
            and is_narrower(self.storage, alias_class.original_type)
        ):
            return TypeChoice(
                alias_class.original_type, alias_class.original_type, self.kept.alias_classes[alias_class]
            )
        if self.storage not in NARROW_FORMS:
            return TypeChoice(
                self.wide_type, self.wide_type, f"every floating value is {get_short_name(self.wide_type)}"
            )
        if alias_class.wide_reason:
            return TypeChoice(self.wide_type, self.wide_type, alias_class.wide_reason)
        if reason := self.kept.alias_classes.get(alias_class):
            return TypeChoice(self.wide_type, self.wide_type, reason, self.kept.causes.get(alias_class, ""))
        if self.arithmetic == self.wide_type and (
            not alias_class.in_memory or alias_class.round_at_use_reason
        ):
            return TypeChoice(
                self.wide_type, self.wide_type, alias_class.round_at_use_reason or "is not in memory"
            )
        if alias_class.round_at_use_reason:
            return TypeChoice(
                self.wide_type,
                self.arithmetic,
                f"{alias_class.round_at_use_reason} in fp32, and rounded where it is used",
            )
        return TypeChoice(
            self.storage, self.arithmetic, self.kept.evidence.get(alias_class, "no rule keeps it wider")
        )

    def get_storage_type(self, entity: TypedEntity) -> str:
        return self.choices[self.dataflow.alias_classes[entity]].storage_type

    def get_compute_type(self, expression: FloatExpression) -> str:
        """Return the type of `expression`: narrow only if every entity that it reads or stores is narrow."""
        if expression.secondary_output:
            return self.get_storage_type(expression.secondary_output)
        for node in expression.operations if self.storage in NARROW_FORMS else ():
            if is_packed_pair(node.type, self.dataflow.alias_classes.unit):
                return node.type.scalar
        if self._uses_pinned_double(expression):
            return "float64"
        if (
            self.arithmetic == self.wide_type
            or expression in self.kept.expressions
            or expression.use not in ("store", "test")
        ):
            return self.wide_type
        alias_classes, leaves = self.dataflow.alias_classes, expression.leaves.values()
        narrow = (
            self._accepts_narrow_result(expression)
            and all(
                self.choices[alias_classes[entity]].compute_type == self.arithmetic
                for entity in expression.entities
            )
            and all(leaf.kind != "fixed" for leaf in leaves)
        )
        return self.arithmetic if narrow else self.wide_type

    def _accepts_narrow_result(self, expression: FloatExpression) -> bool:
        if expression.sink is None or self.get_storage_type(expression.sink) == self.storage:
            return True
        sink = self.dataflow.alias_classes[expression.sink]
        # A store to the host interface is widened again, so a copy would lose precision for no gain.
        return (
            sink in self.interface.fixed_classes
            and self.choices[sink].compute_type == self.arithmetic
            and any(map(expression.is_arithmetic, expression.operations))
        )

    def _uses_pinned_double(self, expression: FloatExpression) -> bool:
        alias_classes = (
            self.dataflow.alias_classes[entity]
            for entity in (*expression.entities, expression.sink)
            if entity
        )
        return any(
            self.choices[alias_class].compute_type == "float64" and not alias_class.pin_reason
            for alias_class in alias_classes
        )

    def compute_narrowed_fraction(self, kernels: list[Function]) -> float | None:
        """Return the narrowed share of the operations, loads and stores reachable from `kernels`, or None."""
        alias_classes, functions = (
            self.dataflow.alias_classes,
            set(find_reachable_functions(kernels) or self.dataflow.functions),
        )
        narrowed: list[bool] = []

        def is_narrowed(scalar: str, original_type: str) -> bool:
            return scalar == self.storage and (scalar in NARROW_FORMS or is_narrower(scalar, original_type))

        for expression in (
            expression for expression in self.dataflow.expressions if expression.function in functions
        ):
            accessed = [alias_classes[entity] for entity in (*expression.entities, expression.sink) if entity]
            narrowed += [
                not alias_class.pin_reason
                and is_narrowed(self.choices[alias_class].storage_type, alias_class.original_type)
                for alias_class in accessed
                if alias_class.in_memory
            ]
            computed = self.get_compute_type(expression)
            for node in filter(expression.is_arithmetic, expression.operations):
                original_type = next(
                    (
                        candidate.type.scalar
                        for candidate in (node, *node.children)
                        if candidate.type.floating
                    ),
                    computed,
                )
                # `y += x` is computed in the type of `y` if the host interface fixes that.
                is_fixed = expression.function in self.interface.frozen_functions or (
                    node.kind == "assign"
                    and expression.sink
                    and alias_classes[expression.sink] in self.interface.fixed_classes
                )
                narrowed.append(is_narrowed(original_type if is_fixed else computed, original_type))
        return sum(narrowed) / len(narrowed) if narrowed else None

    def _is_converted_at_use(self, alias_class: FloatAliasClass) -> bool:
        if alias_class in self.interface.fixed_classes:
            return self.choices[alias_class].compute_type == self.storage
        return bool(alias_class.round_at_use_reason) and not alias_class.pin_reason

    def list_decisions(self, kernels: list[Function]) -> tuple[TypeDecision, ...]:
        """Return the decisions for the variables and wide expressions of `kernels`, in source order."""
        unit, alias_classes, functions = (
            self.dataflow.alias_classes.unit,
            self.dataflow.alias_classes,
            set(find_reachable_functions(kernels) or self.dataflow.functions),
        )
        used = {
            alias_classes[entity]
            for expression in self.dataflow.expressions
            if expression.function in functions
            for entity in (*expression.entities, expression.sink)
            if entity
        }
        entries = []
        representatives: dict[FloatAliasClass, str] = {}
        for entity, function in alias_classes.functions.items():
            if (
                isinstance(entity, Variable)
                and _is_named(entity)
                and (function in functions or (not function and alias_classes[entity] in used))
            ):
                choice, original_type = (
                    self.choices[alias_classes[entity]],
                    alias_classes[entity].original_type,
                )
                after = (
                    choice.compute_type
                    if self._is_converted_at_use(alias_classes[entity])
                    else choice.storage_type
                )
                narrowed = not alias_classes[entity].pin_reason and (
                    after in NARROW_FORMS or (after == self.storage and is_narrower(after, original_type))
                )
                is_accumulator = choice.reason == ACCUMULATOR and (
                    alias_classes[entity].in_memory or self.arithmetic in NARROW_FORMS
                )
                choice_name = (
                    representatives.setdefault(alias_classes[entity], entity.path)
                    if narrowed or is_accumulator
                    else ""
                )
                entries.append(
                    (
                        entity.name_offset,
                        TypeDecision(
                            entity.path,
                            unit.format_location(entity.name_offset),
                            get_short_name(original_type),
                            get_short_name(after),
                            choice.reason,
                            narrowed,
                            choice_name,
                            choice.cause,
                        ),
                    )
                )
        for expression, (node, reason) in self.kept.expressions.items():
            if reason and expression.function in functions and self.arithmetic in NARROW_FORMS:
                name = _format_label(unit, node)
                entries.append(
                    (
                        node.start,
                        TypeDecision(
                            name,
                            unit.format_location(node.start),
                            get_short_name(node.type.scalar) if node.type.floating else "fp32",
                            "fp32",
                            reason,
                        ),
                    )
                )
        return tuple(dict.fromkeys(decision for _, decision in sorted(entries, key=lambda entry: entry[0])))


def is_narrower(scalar: str, other: str) -> bool:
    return FLOAT_TYPES[scalar].mantissa_bits < FLOAT_TYPES[other].mantissa_bits


def _format_label(unit: TranslationUnit, node: Node) -> str:
    text = " ".join(unit.get_source_text(node).split())
    return text if len(text) <= 40 else text[:37] + "..."


def _is_named(variable: Variable) -> bool:
    """Whether `variable` is not a typedef, a `sizeof` operand or a prototype's copy of a parameter."""
    owner = variable.owner
    return variable.kind != "typedef" and not (isinstance(owner, Function) and owner.declared_only)


def _find_oversized_arrays(dataflow: FloatDataflow) -> set[FloatAliasClass]:
    """Return the fp32 arrays that would exceed `_STATIC_BYTES` in fp64, choosing the largest first."""
    alias_classes, oversized = dataflow.alias_classes, set()
    for kernel in (function for function in dataflow.functions if function.kernel):
        declared = [
            variable for function in find_reachable_functions([kernel]) for variable in function.locals
        ]
        for space, limit in _STATIC_BYTES.items():
            arrays = [
                variable for variable in (*alias_classes.unit.variables, *declared) if variable.space == space
            ]
            growing = sorted(
                (variable for variable in arrays if variable.type.base.scalar == "float32"),
                key=lambda variable: variable.type.size,
            )
            while growing and sum(variable.type.size for variable in (*arrays, *growing)) > limit:
                oversized.add(alias_classes[growing.pop()])
    return oversized
