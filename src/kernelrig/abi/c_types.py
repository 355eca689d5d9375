"""The types that CUDA, HIP and OpenCL name, and the arrays that satisfy each."""

import re

from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import CType

VOID = CType("void", "void", 0, 1)

_SPELLINGS = {
    "bool": "bool",
    "int8": "char|signed char|int8_t",
    "uint8": "uchar|unsigned char|uint8_t",
    "int16": "short|short int|int16_t",
    "uint16": "ushort|unsigned short|unsigned short int|uint16_t",
    "int32": "int|signed|signed int|int32_t",
    "uint32": "uint|unsigned|unsigned int|uint32_t",
    "int64": "long|long int|long long|long long int|longlong|int64_t|ptrdiff_t",
    "uint64": "ulong|unsigned long|unsigned long long|ulonglong|uint64_t|size_t|uintptr_t",
    "float16": "half|__half|_Float16|__half_raw|c10::Half|cutlass::half_t",
    "bfloat16": "__nv_bfloat16|nv_bfloat16|__hip_bfloat16|hip_bfloat16|__bf16|bfloat16|"
    "c10::BFloat16|cutlass::bfloat16_t",
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "__nv_fp8_e4m3|__hip_fp8_e4m3|c10::Float8_e4m3fn|cutlass::float_e4m3_t",
    "float8_e5m2": "__nv_fp8_e5m2|__hip_fp8_e5m2|c10::Float8_e5m2|cutlass::float_e5m2_t",
    "float8_e8m0fnu": "__nv_fp8_e8m0",
    "float8_e4m3fnuz": "__hip_fp8_e4m3_fnuz",
    "float8_e5m2fnuz": "__hip_fp8_e5m2_fnuz",
}
_SCALARS = {name: dtype for dtype, names in _SPELLINGS.items() for name in names.split("|")}
_VECTORS = (
    re.compile(r"(?P<lane>\w+?)(?P<count>16|[12348])(?:_(?:16|32)a)?"),
    re.compile(r"(?P<lane>__(?:nv|hip)_fp8)x(?P<count>[24])(?P<format>_\w+)"),
    re.compile(r"HIP_vector_type<(?P<lane>[\w ]+), (?P<count>\d)u?>"),
)
_COMPLEX = {"float32": "complex64", "float64": "complex128"}
_COMPLEX_CLASS = re.compile(r"(?:\w+::)*complex<(float|double)>")


def named_type(spelling: str, nbytes: int | None = None, align: int | None = None) -> CType | None:
    """The built-in type called `spelling`, or None. A given size or alignment is kept."""
    if spelling == "void":
        return VOID
    if spelling in _SCALARS:
        size = dtype_of(_SCALARS[spelling]).itemsize
        if nbytes not in (None, size):
            return None
        return CType(spelling, "scalar", size, align or size, (_SCALARS[spelling],))
    if match := _COMPLEX_CLASS.fullmatch(spelling):
        part = _SCALARS[match[1]]
        size = 2 * dtype_of(part).itemsize
        if nbytes in (None, size):  # like any struct, it also takes its fields, or raw bytes
            return CType(
                spelling, "vector", size, align or size // 2, (_COMPLEX[part], part, "uint8")
            )
    for pattern in _VECTORS:
        match = pattern.fullmatch(spelling)
        if match and (lane := _SCALARS.get(match["lane"] + match.groupdict().get("format", ""))):
            count, lane_nbytes = int(match["count"]), dtype_of(lane).itemsize
            size = nbytes or count * lane_nbytes
            natural = lane_nbytes if count == 3 else min(size, 16)
            dtypes = (lane, _COMPLEX[lane]) if count == 2 and lane in _COMPLEX else (lane,)
            return CType(spelling, "vector", size, align or natural, dtypes)
    return None
