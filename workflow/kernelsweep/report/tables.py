"""The tables that the terminal and Markdown share, as plain text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernelsweep.analysis.labels import format_duration, format_variant_label
from kernelsweep.analysis.recommendation import Recommendation, format_error
from kernelsweep.core.row import Row
from kernelsweep.results.manifest import Manifest

UNCONFIRMED_NOTE = "* Timed apart from its baseline, not interleaved; the verdict allows for drift."


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def build_recommendation_table(recommendation: Recommendation, limit: int) -> TextTable:
    """Return the first `limit` variants, each with the reason that it is not recommended."""
    header = ("variant", "time", "speed-up", "interval", "verdict", "error", "why not", "findings")
    return TextTable(header, [_format_cells(row, recommendation) for row in recommendation.rows[:limit]])


def is_unconfirmed(row: Row) -> bool:
    """Return whether the verdict is `faster` or `slower` without a paired timing to confirm it."""
    implied = row["verdict"] == "faster" and (row["paired_speedup_low"] or 0) > 1
    return row["verdict"] in ("faster", "slower") and not (row["confirmed"] or implied)


def _format_cells(row: Row, recommendation: Recommendation) -> tuple[str, ...]:
    speedup = interval = ""
    if row["speedup"] is not None:
        speedup, interval = f"{row['speedup']:.2f}×", f"{row['speedup_low']:.2f}–{row['speedup_high']:.2f}"
        if row["baseline_id"] == row["id"]:
            speedup, interval = "baseline", ""
    return (
        format_variant_label(row, recommendation.shared_axes),
        format_duration(row["time_s"]),
        speedup,
        interval,
        (row["verdict"] or row["status"]) + "*" * is_unconfirmed(row),
        format_error(row),
        recommendation.reasons.get(row["id"], "recommended").removeprefix(f"{row['status']}: "),
        ", ".join(row["findings"] or ()),
    )


def format_status_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def build_setup_table(manifest: Manifest) -> TextTable:
    """Return the set-up of the run, or of each part of a merged directory."""
    parts = manifest.get("merged") or {"": manifest}
    rows = [
        (f"{name}: {item}" if name else item, value)
        for name, part in parts.items()
        for item, value in _list_setup_items(part)
    ]
    return TextTable(("item", "value"), rows)


def _list_setup_items(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for device in manifest.get("devices", ()):
        yield f"{device['name']} ({device['language']})", _format_device(device)
    if host := manifest.get("host"):
        yield "host", f"{host['name']}, {host['system']}, Python {host['python']}"
    yield "packages", ", ".join(f"{name} {version}" for name, version in manifest.get("packages", {}).items())
    yield "seed", str(manifest.get("seed"))
    for name, sha256 in manifest.get("data_files", {}).items():
        yield name, f"SHA-256 {sha256}"
    yield "written", f"{manifest['created']}, format {manifest['format_version']}"


def _format_device(device: dict[str, Any]) -> str:
    low, high = device.get("lowest_clock_mhz"), device.get("highest_clock_mhz")
    properties = {
        "architecture": device["arch"],
        "driver": device["driver"],
        "compiler": device["compiler"],
        "highest clock": device["max_clock_mhz"] and f"{device['max_clock_mhz']} MHz",
        "clock when timed": low and f"{low:.0f}–{high:.0f} MHz",
        "timer": device.get("timer"),
        "cache": device.get("cache"),
    }
    return "; ".join(f"{name} {value}" for name, value in properties.items() if value)
