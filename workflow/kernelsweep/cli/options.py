"""Options that several commands take."""

import re

from kernelsweep.core.errors import InputError


def parse_define(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*(\(.*\))?", name.strip()) or "\n" in text:
        raise InputError(f"-D {text}: expected NAME or NAME=VALUE")
    return name.strip(), value if equals else "1"
