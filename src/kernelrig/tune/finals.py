"""After the first round: the best are timed again in turns."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.measure.timing.result import Timing
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.op import Problem
from kernelrig.plan.model import Plan
from kernelrig.tune.heat import MARGINS, Bench
from kernelrig.tune.jobs import Final, Setting, Variant
from kernelrig.tune.results import Candidate

_FINALISTS = 6


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Finalists first, as only their times were taken together. Skipped ones last."""

    def rank(each: Candidate) -> tuple[object, ...]:
        time_us = math.inf if each.time_us is None else each.time_us
        return not each.finalist, time_us, each.status == "skipped", each.failed

    return sorted(candidates, key=rank)


def stored_variant(bench: Bench, candidate: Candidate) -> Variant:
    binaries = tuple(bench.store.get(digest, Binary) for digest in candidate.binaries)
    return Variant(bench.store.get(candidate.plan_digest or "", Plan), binaries)


def retime(
    bench: Bench, problem: Problem, setting: Setting, candidates: Sequence[Candidate]
) -> tuple[list[Candidate], Timing | None]:
    """The candidates, ranked and with their ties marked, and the baseline's time."""
    timed = [each for each in ranked(candidates) if each.time_us is not None]
    if not timed:
        return ranked(candidates), None
    within_us = (timed[0].time_us or 0) * MARGINS[bench.fleet.site.info.kind]
    near = {each.identity: each for each in timed if (each.time_us or 0) <= within_us}
    finalists = dict(list(near.items())[:_FINALISTS])
    rivals = fingerprint([asker.function for asker in problem.op._truth.baselines.values()])
    key = digest_of("final", setting.key, list(finalists), rivals)
    final = bench.store.recall(key, Final)
    if final is None:
        final = bench.call(
            "final", setting, [stored_variant(bench, each) for each in finalists.values()]
        )
        if isinstance(final, str):
            return [
                _warned(timed[0], f"the finalists could not be timed again: {final}"),
                *ranked(candidates)[1:],
            ], None
        bench.store.remember(key, final)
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


def _warned(candidate: Candidate, warning: str) -> Candidate:
    assert candidate.timing is not None
    timing = replace(candidate.timing, warnings=(*candidate.timing.warnings, warning))
    return replace(candidate, timing=timing)
