"""DLPack's structures: how arrays cross to and from frameworks without a copy."""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, kind_of
from kernelrig.errors import ArgumentError

_OPAQUE = 3
_FIRST_PRIVATE_CODE = 128
_READ_ONLY = 1
_CODES = {
    **{f"int{bits}": 0 for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": 1 for bits in (8, 16, 32, 64)},
    **{f"float{bits}": 2 for bits in (16, 32, 64)},
    "bfloat16": 4,
    "complex64": 5,
    "complex128": 5,
    "bool": 6,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_WORDS = {dtype_of(n): code | dtype_of(n).itemsize << 11 | 1 << 16 for n, code in _CODES.items()}
_DTYPES = {word: dtype for dtype, word in _WORDS.items()}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", DLTensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Description(msgspec.Struct, frozen=True):
    address: int
    device: tuple[int, int]
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None: contiguous
    readonly: bool


def dtype_word(dtype: DType) -> int:
    """A DLDataType (code, bits, lanes) as one word. A struct counts as opaque bytes.

    A number that DLPack lacks, such as int4, gets a code that holds only in this process.
    """
    if dtype in _WORDS:
        return _WORDS[dtype]
    code = _OPAQUE if kind_of(dtype) == "struct" else _FIRST_PRIVATE_CODE | dtype.num & 0x7F
    return code | 8 << 8 | min(dtype.itemsize, 0xFFFF) << 16


def _dtype_of_word(word: int) -> DType:
    """A type that NumPy lacks, such as torch's pairs of fp4, is read as opaque bytes."""
    if word in _DTYPES:
        return _DTYPES[word]
    nbytes, spare_bits = divmod((word >> 8 & 0xFF) * (word >> 16), 8)
    if spare_bits or not nbytes:
        raise ArgumentError(f"an array whose elements are not whole bytes (DLPack type {word:#x})")
    return np.dtype(f"V{nbytes}")


def _open(capsule: object) -> tuple[DLTensor, bool]:
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return DLTensor.from_address(pointer), False
    managed = _Versioned.from_address(pointer)
    return managed.tensor, bool(managed.flags & _READ_ONLY)


def read(capsule: object) -> Description:
    """What a capsule describes. It is not consumed: holding it keeps the memory alive."""
    tensor, readonly = _open(capsule)
    return Description(
        tensor.data + tensor.byte_offset,
        (tensor.device_type, tensor.device_id),
        _dtype_of_word(tensor.dtype),
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        readonly,
    )


def tensor_of(
    address: int, device: tuple[int, int], dtype: DType, shape: Sequence[int], steps: Sequence[int]
) -> DLTensor:
    sizes = ctypes.c_int64 * len(shape)
    return DLTensor(address, *device, len(shape), dtype_word(dtype), sizes(*shape), sizes(*steps))


def export(array: Description, owner: object, max_version: tuple[int, int] | None) -> Any:
    """A capsule for `array` that keeps `owner` alive.

    A capsule needs a deleter in C. So NumPy exports a placeholder with this layout, which it never
    reads, and the address, type and device are then overwritten.
    """
    if array.dtype not in _WORDS:
        raise BufferError(f"DLPack has no type for {array.dtype}")
    itemsize = array.dtype.itemsize
    interface = {
        "version": 3,
        "data": (array.address or 256, array.readonly),  # NumPy refuses a null address
        "typestr": "<c16" if itemsize == 16 else f"<u{itemsize}",
        "shape": array.shape,
        "strides": array.strides and tuple(stride * itemsize for stride in array.strides),
    }
    placeholder = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    capsule = placeholder.__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.data, tensor.dtype = array.address, _WORDS[array.dtype]
    tensor.device_type, tensor.device_id = array.device
    return capsule
