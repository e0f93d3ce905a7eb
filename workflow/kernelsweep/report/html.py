"""report.html: one offline file. The recommendations are static markup; a script renders the rest."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Final

from jinja2 import Environment
from pydantic_core import to_json

from kernelsweep.analysis.answers import build_answers
from kernelsweep.analysis.findings import FINDINGS
from kernelsweep.analysis.labels import format_count, format_variant_label, group_by, summarize_message
from kernelsweep.analysis.recommendation import KernelRecommendations, Recommendation, format_error
from kernelsweep.core.files import replace_atomically
from kernelsweep.core.row import Row
from kernelsweep.report.figures import (
    build_device_figures,
    build_kernel_figures,
    build_recommendation_figures,
)
from kernelsweep.report.opening import Opening
from kernelsweep.report.source_view import build_annotation_columns, find_generated_lines
from kernelsweep.report.tables import build_setup_table, format_status_counts
from kernelsweep.report.tuning_opening import build_tuning_opening
from kernelsweep.results.manifest import Manifest
from kernelsweep.results.reader import FILE_COLUMNS, resolve_result_files

JsonMembers = Iterable[tuple[str, Any]]
PAGE_DIRECTORY = Path(__file__).with_name("page")
# Compiled at import time, which overlaps with a run's measurements.
TEMPLATE = Environment(autoescape=True).from_string((PAGE_DIRECTORY / "page.html").read_text("utf-8"))
SCRIPTS = sorted(
    (path.name for path in PAGE_DIRECTORY.glob("*.js")), key=lambda name: (name == "main.js", name)
)
MAX_CARDS, MAX_ALTERNATIVES = 9, 5
CODE_BUDGET = 12 << 20
"""The bytes of sources and listings that are embedded in the page. Further files are linked."""

OVERVIEW_COLUMNS: Final = (
    *("id", "kernel", "device", "language", "precision", "flags", "status", "indicative", "verdict"),
    *("findings", "time_s", "speedup", "speedup_low", "speedup_high", "rel_error", "checked_error"),
    *("confirmed", "registers"),
)
DETAIL_COLUMNS: Final = (
    *("message", "evidence", "plan", "time_low_s", "time_high_s", "max_abs_error", "max_ulp", "tolerance"),
    *("reference", "launch", "cache", "timer", "spill_bytes", "isa", "instructions"),
    *("baseline", "baseline_id", "update_error", "mismatch_fraction", "repeat_error", "narrowed_fraction"),
    *("drift", "paired_speedup", "paired_speedup_low", "paired_speedup_high", "pairing_error"),
    *FILE_COLUMNS,
)


def write_html(
    rows: Sequence[Row], manifest: Manifest, results_directory: Path, code_budget: float = CODE_BUDGET
) -> None:
    kernels = build_answers(rows, manifest)
    tuning = manifest.get("tuning")
    opening = build_tuning_opening(tuning, kernels[0]) if tuning else None
    ordered_rows = [
        row for kernel in kernels for recommendation in kernel.recommendations for row in recommendation.rows
    ]
    finding_counts = Counter(code for row in rows for code in row["findings"] or ())
    markup = _render_markup(
        opening,
        has_variants=True,
        name=manifest["name"],
        totals=f"{format_count(len(rows), 'variant')}: {format_status_counts(manifest['statuses'])}",
        answers=[
            (kernel, kernel.recommendations[0], _list_alternatives(kernel.recommendations[0]))
            for kernel in ([] if opening else kernels)
        ],
        as_cards=len(kernels) <= MAX_CARDS,
        findings=[
            (code, finding_counts[code], finding)
            for code, finding in FINDINGS.items()
            if code in finding_counts
        ],
        setup=build_setup_table(manifest).rows,
        study=to_json(manifest.get("study") or manifest.get("merged"), indent=2).decode(),
    )
    overview = _build_overview(kernels, ordered_rows, opening)
    details = _generate_details(ordered_rows, _read_code_files(kernels, results_directory, code_budget))
    with (
        replace_atomically(results_directory / "report.html") as temporary_path,
        temporary_path.open("wb") as file,
    ):
        _write_page(file, markup, overview, details)


def render_opening_html(name: str, opening: Opening) -> bytes:
    """Return a page that consists of `opening` alone."""
    markup = _render_markup(opening, has_variants=False, name=name, totals="", answers=[])
    _write_page(page := io.BytesIO(), markup, _build_overview([], [], opening), _generate_details([], []))
    return page.getvalue()


def _render_markup(opening: Opening | None, **variables: object) -> str:
    style = (PAGE_DIRECTORY / "page.css").read_text("utf-8")
    return TEMPLATE.render(opening=opening, style=style, **variables)


def _write_page(file: BinaryIO, markup: str, overview: dict[str, Any], details: JsonMembers) -> None:
    # A command or path that is not UTF-8 has surrogates.
    file.write(markup.encode(errors="backslashreplace"))
    # Escaping `<` prevents any string from closing the script element.
    _write_script(file, (chunk.replace(b"<", b"\\u003c") for chunk in _stream_json(overview.items())), "data")
    compressor = zlib.compressobj(1)
    compressed = b"".join([*map(compressor.compress, _stream_json(details)), compressor.flush()])
    _write_script(file, [base64.b64encode(compressed)], "details")
    _write_script(file, [(PAGE_DIRECTORY / name).read_bytes() + b"\n" for name in SCRIPTS])
    _write_script(file, [_find_plotly_script().read_bytes()])
    file.write(b"</body></html>\n")


def _generate_details(rows: Sequence[Row], code_files: JsonMembers) -> JsonMembers:
    columns = ((name, [row[name] for row in rows]) for name in DETAIL_COLUMNS)
    yield "rows", chain(columns, build_annotation_columns(rows))
    code = dict(code_files)
    yield "code", iter(code.items())
    yield "generated_lines", find_generated_lines(rows, code)


def _find_plotly_script() -> Path:
    """Locate plotly.min.js without importing plotly, which takes longer than writing the report."""
    spec = find_spec("plotly")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


def _stream_json(members: JsonMembers) -> Iterator[bytes]:
    """Encode a JSON object in chunks, so that a large study's page is never wholly in memory."""
    yield b"{"
    for index, (name, value) in enumerate(members):
        yield b"," * bool(index) + to_json(name) + b":"
        yield from (
            _stream_json(value) if isinstance(value, Iterator) else [to_json(value, inf_nan_mode="strings")]
        )
    yield b"}"


