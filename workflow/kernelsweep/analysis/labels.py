"""Formatting of variant labels, sizes and quantities."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence

from kernelsweep.core.diagnostics import find_first_error
from kernelsweep.core.row import Row, get_axis_value


def group_by[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Group `items` by `key`, in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def format_axis_value(value: object) -> str:
    """Format 64, 64.0 and "64" alike, because a Parquet column takes the widest type among its kernels."""
    return str(value).removesuffix(".0")


def format_axes(row: Row, names: Iterable[str]) -> list[str]:
    return [f"{name}={format_axis_value(get_axis_value(row, name))}" for name in names]


def format_variant_label(row: Row, shared: Container[str] = ()) -> str:
    """Return the precision, the flags, the defines that are not in `shared`, and the tuning options."""
    words = [row["precision"]]
    if row["flags"] != "default":
        words.append(row["flags"])
    words += format_axes(row, (name for name in row["defines"] if name not in shared))
    words += [f"{name}={_format_value_names(paths)}" for name in ("keep", "narrow") if (paths := row[name])]
    if (row["pack"] or 1) > 1:
        words.append(f"pack={row['pack']}")
    return " ".join(words)


def _format_value_names(paths: Iterable[str]) -> str:
    """Format `f.a`, `f.b` and `g.c` as `f.{a,b},g.c`."""
    words = []
    for function, function_paths in group_by(paths, lambda path: path[: path.rfind(".") + 1]).items():
        names = ",".join(path.removeprefix(function) for path in function_paths)
        words.append(f"{function}{{{names}}}" if function and len(function_paths) > 1 else function + names)
    return ",".join(words)


def format_full_label(row: Row) -> str:
    return " ".join([row["kernel"], format_variant_label(row), *format_axes(row, row["params"])])


def format_device_label(row: Row) -> str:
    return f"{row['device']} ({row['language']})"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def format_error_value(error: float | None) -> str:
    if error is None:
        return ""
    return f"{error:.1e}" if error and math.isfinite(error) else f"{error:g}"


def summarize_message(message: str | None, limit: int = 200) -> str:
    """Return the first error of `message`, cut to `limit` characters."""
    line = find_first_error(message or "")
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def format_list(labels: Sequence[str], limit: int, separator: str = "; ") -> str:
    """Join the first `limit` of `labels`, and count the others."""
    overflow_note = f" and {len(labels) - limit:,} more" if len(labels) > limit else ""
    return separator.join(labels[:limit]) + overflow_note


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
