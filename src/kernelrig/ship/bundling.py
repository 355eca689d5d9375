"""From results files to a bundle. Nothing is compiled: the stored binaries are what ships."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.signature import Binary
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError
from kernelrig.library.bundle import Bundle, Entry, Interval, Row, Variant
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan, symbols_used
from kernelrig.ship import pruning, versions
from kernelrig.ship.staleness import Cause, LatestRun, in_order_of_time
from kernelrig.tune.ranges.summary import Assignment, assign, ranges_in, serves_other_sizes
from kernelrig.tune.results import Candidate, Identity, ProblemResult
from kernelrig.tune.storage import history
from kernelrig.tune.storage.known_failures import FailureIndex
from kernelrig.tune.storage.store import Store

BASELINE_MARGIN = 1.02  # a baseline has won only if it was more than this many times as fast


@dataclass(frozen=True)
class Served:
    """A tuned problem, and what it gets. `loss` is against its winner, as a fraction.

    That winner may be an `@op.candidate` function, which `problem` leaves out. In a range, the
    candidate is also the choice for the `sizes` around the problem's own, like "m=17..32".
    """

    problem: ProblemResult
    candidate: Candidate
    loss: float
    _interval: Interval | None = None

    @property
    def sizes(self) -> str | None:
        return str(self._interval) if self._interval else None

    @property
    def speedup(self) -> float | None:
        """Over the op's baseline, if one was timed."""
        baseline_us, time_us = self.problem.baseline_us, self.candidate.time_us
        return baseline_us / time_us if baseline_us and time_us else None

    @property
    def loses_to_baseline(self) -> bool:
        """By over 2%. Such calls go to the shipped op's `otherwise`, if it has one."""
        return _baseline_speedup(self.problem, self.candidate) is not None


class _Choice(NamedTuple):
    candidate: Candidate
    interval: Interval | None = None
    is_fallback: bool = False