def _write_script(file: BinaryIO, chunks: Iterable[bytes], name: str | None = None) -> None:
    start = f'<script type="text/plain" id="{name}">' if name else "<script>"
    file.writelines(chain([start.encode()], chunks, [b"</script>\n"]))


def _list_alternatives(recommendation: Recommendation) -> list[tuple[str, str, str, Sequence[str]]]:
    """Return the table rows of the rejected variants, with the best of each precision first."""
    leaders = [
        precision_rows[0]
        for precision_rows in group_by(recommendation.rows, lambda row: row["precision"]).values()
    ]
    alternatives = {
        row["id"]: row
        for row in (*leaders, *recommendation.rows[: MAX_ALTERNATIVES + 1])
        if row is not recommendation.best
    }
    return [
        (
            format_variant_label(row, recommendation.shared_axes),
            format_error(row),
            recommendation.reasons[row["id"]],
            row["findings"] or (),
        )
        for row in list(alternatives.values())[: max(MAX_ALTERNATIVES, len(leaders))]
    ]


def _build_overview(
    kernels: Sequence[KernelRecommendations], ordered_rows: Sequence[Row], opening: Opening | None
) -> dict[str, Any]:
    recommendations = [recommendation for kernel in kernels for recommendation in kernel.recommendations]
    computed = {
        "variant": [
            format_variant_label(row, recommendation.shared_axes)
            for recommendation in recommendations
            for row in recommendation.rows
        ],
        "is_baseline": [row["id"] == row["baseline_id"] for row in ordered_rows],
        "size": [recommendation.size for recommendation in recommendations for _ in recommendation.rows],
        "reason": [
            recommendation.reasons.get(row["id"])
            for recommendation in recommendations
            for row in recommendation.rows
        ],
        "cause": [summarize_message(row["message"]) if row["message"] else None for row in ordered_rows],
    }
    devices = group_by(kernels, lambda kernel: kernel.device)
    return {
        "rows": chain(
            ((name, [row[name] for row in ordered_rows]) for name in OVERVIEW_COLUMNS), computed.items()
        ),
        "sections": [_build_section(kernel) for kernel in kernels],
        "opening_figures": opening.figures if opening else {},
        "devices": {
            device: build_device_figures(device_kernels) for device, device_kernels in devices.items()
        },
        "findings": {code: [finding.explanation, finding.remedy] for code, finding in FINDINGS.items()},
    }


def _build_section(kernel: KernelRecommendations) -> dict[str, Any]:
    recommendations = [
        {
            "size": recommendation.size,
            "answer": recommendation.answer,
            "detail": recommendation.detail,
            "severity": recommendation.severity,
            "failures": recommendation.failures,
            "count": len(recommendation.rows),
            "front": [row["id"] for row in recommendation.front],
            "figures": build_recommendation_figures(recommendation),
        }
        for recommendation in kernel.recommendations
    ]
    return {
        "kernel": kernel.kernel,
        "device": kernel.device,
        "severity": kernel.severity,
        "failures": kernel.failures,
        "choices": recommendations,
        "figures": build_kernel_figures(kernel),
    }


def _read_code_files(
    kernels: Sequence[KernelRecommendations], results_directory: Path, budget: float
) -> JsonMembers:
    for name, path in resolve_result_files(results_directory, _rank_code_files(kernels)):
        with path.open("rb", buffering=0) as file:
            text = file.readall().decode(errors="replace")
        yield name, text
        budget -= len(text)
        if budget < 0:
            break


def _rank_code_files(kernels: Sequence[KernelRecommendations]) -> Iterator[str | None]:
    """Return the code files by priority: the best variants first, and each kernel's largest size first."""
    ranked = [
        ((min(size_rank, 1) + min(rank, 1), rank, size_rank), row)
        for kernel in kernels
        for size_rank, recommendation in enumerate(kernel.recommendations)
        for rank, row in enumerate(recommendation.rows)
    ]
    ranked.sort(key=lambda entry: entry[0])
    return (row[column] for _, row in ranked for column in FILE_COLUMNS)
