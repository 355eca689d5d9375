"""Calling an op's reference, and putting its results into one form."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelrig.abi.dtypes import HostArray, kind_of, limits
from kernelrig.errors import ArgumentError
from kernelrig.measure.validation.device_checks import expected_type, lane_type
from kernelrig.memory import frameworks
from kernelrig.plan.interface import ArrayLayout


def by_name(returned: Any, names: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    """What a reference returned, for each written array. It may leave out the `optional` ones."""
    if isinstance(returned, tuple) and len(returned) == len(names) > 1:
        returned = dict(zip(names, returned, strict=True))
    elif not isinstance(returned, Mapping) and returned is not None and len(names) == 1:
        returned = {names[0]: returned}
    if isinstance(returned, Mapping):
        given = {name for name, result in returned.items() if result is not None}
        if set(names) - set(optional) <= given and returned.keys() <= set(names):
            return {name: returned.get(name) for name in names}
    got = list(returned) if isinstance(returned, Mapping) else type(returned).__name__
    raise ArgumentError(f"the reference must return {', '.join(names)}, got {got}")


@dataclass(frozen=True)
class MaskedTensor:
    """A masked array whose `values` stay on the device. Those that are masked are 0."""

    values: Any
    mask: HostArray


def converted(name: str, layout: ArrayLayout, result: Any, *, mask_overflow: bool) -> Any:
    """A NumPy array of the type that is stored; or a tensor, perhaps masked, on the device.

    A masked element may hold anything. With no `result`, all are masked.
    """
    stored, limit = expected_type(layout.dtype), limits(lane_type(layout.dtype))[1] / 2
    mask_overflow &= kind_of(layout.dtype) in ("float", "complex")
    if result is None:
        return np.ma.masked_array(np.zeros(layout.shape, stored), True)
    if frameworks.framework_of(type(result)) is frameworks.TORCH:
        result = result.detach()
        is_ready = result.is_cuda and tuple(result.shape) == layout.shape
        if result.is_floating_point() and result.element_size() < 4:
            result = result.float() if mask_overflow or not is_ready else result
        if is_ready:
            if mask_overflow and (mask := ~(result.abs() <= limit)).any():
                return MaskedTensor(result.masked_fill(mask, 0), mask.cpu().numpy())
            return result
        result = result.cpu().resolve_conj().numpy()
    array, mask = np.asarray(result), np.ma.getmask(result)
    if array.shape != layout.shape and not array.size == layout.size == 1:
        raise ArgumentError(
            f"the reference must give {name!r} the shape {layout.shape}, got {array.shape}"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        array = array.astype(stored, copy=False).reshape(layout.shape)
        if mask_overflow and array.size and not np.abs(array).max() <= limit:
            mask = np.reshape(mask | ~(np.abs(array) <= limit), layout.shape)
    if not np.any(mask):
        return array
    mask = np.reshape(mask, layout.shape)
    return np.ma.masked_array(np.where(mask, stored.type(0), array), mask)


def overflow_is_error(wanted: bool) -> contextlib.AbstractContextManager[object]:
    """An overflow inside a NumPy reference can end in a finite result that is wrong."""
    return np.errstate(over="raise") if wanted else contextlib.nullcontext()


def in_double_precision(array: HostArray) -> HostArray:
    wider = {"float": np.float64, "complex": np.complex128}.get(kind_of(array.dtype))
    return array if wider is None else array.astype(wider)
