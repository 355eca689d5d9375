"""The second round: the fastest candidates are timed again, in turns, so that they share drift."""

import math
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.measure.timing.result import Timing
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.op import Problem
from kernelrig.tune.results import Candidate, Identity
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.schedule import MARGINS
from kernelrig.tune.search import Point
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import FinalTimes, ProblemSetup

_FINALISTS = 6


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Finalists first, as only their times were taken together. Skipped ones last."""

    def rank(each: Candidate) -> tuple[object, ...]:
        time_us = math.inf if each.time_us is None else each.time_us
        return not each.finalist, time_us, each.status == "skipped", each.failed

    return sorted(candidates, key=rank)


def choose_finalists(
    candidates: Sequence[Candidate], margin: float, stored_winner: Collection[Point]
) -> dict[Identity, Candidate]:
    """The fastest few within `margin` of the best; and a stored winner, whatever its first time."""
    timed = [each for each in ranked(candidates) if each.time_us is not None]
    near = {c.identity: c for c in timed if (c.time_us or 0) <= (timed[0].time_us or 0) * margin}
    stored = {c.identity: c for c in timed if Point.of(c.plan, c.config) in stored_winner}
    return dict(list(near.items())[:_FINALISTS]) | stored


def run_finals(
    context: RunContext,
    problem: Problem,
    setup: ProblemSetup,
    candidates: Sequence[Candidate],
    stored_winner: Collection[Point],
) -> tuple[list[Candidate], Timing | None]:
    """The candidates, ranked and with their ties marked, and the baseline's time."""
    finalists = choose_finalists(candidates, MARGINS[context.device.kind], stored_winner)
    if not finalists:
        return ranked(candidates), None
    final = _time(context, problem, setup, finalists)
    if isinstance(final, str):
        best, *others = ranked(candidates)
        return [_warned(best, f"the finalists could not be timed again: {final}"), *others], None
    timings = dict(zip(finalists, final.timings, strict=True))
    winner = min(final.timings, key=lambda timing: timing.time_us)
    updated = [
        replace(
            each, timing=timing, finalist=True, tied=timing.interval_us[0] <= winner.interval_us[1]
        )
        if each.timing and (timing := timings.get(each.identity))
        else each
        for each in candidates
    ]
    best, *others = ranked(updated)
    return [replace(best, tied=any(each.tied for each in others)), *others], final.baseline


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


def _warned(candidate: Candidate, warning: str) -> Candidate:
    assert candidate.timing is not None
    timing = replace(candidate.timing, warnings=(*candidate.timing.warnings, warning))
    return replace(candidate, timing=timing)
