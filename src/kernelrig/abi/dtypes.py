"""Element types, and numbers converted to them without silent loss."""

import functools
import math
import numbers
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from kernelrig.errors import ArgumentError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = npt.DTypeLike
HostArray: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["bool", "int", "float", "complex", "struct"]


def dtype_of(spec: DTypeLike) -> DType:
    """The NumPy or ml_dtypes type that `spec` names, if a device can hold it."""
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentError(
            f"{spec!r} is not an element type: use a NumPy or ml_dtypes name, "
            "such as 'float32' or 'bfloat16'"
        ) from None
    if spec is None or dtype.hasobject or dtype.kind in "SUMm" or not dtype.isnative:
        raise ArgumentError(f"a device cannot hold elements of type {spec}")
    return dtype


@functools.cache
def kind_of(dtype: DType) -> Kind:
    """Like `dtype.kind`, but right for the ml_dtypes types, which NumPy reports as void."""
    if issubclass(dtype.type, np.void):
        return "struct"
    if dtype.kind == "b":
        return "bool"
    if dtype.name.startswith(("int", "uint")):
        return "int"
    return "complex" if "complex" in dtype.name else "float"


@functools.cache
def limits(dtype: DType) -> tuple[float, float]:
    """The least and greatest finite value of a boolean, integer or floating-point type."""
    kind = kind_of(dtype)
    if kind == "bool":
        return 0, 1
    if kind == "int":
        integers = ml_dtypes.iinfo(dtype)
        return int(integers.min), int(integers.max)
    floats = ml_dtypes.finfo(dtype)
    return float(floats.min), float(floats.max)


def scalar_bytes(value: object, dtype: DType) -> bytes:
    """`value` as one `dtype`. Floats may round; nothing may wrap, truncate or overflow.

    The text of its ArgumentError continues a sentence such as "argument 'n' is int32, ".
    """
    kind = kind_of(dtype)
    if isinstance(value, np.generic) and value.dtype == dtype:
        return value.tobytes()
    if kind == "struct":
        return _struct_bytes(value, dtype)
    if isinstance(value, np.generic) and kind_of(value.dtype) != "struct":
        value = value.item()
    accepted = {"float": numbers.Real, "complex": numbers.Complex}.get(kind, numbers.Integral)
    if not isinstance(value, accepted):
        raise ArgumentError(f"got {type(value).__name__} {value!r:.40}")
    number: Any = value
    if kind in ("bool", "int"):
        low, high = limits(dtype)
        if not low <= number <= high:
            raise ArgumentError(f"got {number}, which is outside {low}..{high}")
        return np.array(number, dtype).tobytes()
    try:
        with np.errstate(over="ignore"):
            converted = np.array(complex(number) if kind == "complex" else float(number), dtype)
    except OverflowError:
        raise ArgumentError(f"got an integer too large for {dtype.name}") from None
    is_lost = np.isnan(converted) and not math.isnan(abs(number))  # a type may have no infinity
    if is_lost or (not np.isfinite(converted) and math.isfinite(abs(number))):
        raise ArgumentError(f"got {number}, which overflows {dtype.name}")
    return converted.tobytes()


def _struct_bytes(value: object, dtype: DType) -> bytes:
    if isinstance(value, np.ndarray) and (value.dtype, value.shape) == (dtype.base, dtype.shape):
        return value.tobytes()
    if not isinstance(value, tuple) or dtype.fields is None or len(value) != len(dtype.fields):
        raise ArgumentError(f"got {type(value).__name__} {value!r:.40}")
    data = bytearray(dtype.itemsize)
    for member, (field, offset, *_) in zip(value, dtype.fields.values(), strict=True):
        data[offset : offset + field.itemsize] = scalar_bytes(member, field)
    return bytes(data)
