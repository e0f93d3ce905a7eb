"""The machine code inside a program binary of Intel's CPU runtime, which holds a plain object file."""

from collections import Counter
from collections.abc import Mapping

from kernelsweep.compilers import assembly
from kernelsweep.compilers.binary import Binary, MachineCode
from kernelsweep.compilers.elf import ElfFile, ElfSymbol

_ELF64_MAGIC = b"\x7fELF\x02"


def inspect_binary(binary: Binary) -> MachineCode:
    """Disassemble `binary`. The result is empty unless it embeds an object file."""
    object_file = ElfFile(binary.image)[".ocl.obj"].content if binary.image.startswith(_ELF64_MAGIC) else b""
    if not object_file.startswith(_ELF64_MAGIC):
        return MachineCode()
    elf = ElfFile(object_file)
    symbols = elf.read_symbols()
    functions = [symbol for symbol in symbols if symbol.size and "text" in _get_section_name(elf, symbol)]
    names_by_address = {(symbol.section, symbol.value): symbol.name for symbol in functions}
    relocations = {
        section: {
            offset: symbols[index].name
            or names_by_address.get(
                (symbols[index].section, addend), f"{_get_section_name(elf, symbols[index])}+{addend:#x}"
            )
            for offset, index, addend in elf.read_relocations(elf.sections[section].name)
        }
        for section in {symbol.section for symbol in functions}
    }
    disassembly = {
        symbol.name: _disassemble_function(elf, symbol, relocations[symbol.section]) for symbol in functions
    }
    names = assembly.find_reachable_symbols(
        {name: text for name, (text, _) in disassembly.items()}, binary.names.values()
    )
    listing = "".join(f"{name}:\n{disassembly[name][0]}\n" for name in names)
    counts = sum((disassembly[name][1] for name in names), Counter[str]())
    constants = [section.content for section in elf.sections if "data" in section.name]
    return MachineCode(
        assembly.hash_normalized_listing(listing, names, *constants), "x86", listing, dict(counts)
    )


def _get_section_name(elf: ElfFile, symbol: ElfSymbol) -> str:
    return elf.sections[symbol.section].name if symbol.section < len(elf.sections) else ""


def _disassemble_function(
    elf: ElfFile, symbol: ElfSymbol, relocations: Mapping[int, str]
) -> tuple[str, Counter[str]]:
    """Return the listing and opcode counts of `symbol`. `relocations` maps offsets to symbol names."""
    from iced_x86 import Decoder, Formatter, FormatterSyntax, Mnemonic

    code = elf.sections[symbol.section].content[symbol.value : symbol.value + symbol.size]
    decoded = list(Decoder(64, code, ip=symbol.value))
    targets = sorted(
        {instruction.near_branch_target for instruction in decoded if instruction.near_branch_target}
    )
    labels = {address: f".L{number}" for number, address in enumerate(targets)}
    pending_offsets = sorted((address for address in relocations if address >= symbol.value), reverse=True)
    formatter = Formatter(FormatterSyntax.INTEL)
    lines, counts = [], Counter[str]()
    for instruction in decoded:
        if instruction.ip in labels:
            lines.append(f"{labels[instruction.ip]}:")
        if instruction.mnemonic == Mnemonic.NOP:
            continue
        opcode = formatter.format_mnemonic(instruction).removesuffix(" short").removesuffix(" near")
        operands = labels.get(instruction.near_branch_target) or formatter.format_all_operands(instruction)
        text = f"{opcode} {operands}"
        while pending_offsets and pending_offsets[-1] < instruction.next_ip:
            text += f"  <{relocations[pending_offsets.pop()]}>"
        lines.append(f"    {text.rstrip()}")
        counts[opcode] += 1
    return "\n".join(lines), counts
