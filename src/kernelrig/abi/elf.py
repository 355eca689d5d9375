"""The parts of a 64-bit little-endian ELF file that GPU binaries use, read within its bounds.

pyelftools decodes the records. Its section classes are left alone: they trust sizes and links,
so a damaged file could make them allocate or loop without limit.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.elf.structs import ELFStructs

from kernelrig.errors import FormatError

MAGIC = b"\x7fELF"
MAX_SYMBOLS = 1 << 17
_HEADER_NBYTES = 64
_SECTION_NBYTES = 64
_SYMBOL_NBYTES = 24
_NOTE = struct.Struct("<III")
_ST_OTHER = 5  # taken from the raw record, because pyelftools drops the vendor's bits

_records: Any = ELFStructs(little_endian=True, elfclass=64)
_records.create_basic_structs()
_records.create_advanced_structs()


class Section(NamedTuple):
    name: str
    type: str | int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    type: str | int
    is_local: bool
    other: int
    section: Section | None  # None where the file does not define it


class Elf:
    """One file's header and sections. Whatever points outside the file is a FormatError."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(MAGIC + b"\x02\x01"):
            raise FormatError("expected a 64-bit little-endian ELF file, as GPU binaries are")
        self.data = data
        # Names and sections may overlap. This keeps the work linear in the size of the file.
        self._readable_nbytes = 4 * len(data)
        header = _records.Elf_Ehdr.parse(self._read(0, _HEADER_NBYTES))
        self.machine: str | int = header.e_machine
        self.is_linked: bool = header.e_type != "ET_REL"
        self.abi_version: int = header.e_ident.EI_ABIVERSION
        self.flags: int = header.e_flags
        self._check_range(header.e_phoff, header.e_phnum * header.e_phentsize)
        self.sections = self._read_sections(header)

    def contents(self, section: Section) -> bytes:
        """The bytes of a section."""
        return self._read(section.offset, section.size)

    def symbols(self, table_type: str) -> list[Symbol]:
        """The entries, by index, of the table of type "SHT_SYMTAB" or "SHT_DYNSYM"."""
        table = next((section for section in self.sections if section.type == table_type), None)
        if table is None or table.link >= len(self.sections) or table.size % _SYMBOL_NBYTES:
            raise FormatError("the ELF symbol table is damaged or absent")
        if table.size > MAX_SYMBOLS * _SYMBOL_NBYTES:
            raise FormatError(f"the ELF file has more symbols than the limit of {MAX_SYMBOLS}")
        names = self.contents(self.sections[table.link])
        sections = dict(enumerate(self.sections))
        symbols = []
        for raw in _split(self.contents(table), _SYMBOL_NBYTES):
            record = _records.Elf_Sym.parse(raw)
            name, info = self._name(names, record.st_name), record.st_info
            section = sections.get(record.st_shndx)  # a special index is decoded to its name
            symbols.append(
                Symbol(name, info.type, info.bind == "STB_LOCAL", raw[_ST_OTHER], section)
            )
        return symbols

    def notes(self, owner: bytes, note_type: int) -> Iterator[bytes]:
        """The contents of each note of this owner and type."""
        for section in self.sections:
            if section.type != "SHT_NOTE":
                continue
            data = self.contents(section)
            at = 0
            while at + _NOTE.size <= len(data):
                owner_nbytes, nbytes, found_type = _NOTE.unpack_from(data, at)
                at += _NOTE.size
                start = at + owner_nbytes + -owner_nbytes % 4
                if start + nbytes > len(data):
                    raise FormatError(f"a note in the ELF section {section.name!r} is cut short")
                if found_type == note_type and data[at : at + owner_nbytes].rstrip(b"\0") == owner:
                    yield data[start : start + nbytes]
                at = start + nbytes + -nbytes % 4

    def _read_sections(self, header: Any) -> list[Section]:
        if header.e_shentsize != _SECTION_NBYTES or header.e_shstrndx >= header.e_shnum:
            raise FormatError("the ELF section table is damaged, absent or over 65279 entries long")
        table = self._read(header.e_shoff, header.e_shnum * _SECTION_NBYTES)
        records = [_records.Elf_Shdr.parse(raw) for raw in _split(table, _SECTION_NBYTES)]
        for record in records:
            if record.sh_type == "SHT_PROGBITS":  # drivers are given no size to check this against
                self._check_range(record.sh_offset, record.sh_size)
        strings = records[header.e_shstrndx]
        names = self._read(strings.sh_offset, strings.sh_size)
        return [
            Section(self._name(names, r.sh_name), r.sh_type, r.sh_offset, r.sh_size, r.sh_link)
            for r in records
        ]

    def _name(self, names: bytes, start: int) -> str:
        end = names.find(0, start)
        if end < 0:
            raise FormatError("a name lies outside its ELF string table")
        self._count_read(end - start)
        try:
            return names[start:end].decode()
        except UnicodeDecodeError:
            raise FormatError(f"the ELF name {names[start:end]!r:.60} is not UTF-8") from None

    def _read(self, offset: int, nbytes: int) -> bytes:
        self._check_range(offset, nbytes)
        self._count_read(nbytes)
        return self.data[offset : offset + nbytes]

    def _check_range(self, offset: int, nbytes: int) -> None:
        if offset + nbytes > len(self.data):
            raise FormatError(
                f"the ELF file is cut short or damaged: it has {len(self.data)} bytes "
                f"and refers to {offset + nbytes}"
            )

    def _count_read(self, nbytes: int) -> None:
        self._readable_nbytes -= nbytes
        if self._readable_nbytes < 0:
            raise FormatError("the ELF file is damaged: its names or sections overlap many times")


def _split(data: bytes, nbytes: int) -> Iterator[bytes]:
    return (data[at : at + nbytes] for at in range(0, len(data), nbytes))
