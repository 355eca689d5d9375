"""From the results at a range's sizes to the variant for each interval of it.

Crossovers are worked out from the stored times, so they follow each later run, a fault that comes
to light, and a choice of fewer variants.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernelrig.plan.coverage import Coverage
from kernelrig.tune.ranges import crossovers
from kernelrig.tune.ranges.problems import SizeRange
from kernelrig.tune.ranges.results import RangeInterval, RangeResult
from kernelrig.tune.ranges.tiles import Tiles
from kernelrig.tune.results import Candidate, Identity, ProblemResult, Results
from kernelrig.tune.storage import history
from kernelrig.tune.storage.known_failures import FailureIndex


class Assignment(NamedTuple):
    """`candidate` of `problem` is the choice from `first` to `last`, which lie around its size.

    The `alternatives` need no multiples that it does not. Their other guards, such as `m <= 16`,
    are known to hold only at the problem's own size.
    """

    problem: ProblemResult
    candidate: Candidate
    alternatives: tuple[Candidate, ...]
    first: int
    last: int


def ranges_in(problems: Sequence[ProblemResult]) -> Iterator[tuple[SizeRange, list[ProblemResult]]]:
    """Among the results of one op on one device: each range, with its problems in order of size.

    Ranges that overlap count as one. A problem that was tuned by itself belongs to one too. Of a
    size that one run tuned twice, the later result counts.
    """
    merged: list[SizeRange] = []
    recorded = [(problem._range.sizes, problem) for problem in problems if problem._range]
    for sizes, problem in sorted(recorded, key=lambda each: each[0].first):
        for place, earlier in enumerate(merged):
            overlaps = earlier.size == sizes.size and sizes.first <= earlier.last
            if overlaps and earlier.is_aligned_with(problem.interface, problem.values):
                merged[place] = replace(earlier, last=max(earlier.last, sizes.last))
                break
        else:
            merged.append(sizes)
    for sizes in merged:
        inside = [each for each in problems if sizes.holds(each.interface, each.values)]
        if inside:
            yield sizes, history.latest_by_size(inside, sizes.size)


def assign(
    size: str,
    problems: Sequence[ProblemResult],
    may_serve: Callable[[ProblemResult, Candidate], bool],
) -> list[Assignment]:
    """At each size, the best candidate that `may_serve` other sizes, and how far it should."""
    tiles: defaultdict[str | None, Tiles] = defaultdict(Tiles)
    for problem in problems:
        tiles.update(problem._range.tiles.items() if problem._range else ())
    chosen: list[tuple[ProblemResult, Candidate, tuple[Candidate, ...]]] = []
    samples: list[crossovers.Sample[Identity]] = []
    for problem in problems:
        usable = [
            c for c in problem.candidates if c.timing and c.can_ship and may_serve(problem, c)
        ]
        if usable:
            winner = min(usable, key=lambda each: tiles[each.plan_digest].multiple > 1)
            multiple = tiles[winner.plan_digest].multiple
            fit = (c for c in usable if multiple % tiles[c.plan_digest].multiple == 0)
            chosen.append((problem, winner, tuple(c for c in fit if c is not winner)))
            times_us = {each.identity: each.time_us or 0 for each in reversed(usable)}
            samples.append(crossovers.Sample(int(problem.values[size]), winner.identity, times_us))
    bounds = crossovers.intervals(samples, lambda identity: tiles[identity[0]])
    return [Assignment(*choice, *ends) for choice, ends in zip(chosen, bounds, strict=True)]


def serves_other_sizes(coverage: Coverage | None, size: str) -> bool:
    return coverage is not None and "sizes" not in coverage.failed and size not in coverage.pinned


def results_of(problems: Sequence[ProblemResult], *, interrupted: bool = False) -> Results:
    alike: defaultdict[object, list[ProblemResult]] = defaultdict(list)
    for problem in problems:
        alike[problem.op, problem.device.model].append(problem)
    ranges = (
        _range_result(sizes, inside, FailureIndex(group))
        for group in alike.values()
        for sizes, inside in ranges_in(group)
    )
    return Results(tuple(problems), interrupted, tuple(ranges))


def _range_result(
    sizes: SizeRange, problems: Sequence[ProblemResult], index: FailureIndex
) -> RangeResult:
    """Without a results file nothing is probed. Then any candidate is taken to serve all sizes."""
    is_probed = any(each.coverage for problem in problems for each in problem.candidates)

    def may_serve(problem: ProblemResult, candidate: Candidate) -> bool:
        return not is_probed or serves_other_sizes(index.coverage(problem, candidate), sizes.size)

    intervals = []
    assignments = assign(sizes.size, problems, may_serve)
    for _, run in itertools.groupby(assignments, lambda each: each.candidate.identity):
        first, *others = run
        timed = {int(a.problem.values[sizes.size]): a.candidate for a in (first, *others)}
        intervals.append(RangeInterval(first.first, [first, *others][-1].last, timed))
    return RangeResult(
        sizes.size, sizes.first, sizes.last, sizes.shape, tuple(problems), tuple(intervals)
    )
