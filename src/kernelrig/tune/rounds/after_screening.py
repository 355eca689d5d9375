"""What follows screening for a single problem: its finals, and then its probes."""

from dataclasses import dataclass

from msgspec.structs import replace

from kernelrig.ops.op import Problem
from kernelrig.tune.results import ProblemResult
from kernelrig.tune.rounds import coverage, finals
from kernelrig.tune.rounds.audits import Audits
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.search import Point
from kernelrig.tune.workers.messages import ProblemSetup


@dataclass(frozen=True)
class Screened:
    """`result` has what screening found, unranked. `earlier` is from the results file."""

    problem: Problem
    setup: ProblemSetup
    result: ProblemResult
    earlier: ProblemResult | None


def run(context: RunContext, screened: Screened) -> ProblemResult:
    problem, setup, result = screened.problem, screened.setup, screened.result
    audits, winner = Audits(context, problem, setup), stored_choices(screened.earlier)[:1]
    candidates, baseline = finals.run_finals(
        context, problem, setup, audits, result.candidates, winner
    )
    if context.options.probed:
        candidates = coverage.probe(context, problem, setup, audits, candidates)
    return replace(result, candidates=tuple(candidates), baseline=baseline)


def stored_choices(earlier: ProblemResult | None) -> list[Point]:
    """The best plan of an earlier run of a problem, its fallbacks, and a faster function."""
    candidates = earlier._shippable().candidates if earlier else ()
    chosen = [*candidates[:1], *(each for each in candidates[1:] if each.coverage)]
    if earlier and earlier.best and not earlier.best.can_ship:
        chosen.append(earlier.best)
    return [each._point for each in chosen]
