"""Sampling a call whose arrays cannot be rotated: one run at a time, each after an eviction."""

import functools
import statistics

from kernelrig.measure.timing import samplers
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.event_timer import Work, event_timer_of
from kernelrig.measure.timing.timed_call import TimedCall
from kernelrig.memory.device import Device

_CALIBRATION_RUNS = 24
_LEAST_WRITE_BACK_US = 1.5  # less cannot be told from the scatter of an eviction's own time
_LEAST_WRITE_BACK_SHARE = 0.2  # of the run's time
_LONGEST_AFFECTED_US = 100  # writing back a whole cache is a small share of a longer run


class EvictedRuns:
    """Each sample is one `replay` between two events.

    A kernel ends with its last writes still in the cache, and the next kernel pays to write them
    back. In a loop over cold buffers, each run thus pays for the one before. After an eviction that
    only reads, it would pay for none. So for a call that writes much, the eviction writes too.
    """

    on_host = False
    rotated_nbytes = 0
    warnings: tuple[str, ...] = ()

    def __init__(
        self, device: Device, call: TimedCall, replay: Work, clock: str, rough_us: float
    ) -> None:
        self._event_timer, self._flush = event_timer_of(device), cache_flush_of(device)
        self._replay, self._restore = replay, call.copies and call.copies.restore
        self._evict: Work = self._flush.evict
        least_us = max(_LEAST_WRITE_BACK_US, _LEAST_WRITE_BACK_SHARE * rough_us)
        if rough_us < _LONGEST_AFFECTED_US and self._write_back_us() > least_us:
            self._evict = self._flush.evict_by_copying
        self._overhead_us = _overhead_us(device, self._evict)
        self.method = samplers.describe(clock, call, copies=1, evicts=True)

    def _prepare(self) -> None:
        if self._restore:
            self._restore()
        self._evict()

    def _write_back_us(self) -> float:
        """How much longer it takes to evict the cache after a run than after another eviction."""

        def cold_run() -> None:
            self._prepare()
            self._replay()

        sections = [(cold_run, self._evict), (None, self._evict)]
        pairs = (self._event_timer.time(sections, 0) for _ in range(_CALIBRATION_RUNS))
        return statistics.median(after_run - after_eviction for after_run, after_eviction in pairs)

    def take(self) -> list[float]:
        self._flush.release_persisting_lines()  # only the host can, so runs are not batched
        return self._event_timer.time([(self._prepare, self._replay)], self._overhead_us)


@functools.cache
def _overhead_us(device: Device, evict: Work) -> float:
    """What events add to a run. It varies with what is queued, so this queues what `take` does."""
    event_timer = event_timer_of(device)

    def median_us(replay: Work) -> float:
        runs = (event_timer.time([(evict, replay)], 0)[0] for _ in range(_CALIBRATION_RUNS))
        return statistics.median(runs)

    return event_timer.fit_overhead_us(median_us, lone=True)
