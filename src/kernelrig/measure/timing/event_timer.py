"""Timing work on a GPU stream with events, without the host's launch delays."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, cast

import numpy as np

from kernelrig.backends.protocol import Event, Graph, Streams
from kernelrig.errors import DeviceError
from kernelrig.measure.support_kernels import memory_kernels
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.memory import frameworks
from kernelrig.memory.device import Device

Work: TypeAlias = Callable[[], object]
Section: TypeAlias = tuple[Work | None, Work]  # untimed setup, and the work between two events

_GATE_TIMEOUT_S = 2.0
_IDLE_S = 0.2
_WARMING_S = (0.005, 0.5)  # at least, and at most


class EventTimer:
    """Times sections of work on its own stream, within `on_stream`.

    If the device ran each launch as it arrived, the time between two events would include the
    host's delays. So the `gate` kernel goes first, and spins until the host has queued everything.
    Work that waits for the device would deadlock with it, so the gate has a timeout.
    """

    def __init__(self, device: Device) -> None:
        self._streams = cast(Streams, device._backend)
        self._kernels, self._evict = memory_kernels(device), cache_flush_of(device).evict
        self._flags = device._backend.allocate_host(8).view(np.uint32)
        self._events: list[Event] = []
        self._overheads_us: dict[tuple[bool, bool], float] = {}
        self._last_busy = -_IDLE_S
        self.stream = self._streams.create_stream()
        self._device, self._made_current = device, contextlib.ExitStack()

    @contextlib.contextmanager
    def on_stream(self) -> Iterator[None]:
        """Make its stream current, and any that has to take the place of that."""
        outer = self._made_current
        try:
            with contextlib.ExitStack() as self._made_current:
                self._made_current.enter_context(frameworks.on_stream(self._device, self.stream))
                yield
        finally:
            self._made_current = outer

    def try_time(self, sections: Sequence[Section], timeout_s: float) -> list[float] | None:
        """Microseconds for each section, or None if queueing them outlasted `timeout_s`."""
        while len(self._events) < 2 * len(sections):
            self._events.append(self._streams.create_event(timing_only=True))
        pairs = list(zip(self._events[::2], self._events[1::2], strict=True))[: len(sections)]
        self._flags[:] = 0
        ticks = int(timeout_s * self._streams.clock_ticks_per_s)
        self._kernels["gate"](self._flags.ctypes.data, ticks, grid=1, block=1)
        try:
            for (setup, work), (start, stop) in zip(sections, pairs, strict=True):
                if setup is not None:
                    setup()
                start.record(self.stream)
                work()
                stop.record(self.stream)
        finally:
            self._flags[0] = 1
        self._streams.wait(self.stream)
        self._last_busy = time.monotonic()
        return None if self._flags[1] else [stop.us_since(start) for start, stop in pairs]

    def time(self, sections: Sequence[Section], overhead_us: float) -> list[float]:
        """Microseconds for each section, less the overhead."""
        return [max(elapsed - overhead_us, 0.0) for elapsed in self._raw(sections)]

    def _raw(self, sections: Sequence[Section]) -> list[float]:
        for _ in range(3):
            if (times := self.try_time(sections, _GATE_TIMEOUT_S)) is not None:
                return times
        raise DeviceError(
            "launches block the host, so they cannot be timed. Is CUDA_LAUNCH_BLOCKING set, or a "
            "profiler attached?"
        )

    def replayer(self, *runs: Work) -> tuple[Work, Graph] | None:
        """A graph of `runs`, which do not overlap, and its launch; None if not capturable."""
        graph = None
        try:
            graph = self._streams.capture(self.stream, *runs)
        finally:
            if graph is None:
                self._recover_stream()
        return None if graph is None else (lambda: graph.launch(self.stream), graph)

    def _recover_stream(self) -> None:
        if (usable := self._streams.after_failed_capture(self.stream)) != self.stream:
            self.stream = usable
            self._made_current.enter_context(frameworks.on_stream(self._device, usable))

    def overhead_us(self, *, lone: bool, evicted: bool) -> float:
        """What a graph between two events takes beyond its kernels, in a batch of several.

        It differs after an eviction, which takes the graph itself out of the cache.
        """

        def median_us(replay: Work) -> float:
            return statistics.median(self._raw([(self._evict if evicted else None, replay)] * 9))

        if (lone, evicted) not in self._overheads_us:
            self._overheads_us[lone, evicted] = self.fit_overhead_us(median_us, lone=lone)
        return self._overheads_us[lone, evicted]

    def fit_overhead_us(self, time_us: Callable[[Work], float], *, lone: bool) -> float:
        """The intercept of a line through the times of graphs of few and of many empty kernels.

        It differs for a `lone` kernel, that is, a graph of one.
        """
        few, many = (1, 9) if lone else (8, 40)
        short, long = (time_us(self._empty_graph(count)) for count in (few, many))
        return max(short - few * (long - short) / (many - few), 0.0)

    def _empty_graph(self, count: int) -> Work:
        nothing = self._kernels["nothing"].bind(grid=1, block=1)
        captured = self.replayer(lambda: [nothing() for _ in range(count)])
        assert captured is not None
        captured[0]()
        return captured[0]

    def warm_clocks(self) -> None:
        """After a pause, keep the card busy until the same work takes the same time again."""
        start = time.monotonic()
        if start - self._last_busy < _IDLE_S:
            return
        self._evict()
        while True:
            times = self._raw([(None, self._evict)] * 16)
            earlier, later = statistics.median(times[:8]), statistics.median(times[8:])
            elapsed = time.monotonic() - start
            if elapsed > _WARMING_S[0 if abs(earlier - later) < 0.01 * later else 1]:
                return


@functools.cache
def event_timer_of(device: Device) -> EventTimer:
    return EventTimer(device)
