"""A whole run: every problem, on every model of device, within the budget."""

import math
import sys
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kernelrig._version import VERSION
from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, CompileError, DeviceMemoryError
from kernelrig.ops.op import Op, Problem
from kernelrig.ops.planner import PlanDevice
from kernelrig.tune import finals, probing
from kernelrig.tune.builds import Builds
from kernelrig.tune.cluster import cluster_fleets
from kernelrig.tune.entrant import Entrant, chosen_algorithms
from kernelrig.tune.fleet import local_fleets
from kernelrig.tune.heat import Bench, Heat
from kernelrig.tune.jobs import Setting, Variant
from kernelrig.tune.options import Options, Progress
from kernelrig.tune.results import Candidate, ProblemResult, Results, Revision
from kernelrig.tune.search import Point
from kernelrig.tune.store import Store

_METHOD = 1  # raise it whenever validation or timing could give another answer
_FAVOURITES = 8
_MAKER = f"kernelrig {VERSION} on {sys.implementation.cache_tag}"


def run(
    problems: Sequence[Problem],
    options: Options,
    devices: Sequence[str | None],
    scheduler: str | None = None,
    path: PathLike | None = None,
) -> Results:
    """After Ctrl-C it returns what it has."""
    ends = time.monotonic() + (options.budget_s or math.inf)
    size = sum(
        math.prod(len(v) for name, v in algorithm.tunables.items() if name not in options.config)
        for op in {problem.op for problem in problems}
        for algorithm in chosen_algorithms(op, options.plans, options.config)
    )
    if scheduler and len(devices) > 1:
        raise ArgumentError("with a scheduler, each worker drives one device: name at most one")
    done: list[ProblemResult] = []
    opening = cluster_fleets(scheduler, devices[0]) if scheduler else local_fleets(devices, size)
    with Store(path, writable=True) as store:
        try:
            with opening as fleets:
                total = len(fleets) * len(problems)
                for fleet in fleets:
                    bench = Bench(fleet, store, Builds(fleet, store, options.timeout_s), options)
                    session = _Session(bench, done, total, ends)
                    for problem in problems:
                        session.add(problem)
        except KeyboardInterrupt:
            return Results(tuple(done), interrupted=True)
    return Results(tuple(done))


class _Session:
    """The problems of a run on one model of device."""

    def __init__(self, bench: Bench, done: list[ProblemResult], total: int, ends: float) -> None:
        self._bench, self._done, self._total, self._ends = bench, done, total, ends
        self._entrants: dict[Op, Entrant] = {}
        self._closing_s = 0.0  # what the last finals and probes took

    def add(self, problem: Problem) -> None:
        bench, op, site = self._bench, problem.op, self._bench.fleet.site
        if op not in self._entrants:
            target = PlanDevice(site.info.backend, site.info.arch, site.info.kind)
            self._entrants[op] = Entrant(op, target, bench.options)
        result = ProblemResult(
            op._interface,
            problem.shape,
            problem.values,
            site.info,
            site.environment,
            label=problem.label,
            calls=problem.calls,
            flops=op._truth.count_flops(problem.values),
            nbytes=op._truth.count_nbytes(problem.values),
        )
        now = time.monotonic()
        if now >= self._ends and self._done:
            self._done.append(replace(result, note="not reached within the budget"))
            return
        setting = self._setting(problem, result)
        fingerprint, trusted = self._entrants[op].fingerprint, digest_of(setting.reference_plan)
        result = replace(result, _revision=Revision(_MAKER, fingerprint, trusted))
        heat = Heat(bench, self._entrants[op], problem, setting, self._reporter(problem))
        share_s = (self._ends - now) / (self._total - len(self._done))
        try:
            heat.run(now + max(share_s - self._closing_s, share_s / 2), self._ends)
            result = self._close(
                problem, setting, replace(result, candidates=tuple(heat.candidates))
            )
        except DeviceMemoryError as error:
            self._done.append(replace(result, note=str(error)))
            return
        except KeyboardInterrupt:
            result = replace(
                result, candidates=tuple(finals.ranked(heat.candidates)), note="interrupted"
            )
            self._keep(result)
            raise
        self._keep(result)

    def _keep(self, result: ProblemResult) -> None:
        self._done.append(result)  # first, as Ctrl-C may come while it is written
        self._done[-1] = self._bench.store.record(result)

    def _close(self, problem: Problem, setting: Setting, result: ProblemResult) -> ProblemResult:
        start = time.monotonic()
        candidates, baseline = finals.retime(self._bench, problem, setting, result.candidates)
        if self._bench.options.probed:
            candidates = probing.probe(self._bench, problem, setting, candidates)
        result = replace(result, candidates=tuple(candidates), baseline=baseline)
        if result.best is not None:
            entrant = self._entrants[problem.op]
            point = Point.of(result.best.plan, result.best.config)
            entrant.favourites = list(dict.fromkeys([point, *entrant.favourites]))[:_FAVOURITES]
        self._closing_s = time.monotonic() - start
        return result

    def _reporter(self, problem: Problem) -> Callable[[Candidate | None, int, int], None]:
        def report(candidate: Candidate | None, done: int, total: int) -> None:
            if (listener := self._bench.options.progress) is not None:
                listener(Progress(problem, len(self._done), self._total, done, total, candidate))

        return report

    def _setting(self, problem: Problem, result: ProblemResult) -> Setting:
        entrant, options = self._entrants[problem.op], self._bench.options
        trusted = self._reference_plan(entrant, problem)
        what = result.interface, problem.values, result.flops, result.nbytes
        how = _METHOD, options.timed, options.hot, options.guard_pages, options.data
        key = digest_of(what, how, entrant.fingerprint, trusted, result.device.model)
        return Setting(
            key,
            entrant.truth,
            problem.values,
            options.data,
            trusted,
            options.timeout_s,
            timed=options.timed,
            hot=options.hot,
            guard_pages=options.guard_pages,
        )

    def _reference_plan(self, entrant: Entrant, problem: Problem) -> Variant | None:
        bench, trace = self._bench, entrant.reference_trace(problem.values)
        if trace is None:
            return None
        binaries = []
        for unit in trace.units:
            while (built := bench.builds.poll(unit)) is None:
                bench.wait(bench.builds.running.values())
                bench.builds.collect()
            if built.failure is not None:
                raise CompileError(f"the reference plan does not compile: {built.failure.detail}")
            binaries.append(bench.store.get(built.digest or "", Binary))
        trace.check(binaries)
        return Variant(trace.plan, tuple(binaries))
