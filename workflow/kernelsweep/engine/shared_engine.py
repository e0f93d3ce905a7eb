"""Measures variants without Snakemake or a results directory. Helper processes are reused between calls."""

from collections.abc import Sequence
from pathlib import Path

from kernelsweep.core.row import Row
from kernelsweep.engine.batch import Batch
from kernelsweep.engine.code_fingerprint import compute_code_fingerprint
from kernelsweep.engine.device_executor import DeviceExecutor
from kernelsweep.engine.scheduler import Engine
from kernelsweep.execution import variant_compilation
from kernelsweep.study.case import Variant
from kernelsweep.study.matrix import compute_variant_id
from kernelsweep.transform.options import ConversionRequest

_engine: Engine | None = None


def get_shared_engine() -> Engine:
    """Return this process's engine, replacing it if it is closed. Its helpers exit with this process."""
    global _engine
    if not _engine or _engine.closed:
        _engine = Engine()
    return _engine


def measure_variants(variants: Sequence[Variant], output_directory: Path | None = None) -> list[Row]:
    """Return a new row for each variant, in order. Sources and listings go under `output_directory`."""
    variant_ids = [compute_variant_id(variant, compute_code_fingerprint()) for variant in variants]
    engine = get_shared_engine()
    futures = engine.submit_variants(dict(zip(variant_ids, variants, strict=True)), output_directory)
    return [row.copy() for row in engine.wait_for_results([futures[key] for key in variant_ids])]


def get_conversion_options(variant: Variant) -> ConversionRequest:
    """Return the conversion request that a sweep would make, with the ranges profiled on its device."""
    executor = get_shared_engine().get_executor(variant.device)
    ranges = get_observed_ranges(variant, executor)
    return variant_compilation.create_request(variant, executor.capabilities, ranges)


def get_observed_ranges(variant: Variant, executor: DeviceExecutor) -> bytes | None:
    """Return the ranges that the conversion of `variant` uses, running its probe if necessary."""
    for error in Batch(executor, {"": variant}).profile_ranges().values():
        raise error
    return executor.get_observed_ranges(variant)
