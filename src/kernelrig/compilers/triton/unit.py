"""A Triton kernel and its arguments' types, as data.

A compile worker never imports the user's modules. It gets the source of each function that the
kernel reaches, and the value of each global that those read. So the unit's key covers them all.
"""

import ast
import functools
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.compilers.snapshot import Snapshot
from kernelrig.compilers.unit import Unit

CONSTEXPR = "constexpr"
GLOBAL_SCRATCH, PROFILE_SCRATCH = "global scratch", "profile scratch"  # each kernel's last two
# Without TMA, a descriptor is passed with these, as far as this version of Triton has them.
DESCRIPTOR_FLAGS = ("padding", "round_f32_to_tf32")
TYPE_NAMES = {
    "bool": "u1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2": "fp8e5",
    "float8_e5m2fnuz": "fp8e5b16",
}
DTYPE_NAMES = {theirs: ours for ours, theirs in TYPE_NAMES.items()}


class Imported(msgspec.Struct, frozen=True, tag=True):
    """A module of Triton or of the standard library, or something in one."""

    module: str
    name: str = ""


class Installed(msgspec.Struct, frozen=True, tag=True):
    """A function of any other installed package. The version stands for its code."""

    module: str
    name: str
    version: str


class Namespace(msgspec.Struct, frozen=True, tag=True):
    """As much of any other module as is used."""

    members: dict[str, "Captured"]


class FunctionIndex(msgspec.Struct, frozen=True, tag=True):
    index: int


class Constructed(msgspec.Struct, frozen=True, tag=True):
    """`maker(*args)`, such as a tuple or a `tl.constexpr`."""

    maker: "Captured"
    args: tuple["Captured", ...]


class Argument(msgspec.Struct, frozen=True, tag_field="kind"):
    """What a kernel is compiled for, of one argument or one member of a tuple.

    `type` is as Triton spells it, such as "*fp16"; a constexpr has a `value`. A host descriptor has
    a `box`, and `type` is that of its elements. `divisor` divides an integer or an address.
    """

    name: str
    type: str
    divisor: int = 1
    box: tuple[int, ...] = ()
    value: object = None


Literal: TypeAlias = bool | int | float | str | bytes | None
Captured: TypeAlias = (
    Literal
    | tuple["Captured", ...]
    | Imported
    | Installed
    | Namespace
    | FunctionIndex
    | Constructed
    | Argument
)


class Function(msgspec.Struct, frozen=True):
    """A `@triton.jit` function, or one that runs at compile time. `line` is that of its `def`."""

    source: str
    file: str
    line: int
    is_jit: bool
    noinline: bool
    annotations: dict[str, str]
    defaults: tuple[Captured, ...]
    keyword_defaults: dict[str, Captured]
    scope: dict[str, Captured]


class TritonSnapshot(Snapshot, frozen=True, dict=True):
    functions: tuple[Function, ...] = ()  # the kernel is the first

    @functools.cached_property
    def content_digest(self) -> str:
        unplaced = (
            replace(each, source=_without_layout(each.source), file="", line=0)
            for each in self.functions
        )
        return digest_of(*unplaced)


class TritonUnit(Unit, frozen=True):
    arguments: tuple[Captured, ...] = ()  # an `Argument` for each parameter, or a tuple of them
    options: dict[str, Captured] = msgspec.field(default_factory=dict)


@functools.lru_cache(maxsize=256)
def _without_layout(source: str) -> str:
    return ast.dump(ast.parse(source))
