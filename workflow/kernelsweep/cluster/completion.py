"""Determines which variants of a cluster device have been measured, on any of its GPUs.

A variant id names one physical GPU. A result from any GPU with the same configuration (model, driver and
compiler) is accepted if its baseline was measured on that GPU too.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from kernelsweep.analysis.labels import group_by
from kernelsweep.cluster.gpu_inventory import GpuRecord
from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.row import Row, require_value
from kernelsweep.results.row_cache import SPOOL, RowCache
from kernelsweep.study.case import Case, Variant
from kernelsweep.study.matrix import Matrix

log = logging.getLogger("kernelsweep")
VariantKey = tuple[str, str, str]


def get_point_key(case: Case) -> str:
    """Return the key of the unit that is assigned to shards. Unlike an id, it is independent of the GPU."""
    return compute_hash(case.kernel, dict(case.params), dict(case.defines))


def get_variant_key(variant: Variant) -> VariantKey:
    """Return a key that identifies `variant` regardless of its device."""
    return variant.case.key, variant.precision.name, variant.flags.name


class ResultIndex:
    """The result files by variant id: listed variants, baselines, and spooled rows of a killed job."""

    def __init__(self, row_cache: RowCache) -> None:
        self.row_cache = row_cache
        self.files: dict[str, list[Path]] = defaultdict(list)
        # The spool first, because a running shard moves files from there to the others.
        for directory in (SPOOL, "variants", "baselines"):
            for path in (row_cache.directory / directory).glob("*.parquet"):
                self.files[path.stem].append(path)
        self.find = cache(self._find_result)

    def _find_result(self, variant_id: str) -> tuple[Path, Row] | None:
        candidates = []
        for path in self.files.get(variant_id, ()):
            try:
                candidates.append((path, self.row_cache.read_row(variant_id, path)))
            except FileNotFoundError:
                continue
            except InputError as error:
                log.warning("%s; the damaged variant is measured again", error)
        return min(candidates, key=lambda candidate: bool(candidate[1]["transient"]), default=None)

    def get_rows(self, matrix: Matrix) -> dict[str, Row]:
        return {
            variant_id: entry[1]
            for variant_id in (*matrix.unlisted_baselines, *matrix.variants)
            if (entry := self.find(variant_id))
        }

    def has_valid_result(self, variant_id: str) -> bool:
        entry = self.find(variant_id)
        return bool(entry and not entry[1]["transient"])


@dataclass(frozen=True, order=True)
class VariantResult:
    """A measured variant whose baseline is measured too. The minimum for a `VariantKey` is reported."""

    transient: bool
    measured_at: float
    variant_id: str
    matrix: Matrix = field(compare=False)


PointCoverage = dict[VariantKey, VariantResult | None]
"""The best result, if any, for each variant of one point."""


def is_complete(coverage: PointCoverage) -> bool:
    return all(result and not result.transient for result in coverage.values())


def compute_coverage(
    matrices: Iterable[Matrix], result_index: ResultIndex, points: Collection[str]
) -> dict[str, PointCoverage]:
    """Return the coverage of each of `points`. `matrices` belong to GPUs of one configuration."""
    coverages: dict[str, PointCoverage] = defaultdict(dict)
    point_by_case: dict[str, str] = {}
    for matrix in matrices:
        for variant_id, variant in matrix.variants.items():
            if variant.case.key not in point_by_case:
                point_by_case[variant.case.key] = get_point_key(variant.case)
            if (point := point_by_case[variant.case.key]) in points:
                coverage, variant_key = coverages[point], get_variant_key(variant)
                coverage[variant_key] = min(
                    filter(None, (coverage.get(variant_key), _get_result(variant_id, matrix, result_index))),
                    default=None,
                )
    return coverages


def _get_result(variant_id: str, matrix: Matrix, result_index: ResultIndex) -> VariantResult | None:
    if (entry := result_index.find(variant_id)) and (
        baseline := result_index.find(matrix.baselines[variant_id])
    ):
        return VariantResult(
            bool(entry[1]["transient"] or baseline[1]["transient"]),
            require_value(entry[1]["measured_at"]),
            variant_id,
            matrix,
        )
    return None


def get_results(coverages: Iterable[PointCoverage]) -> list[VariantResult]:
    return [result for coverage in coverages for result in coverage.values() if result]


def gather_matrix(results: Sequence[VariantResult]) -> Matrix:
    """Return the variants of `results` with their baselines."""
    variants = {result.variant_id: result.matrix.variants[result.variant_id] for result in results}
    baselines = {result.variant_id: result.matrix.baselines[result.variant_id] for result in results}
    extra = {
        variant_id: result.matrix.variants.get(variant_id) or result.matrix.unlisted_baselines[variant_id]
        for result in results
        if (variant_id := baselines[result.variant_id]) not in variants
    }
    return Matrix(variants, extra, baselines)


def gather_matrices(gpus: Sequence[GpuRecord], coverages: Iterable[PointCoverage]) -> dict[str, Matrix]:
    """Return the measured variants of `coverages`, by their GPU's configuration hash."""
    configurations = {device: gpu.configuration_hash for gpu in gpus for device in gpu.views}
    by_configuration = group_by(
        get_results(coverages),
        lambda result: configurations[result.matrix.variants[result.variant_id].device],
    )
    return {configuration: gather_matrix(results) for configuration, results in by_configuration.items()}


def replace_devices(matrix: Matrix, devices: Mapping[Device, Device]) -> Matrix:
    """Return `matrix` with each variant on `devices[variant.device]`, under its unchanged id."""
    variants, extra = (
        {
            variant_id: replace(variant, device=devices[variant.device])
            for variant_id, variant in group.items()
        }
        for group in (matrix.variants, matrix.unlisted_baselines)
    )
    return Matrix(variants, extra, matrix.baselines)


def select_best_coverage(
    gpus: Sequence[GpuRecord], matrices: Sequence[Matrix], result_index: ResultIndex, points: Collection[str]
) -> dict[str, PointCoverage]:
    """Return each fully measured point's coverage, from the configuration with the most complete points."""
    by_configuration: dict[str, list[Matrix]] = defaultdict(list)
    for gpu, matrix in zip(gpus, matrices, strict=True):
        by_configuration[gpu.configuration_hash].append(matrix)
    candidates = [
        compute_coverage(gpu_matrices, result_index, points)
        for _, gpu_matrices in sorted(by_configuration.items())
    ]
    candidates.sort(key=lambda coverages: sum(map(is_complete, coverages.values())), reverse=True)
    best = {}
    for point in points:
        # `device_kind` may leave a point without variants, and then it is complete.
        complete = [coverages[point] for coverages in candidates if all(coverages[point].values())]
        if complete:
            best[point] = max(complete, key=is_complete)
    return best
