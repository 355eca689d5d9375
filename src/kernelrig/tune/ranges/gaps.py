"""Which size between two timed ones is worth timing too, and how much."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from kernelrig.tune.ranges.crossovers import (
    Sample,
    Variant,
    crossover,
    estimate_us,
    log_ratio,
    spread,
)
from kernelrig.tune.ranges.tiles import Tiles

TOLERANCE = 1.02  # a smaller ratio of times is worth neither another size nor another variant
_UNFORESEEN = 1.25  # a loss that no estimate shows is seldom larger, however wide the gap
_WITHIN_TILE = 1 / 16  # the share of what is at stake, where no time is expected to jump


class Split(NamedTuple):
    """A size to add. `stake` estimates the logarithm of the speedup that timing it could bring."""

    stake: float
    size: int


def search_stake(low: Sample[Variant], high: Sample[Variant]) -> float:
    """What a search between them could gain: nothing there is quicker than the lower winner was."""
    low_us, high_us = (each.times_us[each.winner] for each in (low, high))
    return math.log(max(high_us / low_us, 1) if low_us else 1) * log_ratio(high.size, low.size)


def splits(
    low: Sample[Variant], high: Sample[Variant], tiles_of: Callable[[Variant], Tiles]
) -> list[Split]:
    if high.size - low.size < 2:
        return []
    found = _expected_loss(low, high, tiles_of), _possible_loss(low, high, tiles_of)
    moved = (Split(s.stake, next_served(s.size, low, high, tiles_of)) for s in found if s)
    return [split for split in moved if split.size < high.size]


def next_served(
    size: int, low: Sample[Variant], high: Sample[Variant], tiles_of: Callable[[Variant], Tiles]
) -> int:
    """`size`, unless both winners need multiples: then the next one, or `high`'s own size."""
    multiples = (tiles_of(each.winner).multiple for each in (low, high))
    return min(high.size, *(size + -size % multiple for multiple in multiples))


def _expected_loss(
    low: Sample[Variant], high: Sample[Variant], tiles_of: Callable[[Variant], Tiles]
) -> Split | None:
    """Where another variant should beat both winners by most, going by its waves and tiles."""
    change = crossover(low, high, tiles_of)
    variants = [low.winner, high.winner, *(v for v in low.times_us if v in high.times_us)]
    found = []
    for size in spread(low.size, high.size):
        times_us = {v: estimate_us(v, tiles_of(v), low, high, size) for v in variants}
        best = min(times_us, key=times_us.__getitem__)
        served_us = times_us[low.winner if size <= change else high.winner]
        edge = tiles_of(best).end_of_tile(size, high.size)
        if 0 < TOLERANCE * times_us[best] < served_us and edge < high.size:
            found.append(Split(math.log(served_us / times_us[best]), edge))
    return max(found, default=None)


def _possible_loss(
    low: Sample[Variant], high: Sample[Variant], tiles_of: Callable[[Variant], Tiles]
) -> Split | None:
    """A size near the middle of the gap, rated by what could be lost if all estimates are wrong.

    A smaller size takes no longer. So dispatch need not take more than the upper winner did, and
    no other variant takes less than it did at the lower size.
    """
    most_us = high.times_us[high.winner]
    rivals = {v: us for v, us in low.times_us.items() if v != high.winner and 0 < us < most_us}
    ratio = max(_baseline_loss(low, high), *(most_us / us for us in rivals.values()), 1)
    if ratio <= TOLERANCE:
        return None
    stake = math.log(min(ratio, _UNFORESEEN)) * log_ratio(high.size, low.size)
    tilings = [tiles_of(each) for each in (low.winner, high.winner, *rivals)]
    if (edge := _middle_edge(low.size, high.size, tilings)) is not None:
        return Split(stake, edge)
    if _does_as_well(low.winner, high) or _does_as_well(high.winner, low):
        return None
    # These sizes are in one tile. The first of them shows whether the winner changes at its edge.
    is_past_edge = any(each.end_of_tile(low.size, high.size) == low.size for each in tilings)
    inner = low.size + 1 if is_past_edge else _middle_edge(low.size, high.size, [Tiles()])
    return None if inner is None else Split(stake * _WITHIN_TILE, inner)


def _does_as_well(variant: Variant, sample: Sample[Variant]) -> bool:
    return sample.times_us.get(variant, math.inf) <= TOLERANCE * sample.times_us[sample.winner]


def _baseline_loss(low: Sample[Variant], high: Sample[Variant]) -> float:
    """If the baseline wins at one end only: the slowdown from giving it the wrong sizes between."""
    leads = [s.times_us[s.winner] / s.baseline_us for s in (low, high) if s.baseline_us]
    is_contested = bool(leads) and 0 < min(leads) <= TOLERANCE < max(leads)
    return max(*leads, 1 / min(leads)) if is_contested else 1.0


def _middle_edge(low: int, high: int, tilings: Collection[Tiles]) -> int | None:
    """An edge between two sizes: near their middle, then of the most tilings, then the roundest."""
    round_sizes = [(high - 1) >> bit << bit for bit in range(high.bit_length())]
    sizes = {*spread(low, high), *round_sizes}
    edges = {tiles.end_of_tile(size, high) for tiles in set(tilings) for size in sizes}

    def merit(edge: int) -> tuple[bool, int, int, int]:
        is_central = 1 <= 4 * log_ratio(edge, low) / (log_ratio(high, low) or 1) <= 3
        shared = sum(tiles.end_of_tile(edge, high) == edge for tiles in tilings)
        return is_central, shared, edge & -edge, edge

    return max((edge for edge in edges if low < edge < high), key=merit, default=None)
