"""Named buffers that only grow, so that thousands of launches need a handful of allocations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from kernelrig.abi.dtypes import DType, DTypeLike, HostArray, dtype_of
from kernelrig.errors import ArgumentError, unknown
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.strides import Shape, ShapeLike, shape_of

if TYPE_CHECKING:
    from kernelrig.memory.device import Device

View = TypeVar("View")


@dataclass
class _Pair:
    device: DeviceArray  # bytes, the whole capacity
    shape: Shape
    dtype: DType
    host: HostArray | None = None  # made when first wanted: pinning is slow

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def host_bytes(self) -> HostArray:
        if self.host is None:
            self.host = self.device.device._backend.allocate_host(max(self.device.nbytes, 1))
        return self.host[: self.nbytes]

    def host_view(self) -> HostArray:
        return np.ndarray(self.shape, self.dtype, self.host_bytes())

    def device_view(self) -> DeviceArray:
        return self.device.window(0, self.shape, self.dtype)


class _Views(Mapping[str, View]):
    def __init__(self, pairs: dict[str, _Pair], view: Callable[[_Pair], View]) -> None:
        self._pairs = pairs
        self._view = view

    def __getitem__(self, name: str) -> View:
        return self._view(_named(self._pairs, name))

    def __contains__(self, name: object) -> bool:
        return name in self._pairs

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)


def _named(pairs: dict[str, _Pair], name: str) -> _Pair:
    if not isinstance(name, str) or name not in pairs:
        raise unknown("buffer", name, pairs)
    return pairs[name]


class BufferPool:
    """Pairs of host and device buffers, by name.

    `host[name]` and `device[name]` are views at the current size. A view keeps its memory alive, so
    one from before a growth or a reset is out of date but never dangles. `allocations` counts the
    times that a pair was made or grew.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pairs: dict[str, _Pair] = {}
        self.allocations = 0
        self.host: Mapping[str, HostArray] = _Views(self._pairs, _Pair.host_view)
        self.device: Mapping[str, DeviceArray] = _Views(self._pairs, _Pair.device_view)

    def resize(self, /, **buffers: tuple[ShapeLike, DTypeLike]) -> None:
        """Give each name a `(shape, dtype)`. Growth discards contents; failure changes nothing."""
        resized, grown = {}, 0
        for name, wanted in buffers.items():
            if not isinstance(wanted, tuple | list) or len(wanted) != 2:
                raise ArgumentError(f"{name} takes (shape, dtype), got {wanted!r:.40}")
            sizes, element = shape_of(wanted[0]), dtype_of(wanted[1])
            nbytes = math.prod(sizes) * element.itemsize
            old = self._pairs.get(name)
            if old is not None and nbytes <= old.device.nbytes:
                resized[name] = _Pair(old.device, sizes, element, old.host)
            else:
                resized[name] = _Pair(self._device.empty(nbytes, np.uint8), sizes, element)
                grown += 1
        self._pairs.update(resized)
        self.allocations += grown

    def to_device(self, *names: str) -> None:
        """Copy these buffers, or all, from the host, at their current size."""
        for name in names or self._pairs:
            pair = _named(self._pairs, name)
            if pair.host is not None:
                pair.device_view().copy_from(pair.host_view())

    def to_host(self, *names: str) -> None:
        """Copy these buffers, or all, from the device."""
        for name in names or self._pairs:
            pair = _named(self._pairs, name)
            if pair.nbytes:
                self._device._backend.download(pair.host_bytes(), pair.device_view()._span)

    def reset(self) -> None:
        """Free every buffer."""
        self._pairs.clear()
