"""Reading any GPU binary: a cubin, an AMD code object, or an offload bundle of them."""

from kernelrig.abi import elf, offload
from kernelrig.abi.amdgpu import read_amdgpu
from kernelrig.abi.code_object import CodeObject
from kernelrig.abi.cubin import read_cubin
from kernelrig.errors import FormatError

_FATBIN_MAGIC = b"\x50\xed\x55\xba"


def read_objects(data: bytes) -> tuple[CodeObject, ...]:
    """The code objects in `data`: one, or one for each device entry of a bundle.

    Raises FormatError for anything damaged or unsupported.
    """
    if not data.startswith((offload.PLAIN_MAGIC, offload.COMPRESSED_MAGIC)):
        return (_read_object(data),)
    objects = []
    for name, code in offload.device_entries(data):
        try:
            objects.append(_read_object(code))
        except FormatError as error:
            raise FormatError(f"in the offload bundle's entry {name!r:.80}: {error}") from None
    if not objects:
        raise FormatError("the offload bundle holds no device code")
    return tuple(objects)


def _read_object(data: bytes) -> CodeObject:
    if data.startswith(_FATBIN_MAGIC):
        raise FormatError("CUDA fat binaries are not supported: build a cubin with `nvcc -cubin`")
    if not data.startswith(elf.MAGIC):
        raise FormatError(
            "expected a cubin, an AMD code object or a clang offload bundle, "
            f"got {len(data)} bytes that start with {data[:8]!r}"
        )
    file = elf.Elf(data)
    if file.machine == "EM_CUDA":
        return read_cubin(file)
    if file.machine == "EM_AMDGPU":
        return read_amdgpu(file)
    raise FormatError(f"expected code for an NVIDIA or AMD GPU, got an ELF file for {file.machine}")
