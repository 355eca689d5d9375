"""One job for a compiler."""

import math
import numbers
import re
from collections.abc import Mapping

import msgspec
import numpy as np

from kernelrig.abi.signature import digest_of
from kernelrig.backends import NAMES
from kernelrig.compilers.snapshot import Snapshot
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
    """`kernels` must come out. `everything` adds all others that are no templates."""

    snapshot: Snapshot
    defines: dict[str, str]
    kernels: tuple[str, ...]
    backend: str
    arch: str
    everything: bool = False

    def key(self) -> str:
        return digest_of(self.snapshot.digest, msgspec.structs.astuple(self)[1:])


def macros(defines: Mapping[str, object], snapshot: Snapshot) -> dict[str, str]:
    """`defines` as C text. Those that the source never uses are left out, so they cost no build."""
    written = {}
    for name, value in sorted(defines.items()):
        text = _c_text(value)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ArgumentError(f"{name!r} cannot be the name of a macro")
        if re.search(r"[\r\n]|\\\s*$|/\*", text):
            raise ArgumentError(f"the value of the macro {name} must stay on its line: {text!r}")
        written[name] = text
    in_values = set(re.findall(r"\w+", " ".join(written.values())))
    return {n: text for n, text in written.items() if n in in_values or snapshot.may_use(n)}


def type_macros(defines: Mapping[str, object], backend: str) -> dict[str, object]:
    """`T="float16"` becomes the back end's type for it, with `T_float16=1` beside it for `#if`."""
    written = dict(defines)
    for name, value in defines.items():
        if isinstance(value, str) and value in _C_TYPES:
            written[name] = _C_TYPES[value][NAMES.index(backend)]
            written[f"{name}_{value}"] = 1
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
