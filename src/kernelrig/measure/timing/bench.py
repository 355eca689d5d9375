"""Timing any callable."""

import copy
import dataclasses
import functools
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from kernelrig import backends
from kernelrig.abi.dtypes import DType
from kernelrig.backends.protocol import Queue
from kernelrig.errors import ArgumentError, unknown
from kernelrig.measure.timing import roofline, timer
from kernelrig.measure.timing.argument_copies import (
    DeviceCopies,
    HostCopies,
    is_host_array,
    preserved,
)
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.timing.timed_call import TimedCall
from kernelrig.memory import device as devices
from kernelrig.memory import frameworks
from kernelrig.memory.device import Device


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

    It runs on copies of the arrays, also those in lists, tuples and dicts, which keep their strides
    and aliasing; yours are not changed. Arrays that `fn` reaches in other ways stay as they are.
    `flops` and `nbytes` (by default, the arrays') give the rates. Sampling stops when the interval
    is tight, or after `max_time_ms`.
    """
    leaves = list(_leaves((args, kwargs)))
    with preserved([*filter(is_host_array, leaves)] if any(map(_is_on_device, leaves)) else []):
        device, call, dtype = timed_call_of(fn, args, kwargs, hot=hot)
        rule = timer.default_rule(device)
        if max_time_ms is not None:
            rule = dataclasses.replace(rule, max_time_s=max_time_ms / 1e3)
        (measured,) = timer.measure(device, [call], rule)
    if nbytes is None:
        nbytes = call.copies.nbytes if call.copies else 0
    return roofline.rated(
        measured.timing, None if measured.on_host else device, flops, nbytes, dtype
    )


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

    device = _likely_device(run)
    rule = StoppingRule(rep / 1e3, timer.default_rule(device).precision)
    (measured,) = timer.measure(device, [TimedCall.closure(run, is_user_code=True)], rule)
    times_ms = [time_us / 1e3 for time_us in measured.samples_us]
    if quantiles is None:
        summary: float | list[float] = summaries[return_mode](times_ms)
        return summary
    found = [float(each) for each in np.ravel(np.quantile(times_ms, quantiles))]
    return found[0] if len(found) == 1 else found


def timed_call_of(
    fn: Callable[..., object],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    hot: bool = False,
    touched: int | None = None,
) -> tuple[Device | None, TimedCall, DType | None]:
    """The device that the call's arrays are on, the call over copies of them, and their type."""
    if not callable(fn):
        raise ArgumentError(f"bench takes a function and its arguments, got {fn!r:.60}")
    leaves = list({id(leaf): leaf for leaf in _leaves((args, kwargs))}.values())
    on_host = [leaf for leaf in leaves if is_host_array(leaf)]
    on_device = [leaf for leaf in leaves if _is_on_device(leaf)]
    places = set(map(frameworks.location, on_device))
    if len(places) > 1:
        raise ArgumentError(f"bench times one device, got arrays on {sorted(map(str, places))}")
    if not places and not on_host:
        bound = functools.partial(fn, *args, **kwargs)
        return _likely_device(bound), TimedCall.closure(bound, hot=hot, is_user_code=True), None
    device = devices.device(places.pop()) if places else None
    originals = on_device or on_host
    if device is not None:
        device.synchronize()
    rotated = DeviceCopies(device, originals, touched) if device else HostCopies(originals, touched)
    if device is not None:
        device.synchronize()
    calls = [
        _replaced((args, kwargs), dict(zip(map(id, originals), arrays, strict=True)))
        for arrays in rotated.arrays
    ]

    def run(index: int) -> object:
        return fn(*calls[index][0], **calls[index][1])

    rotated.watch(run)
    dtype = frameworks.adopt(originals[0], device).dtype if device else None
    return device, TimedCall(run, rotated.copies, hot, is_user_code=True), dtype


def _likely_device(run: Callable[[], object]) -> Device | None:
    """Where a function without array arguments runs. If nothing gets there, the host is timed."""
    opened = devices.opened()
    for queue in (each for each in opened if isinstance(each._backend, Queue)):
        if cast(Queue, queue._backend).profile(run) is not None:
            return queue
    gpus = backends.framework_gpus()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return devices.device(gpus[torch.cuda.current_device()].id)
    ours = [each for each in opened if each.info in gpus]
    return ours[-1] if ours else devices.device(gpus[0].id) if gpus else None


def _is_on_device(value: object) -> bool:
    return not isinstance(value, np.ndarray) and frameworks.location(value) not in (None, "host")


def _is_sequence(value: object) -> bool:
    return type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make"))


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, dict) or _is_sequence(value):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member)
    else:
        yield value


def _replaced(value: Any, replacements: Mapping[int, object]) -> Any:
    if isinstance(value, dict):
        alike = copy.copy(value)
        for key, member in value.items():
            if (other := _replaced(member, replacements)) is not member:
                alike[key] = other
        return alike
    if _is_sequence(value):
        make = getattr(value, "_make", type(value))
        return make(_replaced(member, replacements) for member in value)
    return replacements.get(id(value), value)
