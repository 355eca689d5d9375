"""The second round: the fastest candidates are audited, and timed again in turns."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.measure.timing.result import Timing
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.op import Problem
from kernelrig.tune.results import Candidate, Identity
from kernelrig.tune.rounds.audits import Audits
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.schedule import MARGINS
from kernelrig.tune.search import Point
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import FinalTimes, Outcome, ProblemSetup

_FINALISTS = 6
_MANY_WARNED = 24  # after so many, only a candidate that differs from them all is audited


def _divisions(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """All the plans; and each `@op.candidate` function. Each has finalists of its own.

    So the plan that will ship is audited and timed well however fast a function is, and a function
    gets its whole verdict however slow it is.
    """
    divisions: dict[str | None, list[Candidate]] = {}
    for each in candidates:
        divisions.setdefault(None if each.can_ship else each.plan, []).append(each)
    return list(divisions.values())


def _merit(each: Candidate) -> tuple[bool, bool, float, bool, bool]:
    order = bool(each.warnings), each.time_us or 0, each.status == "skipped", each.failed
    return each.time_us is None, *order


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Finalists, as only their times were taken together; others; those with warnings; the rest.

    That is the order within each division.
    """
    orders = (
        sorted(division, key=lambda each: (not each.finalist, _merit(each)))
        for division in _divisions(candidates)
    )
    return list(heapq.merge(*orders, key=_merit))


def choose_finalists(
    candidates: Sequence[Candidate], margin: float, stored_winner: Collection[Point]
) -> dict[Identity, Candidate]:
    """The fastest few within `margin` of the best; and a stored winner, whatever its first time.

    Those with a warning take part only if no other is left that might have none.
    """
    timed = [each for each in ranked(candidates) if each.time_us is not None]
    warned = [each for each in timed if each.warnings]
    clean = [each for each in timed if not each.warnings]
    if len({each.identity for each in warned}) >= _MANY_WARNED:
        seen = set().union(*map(_choices, warned))
        clean = [each for each in clean if each._is_audited or not _choices(each) <= seen]
    pool = clean or warned
    limit_us = min((each.time_us or 0 for each in pool), default=math.inf) * margin
    near = {each.identity: each for each in pool if (each.time_us or 0) <= limit_us}
    stored = {c.identity: c for c in pool if c._point in stored_winner}
    return dict(list(near.items())[:_FINALISTS]) | stored


def _choices(candidate: Candidate) -> set[object]:
    return {candidate.plan, *((candidate.plan, *item) for item in candidate.config.items())}


def run_finals(
    context: RunContext,
    problem: Problem,
    setup: ProblemSetup,
    audits: Audits,
    candidates: Sequence[Candidate],
    stored_winner: Collection[Point],
) -> tuple[list[Candidate], Timing | None]:
    """The candidates, ranked and with their ties marked, and the baseline's time.

    When a finalist fails its audit, or fails while it is timed, the next takes its place.
    """
    while True:
        candidates = audits.applied_to(candidates)
        finalists: dict[Identity, Candidate] = {}
        for division in _divisions(ranked(candidates)):
            finalists |= choose_finalists(division, MARGINS[context.device.kind], stored_winner)
        if not finalists:
            return ranked(candidates), None
        if unaudited := [each for each in finalists.values() if not each._is_audited]:
            for each in unaudited:
                audits.passes(each)
            continue
        times = _Times(context, problem, setup, finalists)
        for identity, outcome in times.failures.items():
            audits.fail(identity, outcome)
        if not times.failures:
            return _with_final_times(candidates, times.timings), times.baseline


class _Times:
    """The finalists' times, taken in turns with the baseline's.

    If that fails, each is timed alone: so only the one at fault fails, and none goes unchecked.
    """

    def __init__(
        self,
        context: RunContext,
        problem: Problem,
        setup: ProblemSetup,
        finalists: Mapping[Identity, Candidate],
    ) -> None:
        self._context, self._problem, self._setup = context, problem, setup
        self.timings: dict[Identity, Timing] = {}
        self.failures: dict[Identity, Outcome] = {}
        self.baseline: Timing | None = None
        together = self._time(finalists, with_baseline=True)
        if isinstance(together, FinalTimes):
            self._record(finalists, together)
            return
        warning = f"it was timed alone, as timing in turns failed: {together.detail}"
        for identity, candidate in finalists.items():
            alone = self._time({identity: candidate}, with_baseline=False)
            if isinstance(alone, FinalTimes):
                self._record([identity], alone, warning)
            else:
                detail = f"while it was timed again: {alone.detail}"
                self.failures[identity] = replace(alone, detail=detail)

    def _time(
        self, finalists: Mapping[Identity, Candidate], *, with_baseline: bool
    ) -> FinalTimes | Outcome:
        context, criteria = self._context, self._problem.op._criteria
        baselines = [each.function for each in criteria.baselines.values() if with_baseline]
        key = digest_of("final", self._setup.key, list(finalists), fingerprint(baselines))
        if (known := context.store.recall(key, FinalTimes)) is not None:
            return known
        built = [context.built_of(each) for each in finalists.values()]
        final = context.call(DeviceWorker.time_finalists, self._setup, built, with_baseline)
        if isinstance(final, FinalTimes):
            context.store.remember(key, final)
        return final

    def _record(self, identities: Iterable[Identity], final: FinalTimes, *warnings: str) -> None:
        self.baseline = final.baseline
        for identity, timing, check in zip(identities, final.timings, final.checks, strict=True):
            self.timings[identity] = replace(timing, warnings=(*timing.warnings, *warnings))
            if check.status != "ok":
                self.failures[identity] = check


def _with_final_times(
    candidates: Sequence[Candidate], timings: dict[Identity, Timing]
) -> list[Candidate]:
    updated = ranked(
        [
            replace(each, timing=timing, finalist=True)
            if each.timing and (timing := timings.get(each.identity))
            else each
            for each in candidates
        ]
    )
    best, *others = (replace(each, tied=_overlap(each, updated[0])) for each in updated)
    return [replace(best, tied=any(each.tied for each in others)), *others]


def _overlap(one: Candidate, other: Candidate) -> bool:
    """Whether both are finalists, and their intervals overlap."""
    intervals = [each.timing.interval_us for each in (one, other) if each.finalist and each.timing]
    return len(intervals) == 2 and max(low for low, _ in intervals) <= min(h for _, h in intervals)
