"""The `"*rows"` of an op's arrays: any number of axes for a caller, and one for a plan."""

import itertools
import math

from kernelrig.errors import ArgumentError
from kernelrig.memory.strides import Shape
from kernelrig.plan.interface import ArrayLayout, ArraySpec
from kernelrig.plan.terms import Term


class LeadingAxes:
    """The leading axes of one call, recorded as its arrays are collapsed."""

    def __init__(self) -> None:
        self._seen: dict[Term, tuple[str, Shape]] = {}  # by size: the first array, and its axes

    def collapsed(self, spec: ArraySpec, array: ArrayLayout) -> ArrayLayout:
        """A caller's array as the plan sees it."""
        if not spec.has_leading_axes:
            return array
        if (count := len(array.shape) - len(spec.shape) + 1) < 0:
            raise ArgumentError(
                f"{spec.name!r} must have shape ({spec.shown_shape}), got {array.shape}"
            )
        sizes = array.shape[:count]
        first, expected = self._seen.setdefault(spec.shape[0], (spec.name, sizes))
        if sizes != expected:
            raise ArgumentError(
                f"{spec.name!r} must have the same *{spec.shape[0]} as {first!r}, {expected}, "
                f"got {sizes}"
            )
        axes = [(n, stride) for n, stride in zip(sizes, array.strides, strict=False) if n > 1]
        if array.size and any(
            outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(axes)
        ):
            raise ArgumentError(
                f"the leading axes of {spec.name!r} must collapse to one stride, got sizes {sizes} "
                f"and strides {array.strides[:count]}: make it contiguous"
            )
        shape = (math.prod(sizes), *array.shape[count:])
        return ArrayLayout(array.dtype, shape, (axes[-1][1] if axes else 1, *array.strides[count:]))
