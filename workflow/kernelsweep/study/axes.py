"""The Cartesian product of params and defines, pruned by `where`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from kernelsweep.study.case import Number
from kernelsweep.study.expressions import (
    MemoizedFunction,
    ScalarExpression,
    Scope,
    collect_names,
    resolve_names,
)
from kernelsweep.study.limits import MAX_VARIANTS
from kernelsweep.study.yaml_loader import YamlPath


@dataclass(frozen=True)
class SweepAxis:
    role: Literal["param", "define", "argument"]
    """A scalar under `args` is an axis of one value, so that shapes and launches can name it."""
    terms: Sequence[Number | str]
    yaml_path: YamlPath


class AxisProduct:
    """The points of a kernel's axes. An axis may be computed from any others."""

    def __init__(self, axes: Mapping[str, SweepAxis]) -> None:
        self.axes = axes
        self.expressions = {
            name: [self._parse_term(name, term) for term in axes[name].terms] for name in axes
        }
        self.dependencies = {
            name: collect_names(
                expression for expression in expressions if isinstance(expression, ScalarExpression)
            )
            for name, expressions in self.expressions.items()
        }
        self.independent_names = [
            name for name in axes if not self.dependencies[name] or len(axes[name].terms) > 1
        ]

    def _parse_term(self, name: str, term: Number | str) -> ScalarExpression | str:
        axis, other_names = self.axes[name], self.axes.keys() - {name}
        if axis.role == "define" and isinstance(term, str):
            if "\n" in term:
                raise axis.yaml_path.make_error("a define must be one line")
            if not _is_arithmetic(term, other_names, self.axes):
                return term
        return ScalarExpression(term, axis.yaml_path, other_names)

    def generate_points(
        self, conditions: Sequence[ScalarExpression], size_names: Collection[str]
    ) -> list[dict[str, Any]]:
        """Return every combination of axis values that satisfies `conditions`.

        `size_names` are used by shapes and launches: a define such as 1e6 among them becomes an integer.
        """
        points: list[dict[str, Any]] = [{}]
        lengths: dict[str, int] = {}
        pending_conditions = list(conditions)
        for name in self._sort_topologically():
            values = MemoizedFunction(
                self.dependencies[name], partial(self._evaluate_axis, name, name in size_names)
            )
            total = 0
            for point in points:
                lengths[name] = max(len(values(point)), lengths.get(name, 0))
                if (total := total + len(values(point))) > MAX_VARIANTS:
                    raise self._make_limit_error(lengths)
            points = [{**point, name: value} for point in points for value in values(point)]
            # Early pruning admits a product above the limit if few of its points remain.
            ready = [condition for condition in pending_conditions if condition.names <= lengths.keys()]
            pending_conditions = [condition for condition in pending_conditions if condition not in ready]
            points = _prune_points(points, ready)
        return _prune_points(points, pending_conditions)

    def _make_limit_error(self, lengths: Mapping[str, int]) -> Exception:
        longest = max(lengths, key=lambda name: lengths[name])
        return self.axes[longest].yaml_path.make_error(format_variant_limit_error(lengths))

    def _sort_topologically(self) -> list[str]:
        try:
            TopologicalSorter(self.dependencies).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise self.axes[cycle[0]].yaml_path.make_error(
                f"depends on itself: {' -> '.join(cycle)}"
            ) from None
        order: dict[str, None] = {}

        def visit(name: str) -> None:
            for dependency in sorted(self.dependencies[name] - order.keys()):
                visit(dependency)
            order[name] = None

        for name in self.axes:
            visit(name)
        return list(order)

    def _evaluate_axis(self, name: str, is_size: bool, scope: Scope) -> list[Any]:
        values: list[Any] = []
        for expression in self.expressions[name]:
            if isinstance(expression, str):
                values.append(expression)
            elif isinstance(value := expression.evaluate(scope), range):
                if len(values) + len(value[: MAX_VARIANTS + 1]) > MAX_VARIANTS or not value:
                    raise expression.make_error(
                        scope, f"must give from 1 to {MAX_VARIANTS:,} values, the limit"
                    )
                values += value
            elif isinstance(value, tuple):
                raise expression.make_error(
                    scope, "is not a number; write a list as [a, b], and 1,000 as 1000"
                )
            else:
                values.append(expression.evaluate_number(scope))
        if (self.axes[name].role == "param" or is_size) and all(map(_is_integer, values)):
            values = [int(value) for value in values]
        for value in values:
            if isinstance(value, int) and abs(value) >= 2**63 and self.axes[name].role != "argument":
                raise self.axes[name].yaml_path.make_error(
                    f"{value:.3g} exceeds the limit of 2**63 for an integer"
                )
        return list({repr(value): value for value in values}.values())


def format_variant_limit_error(lengths: Mapping[str, int]) -> str:
    factors = " × ".join(f"{name} ({length:,})" for name, length in lengths.items() if length > 1)
    return f"{factors} exceeds the limit of {MAX_VARIANTS:,} variants; shorten an axis or split the study"


def _is_integer(value: Any) -> bool:
    return not isinstance(value, str) and abs(value) < 2**63 and value % 1 == 0 and repr(value) != "-0.0"


def _is_arithmetic(text: str, known_names: Collection[str], axes: Mapping[str, SweepAxis]) -> bool:
    """Return whether to evaluate the define `text`. Otherwise it is C, and is passed on unchanged."""
    try:
        names = resolve_names(text, known_names)
    except ValueError:
        return "**" in text and text[0].isdigit()
    if any(
        spelling != name or name not in axes or axes[name].role == "argument"
        for spelling, name in names.items()
    ):
        return False
    if "**" in text or text.startswith("range(") or any(axes[name].role == "param" for name in names):
        return True
    # C has its own meaning for division, suffixes, calls and text, and for a define that is C itself.
    is_numeric = all(
        isinstance(term, int | float) or "**" in term for name in names for term in axes[name].terms
    )
    substituted = text
    for name in sorted(names, key=len, reverse=True):
        substituted = substituted.replace(name, "1")
    return is_numeric and bool(re.fullmatch(r"(\de|[\d+\-*^<() ])+", substituted))


def _prune_points(
    points: list[dict[str, Any]], conditions: Sequence[ScalarExpression]
) -> list[dict[str, Any]]:
    for condition in conditions:
        points = [point for point in points if condition.evaluate(point)]
        if not points:
            raise condition.yaml_path.make_error(
                f"'{condition.text}' leaves no combination of params and defines"
            )
    return points
