"""The arrays that a plan function sees."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias, overload

import msgspec

from kernelrig.abi.dtypes import DType, DTypeLike, dtype_of, kind_of
from kernelrig.errors import ArgumentError
from kernelrig.ops.arguments import contiguous_terms
from kernelrig.plan.executable import FULL_ALIGNMENT, alignment_symbol
from kernelrig.plan.model import Terms, View
from kernelrig.plan.symbolic import Expr, Size, maximum, size_of, term_of

_Index: TypeAlias = Size | slice | EllipsisType | None


class PlanArray:
    """An argument or scratch, with a symbolic shape.

    It slices like NumPy's, but a slice has no step, and is not clipped to the array's size.
    """

    def __init__(self, view: View, guards: tuple[Expr | bool, ...] = ()) -> None:
        self._view = view
        self._guards = guards  # what a plan requires, if a step uses this array

    def __repr__(self) -> str:
        return f"<{self._view.name}: {self.dtype}{list(self.shape)}>"

    @property
    def dtype(self) -> DType:
        return dtype_of(self._view.dtype)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(size_of, self._view.shape))

    @property
    def strides(self) -> tuple[Size, ...]:
        """In elements."""
        return tuple(map(size_of, self._view.strides))

    @overload
    def stride(self, axis: None = None) -> tuple[Size, ...]: ...
    @overload
    def stride(self, axis: int) -> Size: ...
    def stride(self, axis: int | None = None) -> Size | tuple[Size, ...]:
        """As in torch, so that the arguments of a launch can stay as they were written."""
        return self.strides if axis is None else self.strides[axis]

    def numel(self) -> Size:
        """torch's name for `size`."""
        return self.size

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> Size:
        sizes: Any = self.shape
        product: Size = math.prod(sizes)
        return product

    @property
    def mT(self) -> PlanArray:
        """The same memory with its last two axes swapped."""
        if self.ndim < 2:
            raise ArgumentError(f"{self} has no two axes to swap")
        *batch, rows, columns = zip(self.shape, self.strides, strict=True)
        return self._with(size_of(self._view.offset), [*batch, columns, rows])

    def aligned(self, nbytes: int) -> Expr:
        """A condition for `p.require`: its address is a multiple of `nbytes`."""
        if not 0 < nbytes <= FULL_ALIGNMENT or nbytes & (nbytes - 1):
            raise ArgumentError(
                f"aligned() takes a power of two up to {FULL_ALIGNMENT}, got {nbytes}"
            )
        view = self._view
        base = Expr(alignment_symbol(view.name) if view.space == "argument" else FULL_ALIGNMENT)
        offset = Expr(view.offset) * self.dtype.itemsize
        return base >= nbytes if view.offset == 0 else (base >= nbytes) & (offset % nbytes == 0)

    def view(self, dtype: DTypeLike) -> PlanArray:
        """The same bytes as another type, which may be structured. The last axis changes length.

        A step that uses it adds the guards that it needs, as for a contiguous last axis.
        """
        new = dtype_of(dtype)
        name = f"V{new.itemsize}" if kind_of(new) == "struct" else new.name
        view = msgspec.structs.replace(self._view, dtype=name, is_cast=True)
        if new.itemsize == self.dtype.itemsize:
            return PlanArray(view, self._guards)
        if not (self.ndim and new.itemsize):
            raise ArgumentError(f"{self} cannot be viewed as {new}, of {new.itemsize} bytes")
        common = math.gcd(self.dtype.itemsize, new.itemsize)
        times, divisor = self.dtype.itemsize // common, new.itemsize // common
        *outer, (columns, step) = zip(self.shape, self.strides, strict=True)
        offset = size_of(view.offset)
        guards = [] if term_of(step) == 1 else [(step == 1) | (columns == 1)]
        if divisor > 1:
            guards += [columns % divisor == 0, offset % divisor == 0]
            guards += [(size == 1) | (stride % divisor == 0) for size, stride in outer]
        if new.alignment > self.dtype.alignment:
            guards.append(self.aligned(new.alignment))
        axes = [(size, stride * times // divisor) for size, stride in outer]
        cast = PlanArray(view, (*self._guards, *guards))
        return cast._with(offset * times // divisor, [*axes, (columns * times // divisor, 1)])

    def reshape(self, *shape: Size | Sequence[Size]) -> PlanArray:
        """The same elements in another shape. A step that uses it needs them to be contiguous.

        One size may be -1, for whatever is left.
        """
        sizes = shape_terms(shape)
        if sizes.count(-1) == 1:
            others: Any = [size_of(size) for size in sizes if size != -1]
            left = term_of(self.size // maximum(math.prod(others), 1))
            sizes = tuple(left if size == -1 else size for size in sizes)
        refuse_negative(sizes)
        view = msgspec.structs.replace(self._view, shape=sizes, strides=contiguous_terms(sizes))
        dense = map(size_of, contiguous_terms(self._view.shape))
        guards = [
            (size == 1) | (stride == expected)
            for size, stride, expected in zip(self.shape, self.strides, dense, strict=True)
            if term_of(stride) != term_of(expected)
        ]
        return PlanArray(view, (*self._guards, *guards, PlanArray(view).size == self.size))

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> PlanArray:
        offset, kept = size_of(self._view.offset), list[tuple[Size, Size]]()
        axes = list(zip(self.shape, self.strides, strict=True))
        indices = key if isinstance(key, tuple) else (key,)
        if sum(index is ... for index in indices) > 1:
            raise ArgumentError("an index may have only one ...")
        for index in indices:
            if index is ...:
                named = sum(each is not None and each is not ... for each in indices)
                whole = max(self.ndim - named, 0)
                kept, axes = kept + axes[:whole], axes[whole:]
                continue
            if index is None:
                kept.append((1, 0))
                continue
            if not axes:
                raise ArgumentError(f"too many indices for {self}")
            size, stride = axes.pop(0)
            if not isinstance(index, slice):
                offset += _from_start(index, size) * stride
            elif index.step is None:
                start = 0 if index.start is None else _from_start(index.start, size)
                stop = size if index.stop is None else _from_start(index.stop, size)
                offset += start * stride
                kept.append((stop - start, stride))
            else:
                raise ArgumentError("a slice in a plan has no step")
        return self._with(offset, kept + axes)

    def __add__(self, offset: object) -> NoReturn:
        raise ArgumentError(
            f"{self} is an array, with no arithmetic: for a pointer into it, slice it, as in "
            f"x.reshape(-1)[{offset!r:.40}:]"
        )

    def __iter__(self) -> Any:
        return (self[index] for index in range(self.shape[0]))

    def _with(self, offset: Size, axes: list[tuple[Size, Size]]) -> PlanArray:
        shape, strides = (tuple(term_of(axis[part]) for axis in axes) for part in (0, 1))
        changed = {"offset": term_of(offset), "shape": shape, "strides": strides}
        return PlanArray(msgspec.structs.replace(self._view, **changed), self._guards)


def shape_terms(shape: Sequence[Any]) -> Terms:
    """Sizes come one by one or, as NumPy and torch also take them, in one sequence."""
    is_wrapped = len(shape) == 1 and isinstance(shape[0], tuple | list)
    return tuple(map(term_of, shape[0] if is_wrapped else shape))


def refuse_negative(sizes: Terms) -> None:
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ArgumentError(f"a shape has sizes from 0 up, got {list(map(size_of, sizes))}")


def _from_start(index: Size, size: Size) -> Size:
    is_negative = isinstance(index, numbers.Integral) and index < 0
    return size + size_of(term_of(index)) if is_negative else index
