"""Proposes choices from the kernels' plans and, for the objective `time`, from their measured variants."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kernelsweep.analysis.speedup import GPU_MARGIN
from kernelsweep.application.optimization.choice import Change, Choice, ProgramModel, TypeFamily
from kernelsweep.application.optimization.run_summary import RunSummary
from kernelsweep.application.optimization.tunable_kernel import TunableKernel
from kernelsweep.core.errors import VariantError
from kernelsweep.transform.pack.cost_model import WIDTHS
from kernelsweep.tuning.candidates import Candidate

PRUNE_RATIO = 2.0
"""A precision that takes this multiple of the original's time is not tried again for that kernel."""
MAX_CONVERSION_SHARE = 0.1
"""A buffer class is cheap to narrow if its conversions take at most this share of its kernels' time."""
NARROWING_TRAFFIC = 1.5
"""The bytes that a conversion moves for each byte of the program's buffer. Measuring a range moves 1."""
DEFAULT_PACK_WIDTH = 4

type Changes = frozenset[Change]


def list_buffer_changes(model: ProgramModel, family: TypeFamily, major_names: Collection[str]) -> Changes:
    """Return a change for each buffer class that a major kernel takes, and that has no obstacle."""
    return frozenset(
        Change("buffer", number=class_index)
        for class_index, keys in model.float_parameters.items()
        if any(name in major_names and name in family.plans for name, _ in keys)
        and not model.find_obstacle(class_index, family)
    )


def list_arithmetic_changes(family: TypeFamily, name: str) -> Changes:
    values = (Change("value", name, value) for value in family.plans[name].private_values)
    return frozenset([Change("arithmetic", name), *values])


def _list_accumulator_changes(name: str, accumulators: Iterable[str]) -> Changes:
    return frozenset(Change("accumulator", name, value) for value in accumulators)


def propose_narrowest(model: ProgramModel, family: TypeFamily, major_names: Collection[str]) -> Choice:
    changes = set(list_buffer_changes(model, family, major_names))
    for name, plan in family.plans.items():
        if name not in major_names:
            continue
        changes |= _list_accumulator_changes(name, plan.buffer_accumulators)
        if set(family.precisions) != {f"{family.name}-storage"}:
            changes |= list_arithmetic_changes(family, name)
            changes |= _list_accumulator_changes(name, plan.private_accumulators)
            if family.name not in family.precisions:
                with suppress(VariantError):
                    packing = Change("packing", name, number=DEFAULT_PACK_WIDTH)
                    packed = model.create_candidates(Choice(family, frozenset([*changes, packing])))
                    model.kernels[name].create_substitute(packed[name])
                    changes.add(packing)
    return Choice(family, frozenset(changes))


def compute_narrowness(model: ProgramModel, choice: Choice) -> float:
    """Return how often the kernels' operations are halved in width, weighted by device time."""
    narrowness = 0.0
    for name, candidate in model.create_candidates(choice).items():
        kernel = model.kernels[name]
        conversion = kernel.get_conversion(candidate)
        # A 16-bit precision first turns every double into fp32.
        demotes_doubles = candidate.precision.is_narrow and "float64" in kernel.signature.float_types
        narrowness += kernel.captured.device_time_s * (
            demotes_doubles + (conversion.narrowed_fraction or 0.0)
        )
    return narrowness


