"""One captured kernel: its conversions, which hold for every sample, and their measurements."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernelsweep.analysis.labels import summarize_message
from kernelsweep.application.captured import CapturedKernel
from kernelsweep.application.table import Substitute, require_substitutable
from kernelsweep.core.device import Device
from kernelsweep.core.dtypes import FLOAT_TYPES
from kernelsweep.core.errors import VariantError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.signature import Field, Layout, Signature
from kernelsweep.engine.scheduler import Engine
from kernelsweep.engine.shared_engine import get_observed_ranges
from kernelsweep.execution import variant_compilation
from kernelsweep.study.loader import load_study
from kernelsweep.transform import pipeline
from kernelsweep.transform.analysis.call_graph import find_reachable_functions
from kernelsweep.transform.floats.slots import iter_floating_fields
from kernelsweep.transform.options import Conversion, ConversionRequest
from kernelsweep.transform.output_roles import find_label_fields
from kernelsweep.transform.signatures import build_signature, parse_request, select_kernels
from kernelsweep.tuning.candidates import Candidate, EvaluationCache
from kernelsweep.tuning.evaluator import MEASUREMENT_TOLERANCE, CandidateEvaluator
from kernelsweep.tuning.value_sensitivity import TunableValues

MAX_LOCAL_SIZES = 4
"""Packing only needs to know whether the local size varies."""


@dataclass(frozen=True)
class ValuePlan:
    """What a floating type allows in every sample of a kernel."""

    pins: Mapping[str, str]
    """The values that must stay wide, each with the reason."""
    private_values: tuple[str, ...]
    """The other values that are in no buffer, excluding accumulators."""
    private_accumulators: tuple[str, ...]
    buffer_accumulators: tuple[str, ...]


def list_float_fields(layout: Layout) -> list[Field]:
    return [member for member in layout.fields if member.scalar in FLOAT_TYPES]


class TunableKernel:
    """A candidate's `point` is the index of a sample."""

    def __init__(
        self, kernel: CapturedKernel, engine: Engine, device: Device, work_directory: Path, timeout: float
    ) -> None:
        self.captured, self.name, self.entry = kernel, kernel.name, kernel.entry
        study = load_study({"kernels": list(map(str, kernel.directories)), "timeout": timeout})
        self.evaluator = CandidateEvaluator(study, device, work_directory / kernel.name, engine)
        self.cache = EvaluationCache(self.evaluator.measure_candidates, MEASUREMENT_TOLERANCE)
        self.executor = engine.get_executor(device)
        self.point = len(self.evaluator.cases) // 2
        """The sample that is timed, and whose conversions become substitutes."""
        self._requests: dict[tuple[int, bool], ConversionRequest] = {}
        self._conversions: dict[Candidate, Conversion | VariantError] = {}

    @cached_property
    def signature(self) -> Signature:
        unit = parse_request(self.get_request(Candidate(0)))
        return build_signature(unit, select_kernels(unit, [self.entry])[self.entry])

    @cached_property
    def field_paths(self) -> list[list[frozenset[str]]]:
        """For each parameter and each of its floating fields, the names that pin the field."""
        unit = parse_request(self.get_request(Candidate(0)))
        variables = select_kernels(unit, [self.entry])[self.entry].parameters
        return [
            [
                frozenset(
                    member.path
                    for member in (iter_floating_fields(variable.type) if field.name else [variable])
                    if not field.name or member.name == re.sub(r".*\.|\[.*", "", field.name)
                )
                for field in list_float_fields(parameter.layout)
            ]
            for variable, parameter in zip(variables, self.signature.parameters, strict=True)
        ]

    @cached_property
    def fixed_values(self) -> tuple[str, ...]:
        """The doubles and struct fields that are passed by value, whose types a conversion could change."""
        return tuple(
            path
            for parameter, fields in zip(self.signature.parameters, self.field_paths, strict=True)
            if parameter.kind == "value"
            for member, paths in zip(list_float_fields(parameter.layout), fields, strict=True)
            if member.name or member.scalar != "float32"
            for path in sorted(paths)
        )

    @cached_property
    def written_indices(self) -> frozenset[int]:
        bindings = self.get_request(Candidate(0)).calls[0].bindings
        parameters = self.signature.parameters
        return frozenset(
            index for index, parameter in enumerate(parameters) if bindings[parameter.name].output
        )

    @cached_property
    def value_names(self) -> set[str]:
        """The names that `keep` accepts."""
        unit = parse_request(self.get_request(Candidate(0)))
        functions = find_reachable_functions(select_kernels(unit, [self.entry]).values())
        variables = [
            *unit.variables,
            *(item for function in functions for item in (*function.parameters, *function.locals)),
        ]
        variables += [member for variable in variables for member in iter_floating_fields(variable.type)]
        return {name for item in variables if item.type.base.floating for name in (item.name, item.path)}

    @cached_property
    def _labels(self) -> Collection[tuple[str, str]] | None:
        return find_label_fields(self.get_request(Candidate(0)))

    def get_label_fields(self, index: int, has_host_data: bool) -> frozenset[str]:
        """Return the fields of a buffer parameter that hold indices, labels or counts.

        With `has_host_data`, a floating field is data even if the kernel stores only literals in it.
        """
        parameter = self.signature.parameters[index]
        argument = self.get_request(Candidate(0)).calls[0].bindings[parameter.name].argument
        integers = {member.name for member in parameter.layout.fields if member.scalar not in FLOAT_TYPES}
        if self._labels is None or index not in self.written_indices:
            return frozenset(integers)
        labels = {name for owner, name in self._labels if owner == argument}
        return frozenset(labels & integers if has_host_data else labels)

    def get_request(self, candidate: Candidate) -> ConversionRequest:
        key = candidate.point, candidate.precision.planned
        if key not in self._requests:
            variant = self.evaluator.build_variant(replace(candidate, flags="default"))
            ranges = get_observed_ranges(variant, self.executor) if candidate.precision.planned else None
            request = variant_compilation.create_request(variant, self.executor.capabilities, ranges)
            (call,) = request.calls
            launches = {launch.local_size: launch for launch in sorted(self.captured.launches, key=repr)}
            launches.pop(call.launch.local_size, None)
            other_calls = [replace(call, launch=launch) for launch in launches.values()]
            self._requests[key] = replace(request, calls=(call, *other_calls[: MAX_LOCAL_SIZES - 1]))
        return replace(self._requests[key], precision=candidate.precision)

    def get_conversion(self, candidate: Candidate) -> Conversion:
        """Raises VariantError if the kernel cannot be converted."""
        candidate = replace(candidate, flags="default")
        if candidate not in self._conversions:
            future = self.executor.submit_compile_call(pipeline.convert, self.get_request(candidate))
            try:
                self._conversions[candidate] = future.result()
            except VariantError as error:
                self._conversions[candidate] = error
        if isinstance(conversion := self._conversions[candidate], VariantError):
            raise conversion
        return conversion

    def create_substitute(self, candidate: Candidate) -> Substitute:
        """Raises VariantError if the shim cannot apply `candidate`."""
        substitute = Substitute(
            self.captured,
            self.get_request(candidate),
            self.get_conversion(candidate),
            self.captured.magnitudes,
            PRESETS[candidate.flags],
        )
        require_substitutable(substitute)
        return substitute

    def create_value_plan(self, precision_name: str, keep: Collection[str]) -> ValuePlan:
        """Merge the plans of all samples in the scalar `precision_name`. Raises VariantError."""
        pins, accumulators = dict.fromkeys(keep, "is pinned by --keep"), set[str]()
        for point in range(len(self.evaluator.cases)):
            default = Candidate.create(point, precision_name, fixed=self.fixed_values)
            values = TunableValues.from_plan(self.get_conversion(default).plan)
            accumulators |= values.accumulators
            # Only a narrowed accumulator shows whether its range would keep it wide too.
            narrowest = self.get_conversion(values.with_wide_values(default, ()))
            pins = {item.name: item.reason for item in narrowest.plan if not item.narrowed} | pins
        pinned = Candidate.create(
            self.point,
            precision_name,
            fixed=self.fixed_values,
            pins=tuple(sorted(pins)),
            narrow=tuple(sorted(accumulators)),
        )
        plan = self.create_substitute(pinned).conversion.plan
        buffer_paths = frozenset[str]().union(
            *(
                paths
                for parameter, fields in zip(self.signature.parameters, self.field_paths, strict=True)
                if parameter.kind == "buffer"
                for paths in fields
            )
        )
        buffer_names = {decision.choice for decision in plan if decision.name in buffer_paths}
        names = list(dict.fromkeys(decision.choice for decision in plan if decision.narrowed))
        return ValuePlan(
            pins,
            tuple(name for name in names if name not in accumulators | buffer_names),
            tuple(name for name in names if name in accumulators - buffer_names),
            tuple(name for name in names if name in accumulators & buffer_names),
        )

    def list_narrowed_fields(self, candidate: Candidate) -> list[list[bool]]:
        """Return, in the shape of `field_paths`, whether `candidate` gives each field its storage type."""
        if candidate.precision.name == "original":
            return [[False] * len(fields) for fields in self.field_paths]
        scalar = PRECISIONS[candidate.precision.name.removesuffix("-packed")]
        options = {name: candidate.precision.get_option(name, ()) for name in ("pins", "narrow", "fixed")}
        conversion = self.get_conversion(replace(candidate, precision=scalar.with_options(**options)))
        return [
            [
                before.scalar != after.scalar == scalar.storage
                for before, after in zip(old.layout.fields, new.layout.fields, strict=True)
                if before.scalar in FLOAT_TYPES
            ]
            for old, new in zip(
                self.signature.parameters, conversion.signatures[self.entry].parameters, strict=True
            )
        ]

    def is_changed(self, candidate: Candidate) -> bool:
        """Return whether `candidate` is packed, or narrows an operation or a buffer."""
        if candidate.precision.packed:
            return True
        conversion = self.get_conversion(candidate)
        old, new = (
            [parameter.layout for parameter in signature.parameters]
            for signature in (self.signature, conversion.signatures[self.entry])
        )
        return bool(conversion.narrowed_fraction) or old != new

    def select_timed_sample(self) -> str:
        """Move `point` to a sample on which the original passes its check. Return the reason if none does."""
        first = Candidate(self.point)
        for point in dict.fromkeys((self.point, *reversed(range(len(self.evaluator.cases))))):
            self.cache.measure_candidates([Candidate(point)])
            if self.cache.is_acceptable(Candidate(point)):
                self.point = point
                return ""
        row = self.cache.rows[first]
        return f"as written it is {row['status']}: {summarize_message(row['message'])}"
