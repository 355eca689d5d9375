"""Launching on arrays whose framework does not share its stream, such as JAX's.

Such an array may be ready only on another stream than the launch's, and its framework may free it
while a kernel still reads it.
"""

from collections.abc import Sequence

from kernelrig.backends.protocol import Stream
from kernelrig.memory.array import DeviceArray


def wait_for(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """Before a launch: make `stream` wait until such arrays are ready."""
    private = [array for array in arrays if array._has_private_stream]
    for ready_on in {array._stream() for array in private}:
        private[0].device._order.wait(later=stream, earlier=ready_on)


def protect(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """After a launch: keep such arrays alive, and their producers waiting, until it has run."""
    if private := [array for array in arrays if array._has_private_stream]:
        order = private[0].device._order
        order.keep_alive(private, stream)
        for producer in {array._framework.producer_stream for array in private if array._framework}:
            if producer is not None:
                order.wait(later=producer, earlier=stream)
