"""Finds the values whose narrowing makes a converted variant `wrong`."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import NamedTuple

from kernelsweep.analysis.labels import group_by

MAX_ROUNDS = 40

type ValueNames = tuple[str, ...]
type CauseSearch = Generator[ValueNames, bool, ValueNames | None]
"""Yields the values to keep wide, receives whether the variant then passes, and returns the causes."""


class NarrowingFailure(NamedTuple):
    narrowed: ValueNames
    conversion_key: Hashable
    """Equal for variants that narrow the same values of the same source."""


def search_causes(narrowed: ValueNames, hint: ValueNames | None = None) -> CauseSearch:
    """Return a minimal subset of `narrowed` that must stay wide, or None if even all of them do not suffice.

    This is QuickXplain: k causes among n values take O(k log n) trials. `hint` is tried first.
    """
    if hint and (yield hint):
        return hint
    if not (yield narrowed):
        return None
    return (yield from _reduce_candidates((), narrowed, retest=False))


def _reduce_candidates(
    pinned: ValueNames, candidates: ValueNames, retest: bool
) -> Generator[ValueNames, bool, ValueNames]:
    """The variant passes with `kept + candidates` wide. Unless `retest`, it fails with `kept` alone."""
    if retest and (yield pinned):
        return ()
    if len(candidates) == 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    second = yield from _reduce_candidates(pinned + first, second, retest=True)
    first = yield from _reduce_candidates(pinned + second, first, retest=bool(second))
    return first + second


def diagnose_failures(
    failures: Mapping[str, NarrowingFailure],
    check_pinned: Callable[[Mapping[str, ValueNames]], Mapping[str, bool]],
) -> dict[str, str]:
    """Return a sentence on the cause for each variant id whose search ends within `MAX_ROUNDS`.

    `check_pinned` converts and checks a batch of variants, each with the given values kept wide. One variant
    of each conversion is searched first, so the others usually need a single trial.
    """
    groups = group_by(failures, lambda variant_id: failures[variant_id].conversion_key).values()
    causes = _run_searches(
        {variant_ids[0]: search_causes(failures[variant_ids[0]].narrowed) for variant_ids in groups},
        check_pinned,
    )
    others = {
        variant_id: search_causes(failures[variant_id].narrowed, causes.get(variant_ids[0]))
        for variant_ids in groups
        for variant_id in variant_ids[1:]
    }
    causes |= _run_searches(others, check_pinned)
    return {variant_id: _describe_causes(names) for variant_id, names in causes.items()}


def _run_searches(
    searches: Mapping[str, CauseSearch],
    check_pinned: Callable[[Mapping[str, ValueNames]], Mapping[str, bool]],
) -> dict[str, ValueNames | None]:
    """Advance all searches together, so that each round compiles in parallel."""
    pending, causes = {variant_id: next(search) for variant_id, search in searches.items()}, {}
    for _ in range(MAX_ROUNDS):
        for variant_id, passed in check_pinned(pending).items() if pending else ():
            try:
                pending[variant_id] = searches[variant_id].send(passed)
            except StopIteration as result:
                causes[variant_id] = result.value
                del pending[variant_id]
    return causes


def _describe_causes(names: Sequence[str] | None) -> str:
    if names is None:
        return "it is also wrong with every named value kept wide"
    listed = ", ".join(f"`{name}`" for name in names)
    subject = "that value" if len(names) == 1 else "those values"
    return f"caused by narrowing {listed}: it passes with {subject} kept wide"
