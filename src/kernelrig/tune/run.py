"""A whole run: every problem and range, on every model of device."""

import itertools
import math
from collections.abc import Sequence

from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError
from kernelrig.ops.op import Problem
from kernelrig.tune.budget import Budget
from kernelrig.tune.op_target import chosen_algorithms
from kernelrig.tune.options import Options
from kernelrig.tune.ranges.problems import ProblemRange
from kernelrig.tune.ranges.summary import results_of
from kernelrig.tune.ranges.survey import most_sizes, searched_sizes
from kernelrig.tune.ranges.tuning import RangeTuner
from kernelrig.tune.results import ProblemResult, Results
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.storage import history
from kernelrig.tune.storage.store import Store
from kernelrig.tune.tuner import Tuner
from kernelrig.tune.workers.dask import dask_groups
from kernelrig.tune.workers.local import local_groups


def run(
    problems: Sequence[Problem | ProblemRange],
    options: Options,
    devices: Sequence[str | None],
    scheduler: str | None = None,
    path: PathLike | None = None,
) -> Results:
    """After Ctrl-C it returns what it has."""
    budget = Budget(options.budget_s)
    size = sum(
        math.prod(len(v) for name, v in algorithm.tunables.items() if name not in options.config)
        for op in {problem.op for problem in problems}
        for algorithm in chosen_algorithms(op, options.plans, options.config)
    )
    if scheduler and len(devices) > 1:
        raise ArgumentError("with a scheduler, each worker drives one device: name at most one")
    done: list[ProblemResult] = []
    opening = dask_groups(scheduler, devices[0]) if scheduler else local_groups(devices, size)
    with Store(path, writable=True) as store:
        try:
            stored = {history.problem_key(r): r for r in store.records() if r.best is not None}
            with opening as groups:
                tuners = [Tuner(RunContext(each, store, options), stored, done) for each in groups]
                _run_all(tuners, problems, budget)
                _resume_cuts(tuners, budget)
        except KeyboardInterrupt:
            return results_of(done, interrupted=True)
    return results_of(done)


def _run_all(
    tuners: Sequence[Tuner], problems: Sequence[Problem | ProblemRange], budget: Budget
) -> None:
    shares_left = len(tuners) * sum(map(_shares, problems))
    sizes_left = len(tuners) * sum(map(_most_sizes, problems))
    for tuner, problem in itertools.product(tuners, problems):
        tuner.total = len(tuner.done) + sizes_left
        if isinstance(problem, ProblemRange):
            RangeTuner(tuner, problem).run(budget.part(_shares(problem) / shares_left))
        else:
            tuner.run(problem, budget, shares_left)
        shares_left -= _shares(problem)
        sizes_left -= _most_sizes(problem)


def _resume_cuts(tuners: Sequence[Tuner], budget: Budget) -> None:
    """Share what is left among the searches that were cut short, those that tried least first."""
    while True:
        cuts = [(tuner, cut) for tuner in tuners for cut in tuner.cuts]
        cuts.sort(key=lambda each: len(each[1].so_far))
        if not (count := budget.worthwhile_shares(len(cuts))):
            return
        for done, (tuner, cut) in enumerate(cuts[:count]):
            tuner.resume(cut, budget, count - done)


def _shares(problem: Problem | ProblemRange) -> int:
    """How many shares of the budget it gets: one for each size that is searched."""
    if isinstance(problem, Problem):
        return 1
    return len(searched_sizes(problem.sizes.first, problem.sizes.last))


def _most_sizes(problem: Problem | ProblemRange) -> int:
    if isinstance(problem, Problem):
        return 1
    return most_sizes(problem.sizes.first, problem.sizes.last)
