"""report.md: the recommendations and their reasons, short enough for a pull request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernelsweep.analysis.answers import build_answers
from kernelsweep.analysis.findings import FINDINGS
from kernelsweep.analysis.headline import PASSING_STATUSES, Severity
from kernelsweep.analysis.labels import (
    format_count,
    format_device_label,
    format_full_label,
    group_by,
    summarize_message,
)
from kernelsweep.analysis.recommendation import KernelRecommendations
from kernelsweep.core.files import write_atomic
from kernelsweep.core.row import Row
from kernelsweep.report.escaping import escape_markdown as text
from kernelsweep.report.opening import (
    Block,
    CommandBlock,
    HeadingBlock,
    LinksBlock,
    Opening,
    TableBlock,
    TextBlock,
)
from kernelsweep.report.tables import (
    UNCONFIRMED_NOTE,
    TextTable,
    build_recommendation_table,
    build_setup_table,
    format_status_counts,
    is_unconfirmed,
)
from kernelsweep.report.tuning_opening import build_tuning_opening
from kernelsweep.results.manifest import Manifest

# GitHub limits a comment to 65,536 characters. These limits divide that among the unbounded sections.
MAX_ANSWERS_LENGTH, MAX_DETAILS_LENGTH, MAX_FAILURES_LENGTH, MAX_SETUP_LENGTH = 12_000, 32_000, 8_000, 5_000
VARIANTS_PER_TABLE = 24


def write_markdown(rows: Sequence[Row], manifest: Manifest, output_directory: Path) -> None:
    kernels = build_answers(rows, manifest)
    if tuning := manifest.get("tuning"):
        answer_blocks = _format_opening(build_tuning_opening(tuning, kernels[0]))
    else:
        answer_blocks = ["## What to use", format_table(_build_answer_table(kernels), MAX_ANSWERS_LENGTH)]
    blocks = [
        f"# Study {text(str(manifest['name']))}",
        f"{format_count(len(rows), 'variant')}: {text(format_status_counts(manifest['statuses']))}.",
        *answer_blocks,
        "## Why the others are not better",
        *_truncate_blocks(
            MAX_DETAILS_LENGTH, _format_details(kernels), "More kernels and sizes are in report.html."
        ),
        *([text(UNCONFIRMED_NOTE)] if any(map(is_unconfirmed, rows)) else []),
        *_format_failures(rows),
        *_format_findings(rows),
        "## Set-up",
        format_table(build_setup_table(manifest), MAX_SETUP_LENGTH),
    ]
    write_atomic(output_directory / "report.md", _encode_blocks(blocks))


def render_opening_markdown(opening: Opening) -> bytes:
    """Return a report that consists of `opening` alone."""
    return _encode_blocks(_format_opening(opening, level=1))


def _encode_blocks(blocks: Iterable[str]) -> bytes:
    return ("\n\n".join(blocks) + "\n").encode(errors="backslashreplace")


def _format_opening(opening: Opening, level: int = 2) -> list[str]:
    headline = opening.headline
    blocks = [
        f"{'#' * level} {text(opening.title)}",
        _format_answer(headline.severity, headline.answer, headline.detail),
        *map(text, headline.failures),
        *filter(None, (_format_block(block, level + 1) for block in opening.blocks)),
    ]
    return list(_truncate_blocks(MAX_ANSWERS_LENGTH, blocks, "The rest is in report.html."))


def _format_block(block: Block, heading_level: int) -> str:
    match block:
        case HeadingBlock():
            return f"{'#' * heading_level} {text(block.text)}"
        case TextBlock():
            return text(block.text)
        case CommandBlock():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{fence}\n{block.text}\n{fence}"
        case LinksBlock():
            return "\n".join(f"- [{text(label)}](./{href})" for label, href in block.links)
        case TableBlock():
            return format_table(block.table, MAX_ANSWERS_LENGTH // 3)
    return ""


def _format_severity(severity: Severity) -> str:
    """Markdown has no colours, so the severity is spelled out."""
    return severity.replace("-", " ")


def _format_answer(severity: Severity, answer: str, detail: str) -> str:
    prefix = "" if severity == Severity.RECOMMENDED else f"({_format_severity(severity)}) "
    return f"{prefix}**{text(answer.removesuffix('.'))}.** {text(detail)}".rstrip()


def format_table(content: TextTable, max_length: int) -> str:
    lines = (f"| {' | '.join(map(text, cells))} |" for cells in content.rows)
    header_lines = [f"| {' | '.join(content.header)} |", f"|{' --- |' * len(content.header)}"]
    return "\n".join(
        [
            *header_lines,
            *_truncate_blocks(max_length, lines, f"\nCut short: there are {len(content.rows):,} rows."),
        ]
    )


def _truncate_blocks(max_length: int, blocks: Iterable[str], notice: str) -> Iterator[str]:
    for block in blocks:
        max_length -= len(block) + 2
        if max_length < 0:
            yield notice
            return
        yield block


def _build_answer_table(kernels: Sequence[KernelRecommendations]) -> TextTable:
    """Return the headlines. Those with failures are first, so that truncation drops them last."""
    rows = [
        (
            kernel.kernel,
            kernel.device,
            kernel.recommendations[0].size,
            _format_severity(kernel.severity),
            kernel.headline.answer,
            " ".join([kernel.headline.detail, *kernel.failures]),
        )
        for kernel in sorted(kernels, key=lambda kernel: not kernel.failures)
    ]
    return TextTable(("kernel", "device", "size", "outcome", "answer", "result"), rows)


def _format_details(kernels: Sequence[KernelRecommendations]) -> Iterator[str]:
    """Yield one section per recommendation, with every kernel's largest size before any second size."""
    ranked = [
        (rank, kernel, recommendation)
        for kernel in kernels
        for rank, recommendation in enumerate(kernel.recommendations)
    ]
    for _, kernel, recommendation in sorted(ranked, key=lambda entry: entry[0]):
        title = f"Kernel {kernel.format_title(recommendation.size)}"
        omitted_count = len(recommendation.rows) - VARIANTS_PER_TABLE
        yield "\n\n".join(
            [
                f"### {text(title)}",
                _format_answer(recommendation.severity, recommendation.answer, recommendation.detail),
                format_table(
                    build_recommendation_table(recommendation, VARIANTS_PER_TABLE), MAX_DETAILS_LENGTH
                ),
                *([f"{omitted_count:,} more are in report.html."] if omitted_count > 0 else []),
            ]
        )


def _format_failures(rows: Sequence[Row]) -> list[str]:
    failed = [row for row in rows if row["status"] not in PASSING_STATUSES]
    causes = group_by(failed, lambda row: (row["kernel"], row["status"], summarize_message(row["message"])))
    cells = [
        (
            format_full_label(cause_rows[0]),
            format_device_label(cause_rows[0]),
            str(len(cause_rows) - 1 or ""),
            status,
            cause,
        )
        for (_, status, cause), cause_rows in causes.items()
    ]
    header = ("variant", "device", "others like it", "status", "cause")
    unverified = any(row["status"] == "unverified" for row in failed)
    return (
        [
            "## Failures and unverified variants" if unverified else "## Failures",
            format_table(TextTable(header, cells), MAX_FAILURES_LENGTH),
        ]
        if failed
        else []
    )


def _format_findings(rows: Sequence[Row]) -> list[str]:
    finding_codes = {code for row in rows for code in row["findings"] or ()}
    lines = [
        f"- **{code}**: {finding.explanation} {finding.remedy}"
        for code, finding in FINDINGS.items()
        if code in finding_codes
    ]
    return ["## Findings", "\n".join(lines)] if lines else []
