"""Parse textual assembly: PTX, and AMD's amdgcn and r600."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from kernelsweep.core.hashing import compute_hash

_TOKEN = re.compile(r"[%.$\w]+")
# Compiler-generated names: labels, and PTX's virtual registers, parameters and stack.
_GENERATED_NAME = re.compile(r"\.L\w+|\$L\w+|L?BB\d+_\d+|%[a-z]+\d+|\w+_param_\d+|__local_depot\d+")

_PTX_IGNORED = re.compile(r"//.*|^\s*\.(?:loc|file|reg)\s.*", re.MULTILINE)
_PTX_START = re.compile(
    r"^(?:\.(?:visible|weak|extern|common)\s+)*"
    r"(?:\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(?P<function>[$\w]+)"
    r"|\.(?:global|const|shared)\s(?:\s*\.\w+(?:\s+\d+)?)*\s+(?P<data>[$\w]+)|\.section)",
    re.MULTILINE,
)
_PTX_OPCODE = re.compile(r"(?:^|[{;])[ \t]*(?:@!?%?\w+\s+)?([a-z][\w.:]*)(?<!:)(?=[\s;])", re.MULTILINE)

_AMD_START = re.compile(r"^\s*\.type\s+([^.\s,][^\s,]*),@(?:function|object)", re.MULTILINE)
_AMD_KEPT = re.compile(r"^\s*(?:\.L?BB|\.(?:long|short|byte|quad|ascii|asciz|zero)\b|[^.\s])")
_AMDGCN_OPCODE = re.compile(r"^\s+([a-z]\w+?)(?:_e32|_e64)?(?=\s|$)", re.MULTILINE)
_R600_OPCODE = re.compile(r"^\s+(?!ALU|PAD|Fetch)([A-Z]\w+)(.*)", re.MULTILINE)
# Cayman has no transcendental slot: these are issued in every vector slot, and printed once per slot.
_R600_REPEATED = re.compile(r"MUL(?:LO|HI)|RECIP|SQRT|EXP_|LOG_|SIN|COS")


def split_ptx_module(text: str) -> dict[str, str]:
    """Return the text of each function and variable of a PTX module, by name."""
    text = _PTX_IGNORED.sub("", text)
    starts = list(_PTX_START.finditer(text))
    ends = [match.start() for match in starts[1:]] + [len(text)]
    return {
        name: "\n".join(line.rstrip() for line in text[match.start() : end].splitlines() if line.strip())
        for match, end in zip(starts, ends, strict=False)
        if (name := match["function"] or match["data"])
    }


def split_amd_sections(text: str) -> dict[str, str]:
    """Return the text of each function and variable by name, including the compiler's comments."""
    pieces = _AMD_START.split(text.partition("\t.ident")[0])
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def strip_amd_directives(section: str) -> str:
    """Return the instructions, labels and data of `section`, without directives or comments."""
    body = re.split(r"^\.Lfunc_end|^\s*\.size", section, maxsplit=1, flags=re.MULTILINE)[0]
    lines = (line.partition(";")[0].rstrip() for line in body.splitlines())
    return "\n".join(line for line in lines if _AMD_KEPT.match(line))


def find_reachable_symbols(parts: Mapping[str, str], entries: Iterable[str]) -> list[str]:
    """Return the keys of `parts` reachable from `entries`, in order of first use; all if no entry matches."""
    names = [name for name in dict.fromkeys(entries) if name in parts] or list(parts)
    for name in names if len(names) < len(parts) else ():
        names += [
            token
            for token in dict.fromkeys(_TOKEN.findall(parts[name]))
            if token in parts and token not in names
        ]
    return names


def hash_normalized_listing(listing: str, names: Iterable[str], *extra_values: object) -> str:
    """Hash `listing` with `names`, labels and virtual registers renumbered in order of first appearance."""
    defined_names, replacements = set(names), dict[str, str]()

    def normalize_token(match: re.Match[str]) -> str:
        token = match[0]
        if token not in replacements:
            replacements[token] = (
                f"#{len(replacements)}"
                if token in defined_names or _GENERATED_NAME.fullmatch(token)
                else token
            )
        return replacements[token]

    return compute_hash(_TOKEN.sub(normalize_token, listing), *extra_values)


def count_ptx_opcodes(listing: str) -> Counter[str]:
    return Counter(_PTX_OPCODE.findall(listing))


def count_amdgcn_opcodes(listing: str) -> Counter[str]:
    return Counter(_AMDGCN_OPCODE.findall(listing))


def count_r600_opcodes(listing: str) -> Counter[str]:
    return Counter(
        opcode
        for opcode, operands in _R600_OPCODE.findall(listing)
        if not (_R600_REPEATED.match(opcode) and "MASKED" in operands)
    )
