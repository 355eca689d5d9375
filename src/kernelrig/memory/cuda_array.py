"""The CUDA Array Interface, for arrays that have no DLPack: a dict with an address and a layout."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of
from kernelrig.backends.protocol import Stream
from kernelrig.errors import ArgumentError
from kernelrig.memory.strides import Shape, shape_of

_VERSION = 3
_LEGACY_DEFAULT_STREAM = 1


class CudaArray(msgspec.Struct, frozen=True):
    address: int
    dtype: DType
    shape: Shape
    strides: Shape | None  # in elements; None: contiguous
    readonly: bool
    stream: Stream | None  # on which the producer uses it; None if nothing need be ordered


def interface_of(value: object) -> Mapping[str, Any] | None:
    """Producers define it on the class or on the instance, so the type alone does not tell."""
    interface = getattr(value, "__cuda_array_interface__", None)
    return interface if isinstance(interface, Mapping) else None


def read(interface: Mapping[str, Any]) -> CudaArray:
    """Its ArgumentError describes the array, for the caller to put after "got "."""
    try:
        return _parse(interface)
    except KeyError as error:
        reason = f"it lacks {error}"
    except (ArgumentError, TypeError, ValueError) as error:
        reason = str(error)
    raise ArgumentError(f"an array whose __cuda_array_interface__ cannot be used: {reason}")


def _parse(interface: Mapping[str, Any]) -> CudaArray:
    if interface["version"] > _VERSION:
        raise ValueError(f"versions up to {_VERSION} are known, got {interface['version']}")
    if interface.get("mask") is not None:
        raise ValueError("it has a mask, which a kernel would ignore")
    if (stream := interface.get("stream")) is not None and operator.index(stream) <= 0:
        raise ValueError(f"its stream is None, 1, 2 or a handle, got {stream}")
    dtype, shape = dtype_of(interface["typestr"]), shape_of(interface["shape"])
    if dtype.kind == "V" and interface.get("descr") and interface["descr"][0][0]:
        dtype = _with_fields(dtype, interface["descr"])
    if not dtype.itemsize:
        raise ValueError(f"its elements, {interface['typestr']!r}, have no size")
    address, readonly = interface["data"]
    if not 0 <= (address := operator.index(address or 0)) < 2**64:
        raise ValueError(f"{address} is no address")
    strides = interface.get("strides") if math.prod(shape) else None
    if strides is not None:
        strides = tuple(map(operator.index, strides))
        if len(strides) != len(shape) or any(stride % dtype.itemsize for stride in strides):
            raise ValueError(f"strides of {strides} bytes do not fit {dtype}{list(shape)}")
        strides = tuple(stride // dtype.itemsize for stride in strides)
    stream = 0 if stream == _LEGACY_DEFAULT_STREAM else stream
    return CudaArray(address, dtype, shape, strides, bool(readonly), stream)


def _with_fields(raw: DType, descr: Any) -> DType:
    struct = dtype_of(np.lib.format.descr_to_dtype(descr))
    if struct.itemsize != raw.itemsize:
        raise ValueError(f"its descr has {struct.itemsize} bytes and its typestr {raw.itemsize}")
    return struct


def write(address: int, dtype: DType, shape: Shape, strides: Shape) -> dict[str, Any]:
    """The interface of a writable array that needs no ordering."""
    return {
        "version": _VERSION,
        "data": (address, False),
        "typestr": dtype.str,
        "descr": dtype.descr,
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides),
    }
