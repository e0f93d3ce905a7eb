"""Comparison of two runs: differences in set-up, and changes in status, time, error and code."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kernelsweep.analysis.labels import (
    format_axes,
    format_duration,
    format_error_value,
    format_full_label,
    group_by,
    summarize_message,
)
from kernelsweep.analysis.regression_detection import TimeShift, classify_time_changes
from kernelsweep.analysis.speedup import has_identical_code, is_timed
from kernelsweep.core.errors import InputError
from kernelsweep.core.row import Row, get_axis_columns, get_measured_time
from kernelsweep.results.manifest import Manifest
from kernelsweep.results.reader import Results

Pair = tuple[Row, Row]
WORKING_STATUSES = ("ok", "compiled")
ERROR_FACTOR = 2.0
# An error below this fraction of the tolerance is rounding noise, which any change of code alters.
ERROR_FLOOR = 0.01
# Manifest entries that differ between any two runs, or that are reported as changes.
IGNORED_MANIFEST_KEYS = ("created", "variants", "statuses", "index", "lowest_clock_mhz")
_COLUMN_BY_KIND: dict[str, Literal["status", "time_s", "rel_error", "code_hash"]] = {
    "status": "status",
    "time": "time_s",
    "error": "rel_error",
    "code": "code_hash",
}


@dataclass(frozen=True)
class Change:
    kind: Literal["status", "time", "error", "code", "removed", "added"]
    effect: Literal["regression", "improvement", "change"]
    kernel: str
    variant: str
    device: str
    before: float | str | None
    after: float | str | None
    description: str
    ids: tuple[str | None, str | None]


@dataclass(frozen=True)
class RunComparison:
    before: str
    after: str
    regression: bool
    matched: int
    setup: dict[str, tuple[Any, Any]]
    shifts: dict[str, TimeShift]
    """By device."""
    changes: list[Change]
    """Regressions first."""


def compare_results(before: Results, after: Results, threshold: float | None = None) -> RunComparison:
    """Match the variants of two runs by label. `threshold` is the smallest reported change in time."""
    renamed = _pair_devices(before.rows, after.rows)
    old, new = _index_by_label(before.rows, {}), _index_by_label(after.rows, renamed)
    pairs = [(row, new[key]) for key, row in old.items() if key in new]
    if not pairs:
        raise InputError(f"{before.directory} and {after.directory} have no variant in common")

    shifts, changes = _compare_times([pair for pair in pairs if all(map(is_timed, pair))], threshold)
    changes += [
        change
        for pair in pairs
        for change in (_compare_status(*pair), _compare_error(*pair), _compare_code(*pair))
        if change
    ]
    changes += [_build_unmatched_change("removed", row) for key, row in old.items() if key not in new]
    changes += [_build_unmatched_change("added", row) for key, row in new.items() if key not in old]
    changes.sort(key=lambda change: ("regression", "improvement", "change").index(change.effect))
    regression = any(change.effect == "regression" for change in changes)
    return RunComparison(
        str(before.directory),
        str(after.directory),
        regression or any(shift.regression for shift in shifts.values()),
        len(pairs),
        _compare_setups(before.manifest, after.manifest, renamed),
        shifts,
        changes,
    )


def _pair_devices(before: Sequence[Row], after: Sequence[Row]) -> dict[str, str]:
    """Map new to old names for the devices that only one run has, matching equal kinds first."""
    old, new = ({row["device"]: row["device_kind"] for row in rows} for rows in (before, after))
    removed_devices = [name for name in old if name not in new]
    renamed = {}
    for same_kind in (True, False):
        for name in new:
            matches = [
                other for other in removed_devices if _are_kinds_comparable(old[other], new[name], same_kind)
            ]
            if name not in old and name not in renamed and matches:
                renamed[name] = matches[0]
                removed_devices.remove(matches[0])
    return renamed


def _are_kinds_comparable(kind: str | None, other: str | None, same_kind: bool) -> bool:
    return kind == other or (not same_kind and "target" not in (kind, other))


def _index_by_label(rows: Sequence[Row], renamed: Mapping[str, str]) -> dict[tuple[Any, ...], Row]:
    """Key `rows` by label and device. The id is unsuitable, because an edit changes it."""

    def get_label_key(row: Row) -> tuple[str, ...]:
        axis_labels = sorted(format_axes(row, get_axis_columns(row)))
        device = renamed.get(row["device"], row["device"])
        axis_labels += [*(row["keep"] or ()), *(f"narrow={value}" for value in row["narrow"] or ())]
        return row["kernel"], row["precision"], row["flags"], device, row["language"], *axis_labels

    # The default pack width may change between runs, so rows with equal labels are keyed by their rank.
    return {
        (*key, index): row
        for key, same_label_rows in group_by(rows, get_label_key).items()
        for index, row in enumerate(sorted(same_label_rows, key=lambda row: row["pack"] or 0))
    }


def _format_device_pair(before: Row, after: Row) -> str:
    return f"{' → '.join(dict.fromkeys((before['device'], after['device'])))} ({after['language']})"


def _build_change(
    kind: Literal["status", "time", "error", "code"], pair: Pair, description: str, worse: bool | None = None
) -> Change:
    (before, after), column = pair, _COLUMN_BY_KIND[kind]
    return Change(
        kind,
        "change" if worse is None else "regression" if worse else "improvement",
        after["kernel"],
        format_full_label(after),
        _format_device_pair(before, after),
        before[column],
        after[column],
        description,
        (before["id"], after["id"]),
    )


def _build_unmatched_change(kind: Literal["removed", "added"], row: Row) -> Change:
    order = 1 if kind == "removed" else -1
    (before, after), (old_id, new_id) = (row["status"], None)[::order], (row["id"], None)[::order]
    description = f"only in the {'first' if kind == 'removed' else 'second'} run"
    names = row["kernel"], format_full_label(row), _format_device_pair(row, row)
    return Change(kind, "change", *names, before, after, description, (old_id, new_id))


def _is_repeat(before: Row, after: Row) -> bool:
    same_setup = all(before[name] == after[name] for name in ("device", "driver", "cache", "timer"))
    return same_setup and has_identical_code(before, after)


def _compare_times(
    pairs: Sequence[Pair], threshold: float | None
) -> tuple[dict[str, TimeShift], list[Change]]:
    shifts, changed_pairs = {}, []
    for device, device_pairs in group_by(pairs, lambda pair: _format_device_pair(*pair)).items():
        shifts[device], outcomes = classify_time_changes(
            device_pairs, [_is_repeat(*pair) for pair in device_pairs], len(pairs), threshold
        )
        changed_pairs += [
            (get_measured_time(b) / get_measured_time(a), a, b)
            for (a, b), outcome in zip(device_pairs, outcomes, strict=True)
            if outcome
        ]
    changes = []
    for ratio, before, after in sorted(changed_pairs, key=lambda entry: -max(entry[0], 1 / entry[0])):
        description = (
            f"{format_duration(before['time_s'])} → {format_duration(after['time_s'])} ({ratio - 1:+.1%})"
        )
        # On a CPU, a different time for identical code only indicates other load.
        if after["device_kind"] == "cpu" and _is_repeat(before, after):
            changes.append(_build_change("time", (before, after), f"{description} with the same code"))
        else:
            changes.append(_build_change("time", (before, after), description, worse=ratio > 1))
    return shifts, changes


def _compare_status(before: Row, after: Row) -> Change | None:
    if before["status"] == after["status"]:
        return None
    was_working, is_working = before["status"] in WORKING_STATUSES, after["status"] in WORKING_STATUSES
    cause = f": {summarize_message(after['message'])}" if after["message"] else ""
    description = f"{before['status']} → {after['status']}{cause}"
    return _build_change(
        "status", (before, after), description, None if was_working == is_working else was_working
    )


def _compare_error(before: Row, after: Row) -> Change | None:
    old, new = before["rel_error"], after["rel_error"]
    if old is None or new is None or not before["status"] == after["status"] == "ok":
        return None
    if max(old, new) <= ERROR_FACTOR * min(old, new):
        return None
    # Identical code gives different outputs only through its inputs or the order of its atomics.
    is_nondeterministic = _is_repeat(before, after) and before["output_hash"] != after["output_hash"]
    is_negligible = max(old, new) < ERROR_FLOOR * (before["tolerance"] or 0)
    description = f"{format_error_value(old)} → {format_error_value(new)}"
    return _build_change(
        "error",
        (before, after),
        description,
        None if is_nondeterministic or is_negligible else new > old,
    )


def _compare_code(before: Row, after: Row) -> Change | None:
    if not (before["code_hash"] and after["code_hash"]) or before["code_hash"] == after["code_hash"]:
        return None
    differences = [
        f"{name} {before[name]} → {after[name]}"
        for name in ("isa", "registers", "spill_bytes")
        if None not in (before[name], after[name]) and before[name] != after[name]
    ]
    counts = Counter(after["instructions"] or {})
    counts.subtract(before["instructions"] or {})
    largest = sorted(counts.items(), key=lambda entry: -abs(entry[1]))[:4]
    differences += [f"{opcode} {difference:+}" for opcode, difference in largest if difference]
    return _build_change("code", (before, after), ", ".join(differences) or "the same instruction counts")


def _compare_setups(
    before: Manifest, after: Manifest, renamed: Mapping[str, str]
) -> dict[str, tuple[Any, Any]]:
    old, new = dict(_flatten_setup(before, {})), dict(_flatten_setup(after, renamed))
    return {item: (old.get(item), new.get(item)) for item in old | new if old.get(item) != new.get(item)}


def _flatten_setup(manifest: Manifest, renamed: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for device in manifest.get("devices", ()):
        name = f"{renamed.get(device['name'], device['name'])} ({device['language']})"
        yield from _flatten_value(
            name, {key: value for key, value in device.items() if key not in IGNORED_MANIFEST_KEYS}
        )
    for key, value in manifest.items():
        if key not in (*IGNORED_MANIFEST_KEYS, "devices", "name", "seed"):
            yield from _flatten_value(key, value)


def _flatten_value(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_value(f"{path}.{key}", item)
    else:
        yield path, value