class Bundler:
    """The same results give the same `bundle`, wherever their files are."""

    def __init__(
        self, paths: Sequence[PathLike], max_variants: int | None, max_loss: float | None
    ) -> None:
        self.served: list[Served] = []
        self._limits = max_variants, max_loss
        self._binaries: dict[str, Binary] = {}
        self._doubts: dict[tuple[str, str], list[ProblemResult]] = defaultdict(list)
        self._outdated: defaultdict[tuple[str, str, Cause], list[ProblemResult]] = defaultdict(list)
        with contextlib.ExitStack() as stack:
            stores = [stack.enter_context(Store(path, writable=False)) for path in paths]
            tuned = sorted(self._read(stores), key=_order)
            self._with_functions = {history.problem_key(problem): problem for problem in tuned}
            everything = [problem._shippable() for problem in tuned]
            self.left_out = [problem for problem in everything if problem.best is None]
            if not (problems := [problem for problem in everything if problem.best]):
                why = " that can ship, which an @op.candidate cannot: add an @op.plan, or tune one"
                raise ArgumentError(
                    f"no problem in {', '.join(map(str, paths))} has a valid winner"
                    + (why if any(problem.best for problem in tuned) else "")
                )
            names = dict.fromkeys(problem.op for problem in problems)
            entries = [self._entry([p for p in problems if p.op == name]) for name in names]
        self.bundle = Bundle(tuple(entries), tuple(self._binaries.values()))

    @property
    def warnings(self) -> list[str]:
        doubts = [
            f"{op} at {'; '.join(map(str, problems))}: {text}"
            for (op, text), problems in self._doubts.items()
        ]
        return doubts + [
            f"{op} on {device}: {'; '.join(map(str, problems))} "
            f"{'was' if len(problems) == 1 else 'were'} tuned with an older {cause} than the "
            f"latest run, and still {'ships' if len(problems) == 1 else 'ship'} that way: "
            "tune again"
            for (op, device, cause), problems in self._outdated.items()
        ]

    def _read(self, stores: Sequence[Store]) -> list[ProblemResult]:
        """One result for each problem. A current one counts, and of those the last file's."""
        files = [store.records() for store in stores]
        self._store_of = {
            candidate.identity: store
            for store, records in zip(stores, files, strict=True)
            for record in records
            for candidate in record.candidates
            if candidate.timing
        }
        by_op: defaultdict[object, list[ProblemResult]] = defaultdict(list)
        for record in in_order_of_time(files):
            by_op[record.op, record.device.hardware].append(record)
        self._latest_runs = {key: LatestRun(records) for key, records in by_op.items()}
        runs: defaultdict[str, list[ProblemResult]] = defaultdict(list)
        for record in sorted((r for records in files for r in records), key=self._is_current):
            runs[history.problem_key(record)].append(record)
        return [functools.reduce(history.merged, each) for each in runs.values()]

    def _outdated_by(self, problem: ProblemResult, candidate: Candidate) -> Cause | None:
        return self._latest_runs[problem.op, problem.device.hardware].outdates(problem, candidate)

    def _is_current(self, record: ProblemResult) -> bool:
        winners = record._shippable().candidates[:1]
        return not any(self._outdated_by(record, each) for each in winners)

    def _entry(self, problems: Sequence[ProblemResult]) -> Entry:
        variants: dict[Identity, Variant] = {}
        versions.check_arguments(problems)
        failed = (p for p in self.left_out if _has_failures(p))
        unsolved = [p for p in failed if versions.same_arguments(p, problems[0])]
        versions.check_reference([*problems, *unsolved])
        interface, rows = _common_interface(problems), []
        for hardware in dict.fromkeys(problem.device.hardware for problem in problems):
            alike = [problem for problem in problems if problem.device.hardware == hardware]
            index = FailureIndex([*alike, *(p for p in unsolved if p.device.hardware == hardware)])
            kept = self._kept(alike, index)
            audited = {c.identity: c for p in alike for c in p.candidates if c._is_audited}
            intervals = {
                history.problem_key(each.problem): (each.candidate, interval)
                for each, interval in self._assignments(alike, index, kept)
            }
            for problem in alike:
                choices = _choices(problem, kept, intervals.get(history.problem_key(problem)))
                for rank, (each, interval, is_fallback) in enumerate(choices):
                    if each.identity not in variants:
                        variants[each.identity] = self._variant(problem, each)
                    probed = replace(each, coverage=index.coverage(problem, each))
                    self._note_doubts(
                        problem, each if each._is_audited else audited.get(each.identity, each)
                    )
                    place = list(variants).index(each.identity)
                    if rank == 0:
                        self._serve(problem, probed, interval)
                    rows.append(
                        self._row(problem, probed, place, interval, is_fallback=is_fallback)
                    )
        keyed = _keyed_scalars(interface, list(variants.values()), rows)
        return Entry(interface, tuple(variants.values()), tuple(rows), keyed)

    def _kept(self, problems: Sequence[ProblemResult], index: FailureIndex) -> set[Identity] | None:
        """None without a limit. Each interval of a range must stay served, as each problem must."""
        if self._limits == (None, None):
            return None
        intervals = (
            replace(each.problem, candidates=(each.candidate, *each.alternatives), calls=0)
            for each, _ in self._assignments(problems, index, None)
        )
        return pruning.choose([*problems, *intervals], *self._limits)

    def _assignments(
        self, problems: Sequence[ProblemResult], index: FailureIndex, kept: set[Identity] | None
    ) -> list[tuple[Assignment, Interval]]:
        """For each problem in a range: the choice for the sizes around it."""

        def may_serve(size: str, problem: ProblemResult, candidate: Candidate) -> bool:
            return (
                (kept is None or candidate.identity in kept)
                and serves_other_sizes(index.coverage(problem, candidate), size)
                and self._outdated_by(problem, candidate) is None
            )

        return [
            (each, Interval(sizes.size, each.first, each.last))
            for sizes, inside in ranges_in(problems)
            for each in assign(sizes.size, inside, functools.partial(may_serve, sizes.size))
            if each.first < each.last
        ]

    def _note_doubts(self, problem: ProblemResult, candidate: Candidate) -> None:
        """Records of format 1, which name no source, are from before there was an audit."""
        doubts = list(candidate.warnings)
        if not candidate._is_audited and problem._source_digests is not None:
            doubts.append("it was validated, but not audited: tune it with --config to audit it")
        for text in doubts:
            self._doubts[problem.op, f"{candidate}: {text}"].append(problem)

    def _serve(
        self, problem: ProblemResult, candidate: Candidate, interval: Interval | None
    ) -> None:
        tuned = self._with_functions[history.problem_key(problem)]
        loss = pruning.loss(tuned, candidate)
        self.served.append(Served(problem, candidate, loss, interval))
        if (cause := self._outdated_by(problem, candidate)) is not None:
            self._outdated[problem.op, problem.device.name, cause].append(problem)
        if tuned.best and not tuned.best.can_ship:
            text = (
                f"the winner, {tuned.best}, is a Python function and cannot ship: {candidate} "
                f"ships instead, and takes {loss:.1%} longer"
            )
            self._doubts[problem.op, text].append(problem)

    def _row(
        self,
        problem: ProblemResult,
        candidate: Candidate,
        variant: int,
        interval: Interval | None,
        *,
        is_fallback: bool,
    ) -> Row:
        return Row(
            problem.values,
            variant,
            problem.device.name,
            candidate.time_us or 0.0,
            candidate.coverage,
            is_fallback,
            outdated=self._outdated_by(problem, candidate) is not None or msgspec.UNSET,
            interval=interval or msgspec.UNSET,
            baseline_speedup=_baseline_speedup(problem, candidate) or msgspec.UNSET,
        )

    def _variant(self, problem: ProblemResult, candidate: Candidate) -> Variant:
        store, device = self._store_of[candidate.identity], problem.device
        for digest in candidate.binaries:
            if digest not in self._binaries:
                self._binaries[digest] = store.get(digest, Binary)
        places = tuple(map(list(self._binaries).index, candidate.binaries))
        # A variant runs only where the most demanding of its binaries does.
        archs = [self._binaries[digest].arch for digest in candidate.binaries]
        arch = max(archs or [device.arch], key=targets.specificity)
        plan = store.get(candidate.plan_digest or "", Plan)
        return Variant(candidate.plan, candidate.config, plan, places, device.backend, arch)


