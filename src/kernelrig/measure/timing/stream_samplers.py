"""Sampling on a GPU's stream, where a pair of events costs more than a short kernel."""

import functools
import math
import time
from typing import cast

from kernelrig.backends.protocol import Profiler, Streams, UnjoinedStream
from kernelrig.errors import ArgumentError
from kernelrig.measure.timing import samplers
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.event_timer import Section, Work, event_timer_of
from kernelrig.measure.timing.samplers import Sampler
from kernelrig.measure.timing.timed_call import MAX_COPIES, Copies, TimedCall
from kernelrig.memory.device import Device

_REPLAY_US = 200  # long enough that the events' own scatter does not show
_LONGEST_ROUND_US = 1000  # beyond this, evicting is cheaper than a round of all the copies
_BATCH_US = 1500
_FIRST_LAUNCH_US = 10  # at most what a lone first launch takes beyond its kernel
_STRAY_US = 30

_OTHER_STREAM = (
    "the function leaves work running on another stream, which would not be timed: have the "
    "current stream wait for it"
)


class Replays:
    """Each sample is several runs between two events: a graph, or else launches queued ahead."""

    on_host = False
    warnings: tuple[str, ...] = ()

    def __init__(self, device: Device, call: TimedCall, rough_us: float, as_graph: bool) -> None:
        self._event_timer, self._evict = event_timer_of(device), cache_flush_of(device).evict
        self._call, cache_nbytes = call, device.info.cache_nbytes
        self._copies = copies = call.copies or Copies(1, 0)
        count = 1 if call.hot else copies.count
        most = MAX_COPIES if as_graph else 32  # a full launch queue would block the host
        runs = min(math.ceil(_REPLAY_US / max(rough_us, 0.5)), most)
        rotates = copies.cover(cache_nbytes, most) and not copies.restore
        rotates &= count == 1 or count * rough_us <= _LONGEST_ROUND_US
        if rotates or (call.hot and not copies.restore):
            runs = max(runs // count, 1) * count
        else:
            runs = min(runs, count)  # each copy once between evictions
        self._runs, self._evicts = runs, not (rotates or call.hot)
        self._per_batch = max(
            1, min(4 if as_graph else 1, int(_BATCH_US / max(runs * rough_us, 1)))
        )
        # Holding on to results has the framework rotate the memory of outputs too.
        results: list[object] = [None] * count

        def all_runs() -> None:
            for run in range(runs):
                results[run % count] = None
                results[run % count] = call.run(run % count)

        captured = self._event_timer.replayer(all_runs) if as_graph else None
        self._replay, self._results = captured[0] if captured else all_runs, results
        self._replay()  # a first launch is slow
        clock = "graph" if captured else "events (not capturable; queued ahead)"
        self.method = samplers.describe(clock, call, min(runs, count), self._evicts)
        self.rotated_nbytes = 0 if call.hot else min(runs, count) * copies.nbytes
        self._overhead_us = self._event_timer.overhead_us(lone=runs == 1, evicted=self._evicts)
        self._needs_lead_in = count > 1 and rotates

    def _before(self) -> None:
        if self._copies.restore:
            self._copies.restore()
        if self._evicts:
            self._evict()

    def take(self) -> list[float]:
        if self._needs_lead_in and self._copies.last_user is not self._results:
            self._evict()  # another call may have stopped midway through the copies
            self._replay()
        self._copies.last_user = self._results
        sections: list[Section] = [(self._before, self._replay)] * self._per_batch
        return [
            elapsed / self._runs for elapsed in self._event_timer.time(sections, self._overhead_us)
        ]


def _profiled(device: Device, call: TimedCall) -> Sampler:
    """For a function that waits for the device midway, so that it cannot be queued ahead."""
    backend, evict = device._backend, cache_flush_of(device).evict
    if isinstance(backend, Profiler) and backend.activities(lambda: call.run(0)):

        def busy_us(work: Work) -> float:
            return sum(a.end_ns - a.start_ns for a in backend.activities(work) or ()) / 1e3

        clock = "CUPTI durations (it waits for the device)"
        return samplers.RunByRun(call, clock, busy_us, evict, device.info.cache_nbytes)

    def waited_us(work: Work) -> float:
        device.synchronize()
        return samplers.host_clock(work) + samplers.host_clock(device.synchronize)

    clock = "host clock (it waits for the device)"
    sampler = samplers.RunByRun(call, clock, waited_us, evict, device.info.cache_nbytes)
    sampler.warnings = ("host time is included, as no profiler is installed",)
    return sampler


def _leaves_work_running(device: Device, run: Work) -> bool:
    """Whether, three times out of three, the device is still busy when our stream is done."""
    for _ in range(3):
        run()
        cast(Streams, device._backend).wait(event_timer_of(device).stream)
        first, idle = (samplers.host_clock(device.synchronize) for _ in range(2))
        if first - idle < _STRAY_US:
            return False
    return True


def on_stream(device: Device, call: TimedCall, cutoff_us: float) -> Sampler | float | None:
    """A sampler; a first time if that is over `cutoff_us`; None if nothing reaches the device."""
    event_timer, evict = event_timer_of(device), cache_flush_of(device).evict
    run = functools.partial(call.run, 0)
    run()  # which may compile, load and allocate
    device.synchronize()
    if call.is_user_code and _leaves_work_running(device, run):
        raise ArgumentError(_OTHER_STREAM)
    event_timer.warm_clocks()
    try:
        captured = event_timer.replayer(run)
    except UnjoinedStream:
        raise ArgumentError(_OTHER_STREAM) from None
    if captured is None:
        started = time.perf_counter()
        run()
        device.synchronize()
        timeout_s = 3 * (time.perf_counter() - started) + 0.002
        times = event_timer.try_time([(None, run)], timeout_s)
        times = times or event_timer.try_time([(None, run)], 2 * timeout_s)
        return _profiled(device, call) if times is None else Replays(device, call, times[0], False)
    if captured[1].nodes == 0:
        backend = device._backend
        if (
            call.copies
            and isinstance(backend, Profiler)
            and call.is_user_code
            and backend.activities(run)
        ):
            raise ArgumentError(_OTHER_STREAM)
        return None
    overhead_us = event_timer.overhead_us(lone=True, evicted=not call.hot)
    (rough_us,) = event_timer.time([(None if call.hot else evict, captured[0])], overhead_us)
    if rough_us > cutoff_us + _FIRST_LAUNCH_US:
        return rough_us
    return Replays(device, call, max(rough_us - _FIRST_LAUNCH_US / 2, rough_us / 4), True)
