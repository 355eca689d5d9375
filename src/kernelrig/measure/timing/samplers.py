"""Taking one time after another, where each run can be timed by itself."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from kernelrig.abi.dtypes import HostArray
from kernelrig.backends import host
from kernelrig.measure.timing.cache_flush import COLD_FACTOR, cache_flush_of
from kernelrig.measure.timing.timed_call import Copies, TimedCall
from kernelrig.memory.device import Device


class Sampler(Protocol):
    method: str  # for display only
    on_host: bool  # the work runs on the host, and reaches no device
    rotated_nbytes: int
    warnings: tuple[str, ...]

    def take(self) -> list[float]:
        """A few more samples, each in microseconds for one run."""


class CopySchedule:
    """Which copies to run on next. It restores them and evicts the cache whenever that is due."""

    def __init__(self, call: TimedCall, evict: Callable[[], object], cache_nbytes: int) -> None:
        self._call, self._evict = call, evict
        self._copies = copies = call.copies or Copies(1, 0)
        self._evicts = not call.hot and bool(copies.restore or not copies.cover(cache_nbytes))
        self.rotated_nbytes = 0 if call.hot else copies.count * copies.nbytes

    def describe(self, clock: str) -> str:
        return describe(clock, self._call, self._copies.count, self._evicts)

    def advance(self, most: int) -> Sequence[int]:
        """Up to `most` copies, which may run one after another with nothing between them."""
        copies = self._copies
        first = 0 if self._call.hot else copies.cursor
        if first == 0 and copies.restore:
            copies.restore()
        if self._call.needs_eviction_each_run:
            most = 1
        if self._evicts and (first == 0 or self._call.needs_eviction_each_run):
            self._evict()
        if self._call.hot:
            return [0] * (1 if copies.restore else most)
        stop = min(first + most, copies.count) if self._evicts else first + most
        copies.cursor = stop % copies.count
        return [copy % copies.count for copy in range(first, stop)]


class RunByRun:
    """Each sample is one run, which `clock(work)` times."""

    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        call: TimedCall,
        clock_name: str,
        clock: Callable[[Callable[[], object]], float | None],
        schedule: CopySchedule,
        *,
        on_host: bool = False,
    ) -> None:
        self._call, self._clock, self._schedule, self.on_host = call, clock, schedule, on_host
        self.method, self.rotated_nbytes = schedule.describe(clock_name), schedule.rotated_nbytes

    def take(self) -> list[float]:
        (copy,) = self._schedule.advance(1)
        return [self._clock(lambda: self._call.run(copy)) or 0.0]


def schedule_on(device: Device, call: TimedCall) -> CopySchedule:
    return CopySchedule(call, cache_flush_of(device).evict_all, device.info.cache_nbytes)


def describe(clock: str, call: TimedCall, copies: int, evicts: bool) -> str:
    rotation = f" over {copies} rotated copies" if copies > 1 and not call.hot else ""
    when = " before each run" if call.needs_eviction_each_run else ""
    return f"{clock}{rotation}{f', cache evicted{when}' if evicts else ''}"


def host_clock(work: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    work()
    return (time.perf_counter_ns() - start) / 1e3


@functools.cache
def _host_flush_buffer() -> HostArray:
    return np.ones(COLD_FACTOR * host.cache_nbytes() // 8, np.uint64)


def on_host(call: TimedCall) -> RunByRun:
    schedule = CopySchedule(call, lambda: _host_flush_buffer().max(), host.cache_nbytes())
    return RunByRun(call, "host clock", host_clock, schedule, on_host=True)