@dataclass
class TimeSearch:
    """A coordinate search for each group of kernels: its narrow buffers, then each kernel's variant."""

    model: ProgramModel
    major_names: Collection[str]
    """The kernels that are measured. The original of each has been."""
    flags: Sequence[str]
    reference: RunSummary
    max_error: float
    deadline: float
    """After this `time.monotonic()`, no further variant is measured."""
    on_progress: Callable[[str], None]
    has_reached_deadline: bool = False
    _pruned: set[tuple[str, str]] = field(default_factory=set)

    def propose_choices(self, family: TypeFamily) -> list[tuple[float, Choice]]:
        """Return the best choice, and the best that narrows no buffer, each with its saving in seconds."""
        buffers = list_buffer_changes(self.model, family, self.major_names)
        best, unconverted = [], []
        for group in self.model.list_groups(self.model.float_parameters):
            if names := [name for name in self.major_names if name in group]:
                own = {change for change in buffers if self.model.get_users(change.number) & set(names)}
                cheap = frozenset(change for change in own if self._is_cheap_to_convert(change.number))
                accumulators = (
                    _list_accumulator_changes(name, family.plans[name].buffer_accumulators)
                    for name in names
                    if name in family.plans
                )
                layouts = [cheap, frozenset(own), cheap.union(*accumulators), frozenset()]
                results = {
                    layout: self._tune_group(Choice(family, layout), names)
                    for layout in dict.fromkeys(layouts)
                }
                best.append(max(results.values(), key=lambda result: result[0]))
                unconverted.append(results[frozenset()])
        proposals = {
            frozenset[Change]().union(*(changes for saved_s, changes in results if saved_s > 0)): sum(
                max(saved_s, 0.0) for saved_s, _ in results
            )
            for results in (best, unconverted)
        }
        return [(saved_s, Choice(family, changes)) for changes, saved_s in proposals.items() if changes]

    def _tune_group(self, layout: Choice, names: Sequence[str]) -> tuple[float, Changes]:
        changes, saved_s = set(layout.changes), 0.0
        for name in names:
            kernel = self.model.kernels[name]
            ratio, own_changes = self._tune_kernel(kernel, layout)
            if ratio == math.inf:
                return -math.inf, frozenset()
            changes |= own_changes
            saved_s += self.reference.kernel_times_s[name] * (1 - ratio)
        candidates = self.model.create_candidates(layout.with_changes(changes))
        narrow_classes = self.model.list_narrow_classes(candidates)
        converted = {name for name, candidate in candidates.items() if candidate.precision.name != "original"}
        for class_index in self.model.float_parameters:
            if self.model.get_users(class_index) & converted:
                traffic = NARROWING_TRAFFIC if class_index in narrow_classes else 1.0
                saved_s -= self._estimate_conversion_time(class_index, traffic, converted)
        return saved_s, frozenset(changes)

    def _tune_kernel(self, kernel: TunableKernel, layout: Choice) -> tuple[float, Changes]:
        """Return the best time of `kernel` relative to the original's, and the changes beyond `layout`."""
        family, name = layout.family, kernel.name
        self.on_progress(f"tuning {name}")
        starts: list[Changes] = [frozenset()]
        if name in family.plans:
            arithmetic = list_arithmetic_changes(family, name)
            if f"{family.name}-packed" in family.precisions:
                starts.append(arithmetic | {Change("packing", name, number=DEFAULT_PACK_WIDTH)})
            if family.name in family.precisions:
                starts.append(arithmetic)
        results = self._measure_changes(kernel, layout, starts)
        if min(ratio for ratio, _ in results.values()) > PRUNE_RATIO:
            return math.inf, frozenset()
        # The best width can reverse the order of the precisions.
        for packed in (start for start in starts[1:2] if any(change.kind == "packing" for change in start)):
            if results[packed][0] < PRUNE_RATIO:
                widths = [arithmetic | {Change("packing", name, number=width)} for width in WIDTHS]
                results |= self._measure_changes(kernel, layout, widths)
        best = min(results, key=lambda changes: results[changes][0] * GPU_MARGIN ** bool(changes))
        additions = [
            [frozenset([Change("flags", name, flags)]) for flags in self.flags if flags != "default"]
        ]
        if best and (accumulators := family.plans[name].private_accumulators):
            additions.insert(0, [_list_accumulator_changes(name, accumulators)])
        for alternatives in additions:
            extended = self._measure_changes(kernel, layout, [best | added for added in alternatives])
            results |= extended
            ratio, error = results[best]
            improvements = [
                changes
                for changes, (new_ratio, new_error) in extended.items()
                if new_ratio * GPU_MARGIN < ratio and new_error <= max(self.max_error, 2 * error)
            ]
            best = min(improvements, key=results.__getitem__, default=best)
        return results[best][0], best

    def _measure_changes(
        self, kernel: TunableKernel, layout: Choice, alternatives: Sequence[Changes]
    ) -> dict[Changes, tuple[float, float]]:
        """Return the relative time and the error of `kernel` with each of `alternatives`, or infinities."""
        cache, original = kernel.cache, Candidate(kernel.point)
        self.has_reached_deadline |= time.monotonic() > self.deadline
        candidates = {}
        for changes in alternatives:
            with suppress(VariantError):
                choice = layout.with_changes(layout.changes | changes)
                candidate = self.model.create_candidates(choice).get(kernel.name, original)
                is_skipped = (
                    self.has_reached_deadline or (kernel.name, candidate.precision.name) in self._pruned
                )
                if candidate in cache.rows or not is_skipped:
                    kernel.create_substitute(candidate)
                    candidates[changes] = candidate
        cache.measure_candidates(candidates.values())
        results = dict.fromkeys(alternatives, (math.inf, math.inf))
        for changes, candidate in candidates.items():
            ratio = cache.get_time(candidate) / cache.get_time(original)
            code_hash = cache.rows[candidate]["code_hash"]
            has_same_code = code_hash and code_hash == cache.rows[original]["code_hash"]
            results[changes] = 1.0 if has_same_code else ratio, cache.get_error(candidate)
        for precision in {candidate.precision.name for candidate in candidates.values()} - {"original"}:
            rows = [row for candidate, row in cache.rows.items() if candidate.precision.name == precision]
            times = [row["time_s"] or (math.inf if row["status"] == "timeout" else 0.0) for row in rows]
            if min(times) > PRUNE_RATIO * cache.get_time(original):
                self._pruned.add((kernel.name, precision))
        return results

    def _is_cheap_to_convert(self, class_index: int) -> bool:
        kernel_time_s = sum(self.reference.kernel_times_s[name] for name in self.model.get_users(class_index))
        return (
            self._estimate_conversion_time(class_index, NARROWING_TRAFFIC)
            <= MAX_CONVERSION_SHARE * kernel_time_s
        )

    def _count_invalidations(self, class_index: int, converted: Collection[str]) -> int:
        """Return how often a substitute follows an original kernel's write, and so needs a conversion."""
        kernels, launch_counts = self.model.kernels, self.reference.launch_counts
        writers = {
            name
            for name, index in self.model.capture.buffer_classes[class_index]
            if name not in converted and (name not in kernels or index in kernels[name].written_indices)
        }
        users = self.model.get_users(class_index).intersection(converted)
        return min(sum(launch_counts[name] for name in names) for names in (writers, users))

    def _estimate_conversion_time(
        self, class_index: int, traffic: float, converted: Collection[str] | None = None
    ) -> float:
        """`converted` names the kernels that have substitutes. With None, all do."""
        kernel = self.model.kernels[next(iter(self.major_names))]
        row = kernel.cache.rows[Candidate(kernel.point)]
        members = self.model.capture.buffer_classes[class_index]
        allocations = {bound.allocation for bound, keys in self.reference.bindings.items() if keys & members}
        sizes = [size for allocation in allocations for size in self.reference.transfers[allocation]]
        if converted is not None and sizes:
            sizes += [max(sizes)] * self._count_invalidations(class_index, converted)
        bandwidth = row["peak_bandwidth"] or math.inf
        return len(sizes) * (row["empty_launch_s"] or 0.0) + traffic * sum(sizes) / bandwidth
