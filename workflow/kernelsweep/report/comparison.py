"""A comparison of two runs as terminal output, Markdown or JSON."""

from collections import Counter

from pydantic_core import to_json
from rich.console import Group, RenderableType
from rich.text import Text

from kernelsweep.analysis.comparison import RunComparison
from kernelsweep.analysis.labels import format_count, summarize_message
from kernelsweep.report import markdown, terminal
from kernelsweep.report.escaping import escape_markdown, strip_control_characters
from kernelsweep.report.tables import TextTable

MAX_TERMINAL_ROWS = 40
MAX_MARKDOWN_TABLE_LENGTH = 15_000


def format_json(comparison: RunComparison) -> str:
    return to_json(comparison, indent=2, inf_nan_mode="strings", ensure_ascii=True).decode()


def format_markdown(comparison: RunComparison) -> str:
    blocks = [
        f"# {escape_markdown(_format_conclusion(comparison))}",
        escape_markdown(_format_scope(comparison)),
    ]
    for title, content in _build_tables(comparison).items():
        blocks += [f"## {title}", markdown.format_table(content, MAX_MARKDOWN_TABLE_LENGTH)]
    return "\n\n".join(blocks)


def render_terminal(comparison: RunComparison) -> RenderableType:
    parts: list[RenderableType] = []
    for title, content in reversed(_build_tables(comparison).items()):
        parts += [
            Text(title, "bold"),
            terminal.render_table(TextTable(content.header, content.rows[:MAX_TERMINAL_ROWS])),
        ]
        if len(content.rows) > MAX_TERMINAL_ROWS:
            parts.append(
                Text(f"… and {len(content.rows) - MAX_TERMINAL_ROWS:,} more; --format json lists them all")
            )
        parts.append(Text())
    style = "bold red" if comparison.regression else "bold green"
    return Group(
        *parts,
        Text(strip_control_characters(_format_scope(comparison))),
        Text(_format_conclusion(comparison), style),
    )


def _format_conclusion(comparison: RunComparison) -> str:
    if not comparison.regression:
        return "No regression"
    kinds = Counter(change.kind for change in comparison.changes if change.effect == "regression")
    causes = [f"{count:,} in {kind}" for kind, count in kinds.items()]
    return f"Regression: {', '.join(causes) or 'the variants are slower as a whole'}"


def _format_scope(comparison: RunComparison) -> str:
    kinds = Counter(change.kind for change in comparison.changes)
    unmatched_counts = "".join(f", {kinds[kind]:,} {kind}" for kind in ("removed", "added") if kinds[kind])
    common = format_count(comparison.matched, "variant")
    return f"From {comparison.before} to {comparison.after}: {common} in common{unmatched_counts}."


def _build_tables(comparison: RunComparison) -> dict[str, TextTable]:
    """Return the non-empty tables by title, the most important first."""

    def build_change_table(*effects: str) -> TextTable:
        listed = [change for change in comparison.changes if change.effect in effects]
        rows = [
            (change.variant, change.device, change.kind, change.effect, change.description)
            for change in listed
        ]
        return TextTable(("variant", "device", "what", "effect", "change"), rows)

    shifts = [
        (
            device,
            f"{shift.variants:,}",
            f"{shift.overall - 1:+.1%}{' (slower)' if shift.regression else ''}",
            f"{shift.drift - 1:+.1%}",
            f"{shift.scatter:.1%}",
            f"{shift.detectable:.1%}",
        )
        for device, shift in comparison.shifts.items()
    ]
    setup = [
        (item, *("" if value is None else summarize_message(str(value)) for value in values))
        for item, values in comparison.setup.items()
    ]
    tables = {
        "Regressions": build_change_table("regression"),
        "Other changes": build_change_table("improvement", "change"),
        "Times": TextTable(("device", "timed", "median change", "drift", "scatter", "detectable"), shifts),
        "Differences in set-up": TextTable(("item", "before", "after"), setup),
    }
    return {title: content for title, content in tables.items() if content.rows}
