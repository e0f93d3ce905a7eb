"""A study expanded for the available devices and compared with the stored results."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.compile_pool import CompilePool
from kernelsweep.execution import binding, variant_compilation
from kernelsweep.results.row_cache import WORK_DIRECTORY, RowCache
from kernelsweep.study.case import Case, Variant
from kernelsweep.study.loader import Study
from kernelsweep.study.matrix import Matrix, expand_study

log = logging.getLogger("kernelsweep")


@dataclass
class RunPlan:
    study: Study
    devices: Sequence[Device]
    matrix: Matrix
    row_cache: RowCache
    extra_state: object = None
    """Further values that the aggregated results depend on. They are hashed into the stamp's name."""

    @cached_property
    def variants(self) -> dict[str, Variant]:
        """Every variant that needs a row, by id. Each follows its baseline, in case of an interruption."""
        ordered = {}
        for variant_id, variant in self.matrix.variants.items():
            if baseline := self.matrix.baselines.get(variant_id):
                ordered[baseline] = (
                    self.matrix.unlisted_baselines.get(baseline) or self.matrix.variants[baseline]
                )
            ordered[variant_id] = variant
        return ordered

    def get_result_path(self, variant_id: str) -> str:
        """Return the path of the variant's result file, relative to the output directory."""
        return f"{'variants' if variant_id in self.matrix.variants else 'baselines'}/{variant_id}.parquet"

    @cached_property
    def stamp_path(self) -> str:
        """A relative path that changes whenever the aggregated files must be rewritten."""
        state = compute_hash(
            self.study.to_mapping(),
            list(self.variants),
            self.matrix.baselines,
            compute_code_fingerprint(for_reports=True),
            self.extra_state,
        )
        return f"{WORK_DIRECTORY}/study-{state}.stamp"

    def find_pending_variants(self) -> tuple[list[str], list[str]]:
        """Return `(missing_ids, retry_ids)`: variants with no result file, or a corrupt or transient one."""
        missing_ids, retry_ids = [], []
        for variant_id in self.variants:
            try:
                if self.row_cache.read_row(
                    variant_id, self.row_cache.directory / self.get_result_path(variant_id)
                )["transient"]:
                    retry_ids.append(variant_id)
            except FileNotFoundError:
                missing_ids.append(variant_id)
            except InputError as error:
                log.warning("%s; the damaged variant is measured again", error)
                retry_ids.append(variant_id)
        return missing_ids, retry_ids

    def validate_variants(self, variant_ids: Iterable[str], pool: CompilePool) -> None:
        """Raise before anything runs if a kernel.yaml disagrees with its source."""
        distinct = {
            self.variants[variant_id].case.key: self.variants[variant_id] for variant_id in variant_ids
        }
        pool.map_chunks(variant_compilation.validate_bindings, list(distinct.values()))


def create_plan(
    study: Study, devices: Sequence[Device], output_directory: Path, pool: CompilePool
) -> RunPlan:
    row_cache = RowCache(output_directory)
    (matrix,) = expand_matrices(study, [devices], row_cache, pool)
    if not matrix.variants:
        raise InputError(
            f"`device_kind` leaves no kernel to run on {', '.join(device.name for device in devices)}"
        )
    return RunPlan(study, devices, matrix, row_cache)


def expand_matrices(
    study: Study, device_groups: Sequence[Sequence[Device]], row_cache: RowCache, pool: CompilePool
) -> list[Matrix]:
    """Return the study's matrix for each of `device_groups`."""
    row_cache.register_cases(study.cases)
    required_cases: dict[str, Case] = {}

    def get_source_key(case: Case) -> str:
        return compute_hash(
            compute_code_fingerprint(), case.sources.key, dict(case.defines), binding.list_entries(case)
        )

    def get_written_precision(case: Case) -> str:
        required_cases[key := get_source_key(case)] = case
        return row_cache.original_precisions.get(key, "original")

    matrices = [
        expand_study(study, devices, compute_code_fingerprint(), get_written_precision)
        for devices in device_groups
    ]
    # The first expansion recorded the cases whose written precision it needs. Parse those, and expand again.
    if unknown_keys := [key for key in required_cases if key not in row_cache.original_precisions]:
        chunks = pool.map_chunks(
            variant_compilation.detect_source_precisions, [required_cases[key] for key in unknown_keys]
        )
        row_cache.original_precisions |= zip(
            unknown_keys, (name for chunk in chunks for name in chunk), strict=True
        )
        matrices = [
            expand_study(study, devices, compute_code_fingerprint(), get_written_precision)
            for devices in device_groups
        ]
    row_cache.original_precisions = {key: row_cache.original_precisions[key] for key in required_cases}
    return matrices
