"""The second round: the fastest candidates are audited, and timed again in turns."""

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
from kernelrig.tune.workers.messages import FinalTimes, ProblemSetup

_FINALISTS = 6
_MANY_WARNED = 24  # after so many, only a candidate that differs from them all is audited


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Finalists, as only their times were taken together; others; those with warnings; the rest."""

    def rank(each: Candidate) -> tuple[object, ...]:
        is_timed = each.time_us is not None
        order = bool(each.warnings), each.time_us or 0, each.status == "skipped", each.failed
        return not each.finalist, not is_timed, *order

    return sorted(candidates, key=rank)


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
    stored = {c.identity: c for c in pool if Point.of(c.plan, c.config) in stored_winner}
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
        finalists = choose_finalists(candidates, MARGINS[context.device.kind], stored_winner)
        if not finalists:
            return ranked(candidates), None
        if unaudited := [each for each in finalists.values() if not each._is_audited]:
            for each in unaudited:
                audits.passes(each)
            continue
        final = _time(context, problem, setup, finalists)
        if isinstance(final, str):
            return _without_final_times(candidates, next(iter(finalists.values())), final), None
        for identity, outcome in zip(finalists, final.checks, strict=True):
            if outcome.status != "ok":
                audits.fail(identity, outcome)
        if all(outcome.status == "ok" for outcome in final.checks):
            timings = dict(zip(finalists, final.timings, strict=True))
            return _with_final_times(candidates, timings), final.baseline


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
    built = [context.built_plan_of(each) for each in finalists.values()]
    final = context.call(DeviceWorker.time_finalists, setup, built)
    if isinstance(final, FinalTimes):
        context.store.remember(key, final)
    return final


def _with_final_times(
    candidates: Sequence[Candidate], timings: dict[Identity, Timing]
) -> list[Candidate]:
    winner = min(timings.values(), key=lambda timing: timing.time_us)
    updated = [
        replace(
            each, timing=timing, finalist=True, tied=timing.interval_us[0] <= winner.interval_us[1]
        )
        if each.timing and (timing := timings.get(each.identity))
        else each
        for each in candidates
    ]
    best, *others = ranked(updated)
    return [replace(best, tied=any(each.tied for each in others)), *others]


def _without_final_times(
    candidates: Sequence[Candidate], best: Candidate, reason: str
) -> list[Candidate]:
    assert best.timing is not None
    warnings = *best.timing.warnings, f"the finalists could not be timed again: {reason}"
    others = [each for each in ranked(candidates) if each is not best]
    return [replace(best, timing=replace(best.timing, warnings=warnings)), *others]
