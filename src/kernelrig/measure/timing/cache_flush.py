"""Emptying a device's cache, with a pass over a buffer that is several times its size."""

import functools

import numpy as np

from kernelrig.backends.protocol import PersistingCache
from kernelrig.measure import support_kernels
from kernelrig.memory.device import Device

COLD_FACTOR = 4  # data has left a cache once this many times its size has passed through


class CacheFlush:
    """`evict` only reads, so it leaves no dirty lines. `evict_by_copying` leaves some."""

    def __init__(self, device: Device) -> None:
        nbytes = COLD_FACTOR * max(device.info.cache_nbytes, 1 << 20)
        self.buffer = device.zeros(nbytes, np.uint8)
        count, sink = nbytes // 16, device.zeros(1, np.uint32)
        words = self.buffer.window(0, 4 * count, np.uint32)
        read = support_kernels.memory_kernels(device)["checksum"]
        self.evict = read.bind(words, count, sink, 0, **support_kernels.geometry(device, count))
        first, second = self.buffer[: nbytes // 2], self.buffer[nbytes // 2 :]
        self.evict_by_copying = functools.partial(first.copy_from, second)
        backend = device._backend
        self._persisting = backend if isinstance(backend, PersistingCache) else None

    def release_persisting_lines(self) -> None:
        """Let `evict` reach lines that finished work has marked as persisting."""
        if self._persisting is not None:
            self._persisting.release_persisting_lines()

    def evict_all(self) -> None:
        self.release_persisting_lines()
        self.evict()


@functools.cache
def cache_flush_of(device: Device) -> CacheFlush:
    return CacheFlush(device)
