"""Reading AMD code objects, version 3 and later. Their kernels are described in MessagePack."""

import re
from typing import Annotated, TypeAlias

import msgspec

from kernelrig.abi import grid_barrier
from kernelrig.abi.code_object import CodeObject, KernelInfo, ParamInfo
from kernelrig.abi.elf import Elf, Symbol
from kernelrig.errors import FormatError

_METADATA_NOTE = (b"AMDGPU", 32)
_DESCRIPTOR_SUFFIX = ".kd"

# The low byte of the ELF flags (LLVM's EF_AMDGPU_MACH), for GFX8 and later.
_PROCESSORS = {
    0x28: "gfx801", 0x29: "gfx802", 0x2A: "gfx803", 0x3C: "gfx805", 0x2B: "gfx810",
    0x2C: "gfx900", 0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908",
    0x31: "gfx909", 0x3F: "gfx90a", 0x32: "gfx90c", 0x40: "gfx940", 0x4B: "gfx941",
    0x4C: "gfx942", 0x4F: "gfx950", 0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012",
    0x42: "gfx1013", 0x36: "gfx1030", 0x37: "gfx1031", 0x38: "gfx1032", 0x39: "gfx1033",
    0x3E: "gfx1034", 0x3D: "gfx1035", 0x45: "gfx1036", 0x41: "gfx1100", 0x46: "gfx1101",
    0x47: "gfx1102", 0x44: "gfx1103", 0x43: "gfx1150", 0x4A: "gfx1151", 0x55: "gfx1152",
    0x58: "gfx1153", 0x48: "gfx1200", 0x4E: "gfx1201", 0x49: "gfx1250",
    0x51: "gfx9-generic", 0x5F: "gfx9-4-generic", 0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic", 0x54: "gfx11-generic", 0x59: "gfx12-generic",
}  # fmt: skip

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class _Arg(msgspec.Struct, rename=".{}".format):
    offset: Count
    size: Count
    name: str | None = None
    value_kind: str | None = None


class _Kernel(msgspec.Struct, rename=".{}".format):
    name: str
    args: tuple[_Arg, ...] = ()
    vgpr_count: Count | None = None
    group_segment_fixed_size: Count | None = None
    private_segment_fixed_size: Count | None = None
    max_flat_workgroup_size: Count | None = None
    reqd_workgroup_size: tuple[Count, Count, Count] = (0, 0, 0)


class _Metadata(msgspec.Struct, rename="amdhsa.{}".format):
    kernels: tuple[_Kernel, ...] = ()
    target: str = ""


def read_amdgpu(elf: Elf) -> CodeObject:
    """The kernels and variables of an ELF file whose machine is EM_AMDGPU."""
    notes = [_decode(note) for note in elf.notes(*_METADATA_NOTE)]  # one per linked object
    if not notes:
        raise FormatError(
            "the AMD code object has no metadata note: it is older than code object version 3, "
            "or its assembly lacks an .amdgpu_metadata block"
        )
    arch = _target(elf, notes[0])
    kernels = tuple(_kernel_info(kernel, arch) for note in notes for kernel in note.kernels)
    symbols = elf.symbols("SHT_DYNSYM" if elf.is_linked else "SHT_SYMTAB")
    variables = tuple(symbol.name for symbol in symbols if _is_variable(symbol))
    return CodeObject("hip", arch, elf.data, kernels, variables)


def _decode(note: bytes) -> _Metadata:
    try:
        # The first pass allocates nothing, and proves that every length is backed by data.
        msgspec.msgpack.decode(note, type=msgspec.Raw)
        return msgspec.msgpack.decode(note, type=_Metadata)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"the AMD code object's metadata is damaged: {error}") from None


def _target(elf: Elf, metadata: _Metadata) -> str:
    """From the ELF flags, as in AMD's runtime; from the metadata if the processor is not listed."""
    processor = _PROCESSORS.get(elf.flags & 0xFF)
    if processor is None:
        if named := re.fullmatch(r"amdgcn-amd-amdhsa--(gfx[\w:+-]+)", metadata.target):
            return named[1]
        raise FormatError(f"the AMD code object is for an unknown processor, {elf.flags & 0xFF:#x}")
    if elf.abi_version > 1:  # two bits a feature: unsupported, any, off, on
        sramecc, xnack = (("", "", "-", "+")[elf.flags >> shift & 3] for shift in (10, 8))
    else:  # version 3 has one bit a feature, which is also clear where the processor lacks it
        has_sramecc = re.fullmatch(r"gfx9(06|08|0a|4.|50)", processor)
        has_xnack = re.fullmatch(r"gfx(801|810|9..|101.)", processor)
        sramecc = "-+"[elf.flags >> 9 & 1] if has_sramecc else ""
        xnack = "-+"[elf.flags >> 8 & 1] if has_xnack else ""
    return processor + (sramecc and f":sramecc{sramecc}") + (xnack and f":xnack{xnack}")


def _kernel_info(kernel: _Kernel, arch: str) -> KernelInfo:
    params: list[ParamInfo] = []
    hidden: list[ParamInfo] = []
    for arg in kernel.args:
        group = hidden if (arg.value_kind or "").startswith("hidden_") else params
        group.append(ParamInfo(arg.offset, arg.size, arg.name, arg.value_kind))
    return KernelInfo(
        name=kernel.name,
        arch=arch,
        params=tuple(params),
        hidden=tuple(hidden),
        registers=kernel.vgpr_count,
        shared_nbytes=kernel.group_segment_fixed_size,
        spill_nbytes=kernel.private_segment_fixed_size,
        max_threads=kernel.max_flat_workgroup_size,
        may_sync_grid=any(param.kind == grid_barrier.AMD_PARAMETER for param in hidden),
        required_block=kernel.reqd_workgroup_size if all(kernel.reqd_workgroup_size) else None,
    )


def _is_variable(symbol: Symbol) -> bool:
    return (
        symbol.type == "STT_OBJECT"
        and symbol.section is not None
        and not symbol.is_local
        and not symbol.name.endswith(_DESCRIPTOR_SUFFIX)
        and not symbol.name.startswith(("__hip_", "__oclc_", "_ZZ"))
    )
