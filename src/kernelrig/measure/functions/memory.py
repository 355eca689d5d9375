"""The memory that a function sees: the device's own, or a copy of it on the host."""

import sys
from typing import Any

import numpy as np

from kernelrig.backends.protocol import MAX_ALIGNMENT, Allocation, Span
from kernelrig.measure.validation.fixture import PADDING
from kernelrig.measure.validation.torch_interop import to_torch
from kernelrig.memory.array import DeviceArray, strided
from kernelrig.memory.device import Device
from kernelrig.plan.interface import ArrayLayout

_SHARED_POOL = (0, 0)  # torch's other pools belong to graphs, which use blocks that seem free


class HostMirror:
    """A copy of `span` on the host. It stays at one address, as the device's buffer does."""

    def __init__(self, device: Device, span: Span) -> None:
        self._backend, self._span = device._backend, span
        room = np.empty(span.nbytes + MAX_ALIGNMENT, np.uint8)
        start = (span.address - room.ctypes.data) % MAX_ALIGNMENT
        self._bytes = room[start : start + span.nbytes]

    def download(self) -> None:
        self._backend.download(self._bytes, self._span)

    def upload(self) -> None:
        self._backend.upload(self._span, self._bytes)

    def array(self, on: str, part: Span, layout: ArrayLayout) -> Any:
        """The NumPy array, or torch's CPU tensor, that mirrors `part`."""
        raw = self._bytes[part.offset - self._span.offset :]
        array = strided(raw, layout.shape, layout.dtype, layout.strides)
        return to_torch(array) if on == "torch" else array


def device_tensor(device: Device, span: Span, layout: ArrayLayout) -> Any:
    return to_torch(DeviceArray(device, span, layout.shape, layout.dtype, layout.strides))


def poison_free_blocks(device: Device) -> None:
    """Overwrite what torch's allocator would hand out next: it may hold the reference's result."""
    cuda = sys.modules["torch"].cuda
    device.synchronize()
    has_blocks = cuda.is_initialized() and cuda.get_allocator_backend() == "native"
    for segment in cuda.memory_snapshot() if has_blocks else ():
        if segment["device"] != device.info.index:
            continue
        if tuple(segment["segment_pool_id"]) != _SHARED_POOL:
            continue
        root, offset = Allocation(None, segment["address"], segment["total_size"]), 0
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                span = Span(root, offset, block["size"])
                device._backend.fill(span, bytes([PADDING]), device._stream())
            offset += block["size"]
    device.synchronize()
