"""Emptying a device's cache, by reading a buffer that is several times its size."""

import functools

import numpy as np

from kernelrig.measure import support_kernels
from kernelrig.memory.device import Device

COLD_FACTOR = 4  # data has left a cache once this many times its size has passed through


class CacheFlush:
    """Reading, unlike writing, leaves no dirty lines that the next kernel would pay for."""

    def __init__(self, device: Device) -> None:
        nbytes = COLD_FACTOR * max(device.info.cache_nbytes, 1 << 20)
        self.buffer = device.zeros(nbytes, np.uint8)
        count, sink = nbytes // 16, device.zeros(1, np.uint32)
        words = self.buffer.window(0, 4 * count, np.uint32)
        read = support_kernels.memory_kernels(device)["checksum"]
        self.evict = read.bind(words, count, sink, 0, **support_kernels.geometry(device, count))


@functools.cache
def cache_flush_of(device: Device) -> CacheFlush:
    return CacheFlush(device)
