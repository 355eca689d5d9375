"""Turning a user's function and its arguments into a call that can be timed cold."""

import contextlib
import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelrig import backends
from kernelrig.abi.dtypes import DType
from kernelrig.backends.protocol import Queue
from kernelrig.errors import ArgumentError
from kernelrig.measure.timing import autograd
from kernelrig.measure.timing.argument_copies import (
    DeviceCopies,
    HostCopies,
    is_host_array,
    preserved,
)
from kernelrig.measure.timing.reachable import location_or_none, reaches
from kernelrig.measure.timing.timed_call import TimedCall
from kernelrig.memory import device as devices
from kernelrig.memory import frameworks
from kernelrig.memory.device import Device


@contextlib.contextmanager
def prepared_call(
    fn: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any], *, hot: bool
) -> Iterator[tuple[Device | None, TimedCall, DType | None]]:
    """As `timed_call_of`. On leaving, the arguments that could not be copied are restored."""
    _, arrays = _array_arguments(args, kwargs)
    with (
        preserved(_host_arrays_beside_device_arrays(args, kwargs)),
        autograd.preserved(autograd.uncopied_leaves(arrays)),
    ):
        try:
            prepared = timed_call_of(fn, args, kwargs, hot=hot)
        except RuntimeError as error:
            # Autograd refuses some calls with a plain RuntimeError, such as those with `out=`.
            detached = {id(a): a.detach() for a in arrays if autograd.requires_grad(a)}
            if type(error) is not RuntimeError or not detached:
                raise
            args, kwargs = _replaced((args, kwargs), detached)
            try:
                prepared = timed_call_of(fn, args, kwargs, hot=hot)
            except RuntimeError:
                raise error from None
            warnings.warn(
                "the call is timed on detached tensors, as it fails on those that require "
                f"gradients: {error}",
                RuntimeWarning,
                stacklevel=4,
            )
        yield prepared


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
    device, arrays = _array_arguments(args, kwargs)
    originals = _to_copy(arrays, device)
    if not originals:
        run, is_jax = _run_once(lambda _: fn(*args, **kwargs), arrays)
        call = TimedCall(run, None, hot, is_user_code=True, has_private_streams=is_jax)
        return device or _likely_device(call.warm_up), call, None

    if device is not None:
        device.synchronize()
    rotated = DeviceCopies(device, originals, touched) if device else HostCopies(originals, touched)
    for copies in rotated.arrays:
        autograd.imitate(originals, copies)
    if device is not None:
        device.synchronize()
    calls = [
        _replaced((args, kwargs), dict(zip(map(id, originals), copies, strict=True)))
        for copies in rotated.arrays
    ]
    run, is_jax = _run_once(lambda index: fn(*calls[index][0], **calls[index][1]), arrays)
    if any(_is_jax(array) and array.is_deleted() for array in rotated.arrays[0]):
        raise ArgumentError(
            "the function donates an argument, so it cannot run twice on it: time it without "
            "donate_argnums"
        )
    rotated.detect_updates(run)
    for copies in rotated.arrays[1:]:
        autograd.copy_gradients(rotated.arrays[0], copies)

    place = device.id if device else "host"
    own = [array for copies in rotated.arrays for array in copies]
    if any(map(autograd.has_history, arrays)) or reaches(
        (fn, calls[0]), lambda array: location_or_none(array) == place, skip=own
    ):
        rotated.copies.is_all_data = False
    dtype = frameworks.adopt(originals[0], device).dtype if device else None
    call = TimedCall(run, rotated.copies, hot, is_user_code=True, has_private_streams=is_jax)
    return device, call, dtype


def _host_arrays_beside_device_arrays(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """These are passed as they are, since a copy of a pinned array would not be pinned."""
    leaves = list(_leaves((args, kwargs)))
    return [*filter(is_host_array, leaves)] if any(map(_is_on_device, leaves)) else []


def _array_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Device | None, list[Any]]:
    """The device arrays and their device; if there are none, the host arrays."""
    leaves = list({id(leaf): leaf for leaf in _leaves((args, kwargs))}.values())
    on_device = [leaf for leaf in leaves if _is_on_device(leaf)]
    places = set(map(frameworks.location, on_device))
    if len(places) > 1:
        raise ArgumentError(f"bench times one device, got arrays on {sorted(map(str, places))}")
    if places:
        return devices.device(places.pop()), on_device
    return None, [leaf for leaf in leaves if is_host_array(leaf)]


def _to_copy(arrays: Sequence[Any], device: Device | None) -> list[Any]:
    uncopied = set(map(id, autograd.uncopied_leaves(arrays)))
    arrays = [array for array in arrays if id(array) not in uncopied]
    return [a for a in arrays if device is None or not _is_jax(a) or _can_adopt(a, device)]


def _can_adopt(array: object, device: Device) -> bool:
    """Not so for JAX's 4-bit types. As nothing writes to a JAX array, the original will do."""
    try:
        frameworks.adopt(array, device)
    except ArgumentError:
        return False
    return True


def _run_once(
    run: Callable[[int], object], arrays: Sequence[Any]
) -> tuple[Callable[[int], object], bool]:
    """Run on copy 0. Returns `run`, made to wait for its result if it uses JAX, and whether so."""
    result, jax = run(0), sys.modules.get("jax")
    if jax is None or not any(map(_is_jax, [*arrays, *jax.tree.leaves([*_leaves(result)])])):
        return run, False
    jax.block_until_ready(result)
    return lambda index: jax.block_until_ready(run(index)), True


def _is_jax(value: object) -> bool:
    return frameworks.framework_of(type(value)) is frameworks.JAX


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
