"""A minimal ELF64 reader. Parsing a cubin with pyelftools would dominate the inspection time."""

import struct
from typing import NamedTuple

_SHT_NOBITS = 8


class ElfSection(NamedTuple):
    name: str
    content: bytes
    size: int


class ElfSymbol(NamedTuple):
    name: str
    section: int
    value: int
    size: int


class ElfFile:
    def __init__(self, image: bytes) -> None:
        start, stride, count, names_index = struct.unpack_from("<Q10xHHH", image, 0x28)
        headers = [struct.unpack_from("<II16xQQ", image, start + index * stride) for index in range(count)]
        self.sections = [
            ElfSection(
                _read_string(image, headers[names_index][2] + name),
                b"" if kind == _SHT_NOBITS else image[offset : offset + size],
                size,
            )
            for name, kind, offset, size in headers
        ]
        self._by_name = {section.name: section for section in self.sections}

    def __getitem__(self, name: str) -> ElfSection:
        """Return the section `name`, or an empty section if the file has none."""
        return self._by_name.get(name) or ElfSection(name, b"", 0)

    def read_symbols(self) -> list[ElfSymbol]:
        strings, table = self[".strtab"].content, struct.iter_unpack("<I2xHQQ", self[".symtab"].content)
        return [ElfSymbol(_read_string(strings, name), *rest) for name, *rest in table]

    def read_relocations(self, name: str) -> list[tuple[int, int, int]]:
        """Return `(offset, symbol_index, addend)` for each relocation of the section `name`."""
        without_addend = struct.iter_unpack("<Q4xI", self[f".rel{name}"].content)
        return [
            *((*relocation, 0) for relocation in without_addend),
            *struct.iter_unpack("<Q4xIq", self[f".rela{name}"].content),
        ]


def _read_string(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode(errors="replace")
