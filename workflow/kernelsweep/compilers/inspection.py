"""Extract a binary's listing, opcode counts, registers, spills and normalised code hash."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernelsweep.compilers import assembly, sass, x86
from kernelsweep.compilers.binary import Binary, MachineCode

# ptxas prints this for NVRTC, and for NVIDIA's OpenCL under -cl-nv-verbose.
_PTXAS_PROPERTIES = re.compile(
    r"Function properties for (\S+)\n.*?(\d+) bytes spill stores.*(?:\n.*Used (\d+) registers)?"
)


def inspect_binaries(binaries: Sequence[Binary]) -> list[MachineCode]:
    """Inspect each binary's entries and their callees. nvdisasm runs once per architecture."""
    cubins = {
        index: sass.extract_functions(binary)
        for index, binary in enumerate(binaries)
        if binary.format == "cubin"
    }
    by_arch: dict[str, list[bytes]] = defaultdict(list)
    for index, (functions, _) in cubins.items():
        by_arch[binaries[index].arch] += functions.values()
    disassembly = {arch: sass.disassemble_functions(arch, codes) for arch, codes in by_arch.items()}
    return [
        _inspect_cubin(binary, *cubins[index], disassembly[binary.arch])
        if index in cubins
        else _INSPECTORS[binary.format](binary)
        for index, binary in enumerate(binaries)
    ]


def _inspect_cubin(
    binary: Binary,
    functions: Mapping[str, bytes],
    code_hash: str,
    disassembly: Mapping[bytes, sass.SassFunction],
) -> MachineCode:
    code = replace(_read_ptx_listing(binary, binary.text)[0], code_hash=code_hash)
    if not disassembly:
        return code
    listing = "\n".join(f"{name}:\n{disassembly[raw].listing}\n" for name, raw in functions.items())
    counts = sum((disassembly[raw].instructions for raw in functions.values()), Counter[str]())
    return replace(code, isa="sass", listing=listing, instructions=dict(counts))


def _read_ptx_listing(binary: Binary, text: str) -> tuple[MachineCode, list[str]]:
    parts = assembly.split_ptx_module(text)
    names = assembly.find_reachable_symbols(parts, binary.names.values())
    listing = "".join(f"{parts[name]}\n" for name in names)
    counts = dict(assembly.count_ptx_opcodes(listing))
    properties = [match for match in _PTXAS_PROPERTIES.findall(binary.log) if match[0] in names]
    registers = max(
        (int(register_count) for _, _, register_count in properties if register_count), default=None
    )
    spill_bytes = max((int(stores) for _, stores, _ in properties), default=None)
    return MachineCode(None, "ptx", listing, counts, listing, counts, registers, spill_bytes), names


def _inspect_ptx(binary: Binary) -> MachineCode:
    code, names = _read_ptx_listing(
        binary, binary.text or binary.image.rstrip(b"\0").decode(errors="replace")
    )
    # The driver compiles PTX further, and an option such as -cl-nv-maxrregcount shows only in the registers.
    code_hash = assembly.hash_normalized_listing(code.listing, names, code.registers, code.spill_bytes)
    return replace(code, code_hash=code_hash) if names else MachineCode()


def _inspect_amd(binary: Binary) -> MachineCode:
    sections = assembly.split_amd_sections(binary.text)
    parts = {name: assembly.strip_amd_directives(section) for name, section in sections.items()}
    names = assembly.find_reachable_symbols(parts, binary.names.values())
    listing = "".join(f"{parts[name]}\n" for name in names)
    annotated_text = "".join(sections[name] for name in names)
    registers: int | None
    if binary.format == "r600":
        counts, spill_bytes = assembly.count_r600_opcodes(listing), None
        registers = max((int(number) + 1 for number in re.findall(r"\bT(\d+)\.", listing)), default=0)
    else:
        counts = assembly.count_amdgcn_opcodes(listing)
        registers = max(map(int, re.findall(r"; (?:Total)?NumVgprs: (\d+)", annotated_text)), default=None)
        spill_bytes = sum(map(int, re.findall(r"(\d+)-byte Folded Spill", annotated_text)))
    # Denormal handling and local memory are set in the kernel's descriptor, not by its instructions.
    modes = re.findall(r"; (?:FloatMode|IeeeMode|LDSByteSize): \d+", annotated_text)
    code_hash = assembly.hash_normalized_listing(listing, names, binary.arch, modes)
    return MachineCode(
        code_hash, binary.format, listing, dict(counts), registers=registers, spill_bytes=spill_bytes
    )


_INSPECTORS = {
    "ptx": _inspect_ptx,
    "amdgcn": _inspect_amd,
    "r600": _inspect_amd,
    "driver": x86.inspect_binary,
}
