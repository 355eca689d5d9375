"""The first round for one problem: each candidate is traced, compiled, validated and timed."""

import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from kernelrig.abi.signature import digest_of
from kernelrig.errors import OpError
from kernelrig.measure.validation.datasets import Kind
from kernelrig.ops.building import Build
from kernelrig.ops.op import Problem
from kernelrig.plan.executable import environment, failed_guard
from kernelrig.tune import reproduce
from kernelrig.tune.budget import Share
from kernelrig.tune.op_target import OpTarget
from kernelrig.tune.plan_errors import PlanErrors, Stage
from kernelrig.tune.results import Candidate
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.rounds.schedule import Capacity, Schedule
from kernelrig.tune.search import Point, Times
from kernelrig.tune.space import Space
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import CompileFailure, Outcome, ProblemSetup
from kernelrig.tune.workers.packed_function import Built

_MAX_DETAIL = 4000


@dataclass(frozen=True)
class _Job:
    """A built plan or a function to evaluate, and the configurations that all come to it."""

    built: Built
    plan_digest: str
    binaries: tuple[str, ...]
    source_digest: str | None
    points: list[Point]


class Screening:
    """Candidates pass from `_compiling` to `_queued` to `_running`, as the `Schedule` allows.

    The search tries `first`, such as the winners of other problems, and may learn from `others`.
    `entrants`, such as an earlier run's winner, take part whatever the search, the limit and the
    budget. Unless it `is_search`, only they do. It goes on from the candidates `so_far`.
    """

    def __init__(
        self,
        context: RunContext,
        target: OpTarget,
        spaces: Mapping[str, Space],
        problem: Problem,
        setup: ProblemSetup,
        share: Share,
        *,
        first: Sequence[Point],
        others: Sequence[Times],
        so_far: Sequence[Candidate],
        entrants: Sequence[Point],
        is_search: bool = True,
    ) -> None:
        self._context, self._target, self._problem, self._setup = context, target, problem, setup
        options, workers = context.options, context.workers
        self._size = min(sum(space.size for space in spaces.values()), 2**62)
        self._total = min(self._size, options.limit or self._size)
        self._search = options.search_of(spaces, first, others)
        self._schedule = Schedule(
            Capacity(context.device.kind, workers.device_count, workers.compiler_count),
            share,
            limit=options.limit,
            learns=self._search.learns,
            first_plan=first[0].plan if first else None,
            functions=target.functions,
        )
        self._share, self._errors = share, PlanErrors(spaces)
        self._env = environment(problem.op._interface, problem.values, context.device)
        self._entrants = [point for point in entrants if point.is_in(spaces)]
        if not is_search:
            self._total = len(self._entrants)
            self._schedule.close()
        self.candidates: list[Candidate] = []
        self._compiling: list[tuple[Point, Build]] = []
        self._queued: dict[str, _Job] = {}  # by the key of the outcome, like the next two
        self._running: dict[str, tuple[_Job, Future[Outcome]]] = {}
        self._evaluated: set[str] = set()  # in this run, so not to be marked as cached
        self._preparing: Future[Any] | None = None
        self._prepared_key = digest_of("prepared", setup.key)
        self._datasets = list(typing.get_args(Kind))  # that the audit will need
        self._is_exhausted = self._has_dropped = False
        self._resumed = {each._point for each in so_far}
        for candidate in so_far:
            if not _is_guarded(candidate.status, candidate.plan_digest):
                self._schedule.admit()
            self._add(candidate)
            # The rest of a plan's configurations cannot show that all of them fail.
            for stage in typing.get_args(Stage):
                self._errors.passed(candidate._point, stage)

    @property
    def untried(self) -> int:
        """The most candidates that the budget kept from being tried."""
        if not (self._schedule.is_overdue or self._has_dropped):
            return 0
        tried = sum(each.status != "skipped" for each in self.candidates)
        return max(min(self._size - len(self.candidates), self._total - tried), 0)

    def run(self, report: Callable[[Candidate | None, int, int], None]) -> None:
        """`report(candidate, done, total)` is called at the start, and as each candidate ends."""
        report(None, reported := len(self.candidates), self._total)
        for point in self._entrants:
            if point not in self._resumed:
                self._start(point)
        while True:
            self._dispatch()  # first too, so that the device has work while the search thinks
            self._draw()
            self._dispatch()
            self._use_idle_device()
            self._context.store.commit()  # a candidate is on disk before anyone hears of it
            for candidate in self.candidates[reported:]:
                reported += 1
                report(candidate, reported, max(self._total, reported))
            if self._compiling or self._running:
                self._context.wait(self._pending(), self._share.ends)
            elif not self._schedule.is_open():
                break
            self._collect()
            if self._schedule.check_deadline(point.plan for point in self._waiting()):
                self._drop_waiting()
        if self._is_exhausted:
            self._errors.conclude()

    def _waiting(self) -> Iterator[Point]:
        yield from (point for point, _ in self._compiling)
        yield from (point for job in self._queued.values() for point in job.points)

    def _pending(self) -> list[Future[Any]]:
        """Waiting on these returns at once if a build or an evaluation has ended."""
        pending: list[Future[Any]] = [future for _, future in self._running.values()]
        for _, build in self._compiling:
            pending += [future for future in build.futures if not future.done()] or build.futures
        return pending

    def _drop_waiting(self) -> None:
        self._has_dropped |= any(point not in self._entrants for point in self._waiting())
        self._compiling = [each for each in self._compiling if each[0] in self._entrants]
        self._queued = {
            key: job
            for key, job in self._queued.items()
            if any(point in self._entrants for point in job.points)
        }
        needed = {future for _, build in self._compiling for future in build.futures}
        self._context.builds.cancel_all_but(needed)
        self._is_exhausted = False

    def _draw(self) -> None:
        schedule = self._schedule
        for _ in range(schedule.batch_size(len(self._compiling) + len(self._queued))):
            if not schedule.is_open():
                return
            if (point := self._search.ask()) is None:
                self._is_exhausted = True
                schedule.close()
            elif point in self._resumed:
                continue
            elif point in self._entrants or self._start(point):
                schedule.admit()
            else:
                schedule.reject()

    def _start(self, point: Point) -> bool:
        """Trace a configuration and begin to build it. False if it is rejected."""
        if point.plan in self._target.functions:
            function = self._target.function(point)
            self._context.functions[function.digest] = function
            self._enqueue(point, _Job(function, function.digest, (), None, []))
            return True
        try:
            trace = self._target.trace(point, self._problem.values)
        except OpError as error:
            self._errors.failed(point, "tracing", error)
            self._finish(point, Outcome("compile_error", str(error)))
            return False
        self._errors.passed(point, "tracing")
        if reason := trace.exceeded_limit or failed_guard(trace.plan, self._env):
            self._skip(point, reason)
            return False
        if self._preparing is None and not self._context.store.recall(self._prepared_key, bool):
            self._prepare()  # now, as the first build may wait for its compiler to load
        build = Build(trace, self._context.builds.compile)
        self._compiling.append((point, build))
        if self._preparing is None and not build.done():
            self._prepare()
        return True

    def _prepare(self) -> None:
        """The reference is computed while the first candidates compile. A rerun may not need it."""
        self._preparing = self._context.workers.submit(DeviceWorker.prepare, self._setup)
        self._context.store.remember(self._prepared_key, True)

    def _skip(self, point: Point, reason: str) -> None:
        store, outcome = self._context.store, Outcome("skipped", reason)
        key = digest_of("guard", self._setup.key, point.plan, point.items)
        if not (cached := store.recall(key, Outcome) == outcome):
            store.remember(key, outcome)
        self._finish(point, outcome, cached=cached)

    def _collect(self) -> None:
        if self._preparing is not None and self._preparing.done():
            self._preparing.result()
        for key in [key for key, (_, future) in self._running.items() if future.done()]:
            job, future = self._running.pop(key)
            if (outcome := future.result()).repeatable:
                self._context.store.remember(key, outcome)
                self._evaluated.add(key)
            for point in job.points:
                self._finish(point, outcome, job)
        compiling, self._compiling = self._compiling, []
        for point, build in compiling:
            if build.done():
                self._take_build(point, build)
            else:
                self._compiling.append((point, build))
        self._context.builds.store_finished()

    def _take_build(self, point: Point, build: Build) -> None:
        try:
            built = build.result()
        except CompileFailure as failure:
            self._finish(point, failure.outcome, cached=failure.cached)
        except OpError as error:
            self._errors.failed(point, "checking", error)
            self._schedule.reject(was_admitted=point not in self._entrants)
            self._finish(point, Outcome("compile_error", str(error)))
        else:
            self._errors.passed(point, "checking")
            binaries = tuple(binary.digest() for binary in built.binaries)
            digest = self._context.store.add(built.plan)
            self._enqueue(point, _Job(built, digest, binaries, build.trace.source_digest, []))

    def _enqueue(self, point: Point, job: _Job) -> None:
        store = self._context.store
        key = digest_of("outcome", self._setup.key, job.plan_digest, job.binaries)
        known = store.recall(key, Outcome)
        if known is not None and known.holds_for(self._setup.timeout_s):
            self._finish(point, known, job, cached=key not in self._evaluated)
        elif key in self._running:
            self._running[key][0].points.append(point)
        else:
            self._queued.setdefault(key, job).points.append(point)

    def _dispatch(self) -> None:
        schedule, queued = self._schedule, self._queued
        while queued and len(self._running) < schedule.device_slots():
            running = {job.points[0].plan for job, _ in self._running.values()}
            ranks = {k: schedule.priority(job.points[0].plan, running) for k, job in queued.items()}
            job = queued.pop(key := min(ranks, key=ranks.__getitem__))
            cutoff_us = schedule.cutoff_us(job.points[0].plan)
            future = self._context.workers.submit(
                DeviceWorker.evaluate, self._setup, job.built, cutoff_us
            )
            self._running[key] = job, future

    def _use_idle_device(self) -> None:
        """While a GPU waits for the compilers, it makes the audit's data."""
        is_idle = not self._running and self._preparing is not None and self._preparing.done()
        is_waiting = is_idle and not all(build.done() for _, build in self._compiling)
        if is_waiting and self._datasets and self._context.device.kind == "gpu":
            self._preparing = self._context.workers.submit(
                DeviceWorker.prepare_dataset, self._setup, self._datasets.pop(0)
            )

    def _finish(
        self, point: Point, outcome: Outcome, job: _Job | None = None, *, cached: bool = False
    ) -> None:
        context, is_valid = self._context, outcome.status == "ok"
        plan_digest, command = job.plan_digest if job else None, None
        # Unlike a launch that the device refuses, a false guard needs no looking into.
        if not (is_valid or _is_guarded(outcome.status, plan_digest)):
            command = reproduce.command(self._problem, point, context.device, context.options)
        candidate = Candidate(
            point.plan,
            point.config,
            outcome.status,
            outcome.detail[:_MAX_DETAIL],
            outcome.timing,
            cached,
            reproduce=command,
            plan_digest=plan_digest,
            binaries=job.binaries if job else (),
            warnings=outcome.warnings,
            kernels=outcome.kernels,
            _is_audited=outcome.audited,
            _source_digest=job.source_digest if job else None,
            can_ship=point.plan not in self._target.functions,
        )
        self._add(candidate)

    def _add(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        plan, time_us, ran = candidate.plan, candidate.time_us, bool(candidate.plan_digest)
        if not (is_guarded := _is_guarded(candidate.status, candidate.plan_digest)):
            self._schedule.record(plan, time_us, ran=ran, valid=candidate.status == "ok")
        self._search.tell(candidate._point, time_us, skipped=is_guarded)


def _is_guarded(status: str, plan_digest: str | None) -> bool:
    """Whether a guard skipped it, before it was built."""
    return status == "skipped" and plan_digest is None
