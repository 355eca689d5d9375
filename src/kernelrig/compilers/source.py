"""What to compile."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeAlias

from kernelrig.backends import NAMES
from kernelrig.errors import ArgumentError, unknown

PathLike: TypeAlias = str | os.PathLike[str]

# The back ends that a file with this suffix serves, unless its plan names them.
_BACKENDS_BY_SUFFIX = {
    ".cl": ("opencl",),
    ".cu": ("cuda", "hip"),
    ".hip": ("hip",),
    **dict.fromkeys((".cubin", ".fatbin", ".ptx"), ("cuda",)),
}
# Those of all files that hold kernels, as source, header or machine code.
KERNEL_SUFFIXES = (*_BACKENDS_BY_SUFFIX, ".c", ".cc", ".co", ".cpp", ".cuh", ".h", ".hpp", ".hsaco")
# The back end of each compiler that a source may ask for.
COMPILERS = {"nvrtc": "cuda", "nvcc": "cuda", "hiprtc": "hip", "opencl": "opencl"}


@dataclass(frozen=True)
class Source:
    """A source file, its `text`, or prebuilt code, such as a cubin, PTX or an AMD code object.

    `options` go to the compiler, and `include` lists folders of headers. `arch` overrides the
    device's. Prebuilt code carries no types, so `signatures` may declare them, as in
    `{"k": "const float* x, int n"}`.

    `compiler="nvcc"` takes files with host code, whose functions a plan may `p.call`; those are
    linked with `libraries`, given as names, or as paths of libraries, objects and C or C++ sources.
    Headers under `system_include` see no tunables and are read in place, which suits large
    libraries such as CUTLASS.
    """

    path: PathLike | None = None
    _: KW_ONLY
    text: str | None = field(default=None, repr=False)
    options: Sequence[str] = ()
    include: Sequence[PathLike] = ()
    arch: str | None = None
    signatures: Mapping[str, str] | None = field(default=None, hash=False)
    compiler: str | None = None
    system_include: Sequence[PathLike] = ()
    libraries: Sequence[PathLike] = ()

    def __post_init__(self) -> None:
        if self.path is None and self.text is None:
            raise ArgumentError("a Source needs a path, or text=")
        if self.text is None and "\n" in str(self.path):
            raise ArgumentError("a string is always a path: pass code as kr.Source(text=...)")
        for name in ("options", "include", "system_include", "libraries"):
            value = getattr(self, name)
            listed = [value] if isinstance(value, str | os.PathLike) else value
            object.__setattr__(self, name, tuple(listed))
        if self.compiler is not None and str(self.compiler) not in COMPILERS:
            raise unknown("compiler", self.compiler, COMPILERS)
        if self.libraries and self.compiler != "nvcc":
            raise ArgumentError('libraries= are linked with host code, which needs compiler="nvcc"')


def source_of(source: Source | PathLike) -> Source:
    return source if isinstance(source, Source) else Source(source)


def backends_of(source: Source | PathLike | None) -> tuple[str, ...]:
    """The back ends that a lone source is taken to be written for."""
    if isinstance(source, Source) and source.compiler:
        return (COMPILERS[source.compiler],)
    path = (source and source_of(source).path) or ""
    return _BACKENDS_BY_SUFFIX.get(Path(path).suffix, NAMES)
