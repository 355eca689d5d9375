"""One job for a compiler."""

import functools
import math
import numbers
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import numpy as np

from kernelrig.abi.signature import digest_of
from kernelrig.backends import NAMES
from kernelrig.compilers import macro_clashes
from kernelrig.compilers.snapshot import Snapshot, take
from kernelrig.compilers.source import Source
from kernelrig.errors import ArgumentError

_C_TYPES = {  # for CUDA, HIP and OpenCL
    "bool": ("bool", "bool", "uchar"),
    "int8": ("signed char", "signed char", "char"),
    "uint8": ("unsigned char", "unsigned char", "uchar"),
    "int16": ("short", "short", "short"),
    "uint16": ("unsigned short", "unsigned short", "ushort"),
    "int32": ("int", "int", "int"),
    "uint32": ("unsigned", "unsigned", "uint"),
    "int64": ("long long", "long long", "long"),
    "uint64": ("unsigned long long", "unsigned long long", "ulong"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "__hip_fp8_e4m3", "uchar"),
    "float8_e5m2": ("__nv_fp8_e5m2", "__hip_fp8_e5m2", "uchar"),
    "float16": ("__half", "__half", "half"),
    "bfloat16": ("__nv_bfloat16", "hip_bfloat16", "ushort"),
    "float32": ("float", "float", "float"),
    "float64": ("double", "double", "double"),
    "complex64": ("float2", "float2", "float2"),
    "complex128": ("double2", "double2", "double2"),
}


class Unit(msgspec.Struct, frozen=True):
    """The binary must have `kernels`. `everything` adds all others that are not templates.

    `functions` are the host functions to make callable, which only nvcc can. With `line_info`, a
    CUDA binary names the source line of each instruction.
    """

    snapshot: Snapshot
    defines: dict[str, str]
    kernels: tuple[str, ...]
    backend: str
    arch: str
    everything: bool = False
    functions: tuple[str, ...] = ()
    line_info: bool = False

    def key(self) -> str:
        return digest_of(self.snapshot.digest, msgspec.structs.astuple(self)[1:])


class SourceReader:
    """Reads a source once; and once more for each set of macros that name headers in it."""

    def __init__(self) -> None:
        self._take = functools.cache(take)
        self._warned: set[str] = set()

    def read(
        self, source: Source, base: Path | None, defines: Mapping[str, object]
    ) -> tuple[Snapshot, dict[str, str]]:
        """A unit's snapshot and defines."""
        written, naming = _written(defines), dict[str, str]()
        while True:
            snapshot = self._take(source, base, tuple(naming.items()))
            more = {n: written[n] for n in snapshot.include_macros if n in written}
            if more.keys() <= naming.keys():
                break
            naming |= more
        used = macros(defines, snapshot)
        for text in macro_clashes.overridden(snapshot, used):
            if text not in self._warned:
                self._warned.add(text)
                warnings.warn(text, RuntimeWarning, stacklevel=1)
        return snapshot, used


def macros(defines: Mapping[str, object], snapshot: Snapshot) -> dict[str, str]:
    """`defines` as C text. Those that the source never uses are left out, so they cost no build."""
    written = _written(defines)
    in_values = set(re.findall(r"\w+", " ".join(written.values())))
    return {n: text for n, text in written.items() if n in in_values or snapshot.may_use(n)}


def _written(defines: Mapping[str, object]) -> dict[str, str]:
    written = {}
    for name, value in sorted(defines.items()):
        text = _c_text(value)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ArgumentError(f"{name!r} cannot be the name of a macro")
        if re.search(r"[\r\n]|\\\s*$|/\*", text):
            raise ArgumentError(f"the value of the macro {name} must stay on its line: {text!r}")
        written[name] = text
    return written


def type_macros(defines: Mapping[str, object], backend: str) -> dict[str, object]:
    """`T="float16"` becomes the back end's type for it, with `T_float16=1` beside it for `#if`."""
    written = dict(defines)
    for name, value in defines.items():
        if isinstance(value, str) and value in _C_TYPES:
            written[name] = _C_TYPES[value][NAMES.index(backend)]
            written[f"{name}_{value}"] = 1
    return written


def template_arguments(
    words: Iterable[str], constants: Mapping[str, object], snapshot: Snapshot, backend: str
) -> dict[str, str]:
    """The C++ for each of `words` that is a constant, or a type such as `float32`."""
    written = {}
    for word in words:
        if word in constants or (word in _C_TYPES and not snapshot.may_declare(word)):
            value = type_macros({word: constants.get(word, word)}, backend)[word]
            written[word] = str(value).lower() if isinstance(value, bool) else _c_text(value)
    return written


def _c_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value))
    if isinstance(value, str):
        return value
    raise ArgumentError(f"a macro is a finite number or a string, got {value!r}")
