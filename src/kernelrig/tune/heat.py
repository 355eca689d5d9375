"""The first round for one problem: each candidate is traced, compiled, validated and timed."""

import collections
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.errors import OpError
from kernelrig.ops.op import Problem
from kernelrig.ops.tracing import Trace
from kernelrig.plan.executable import environment, failed_guard
from kernelrig.tune import search
from kernelrig.tune.builds import Builds
from kernelrig.tune.entrant import Entrant
from kernelrig.tune.fleet import Fleet
from kernelrig.tune.jobs import Outcome, Setting, Variant
from kernelrig.tune.options import Options
from kernelrig.tune.results import Candidate
from kernelrig.tune.search import Point
from kernelrig.tune.store import Store

MARGINS = {"gpu": 1.15, "cpu": 1.4}  # times the best so far, beyond which a candidate cannot win
_FAULTS_TO_GIVE_UP = 8
_CHECK_S = 2.0
_MAX_DETAIL = 4000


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
    point: Point
    trace: Trace
    binaries: tuple[str, ...] = ()
    plan_digest: str | None = None
    key: str = ""


class Heat:
    """Compilers work ahead of the device, by a bounded number of candidates."""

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
        options, info = bench.options, bench.fleet.site.info
        self._env = environment(problem.op._interface, problem.values, info)
        spaces = entrant.spaces(problem.values)
        self._total = min(sum(space.size for space in spaces.values()), options.limit or 2**62)
        in_order = options.search == "exhaustive" and not (
            options.budget_s or options.max_candidates
        )
        kind = search.Tpe if options.search == "tpe" else search.Sweep
        seed: Any = None if in_order else options.data.seed
        self._search = kind(spaces, [] if options.only_first else entrant.favourites, seed)
        self.candidates: list[Candidate] = []
        self._compiling: list[_Entry] = []
        self._ready: collections.deque[_Entry] = collections.deque()
        self._running: dict[Future[Outcome], _Entry] = {}
        self._fresh: set[str] = set()  # keys that this run evaluated
        self._admitted = self._evaluated = 0
        self._best_us = math.inf
        self._has_valid = False
        self._faults: dict[str, list[OpError]] = collections.defaultdict(list)
        self._sound: set[str] = set()  # plans that have fitted their kernels at least once
        self._preparing: Future[None] | None = None

    def run(self, share_ends: float, budget_ends: float) -> None:
        """Past its share of the budget it goes on only for a first valid candidate."""
        bench, more = self._bench, True
        self._on_candidate(None, 0, self._total)
        while True:
            now = time.monotonic()
            late = now > (share_ends if self._has_valid else budget_ends) and self._evaluated > 0
            if late:
                bench.builds.cancel_waiting()
                self._compiling.clear()
                self._ready.clear()
            else:
                more = more and self._admit()
            self._dispatch()
            bench.store.commit()
            if not (self._running or self._compiling or self._ready or (more and not late)):
                break
            if waited := [
                *self._running,
                *(bench.builds.running.values() if self._compiling else ()),
            ]:
                bench.wait(waited, share_ends)
            self._collect()
        for plan, faults in self._faults.items():
            if plan not in self._sound:
                raise faults[0]

    def _admit(self) -> bool:
        """Fill the pipeline. False once the search has no more to give."""
        fleet, limit = self._bench.fleet, self._bench.options.limit
        # A search that learns needs its answers soon. Any other may run further ahead.
        ahead = fleet.compilers * (1 if self._bench.options.search == "tpe" else 4) + fleet.devices
        for _ in range(256):  # then look at the clock again
            if len(self._compiling) + len(self._ready) >= ahead:
                break
            if self._admitted == limit or (point := self._search.ask()) is None:
                return False
            try:
                entry = _Entry(point, self._entrant.trace(point, self._problem.values))
            except OpError as fault:
                self._blame_op(point, fault)
                continue
            if reason := failed_guard(entry.trace.plan, self._env):
                self._finish(point, Outcome("skipped", reason))
                continue
            self._admitted += 1
            if not self._advance(entry):
                self._compiling.append(entry)
                self._prepare_meanwhile()
        return True

    def _prepare_meanwhile(self) -> None:
        """Have the reference computed while the first candidates compile."""
        if self._preparing is None:
            self._preparing = self._bench.fleet.submit("prepare", self._setting)

    def _advance(self, entry: _Entry) -> bool:
        """Move on an entry whose units are all compiled. False if some are not."""
        store, point = self._bench.store, entry.point
        built = [self._bench.builds.poll(unit) for unit in entry.trace.units]
        if failed := next((each for each in built if each and each.failure), None):
            assert failed.failure is not None
            self._finish(point, failed.failure, cached=failed.run != self._bench.builds.run)
            return True
        digests = tuple(each.digest for each in built if each and each.digest)
        if len(digests) < len(built):
            return False
        plan_digest = store.add(entry.trace.plan)
        key = digest_of("outcome", self._setting.key, plan_digest, digests)
        entry = _Entry(point, entry.trace, digests, plan_digest, key)
        known = store.recall(key, Outcome)
        if known is not None and known.holds_for(self._setting.timeout_s):
            self._finish(point, known, entry, cached=key not in self._fresh)
        else:
            self._ready.append(entry)
        return True

    def _dispatch(self) -> None:
        """One candidate runs on each device, and one waits, so that the device is never idle."""
        bench = self._bench
        while self._ready and len(self._running) < bench.fleet.devices + (self._evaluated > 0):
            entry = self._ready.popleft()
            binaries = tuple(bench.store.get(digest, Binary) for digest in entry.binaries)
            try:
                entry.trace.check(binaries)
            except OpError as fault:
                self._blame_op(entry.point, fault)
                continue
            cutoff_us = self._best_us * MARGINS[bench.fleet.site.info.kind]
            variant = Variant(entry.trace.plan, binaries)
            self._running[bench.fleet.submit("evaluate", self._setting, variant, cutoff_us)] = entry

    def _collect(self) -> None:
        if self._preparing is not None and self._preparing.done():
            self._preparing.result()
        for future in [future for future in self._running if future.done()]:
            entry, outcome = self._running.pop(future), future.result()
            self._fresh.add(entry.key)
            if outcome.lasting:
                self._bench.store.remember(entry.key, outcome)
                self._dispatch()
                self._bench.store.commit()  # before anyone is told of it
            self._finish(entry.point, outcome, entry)
        if self._bench.builds.collect():
            self._compiling = [entry for entry in self._compiling if not self._advance(entry)]

    def _blame_op(self, point: Point, fault: OpError) -> None:
        """If only some configurations meet it, they fail. If all do, the run ends with it, once."""
        faults = self._faults[point.plan]
        faults += [fault] * (len(faults) < _FAULTS_TO_GIVE_UP)
        waiting = (*self._compiling, *self._ready, *self._running.values())
        hopeful = point.plan in self._sound or any(e.point.plan == point.plan for e in waiting)
        if len(faults) == _FAULTS_TO_GIVE_UP and not hopeful:
            raise faults[0]
        self._finish(point, Outcome("compile_error", str(fault)))

    def _finish(
        self, point: Point, outcome: Outcome, entry: _Entry | None = None, *, cached: bool = False
    ) -> None:
        failed = outcome.status not in ("ok", "skipped")
        info = self._bench.fleet.site.info
        candidate = Candidate(
            point.plan,
            point.config,
            outcome.status,
            outcome.detail[:_MAX_DETAIL],
            outcome.timing,
            cached,
            reproduce=self._entrant.command(self._problem, point, info) if failed else None,
            plan_digest=entry.plan_digest if entry else None,
            binaries=entry.binaries if entry else (),
        )
        self.candidates.append(candidate)
        if entry is not None:
            self._sound.add(point.plan)
            self._evaluated += 1
        self._has_valid |= outcome.status == "ok"
        self._best_us = min(self._best_us, candidate.time_us or math.inf)
        self._search.tell(point, candidate.time_us)
        self._on_candidate(candidate, len(self.candidates), max(self._total, len(self.candidates)))
