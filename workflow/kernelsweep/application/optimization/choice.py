"""A choice for the whole program, as a set of changes, and the substitutes that it implies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kernelsweep.application.captured import Capture
from kernelsweep.application.launch_history import merge_overlapping_sets
from kernelsweep.application.optimization.run_summary import ParameterKey
from kernelsweep.application.optimization.tunable_kernel import TunableKernel, ValuePlan, list_float_fields
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.tuning.candidates import Candidate

MAX_UNCONVERTED_SHARE = 1 / 8
"""A buffer class stays wide if more of its launches belong to kernels that are not converted."""


class Change(NamedTuple):
    """One decision that validation can revert alone."""

    kind: Literal["buffer", "arithmetic", "value", "accumulator", "packing", "flags"]
    kernel: str = ""
    name: str = ""
    """A value's name, or a flag set's."""
    number: int = 0
    """The index of a buffer class, or a pack width."""


@dataclass(frozen=True)
class TypeFamily:
    """One floating type, and the precisions in it that may be used."""

    name: str
    """The name of its scalar precision."""
    precisions: tuple[str, ...]
    plans: Mapping[str, ValuePlan]
    """By the name of each kernel that can be converted to it."""


@dataclass(frozen=True)
class Choice:
    family: TypeFamily
    changes: frozenset[Change]

    def with_changes(self, changes: Iterable[Change]) -> "Choice":
        return replace(self, changes=frozenset(changes))


class ProgramModel:
    """Gives each field of each buffer class one type in all the kernels that take it."""

    def __init__(self, capture: Capture, kernels: Mapping[str, TunableKernel]) -> None:
        self.capture, self.kernels = capture, kernels
        self.class_indices = {
            key: index for index, members in enumerate(capture.buffer_classes) for key in members
        }
        self.float_parameters: dict[int, list[ParameterKey]] = defaultdict(list)
        """By buffer class: the parameters that have floating fields."""
        for (name, index), class_index in sorted(self.class_indices.items()):
            if name in kernels and kernels[name].field_paths[index]:
                self.float_parameters[class_index].append((name, index))

    def get_users(self, class_index: int) -> set[str]:
        return {name for name, _ in self.capture.buffer_classes[class_index]}

    def describe_class(self, class_index: int) -> str:
        name, index = max(
            self.float_parameters[class_index], key=lambda key: self.kernels[key[0]].captured.device_time_s
        )
        return f"{name}.{self.kernels[name].signature.parameters[index].name}"

    def find_obstacle(self, class_index: int, family: TypeFamily) -> str:
        """Return why the class cannot be narrowed whatever its values, or ""."""
        users = self.get_users(class_index)
        counts = {kernel.name: kernel.launch_count for kernel in self.capture.kernels if kernel.name in users}
        others = sorted(users - family.plans.keys())
        if sum(counts[name] for name in others) > MAX_UNCONVERTED_SHARE * sum(counts.values()):
            return f"{others[0]} takes it, and is not converted"
        field_types = {
            tuple(member.scalar for member in list_float_fields(parameter.layout))
            for name, index in self.capture.buffer_classes[class_index]
            if name in family.plans
            for parameter in [self.kernels[name].signature.parameters[index]]
        }
        return "" if len(field_types) == 1 else "its kernels take it as different types"

    def list_groups(self, class_indices: Iterable[int]) -> list[frozenset[str]]:
        """Return the sets of kernels that those buffer classes connect. Their choices are independent."""
        sets = [{name for name, _ in self.float_parameters[index]} for index in class_indices]
        return list(map(frozenset, merge_overlapping_sets([*sets, *({name} for name in self.kernels)])))

    def get_affected_kernels(self, change: Change) -> set[str]:
        return self.get_users(change.number) if change.kind == "buffer" else {change.kernel}

    def create_candidates(self, choice: Choice) -> dict[str, Candidate]:
        """Return the candidate of each kernel that `choice` changes. Raises VariantError."""
        narrow_classes = {change.number for change in choice.changes if change.kind == "buffer"}
        own_changes: dict[str, list[Change]] = defaultdict(list)
        for change in sorted(choice.changes):
            own_changes[change.kernel].append(change)
        wide_fields = {
            (class_index, position)
            for class_index, keys in self.float_parameters.items()
            if class_index not in narrow_classes
            for name, index in keys
            for position in range(len(self.kernels[name].field_paths[index]))
        }
        while True:
            converted = self._find_converted_kernels(choice.family, own_changes, wide_fields)
            candidates = {
                name: self._create_candidate(name, choice.family, own_changes[name], wide_fields)
                for name in sorted(converted)
            }
            forced = {
                (self.class_indices[name, index], position)
                for name, candidate in candidates.items()
                for index, fields in enumerate(self.kernels[name].list_narrowed_fields(candidate))
                if (name, index) in self.class_indices
                for position, is_narrowed in enumerate(fields)
                if not is_narrowed
            }
            if forced <= wide_fields:
                break
            wide_fields |= forced
        candidates = {name: item for name, item in candidates.items() if self.kernels[name].is_changed(item)}
        for change in choice.changes:
            if change.kind == "flags":
                candidate = candidates.get(change.kernel, Candidate(self.kernels[change.kernel].point))
                candidates[change.kernel] = replace(candidate, flags=change.name)
        return candidates

    def list_narrow_classes(self, candidates: Mapping[str, Candidate]) -> set[int]:
        return {
            self.class_indices[name, index]
            for name, candidate in candidates.items()
            for index, fields in enumerate(self.kernels[name].list_narrowed_fields(candidate))
            if any(fields) and (name, index) in self.class_indices
        }

    def _find_converted_kernels(
        self,
        family: TypeFamily,
        own_changes: Mapping[str, Sequence[Change]],
        wide_fields: Collection[tuple[int, int]],
    ) -> set[str]:
        converted = {
            name
            for name in family.plans
            if any(change.kind != "flags" for change in own_changes.get(name, ()))
        }
        double_users = []
        for class_index, keys in self.float_parameters.items():
            users = {name for name, _ in keys if name in family.plans}
            name, index = keys[0]
            fields = list_float_fields(self.kernels[name].signature.parameters[index].layout)
            if any((class_index, position) not in wide_fields for position in range(len(fields))):
                converted |= users
            is_double = any(member.scalar == "float64" for member in fields)
            if (
                is_double
                and PRECISIONS[family.name].is_narrow
                and not self.find_obstacle(class_index, family)
            ):
                double_users.append(users)
        # A 16-bit precision stores a wide double as fp32, so the other kernels that take it must do so too.
        return converted.union(
            *(users for users in merge_overlapping_sets(double_users) if users & converted)
        )

    def _create_candidate(
        self,
        name: str,
        family: TypeFamily,
        changes: Sequence[Change],
        wide_fields: Collection[tuple[int, int]],
    ) -> Candidate:
        kernel, plan = self.kernels[name], family.plans[name]
        narrowed = {change.name for change in changes if change.kind in ("value", "accumulator")}
        pins = set(plan.pins).union(
            set(plan.private_values) - narrowed,
            *(
                paths
                for index, fields in enumerate(kernel.field_paths)
                for position, paths in enumerate(fields)
                if (self.class_indices.get((name, index)), position) in wide_fields
            ),
        )
        fixed = {
            path
            for index, fields in enumerate(kernel.field_paths)
            if fields
            and (name, index) in self.class_indices
            and self.find_obstacle(self.class_indices[name, index], family)
            for paths in fields
            for path in paths
        }
        kinds = {change.kind for change in changes}
        width = next((change.number for change in changes if change.kind == "packing"), None)
        computes_narrow = kinds & {"arithmetic", "value"} or narrowed & set(plan.private_accumulators)
        is_storage_only = not computes_narrow and f"{family.name}-storage" in family.precisions
        return Candidate.create(
            kernel.point,
            family.name + ("-packed" if width else "-storage" if is_storage_only else ""),
            pins=tuple(sorted(pins)),
            narrow=tuple(change.name for change in changes if change.kind == "accumulator"),
            fixed=(*kernel.fixed_values, *sorted(fixed)),
            pack=width,
        )
