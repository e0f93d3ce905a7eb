"""Escaping of names and compiler messages for each output format."""

import re

# Control characters are interpreted by terminals, and bidirectional ones reorder the adjacent text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")
# An underscore within a word is no emphasis. A colon or dot is escaped only where it would start a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#$]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.")


def strip_control_characters(text: str) -> str:
    """Also escape the surrogates of a command or path that is not UTF-8."""
    return _CONTROL.sub(" ", text).encode(errors="backslashreplace").decode()


def escape_markdown(text: str) -> str:
    # GitHub treats @name as a mention even after a backslash; a word joiner prevents that.
    return _MARKUP.sub(r"\\\g<0>", strip_control_characters(text)).replace("@", "@&#8288;")


def escape_csv_cell(text: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text


def make_file_stem(text: str) -> str:
    """Reduce `text` to at most 120 bytes of word characters and hyphens."""
    return re.sub(r"[^\w]+", "-", text).strip("-").encode()[:120].decode(errors="ignore").rstrip("-")
