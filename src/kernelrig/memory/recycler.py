"""Memory for the outputs and scratch of calls whose arrays bring no allocator of their own."""

import weakref
from collections import defaultdict, deque

from kernelrig.backends.protocol import Allocation, Backend, Stream
from kernelrig.errors import DeviceMemoryError

_KEPT_PER_SIZE = 8


class Recycler:
    """Reuses a block on the stream that it was taken for, where order alone makes that safe.

    Freeing would wait for the device. Sizes are rounded up, to four per octave, so that the number
    of idle blocks is bounded. It takes no lock, because finalizers run at any moment.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: defaultdict[tuple[Stream, int], deque[Allocation]] = defaultdict(
            lambda: deque(maxlen=_KEPT_PER_SIZE)
        )
        self._returns: weakref.WeakKeyDictionary[Allocation, weakref.finalize[..., Allocation]]
        self._returns = weakref.WeakKeyDictionary()

    def borrow(self, nbytes: int, stream: Stream) -> Allocation:
        step = max(512, 1 << max(nbytes.bit_length() - 3, 0))
        size = max(-(-nbytes // step), 1) * step
        idle = self._idle[stream, size]
        try:
            block = idle.pop()
        except IndexError:
            block = self.allocate(size)
        loan = Allocation(block.handle, block.address, size)
        self._returns[loan] = weakref.finalize(loan, idle.append, block)
        return loan

    def keep_from_reuse(self, loan: Allocation) -> None:
        """Have a block freed, not reused, when `loan` goes: other streams will touch it."""
        if (giving_back := self._returns.pop(loan, None)) and (call := giving_back.detach()):
            weakref.finalize(loan, id, call[2])  # holds the block until then

    def allocate(self, nbytes: int) -> Allocation:
        """New memory, for which idle blocks give way."""
        try:
            return self._backend.allocate(nbytes)
        except DeviceMemoryError:
            self._idle.clear()
            return self._backend.allocate(nbytes)
