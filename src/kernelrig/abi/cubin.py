"""Reading NVIDIA cubins.

Kernels are described by lists of attributes: each in its section `.nv.info.<kernel>`, and all
functions, by symbol index, in `.nv.info`.
"""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from kernelrig.abi import grid_barrier
from kernelrig.abi.code_object import CodeObject, KernelInfo, ParamInfo
from kernelrig.abi.elf import Elf, Section, Symbol
from kernelrig.errors import FormatError

Attributes: TypeAlias = Mapping[int, list[bytes]]

_MAX_THREADS = 0x05
_REQUIRED_THREADS = 0x10
_STACK_NBYTES = 0x12
_PARAM = 0x17
_REGISTERS = 0x2F
_WIDE_PARAM = 0x45  # replaces _PARAM in a kernel with over 4 KB of parameters
_ARCH_SPECIFIC = 0x09  # in .nv.compat

_ATTRIBUTE = struct.Struct("<BBH")  # form, code, and the value or its size
_SIZED_FORM = 4
_PARAM_RECORD = struct.Struct("<IHHI")  # index, ordinal, offset, a word that holds the size
_FUNCTION_RECORD = struct.Struct("<II")  # symbol index, value
_BLOCK_RECORD = struct.Struct("<III")

_ENTRY_POINT = 0x10  # in a symbol's st_other
_UNBOUNDED_STACK = 0xFFFF_FFFF  # recursion
_RESERVED_SHARED_NBYTES = 1024  # the system's, counted in a kernel's section from sm_90 on
_TOOLKIT_NOTE = (b"NVIDIA Corp", 2000)
_VARIABLE_SECTIONS = (".nv.constant3", ".nv.global", ".nv.global.init")
_COMPILER_VARIABLES = ("$", "__cudart_", "__nv_", "__unnamed_", "_ZZ")


def read_cubin(elf: Elf) -> CodeObject:
    """The kernels and variables of an ELF file whose machine is EM_CUDA."""
    sections = {section.name: section for section in elf.sections}
    symbols = elf.symbols("SHT_SYMTAB")
    try:
        sm, suffix = _target(elf, sections)
        kernels = _kernels(elf, sections, symbols, sm, f"sm_{sm}{suffix}")
    except struct.error as error:
        raise FormatError(f"the cubin has a damaged attribute: {error}") from None
    variables = tuple(symbol.name for symbol in symbols if _is_variable(symbol))
    undefined = tuple(s.name for s in symbols if s.type == "STT_FUNC" and not s.section)
    return CodeObject("cuda", f"sm_{sm}{suffix}", elf.data, kernels, variables, undefined)


def _target(elf: Elf, sections: Mapping[str, Section]) -> tuple[int, str]:
    if elf.abi_version == 7:  # CUDA 12 and earlier, up to sm_90
        return elf.flags & 0xFF, "a" if elf.flags & 0x800 else ""
    if elf.abi_version != 8:
        raise FormatError(f"expected a cubin of ABI version 7 or 8, got {elf.abi_version}")
    sm = elf.flags >> 8 & 0xFF
    compatibility = _attributes(elf, sections.get(".nv.compat"))
    if elf.flags & 0x8 or b"\x01\x00" in compatibility[_ARCH_SPECIFIC]:  # CUDA 12, CUDA 13
        return sm, "a"
    # A family target shows nowhere but in the assembler's recorded command line.
    is_family = any(re.search(rb"-arch sm_\d+f\b", note) for note in elf.notes(*_TOOLKIT_NOTE))
    return sm, "f" if is_family else ""


def _kernels(
    elf: Elf, sections: Mapping[str, Section], symbols: list[Symbol], sm: int, arch: str
) -> tuple[KernelInfo, ...]:
    of_functions = _attributes(elf, sections.get(".nv.info"))
    registers = dict(map(_FUNCTION_RECORD.unpack, of_functions[_REGISTERS]))
    stacks = dict(map(_FUNCTION_RECORD.unpack, of_functions[_STACK_NBYTES]))
    reserved_nbytes = _RESERVED_SHARED_NBYTES if sm >= 90 and elf.is_linked else 0
    kernels = []
    for index, symbol in enumerate(symbols):
        if symbol.type != "STT_FUNC" or not symbol.other & _ENTRY_POINT or not symbol.section:
            continue
        info = sections.get(f".nv.info.{symbol.name}")
        if info is None:
            raise FormatError(f"the cubin does not describe its kernel {symbol.name!r:.80}")
        own = _attributes(elf, info)
        shared = sections.get(f".nv.shared.{symbol.name}")
        blocks = own[_REQUIRED_THREADS] or own[_MAX_THREADS]
        kernels.append(
            KernelInfo(
                name=symbol.name,
                arch=arch,
                params=_params(symbol.name, own),
                hidden=(),
                registers=registers.get(index),
                shared_nbytes=max(shared.size - reserved_nbytes, 0) if shared else 0,
                spill_nbytes=None if stacks.get(index) == _UNBOUNDED_STACK else stacks.get(index),
                max_threads=math.prod(_BLOCK_RECORD.unpack(blocks[0])) if blocks else None,
                may_sync_grid=grid_barrier.is_read_by(elf.contents(symbol.section), sm),
            )
        )
    return tuple(kernels)


def _params(kernel: str, attributes: Attributes) -> tuple[ParamInfo, ...]:
    found = sorted(
        (ordinal, offset, word >> 18 if code == _PARAM else word & 0xFFFF)
        for code in (_PARAM, _WIDE_PARAM)
        for _, ordinal, offset, word in map(_PARAM_RECORD.unpack, attributes[code])
    )
    if any(ordinal != position for position, (ordinal, _, _) in enumerate(found)):
        raise FormatError(f"the cubin lacks or repeats a parameter of {kernel!r:.80}")
    return tuple(ParamInfo(offset, size) for _, offset, size in found)


def _attributes(elf: Elf, section: Section | None) -> Attributes:
    """The values of each attribute in a section. An absent attribute has an empty list."""
    data = elf.contents(section) if section else b""
    values: defaultdict[int, list[bytes]] = defaultdict(list)
    at = 0
    while at < len(data):
        form, code, nbytes = _ATTRIBUTE.unpack_from(data, at)
        at += _ATTRIBUTE.size
        if form == _SIZED_FORM and at + nbytes <= len(data):
            values[code].append(data[at : at + nbytes])
            at += nbytes
        elif 0 < form < _SIZED_FORM:
            values[code].append(data[at - 2 : at])
        else:
            raise FormatError(f"the cubin's attribute {code:#x} is damaged")
    return values


def _is_variable(symbol: Symbol) -> bool:
    return (
        symbol.type in ("STT_OBJECT", "STT_LOPROC")  # the second in relocatable code
        and symbol.section is not None
        and symbol.section.name in _VARIABLE_SECTIONS
        and not symbol.name.startswith(_COMPILER_VARIABLES)
    )
