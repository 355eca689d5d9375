"""Sampling on a GPU's stream, where a pair of events costs more than a short kernel."""

import functools
import math
import time
from typing import cast

from kernelrig.backends.protocol import Streams, UnjoinedStream
from kernelrig.errors import ArgumentError
from kernelrig.measure.support_kernels import memory_kernels
from kernelrig.measure.timing import samplers
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.event_timer import Section, Work, event_timer_of
from kernelrig.measure.timing.evicted_runs import EvictedRuns
from kernelrig.measure.timing.profiler_sampler import ProfilerSampler, first_run
from kernelrig.measure.timing.samplers import Sampler
from kernelrig.measure.timing.timed_call import MAX_COPIES, Copies, TimedCall
from kernelrig.measure.validation.torch_interop import clear_last_error
from kernelrig.memory.device import Device

_REPLAY_US = 200  # long enough that the events' own scatter does not show
_LONGEST_ROUND_US = 1000  # beyond this, evicting is cheaper than a round of all the copies
_BATCH_US = 1500
_BATCH_NODES = 512  # with fills among them, four times as many fill the queue and block the host
_FIRST_LAUNCH_US = 10  # at most what a lone first launch takes beyond its kernel
_STRAY_US = 30  # the least work on another stream that a synchronization shows
_STRAY_TRIALS = 8  # by chance alone, one call in 12,870 at most would be slower in all of them

_GRAPH, _EVENTS = "graph", "events (not capturable; queued ahead)"
_ON_OTHER_STREAMS = "it runs on other streams"
_UNJOINED = (
    "the function leaves work running on another stream, which would not be timed: have the "
    "current stream wait for it"
)


class Replays:
    """Each sample is several runs between two events: a graph, or else launches queued ahead."""

    on_host = False
    warnings: tuple[str, ...] = ()

    def __init__(self, device: Device, call: TimedCall, rough_us: float, as_graph: bool) -> None:
        self._event_timer, self._flush = event_timer_of(device), cache_flush_of(device)
        cache_nbytes = device.info.cache_nbytes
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

        def run_on(copy: int) -> None:
            results[copy] = None
            results[copy] = call.run(copy)

        each_run = [functools.partial(run_on, run % count) for run in range(runs)]

        def all_runs() -> None:
            for run in each_run:
                run()

        parts = [all_runs] if call.may_overlap else each_run
        captured = self._event_timer.replayer(*parts) if as_graph else None
        self._replay, self._results = captured[0] if captured else all_runs, results
        if captured:
            self._per_batch = min(self._per_batch, max(_BATCH_NODES // captured[1].nodes, 1))
        self._replay()  # a first launch is slow
        clock = _GRAPH if captured else _EVENTS
        self.method = samplers.describe(clock, call, min(runs, count), self._evicts)
        self.method += ", runs may overlap" if call.may_overlap else ""
        self.rotated_nbytes = 0 if call.hot else min(runs, count) * copies.nbytes
        self._overhead_us = self._event_timer.overhead_us(lone=runs == 1, evicted=self._evicts)
        self._releases_lines = call.is_user_code and self._evicts
        if self._releases_lines:  # only the host can, between batches
            self._per_batch = 1
        self._needs_warm_up_round = count > 1 and rotates

    def _before(self) -> None:
        if self._copies.restore:
            self._copies.restore()
        if self._evicts:
            self._flush.evict()

    def take(self) -> list[float]:
        if self._releases_lines:
            self._flush.release_persisting_lines()
        if self._needs_warm_up_round and self._copies.last_user is not self._results:
            self._flush.evict()  # another sampler may have left some copies in the cache
            self._replay()
        self._copies.last_user = self._results
        sections: list[Section] = [(self._before, self._replay)] * self._per_batch
        return [
            elapsed / self._runs for elapsed in self._event_timer.time(sections, self._overhead_us)
        ]


def _without_events(device: Device, call: TimedCall, why: str) -> Sampler | None:
    """For work that events on the current stream cannot time. None if it reaches no device."""
    if (activities := first_run(device, call)) is not None:
        return ProfilerSampler(device, call, why) if activities else None

    def waited_us(work: Work) -> float:
        device.synchronize()
        return samplers.host_clock(work) + samplers.host_clock(device.synchronize)

    schedule = samplers.schedule_on(device, call)
    sampler = samplers.RunByRun(call, f"host clock ({why})", waited_us, schedule)
    sampler.warnings = ("host time is included, as no profiler is installed",)
    return sampler


def _leaves_work_running(device: Device, run: Work) -> bool:
    """Whether the device is always still busy when our stream is done.

    On a shared card or a busy host, a synchronization may be slow after any work. So each one after
    `run` must be slower than all those after an empty kernel.
    """

    def still_busy_us(work: Work) -> float:
        work()
        cast(Streams, device._backend).wait(event_timer_of(device).stream)
        return samplers.host_clock(device.synchronize)

    nothing = memory_kernels(device)["nothing"].bind(grid=1, block=1)
    least_us, usual_us = math.inf, 0.0
    for _ in range(_STRAY_TRIALS):
        usual_us = max(usual_us, still_busy_us(nothing))
        least_us = min(least_us, still_busy_us(run))
        if least_us < usual_us + _STRAY_US:
            return False
    return True


def on_stream(device: Device, call: TimedCall, cutoff_us: float) -> Sampler | float | None:
    """A sampler; a first time if that is over `cutoff_us`; None if nothing reaches the device."""
    event_timer, evict = event_timer_of(device), cache_flush_of(device).evict
    run = functools.partial(call.run, 0)
    if not call.is_warm:
        run()
        device.synchronize()
    event_timer.warm_clocks()
    if call.has_private_streams:
        return _without_events(device, call, _ON_OTHER_STREAMS)
    if call.is_user_code and _leaves_work_running(device, run):
        raise ArgumentError(_UNJOINED)
    try:
        captured = event_timer.replayer(run)
    except UnjoinedStream:
        raise ArgumentError(_UNJOINED) from None
    if captured is not None and captured[1].nodes == 0:
        activities = first_run(device, call) if call.is_user_code else None
        if activities and call.copies:
            raise ArgumentError(_UNJOINED)
        return _without_events(device, call, _ON_OTHER_STREAMS) if activities else None
    if captured is None:
        clear_last_error(device)
        started = time.perf_counter()
        run()
        device.synchronize()
        timeout_s = 3 * (time.perf_counter() - started) + 0.002
        times = event_timer.try_time([(None, run)], timeout_s)
        times = times or event_timer.try_time([(None, run)], 2 * timeout_s)
        if times is None:
            return _without_events(device, call, "it waits for the device")
        if call.needs_eviction_each_run:
            return EvictedRuns(device, call, run, _EVENTS, times[0])
        return Replays(device, call, times[0], False)
    overhead_us = event_timer.overhead_us(lone=True, evicted=not call.hot)
    (rough_us,) = event_timer.time([(None if call.hot else evict, captured[0])], overhead_us)
    if rough_us > cutoff_us + _FIRST_LAUNCH_US:
        return rough_us
    if call.needs_eviction_each_run:
        return EvictedRuns(device, call, captured[0], _GRAPH, rough_us)
    return Replays(device, call, max(rough_us - _FIRST_LAUNCH_US / 2, rough_us / 4), True)
