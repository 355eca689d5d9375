"""The second round: the fastest candidates are audited, and timed again in turns."""

import heapq
import math
from collections.abc import Collection, Sequence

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

    When a finalist fails its audit, or is wrong while it is timed, the next takes its place.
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
        final = _time(context, problem, setup, finalists)
        if isinstance(final, str):
            if _blame_functions(context, problem, setup, audits, finalists):
                continue
            return _without_final_times(candidates, next(iter(finalists.values())), final), None
        for identity, outcome in zip(finalists, final.checks, strict=True):
            if outcome.status != "ok":
                audits.fail(identity, outcome)
        if all(outcome.status == "ok" for outcome in final.checks):
            timings = dict(zip(finalists, final.timings, strict=True))
            return _with_final_times(candidates, timings), final.baseline


def _blame_functions(
    context: RunContext,
    problem: Problem,
    setup: ProblemSetup,
    audits: Audits,
    finalists: dict[Identity, Candidate],
) -> bool:
    """Fail each function that cannot be timed by itself either. Returns whether any did fail."""
    functions = {identity: each for identity, each in finalists.items() if not each.can_ship}
    has_failed = False
    for identity, each in functions.items():
        if isinstance(alone := _time(context, problem, setup, {identity: each}), str):
            audits.fail(identity, Outcome("crashed", f"while it was timed again: {alone}"))
            has_failed = True
    return has_failed


def _time(
    context: RunContext,
    problem: Problem,
    setup: ProblemSetup,
    finalists: dict[Identity, Candidate],
) -> FinalTimes | str:
    baselines = fingerprint([each.function for each in problem.op._criteria.baselines.values()])
    key = digest_of("final", setup.key, list(finalists), baselines)
    if (known := context.store.recall(key, FinalTimes)) is not None:
        return known
    built = [context.built_of(each) for each in finalists.values()]
    final = context.call(DeviceWorker.time_finalists, setup, built)
    if isinstance(final, FinalTimes):
        context.store.remember(key, final)
    return final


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


def _without_final_times(
    candidates: Sequence[Candidate], best: Candidate, reason: str
) -> list[Candidate]:
    assert best.timing is not None
    warnings = *best.timing.warnings, f"the finalists could not be timed again: {reason}"
    others = [each for each in ranked(candidates) if each is not best]
    return [replace(best, timing=replace(best.timing, warnings=warnings)), *others]
