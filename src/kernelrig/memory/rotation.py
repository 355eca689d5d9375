"""Enough copies of a benchmark's buffers that each launch finds its data out of the cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelrig.errors import ArgumentError, unknown
from kernelrig.workspace import Allocator, part

MAX_OFFSETS = 1 << 23  # copies times buffers that one call of `offsets` or `views` lists

Sizes: TypeAlias = tuple[int, ...]
_BYTE = np.dtype(np.uint8)


class _Band(NamedTuple):
    """A run of copies that lie end to end, each divided into the same slots."""

    start: int
    copies: int
    slots: Sizes

    @property
    def end(self) -> int:
        return self.start + self.copies * sum(self.slots)


@dataclass(frozen=True)
class Rotation:
    """Where each copy of each problem's buffers lies in one allocation of `size` bytes.

    `copies` and `capped` have an entry per problem; `capped` is true where `max_copies` left a
    problem with fewer bytes than were asked for.
    """

    size: int
    largest_unit: int
    copies: tuple[int, ...]
    capped: tuple[bool, ...]
    _problems: tuple[Sizes, ...] = field(repr=False)
    _align: int = field(repr=False)
    _common: tuple[_Band, ...] = field(repr=False)  # the copies at one address for all problems

    def offsets(self, problem: int) -> tuple[tuple[int | None, ...], ...]:
        """The byte offsets of a problem, as `[copy][buffer]`. An empty buffer's is None."""
        if not isinstance(problem, Integral) or not 0 <= problem < len(self.copies):
            raise ArgumentError(f"the problems are 0..{len(self.copies) - 1}, got {problem!r}")
        sizes, copies = self._problems[problem], self.copies[problem]
        if copies * len(sizes) > MAX_OFFSETS:
            raise ArgumentError(
                f"{copies} copies of {len(sizes)} buffers are more than the {MAX_OFFSETS} offsets "
                "that can be listed: plan with max_copies="
            )
        rows: list[tuple[int | None, ...]] = []
        for band in self._bands(problem):
            *places, stride = accumulate(band.slots, initial=0)
            for copy in range(band.copies):
                row = band.start + copy * stride
                rows.append(
                    tuple(row + at if n else None for at, n in zip(places, sizes, strict=True))
                )
        return tuple(rows)

    def allocate(self, dev: Allocator | None = None) -> "RotatingMemory":
        """The one allocation, uninitialised, on `dev` or else on the host."""
        return RotatingMemory(self, part("copies", self.size, self._align).allocate(dev))

    def _bands(self, problem: int) -> Iterator[_Band]:
        left = self.copies[problem]
        for band in self._common:
            yield band._replace(copies=min(left, band.copies))
            left -= band.copies
            if left <= 0:
                return
        yield _Band(self._common[-1].end, left, _padded(self._problems[problem], self._align))


@dataclass(frozen=True, eq=False)
class RotatingMemory:
    """A rotation with its memory: `data` is a uint8 device array or NumPy array."""

    rotation: Rotation
    data: Any

    def views(self, problem: int) -> tuple[tuple[Any, ...], ...]:
        """A problem's uint8 views of `data`, as `[copy][buffer]`. An empty buffer's is None."""
        rows = self.rotation.offsets(problem)
        sizes = self.rotation._problems[problem]
        return tuple(tuple(map(self._view, row, sizes)) for row in rows)

    def _view(self, offset: int | None, nbytes: int) -> Any:
        if offset is None:
            return None
        if isinstance(self.data, np.ndarray):
            return self.data[offset : offset + nbytes]
        return self.data.window(offset, (nbytes,), _BYTE)


def plan_rotation(
    problems: Iterable[Iterable[int]],
    nbytes: int,
    *,
    mode: Literal["shared", "fixed"] = "shared",
    align: int = 256,
    max_copies: int | None = None,
) -> Rotation:
    """Plan copies of each problem's buffers, given by their sizes, that cover `nbytes`.

    Problems run one after another, so their copies overlap. In "shared" mode only copy 0 has the
    same addresses for all of them, which takes the least memory. In "fixed" mode every copy has.
    """
    if mode not in ("shared", "fixed"):
        raise unknown("rotation mode", mode, ("shared", "fixed"))
    sizes = _buffer_sizes(problems)
    nbytes = _integer("nbytes", nbytes, least=0)
    align = _integer("align", align, least=1)
    if align.bit_count() != 1:
        raise ArgumentError(f"align must be a power of two, got {align}")

    padded = [_padded(problem, align) for problem in sizes]
    totals = [sum(problem) for problem in padded]
    wanted = [max(1, -(-nbytes // total)) if total else 1 for total in totals]
    cap = max(wanted) if max_copies is None else _integer("max_copies", max_copies, least=1)
    copies = tuple(min(count, cap) for count in wanted)

    common = _common_bands(padded, copies if mode == "fixed" else [1] * len(copies))
    size = common[-1].end
    if mode == "shared":
        size += max(total * (count - 1) for total, count in zip(totals, copies, strict=True))
    capped = tuple(count > cap for count in wanted)
    return Rotation(size, sum(common[0].slots), copies, capped, sizes, align, common)


def _common_bands(padded: Sequence[Sizes], copies: Sequence[int]) -> tuple[_Band, ...]:
    """Slots that fit every problem which has that copy: they shrink as problems drop out."""
    slots_until: dict[int, Sizes] = {}
    slots = (0,) * len(padded[0])
    for count, problem in sorted(zip(copies, padded, strict=True), reverse=True):
        slots = slots_until[count] = tuple(map(max, slots, problem))
    bands: list[_Band] = []
    placed = 0
    for count, slots in reversed(slots_until.items()):
        bands.append(_Band(bands[-1].end if bands else 0, count - placed, slots))
        placed = count
    return tuple(bands)


def _padded(sizes: Sizes, align: int) -> Sizes:
    return tuple(size + -size % align for size in sizes)


def _buffer_sizes(problems: Iterable[Iterable[int]]) -> tuple[Sizes, ...]:
    try:
        sizes = tuple(tuple(_integer("a size", n, least=0) for n in row) for row in problems)
    except TypeError:
        sizes = ()
    if not sizes:
        raise ArgumentError(
            f"expected a list of buffer sizes for each problem, such as [[300, 100]], "
            f"got {problems!r:.60}"
        )
    for index, row in enumerate(sizes):
        if len(row) != len(sizes[0]):
            raise ArgumentError(
                f"problem {index} has {len(row)} buffers and problem 0 has {len(sizes[0])}: "
                "give an absent buffer the size 0"
            )
    return sizes


def _integer(what: str, value: object, *, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{what} must be an integer of at least {least}, got {value!r}")
    return int(value)
