"""Timing any callable."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from kernelrig.compilers.cxx_names import demangle, written_name
from kernelrig.errors import ArgumentError, unknown
from kernelrig.measure.timing import roofline, timer
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.timing.user_call import prepared_call, timed_call_of

_PROFILED_RULE = StoppingRule(max_time_s=0.05, precision=0.005, enough_samples=32)


def bench(
    fn: Callable[..., object],
    /,
    *args: Any,
    hot: bool = False,
    flops: float | None = None,
    nbytes: int | None = None,
    max_time_ms: float | None = None,
    **kwargs: Any,
) -> Timing:
    """Time `fn(*args, **kwargs)` where its arrays are, with a cold cache unless `hot`.

    It runs on copies of the arrays, also those in lists, tuples and dicts, which keep their
    strides, aliasing and `requires_grad`; yours are not changed. If `fn` holds arrays of its own,
    as a module or a closure does, the cache is evicted before each run instead of rotated through.
    `flops` and `nbytes` (by default, the arguments') give the rates. Sampling stops when the
    interval is tight, or after `max_time_ms`.
    """
    with prepared_call(fn, args, kwargs, hot=hot) as (device, call, dtype):
        (measured,) = timer.measure(device, [call], _rule(timer.default_rule(device), max_time_ms))
    if nbytes is None:
        nbytes = call.copies.nbytes if call.copies else 0
    return roofline.rated(
        measured.timing, None if measured.on_host else device, flops, nbytes, dtype
    )


def bench_kernels(
    fn: Callable[..., object],
    /,
    *args: Any,
    hot: bool = False,
    max_time_ms: float | None = None,
    **kwargs: Any,
) -> dict[str, Timing]:
    """The time that `fn(*args, **kwargs)` spends in each kernel, by name, in order of launch.

    These are the device's own durations, without the gaps between kernels. A kernel that one call
    launches several times has their sum. Copies and fills are "memcpy" and "memset". The arguments
    are treated as by `bench`, so each call starts with a cold cache unless `hot`.
    """
    with prepared_call(fn, args, kwargs, hot=hot) as (device, call, _):
        rule = _rule(_PROFILED_RULE, max_time_ms)
        timings = timer.measure_kernels(device, call, rule) if device else {}
    if not timings:
        raise ArgumentError(
            f"bench_kernels needs a function that launches kernels, and {fn!r:.60} launched none: "
            "kr.bench times work on the host"
        )
    names = {symbol: written_name(symbol) for symbol in timings}
    overloads = Counter(names.values())
    return {
        name if overloads[name] == 1 else demangle(symbol): timings[symbol]
        for symbol, name in names.items()
    }


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: Literal["min", "max", "mean", "median", "all"] = "mean",
) -> float | list[float]:
    """Triton's `do_bench`: milliseconds for `fn()`, with the cache evicted before each run.

    `rep` is the most that sampling may take, in milliseconds. `warmup` is not needed: warming goes
    on until the clocks are steady.
    """
    summaries: dict[str, Callable[[list[float]], Any]] = {
        "min": min,
        "max": max,
        "mean": statistics.fmean,
        "median": statistics.median,
        "all": list,
    }
    if return_mode not in summaries:
        raise unknown("return_mode", return_mode, summaries)

    def run() -> object:
        for tensor in grad_to_none or ():
            tensor.grad = None
        return fn()

    device, call, _ = timed_call_of(run, (), {})
    rule = StoppingRule(rep / 1e3, timer.default_rule(device).precision)
    (measured,) = timer.measure(device, [call], rule)
    times_ms = [time_us / 1e3 for time_us in measured.samples_us]
    if quantiles is None:
        summary: float | list[float] = summaries[return_mode](times_ms)
        return summary
    found = [float(each) for each in np.ravel(np.quantile(times_ms, quantiles))]
    return found[0] if len(found) == 1 else found


def _rule(default: StoppingRule, max_time_ms: float | None) -> StoppingRule:
    if max_time_ms is None:
        return default
    return dataclasses.replace(default, max_time_s=max_time_ms / 1e3)
