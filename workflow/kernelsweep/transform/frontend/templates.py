"""Suggests arguments for kernel templates, which have no AST until they are instantiated."""

import re

from kernelsweep.transform.ast import TranslationUnit
from kernelsweep.transform.frontend.hostcode import TEMPLATE, get_function_name

_KERNEL = re.compile(rf"({TEMPLATE.pattern})([^;{{}}]*\b__global__\b[^;{{}}]*)")
_NESTED = re.compile(r"<[^<>]*>|\([^()]*\)")
_GUESSES = {"typename": "float", "class": "float", "bool": "false"}
GUESSED_SIZE = 16


def suggest_template_arguments(unit: TranslationUnit) -> dict[str, str]:
    """Return arguments by template name: `<>` if all have defaults, else the host's launch, else a guess."""
    suggestions: dict[str, str] = {}
    for head, declarator in _KERNEL.findall(unit.code):
        name, parameters = (
            get_function_name(declarator),
            _NESTED.sub("", head.partition("<")[2][:-1]).split(","),
        )
        if not name:
            continue
        guesses = [
            next((_GUESSES[word] for word in parameter.split() if word in _GUESSES), str(GUESSED_SIZE))
            for parameter in parameters
            if "=" not in parameter
        ]
        entries = (kernel.entry for kernel in unit.kernels.values() if kernel.name == name)
        launched = next((entry[entry.index("<") :] for entry in entries if "<" in entry), None)
        suggestions.setdefault(name, launched if guesses and launched else f"<{', '.join(guesses)}>")
    return suggestions
