"""Ordering work across one device's streams, without waiting on the host."""

import contextlib
from collections import deque
from typing import cast

from kernelrig.backends.protocol import Backend, Event, Stream, Streams


class StreamOrder:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._in_use: deque[tuple[Event, object]] = deque()

    def wait(self, *, later: Stream, earlier: Stream) -> None:
        """Make new work on `later` wait for the work that `earlier` has now."""
        if earlier != later:
            self._record(earlier).make_wait(later)

    def keep_alive(self, owner: object, stream: Stream) -> None:
        """Keep a reference to `owner` at least until `stream` has done the work that it has now.

        Not in a graph capture, whose work may run at any later time, and which an event's query
        would end.
        """
        if cast(Streams, self._backend).is_capturing(stream):
            return
        with contextlib.suppress(IndexError):  # it is empty, or another thread emptied it
            while (oldest := self._in_use.popleft())[0].done():
                pass
            self._in_use.appendleft(oldest)
        self._in_use.append((self._record(stream), owner))

    def _record(self, stream: Stream) -> Event:
        event = cast(Streams, self._backend).create_event()
        event.record(stream)
        return event
