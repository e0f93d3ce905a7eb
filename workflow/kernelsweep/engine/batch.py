"""Prepares a batch of one device's variants: profiles ranges, compiles, and runs the references."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from kernelsweep.core.errors import TimeLimitError, TransientError, VariantError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.row import Row
from kernelsweep.engine.device_executor import DeviceExecutor
from kernelsweep.engine.futures import get_outcome
from kernelsweep.engine.partitioning import find_varying_defines, partition_compile_tasks
from kernelsweep.execution import range_profiling, static_metrics, variant_compilation, worker
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.execution.variant_compilation import PreparedVariant
from kernelsweep.study.case import Variant

_priorities = itertools.count(1)
"""Earlier batches compile first."""


class Batch:
    """Variants of one device, by id, that are compiled in parallel and disassembled in one call.

    Sources and listings are written under `output_directory`, if given. `total_count` is the number of
    variants in all of the device's batches, which decides how long one compile task may be.
    """

    def __init__(
        self,
        executor: DeviceExecutor,
        variants: Mapping[str, Variant],
        output_directory: Path | None = None,
        total_count: int = 0,
    ) -> None:
        self.executor, self.variants, self.output_directory = executor, variants, output_directory
        self.timeout = max(variant.settings.timeout for variant in variants.values())
        self.prepared: dict[str, PreparedVariant] = {}
        self.references: dict[str, CompiledVariant | VariantError] = {}
        """By case key, for the cases whose reference is a run of the kernel."""
        self.original_keys: dict[str, str] = {}
        """By case key: the id of its original variant, or the case key itself if the batch lacks that."""
        self._unlisted_originals: dict[str, PreparedVariant] = {}
        self._max_task_size = max(1, total_count // (2 * executor.pool.size))
        self._priority = next(_priorities)
        self._inspection: Future[list[Row]] = Future()
        self._inspection_indices: dict[str, int] = {}

    def prepare(self) -> Self:
        """Fill `prepared` and `references`. Each stage is submitted before any result is waited for."""
        cases = _index_by_case(self.variants.values()) if self.executor.can_execute else {}
        variants = {**self.variants, **self._find_unlisted_originals(cases)}
        probes = self._submit_probes()
        unreferenced = {key: variant for key, variant in cases.items() if _needs_kernel_reference(variant)}
        fp64_references = self._submit_references(unreferenced, "fp64")
        futures = self._submit_variants(
            {key: variant for key, variant in variants.items() if not variant.precision.planned}
        )
        probe_errors = self._run_probes(probes)
        futures |= self._submit_variants(
            {
                key: variant
                for key, variant in variants.items()
                if variant.precision.planned and variant.case.key not in probe_errors
            }
        )
        self._run_references(unreferenced, fp64_references)
        for key, variant in variants.items():
            outcome = get_outcome(futures[key]) if key in futures else probe_errors[variant.case.key]
            if isinstance(outcome, VariantError):
                outcome = PreparedVariant(static_metrics.get_failure_columns(outcome))
            (self.prepared if key in self.variants else self._unlisted_originals)[key] = outcome
        unmarked = self._find_unmarked_outputs(cases)
        self._run_references(unmarked, self._submit_references(unmarked, "fp64"))
        self._submit_inspection()
        return self

    def profile_ranges(self) -> dict[str, TransientError]:
        """Run only the probes, for `executor.get_observed_ranges`. Return transient errors by case key."""
        return self._run_probes(self._submit_probes())

    def get_original(self, case_key: str) -> PreparedVariant:
        key = self.original_keys[case_key]
        return self.prepared.get(key) or self._unlisted_originals[key]

    def merge_columns(self, variant_id: str, measured_columns: Row) -> Row:
        """Return the variant's compilation columns, `measured_columns` and its machine code's columns.

        Only this waits for the disassembler, so a GPU can start measuring before that has finished.
        """
        columns = self.prepared[variant_id].columns | measured_columns
        if variant_id not in self._inspection_indices:
            return columns
        if not isinstance(inspection := get_outcome(self._inspection), VariantError):
            return columns | inspection[self._inspection_indices[variant_id]]
        if inspection.transient:
            return self.prepared[variant_id].columns | static_metrics.get_failure_columns(inspection)
        note = f"the machine code could not be read: {inspection}"
        return columns | {"plan": [*(columns["plan"] or ()), note]}

    def submit_compilations[T](
        self,
        function: Callable[..., T],
        variants: Mapping[str, Variant],
        get_arguments: Callable[[str], tuple[Any, ...]] = lambda _: (),
    ) -> dict[str, Future[T]]:
        """Submit `function(variant, capabilities, *get_arguments(key))` to the pool for each variant."""
        executor, futures = self.executor, dict[str, Future[T]]()
        for keys in partition_compile_tasks(variants, self._max_task_size):
            calls = [(variants[key], executor.capabilities, *get_arguments(key)) for key in keys]
            submitted = executor.submit_compile_calls(function, calls, self.timeout, self._priority)
            futures |= zip(keys, submitted, strict=True)
        return futures

    def _submit_variants(self, variants: Mapping[str, Variant]) -> dict[str, Future[PreparedVariant]]:
        return self.submit_compilations(
            variant_compilation.prepare_variant,
            variants,
            lambda key: (
                self.executor.get_observed_ranges(variants[key]),
                self.output_directory if key in self.variants else None,
            ),
        )

    def _submit_references(
        self, cases: Mapping[str, Variant], precision: str
    ) -> dict[str, Future[CompiledVariant]]:
        variants = {key: _create_plain_variant(variant, precision) for key, variant in cases.items()}
        return self.submit_compilations(variant_compilation.prepare_program, variants)

    def _submit_probes(self) -> dict[str, Future[CompiledVariant]]:
        if not self.executor.can_execute:
            return {}
        cases = _index_by_case(
            variant
            for variant in self.variants.values()
            if variant.precision.planned and variant.case.key not in self.executor.observed_ranges
        )
        varying_defines = find_varying_defines(variant.case for variant in cases.values())
        return self.submit_compilations(
            range_profiling.prepare_probe,
            {key: _create_plain_variant(variant, "fp16") for key, variant in cases.items()},
            lambda key: (varying_defines[cases[key].case.sources.key],),
        )

    def _run_programs[T](
        self, function: Callable[..., T], futures: Mapping[str, Future[CompiledVariant]]
    ) -> dict[str, T | VariantError]:
        """Wait for each program, and call `function(device, program)` in the worker if it compiled."""
        outcomes = {key: get_outcome(future) for key, future in futures.items()}
        errors = {key: error for key, error in outcomes.items() if isinstance(error, VariantError)}
        calls = {key: (program,) for key, program in outcomes.items() if key not in errors}
        results = self.executor.run_calls(function, list(calls.values()), self.timeout)
        return {**errors, **dict(zip(calls, results, strict=True))}

    def _run_probes(self, probes: Mapping[str, Future[CompiledVariant]]) -> dict[str, TransientError]:
        """Store each case's ranges, and return the transient errors. Other errors leave it without ranges."""
        transient_errors = {}
        for key, outcome in self._run_programs(worker.profile_ranges, probes).items():
            if isinstance(outcome, TransientError):
                transient_errors[key] = outcome
            else:
                self.executor.observed_ranges[key] = None if isinstance(outcome, VariantError) else outcome
        return transient_errors

    def _run_references(
        self, cases: Mapping[str, Variant], fp64_references: dict[str, Future[CompiledVariant]]
    ) -> None:
        """Run each case's fp64 reference. Where that cannot run, fall back to the kernel as written."""
        outcomes = self._run_programs(worker.run_reference, fp64_references)
        failed_cases = {
            key: cases[key]
            for key, error in outcomes.items()
            if isinstance(error, VariantError) and not isinstance(error, TimeLimitError | TransientError)
        }
        fallbacks = self._submit_references(failed_cases, "original")
        outcomes |= self._run_programs(worker.run_reference, fallbacks)
        for key, future in (fp64_references | fallbacks).items():
            error = outcomes[key]
            self.references[key] = error if isinstance(error, VariantError) else future.result()

    def _find_unlisted_originals(self, cases: Mapping[str, Variant]) -> dict[str, Variant]:
        """Return the originals that the batch lacks. Every variant is validated against its original."""
        listed = {variant.case.key: key for key, variant in self.variants.items() if _is_original(variant)}
        self.original_keys = {case_key: listed.get(case_key, case_key) for case_key in cases}
        return {
            key: _create_plain_variant(variant, "original")
            for key, variant in cases.items()
            if key not in listed
        }

    def _find_unmarked_outputs(self, cases: Mapping[str, Variant]) -> dict[str, Variant]:
        """Return the cases that need a reference run only because they write an unmarked buffer."""
        programs = {
            key: program
            for key in cases
            if key not in self.references
            and (program := self.get_original(key).program)
            and len(program.writable) > len(program.outputs)
        }
        calls = [(program,) for program in programs.values()]
        results = self.executor.run_calls(worker.has_unmarked_outputs, calls, self.timeout)
        return {key: cases[key] for key, result in zip(programs, results, strict=True) if result is True}

    def _submit_inspection(self) -> None:
        """Submit the binaries to the disassembler, then drop their text, which the worker does not need."""
        programs = {key: prepared.program for key, prepared in self.prepared.items() if prepared.program}
        if programs:
            self._inspection_indices = {key: index for index, key in enumerate(programs)}
            binaries = [program.binary for program in programs.values()]
            self._inspection = self.executor.pool.submit(
                static_metrics.inspect_code, binaries, self.output_directory
            )
            if self.executor.device.kind == "cpu":
                self._inspection.exception()  # wait now: the lock on a CPU device blocks the pool
        for key, program in programs.items():
            self.prepared[key].program = replace(program, binary=replace(program.binary, text="", log=""))


def _index_by_case(variants: Iterable[Variant]) -> dict[str, Variant]:
    """Return one variant of each case, by case key."""
    return {variant.case.key: variant for variant in variants}


def _create_plain_variant(variant: Variant, precision: str) -> Variant:
    """Return the variant of the same case and device in `precision`, with default flags and options."""
    return Variant(variant.case, PRECISIONS[precision], PRESETS["default"], variant.device, variant.settings)


def _is_original(variant: Variant) -> bool:
    language = variant.device.language
    default = PRESETS["default"]
    return variant.precision.name == "original" and (
        (variant.flags.get_options(language), variant.flags.contract)
        == (default.get_options(language), default.contract)
    )


def _needs_kernel_reference(variant: Variant) -> bool:
    case = variant.case
    return any(argument.output and name not in case.reference for name, argument in case.args.items())
