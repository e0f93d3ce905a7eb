"""The stored result of a tuning run: the content of tuning.json, which the manifest repeats under `tuning`.

Every format takes its answer from this summary, so a report that is rebuilt later gives the same one.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelsweep.analysis.headline import Headline, Severity
from kernelsweep.analysis.labels import format_axis_value
from kernelsweep.core.row import Row, get_axis_columns
from kernelsweep.results.manifest import Manifest

TuningSummary = dict[str, Any]
SUMMARY_FILE, TUNED_DIRECTORY = "tuning.json", "tuned"


def get_tuning_headline(summary: TuningSummary) -> Headline:
    return Headline(Severity(summary["severity"]), summary["answer"], failures=summary["failures"])


def list_tuning_summaries(manifest: Manifest) -> Iterator[tuple[str, TuningSummary]]:
    """Yield `(part name, summary)` for a tuning directory, or for each one in a merged directory."""
    for name, part in (manifest.get("merged") or {"": manifest}).items():
        if summary := part.get("tuning"):
            yield name, summary


def add_stored_tuning(manifest: Manifest, rows: Sequence[Row], directory: Path) -> Manifest:
    """Return `manifest`, with `tuning` from tuning.json if the directory predates that manifest key."""
    if "recommendations" in manifest or not str(manifest["name"]).endswith("-tuning"):
        return manifest
    # A tuning.json that is missing, corrupt or about other rows leaves the report of a plain run.
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((directory / SUMMARY_FILE).read_bytes())
        baseline = _find_search_row(summary["baseline"], rows)
        winner = summary["winner"] and _find_search_row(summary["winner"], rows)
        defaults = {
            "severity": Severity.RECOMMENDED if winner else Severity.NO_CORRECT_VARIANT,
            "failures": [],
            "objective": "time",
            "cost_label": "time",
            "device": baseline["device"],
            "winner_id": winner and winner["id"],
            "baseline_id": baseline["id"],
            "candidate_ids": [row["id"] for row in rows if row["problem"] == baseline["problem"]],
            "progress": [],
            "files": _list_tuned_files(directory) if winner else [],
        }
        return manifest | {"tuning": defaults | summary}
    return manifest


def _list_tuned_files(directory: Path) -> list[str]:
    paths = sorted((directory / TUNED_DIRECTORY).rglob("[!.]*"))
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file()]


def _find_search_row(confirmed: dict[str, Any], rows: Sequence[Row]) -> Row:
    """Return the row of the search that `confirmed`, a run on fresh inputs, repeats."""
    for row in rows:
        names = ("precision", "flags", "pack", "keep", "narrow", *get_axis_columns(row))
        if all(format_axis_value(row.get(name)) == format_axis_value(confirmed[name]) for name in names):
            return row
    raise LookupError(f"no row matches the variant {confirmed['id']}")
