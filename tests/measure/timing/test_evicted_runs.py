"""Which eviction precedes a run, and what is subtracted, on a device with made-up times."""

import pytest

from kernelrig.measure.timing import evicted_runs
from kernelrig.measure.timing.timed_call import Copies, TimedCall

OVERHEAD_US = 3


class Device:
    """Stands in for the event timer and the cache flush, and logs the work."""

    def __init__(self, write_back_us):
        self._write_back_us, self.log = write_back_us, []

    def __getattr__(self, work):
        return lambda: self.log.append(work)

    def time(self, sections, overhead_us):
        times = []
        for setup, work in sections:
            if setup:
                setup()
            work()
            cost_us = 10 if self.log[-1] == "run" else 60
            cost_us += self._write_back_us * (self.log[-2:] == ["run", "evict"])
            times.append(cost_us + OVERHEAD_US - overhead_us)
        return times

    def fit_overhead_us(self, time_us, lone):
        return time_us(self.run) - 10


@pytest.mark.parametrize(("write_back_us", "eviction"), [(1, "evict"), (5, "evict_by_copying")])
def test_a_call_that_writes_much_follows_an_eviction_that_writes(
    monkeypatch, write_back_us, eviction
):
    device = Device(write_back_us)
    monkeypatch.setattr(evicted_runs, "event_timer_of", lambda device: device)
    monkeypatch.setattr(evicted_runs, "cache_flush_of", lambda device: device)
    call = TimedCall(print, Copies(2, 64, device.restore, is_all_data=False))
    sampler = evicted_runs.EvictedRuns(device, call, device.run, "graph", rough_us=10)
    device.log.clear()
    assert sampler.take() == [10]
    assert device.log == ["release_persisting_lines", "restore", eviction, "run"]
