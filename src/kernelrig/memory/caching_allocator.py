"""Memory for the outputs and scratch of calls whose arrays bring no allocator of their own."""

import weakref
from collections import defaultdict, deque

from kernelrig.backends.protocol import Allocation, Backend, Stream
from kernelrig.errors import DeviceMemoryError

_KEPT_PER_SIZE = 8


class CachingAllocator:
    """Reuses a block only on the stream that it was allocated for, where stream order is enough.

    Freeing would wait for the device. Sizes are rounded up, to four per octave, so that the number
    of idle blocks is bounded. It takes no lock, because finalizers run at any moment.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: defaultdict[tuple[Stream, int], deque[Allocation]] = defaultdict(
            lambda: deque(maxlen=_KEPT_PER_SIZE)
        )
        self._finalizers: weakref.WeakKeyDictionary[Allocation, weakref.finalize[..., Allocation]]
        self._finalizers = weakref.WeakKeyDictionary()

    def allocate_cached(self, nbytes: int, stream: Stream) -> Allocation:
        step = max(512, 1 << max(nbytes.bit_length() - 3, 0))
        size = max(-(-nbytes // step), 1) * step
        idle = self._idle[stream, size]
        try:
            block = idle.pop()
        except IndexError:
            block = self.allocate(size)
        in_use = Allocation(block.handle, block.address, size)
        self._finalizers[in_use] = weakref.finalize(in_use, idle.append, block)
        return in_use

    def keep_from_reuse(self, in_use: Allocation) -> None:
        """Have a block freed, not reused, when `in_use` goes: other streams will touch it."""
        if (finalizer := self._finalizers.pop(in_use, None)) and (call := finalizer.detach()):
            weakref.finalize(in_use, id, call[2])  # holds the block until then

    def allocate(self, nbytes: int) -> Allocation:
        """New memory. If the device is full, free the idle blocks and try again."""
        try:
            return self._backend.allocate(nbytes)
        except DeviceMemoryError:
            self._idle.clear()
            return self._backend.allocate(nbytes)
