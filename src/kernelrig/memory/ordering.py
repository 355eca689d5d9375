"""Launching on a stream that the arrays' framework knows nothing of.

That is so with `stream=`, and always for a framework that does not share its stream, such as JAX.
An array may then be ready only on another stream, and may be freed while a kernel still reads it.
"""

import contextlib
from collections.abc import Iterator, Sequence

from kernelrig.backends.protocol import Stream
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device


def wait_for(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """Before a launch: make `stream` wait until arrays of private streams are ready."""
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


def hold(device: Device, arrays: Sequence[object], stream: Stream) -> None:
    """After a launch with `stream=`: keep the arrays' memory from reuse until it has run.

    An array is a `DeviceArray`, or as its framework has it. `protect` sees to private streams.
    """
    for array in arrays:
        if not isinstance(array, DeviceArray):
            framework = frameworks.framework_of(type(array))
            if framework is not None and framework.shares_stream:
                framework.hold(array, device, stream)
        elif array._framework is None:
            if device._allocator.is_reused_off(stream, array._span.root):
                device._order.keep_alive(array, stream)
        elif array._framework.shares_stream:
            array._framework.hold(frameworks.origin(array), device, stream)


@contextlib.contextmanager
def using_stream(arrays: Sequence[DeviceArray], stream: object, device: Device) -> Iterator[None]:
    """Have a framework's own work on `arrays` go on `stream`, unless that is None."""
    if stream is None:
        yield
        return
    handle = frameworks.stream_handle(stream, device)
    with frameworks.on_stream(device, handle):
        yield
    hold(device, arrays, handle)
