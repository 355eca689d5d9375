"""Keeping work on several streams in order, and its arrays alive, without waiting for it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kernelrig.backends.protocol import Event, Stream, Streams

if TYPE_CHECKING:
    from kernelrig.memory.array import DeviceArray
    from kernelrig.memory.device import Device


def follow(device: Device, *, earlier: Stream, later: Stream) -> None:
    """Have what is queued on `later` from now on wait for what `earlier` holds now."""
    if earlier != later:
        _reached(device, earlier).hold(later)


def wait_for(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """Have `stream` wait for arrays that were only promised to be ready on our current stream."""
    if exposed := _exposed(arrays):
        follow(exposed[0].device, earlier=exposed[0].device._stream(), later=stream)


def protect(arrays: Sequence[DeviceArray], stream: Stream) -> None:
    """Keep arrays that their framework could free too early until `stream` has got this far."""
    if exposed := _exposed(arrays):
        held = exposed[0].device._in_use
        with contextlib.suppress(IndexError):  # it is empty, or another thread emptied it
            while (oldest := held.popleft())[0].done():
                pass
            held.appendleft(oldest)
        held.append((_reached(exposed[0].device, stream), exposed))


def _exposed(arrays: Sequence[DeviceArray]) -> list[DeviceArray]:
    return [a for a in arrays if a._framework and not a._framework.shares_stream]


def _reached(device: Device, stream: Stream) -> Event:
    event = cast(Streams, device._backend).create_event()
    event.record(stream)
    return event
