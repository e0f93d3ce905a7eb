"""Respell what NVIDIA's compiler accepts and clang does not. Every offset is preserved."""

import re

from kernelsweep.transform.builtins.cuda_types import HALF_SPELLINGS
from kernelsweep.transform.frontend.preprocessor import blank_text

_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
# From crt/host_defines.h. None of them affects a type or a value.
_HINT = re.compile(
    rf"\b__(?:cluster_dims|block_size|maxnreg|local_maxnreg)__\s*{_ARGUMENTS}"
    r"|\b__(?:inline_hint|nv_pure|no_return)__\b"
)
_ASSEMBLY = re.compile(r'\b(?:asm|__asm__)\b[\w\s]*\((?:\s*"(?:[^"\\]|\\.)*")+')
_REGISTER = re.compile(r"(?<!%)%(?=[a-z]{2})")
_PAIR_FACTORIES = {
    f"{name}2": f"make_{spelling.conversion_name}2"
    for spelling in HALF_SPELLINGS
    for name in (spelling.scalar, *spelling.aliases)
}
_PAIR_CONSTRUCTOR = re.compile(rf"\b({'|'.join(_PAIR_FACTORIES)})(\s+\w+)?\s*\(")
_NUMBER_NAME = "|".join(("float", "double", "int", *(name[:-1] for name in _PAIR_FACTORIES)))
_PARAMETER = re.compile(rf"\s*(?:\w+\s+\w|(?:{_NUMBER_NAME})\d*\s*[*&,])")
_PUNCTUATION = re.compile(r"[(){},]")
PAIR_CONSTRUCTORS = {name[:-1] + "_": factory for name, factory in _PAIR_FACTORIES.items()}
"""The function that the parser sees for `half2(a, b)`, and the built-in that the tree reports instead."""


def blank_hints(code: str) -> str:
    """Return `code` without the attributes that only affect code generation or the launch."""
    return _HINT.sub(lambda match: blank_text(match[0]), code)


def respell_registers(code: str) -> str:
    """Mask `%laneid` in inline PTX: NVIDIA's compiler parses a register, and clang an invalid operand."""
    return _ASSEMBLY.sub(lambda match: _REGISTER.sub("_", match[0]), code)


def respell_pair_constructors(code: str) -> str:
    """The parser's `half2` is a vector, with no constructor: use a function, or braces in a declaration."""
    for match in list(_PAIR_CONSTRUCTOR.finditer(code)):
        depth = comma_count = 0
        for last in _PUNCTUATION.finditer(code, match.end() - 1):
            depth += (last[0] in "({") - (last[0] in ")}")
            comma_count += last[0] == "," and depth == 1
            if depth == 0:
                break
        if comma_count != 1:
            continue
        if not match[2]:
            code = f"{code[: match.end(1) - 1]}_{code[match.end(1) :]}"
        elif not _PARAMETER.match(code, match.end()) and code[last.end() :].lstrip().startswith(";"):
            code = f"{code[: match.end() - 1]}{{{code[match.end() : last.start()]}}}{code[last.end() :]}"
    return code
