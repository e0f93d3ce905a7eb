"""Parse a study's `baseline`, and find the baseline case of each case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from kernelsweep.core.errors import InputError, suggest_name
from kernelsweep.core.flags import Flags
from kernelsweep.core.precisions import PRECISIONS, parse_precision
from kernelsweep.study.case import Case
from kernelsweep.study.expressions import ScalarExpression, resolve_name
from kernelsweep.study.study_model import Baseline
from kernelsweep.study.validators import validate_model
from kernelsweep.study.yaml_loader import YamlPath


def _get_axis_values(case: Case) -> dict[str, Any]:
    return {**case.params, **case.defines}


def read_baseline(data: Any, yaml_path: YamlPath, cases: Sequence[Case], flags: Sequence[Flags]) -> Baseline:
    """Validate the `baseline` entry `data`, and normalise its names to the study's spelling."""
    names = {"kernel": {case.kernel for case in cases}, "flags": {flag_set.name for flag_set in flags}}
    if isinstance(data, str):
        data = _expand_name(data, yaml_path, names)
    if not data:
        return Baseline()
    values: dict[str, dict[str, dict[Any, None]]] = {
        "params": defaultdict(dict),
        "defines": defaultdict(dict),
    }
    for case in cases:
        for group, known_values in values.items():
            for name, value in getattr(case, group).items():
                known_values[name][value] = None
    baseline = validate_model(Baseline, _group_axis_values(data, values), yaml_path)
    changes: dict[str, Any] = {}
    for key, choices in names.items():
        if spelling := getattr(baseline, key):
            changes[key] = resolve_name(spelling, choices) or resolve_name(
                spelling.rstrip("/").rpartition("/")[2], choices
            )
            if not changes[key]:
                raise (yaml_path / key).make_error(
                    f"the study has no {key} '{spelling}'; {suggest_name(spelling, sorted(choices))}"
                )
    for group, known_values in values.items():
        fixed_values = getattr(baseline, group).items()
        changes[group] = dict(
            _resolve_axis_value(spelling, term, known_values, yaml_path / group / spelling)
            for spelling, term in fixed_values
        )
    return baseline.model_copy(update=changes)


def _expand_name(name: str, yaml_path: YamlPath, names: Mapping[str, set[str]]) -> dict[str, str]:
    try:
        return {"precision": parse_precision(name).name}
    except InputError:
        for key, choices in names.items():
            if resolve_name(name, choices):
                return {key: name}
    known_names = [*PRECISIONS, *sorted(names["flags"]), *sorted(names["kernel"])]
    raise yaml_path.make_error(
        f"'{name}' is not a precision, or flags or a kernel of the study; {suggest_name(name, known_names)}"
    )


def _group_axis_values(data: Any, values: Mapping[str, Mapping[str, Any]]) -> Any:
    """Read {BLOCK: 64} as {defines: {BLOCK: 64}}."""
    if not isinstance(data, Mapping):
        return data
    grouped = dict(data)
    for key in data:
        for group, known_values in values.items():
            if (
                key in grouped
                and str(key).lower() not in Baseline.model_fields
                and resolve_name(str(key), known_values)
            ):
                grouped[group] = {**grouped.get(group, {}), key: grouped.pop(key)}
    return grouped


def _resolve_axis_value(
    spelling: str, term: Any, known_values: Mapping[str, Mapping[Any, None]], yaml_path: YamlPath
) -> tuple[str, Any]:
    if not (name := resolve_name(spelling, known_values)):
        raise yaml_path.make_error(
            f"no kernel of the study has '{spelling}'; {suggest_name(spelling, known_values)}"
        )
    choices = known_values[name]
    if term not in choices and not any(isinstance(choice, str) for choice in choices):
        term = ScalarExpression(term, yaml_path, ()).evaluate_number({})
    if term not in choices:
        raise yaml_path.make_error(
            f"{name} is never {term}; {suggest_name(str(term), map(str, list(choices)[:50]))}"
        )
    return name, term


class BaselineCases:
    """Maps a case to the case that differs from it only in the baseline's kernel and axis values."""

    def __init__(self, cases: Sequence[Case], baseline: Baseline) -> None:
        self.kernel, self.fixed_values = baseline.kernel, {**baseline.params, **baseline.defines}
        self.candidates: dict[tuple[str, str], list[Case]] = defaultdict(list)
        for case in cases:
            if all(
                _get_axis_values(case).get(name, value) == value for name, value in self.fixed_values.items()
            ):
                self.candidates[case.kernel, case.sources.language].append(case)
        self.tables: dict[tuple[Any, ...], tuple[list[str], dict[tuple[Any, ...], Case]]] = {}

    def find_baseline(self, case: Case, language: str) -> Case | None:
        """Return the baseline case in `language`, or None if there is none, as when `where` prunes it."""
        group, point = (self.kernel or case.kernel, language), _get_axis_values(case)
        if group == (case.kernel, case.sources.language) and not self.fixed_values.keys() & point.keys():
            return case
        if (key := (*group, case.kernel, *point)) not in self.tables:
            self.tables[key] = self._build_table(case, self.candidates[group])
        names, table = self.tables[key]
        return table.get(tuple(point[name] for name in names))

    def _build_table(
        self, case: Case, candidates: Sequence[Case]
    ) -> tuple[list[str], dict[tuple[Any, ...], Case]]:
        points = [_get_axis_values(candidate) for candidate in candidates]
        shared = [
            name
            for name in _get_axis_values(case)
            if name not in self.fixed_values
            and name not in case.derived_names
            and all(name in point for point in points)
        ]
        # Another kernel must solve a problem of the same size, but may have its own fixed block size.
        names = [name for name in shared if name in case.params or len({point[name] for point in points}) > 1]
        keys = [tuple(point[name] for name in names) for point in points]
        return names, dict(zip(keys[::-1], candidates[::-1], strict=True))
