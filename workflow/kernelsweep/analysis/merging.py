"""Merging the rows of several results directories into one study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelsweep.analysis.labels import format_full_label, group_by
from kernelsweep.analysis.problems import reclassify_merged_rows
from kernelsweep.core.row import Row
from kernelsweep.results.reader import Results


def assign_part_names(parts: Sequence[Results]) -> dict[str, Results]:
    """Return `parts` keyed by the shortest path suffix that is unique among them."""
    paths = [part.directory.resolve().parts for part in parts]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return {str(Path(*path[-depth:])): part for path, part in zip(paths, parts, strict=True)}


def merge_rows(parts: Mapping[str, Results], rows: Mapping[str, Sequence[Row]]) -> list[Row]:
    """Return the merged rows; `rows` maps each part's name to its rows.

    A row keeps the speed-up from its own directory, so no speed-up spans two machines. If one device measured
    a variant twice, the later measurement is kept.
    """
    devices = _assign_device_names(parts)
    merged: dict[str, Row] = {}
    ids_by_label: dict[tuple[str, str, str], set[str]] = {}
    for name, part_rows in rows.items():
        part_rows = [_rename_device(row, *devices[name, row["device"]]) for row in part_rows]
        # Equal labels with a different id mean that the kernel or the measurement settings differ.
        edited_kernels = {
            row["kernel"]
            for row in part_rows
            if row["id"] not in ids_by_label.get(_get_label_key(row), (row["id"],))
        }
        for row in part_rows:
            if row["kernel"] in edited_kernels:
                row = _add_id_suffix(
                    row | {"kernel": f"{row['kernel']} [{name}]"}, f"k{list(rows).index(name)}"
                )
            ids_by_label.setdefault(_get_label_key(row), set()).add(row["id"])
            merged[row["id"]] = max(merged.get(row["id"], row), row, key=_get_recency_key)
    return reclassify_merged_rows(list(merged.values()))


def _get_label_key(row: Row) -> tuple[str, str, str]:
    return format_full_label(row), row["device"], row["language"]


def _get_recency_key(row: Row) -> tuple[bool, float]:
    return not row["transient"], row["measured_at"] or 0.0


def _rename_device(row: Row, device: str, device_index: int) -> Row:
    return (
        _add_id_suffix(row | {"device": device}, f"d{device_index}")
        if device_index
        else row | {"device": device}
    )


def _add_id_suffix(row: Row, suffix: str) -> Row:
    """Append `suffix` to the row's ids, which can collide between two identical machines."""
    row = row.copy()
    for column in ("id", "baseline_id", "paired_baseline_id"):
        if row[column]:
            row[column] = f"{row[column]}-{suffix}"
    return row


def _assign_device_names(parts: Mapping[str, Results]) -> dict[tuple[str, str], tuple[str, int]]:
    """Map `(part name, device)` to its merged name and its index among the devices of that model."""
    parts_by_identity: dict[str, dict[object, list[str]]] = {}
    for name, part in parts.items():
        for device, device_rows in group_by(part.rows, lambda row: row["device"]).items():
            host = (
                None
                if device_rows[0]["device_kind"] == "target"
                else part.manifest.get("host", {}).get("name")
            )
            driver_views = frozenset(
                (row["device_uuid"], row["driver"], row["compiler"]) for row in device_rows
            )
            parts_by_identity.setdefault(device, {}).setdefault((host, driver_views), []).append(name)
    return {
        (name, device): (f"{device} [{names[0]}]" if len(identities) > 1 else device, device_index)
        for device, identities in parts_by_identity.items()
        for device_index, names in enumerate(identities.values())
        for name in names
    }
