"""Rotating copies of a function's array arguments, with their strides and their aliasing."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelrig.backends import host
from kernelrig.measure.timing.timed_call import Copies, Rotated, copies_needed
from kernelrig.measure.validation.device_checks import device_checks_of
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.memory.rotation import plan_rotation
from kernelrig.memory.strides import extent

_KEPT_ALIGNMENT = 256


@dataclass
class _Region:
    """Bytes that some arrays share. It starts aligned, so that each copy is as aligned as they."""

    start: int
    first: int  # the first byte that an array has
    stop: int
    members: list[int]


def _regions(ranges: Sequence[tuple[object, int, int]]) -> list[_Region]:
    """Merge `(address space, start, stop)` ranges that overlap."""
    regions: list[_Region] = []
    space = None
    for index in sorted(range(len(ranges)), key=lambda i: (id(ranges[i][0]), ranges[i][1])):
        where, start, stop = ranges[index]
        if not regions or where is not space or start >= regions[-1].stop:
            regions.append(_Region(start - start % _KEPT_ALIGNMENT, start, stop, []))
        space, regions[-1].stop = where, max(regions[-1].stop, stop)
        regions[-1].members.append(index)
    return regions


class ArgumentCopies:
    """`arrays[copy]` stand in for the originals, which are never written."""

    arrays: list[list[Any]]
    copies: Copies

    def _load(self) -> None:
        """Give every copy the originals' contents."""
        raise NotImplementedError

    def _first_two_differ(self) -> bool:
        raise NotImplementedError

    def detect_updates(self, run: Callable[[int], object]) -> None:
        """Restore the copies before each round if, as with `x += 1`, runs build on each other.

        Copy 0 must have had one run. This compares it after a second with copy 1 after its first.
        """
        if self.copies.count > 1:
            run(0)
            run(1)
            if not self._first_two_differ():
                return
        self.copies.restore = self._load


class DeviceCopies(ArgumentCopies):
    def __init__(
        self, device: Device, originals: Sequence[Any], touched: int | None = None
    ) -> None:
        self._device = device
        self._views = views = [frameworks.adopt(original, device) for original in originals]
        hides_addresses = device._backend.dlpack_device is None  # then they count per buffer
        spans = [view._span for view in views]
        self._regions = _regions(
            [
                (s.root.handle if hides_addresses else None, s.address, s.address + s.nbytes)
                for s in spans
            ]
        )
        sizes = [region.stop - region.start for region in self._regions]
        nbytes = touched or min(sum(sizes), sum(view.nbytes for view in views))
        count = max(copies_needed(device.info.cache_nbytes, nbytes), 2)
        self._rotated = rotated = Rotated.allocate(device, "arguments", sizes, count)
        self.copies = Copies(len(rotated.offsets), nbytes)
        self._load()
        kinds = [
            frameworks.framework_of(type(original)) or view._framework or frameworks.OWN
            for original, view in zip(originals, views, strict=True)
        ]
        makers = {kind: kind.views(rotated.memory) for kind in set(kinds)}
        self.arrays = [list(originals) for _ in rotated.offsets]
        for copy, offsets in zip(self.arrays, rotated.offsets, strict=True):
            for region, offset in zip(self._regions, offsets, strict=True):
                for index in region.members:
                    if views[index].size:
                        at = (offset or 0) + spans[index].address - region.start
                        copy[index] = makers[kinds[index]](at, views[index], originals[index])

    def _load(self) -> None:
        for index, region in enumerate(self._regions):
            nbytes = region.stop - region.first
            source = self._views[region.members[0]]._span.part(0, 0)
            target = self._rotated.buffer(0, index, region.stop - region.start)
            target[region.first - region.start :].copy_from(
                DeviceArray(self._device, source, (nbytes,), np.dtype(np.uint8))
            )
        self._rotated.replicate()

    def _first_two_differ(self) -> bool:
        self._device.synchronize()
        checks, rotated = device_checks_of(self._device), self._rotated
        tallies = [
            checks.changed(rotated.memory, offset or 0, rotated.buffer(0, i, r.stop - r.start), 1)
            for i, (r, offset) in enumerate(zip(self._regions, rotated.offsets[1], strict=True))
        ]
        checks.read()
        return any(tally.count for tally in tallies)


class HostCopies(ArgumentCopies):
    """Of NumPy arrays, and of torch tensors on the CPU."""

    def __init__(self, originals: Sequence[Any], touched: int | None = None) -> None:
        self._originals = originals  # kept alive, as `_load` reads them by address
        self._regions = _regions([(None, *frameworks.byte_range(each)) for each in originals])
        sizes = [region.stop - region.start for region in self._regions]
        nbytes = touched or min(sum(sizes), sum(original.nbytes for original in originals))
        count = max(copies_needed(host.cache_nbytes(), nbytes), 2)
        rotation = plan_rotation([sizes], 2**62, max_copies=count)
        self._buffers = rotation.allocate().views(0)
        self.copies = Copies(len(self._buffers), nbytes)
        self._load()
        self.arrays = [list(originals) for _ in self._buffers]
        for copy, buffers in zip(self.arrays, self._buffers, strict=True):
            for region, buffer in zip(self._regions, buffers, strict=True):
                for index in region.members:
                    if originals[index].nbytes:
                        at = _address(originals[index]) - region.start
                        copy[index] = _host_view(buffer, at, originals[index])

    def _load(self) -> None:
        for buffers in self._buffers:
            for region, buffer in zip(self._regions, buffers, strict=True):
                if buffer is not None:
                    target = buffer.ctypes.data + region.first - region.start
                    ctypes.memmove(target, region.first, region.stop - region.first)

    def _first_two_differ(self) -> bool:
        pairs = zip(self._regions, *self._buffers[:2], strict=True)
        return any(
            not np.array_equal(a[r.first - r.start :], b[r.first - r.start :])
            for r, a, b in pairs
            if a is not None
        )


@contextlib.contextmanager
def preserved(arrays: Sequence[Any]) -> Iterator[None]:
    """Put host arrays back as they were. Copies would not do where the originals are pinned."""
    memories = [
        np.ctypeslib.as_array((ctypes.c_uint8 * (stop - start)).from_address(start))
        for start, stop in map(frameworks.byte_range, arrays)
        if stop > start
    ]
    saved = [memory.copy() for memory in memories]
    try:
        yield
    finally:
        for memory, before in zip(memories, saved, strict=True):
            if not np.array_equal(memory, before):  # an unchanged one may be read-only
                memory[:] = before


def is_host_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    is_torch = frameworks.framework_of(type(value)) is frameworks.TORCH
    return is_torch and frameworks.location(value) == "host"


def _address(array: Any) -> int:
    """Of its first element, which negative strides put after others."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr())


def _host_view(buffer: Any, offset: int, like: Any) -> Any:
    if isinstance(like, np.ndarray):
        return np.ndarray(like.shape, like.dtype, buffer, offset, like.strides)
    count = extent(tuple(like.shape), like.stride())
    flat = sys.modules["torch"].frombuffer(buffer, dtype=like.dtype, count=count, offset=offset)
    return flat.as_strided(like.shape, like.stride()).data
