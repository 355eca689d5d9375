"""A whole run: every problem, on every model of device, through each round."""

import functools
import math
import sys
import time
from collections.abc import Sequence

from msgspec.structs import replace

from kernelrig._version import VERSION
from kernelrig.abi.signature import digest_of
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, CompileError, DeviceMemoryError
from kernelrig.ops.building import Build, BuiltPlan
from kernelrig.ops.op import Op, Problem
from kernelrig.ops.planner import PlanDevice
from kernelrig.tune.budget import Budget
from kernelrig.tune.op_target import OpTarget, chosen_algorithms
from kernelrig.tune.options import Options, Progress
from kernelrig.tune.results import Candidate, ProblemResult, Results, Revision
from kernelrig.tune.rounds import coverage, finals, guard_advice
from kernelrig.tune.rounds.audits import Audits
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.screening import Screening
from kernelrig.tune.search import Point
from kernelrig.tune.storage import history
from kernelrig.tune.storage.store import Store
from kernelrig.tune.workers import sanitizer
from kernelrig.tune.workers.dask import dask_groups
from kernelrig.tune.workers.hardware_lock import HardwareBusy
from kernelrig.tune.workers.local import local_groups
from kernelrig.tune.workers.messages import ProblemSetup
from kernelrig.tune.workers.pickling import pickled_criteria

_METHOD = 2  # raise it whenever validation or timing could give another answer
_RECENT_WINNERS = 8
_MAKER = f"kernelrig {VERSION} on {sys.implementation.cache_tag}"


def run(
    problems: Sequence[Problem],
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
                for group in groups:
                    context = RunContext(group, store, options)
                    tuner = _Tuner(context, budget, stored, done, len(groups) * len(problems))
                    for problem in problems:
                        tuner.run(problem)
        except KeyboardInterrupt:
            return Results(tuple(done), interrupted=True)
    return Results(tuple(done))


class _OpState:
    """What the problems of one op share."""

    def __init__(self, op: Op, context: RunContext) -> None:
        device, options = context.device, context.options
        kind = PlanDevice(device.backend, device.arch, device.kind)
        self.target = OpTarget(op, kind, options.plans, options.config)
        self.fingerprint = op._criteria.fingerprint()
        self.pickled_criteria = pickled_criteria(op)
        self.recent_winners: list[Point] = []  # the latest first


class _Tuner:
    """Runs problems on one model of device, and adds their results to `done`.

    `stored` is the latest result with a winner that the results file has for each problem.
    """

    def __init__(
        self,
        context: RunContext,
        budget: Budget,
        stored: dict[str, ProblemResult],
        done: list[ProblemResult],
        total: int,
    ) -> None:
        self._context, self._budget, self._stored = context, budget, stored
        self._done, self._total = done, total
        self._state_of = functools.cache(lambda op: _OpState(op, context))

    def run(self, problem: Problem) -> None:
        context, op = self._context, problem.op
        result = ProblemResult(
            op._interface,
            problem.shape,
            problem.values,
            context.device,
            context.workers.info.environment,
            label=problem.label,
            calls=problem.calls,
            flops=op._criteria.count_flops(problem.values),
            nbytes=op._criteria.count_nbytes(problem.values),
        )
        if self._budget.is_spent() and self._done:
            self._done.append(replace(result, note="not reached within the budget"))
            return
        state = self._state_of(op)
        setup = self._setup(state, result)
        revision = Revision(_MAKER, state.fingerprint, digest_of(setup.reference_plan))
        result = replace(result, _revision=revision, _source_digests=state.target.source_digests)
        stored = self._stored_choices(result)
        share = self._budget.share(self._total - len(self._done))
        screening = Screening(
            context, state.target, problem, setup, share, recent=state.recent_winners, stored=stored
        )
        try:
            screening.run(functools.partial(self._report, problem))
            result = replace(result, candidates=tuple(screening.candidates))
            result = self._later_rounds(problem, setup, result, stored[:1])
            if not self._budget.is_spent():
                guard_advice.advise(context, state.target, result)
        except (DeviceMemoryError, HardwareBusy) as error:
            self._done.append(replace(result, note=str(error)))
            return
        except KeyboardInterrupt:
            so_far = tuple(finals.ranked(screening.candidates))
            self._keep(replace(result, candidates=so_far, note="interrupted"))
            raise
        if result.best is not None:
            winners = [Point.of(result.best.plan, result.best.config), *state.recent_winners]
            state.recent_winners = list(dict.fromkeys(winners))[:_RECENT_WINNERS]
        self._keep(result)

    def _stored_choices(self, result: ProblemResult) -> list[Point]:
        """The best plan of an earlier run of this problem, its fallbacks, and a faster function."""
        earlier = self._stored.get(history.problem_key(result))
        candidates = earlier._shippable().candidates if earlier else ()
        chosen = [*candidates[:1], *(each for each in candidates[1:] if each.coverage)]
        if earlier and earlier.best and not earlier.best.can_ship:
            chosen.append(earlier.best)
        return [Point.of(each.plan, each.config) for each in chosen]

    def _later_rounds(
        self, problem: Problem, setup: ProblemSetup, result: ProblemResult, winner: Sequence[Point]
    ) -> ProblemResult:
        context, start = self._context, time.monotonic()
        audits = Audits(context, problem, setup)
        candidates, baseline = finals.run_finals(
            context, problem, setup, audits, result.candidates, winner
        )
        if context.options.probed:
            candidates = coverage.probe(context, problem, setup, audits, candidates)
        self._budget.after_screening_s = time.monotonic() - start
        return replace(result, candidates=tuple(candidates), baseline=baseline)

    def _keep(self, result: ProblemResult) -> None:
        self._done.append(result)  # first, as Ctrl-C may come while it is written
        self._done[-1] = self._context.store.record(result)

    def _report(self, problem: Problem, candidate: Candidate | None, done: int, total: int) -> None:
        if (listener := self._context.options.progress) is not None:
            listener(Progress(problem, len(self._done), self._total, done, total, candidate))

    def _setup(self, state: _OpState, result: ProblemResult) -> ProblemSetup:
        options = self._context.options
        reference_plan = self._build_reference_plan(state.target, result)
        criteria = result.interface, state.fingerprint, reference_plan, options.data
        criteria_key = digest_of(_METHOD, criteria, options.guard_pages, result.device.model)
        timing = options.timed, options.hot, options.overlap, result.flops, result.nbytes
        return ProblemSetup(
            digest_of(criteria_key, result.values, timing, options.sanitize),
            criteria_key,
            state.pickled_criteria,
            result.values,
            options.data,
            reference_plan,
            options.timeout_s,
            timed=options.timed,
            hot=options.hot,
            overlap=options.overlap,
            guard_pages=options.guard_pages,
            dump_folder=options.dump_folder,
            sanitizer=sanitizer.require(result.device) if options.sanitize else None,
            has_torch_functions="torch" in state.target.functions.values(),
        )

    def _build_reference_plan(self, target: OpTarget, result: ProblemResult) -> BuiltPlan | None:
        if (trace := target.reference_trace(result.values)) is None:
            return None
        build = Build(trace, self._context.builds.compile)
        self._context.wait_for_all(build.futures)
        self._context.builds.store_finished()
        try:
            return build.result()
        except CompileError as error:
            raise CompileError(f"the reference plan does not compile: {error}") from None
