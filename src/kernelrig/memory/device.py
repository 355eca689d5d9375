"""The public device."""

import functools
import math
import threading
from collections.abc import Hashable
from typing import Any

import numpy as np

from kernelrig import backends
from kernelrig.abi.dtypes import DTypeLike, dtype_of
from kernelrig.backends.protocol import (
    MAX_ALIGNMENT,
    Backend,
    DeviceInfo,
    Span,
    Stream,
)
from kernelrig.errors import ArgumentError, DeviceMemoryError
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.caching_allocator import CachingAllocator
from kernelrig.memory.pool import BufferPool
from kernelrig.memory.stream_order import StreamOrder
from kernelrig.memory.strides import ShapeLike, shape_of

_DRIVER_ALIGNMENT = 256


class _PerThread(threading.local):
    stream: Stream = 0


class Device:
    """A GPU or a CPU that runs kernels. Get one from `kr.device()`; it opens on first use."""

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self.id = info.id
        self._pools: dict[Hashable, BufferPool] = {}
        self._local = _PerThread()

    def __repr__(self) -> str:
        return f"<Device {self.id}: {self.info.name}>"

    @functools.cached_property
    def _backend(self) -> Backend:
        return _connect(self.info)

    @functools.cached_property
    def _allocator(self) -> CachingAllocator:
        return CachingAllocator(self._backend)

    @functools.cached_property
    def _order(self) -> StreamOrder:
        return StreamOrder(self._backend)

    def _stream(self) -> Stream:
        return self._local.stream

    def _allocate_cached(self, nbytes: int) -> Span:
        return Span(self._allocator.allocate_cached(nbytes, self._stream()), 0, nbytes)

    def empty(
        self, shape: ShapeLike, dtype: DTypeLike = "float32", align: int = _DRIVER_ALIGNMENT
    ) -> DeviceArray:
        """A new contiguous array, not initialised, at a multiple of `align` bytes."""
        if not 0 < align <= MAX_ALIGNMENT or align & (align - 1):
            raise ArgumentError(f"align must be a power of two up to {MAX_ALIGNMENT}, got {align}")
        sizes, element = shape_of(shape), dtype_of(dtype)
        nbytes = math.prod(sizes) * element.itemsize
        if nbytes > self.info.memory_nbytes:
            raise DeviceMemoryError(
                f"{self.id} has {self.info.memory_nbytes} bytes, too few for {nbytes}"
            )
        root = self._allocator.allocate(
            max(nbytes, 1) + (align if align > _DRIVER_ALIGNMENT else 0)
        )
        return DeviceArray(self, Span(root, -root.address % align, nbytes), sizes, element)

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> DeviceArray:
        array = self.empty(shape, dtype)
        array.window(0, array.nbytes, np.uint8).fill(0)
        return array

    def array(self, data: Any, dtype: DTypeLike | None = None) -> DeviceArray:
        """A copy of host data; or a view, without a copy, of a framework's array on this device."""
        try:
            if frameworks.location(data) in (None, "host"):
                host = np.asarray(data, None if dtype is None else dtype_of(dtype))
                array = self.empty(host.shape, host.dtype)
                array.copy_from(host)
                return array
            view = frameworks.adopt(data, self)
        except ArgumentError as error:
            raise ArgumentError(f"cannot make an array on {self.id}: {error}") from None
        if dtype is not None and view.dtype != dtype_of(dtype):
            raise ArgumentError(f"a {view.dtype} array cannot be shared as {dtype}")
        return view

    def pool(self, key: Hashable) -> BufferPool:
        """The pool that everyone who asks for `key` on this device shares."""
        return self._pools.get(key) or self._pools.setdefault(key, BufferPool(self))

    def synchronize(self) -> None:
        """Wait for all work on the device, on every stream."""
        self._backend.synchronize()


_opening = threading.RLock()
_devices: dict[str, Device] = {}
_connected: dict[str, Backend] = {}


def _connect(info: DeviceInfo) -> Backend:
    with _opening:
        if info.id not in _connected:
            _connected[info.id] = backends.connect(info)
        return _connected[info.id]


def device(spec: str | Device | None = None) -> Device:
    """The device called `spec` ("cuda:0", "hip:0", "opencl:0"), or else the best one present."""
    if isinstance(spec, Device):
        return spec
    if spec in _devices:
        return _devices[spec]
    with _opening:
        info = backends.find(None if spec is None else str(spec))
        return _devices.setdefault(info.id, Device(info))


def devices() -> list[Device]:
    """Every usable device, best first."""
    return [device(info.id) for info in backends.present()]


def opened() -> list[Device]:
    """The devices that have been used, in order of first use."""
    return [_devices[name] for name in _connected if name in _devices]
