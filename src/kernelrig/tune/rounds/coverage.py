"""Finding out which untuned calls a problem's best candidates may serve."""

import dataclasses
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.ops.op import Problem
from kernelrig.plan.coverage import Coverage, Difference
from kernelrig.plan.model import Plan
from kernelrig.tune.results import Candidate, format_values
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.probe_shapes import Probe, probes_for
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import ProblemSetup

_RUNNERS_UP = 6  # that are tried when a winner fails, besides the best of each other plan


def probe(
    context: RunContext, problem: Problem, setup: ProblemSetup, ranked: Sequence[Candidate]
) -> list[Candidate]:
    """Probe the winner, and stand-ins for the calls that it cannot take.

    Those are the next best, while they are right only at their own size; and the fastest of those
    with the fewest guards.
    """
    valid = _first_of_each([each for each in ranked if each.timing], attrgetter("identity"))
    coverages: dict[object, Coverage] = {}

    def passes(candidate: Candidate) -> bool:
        if candidate.identity not in coverages:
            coverages[candidate.identity] = _coverage(context, problem, setup, candidate)
        return "sizes" not in coverages[candidate.identity].failed

    def guards(candidate: Candidate) -> int:
        return len(context.store.get(candidate.plan_digest or "", Plan).guards)

    # A guard that is missing from one configuration is usually missing from its whole plan.
    order = [*valid[:2], *_first_of_each(valid, attrgetter("plan")), *valid[2:_RUNNERS_UP]]
    general = next(filter(passes, order), None)
    if general is None or guards(general):
        loosest = min(valid, key=guards, default=None)
        if loosest and (general is None or guards(loosest) < guards(general)):
            passes(loosest)
    return [replace(each, coverage=coverages.pop(each.identity, None)) for each in ranked]


def _first_of_each(
    candidates: Sequence[Candidate], key: Callable[[Candidate], object]
) -> list[Candidate]:
    firsts: dict[object, Candidate] = {}
    for candidate in candidates:
        firsts.setdefault(key(candidate), candidate)
    return list(firsts.values())


def _coverage(
    context: RunContext, problem: Problem, setup: ProblemSetup, candidate: Candidate
) -> Coverage:
    key = digest_of("coverage", setup.key, candidate.identity)
    if (coverage := context.store.recall(key, Coverage)) is not None:
        return coverage
    interface, tuned = problem.op._interface, problem.values
    built = context.built_plan_of(candidate)
    failed: dict[Difference, str] = {}
    capped: dict[str, str] = {}
    judged: dict[Difference, bool] = {}
    pinned = {*interface.sizes, *(spec.name for spec in interface.scalars)}
    for each in probes_for(interface, built.plan, tuned, context.device):
        if "sizes" in failed and each.kind in ("empty", "strides"):
            failed[each.kind] = failed["sizes"]
        elif "sizes" in failed:  # it will only ever serve its own shape, so that is what to try
            scalars = {spec.name: each.values[spec.name] for spec in interface.scalars}
            each = dataclasses.replace(each, values=tuned | scalars)
        if each.kind in failed:
            continue
        outcome = context.call(DeviceWorker.probe, _setup_for(each, setup), built)
        # What is skipped here, for a limit, is refused by dispatch for the same reason.
        judged[each.kind] = judged.get(each.kind, False) or bool(outcome and outcome.repeatable)
        if outcome and outcome.status == "ok" and each.kind in ("sizes", "scalars"):
            pinned = {name for name in pinned if each.values[name] == tuned[name]}
        elif outcome and outcome.status not in ("ok", "skipped"):
            shape = format_values(problem.op.problem(each.values).shape)
            if each.amplified:  # it may just be unstable there, as with a long time step
                capped[each.amplified] = f"at {shape}, {outcome.detail}"
            else:
                failed[each.kind] = f"at {shape}, {outcome.detail}"
    for kind in (kind for kind, ever in judged.items() if not ever):
        failed.setdefault(kind, "the op's inputs or reference cannot handle it")
    coverage = Coverage(failed, tuple(sorted(pinned)), capped)
    context.store.remember(key, coverage)
    return coverage


def _setup_for(each: Probe, setup: ProblemSetup) -> ProblemSetup:
    key, unaligned = digest_of(setup.key, each.values, each.kind), each.kind == "unaligned"
    return dataclasses.replace(setup, key=key, values=each.values, timed=False, unaligned=unaligned)
