"""Sampling calls until their times are known, on any device or on the host."""

import contextlib
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from kernelrig.backends import host
from kernelrig.backends.protocol import Queue, Sensors, Streams
from kernelrig.measure.timing import samplers, stream_samplers
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.event_timer import event_timer_of
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.timing.samplers import Sampler
from kernelrig.measure.timing.statistics import StoppingRule, median_interval
from kernelrig.measure.timing.timed_call import TimedCall
from kernelrig.memory import frameworks
from kernelrig.memory.device import Device

_ABANDONED = "it was too slow to win, so one run was timed"


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    samples_us: tuple[float, ...]
    on_host: bool = False


def default_rule(device: Device | None) -> StoppingRule:
    if device is not None and device.info.kind == "gpu":
        return StoppingRule(max_time_s=0.012, precision=0.005)
    return StoppingRule(max_time_s=0.15, precision=0.02)


def abandoned(time_us: float) -> Timing:
    return Timing(time_us, (time_us, time_us), 1, "a single run", False, _ABANDONED)


def measure(
    device: Device | None,
    calls: Sequence[TimedCall],
    rule: StoppingRule,
    cutoff_us: float = math.inf,
) -> list[Measurement]:
    """Time `calls` in turns, so that they share any drift. None is the host.

    One that cannot be faster than `cutoff_us` is dropped as soon as that is plain.
    """
    with contextlib.ExitStack() as stack:
        if device is not None and isinstance(device._backend, Streams):
            event_timer = event_timer_of(device)
            device.synchronize()  # the data was written on other streams
            stack.enter_context(frameworks.on_stream(device, event_timer.stream))
            stack.callback(device.synchronize)
        made = [_sampler(device, call, cutoff_us) for call in calls]
        active = [sampler for sampler in made if not isinstance(sampler, float)]
        taken: dict[Sampler, list[float]] = {sampler: [] for sampler in active}
        start = time.perf_counter()
        while active:
            for sampler in active:
                taken[sampler] += sampler.take()
            elapsed_s = time.perf_counter() - start
            if all(rule.is_met(taken[s], elapsed_s) or _loses(taken[s], cutoff_us) for s in active):
                break
            active.reverse()
        backend = device and device._backend
        disturbances = backend.disturbances() if taken and isinstance(backend, Sensors) else ()
    return [
        Measurement(abandoned(sampler), (sampler,))
        if isinstance(sampler, float)
        else _summary(device, call, sampler, taken[sampler], disturbances)
        for call, sampler in zip(calls, made, strict=True)
    ]


def _loses(samples: Sequence[float], cutoff_us: float) -> bool:
    return len(samples) >= 2 and min(samples) > cutoff_us


def _sampler(device: Device | None, call: TimedCall, cutoff_us: float) -> Sampler | float:
    backend = device and device._backend
    if device is not None and isinstance(backend, Streams):
        if (sampler := stream_samplers.on_stream(device, call, cutoff_us)) is not None:
            return sampler
    elif device is not None and isinstance(backend, Queue):
        # Our own programs have just been validated, which warmed them up.
        if not call.is_user_code or backend.profile(lambda: _warm_up(call)) is not None:
            evict, cache_nbytes = cache_flush_of(device).evict, device.info.cache_nbytes
            return samplers.RunByRun(call, "profiling events", backend.profile, evict, cache_nbytes)
    else:
        _warm_up(call)
    return samplers.on_host(call)


def _warm_up(call: TimedCall) -> None:
    """Run on the copy that will be needed last."""
    copies = call.copies
    call.run(0 if call.hot or copies is None else (copies.cursor - 1) % copies.count)
    if copies is not None and copies.restore:
        copies.cursor = 0


def _summary(
    device: Device | None,
    call: TimedCall,
    sampler: Sampler,
    samples: Sequence[float],
    disturbances: tuple[str, ...],
) -> Measurement:
    on_host = sampler.on_host
    cache_nbytes = host.cache_nbytes() if on_host or device is None else device.info.cache_nbytes
    reason = "hot timing was asked for" if call.hot else None
    if not cache_nbytes:
        reason = "the device does not say how large its cache is"
    timing = Timing(
        statistics.median(samples),
        median_interval(samples),
        len(samples),
        sampler.method,
        reason is None,
        reason,
        sampler.rotated_nbytes,
        cache_nbytes,
        sampler.warnings + (() if on_host else disturbances),
    )
    return Measurement(timing, tuple(samples), on_host)
