"""Evaluation of candidates as ordinary variants, which the engine measures into the results directory."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernelsweep.analysis.paired import PairIndex
from kernelsweep.core.device import Device, DeviceCapabilities
from kernelsweep.core.errors import InputError, VariantError
from kernelsweep.core.flags import PRESETS
from kernelsweep.core.hashing import compute_hash
from kernelsweep.core.precisions import PRECISIONS
from kernelsweep.core.row import Row
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.confirmation import PairTimer, read_final_pairs
from kernelsweep.engine.futures import map_future
from kernelsweep.engine.scheduler import Engine
from kernelsweep.engine.shared_engine import get_observed_ranges
from kernelsweep.execution import variant_compilation
from kernelsweep.results.pairs import PairTiming
from kernelsweep.results.parquet import write_rows
from kernelsweep.results.row_cache import RowCache
from kernelsweep.study.case import Case, Variant
from kernelsweep.study.loader import Study, load_study
from kernelsweep.study.matrix import compute_variant_id
from kernelsweep.transform import pipeline
from kernelsweep.transform.options import Conversion, TypeDecision
from kernelsweep.tuning.candidates import Candidate

MEASUREMENT_TOLERANCE = 0.5
"""Candidates are measured with this tolerance, so that one timed row serves every error budget."""


def override_tolerance(study: Study, tolerance: float, seed: int | None = None) -> Study:
    """Return `study` with `tolerance` for each floating precision. Integer precisions must stay exact."""
    tolerances = {
        name: tolerance for name, precision in PRECISIONS.items() if not precision.has_pass("integers")
    }
    kernels = [{**kernel, "tolerance": tolerances} for kernel in study.kernels]
    return load_study(study.to_mapping() | {"kernels": kernels, "seed": study.seed if seed is None else seed})


def _convert_variant(
    variant: Variant, capabilities: DeviceCapabilities, range_profile: bytes | None
) -> Conversion:
    return pipeline.convert(variant_compilation.create_request(variant, capabilities, range_profile))


class CandidateEvaluator:
    def __init__(self, study: Study, device: Device, output_directory: Path, engine: Engine) -> None:
        self.study, self.device, self.output_directory, self.engine = study, device, output_directory, engine
        self.cases = self._load_cases(study.seed)
        self.row_cache = RowCache(output_directory)
        self.row_cache.register_cases(self.cases)
        self.measured_count = 0
        """The number of variants that had no valid result file."""
        self.on_progress: Callable[[int, int], None] = lambda done, total: None
        self._conversions: dict[Candidate, Conversion] = {}

    def _load_cases(self, seed: int) -> list[Case]:
        cases = override_tolerance(self.study, MEASUREMENT_TOLERANCE, seed).cases
        return [case for case in cases if case.sources.language == self.device.language]

    @cached_property
    def _fresh_cases(self) -> list[Case]:
        return self._load_cases(self.study.seed + 1)

    def build_variant(self, candidate: Candidate) -> Variant:
        return Variant(
            (self._fresh_cases if candidate.fresh else self.cases)[candidate.point],
            candidate.precision,
            PRESETS[candidate.flags],
            self.device,
            self.study.settings,
        )

    def measure_candidates(self, candidates: Sequence[Candidate]) -> list[Row]:
        """Return the row of each candidate, measuring only those without a valid result file."""
        variants = list(map(self.build_variant, candidates))
        variant_ids = [compute_variant_id(variant, compute_code_fingerprint()) for variant in variants]
        paths = {
            key: self.output_directory / ("checks" if candidate.is_check else "variants") / f"{key}.parquet"
            for key, candidate in zip(variant_ids, candidates, strict=True)
        }
        missing = {
            key: variant
            for key, variant in zip(variant_ids, variants, strict=True)
            if not self._has_valid_result(key, paths[key])
        }
        total = self.measured_count + len(missing)

        def store_row(row: Row) -> None:
            write_rows(path := paths[row["id"]], [row])
            self.row_cache.add_row(row, compute_hash(path.read_bytes()))
            self.measured_count += 1
            self.on_progress(self.measured_count, total)

        if missing:
            self.engine.pool.map_chunks(
                variant_compilation.validate_bindings,
                [variant for variant in missing.values() if variant.precision.name == "original"],
            )
            futures = self.engine.submit_variants(missing, self.output_directory)
            self.engine.wait_for_results([map_future(future, store_row) for future in futures.values()])
        return [self.row_cache.rows[key].copy() for key in variant_ids]

    def time_pair(self, candidate: Candidate, baseline: Candidate) -> PairTiming:
        """Time two measured candidates interleaved, unless the results directory has that pair."""
        variants = {
            compute_variant_id(variant, compute_code_fingerprint()): variant
            for variant in map(self.build_variant, (candidate, baseline))
        }
        variant_key, baseline_key = variants
        key = variant_key, baseline_key
        if stored := PairIndex(self.row_cache.rows, read_final_pairs(self.output_directory)).pairs.get(key):
            return stored
        timer = PairTimer(self.engine, variants, self.row_cache.rows, self.output_directory)
        timer.time_pairs([key])
        return timer.results[key]

    def _has_valid_result(self, key: str, path: Path) -> bool:
        with suppress(FileNotFoundError, InputError):
            return not self.row_cache.read_row(key, path)["transient"]
        return False

    def get_conversion(self, candidate: Candidate) -> Conversion:
        if candidate not in self._conversions:
            variant, executor = self.build_variant(candidate), self.engine.get_executor(self.device)
            future = executor.submit_compile_call(
                _convert_variant, variant, executor.capabilities, get_observed_ranges(variant, executor)
            )
            self._conversions[candidate] = future.result()
        return self._conversions[candidate]

    def get_plan(self, candidate: Candidate) -> tuple[TypeDecision, ...]:
        """Return the type decisions before `keep` and `narrow`. Packing changes no type, so it is skipped."""
        scalar = PRECISIONS[candidate.precision.name.removesuffix("-packed")]
        try:
            return self.get_conversion(replace(candidate, precision=scalar)).plan
        except VariantError:
            return ()  # the candidate's row reports the error
