"""Arithmetic on shapes and strides. Strides count elements."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from kernelrig.errors import ArgumentError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def shape_of(shape: ShapeLike) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is an integer or a tuple of them, got {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ArgumentError(f"a shape has no negative sizes, got {sizes}")
    return sizes


def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def same_layout(shape: Shape, strides: Shape, others: Shape) -> bool:
    """Whether two sets of strides put every element in the same place."""
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, strides, others, strict=True)
    )


def extent(shape: Shape, strides: Shape) -> int:
    """How many elements lie from the first to the last, padding included."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def overlaps_itself(shape: Shape, strides: Shape) -> bool:
    """Whether two indices may share an element. Interleaved axes count as overlapping."""
    reach = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in shape
        reach += (size - 1) * stride
    return False