def _has_failures(problem: ProblemResult) -> bool:
    return bool(problem._known_failures) or any(each.failed for each in problem.candidates)


def _order(problem: ProblemResult) -> tuple[object, ...]:
    values = [(isinstance(value, str), value) for value in problem.values.values()]
    return problem.op, problem.device.hardware, values


def _choices(
    problem: ProblemResult, kept: set[Identity] | None, around: tuple[Candidate, Interval] | None
) -> list[_Choice]:
    """The candidate that serves the problem; any other for the sizes around; the fallbacks."""
    timed = [c for c in problem.candidates if c.timing and (kept is None or c.identity in kept)]
    general = [c for c in timed[1:] if c.coverage and "sizes" not in c.coverage.failed]
    choices = [_Choice(timed[0])]
    if around is not None:
        choices = [_Choice(*around)] if around[0] is timed[0] else [*choices, _Choice(*around)]
    return choices + [_Choice(each, is_fallback=True) for each in general]


def _baseline_speedup(problem: ProblemResult, candidate: Candidate) -> float | None:
    """None unless the baseline won."""
    speedup = (candidate.time_us or 0) / (problem.baseline_us or math.inf)
    return speedup if speedup > BASELINE_MARGIN else None


def _keyed_scalars(
    interface: Interface, variants: Sequence[Variant], rows: Sequence[Row]
) -> tuple[str, ...]:
    """Those whose value dispatch must look at: a plan reads it, or a row serves only some."""
    used = set().union(*(symbols_used(variant.plan) for variant in variants))
    for coverage in (row.coverage for row in rows):
        if coverage is None or "scalars" in coverage.failed:
            return tuple(spec.name for spec in interface.scalars)
        used.update(coverage.pinned, coverage.capped, coverage.one_signed or ())
    return tuple(spec.name for spec in interface.scalars if spec.name in used)


def _common_interface(problems: Sequence[ProblemResult]) -> Interface:
    first = problems[0].interface
    statics = dict(first.statics)
    for problem in problems:
        for name, choices in problem.interface.statics.items():  # a later run may have more
            known = statics[name]
            statics[name] = known and choices and tuple(dict.fromkeys((*known, *choices)))
    return replace(first, statics=statics)
