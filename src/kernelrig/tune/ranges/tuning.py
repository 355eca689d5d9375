"""Tuning one range on one model of device: the visits that its survey asks for, as problems."""

from collections.abc import Iterator

from msgspec.structs import replace

from kernelrig.tune.budget import Budget
from kernelrig.tune.ranges.problems import ProblemRange
from kernelrig.tune.ranges.rounds import RangeRounds
from kernelrig.tune.ranges.survey import Survey, Visit
from kernelrig.tune.search import Point
from kernelrig.tune.storage import history
from kernelrig.tune.tuner import Tuner

# Each search may take this part of the time that is left. So the first ones, which also compile
# for all the others, get the most, and some is always left for the sizes between.
_SEARCH_SHARES = 10
_RESUMED = 48  # of the candidates that an earlier run had at a size, the best so many


class RangeTuner:
    def __init__(self, tuner: Tuner, problems: ProblemRange) -> None:
        self._tuner, self._problems = tuner, problems
        sizes, op, device = problems.sizes, problems.op, tuner.context.device
        self._earlier = {
            int(each.values[sizes.size]): each
            for each in tuner.stored.values()
            if (each.op, each.device.hardware) == (op.name, device.hardware)
            and sizes.holds(op._interface, each.values)
        }
        self._rounds = RangeRounds(tuner.context, problems)
        self._survey = Survey(sizes.first, sizes.last, self._rounds.tiles_of, self._earlier)

    def run(self, budget: Budget) -> None:
        """It adds one result for each size to the tuner's, in order, also after Ctrl-C."""
        done, sizes = self._tuner.done, self._problems.sizes
        start, shares = len(done), min(len(self._survey.searches) + 2, _SEARCH_SHARES)
        try:
            for count, visit in enumerate(self._visits()):
                if budget.is_spent() and count >= 2:  # the two ends say if they were not reached
                    self._record_cut(start)
                    break
                self._visit(visit, budget, shares)
        finally:
            done[start:] = history.latest_by_size(done[start:], sizes.size)

    def _record_cut(self, start: int) -> None:
        """Mark the latest result from `start` on. A run that completes the range replaces it."""
        done = self._tuner.done
        for place in reversed(range(start, len(done))):
            if (record := done[place]._range) is not None:
                marked = replace(done[place], _range=replace(record, is_cut_short=True))
                done[place] = self._tuner.context.store.record(marked)
                return

    def _visits(self) -> Iterator[Visit[Point]]:
        """A size whose winner has since gone wrong at another chooses again, before all else."""
        while True:
            sizes = self._survey.forget(self._rounds.gone_wrong())
            visit = Visit[Point](sizes[0], (), is_search=False) if sizes else self._survey.ask()
            if visit is None:
                return
            yield visit

    def _visit(self, visit: Visit[Point], budget: Budget, shares: int) -> None:
        earlier = self._earlier.pop(visit.size, None)
        resumed = [c._point for c in (earlier.candidates if earlier else ()) if c.plan_digest]
        result = self._tuner.run(
            self._problems.at(visit.size),
            budget,
            shares,
            entrants=[*visit.variants, *resumed[: 0 if visit.is_search else _RESUMED]],
            is_search=visit.is_search,
            later_rounds=self._rounds.run,
        )
        sample = self._rounds.sample_of(result) if result._is_finished else None
        self._survey.tell(visit, (each._point for each in result.candidates), sample)
