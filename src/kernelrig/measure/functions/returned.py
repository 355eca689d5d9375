"""The arrays that a function returns: which outputs they are, and whether they are fit to be."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kernelrig.abi.dtypes import kind_of
from kernelrig.measure.functions.errors import BadResult
from kernelrig.memory.frameworks import byte_range
from kernelrig.plan.interface import ArrayLayout

_INTEGER_POISON = 0x55


def by_name(returned: object, written: Sequence[str], asked: Collection[str]) -> dict[str, Any]:
    """Of the `written` arrays, it must return those for which it has not `asked`."""
    missing = [name for name in written if name not in asked]
    if isinstance(returned, Mapping):
        results = dict(returned)
    else:
        listed = list(returned) if isinstance(returned, tuple | list) else [returned]
        names = next((each for each in (missing, written) if len(each) == len(listed)), ())
        results = dict(zip(names, listed, strict=False))
    results = {name: result for name, result in results.items() if result is not None}
    if not set(missing) <= results.keys() <= set(written):
        got = list(returned) if isinstance(returned, Mapping) else type(returned).__name__
        raise BadResult(
            f"it must return {', '.join(missing or written)}, or ask for that by name and write "
            f"it, got {got}"
        )
    return results


def checked(name: str, result: Any, layout: ArrayLayout, given: Mapping[str, Any]) -> Any:
    """`result`, if it is like `given[name]`. A conversion would be work that is not timed."""
    target = given[name]
    if isinstance(result, np.generic):
        result = np.array(result)
    if type(result) is not type(target):  # a subclass could put off its work until it is read
        expected = "a NumPy array" if isinstance(target, np.ndarray) else "a torch.Tensor"
        raise BadResult(f"it must return {name} as {expected}, got {type(result).__name__}")
    is_one_number = math.prod(result.shape) == layout.size == 1
    fits = is_one_number or tuple(result.shape) == layout.shape
    if not fits or result.dtype != target.dtype or result.device != target.device:
        raise BadResult(f"it must return {name} as {_described(target)}, got {_described(result)}")
    start, stop = byte_range(result)
    for other, array in given.items():
        low, high = byte_range(array)
        if other != name and max(start, low) < min(stop, high):
            raise BadResult(
                f"it returns its argument {other}, or a view of it, as {name}: an output needs "
                "memory of its own"
            )
    return result


def store(target: Any, result: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = result.reshape(target.shape)
    else:
        target.detach().copy_(result.detach().reshape(target.shape))


def poison(result: Any, target: Any, layout: ArrayLayout) -> None:
    """A caller may overwrite a result, so no later call may rely on it, or on its freed memory."""
    start, stop = byte_range(result)
    low, high = byte_range(target)
    if max(start, low) < min(stop, high):
        return
    value = {"int": _INTEGER_POISON, "bool": True}.get(kind_of(layout.dtype), math.nan)
    if not isinstance(result, np.ndarray):
        with sys.modules["torch"].inference_mode():  # in which any tensor may be written
            result.detach().fill_(value)
    elif result.flags.writeable:
        result[...] = value


def _described(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)} on {array.device}"
