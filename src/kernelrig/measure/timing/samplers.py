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
    method: str
    rotated_nbytes: int
    warnings: tuple[str, ...]

    def take(self) -> list[float]:
        """A few more samples, each in microseconds for one run."""


class RunByRun:
    """`clock(work)` times one run. Between rounds, copies are restored and the cache evicted."""

    warnings: tuple[str, ...] = ()

    def __init__(
        self,
        timed: TimedCall,
        clock_name: str,
        clock: Callable[[Callable[[], object]], float | None],
        evict: Callable[[], object],
        cache_nbytes: int,
    ) -> None:
        self._timed, self._clock, self._evict = timed, clock, evict
        self._copies = copies = timed.copies or Copies(1, 0)
        self._evicts = not timed.hot and bool(copies.restore or not copies.cover(cache_nbytes))
        self.method = describe(clock_name, timed, copies.count, self._evicts)
        self.rotated_nbytes = 0 if timed.hot else copies.count * copies.nbytes

    def take(self) -> list[float]:
        copies = self._copies
        copy = 0 if self._timed.hot else copies.cursor
        if copy == 0 and copies.restore:
            copies.restore()
        if copy == 0 and self._evicts:
            self._evict()
        copies.cursor = (copy + 1) % copies.count
        return [self._clock(lambda: self._timed.run(copy)) or 0.0]


def describe(clock: str, timed: TimedCall, copies: int, evicts: bool) -> str:
    rotation = f" over {copies} rotated copies" if copies > 1 and not timed.hot else ""
    return f"{clock}{rotation}{', cache evicted' if evicts else ''}"


def host_clock(work: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    work()
    return (time.perf_counter_ns() - start) / 1e3


@functools.cache
def _host_ballast() -> HostArray:
    return np.ones(COLD_FACTOR * host.cache_nbytes() // 8, np.uint64)


def on_host(timed: TimedCall) -> RunByRun:
    return RunByRun(
        timed, "host clock", host_clock, lambda: _host_ballast().max(), host.cache_nbytes()
    )
