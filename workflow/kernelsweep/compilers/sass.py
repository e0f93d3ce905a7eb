"""Disassemble cubins. nvdisasm takes 0.3 s to start, so many functions are passed as one raw stream."""

import re
import shutil
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

from kernelsweep.compilers import toolkits
from kernelsweep.compilers.binary import Binary
from kernelsweep.compilers.elf import ElfFile
from kernelsweep.core.hashing import compute_hash

_INSTRUCTION_LINE = re.compile(
    r"^ +/\*([0-9a-f]+)\*/ +(?:\{ +)?((?:@\S+ +)?([A-Z][\w.]*)[^;}\n]*)", re.MULTILINE
)
_JUMPS = ("BRA", "BSSY", "CALL", "RET", "SSY", "PBK", "PCNT", "PRET", "CAL", "LEPC", "WARPSYNC.COLLECTIVE")
_ADDRESS = re.compile(r"0x[0-9a-f]+$")
_TEXT_PREFIX = ".text."


@dataclass(frozen=True)
class SassFunction:
    listing: str
    instructions: Counter[str]


def extract_functions(binary: Binary) -> tuple[dict[str, bytes], str]:
    """Return the code of each entry and callee, and a hash that covers constants but not names."""
    elf = ElfFile(binary.image)
    symbols = elf.read_symbols()
    text_sections = [section.name for section in elf.sections if section.name.startswith(_TEXT_PREFIX)]
    entry_sections = [
        _TEXT_PREFIX + name for name in binary.names.values() if _TEXT_PREFIX + name in text_sections
    ] or text_sections
    hash_parts: list[object] = [elf[name].content for name in (".nv.constant3", ".nv.global.init")]
    # Bank 4 holds the addresses of globals. `section_names` is a worklist to which callees are appended.
    section_names = [*dict.fromkeys(entry_sections), ".nv.constant4"]
    for section_name in section_names:
        name = section_name.removeprefix(_TEXT_PREFIX)
        hash_parts += [
            elf[section_name].content,
            elf[f".nv.constant2.{name}"].content,
            elf[f".nv.shared.{name}"].size,
        ]
        for offset, index, addend in elf.read_relocations(section_name):
            symbol = symbols[index]
            hash_parts.append((offset, symbol.value, addend) if symbol.section else (offset, symbol.name))
            if (
                target_section := elf.sections[symbol.section].name
            ) in text_sections and target_section not in section_names:
                section_names.append(target_section)
    code = {
        section_name.removeprefix(_TEXT_PREFIX): elf[section_name].content
        for section_name in section_names
        if section_name in text_sections
    }
    return code, compute_hash(binary.arch, *hash_parts)


def disassemble_functions(arch: str, codes: Iterable[bytes]) -> dict[bytes, SassFunction]:
    """Return the disassembly of each distinct item of `codes`, or `{}` if no nvdisasm supports `arch`."""
    distinct = list(dict.fromkeys(codes))
    starts = [0, *accumulate(map(len, distinct))]
    lines: list[list[tuple[int, str, str]]] = [[] for _ in distinct]
    if not (output := _run_nvdisasm(arch, b"".join(distinct))):
        return {}
    for address, text, opcode in _INSTRUCTION_LINE.findall(output):
        offset = int(address, 16)
        lines[bisect_right(starts, offset) - 1].append((offset, text.rstrip(), opcode))
    return {
        code: _build_function(function_lines) for code, function_lines in zip(distinct, lines, strict=True)
    }


def _build_function(lines: list[tuple[int, str, str]]) -> SassFunction:
    """Replace jump addresses with labels, so that an inserted instruction changes one line of a diff."""
    # A function is padded with a jump to itself and NOPs.
    while lines and (lines[-1][2] == "NOP" or lines[-1][1] == f"BRA {lines[-1][0]:#x}"):
        lines.pop()
    jumps = {
        offset: int(match[0], 16)
        for offset, text, opcode in lines
        if opcode.startswith(_JUMPS) and ".ABS" not in opcode and (match := _ADDRESS.search(text))
    }
    # Before Volta, each 32 bytes begin with a scheduling word, and a jump may point at that.
    addresses = [offset for offset, _, _ in lines]
    target_instructions = {
        target: addresses[min(bisect_right(addresses, target - 1), len(lines) - 1)]
        for target in jumps.values()
    }
    labels = {
        offset: f".L{number}" for number, offset in enumerate(sorted(set(target_instructions.values())))
    }
    listing = []
    for offset, text, _ in lines:
        if offset in labels:
            listing.append(f"{labels[offset]}:")
        listing.append(
            "    "
            + (_ADDRESS.sub(labels[target_instructions[jumps[offset]]], text) if offset in jumps else text)
        )
    return SassFunction("\n".join(listing), Counter(opcode for _, _, opcode in lines if opcode != "NOP"))


def _run_nvdisasm(arch: str, code: bytes) -> str:
    with tempfile.NamedTemporaryFile(prefix="kernelsweep-", suffix=".bin") as file:
        file.write(code)
        file.flush()
        for program in _find_disassemblers():
            command = [str(program), "--no-dataflow", "--binary", "SM" + arch.removeprefix("sm_"), file.name]
            result = subprocess.run(command, capture_output=True, text=True)
            if not result.returncode:
                return result.stdout
    return ""


@cache
def _find_disassemblers() -> list[Path]:
    """Return every installed nvdisasm, since CUDA 13's does not support the oldest architectures."""
    patterns = ("nvidia/cu[0-9]*/bin/nvdisasm", "bin/nvdisasm")
    installed = [
        path for root in toolkits.list_search_roots() for pattern in patterns for path in root.glob(pattern)
    ]
    on_path = [Path(path) for path in [shutil.which("nvdisasm")] if path]
    return list(dict.fromkeys(path.resolve() for path in (*installed, *on_path)))
