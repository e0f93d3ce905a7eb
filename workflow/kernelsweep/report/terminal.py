"""What `kernelsweep run` prints at the end."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kernelsweep.analysis.answers import build_answers
from kernelsweep.analysis.headline import Headline, Severity
from kernelsweep.analysis.labels import format_count, format_list, format_variant_label, group_by
from kernelsweep.analysis.recommendation import KernelRecommendations
from kernelsweep.core.row import Row
from kernelsweep.report.escaping import strip_control_characters
from kernelsweep.report.tables import (
    UNCONFIRMED_NOTE,
    TextTable,
    build_recommendation_table,
    format_status_counts,
    is_unconfirmed,
)
from kernelsweep.results.manifest import Manifest

# More lines would scroll the recommendations off screen, and rich takes about 1 ms to lay out each.
MAX_LINES = 64
MAX_NAMES_PER_FINDING = 4
SEVERITY_COLOURS = {
    Severity.RECOMMENDED: "green",
    Severity.PARTIAL_FAILURE: "yellow",
    Severity.NO_CORRECT_VARIANT: "red",
    Severity.UNVERIFIED: "magenta",
    Severity.NOT_REPEATABLE: "bright_magenta",
    Severity.COMPILED_ONLY: "cyan",
    Severity.NO_RECOMMENDATION: "default",
}


def render_summary(rows: Sequence[Row], manifest: Manifest | None = None) -> RenderableType:
    """Render the recommendation for each kernel and device at its largest size, within `MAX_LINES`."""
    kernels = build_answers(rows, manifest or {})
    if len(kernels) > MAX_LINES:
        kernels.sort(key=lambda kernel: not kernel.failures)
    shown = kernels[:MAX_LINES]
    limit = MAX_LINES // max(len(shown), 1)
    parts = [part for kernel in shown for part in _render_section(kernel, limit)]
    counts = format_status_counts(Counter(row["status"] for row in rows))
    listed_count = sum(min(len(kernel.recommendations[0].rows), limit) for kernel in shown if limit > 1)
    overflow_note = " The report lists them all." if listed_count < len(rows) else ""
    if limit > 1 and any(
        is_unconfirmed(row) for kernel in shown for row in kernel.recommendations[0].rows[:limit]
    ):
        parts.append(Text(UNCONFIRMED_NOTE, "dim"))
    return Group(*parts, Text(f"{format_count(len(rows), 'variant')}: {counts}.{overflow_note}"))


def render_headline(headline: Headline) -> Text:
    """Render the answer in the colour of its severity, with one line for each failure."""
    colour = SEVERITY_COLOURS[headline.severity]
    return Text.assemble(
        (strip_control_characters(f"{headline.answer.removesuffix('.')}."), f"bold {colour}"),
        strip_control_characters(headline.detail and f" {headline.detail}"),
        *((f"\n{strip_control_characters(failure)}", colour) for failure in headline.failures),
    )


def render_table(content: TextTable, omitted_columns: Container[str] = ()) -> Table:
    """Render `content` without its empty columns. Cells are `Text`, which rich does not parse as markup."""
    column_indices = [
        index
        for index, name in enumerate(content.header)
        if name not in omitted_columns and any(cells[index] for cells in content.rows)
    ]
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in column_indices:
        result.add_column(content.header[index], overflow="fold")
    for cells in content.rows:
        result.add_row(*(Text(strip_control_characters(cells[index])) for index in column_indices))
    return result


def _render_section(kernel: KernelRecommendations, limit: int) -> Iterator[RenderableType]:
    recommendation = kernel.recommendations[0]
    yield Text(strip_control_characters(kernel.format_title(recommendation.size)), "bold")
    yield render_headline(kernel.headline)
    if limit > 1:
        # The omitted columns would not fit in 80 characters.
        yield render_table(
            build_recommendation_table(recommendation, limit), omitted_columns=("interval", "findings")
        )
        findings = [(code, row) for row in recommendation.rows[:limit] for code in row["findings"] or ()]
        for code, entries in group_by(findings, lambda entry: entry[0]).items():
            names = [format_variant_label(row, recommendation.shared_axes) for _, row in entries]
            line = f"{code}: {format_list(names, MAX_NAMES_PER_FINDING, ', ')}"
            yield Text(strip_control_characters(line), "dim")
    yield Text()
