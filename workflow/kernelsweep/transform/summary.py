"""Summarise a conversion's plan for the `plan` column and for `convert`."""

from collections.abc import Iterable, Sequence

from kernelsweep.core.dtypes import get_short_name
from kernelsweep.core.precisions import Precision
from kernelsweep.transform.options import Conversion, TypeDecision


def group_by_cause(decisions: Iterable[TypeDecision]) -> list[list[TypeDecision]]:
    """Return one group for each root cause. The decision that it applies to directly comes first."""
    groups: dict[tuple[str, str], list[TypeDecision]] = {}
    for decision in decisions:
        groups.setdefault((decision.after, decision.cause or decision.reason), []).append(decision)
    return [sorted(group, key=lambda decision: bool(decision.cause)) for group in groups.values()]


def format_followers(group: Sequence[TypeDecision]) -> str:
    """Return the suffix that names the values after the first in `group`."""
    names = [name for name in dict.fromkeys(decision.name for decision in group) if name != group[0].name]
    return f"; likewise {', '.join(names)}" if names else ""


def format_wide_values(conversion: Conversion) -> list[str]:
    """Return one line for each cause that kept values from being narrowed."""
    lines = []
    for group in group_by_cause(decision for decision in conversion.plan if not decision.narrowed):
        root = group[0]
        verb = "stays" if root.before == root.after else "becomes"
        lines.append(f"{root.name} {verb} {root.after}: {root.reason}{format_followers(group)}")
    return lines


def is_nothing_narrowed(conversion: Conversion, precision: Precision) -> bool:
    """Whether a 16-bit conversion left every floating value of the kernels wider than that."""
    return (
        precision.is_narrow
        and bool(conversion.floats)
        and not conversion.narrowed_fraction
        and not any(decision.narrowed for decision in conversion.plan)
    )


def format_warnings(conversion: Conversion, precision: Precision) -> list[str]:
    if not is_nothing_narrowed(conversion, precision):
        return []
    return [f"Nothing was narrowed: no value of this variant is {get_short_name(precision.storage or '')}."]
