"""Finding the cause of a failure in a log of clang, NVRTC, ptxas, or the Intel, NVIDIA or PoCL driver."""

import re

# The first such label in a line is its severity: the text of a warning may contain "error:".
_SEVERITY = re.compile(
    r"(?:^|[\s:])(?:(?P<error>(?i:error|fatal)|[A-Z]\w*Error)|(?i:warning|note|remark|info))"
    r"(?: #?[A-Z]*\d+(?:-D)?)?\s*:"
)
_NUMBERED_EXCERPT = re.compile(r"\d*\s*\|")
_LOCATION = re.compile(r"\S+(?::\d+|\(\d+\)):")
_CARET = re.compile(r"[\s~]*\^[\s~]*")
_PROGRESS = re.compile(
    r"(?:Compilation|Linking|Device build|Build) (?:started|done|failed|terminated)\.?"
    r"|Failed to build device program|Device .* failed to build the program|Error\(s\) while linking:"
    r"|Options used by backend compiler:.*|In file included from .*"
    r"|\d+ (?:catastrophic )?(?:warning|error)s? .*(?:generated|detected).*"
)


def _is_source_excerpt(line: str, next_line: str) -> bool:
    is_above_caret = _CARET.fullmatch(next_line) and not _LOCATION.match(line)
    return bool(is_above_caret or _NUMBERED_EXCERPT.match(line) or _CARET.fullmatch(line))


def find_error_lines(log: str) -> list[str]:
    """Return the distinct lines of `log` that state why it failed, in order.

    These are the diagnostics of severity error. If there are none, they are the lines without a severity,
    such as a driver's complaint about an option, and if there are none of those, all lines.
    """
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors, unlabelled = [], []
    for line, next_line in zip(lines, [*lines[1:], ""], strict=False):
        if _is_source_excerpt(line, next_line) or _PROGRESS.fullmatch(line):
            continue
        if not (severity := _SEVERITY.search(line)):
            unlabelled.append(line)
        elif severity["error"]:
            errors.append(line)
    return list(dict.fromkeys(errors or unlabelled or lines))


def find_first_error(log: str) -> str:
    return next(iter(find_error_lines(log)), "")


def prepend_first_error(log: str) -> str:
    """Return `log` so that it starts with its first error, which then survives truncation."""
    first_error = find_first_error(log)
    return log if log.startswith(first_error) else f"{first_error}\n\n{log}"
