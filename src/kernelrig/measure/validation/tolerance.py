"""How far from its reference an output may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelrig.abi.dtypes import DType, HostArray, kind_of
from kernelrig.ops.reference import Reference

_SAMPLE_SIZE = 1 << 14  # of an array's values, from which its scale is taken

# The wide types also do the accumulating, so they get room for a dot product of 100,000 terms
# summed in order. The narrow ones are only rounded to: two units in the last place, or one for fp8.
_WIDE_RTOL = {4: 1e-4, 8: 1e-11}


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    mismatches: int


def sample_of(array: Any) -> HostArray:
    """Evenly spread elements of a NumPy array or a torch tensor."""
    step = math.prod(array.shape) // _SAMPLE_SIZE | 1
    sample: HostArray = (
        array.flat[::step]
        if isinstance(array, np.ndarray)
        else array.reshape(-1)[::step].cpu().numpy()
    )
    return sample


def _magnitudes(sample: HostArray) -> HostArray:
    """Of its finite values other than 0."""
    values = sample.astype(np.float32) if sample.itemsize < 4 else sample
    return np.asarray(np.abs(values[np.isfinite(values) & (values != 0)]))


def tolerance_for(
    reference: Reference | None,
    dtype: DType,
    sample: HostArray,
    size: int,
    largest_input: int,
    input_samples: Sequence[HostArray],
) -> Tolerance:
    """The tolerance for an output of `size` elements, of whose reference `sample` is a part."""
    if reference is None:
        return Tolerance(0.0, 0.0, 0)
    mismatches = int(reference.mismatches * (size if reference.mismatches < 1 else 1))
    if kind_of(dtype) != "float":
        return Tolerance(reference.rtol or 0.0, reference.atol or 0.0, mismatches)
    facts = ml_dtypes.finfo(dtype)
    rtol = reference.rtol
    if rtol is None:
        # The error of a long sum grows with the square root of its length.
        accumulator = np.finfo(np.float64 if dtype.itemsize == 8 else np.float32)
        summing = 2 * float(accumulator.eps) * math.sqrt(largest_input / max(size, 1))
        rtol = max(_WIDE_RTOL.get(dtype.itemsize, dtype.itemsize * float(facts.eps)), summing)
    atol = reference.atol
    if atol is None:
        # A result that cancels to nearly 0 still has the error of its typical neighbours. The
        # median, unlike a mean, does not let a few large values excuse zeros for all the rest.
        if (magnitudes := _magnitudes(sample)).size:
            atol = rtol * float(np.median(magnitudes))
        else:  # all cancels, as in the variance of one number, so only the inputs give a scale
            scale = max((float(_magnitudes(s).max(initial=0)) for s in input_samples), default=0)
            atol = min(rtol, _WIDE_RTOL[4]) * scale
        flushed = facts.smallest_normal if facts.nexp >= 8 else facts.smallest_subnormal
        atol = max(atol, float(flushed) if rtol else 0.0)
    return Tolerance(rtol, atol, mismatches)
