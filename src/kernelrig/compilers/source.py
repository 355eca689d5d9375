"""What to compile."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeAlias

from kernelrig.backends import NAMES
from kernelrig.errors import ArgumentError

PathLike: TypeAlias = str | os.PathLike[str]

# The back ends that a file with this suffix serves, unless its plan names them.
SUFFIXES = {".cl": ("opencl",), ".cu": ("cuda", "hip"), ".hip": ("hip",), ".cubin": ("cuda",)}


@dataclass(frozen=True)
class Source:
    """A source file, its `text`, or a prebuilt cubin, AMD code object or offload bundle.

    `options` go to the compiler, and `include` lists folders of headers. `arch` overrides the
    device's. Prebuilt code carries no types, so `signatures` may declare them, as in
    `{"k": "const float* x, int n"}`.
    """

    path: PathLike | None = None
    _: KW_ONLY
    text: str | None = field(default=None, repr=False)
    options: Sequence[str] = ()
    include: Sequence[PathLike] = ()
    arch: str | None = None
    signatures: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.path is None and self.text is None:
            raise ArgumentError("a Source needs a path, or text=")
        if self.text is None and "\n" in str(self.path):
            raise ArgumentError("a string is always a path: pass code as kr.Source(text=...)")
        for name in ("options", "include"):
            value = getattr(self, name)
            listed = [value] if isinstance(value, str | os.PathLike) else value
            object.__setattr__(self, name, tuple(listed))


def source_of(source: Source | PathLike) -> Source:
    return source if isinstance(source, Source) else Source(source)


def backends_of(source: Source | PathLike | None) -> tuple[str, ...]:
    """The back ends that a lone source is taken to be written for."""
    return SUFFIXES.get(Path((source and source_of(source).path) or "").suffix, NAMES)
