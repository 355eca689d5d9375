"""From results files to a bundle. Nothing is compiled: the stored binaries are what ships."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.signature import Binary
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError
from kernelrig.library.bundle import Bundle, Entry, Row, Variant
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan, symbols_used
from kernelrig.ship import versions
from kernelrig.ship.choice import Identity, choose, loss
from kernelrig.ship.evidence import Evidence
from kernelrig.tune import history
from kernelrig.tune.results import Candidate, ProblemResult
from kernelrig.tune.store import Store


@dataclass(frozen=True)
class Served:
    """A tuned problem, and what it gets. `loss` is against its winner, as a fraction."""

    problem: ProblemResult
    candidate: Candidate
    loss: float


class Assembly:
    """`bundle` depends on the results alone, and not on the order in which they were made."""

    def __init__(
        self, paths: Sequence[PathLike], max_variants: int | None, max_loss: float | None
    ) -> None:
        self.served: list[Served] = []
        self._limits = max_variants, max_loss
        self._binaries: dict[str, Binary] = {}
        with contextlib.ExitStack() as stack:
            latest = _latest(stack.enter_context(Store(path, writable=False)) for path in paths)
            self._stores = {id(problem): store for problem, store in latest}
            everything = sorted((problem for problem, _ in latest), key=_order)
            self.left_out = [problem for problem in everything if problem.best is None]
            if not (problems := [problem for problem in everything if problem.best]):
                raise ArgumentError(
                    f"no problem in {', '.join(map(str, paths))} has a valid winner"
                )
            names = dict.fromkeys(problem.op for problem in problems)
            entries = [self._entry([p for p in problems if p.op == name]) for name in names]
        self.bundle = Bundle(tuple(entries), tuple(self._binaries.values()))

    def _entry(self, problems: Sequence[ProblemResult]) -> Entry:
        variants: dict[Identity, Variant] = {}
        versions.check_arguments(problems)
        unsolved = [p for p in self.left_out if versions.same_arguments(p, problems[0])]
        versions.check_reference([*problems, *unsolved])
        interface, rows = _common_interface(problems), []
        for model in dict.fromkeys(problem.device.model for problem in problems):
            alike = [problem for problem in problems if problem.device.model == model]
            kept = choose(alike, *self._limits) if self._limits != (None, None) else None
            evidence = Evidence([*alike, *(p for p in unsolved if p.device.model == model)])
            for problem in alike:
                for rank, each in enumerate(_shipped(problem, kept)):
                    coverage = evidence.coverage(problem, each)
                    if rank == 0:
                        served = replace(each, coverage=coverage)
                        self.served.append(Served(problem, served, loss(problem, each)))
                    if each.identity not in variants:
                        variants[each.identity] = self._variant(problem, each)
                    place, time_us = list(variants).index(each.identity), each.time_us or 0.0
                    rows.append(
                        Row(problem.values, place, problem.device.name, time_us, coverage, rank > 0)
                    )
        used = set().union(*(symbols_used(variant.plan) for variant in variants.values()))
        for known in (row.coverage for row in rows if row.coverage):
            used.update(known.pinned, known.capped)
        is_fussy = any(row.coverage is None or "scalars" in row.coverage.failed for row in rows)
        keyed = tuple(spec.name for spec in interface.scalars if is_fussy or spec.name in used)
        return Entry(interface, tuple(variants.values()), tuple(rows), keyed)

    def _variant(self, problem: ProblemResult, candidate: Candidate) -> Variant:
        store, device = self._stores[id(problem)], problem.device
        for digest in candidate.binaries:
            if digest not in self._binaries:
                self._binaries[digest] = store.get(digest, Binary)
        places = tuple(map(list(self._binaries).index, candidate.binaries))
        # A variant runs only where the most demanding of its binaries does.
        archs = [self._binaries[digest].arch for digest in candidate.binaries]
        arch = max(archs or [device.arch], key=targets.specificity)
        plan = store.get(candidate.plan_digest or "", Plan)
        return Variant(candidate.plan, candidate.config, plan, places, device.backend, arch)


def _latest(stores: Iterable[Store]) -> list[tuple[ProblemResult, Store]]:
    """Each problem as if all runs had gone into one file, with the store that has its binaries."""
    latest: dict[str, tuple[ProblemResult, Store]] = {}
    for store in stores:
        for problem in store.results().problems:
            key = history.key_of(problem)
            earlier, its_store = latest.get(key, (None, store))
            stands, is_replaced = history.combined(earlier, problem)
            latest[key] = stands, store if is_replaced else its_store
    return list(latest.values())


def _order(problem: ProblemResult) -> tuple[object, ...]:
    values = [(isinstance(value, str), value) for value in problem.values.values()]
    return problem.op, problem.device.model, values


def _shipped(problem: ProblemResult, kept: set[Identity] | None) -> list[Candidate]:
    """The candidate that serves the problem, then the probed ones that stand in where it cannot."""
    timed = [c for c in problem.candidates if c.timing and (kept is None or c.identity in kept)]
    general = [c for c in timed[1:] if c.coverage and "sizes" not in c.coverage.failed]
    return [timed[0], *general]


def _common_interface(problems: Sequence[ProblemResult]) -> Interface:
    first = problems[0].interface
    statics = dict(first.statics)
    for problem in problems:
        for name, choices in problem.interface.statics.items():  # a later run may have more
            known = statics[name]
            statics[name] = known and choices and tuple(dict.fromkeys((*known, *choices)))
    return replace(first, statics=statics)
