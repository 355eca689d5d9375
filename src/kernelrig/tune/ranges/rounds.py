"""The rounds after screening, at the sizes of one range.

Each size gets its finals, with the baseline. But a variant is audited and probed once in the
range, where it first contends or wins, and not again at every size.
"""

import functools
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from kernelrig.ops.op import Problem
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.executable import environment
from kernelrig.plan.model import Plan
from kernelrig.tune.ranges.crossovers import Sample
from kernelrig.tune.ranges.problems import ProblemRange, RangeRecord
from kernelrig.tune.ranges.summary import serves_other_sizes
from kernelrig.tune.ranges.survey import contenders
from kernelrig.tune.ranges.tiles import Tiles, multiple_of, tiles_of
from kernelrig.tune.results import Candidate, Identity, ProblemResult
from kernelrig.tune.rounds import coverage, finals
from kernelrig.tune.rounds.after_screening import Screened
from kernelrig.tune.rounds.audits import Audits
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.search import Point
from kernelrig.tune.storage.known_failures import is_fault
from kernelrig.tune.workers.messages import Outcome, ProblemSetup

_CLOSE = 1.25  # beyond this ratio, no error in timing could decide between two variants


def _timed_plans(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [each for each in candidates if each.timing and each.can_ship]


class RangeRounds:
    def __init__(self, context: RunContext, problems: ProblemRange) -> None:
        self._context, self._sizes = context, problems.sizes
        size, first, last = self._sizes.size, self._sizes.first, self._sizes.last
        env = environment(problems.op._interface, problems.at(last).values, context.device)
        plan = functools.cache(lambda digest: context.store.get(digest, Plan))
        self._tiles = functools.cache(lambda digest: tiles_of(plan(digest), size, env, first, last))
        self._multiple = functools.cache(lambda digest: multiple_of(plan(digest), size, env))
        self._unfit: set[Identity] = set()  # wrong at some size, so not to serve any other
        self._passed: dict[Identity, Outcome] = {}  # the audits that passed, at any size
        self._known: dict[Identity, Coverage | None] = {}  # the winners so far, and the fallbacks
        self._screened: dict[int, dict[Point, Candidate]] = {}  # in all the visits to each size
        self._totals: dict[int, int] = {}  # of candidates, at each size whose search was cut short
        self._sampled: dict[Point, Identity] = {}
        # These sizes are audited and probed like a single problem. Most faults show at the ends.
        self._thorough = {first, last}

    def tiles_of(self, point: Point) -> Tiles:
        return self._tiles(self._sampled[point][0])

    def gone_wrong(self) -> set[Point]:
        """Those that were in a sample, and have since been wrong at another size or in a probe."""
        return {point for point, identity in self._sampled.items() if identity in self._unfit}

    def sample_of(self, result: ProblemResult) -> Sample[Point] | None:
        """Variants that tie get one time, so that no size is added to settle mere noise.

        The finals can slow a card, by its power limit. So that the other variants do not seem worth
        more sizes, their times are raised alike.
        """
        usable = self._usable(result.candidates)
        if (winner := next((c for c in usable if c.identity in self._known), None)) is None:
            return None
        self._sampled |= {each._point: each.identity for each in usable}
        size = int(result.values[self._sizes.size])
        screened_us = self._screened[size][winner._point].time_us
        slowdown = (winner.time_us or 0) / screened_us if screened_us else 1
        times_us = {}
        for each in usable:
            time_us = (winner if each.tied and winner.tied else each).time_us or 0
            times_us[each._point] = time_us if each.finalist else time_us * slowdown
        return Sample(size, winner._point, times_us, result.baseline_us)

    def run(self, visit: Screened) -> ProblemResult:
        """The result of a size, with the candidates of this visit and of those before it."""
        problem, setup, result, earlier = visit.problem, visit.setup, visit.result, visit.earlier
        size = int(problem.values[self._sizes.size])
        is_repeat = size not in self._screened and _repeats(setup, result, earlier)
        screened = self._screened.setdefault(size, {})
        screened.update((each._point, each) for each in result.candidates)
        if result.untried:
            self._totals[size] = len(result.candidates) + result.untried
        before = earlier._shippable().candidates if earlier else ()
        if not self._known or any(each.coverage for each in before[1:]):
            self._thorough.add(size)
        is_thorough = size in self._thorough
        repeated = self._resume(earlier.candidates) if earlier and is_repeat else set()
        audits = Audits(self._context, problem, setup, {} if is_thorough else self._passed)
        winner = [each._point for each in before[:1] if each.identity not in self._unfit]
        candidates = list(screened.values())
        if repeated:
            winner += [each._point for each in before if each.finalist]
        elif not is_thorough:
            winner += self._close_winners(candidates)
        while True:
            self._unfit.update(each.identity for each in candidates if is_fault(each))
            entered = repeated or self._entrants(candidates, winner, is_thorough=is_thorough)
            entrants = [each for each in candidates if each.identity in entered]
            others = [each for each in candidates if each.identity not in entered]
            ranked, baseline = finals.run_finals(
                self._context, problem, setup, audits, entrants, winner
            )
            if _timed_plans(ranked) or not _timed_plans(others):
                break
            candidates, repeated = audits.applied_to(candidates), set()
        coverages = self._probe(problem, setup, audits, ranked, is_thorough=is_thorough)
        self._passed |= audits.passed()
        leaders = [each for each in ranked if each.finalist]
        rest = finals.ranked(audits.applied_to([*(c for c in ranked if c not in leaders), *others]))
        self._unfit.update(each.identity for each in rest if is_fault(each))
        covered = [replace(c, coverage=coverages.pop(c.identity, None)) for c in (*leaders, *rest)]
        digests = {
            each.plan_digest or ""
            for each in _timed_plans(covered)
            if each.finalist or each.coverage or self._multiple(each.plan_digest) > 1
        }
        record = RangeRecord(self._sizes, setup.key, {d: self._tiles(d) for d in sorted(digests)})
        result = replace(result, candidates=tuple(covered), baseline=baseline, _range=record)
        return result._cut_short(max(self._totals.get(size, 0) - len(covered), 0))

    def _close_winners(self, candidates: Sequence[Candidate]) -> list[Point]:
        """Crossovers rest on how the winners of other sizes do here, so they are timed in turns."""
        known = [each for each in self._usable(candidates) if each.identity in self._known]
        best_us = min((each.time_us or 0 for each in known), default=0)
        return [each._point for each in known if (each.time_us or 0) <= _CLOSE * best_us]

    def _resume(self, earlier: Sequence[Candidate]) -> set[Identity]:
        """Take over the audits and probes of a size, wherever they ran. Returns its finalists."""
        for each in earlier:
            if each._is_audited:
                self._passed[each.identity] = Outcome("ok", warnings=each.warnings, audited=True)
            if each.coverage and not each.coverage.timed_out:
                self._note(each.identity, each.coverage)
        return {each.identity for each in earlier if each.finalist or each.coverage}

    def _note(self, identity: Identity, found: Coverage | None) -> None:
        self._known[identity] = found
        if found is not None and not serves_other_sizes(found, self._sizes.size):
            self._unfit.add(identity)

    def _usable(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that could serve an interval. One that needs multiples counts only if all do."""
        fit = [each for each in _timed_plans(candidates) if each.identity not in self._unfit]
        return [each for each in fit if self._multiple(each.plan_digest) == 1] or fit

    def _entrants(
        self, candidates: Sequence[Candidate], winner: Collection[Point], *, is_thorough: bool
    ) -> set[Identity]:
        """Those that go to the finals. Those in `winner` always do."""
        usable = self._usable(candidates) or _timed_plans(candidates)
        times_us = {each.identity: each.time_us or 0 for each in usable}
        always = {c.identity for c in candidates if not c.can_ship or c._point in winner}
        return always | contenders(times_us, () if is_thorough else self._known)

    def _probe(
        self,
        problem: Problem,
        setup: ProblemSetup,
        audits: Audits,
        ranked: Sequence[Candidate],
        *,
        is_thorough: bool,
    ) -> dict[Identity, Coverage | None]:
        """What the winner and its fallbacks may serve."""
        plans, found = _timed_plans(ranked), dict[Identity, Coverage | None]()
        if not self._context.options.probed:
            self._known |= {each.identity: None for each in self._usable(plans)[:1]}
            return found
        if plans and (is_thorough or plans[0].identity not in self._known):
            if not is_thorough:  # the known winners are fallbacks enough
                plans = [
                    c for c in plans if c.identity not in self._known and c.plan == plans[0].plan
                ]
            probed = coverage.probe(self._context, problem, setup, audits, plans)
            found = {each.identity: each.coverage for each in probed if each.coverage}
            for identity, each in found.items():
                self._note(identity, each)
        known = [each for each in _timed_plans(ranked) if each.identity in self._known]
        leaders = (*known[:1], *self._usable(known)[:1])
        return {each.identity: self._known[each.identity] for each in leaders} | found


def _repeats(setup: ProblemSetup, result: ProblemResult, earlier: ProblemResult | None) -> bool:
    """Whether screening found just what it did in an earlier run of a range."""
    if earlier is None or earlier._range is None or earlier._range.setup_key != setup.key:
        return False
    before = {each.identity for each in earlier.candidates}
    timed = {each.identity for each in result.candidates if each.timing}
    return timed <= before and all(c.identity in timed for c in earlier.candidates if c.finalist)
