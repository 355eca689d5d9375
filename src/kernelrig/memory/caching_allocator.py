"""Memory for the outputs and scratch of calls whose arrays bring no allocator of their own."""

import weakref
from collections import defaultdict, deque

from kernelrig.backends.protocol import Allocation, Backend, Stream
from kernelrig.errors import DeviceMemoryError

_KEPT_PER_SIZE = 8


def size_class(nbytes: int) -> int:
    """`nbytes` rounded up, to four sizes per octave."""
    step = max(512, 1 << max(nbytes.bit_length() - 3, 0))
    return max(-(-nbytes // step), 1) * step


class CachingAllocator:
    """Reuses a block only on the stream that it was allocated for, where stream order is enough.

    Freeing would wait for the device. Sizes are rounded up, so that the number of idle blocks is
    bounded. It takes no lock, because finalizers run at any moment.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: defaultdict[tuple[Stream, int], deque[Allocation]] = defaultdict(
            lambda: deque(maxlen=_KEPT_PER_SIZE)
        )
        self._streams = weakref.WeakKeyDictionary[Allocation, Stream]()  # of the blocks in use

    def allocate_cached(self, nbytes: int, stream: Stream) -> Allocation:
        size = size_class(nbytes)
        idle = self._idle[stream, size]
        try:
            block = idle.pop()
        except IndexError:
            block = self.allocate(size)
        in_use = Allocation(block.handle, block.address, size)
        self._streams[in_use] = stream
        weakref.finalize(in_use, idle.append, block)
        return in_use

    def is_reused_off(self, stream: Stream, in_use: Allocation) -> bool:
        """Whether this block, once dropped, goes to work that does not wait for `stream`."""
        return self._streams.get(in_use, stream) != stream

    def allocate(self, nbytes: int) -> Allocation:
        """New memory. If the device is full, free the idle blocks and try again."""
        try:
            return self._backend.allocate(nbytes)
        except DeviceMemoryError:
            self._idle.clear()
            return self._backend.allocate(nbytes)
