"""Reading any GPU binary: a cubin, PTX, an AMD code object, or a container of several."""

from collections.abc import Sequence

from kernelrig.abi import elf, fatbin, offload, ptx
from kernelrig.abi.amdgpu import read_amdgpu
from kernelrig.abi.code_object import CodeObject
from kernelrig.abi.cubin import read_cubin
from kernelrig.errors import FormatError


def read_objects(data: bytes) -> tuple[CodeObject, ...]:
    """The code objects in `data`: one, or one for each device entry of a container.

    Raises FormatError for anything damaged or unsupported.
    """
    if data.startswith(fatbin.MAGIC):
        entries = fatbin.entries(data)
        return _read_entries("the fat binary", entries, "no cubin or PTX: build it without LTO")
    if data.startswith((offload.PLAIN_MAGIC, offload.COMPRESSED_MAGIC)):
        return _read_entries("the offload bundle", offload.device_entries(data), "no device code")
    return (_read_object(data),)


def _read_entries(
    container: str, entries: Sequence[tuple[str, bytes]], if_empty: str
) -> tuple[CodeObject, ...]:
    objects = []
    for name, code in entries:
        try:
            objects.append(_read_object(code))
        except FormatError as error:
            raise FormatError(f"in {container}'s entry {name!r:.80}: {error}") from None
    if not objects:
        raise FormatError(f"{container} holds {if_empty}")
    return tuple(objects)


def _read_object(data: bytes) -> CodeObject:
    if ptx.is_ptx(data):
        return ptx.read_ptx(data)
    if not data.startswith(elf.MAGIC):
        raise FormatError(
            "expected a cubin, PTX, a fat binary, an AMD code object or a clang offload bundle, "
            f"got {len(data)} bytes that start with {data[:8]!r}"
        )
    file = elf.Elf(data)
    if file.machine == "EM_CUDA":
        return read_cubin(file)
    if file.machine == "EM_AMDGPU":
        return read_amdgpu(file)
    raise FormatError(f"expected code for an NVIDIA or AMD GPU, got an ELF file for {file.machine}")
