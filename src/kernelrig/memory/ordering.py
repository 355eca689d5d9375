"""Launching on arrays whose framework does not share its stream, such as JAX's.

Such an array is only known to be ready on kernelrig's current stream, and its framework may free it
while a kernel still reads it.
"""

from collections.abc import Sequence

from kernelrig.backends.protocol import Stream
from kernelrig.memory.array import DeviceArray


def wait_for(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """Before a launch: make `stream` wait until such arrays are ready."""
    if private := [array for array in arrays if array._has_private_stream]:
        device = private[0].device
        device._order.wait(later=stream, earlier=device._stream())


def protect(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """After a launch: keep such arrays alive until `stream` has run it."""
    if private := [array for array in arrays if array._has_private_stream]:
        private[0].device._order.keep_alive(private, stream)
