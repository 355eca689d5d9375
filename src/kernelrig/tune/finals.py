"""After the first round: the best are timed again in turns, and the winner is probed."""

import dataclasses
import math
from collections.abc import Sequence

from msgspec.structs import replace

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.measure.timing import Timing
from kernelrig.ops.fingerprint import fingerprint
from kernelrig.ops.op import Problem
from kernelrig.plan.coverage import Coverage, Difference
from kernelrig.plan.model import Plan
from kernelrig.tune.heat import MARGINS, Bench
from kernelrig.tune.jobs import Final, Outcome, Setting, Variant
from kernelrig.tune.probes import probes_for
from kernelrig.tune.results import Candidate, assignments

_FINALISTS = 6
_MAX_PROBED = 6


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Finalists first, as only their times were taken together. Skipped ones last."""

    def rank(each: Candidate) -> tuple[object, ...]:
        time_us = math.inf if each.time_us is None else each.time_us
        return not each.finalist, time_us, each.status == "skipped", each.failed

    return sorted(candidates, key=rank)


def _identity(candidate: Candidate) -> tuple[str | None, tuple[str, ...]]:
    """Configurations that differ only in name have the same."""
    return candidate.plan_digest, candidate.binaries


def _variant(bench: Bench, candidate: Candidate) -> Variant:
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
    near = {_identity(each): each for each in timed if (each.time_us or 0) <= within_us}
    finalists = dict(list(near.items())[:_FINALISTS])
    rivals = fingerprint([asker.function for asker in problem.op._truth.baselines.values()])
    key = digest_of("final", setting.key, list(finalists), rivals)
    final = bench.store.recall(key, Final)
    if final is None:
        final = bench.call("final", setting, [_variant(bench, each) for each in finalists.values()])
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
        if each.timing and (timing := timings.get(_identity(each)))
        else each
        for each in candidates
    ]
    best, *others = ranked(updated)
    return [replace(best, tied=any(each.tied for each in others)), *others], final.baseline


def _warned(candidate: Candidate, warning: str) -> Candidate:
    assert candidate.timing is not None
    timing = replace(candidate.timing, warnings=(*candidate.timing.warnings, warning))
    return replace(candidate, timing=timing)


def probe(
    bench: Bench, problem: Problem, setting: Setting, candidates: Sequence[Candidate]
) -> list[Candidate]:
    """Probe the winner; if it is right only at its own size, the next best, until one is not."""
    result, tried = list(candidates), 0
    known: dict[object, Coverage] = {}
    # One from each plan first: a missing guard is usually missing from the whole plan.
    firsts = {each.plan: index for index, each in reversed(list(enumerate(result))) if each.timing}
    others = [index for index, each in enumerate(result) if each.timing]
    order = dict.fromkeys([*others[:2], *sorted(firsts.values()), *others])
    for index in order:
        if _identity(result[index]) in known:
            continue
        coverage = known[_identity(result[index])] = _coverage(
            bench, problem, setting, result[index]
        )
        result[index], tried = replace(result[index], coverage=coverage), tried + 1
        if "sizes" not in coverage.failed or tried == _MAX_PROBED + len(firsts):
            break
    return result


def _coverage(bench: Bench, problem: Problem, setting: Setting, candidate: Candidate) -> Coverage:
    key = digest_of("coverage", setting.key, _identity(candidate))
    if (coverage := bench.store.recall(key, Coverage)) is not None:
        return coverage
    interface, variant = problem.op._interface, _variant(bench, candidate)
    failed: dict[Difference, str] = {}
    unjudged: dict[Difference, bool] = {}
    pinned = set(interface.sizes)
    for each in probes_for(interface, variant.plan, problem.values, bench.fleet.site.info):
        if each.kind in failed:
            continue
        values = each.values
        if "sizes" in failed:  # it will only ever serve its own sizes, so those are what to try
            values = {**values, **{name: problem.values[name] for name in interface.sizes}}
            values |= {name: problem.values[name] for name in interface.stride_symbols}
            if each.kind in ("empty", "strides"):
                failed[each.kind] = failed["sizes"]
                continue
        probing = dataclasses.replace(
            setting,
            key=digest_of(setting.key, values, each.kind),
            values=values,
            timed=False,
            unaligned=each.kind == "unaligned",
        )
        outcome: Outcome | None = bench.call("probe", probing, variant)
        unjudged[each.kind] = unjudged.get(each.kind, True) and outcome is None
        if outcome is not None and outcome.status == "ok" and each.kind == "sizes":
            pinned = {name for name in pinned if each.values[name] == problem.values[name]}
        elif outcome is not None and outcome.status not in ("ok", "skipped"):
            shape = problem.op.problem(values).shape
            failed[each.kind] = f"at {assignments(shape)}, {outcome.detail}"
    for kind in (kind for kind, never in unjudged.items() if never):
        failed.setdefault(kind, "the op's inputs or reference cannot handle it")
    coverage = Coverage(failed, tuple(sorted(pinned)))
    bench.store.remember(key, coverage)
    return coverage
