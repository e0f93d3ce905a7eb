"""The stage after measurement, which times candidates interleaved with their baselines."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kernelsweep.analysis.labels import group_by
from kernelsweep.analysis.pair_selection import select_pairs
from kernelsweep.core.device import Device
from kernelsweep.core.errors import CompileError, TransientError, UnsupportedError, VariantError
from kernelsweep.core.row import Row
from kernelsweep.engine.batch import Batch
from kernelsweep.engine.scheduler import Engine
from kernelsweep.execution import paired_timing, variant_compilation
from kernelsweep.execution.paired_timing import PairedSamples
from kernelsweep.execution.program import CompiledVariant
from kernelsweep.results.pairs import PairKey, PairTiming, read_pairs, write_pair
from kernelsweep.study.case import Variant
from kernelsweep.study.matrix import Matrix

BATCH_SIZE = 64
"""Pairs whose programs are held in memory at once."""


def find_pending_pairs(matrix: Matrix, rows: Mapping[str, Row], pairs: Sequence[PairTiming]) -> list[PairKey]:
    listed, extra = (
        [rows[variant_id] for variant_id in variant_ids]
        for variant_ids in (matrix.variants, matrix.unlisted_baselines)
    )
    return select_pairs(listed, extra, matrix.baselines, pairs)


def read_final_pairs(directory: Path) -> list[PairTiming]:
    """Return the stored pairs that need no retry."""
    return [pair for pair in read_pairs(directory) if not pair.transient]


def confirm_matrix(engine: Engine, matrix: Matrix, rows: Mapping[str, Row], directory: Path) -> bool:
    """Time and store every pair that `rows` still need. Return False if one failed transiently."""
    timer = PairTimer(engine, matrix.unlisted_baselines | matrix.variants, rows, directory)
    stored = read_final_pairs(directory)
    while pending := find_pending_pairs(matrix, rows, [*stored, *timer.results.values()]):
        timer.time_pairs(pending)
    return not any(pair.transient for pair in timer.results.values())


@dataclass
class PairTimer:
    engine: Engine
    variants: Mapping[str, Variant]
    rows: Mapping[str, Row]
    directory: Path
    results: dict[PairKey, PairTiming] = field(default_factory=dict)

    def time_pairs(self, keys: Sequence[PairKey]) -> None:
        by_device = group_by(keys, lambda key: self.variants[key[0]].device)
        self.engine.visit_devices(by_device, lambda device: self._time_on_device(device, by_device[device]))

    def _store_result(self, key: PairKey, outcome: PairedSamples | VariantError) -> None:
        identity = (*key, [self.rows[variant_id]["run_id"] for variant_id in key], self.engine.run_id)
        if isinstance(outcome, VariantError):
            pair = PairTiming(*identity, None, str(outcome), outcome.transient)
        else:
            pair = PairTiming(*identity, outcome)
        write_pair(self.directory, pair)
        self.results[key] = pair

    def _time_on_device(self, device: Device, keys: Sequence[PairKey]) -> None:
        for start in range(0, len(keys), BATCH_SIZE):
            batch = keys[start : start + BATCH_SIZE]
            try:
                self._time_batch(device, batch)
            except VariantError as error:  # the device could not be opened
                for key in batch:
                    if key not in self.results:
                        self._store_result(key, error)

    def _time_batch(self, device: Device, keys: Sequence[PairKey]) -> None:
        programs = self._get_programs(list(dict.fromkeys(variant_id for key in keys for variant_id in key)))
        settings = self.variants[keys[0][0]].settings
        cold, timeout = settings.cache == "cold", 2 * settings.timeout
        calls: dict[PairKey, tuple[object, ...]] = {}
        for key in keys:
            variant, baseline = (programs[variant_id] for variant_id in key)
            if isinstance(variant, VariantError):
                self._store_result(key, variant)
            elif isinstance(baseline, VariantError):
                self._store_result(key, baseline)
            elif self.variants[key[1]].device == device:
                calls[key] = (variant, baseline, cold, timeout)
            else:
                self._store_result(key, self._time_across_workers(key, (variant, baseline), cold, timeout))
        executor = self.engine.get_executor(device)
        with closing(
            executor.iterate_calls(paired_timing.time_pair, list(calls.values()), timeout)
        ) as results:
            for key, outcome in zip(calls, results, strict=True):
                self._store_result(key, outcome)

    def _time_across_workers(
        self, key: PairKey, programs: tuple[CompiledVariant, CompiledVariant], cold: bool, timeout: float
    ) -> PairedSamples | VariantError:
        """A baseline in the other language has its own worker, so the controller alternates the blocks."""

        def time_block(device: Device, program: CompiledVariant) -> float:
            (outcome,) = self.engine.get_executor(device).run_calls(
                paired_timing.time_block, [(program, cold)], timeout
            )
            if isinstance(outcome, VariantError):
                raise outcome
            return outcome

        devices = [self.variants[variant_id].device for variant_id in key]
        timers: list[Callable[[], float]] = [
            partial(time_block, *arguments) for arguments in zip(devices, programs, strict=True)
        ]
        # The two runtimes read different clocks, which disagree on the duration of an empty kernel.
        first, second = (self.rows[variant_id]["empty_launch_s"] or 0.0 for variant_id in key)
        policy = paired_timing.POLICIES[devices[0].kind]
        policy = policy._replace(resolution_s=policy.resolution_s + abs(first - second))
        try:
            return paired_timing.sample_pairs(timers[0], timers[1], policy, time.monotonic() + timeout)
        except VariantError as error:
            return error

    def _get_programs(self, variant_ids: Sequence[str]) -> dict[str, CompiledVariant | VariantError]:
        programs: dict[str, CompiledVariant | VariantError] = {}
        for variant_id in variant_ids:
            if program := self.engine.programs.get(variant_id):
                programs[variant_id] = program
        missing = group_by(
            (variant_id for variant_id in variant_ids if variant_id not in programs),
            lambda variant_id: self.variants[variant_id].device,
        )
        for device, device_ids in missing.items():
            programs |= self._compile_programs(
                device, {variant_id: self.variants[variant_id] for variant_id in device_ids}
            )
        return programs

    def _compile_programs(
        self, device: Device, variants: Mapping[str, Variant]
    ) -> dict[str, CompiledVariant | VariantError]:
        executor = self.engine.get_executor(device)
        probe_errors = Batch(executor, variants).profile_ranges()
        futures = {}
        for variant_id, variant in variants.items():
            call = (variant, executor.capabilities, executor.get_observed_ranges(variant), self.directory)
            (futures[variant_id],) = executor.submit_compile_calls(
                variant_compilation.prepare_variant, [call], variant.settings.timeout, 0
            )
        programs: dict[str, CompiledVariant | VariantError] = {}
        for variant_id, future in futures.items():
            try:
                prepared = future.result()
                if error := probe_errors.get(variants[variant_id].case.key):
                    raise error
                if not prepared.program:
                    error_type = TransientError if prepared.columns["transient"] else CompileError
                    raise error_type(prepared.columns["message"])
                if prepared.columns["source_file"] != self.rows[variant_id]["source_file"]:
                    raise UnsupportedError(
                        "a second conversion gave other source than the one that was checked"
                    )
                programs[variant_id] = prepared.program
                self.engine.programs.add(variant_id, prepared.program)
            except VariantError as error:
                programs[variant_id] = error
        return programs
