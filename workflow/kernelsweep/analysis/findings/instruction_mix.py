"""Classification of opcodes for the findings. A new instruction set is one entry of `OPCODE_PATTERNS`."""

import re
from collections import Counter, defaultdict
from functools import cache

from kernelsweep.core.row import Row

_PTX_MATHS = r"(?:add|sub|mul|fma|mad|div|rcp|sqrt|rsqrt|min|max|ex2|lg2|sin|cos|tanh)(?:\.\w+)*"
_AMD_MATHS = r"(?:v|library)_(?!cvt|cmp|pack|pk_mov)\w+"
_X86_MATHS = r"v?(?:add|sub|mul|div|sqrt|min|max|rcp\d*|rsqrt\d*|fn?m(?:add|sub)\d*)[sp]"
_FLOAT = r"b?f(?:16|32|64)(?:x2)?"

# The first pattern that matches a whole opcode gives its kind. NVIDIA code is classified by its PTX, because
# SASS uses the same opcodes for scalar and paired halves, and for moves and conversions.
OPCODE_PATTERNS = {
    "ptx": {
        "conversion": rf"cvt(?:\.(?:r[nzmp]|ftz|sat))*\.({_FLOAT})\.(?!\1){_FLOAT}",
        "fp64": rf"{_PTX_MATHS}\.f64",
        "fp32": rf"{_PTX_MATHS}\.f32",
        "paired": rf"{_PTX_MATHS}\.b?f16x2",
        "single": rf"{_PTX_MATHS}\.b?f16",
    },
    "amdgcn": {
        "conversion": r"v_cvt_(?:pkrtz_)?f\d+_f\d+\w*",
        "fp32": rf"v_(?:mad|fma)_mix\w+|{_AMD_MATHS}_f32(?:_sdwa|_dpp)?",
        "paired": r"v_pk_\w+_f16",
        "single": rf"{_AMD_MATHS}_f16(?:_sdwa)?",
        "fp64": rf"{_AMD_MATHS}_f64",
    },
    "r600": {
        "conversion": r"FLT(?:16|32)_TO_FLT\d+",
        "fp32": r"ADD|MUL|FMA|MULADD|\w+_IEEE|M(?:IN|AX)(?:_DX10)?|SIN|COS",
    },
    "x86": {
        "conversion": r"v?cvt[sp][hsd]2[sp][hsd]x?",
        "fp64": rf"{_X86_MATHS}d",
        "fp32": rf"{_X86_MATHS}s",
        "paired": rf"{_X86_MATHS}h",
    },
}


@cache
def _classify_opcode(isa: str, opcode: str) -> str:
    return next(
        (kind for kind, pattern in OPCODE_PATTERNS.get(isa, {}).items() if re.fullmatch(pattern, opcode)), ""
    )


class InstructionMix:
    """A row's static instruction counts by kind."""

    def __init__(self, row: Row) -> None:
        # pyarrow returns a map as a list of pairs by default.
        self.machine_opcodes: dict[str, int] = dict(row["instructions"] or ())
        ptx = dict(row["ptx_instructions"] or ())
        self.isa: str = "ptx" if ptx else row["isa"] or ""
        self.opcodes: dict[str, int] = ptx or self.machine_opcodes
        self._by_kind: dict[str, dict[str, int]] = defaultdict(dict)
        for opcode, count in self.opcodes.items():
            self._by_kind[_classify_opcode(self.isa, opcode)][opcode] = count

    def count_kinds(self, *kinds: str) -> int:
        return sum(sum(self._by_kind[kind].values()) for kind in kinds)

    def count_prefixes(self, *prefixes: str) -> int:
        return sum(count for opcode, count in self.opcodes.items() if opcode.startswith(prefixes))

    def format_examples(self, kind: str) -> str:
        """Format the most common opcodes of `kind`, such as `3 × fma.rn.f64, 1 × add.f64`."""
        return ", ".join(
            f"{count} × {opcode}" for opcode, count in Counter(self._by_kind[kind]).most_common(3)
        )
