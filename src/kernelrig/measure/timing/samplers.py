"""Taking one time after another, where each run can be timed by itself."""

import functools
import time
from collections.abc import Callable
from typing import Protocol

import numpy as np

from kernelrig.abi.dtypes import HostArray
from kernelrig.backends import host
from kernelrig.measure.timing.cache_flush import COLD_FACTOR
from kernelrig.measure.timing.timed_call import Copies, TimedCall


class Sampler(Protocol):
    method: str  # for display only
    on_host: bool  # the work runs on the host, and reaches no device
    rotated_nbytes: int
    warnings: tuple[str, ...]

    def take(self) -> list[float]:
        """A few more samples, each in microseconds for one run."""


class RunByRun:
    """`clock(work)` times one run. Between rounds, copies are restored and the cache evicted."""

    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        call: TimedCall,
        clock_name: str,
        clock: Callable[[Callable[[], object]], float | None],
        evict: Callable[[], object],
        cache_nbytes: int,
        *,
        on_host: bool = False,
    ) -> None:
        self.on_host = on_host
        self._call, self._clock, self._evict = call, clock, evict
        self._copies = copies = call.copies or Copies(1, 0)
        self._evicts = not call.hot and bool(copies.restore or not copies.cover(cache_nbytes))
        self.method = describe(clock_name, call, copies.count, self._evicts)
        self.rotated_nbytes = 0 if call.hot else copies.count * copies.nbytes

    def take(self) -> list[float]:
        copies = self._copies
        copy = 0 if self._call.hot else copies.cursor
        if copy == 0 and copies.restore:
            copies.restore()
        if copy == 0 and self._evicts:
            self._evict()
        copies.cursor = (copy + 1) % copies.count
        return [self._clock(lambda: self._call.run(copy)) or 0.0]


def describe(clock: str, call: TimedCall, copies: int, evicts: bool) -> str:
    rotation = f" over {copies} rotated copies" if copies > 1 and not call.hot else ""
    return f"{clock}{rotation}{', cache evicted' if evicts else ''}"


def host_clock(work: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    work()
    return (time.perf_counter_ns() - start) / 1e3


@functools.cache
def _host_flush_buffer() -> HostArray:
    return np.ones(COLD_FACTOR * host.cache_nbytes() // 8, np.uint64)


def on_host(call: TimedCall) -> RunByRun:
    def evict() -> None:
        _host_flush_buffer().max()

    return RunByRun(call, "host clock", host_clock, evict, host.cache_nbytes(), on_host=True)
