"""Where, between two timed sizes, the winner of one should give way to the winner of the other.

It knows only sizes, times and tile edges. A variant is anything that can be a key.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelrig.tune.ranges.tiles import Tiles

Variant = TypeVar("Variant", bound=Hashable)

_STEPS = 32  # into which the sizes between two samples are cut


@dataclass(frozen=True, eq=False)
class Sample(Generic[Variant]):
    """One size. `times_us` has the variants that may serve other sizes, and `winner` is one."""

    size: int
    winner: Variant
    times_us: Mapping[Variant, float]
    baseline_us: float | None = None


def log_ratio(larger: int, smaller: int) -> float:
    """The weight of the sizes between two, as sizes are about as common in each octave."""
    return math.log((larger + 0.5) / (smaller + 0.5))


def spread(low: int, high: int) -> list[int]:
    """Sizes above `low` and up to `high`, in equal ratios."""
    ratio = math.exp(log_ratio(high, low) / _STEPS)
    sizes = (round((low + 0.5) * ratio**step) for step in range(_STEPS))
    return sorted({high, *(min(max(size, low + 1), high) for size in sizes)})


def estimate_us(
    variant: Variant, tiles: Tiles, low: Sample[Variant], high: Sample[Variant], size: int
) -> float:
    """Its time at a size between two samples. A wave or a tile is taken to cost as a full one.

    If it has a time at only one of them, this is an upper bound: a smaller size takes no longer,
    and within one tile the time grows no faster than the size.
    """
    low_us, high_us = low.times_us.get(variant), high.times_us.get(variant)
    start, end = (tiles.end_of_tile(each, high.size) for each in (low.size, size))
    if high_us is None:
        is_bounded = low_us is not None and end == start
        return (low_us or 0) * math.exp(log_ratio(size, low.size)) if is_bounded else math.inf
    if low_us is None:
        return high_us
    waves = [tiles.waves_at(each) for each in (low.size, size, high.size)]
    scales = waves, [start, end, high.size], [low.size, size, high.size]
    first, here, last = next(s for s in scales if s[0] < s[2] and s == sorted(s))
    return low_us + (high_us - low_us) * (here - first) / (last - first)


def crossover(
    low: Sample[Variant], high: Sample[Variant], tiles_of: Callable[[Variant], Tiles]
) -> int:
    """The last size that `low` should serve: the one that leaves the least time, by estimate.

    Between two samples of one winner it is an edge near the middle, so that each size is judged
    against the baseline by the nearer of them.
    """
    winners = {each.winner: tiles_of(each.winner) for each in (low, high)}
    sizes = spread(low.size, high.size)
    edges = {tiles.end_of_tile(size, high.size) for tiles in winners.values() for size in sizes}
    if len(winners) == 1:
        choices = sorted({low.size, *edges} - {high.size})
        return min(choices, key=lambda x: abs(log_ratio(x, low.size) - log_ratio(high.size, x)))
    best, most_saved, saved = low.size, 0.0, 0.0
    for before, size in itertools.pairwise(sorted({low.size, *sizes, *edges} - {high.size})):
        low_us, high_us = (estimate_us(v, tiles, low, high, size) for v, tiles in winners.items())
        if low_us == math.inf:
            break
        saved += log_ratio(size, before) * (high_us - low_us) / (high_us + low_us or 1)
        if saved > most_saved:
            best, most_saved = size, saved
    return best


def intervals(
    samples: Sequence[Sample[Variant]], tiles_of: Callable[[Variant], Tiles]
) -> list[tuple[int, int]]:
    """For samples in order of size, the first and the last size that each one's winner serves."""
    if not samples:
        return []
    ends = [crossover(low, high, tiles_of) for low, high in itertools.pairwise(samples)]
    firsts = [samples[0].size, *(end + 1 for end in ends)]
    return list(zip(firsts, [*ends, samples[-1].size], strict=True))
