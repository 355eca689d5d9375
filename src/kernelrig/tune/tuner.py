"""Taking a problem through each round, on one model of device."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.errors import ArgumentError, CompileError, DeviceMemoryError
from kernelrig.ops.building import Build, BuiltPlan
from kernelrig.ops.fingerprint import MAKER
from kernelrig.ops.op import Op, Problem
from kernelrig.ops.pickling import pickled
from kernelrig.ops.planner import PlanDevice
from kernelrig.tune.budget import Budget
from kernelrig.tune.op_target import OpTarget
from kernelrig.tune.options import Progress
from kernelrig.tune.results import Candidate, ProblemResult, Revision, format_values
from kernelrig.tune.rounds import after_screening, finals, guard_advice
from kernelrig.tune.rounds.after_screening import Screened
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.screening import Screening
from kernelrig.tune.search import Point, Times
from kernelrig.tune.similarity import nearest_times
from kernelrig.tune.storage import history
from kernelrig.tune.workers import sanitizer
from kernelrig.tune.workers.hardware_lock import HardwareBusy
from kernelrig.tune.workers.messages import ProblemSetup

_METHOD = 5  # raise it whenever validation or timing could give another answer
_RECENT_WINNERS = 8


class Cut(NamedTuple):
    """A problem whose search the budget ended: its place in `done`, and what it had screened."""

    problem: Problem
    place: int
    so_far: Sequence[Candidate]


class _OpState:
    """What the problems of one op share."""

    def __init__(self, op: Op, context: RunContext) -> None:
        device, options = context.device, context.options
        kind = PlanDevice(device.backend, device.arch, device.kind)
        self.target = OpTarget(op, kind, options.plans, options.config)
        self.fingerprint = op._criteria.fingerprint()
        self.pickled_criteria = pickled(op._criteria, op.name, op._folder)
        self.recent_winners: list[Point] = []  # the latest first


class Tuner:
    """Runs problems on one model of device, and adds their results to `done`.

    `stored` is the latest result with a winner that the results file has for each problem.
    `total` is the most results that the run will have. `cuts` are the problems to `resume`.
    """

    def __init__(
        self, context: RunContext, stored: dict[str, ProblemResult], done: list[ProblemResult]
    ) -> None:
        self.context, self.stored, self.done, self.total = context, stored, done, 0
        self.cuts: list[Cut] = []
        self._state_of = functools.cache(lambda op: _OpState(op, context))

    def run(
        self,
        problem: Problem,
        budget: Budget,
        shares: int,
        *,
        entrants: Sequence[Point] = (),
        is_search: bool = True,
        later_rounds: Callable[[Screened], ProblemResult] | None = None,
        resumed: Cut | None = None,
    ) -> ProblemResult:
        """Tune `problem` in one of `shares` equal parts of the time that `budget` has left.

        `entrants` are tried even if that time is up; unless it `is_search`, only they are.
        A range gives `later_rounds` of its own, in the place of `after_screening.run`.
        """
        context, op = self.context, problem.op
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
        if budget.is_spent() and self.done:
            self.done.append(replace(result, note="not reached within the budget"))
            return self.done[-1]
        state = self._state_of(op)
        if not (spaces := state.target.spaces(problem.values)):
            pinned = f" with {format_values(config)}" if (config := context.options.config) else ""
            note = f"the constraints of {op.name} leave no configuration{pinned}"
            if self.total == 1 or not state.target.spaces({}):  # no other problem can do better
                raise ArgumentError(note)
            self.done.append(replace(result, note=note))
            return self.done[-1]
        setup = self._setup(state, result)
        revision = Revision(MAKER, state.fingerprint, digest_of(setup.reference_plan))
        result = replace(result, _revision=revision, _source_digests=state.target.source_digests)
        earlier = self.stored.get(history.problem_key(result))
        first, others = self._guidance(result, earlier) if is_search else ([], [])
        screening = Screening(
            context,
            state.target,
            spaces,
            problem,
            setup,
            budget.share(shares),
            first=[*first, *state.recent_winners],
            others=others,
            so_far=resumed.so_far if resumed else (),
            entrants=list(dict.fromkeys([*after_screening.stored_choices(earlier), *entrants])),
            is_search=is_search,
        )
        place = resumed.place if resumed else len(self.done)
        try:
            screening.run(functools.partial(self._report, problem, place))
            digests = state.target.dependency_digests()
            result = replace(result, candidates=tuple(screening.candidates), _dependencies=digests)
            start = time.monotonic()
            finish = later_rounds or functools.partial(after_screening.run, context)
            result = finish(Screened(problem, setup, result._cut_short(screening.untried), earlier))
            budget.after_screening_s = time.monotonic() - start
        except (DeviceMemoryError, HardwareBusy) as error:
            so_far = tuple(finals.ranked(result.candidates))
            self.done.append(replace(result, candidates=so_far, note=str(error)))
            return self.done[-1]
        except KeyboardInterrupt:
            so_far = tuple(finals.ranked(screening.candidates))
            self._keep(replace(result, candidates=so_far, note="interrupted"))
            raise
        if result.best is not None:
            winners = [result.best._point, *state.recent_winners]
            state.recent_winners = list(dict.fromkeys(winners))[:_RECENT_WINNERS]
        if result.untried and later_rounds is None:
            self.cuts.append(Cut(problem, place, screening.candidates))
        self._keep(result)
        if is_search and not budget.is_spent():
            guard_advice.advise(context, state.target, result)
        return self.done[-1]

    def resume(self, cut: Cut, budget: Budget, shares: int) -> None:
        """Go on with its search. The new result takes the old one's place, if it is finished."""
        self.cuts.remove(cut)
        count = len(self.done)
        try:
            self.run(cut.problem, budget, shares, resumed=cut)
        finally:
            if len(self.done) > count and (result := self.done.pop())._is_finished:
                self.done[cut.place] = result

    def _guidance(
        self, result: ProblemResult, earlier: ProblemResult | None
    ) -> tuple[list[Point], list[Times]]:
        """What a search that learns should try first, and the results of similar problems.

        Its order depends on its times, so to go on from an earlier run it repeats that first.
        """
        if not self.context.options.is_bayesian:
            return [], []
        known = (*self.done, *self.stored.values())
        others = [each for each in known if each.values != result.values]
        if earlier is None:
            return [], nearest_times(result, others)
        if not _is_unchanged(earlier, result):
            return [], nearest_times(result, [earlier, *others])
        return [each._point for each in earlier.candidates], nearest_times(result, others)

    def _keep(self, result: ProblemResult) -> None:
        self.done.append(result)  # first, as Ctrl-C may come while it is written
        self.done[-1] = self.context.store.record(result)

    def _report(
        self, problem: Problem, index: int, candidate: Candidate | None, done: int, total: int
    ) -> None:
        if (listener := self.context.options.progress) is not None:
            problems = max(self.total, index + 1)  # a range may come back to a size
            listener(Progress(problem, index, problems, done, total, candidate))

    def _setup(self, state: _OpState, result: ProblemResult) -> ProblemSetup:
        options = self.context.options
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
        build = Build(trace, self.context.builds.compile)
        self.context.wait_for_all(build.futures)
        self.context.builds.store_finished()
        try:
            return build.result()
        except CompileError as error:
            raise CompileError(f"the reference plan does not compile: {error}") from None


def _is_unchanged(earlier: ProblemResult, result: ProblemResult) -> bool:
    """Whether the outcomes of `earlier` are likely to be found in the results file."""
    then, now = ((r.device.model, r._revision, r._source_digests) for r in (earlier, result))
    return then == now
