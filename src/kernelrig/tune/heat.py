"""The first round for one problem: each candidate is traced, compiled, validated and timed."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.errors import OpError
from kernelrig.ops.op import Problem
from kernelrig.ops.tracing import Trace
from kernelrig.plan.executable import environment, failed_guard
from kernelrig.plan.model import LaunchStep
from kernelrig.tune import search
from kernelrig.tune.blame import Blame, Stage
from kernelrig.tune.builds import Builds
from kernelrig.tune.entrant import Entrant
from kernelrig.tune.fleet import Fleet
from kernelrig.tune.jobs import Outcome, Setting, Variant
from kernelrig.tune.options import Options
from kernelrig.tune.results import Candidate
from kernelrig.tune.search import Point
from kernelrig.tune.space import Space
from kernelrig.tune.store import Store

MARGINS = {"gpu": 1.15, "cpu": 1.4}  # times the best so far, beyond which a candidate cannot win
_CHECK_S = 2.0
_MAX_DETAIL = 4000
_MAX_LATE_SKIPS = 500  # past the budget, for a first candidate that meets its guards
_MAX_SKIPS = 20_000  # in a search for a number of candidates, which might never find them


@dataclass(frozen=True)
class Bench:
    """What all the problems of a run share on one model of device."""

    fleet: Fleet
    store: Store
    builds: Builds
    options: Options

    def wait(self, futures: Iterable[Future[Any]], until: float = math.inf) -> None:
        """Until any of `futures` is done, or that time of `time.monotonic`, or a short while."""
        left_s = until - time.monotonic()
        timeout_s = left_s if 0 < left_s < _CHECK_S else _CHECK_S
        if not wait(list(futures), timeout_s, FIRST_COMPLETED).done:
            self.fleet.check()

    def call(self, method: str, *args: object) -> Any:
        future = self.fleet.submit(method, *args)
        while not future.done():
            self.wait([future])
        return future.result()


@dataclass(frozen=True)
class _Entry:
    """A candidate on its way. `units` are the keys of those that it needs compiled."""

    point: Point
    trace: Trace
    units: frozenset[str]


@dataclass(frozen=True)
class _Job:
    """A plan on its binaries, and the configurations that come to just that."""

    plan_digest: str
    digests: tuple[str, ...]
    variant: Variant
    points: list[Point]


class Heat:
    """Candidates pass from `_compiling` to `_queued` to `_running`, a bounded number at a time."""

    def __init__(
        self,
        bench: Bench,
        entrant: Entrant,
        problem: Problem,
        setting: Setting,
        on_candidate: Callable[[Candidate | None, int, int], None],
    ) -> None:
        self._bench, self._entrant, self._problem, self._setting = bench, entrant, problem, setting
        self._on_candidate = on_candidate
        options, self._info = bench.options, bench.fleet.site.info
        self._env = environment(problem.op._interface, problem.values, self._info)
        spaces = entrant.spaces(problem.values)
        self._total = min(sum(space.size for space in spaces.values()), options.limit or 2**62)
        self._search = _search_of(options, spaces, entrant.favourites)
        self.candidates: list[Candidate] = []
        self._compiling: list[_Entry] = []
        self._queued: dict[str, _Job] = {}  # by the key of the outcome, like the next two
        self._running: dict[str, tuple[_Job, Future[Outcome]]] = {}
        self._fresh: set[str] = set()  # what this run found out
        self._preparing: Future[None] | None = None
        self._plan_us: dict[str, float] = {}  # the best time of each plan that had a turn
        self._blame = Blame()
        self._admitted = self._announced = 0
        self._has_more, self._has_run, self._has_valid = True, False, False

    def run(self, share_ends: float, budget_ends: float) -> None:
        """Past its share of the budget it goes on only until it has seen enough to choose."""
        bench = self._bench
        self._on_candidate(None, 0, self._total)
        self._admit()
        while True:
            self._dispatch()
            self._announce()
            waited: list[Future[Any]] = [future for _, future in self._running.values()]
            waited += bench.builds.running.values() if self._compiling else ()
            if waited:
                bench.wait(waited, share_ends)
            elif not self._has_more:
                break
            self._collect()
            if time.monotonic() > (share_ends if self._can_choose() else budget_ends):
                self._wind_up()
            self._admit()
        self._blame.conclude()

    def _can_choose(self) -> bool:
        """A candidate is valid, and no plan is still waiting for its first turn.

        The best plan is often the slowest to compile.
        """
        waiting = [entry.point for entry in self._compiling]
        waiting += [point for job in self._queued.values() for point in job.points]
        return self._has_valid and all(point.plan in self._plan_us for point in waiting)

    def _wind_up(self) -> None:
        """Admit no more; and once there is something to show, start no more."""
        if self._admitted or len(self.candidates) > _MAX_LATE_SKIPS:
            self._has_more = False
        if self._has_run:
            self._bench.builds.cancel_waiting()
            self._compiling.clear()
            self._queued.clear()

    def _room(self) -> int:
        """How many more candidates may be waiting for a compiler or a device."""
        fleet, waiting = self._bench.fleet, len(self._compiling) + len(self._queued)
        if self._info.kind == "cpu" and waiting:
            return 0  # compiling and timing take turns there, so each gets a whole batch
        # A search that learns needs its answers soon. Any other keeps the compilers busy, even
        # while the device waits for the reference.
        depth = 1 if self._bench.options.search == "tpe" else 8 if self._info.kind == "cpu" else 16
        return fleet.compilers * depth + fleet.devices - waiting

    def _admit(self) -> None:
        limit = self._bench.options.limit
        for _ in range(self._room() if self._has_more else 0):
            hopeless = limit and len(self.candidates) - self._admitted > _MAX_SKIPS
            if hopeless or self._admitted == limit or (point := self._search.ask()) is None:
                self._has_more = False
                return
            try:
                trace = self._entrant.trace(point, self._problem.values)
            except OpError as fault:
                self._refuse(point, "tracing", fault)
                continue
            self._blame.passed(point.plan, "tracing")
            if reason := failed_guard(trace.plan, self._env):
                self._skip(point, reason)
                continue
            self._admitted += 1
            entry = _Entry(point, trace, frozenset(unit.key() for unit in trace.units))
            if not self._advance(entry):
                self._compiling.append(entry)
                # Have the reference computed while the first candidates compile.
                self._preparing = self._preparing or self._bench.fleet.submit(
                    "prepare", self._setting
                )

    def _skip(self, point: Point, reason: str) -> None:
        store, outcome = self._bench.store, Outcome("skipped", reason)
        key = digest_of("guard", self._setting.key, point.plan, point.items)
        if not (cached := store.recall(key, Outcome) == outcome):
            store.remember(key, outcome)
        self._finish(point, outcome, cached=cached)

    def _refuse(self, point: Point, stage: Stage, fault: OpError) -> None:
        self._blame.failed(point.plan, stage, fault)
        self._finish(point, Outcome("compile_error", str(fault)))

    def _advance(self, entry: _Entry) -> bool:
        """Move on an entry whose units are all compiled. False if some are not."""
        builds, trace = self._bench.builds, entry.trace
        built = [builds.poll(unit) for unit in trace.units]
        for index, each in enumerate(built):
            if each and each.failure and each.misnamed:
                self._refuse(entry.point, "fitting", _misnamed(trace, index, each.failure.detail))
                return True
            if each and each.failure:
                self._finish(entry.point, each.failure, cached=each.run != builds.run)
                return True
        digests = tuple(each.digest for each in built if each and each.digest)
        if len(digests) == len(built):
            self._enqueue(entry.point, trace, digests)
        return len(digests) == len(built)

    def _enqueue(self, point: Point, trace: Trace, digests: tuple[str, ...]) -> None:
        store = self._bench.store
        binaries = tuple(store.get(digest, Binary) for digest in digests)
        try:
            trace.check(binaries)
        except OpError as fault:
            self._refuse(point, "fitting", fault)
            return
        self._blame.passed(point.plan, "fitting")
        job = _Job(store.add(trace.plan), digests, Variant(trace.plan, binaries), [])
        key = digest_of("outcome", self._setting.key, job.plan_digest, digests)
        known = store.recall(key, Outcome)
        if known is not None and known.holds_for(self._setting.timeout_s):
            self._finish(point, known, job, cached=key not in self._fresh)
        elif key in self._running:
            self._running[key][0].points.append(point)
        else:
            self._queued.setdefault(key, job).points.append(point)

    def _dispatch(self) -> None:
        """One candidate runs on each device, and one waits, so that the device is never idle."""
        fleet = self._bench.fleet
        cutoff_us = min(self._plan_us.values(), default=math.inf) * MARGINS[self._info.kind]
        while self._queued and len(self._running) < fleet.devices + self._has_run:
            job = self._queued.pop(key := min(self._queued, key=self._promise))
            future = fleet.submit("evaluate", self._setting, job.variant, cutoff_us)
            self._running[key] = job, future

    def _promise(self, key: str) -> float:
        """Each plan has a first turn, the last winner's first. Then the fastest plan goes first."""
        plan = self._queued[key].points[0].plan
        if plan in self._plan_us:
            return self._plan_us[plan]
        if any(job.points[0].plan == plan for job, _ in self._running.values()):
            return math.inf
        return -any(point.plan == plan for point in self._entrant.favourites[:1])

    def _collect(self) -> None:
        if self._preparing is not None and self._preparing.done():
            self._preparing.result()
        for key in [key for key, (_, future) in self._running.items() if future.done()]:
            job, future = self._running.pop(key)
            if (outcome := future.result()).lasting:
                self._bench.store.remember(key, outcome)
                self._fresh.add(key)
            for point in job.points:
                self._finish(point, outcome, job)
        ended = self._bench.builds.collect()
        self._compiling = [
            entry
            for entry in self._compiling
            if entry.units.isdisjoint(ended) or not self._advance(entry)
        ]

    def _finish(
        self, point: Point, outcome: Outcome, job: _Job | None = None, *, cached: bool = False
    ) -> None:
        # A guard that says no is no failure. A launch that the device refuses is.
        is_fine = outcome.status == "ok" or (outcome.status == "skipped" and job is None)
        candidate = Candidate(
            point.plan,
            point.config,
            outcome.status,
            outcome.detail[:_MAX_DETAIL],
            outcome.timing,
            cached,
            reproduce=None if is_fine else self._entrant.command(self._problem, point, self._info),
            plan_digest=job.plan_digest if job else None,
            binaries=job.digests if job else (),
        )
        self.candidates.append(candidate)
        if job is not None or outcome.status != "skipped":
            so_far_us = self._plan_us.get(point.plan, math.inf)
            self._plan_us[point.plan] = min(so_far_us, candidate.time_us or math.inf)
        self._has_run |= job is not None
        self._has_valid |= outcome.status == "ok"
        self._search.tell(point, candidate.time_us)

    def _announce(self) -> None:
        """A candidate is on disk before anyone hears of it."""
        self._bench.store.commit()
        for candidate in self.candidates[self._announced :]:
            self._announced += 1
            self._on_candidate(candidate, self._announced, max(self._total, self._announced))


def _search_of(
    options: Options, spaces: Mapping[str, Space], favourites: Sequence[Point]
) -> search.Sweep:
    if options.search == "tpe":
        return search.Tpe(spaces, favourites, options.data.seed)
    if options.only_first or not options.timed:
        return search.Sweep(spaces, (), None)
    # Shuffled, a sweep soon has a good time, and need not time those that are far behind it.
    # But drawing at random may miss the last few of a space whose size is only a bound.
    is_partial = options.limit or options.budget_s
    shuffles = is_partial or all(space.is_exact for space in spaces.values())
    return search.Sweep(spaces, favourites, options.data.seed if shuffles else None)


def _misnamed(trace: Trace, unit: int, message: str) -> OpError:
    """`message`, at the line of the launch that it speaks of."""
    launches = [
        (repr(step.kernel) in message, place)
        for step, place in zip(trace.plan.steps, trace.places, strict=True)
        if isinstance(step, LaunchStep) and step.binary == unit
    ]
    _, place = max(launches, key=lambda each: each[0], default=(False, trace.places[0]))
    return OpError(f"{place}: {message}")
