"""The parameters of a compiled kernel, and the binary that holds it."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

POINTER_NBYTES = 8


class CType(msgspec.Struct, frozen=True):
    """A type as the device compiler sees it."""

    spelling: str
    kind: Literal["scalar", "vector", "struct", "void"]
    nbytes: int  # 0 where the compiler does not know: void, and incomplete types
    align: int
    dtypes: tuple[str, ...] = ()  # element types that satisfy it; the first is its own


class Parameter(msgspec.Struct, frozen=True):
    """One kernel parameter. `type` is what a pointer points to.

    A "local" is an OpenCL `__local` pointer, which `shared=` fills. Of an "untyped" parameter, in
    a prebuilt object, only the size is known.
    """

    name: str | None
    kind: Literal["value", "pointer", "local", "untyped"]
    type: CType
    const: bool = False
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return POINTER_NBYTES if self.kind in ("pointer", "local") else self.type.nbytes

    @property
    def spelling(self) -> str:
        if self.kind in ("pointer", "local"):
            return f"{'const ' if self.const else ''}{self.type.spelling}*"
        return self.type.spelling


class Signature(msgspec.Struct, frozen=True):
    name: str  # as written in C++
    symbol: str  # as the driver knows it
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        listed = (f"{p.spelling} {p.name or ''}".rstrip() for p in self.parameters)
        return f"{self.name}({', '.join(listed)})"


class Variable(msgspec.Struct, frozen=True):
    """A `__constant__` or `__device__` variable."""

    name: str
    symbol: str
    dtype: str = "uint8"


class HostCode(msgspec.Struct, frozen=True):
    """A shared library with a source's host functions, and its own copy of their device code."""

    code: bytes
    machine: str  # as `platform.machine()` gives it
    functions: tuple[Signature, ...]  # a symbol is that of the function's entry point
    libraries: tuple[str, ...]  # the shared ones that it needs, by name

    def _features(self) -> Iterator[str]:
        yield "host calls"


class Tile(msgspec.Struct, frozen=True):
    """What a kernel expects of a tensor map."""

    box: tuple[int, ...]
    swizzle: int


class CompiledLaunch(msgspec.Struct, frozen=True):
    """What a compiler such as Triton decides about the launch of its one kernel."""

    threads: int
    shared_nbytes: int  # dynamic
    cluster: tuple[int, ...] | None
    scratch_nbytes: int  # of global memory, for each block
    tiles: tuple[Tile, ...]  # for each tensor map among the parameters
    narrow_accesses: int  # instructions that move under 16 bytes of global memory

    def _features(self) -> Iterator[str]:
        yield "compiled launches"


class Binary(msgspec.Struct, frozen=True):
    """Device code with all that is needed to launch it safely."""

    backend: str
    arch: str
    code: bytes
    kernels: tuple[Signature, ...]
    variables: tuple[Variable, ...] = ()
    host: HostCode | msgspec.UnsetType = msgspec.UNSET
    launch: CompiledLaunch | msgspec.UnsetType = msgspec.UNSET

    def digest(self) -> str:
        return digest_of(self)


def digest_of(*values: object) -> str:
    """The SHA-256 of plain data, the same on every machine."""
    try:
        data = msgspec.msgpack.encode(values, order="deterministic")
    except UnicodeEncodeError:  # a path that is not UTF-8
        data = ascii(msgspec.to_builtins(values, order="deterministic")).encode()
    return hashlib.sha256(data).hexdigest()


def with_c_offsets(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """`parameters` at the offsets that C's rules give them."""
    placed, end = [], 0
    for parameter in parameters:
        align = POINTER_NBYTES if parameter.kind in ("pointer", "local") else parameter.type.align
        offset = -(-end // align) * align
        placed.append(msgspec.structs.replace(parameter, offset=offset))
        end = offset + parameter.nbytes
    return tuple(placed)
