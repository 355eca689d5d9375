"""Which sizes of a range to time next, and with which variants. It runs nothing.

After the two ends, it splits again and again the gap in which dispatch could lose most. While a gap
has a power of two, that is searched. Other sizes time only variants that did well on either side.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Generic

from kernelrig.tune.ranges.crossovers import Sample, Variant
from kernelrig.tune.ranges.gaps import TOLERANCE, next_served, search_stake, splits
from kernelrig.tune.ranges.tiles import Tiles

MAX_SIZES = 64
_MAX_SEARCHES = 16
_RIVAL = 1.6  # within this of the winner, a variant may win nearby, as the last wave fills
_MAX_RIVALS = 24


@dataclasses.dataclass(frozen=True)
class Visit(Generic[Variant]):
    """Time `variants` at `size`. If it `is_search`, try them first and then the whole space."""

    size: int
    variants: tuple[Variant, ...]
    is_search: bool


def searched_sizes(first: int, last: int) -> list[int]:
    """The ends, then powers of two in an order in which any first few are spread evenly."""
    powers = [1 << bit for bit in range(last.bit_length()) if first < 1 << bit < last]
    gaps, order = [powers], [first, last]
    for gap in gaps:
        if gap:
            middle = len(gap) // 2
            order.append(gap[middle])
            gaps += gap[:middle], gap[middle + 1 :]
    return list(dict.fromkeys(order))[:_MAX_SEARCHES]


def most_sizes(first: int, last: int) -> int:
    return min(last - first + 1, MAX_SIZES)


def contenders(times_us: Mapping[Variant, float], known: Collection[Variant]) -> set[Variant]:
    """Those that may win a size: the `known`, and others that are clearly faster than them all.

    A new winner has to be audited and probed, which takes longer than timing many sizes.
    """
    best_us = min(
        (time_us for each, time_us in times_us.items() if each in known), default=math.inf
    )
    return {each for each, us in times_us.items() if each in known or us * TOLERANCE < best_us}


class Survey(Generic[Variant]):
    """`earlier` are the sizes that an earlier run timed. They come before any new ones."""

    def __init__(
        self,
        first: int,
        last: int,
        tiles_of: Callable[[Variant], Tiles],
        earlier: Iterable[int] = (),
    ) -> None:
        self.searches = searched_sizes(first, last)
        self._earlier, self._tiles_of = list(earlier), tiles_of
        self._splits = functools.cache(lambda low, high: splits(low, high, tiles_of))
        self._searched: set[int] = set()
        self._tried: dict[int, set[Variant]] = {}
        self._samples: dict[int, Sample[Variant]] = {}

    def ask(self) -> Visit[Variant] | None:
        """The next visit, or None if no more are worth their time."""
        self.searches = list(dict.fromkeys(map(self._moved_to_served, self.searches)))
        return next(self._visits(), None)

    def _moved_to_served(self, size: int) -> int:
        low, high = self._neighbours(size)
        if low is None or high is None or size in self._tried:
            return size
        return next_served(size, low, high, self._tiles_of)

    def _visits(self) -> Iterator[Visit[Variant]]:
        pending = [size for size in self.searches if size not in self._searched]
        stakes = {size: self._search_stake(size) for size in pending}
        for size in pending:
            if stakes[size] == math.inf:
                yield Visit(size, self._shortlist(size), is_search=True)
        for size in self._earlier:
            if size not in self._tried:
                yield Visit(size, (), is_search=False)
        gaps = list(self._gaps_without(pending))
        for low, high in gaps:
            for here, there in (low, high), (high, low):
                if there.winner not in self._tried[here.size]:
                    yield Visit(here.size, (there.winner,), is_search=False)
        if len({*self._tried, *pending}) < MAX_SIZES:
            found = sorted(split for gap in gaps for split in self._splits(*gap))
            stakes |= {size: stake for stake, size in found if size not in self._tried}
        for size in sorted(stakes, key=stakes.__getitem__, reverse=True):
            yield Visit(size, self._shortlist(size), is_search=size in pending)

    def _search_stake(self, size: int) -> float:
        """Infinite if there is nothing to estimate it from, or an earlier run has its results."""
        low, high = self._neighbours(size)
        if low is None or high is None or size in self._tried or size in self._earlier:
            return math.inf
        return search_stake(low, high)

    def _neighbours(self, size: int) -> tuple[Sample[Variant] | None, Sample[Variant] | None]:
        samples = [self._samples[each] for each in sorted(self._samples)]
        below = next((each for each in reversed(samples) if each.size < size), None)
        return below, next((each for each in samples if each.size > size), None)

    def tell(
        self, visit: Visit[Variant], tried: Iterable[Variant], sample: Sample[Variant] | None
    ) -> None:
        """`sample` covers all visits to that size. If it has no winner, it will be searched."""
        self._tried.setdefault(visit.size, set()).update(visit.variants, tried)
        self._samples.pop(visit.size, None)
        if visit.is_search:
            self._searched.add(visit.size)
        if sample is not None:
            self._samples[visit.size] = sample
        elif visit.size not in self.searches:
            self.searches.append(visit.size)

    def forget(self, variants: Collection[Variant]) -> list[int]:
        """They turned out to be wrong. Returns the sizes that they won, which must choose again."""
        won = [size for size, each in self._samples.items() if each.winner in variants]
        for size, sample in self._samples.items():
            if size not in won and not sample.times_us.keys().isdisjoint(variants):
                others = {v: us for v, us in sample.times_us.items() if v not in variants}
                self._samples[size] = dataclasses.replace(sample, times_us=others)
        return won

    def _gaps_without(self, sizes: list[int]) -> Iterator[tuple[Sample[Variant], Sample[Variant]]]:
        for low, high in itertools.pairwise(sorted(self._samples)):
            if not any(low < size < high for size in sizes):
                yield self._samples[low], self._samples[high]

    def _shortlist(self, size: int) -> tuple[Variant, ...]:
        """The winners of the nearest sizes on either side, and then their closest rivals."""
        neighbours = [each for each in self._neighbours(size) if each is not None]
        rivals = [
            (time_us / (sample.times_us[sample.winner] or 1), variant)
            for sample in neighbours
            for variant, time_us in sample.times_us.items()
        ]
        close = (each for ratio, each in sorted(rivals, key=lambda r: r[0]) if ratio < _RIVAL)
        return tuple(dict.fromkeys([*(each.winner for each in neighbours), *close]))[:_MAX_RIVALS]
