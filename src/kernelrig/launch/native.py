"""Describing devices, array types and scalar types to the compiled launch path, `_fast`."""

import functools
import sys

from kernelrig.abi.dtypes import DType, kind_of, limits
from kernelrig.backends.protocol import Streams
from kernelrig.launch import _fast, torch_entry_points
from kernelrig.launch._fast import Conversion
from kernelrig.memory import autograd, frameworks, ordering
from kernelrig.memory.device import Device

POINTER = (Conversion.POINTER, 8, 0, 0)
_FLOATS = {"float32": Conversion.FLOAT32, "float64": Conversion.FLOAT64}


@functools.cache
def driver_of(device: Device) -> _fast.Driver | None:
    """None for a device that takes its launches from Python."""
    backend = device._backend
    if not isinstance(backend, Streams):
        return None
    handle = functools.partial(frameworks.stream_handle, device=device)
    has_pdl = "pdl" in backend.launch_attributes
    hold = functools.partial(ordering.hold, device)
    points, where = backend.entry_points, backend.dlpack_device
    return _fast.Driver(points, where, has_pdl, device._local, handle, hold)


def number(dtype: DType) -> tuple[Conversion, int, int, int]:
    """How a plain `int` or `float` becomes a `dtype`: the conversion, its size and its range."""
    if kind_of(dtype) in ("int", "bool"):
        low, high = limits(dtype)
        return Conversion.INTEGER, dtype.itemsize, int(low), min(int(high), 2**63 - 1)
    return _FLOATS.get(dtype.name, Conversion.OTHER), dtype.itemsize, 0, 0


def _reader(kind: type) -> _fast.Reader:
    framework = frameworks.framework_of(kind)
    if framework is frameworks.OWN:
        return _fast.Reader(own=True)
    if framework is None or not framework.shares_stream:
        return _fast.Reader()
    exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
    if framework is not frameworks.TORCH:
        return _fast.Reader(framework=framework, exchange=exchange)
    if not issubclass(kind, sys.modules["torch"].Tensor):  # only a tensor can be read in C++
        return _fast.Reader()
    return _fast.Reader(framework=framework, exchange=exchange, torch=_torch())


@functools.cache
def _torch() -> _fast.Torch:
    torch = sys.modules["torch"]
    return _fast.Torch(torch, autograd.version_incrementer(), torch_entry_points.find(torch))


_fast.choose_readers_with(_reader)
