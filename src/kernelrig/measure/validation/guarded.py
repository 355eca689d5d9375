"""Buffers between guard bands, or against unmapped memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from kernelrig import workspace
from kernelrig.backends.protocol import GuardPages, Span
from kernelrig.errors import ArgumentError
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device

GUARD_NBYTES = 16 << 10

Fence: TypeAlias = Literal["start", "end"]


@dataclass(frozen=True)
class Guarded:
    """`nbytes` at `offset` in `memory`, of which all the rest is guard band."""

    memory: DeviceArray
    offset: int
    nbytes: int

    @property
    def data(self) -> DeviceArray:
        return self.memory.window(self.offset, self.nbytes, np.uint8)

    @property
    def span(self) -> Span:
        return self.memory._span.part(self.offset, self.nbytes)

    @property
    def bands(self) -> dict[str, tuple[int, int]]:
        """The offset and size of each band."""
        end = self.offset + self.nbytes
        return {"before": (0, self.offset), "after": (end, self.memory.nbytes - end)}


def banded(device: Device, pool: str, buffers: Mapping[str, tuple[int, int]]) -> dict[str, Guarded]:
    """Buffers of `(size, alignment)` in the pool of that name.

    Each is aligned to no more than it asks for, or than the device needs.
    """
    least = device.info.base_alignment
    align = max(least, 256)
    offsets = {
        name: GUARD_NBYTES + max(alignment, least) % align
        for name, (_, alignment) in buffers.items()
    }
    layout = workspace.sequence(
        *(workspace.part(n, offsets[n] + buffers[n][0] + GUARD_NBYTES, align) for n in buffers)
    )
    shared = device.pool("validation")
    if pool not in shared.device or shared.device[pool].nbytes < layout.required_size:
        # With room to spare, so that candidates with ever more scratch do not each allocate.
        shared.resize(**{pool: (layout.required_size + min(layout.size, 64 << 20), np.uint8)})
    views = layout.carve(shared.device[pool])
    return {name: Guarded(views[name], offsets[name], buffers[name][0]) for name in buffers}


def fenced(
    device: Device, side: Fence, buffers: Mapping[str, tuple[int, int]]
) -> dict[str, Guarded]:
    """Buffers with unmapped memory on one side, as near as each one's alignment allows."""
    if not isinstance(backend := device._backend, GuardPages):
        raise ArgumentError(f"guard pages need CUDA's virtual memory, which {device.id} lacks")
    placed = {}
    for name, (nbytes, alignment) in buffers.items():
        root = backend.allocate_fenced(nbytes + GUARD_NBYTES)
        memory = DeviceArray(device, Span(root, 0, 0), (root.nbytes,), np.dtype(np.uint8))
        offset = 0 if side == "start" else (root.nbytes - nbytes) // alignment * alignment
        placed[name] = Guarded(memory, offset, nbytes)
    return placed
