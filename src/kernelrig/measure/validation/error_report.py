"""Describing wrong values: how large the errors are, what would pass, and where they lie."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelrig.abi.dtypes import HostArray, kind_of
from kernelrig.measure.validation.tolerance import Tolerance

_MAX_ELEMENTS = 1 << 24  # of a larger output, only the part around the first error is described
_MAX_PERIOD = 256
_ORDINALS = {2: "second", 3: "third", 4: "fourth", 8: "eighth"}


def as_reals(array: HostArray) -> HostArray:
    """Exact real numbers, along a new last axis: one for each element, or two if it is complex."""
    kind = kind_of(array.dtype)
    if kind == "complex":
        return np.stack([array.real, array.imag], axis=-1).astype(np.float64)
    is_long = kind == "int" and array.itemsize == 8
    return array.astype(np.longdouble if is_long else np.float64)[..., None]


def absolute_errors(got: HostArray, expected: np.ma.MaskedArray[Any, Any]) -> HostArray:
    """In `as_reals` form. 0 where nothing is expected; infinite where only one side is finite."""
    ours, theirs = as_reals(got), as_reals(expected.data)
    with np.errstate(invalid="ignore", over="ignore"):
        errors: HostArray = np.abs(ours - theirs)
    if (undefined := np.isnan(errors)).any():
        agree = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        errors[undefined] = np.where(agree[undefined], 0, np.inf)
    errors[np.ma.getmaskarray(expected)] = 0
    return errors


def describe(
    name: str,
    runs: Sequence[HostArray],
    expected: np.ma.MaskedArray[Any, Any],
    tolerance: Tolerance,
    first_wrong: Sequence[int],
    *,
    sizes: bool = True,
) -> list[str]:
    """Clauses for a verdict on an output, of which each of `runs` gave one version.

    The `sizes` of the errors are left out where they mean nothing, as for unwritten elements.
    """
    clauses = []
    if is_partial := expected.size > _MAX_ELEMENTS:
        window = _window(expected.shape, first_wrong)
        runs, expected = [run[window] for run in runs], expected[window]
        clauses.append(f"within {name}[{', '.join(f'{s.start}:{s.stop}' for s in window)}]")
    if runs[0].tobytes() == runs[-1].tobytes():
        runs = runs[:1]
    errors = functools.reduce(np.maximum, (absolute_errors(run, expected) for run in runs))
    magnitudes = np.abs(as_reals(expected.data))
    magnitudes[~np.isfinite(magnitudes)] = 0
    allowed = tolerance.atol + tolerance.rtol * magnitudes
    if sizes and (finite := errors[np.isfinite(errors)]).any():
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            scale = max(finite.max(), magnitudes.max())  # so that no square overflows
            rms = np.linalg.norm(finite / scale) / np.linalg.norm(magnitudes / scale)
        figures = f"greatest error {float(finite.max()):.3g}, relative RMS error {rms:.3g}"
        clauses.append(figures if finite.size == errors.size else f"of the finite ones, {figures}")
    if sizes and finite.size == errors.size:
        between = (absolute_errors(runs[0], np.ma.masked_array(r, expected.mask)) for r in runs[1:])
        clauses.append(_passing(functools.reduce(np.maximum, between, errors), allowed, tolerance))
    if not is_partial and (pattern := pattern_of(np.asarray((errors > allowed).any(axis=-1)))):
        clauses.append(f"the errors are in {pattern}")
    return clauses


def _window(shape: Sequence[int], index: Sequence[int]) -> tuple[slice, ...]:
    room, window = _MAX_ELEMENTS, list[slice]()
    for size, start in zip(shape[::-1], index[::-1], strict=True):
        length = min(size, room)
        window.insert(0, slice(start := min(start, size - length), start + length))
        room //= length
    return tuple(window)


def _passing(errors: HostArray, allowed: HostArray, tolerance: Tolerance) -> str:
    """Both bounds grow by one factor, if any factor will do."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        factor = float(np.fmax.reduce(errors / allowed, axis=None, initial=0))  # it ignores 0 / 0
    if math.isfinite(factor):
        rtol, atol = (_rounded_up(factor * bound) for bound in (tolerance.rtol, tolerance.atol))
    else:
        rtol, atol = tolerance.rtol, _rounded_up(float(errors.max()))
    return f"it would pass with rtol={rtol:.2g}, atol={atol:.2g}"


def _rounded_up(number: float) -> float:
    """To two digits, with a little room for the device's own arithmetic."""
    if not 0 < number < 1e300:
        return number
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return math.ceil(1.001 * number / unit) * unit


def pattern_of(wrong: HostArray) -> str | None:
    """Such as "the last 2 rows and every fourth column (3, 7, ...)". None if there is none."""
    count = int(wrong.sum())
    if count < 2:
        return None
    is_tail = wrong.ravel()[-count:].all() and count < wrong.size
    if is_tail and wrong.ndim > 1 and count > wrong.shape[-1] and count % wrong.shape[-1]:
        return f"the last {count} elements"
    return " and ".join(_patterns_by_axis(wrong, count)) or None


def _patterns_by_axis(wrong: HostArray, count: int) -> Iterator[str]:
    nouns = {wrong.ndim - 1: "column", wrong.ndim - 2: "row"} if wrong.ndim > 1 else {0: "element"}
    for axis, size in enumerate(wrong.shape):
        others = tuple(each for each in range(wrong.ndim) if each != axis)
        indices = np.flatnonzero(wrong.any(axis=others))
        # Scattered errors would hardly all fall on so few indices by chance.
        is_confined = count * math.log(size / indices.size) > math.log(100 * size)
        if is_confined and (text := _pattern_along(indices, size, nouns.get(axis, "slice"))):
            yield text if axis in nouns else f"{text} of axis {axis}"


def _pattern_along(indices: HostArray, size: int, noun: str) -> str | None:
    first, last, count = int(indices[0]), int(indices[-1]), indices.size
    if last - first + 1 == count:
        if first == 0 or last == size - 1:
            amount = noun if count == 1 else f"{count} {noun}s"
            return f"the {'first' if first == 0 else 'last'} {amount}"
        return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {last}"
    for period in range(2, min(_MAX_PERIOD, size // 2) + 1):
        places = np.flatnonzero(np.bincount(indices % period))
        is_run = places[-1] - places[0] + 1 == places.size <= period // 2
        if is_run and count >= 0.9 * np.isin(np.arange(size) % period, places).sum():
            if places.size > 1:
                return f"{noun}s {places[0]} to {places[-1]} of every {period}"
            every = (
                f"every {_ORDINALS[period]}" if period in _ORDINALS else f"one in {period} of the"
            )
            plural = "" if period in _ORDINALS else "s"
            return f"{every} {noun}{plural} ({places[0]}, {places[0] + period}, ...)"
    return None
