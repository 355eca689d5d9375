"""How the back ends differ, where that must be known without a device."""

from collections.abc import Collection
from typing import Literal

import msgspec


class Traits(msgspec.Struct, frozen=True):
    driver_extra: str  # the extra that installs what a shipped library needs, and no compiler
    has_symbols: bool  # the host can reach `__constant__` and `__device__` variables
    has_readable_binaries: bool  # `abi.objects` can read what its compilers write
    dlpack_types: tuple[int, ...] = ()  # the DLDeviceType of each kind of memory that it takes
    dlpack_default_stream: int = 0  # the number by which `__dlpack__` knows the default stream
    sanitizer: str | None = None  # the tool, of those in `abi.tools`, that `--sanitize` runs


TRAITS = {
    "cuda": Traits(
        "cuda-driver",
        has_symbols=True,
        has_readable_binaries=True,
        dlpack_types=(2, 13),  # plain and managed memory
        dlpack_default_stream=1,
        sanitizer="compute-sanitizer",
    ),
    "hip": Traits("hip", has_symbols=True, has_readable_binaries=True, dlpack_types=(10,)),
    "opencl": Traits("opencl", has_symbols=False, has_readable_binaries=False),
}


def driver_extra(backend: str, compilers: Collection[str]) -> str:
    """The extra for code that was tuned with `compilers`, such as "NVRTC 12.9".

    What was tuned with CUDA 12 alone must install beside a torch or a driver for CUDA 12.
    """
    if backend == "cuda" and all(name.startswith("NVRTC 12.") for name in compilers):
        return "cuda12-driver"
    return TRAITS[backend].driver_extra


def matrix_instruction(arch: str) -> Literal["mma", "wgmma"] | None:
    """The fastest matrix instruction of `arch`, or None if it is neither of these."""
    if arch == "sm_90":
        return "wgmma"
    return "mma" if arch.startswith("sm_8") else None


def has_fp8_matrix_instruction(arch: str) -> bool:
    """Whether the `matrix_instruction` of `arch` also takes fp8."""
    return arch in ("sm_89", "sm_90")
