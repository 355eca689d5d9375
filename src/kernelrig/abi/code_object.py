"""What a compiled GPU binary says about itself."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ParamInfo:
    """A parameter's bytes in the argument buffer. Only AMD objects record names and kinds."""

    offset: int
    size: int
    name: str | None = None
    kind: str | None = None


@dataclass(frozen=True)
class KernelInfo:
    """One kernel, named as the driver wants it. A figure that the binary lacks is None.

    `hidden` are the parameters that AMD's runtime fills in itself. `registers` is per thread
    (vector registers on AMD), `shared_nbytes` is the static shared memory of a block, and
    `spill_nbytes` is a thread's private memory: spilled registers, with any local arrays and call
    stack. `max_threads` is the largest block that the kernel was compiled for.
    `may_sync_grid` says that it reads the barrier that only a cooperative launch provides, as
    `this_grid().sync()` does. `required_block` is the only block that an AMD kernel is right for.
    """

    name: str
    arch: str
    params: tuple[ParamInfo, ...]
    hidden: tuple[ParamInfo, ...]
    registers: int | None
    shared_nbytes: int | None
    spill_nbytes: int | None
    max_threads: int | None
    may_sync_grid: bool = False
    required_block: tuple[int, int, int] | None = None


@dataclass(frozen=True, repr=False)
class CodeObject:
    """A cubin, a module of PTX or an AMD code object.

    `symbols` are its `__constant__` and `__device__` data. `undefined` are the functions that it
    leaves to a linker or the driver.
    """

    backend: Literal["cuda", "hip"]
    arch: str
    code: bytes
    kernels: tuple[KernelInfo, ...]
    symbols: tuple[str, ...]
    undefined: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<CodeObject for {self.arch}: {len(self.kernels)} kernels, {len(self.code)} bytes>"
