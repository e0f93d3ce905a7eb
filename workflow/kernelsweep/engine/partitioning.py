"""Partitions a device's variants into batches, and a batch into compile tasks."""

from collections.abc import Iterable, Iterator, Mapping

from kernelsweep.analysis.labels import group_by
from kernelsweep.compilers.toolchain import find_referenced_defines
from kernelsweep.study.case import Case, Variant

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 48, 128
"""A large batch amortizes the disassembler's start-up. A small first or last one reduces device idle time."""
MIN_TASK_SIZE, MAX_SAME_SOURCE_VARIANTS = 4, 16


def partition_batches(variants: Mapping[str, Variant]) -> Iterator[dict[str, Variant]]:
    """Yield consecutive batches. A case's variants share a probe and a reference, so they are never split."""
    batch: dict[str, Variant] = {}
    emitted_count = 0
    for case_items in group_by(variants.items(), lambda item: item[1].case.key).values():
        batch.update(case_items)
        if len(batch) >= max(
            MIN_BATCH_SIZE, min(MAX_BATCH_SIZE, emitted_count // 4, (len(variants) - emitted_count) // 4)
        ):
            yield batch
            emitted_count += len(batch)
            batch = {}
    if batch:
        yield batch


def partition_compile_tasks(variants: Mapping[str, Variant], max_task_size: int) -> Iterator[list[str]]:
    """Yield lists of variant ids, each for one compile process.

    Variants that are likely to have identical source share a task, so the process compiles it once. A short
    task is filled up with the other precisions of the same case, which share a parse.
    """
    sources = {variant.case.sources.key: variant.case.sources for variant in variants.values()}
    texts = {key: source_set.flatten() for key, source_set in sources.items()}

    def get_source_key(variant_id: str) -> object:
        case = variants[variant_id].case
        return case.sources.key, find_referenced_defines(case.defines, texts[case.sources.key])

    def get_options_key(variant_id: str) -> object:
        variant = variants[variant_id]
        return variant.precision, variant.flags.name

    task_ids: list[str] = []
    step = min(max_task_size, MAX_SAME_SOURCE_VARIANTS)
    for source_ids in group_by(variants, get_source_key).values():
        for same_source_ids in group_by(source_ids, get_options_key).values():
            for start in range(0, len(same_source_ids), step):
                task_ids += same_source_ids[start : start + step]
                if len(task_ids) >= min(max_task_size, MIN_TASK_SIZE):
                    yield task_ids
                    task_ids = []
    if task_ids:
        yield task_ids


def find_varying_defines(cases: Iterable[Case]) -> dict[str, list[str]]:
    """Return, by source key, the sorted names of the defines that have several values among `cases`."""
    varying_defines = {}
    for source_key, source_cases in group_by(cases, lambda case: case.sources.key).items():
        values = group_by(
            {define for case in source_cases for define in case.defines.items()}, lambda define: define[0]
        )
        varying_defines[source_key] = sorted(name for name, pairs in values.items() if len(pairs) > 1)
    return varying_defines
