"""Known failures: how they outlive the run that found them, and what they forbid.

A failure belongs to an identity (a plan with its binaries), not to a configuration's name.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from kernelrig.plan.coverage import Coverage, Difference, differences, larger_scalar, other_sign
from kernelrig.tune.results import (
    Candidate,
    Identity,
    KnownFailure,
    ProblemResult,
    Revision,
    format_values,
)


def is_fault(candidate: Candidate) -> bool:
    """Whether its code misbehaved, as opposed to being slow or not compiling."""
    return candidate.status in ("wrong", "out_of_bounds", "crashed")


def _has_failures(coverage: Coverage) -> bool:
    return bool(coverage.failed or coverage._scalar_failures() or coverage.not_in_place)


def _without_timeouts(candidate: Candidate) -> Candidate:
    """A probe that timed out has been tried again, and is on record anew if it did so again."""
    if not (coverage := candidate.coverage) or not (over := coverage.timed_out):
        return candidate
    in_place = {k: v for k, v in (coverage.not_in_place or {}).items() if k not in over}
    one_signed = {k: v for k, v in (coverage.one_signed or {}).items() if other_sign(k) not in over}
    kept = Coverage(
        {kind: detail for kind, detail in coverage.failed.items() if kind not in over},
        coverage.pinned,
        {name: text for name, text in coverage.capped.items() if larger_scalar(name) not in over},
        in_place or msgspec.UNSET,
        one_signed=one_signed or msgspec.UNSET,
    )
    return replace(candidate, coverage=kept)


def _failures_in(result: ProblemResult) -> Iterator[KnownFailure]:
    for each in result.candidates:
        if is_fault(each) or (each.coverage and _has_failures(each.coverage)):
            yield KnownFailure(each, result._revision)
    yield from result._known_failures  # last, so that a failure keeps its first wording


def carry_over(replaced: ProblemResult, kept: ProblemResult) -> ProblemResult:
    """`kept`, with the failures that `replaced` knew of. Code that was wrong cannot be its winner.

    Passing on other data proves nothing, so a failure is forgotten only when the same code passes
    under a reference that has changed.
    """
    known = {
        (each.candidate.identity, is_fault(each.candidate), each.revision): each
        for each in (*kept._known_failures, *_failures_in(replaced))
    }
    passed = {each.identity for each in kept.candidates if each.status == "ok"}
    probed = {each.identity for each in kept.candidates if each.coverage}
    failures = []
    for failure in known.values():
        if failure.candidate.identity not in (passed if is_fault(failure.candidate) else probed):
            failures.append(failure)
        elif not _has_changed(failure.revision, kept._revision):
            # With the revision of this run, a later change of the reference can be seen.
            failures.append(KnownFailure(_without_timeouts(failure.candidate), kept._revision))
    faults = {f.candidate.identity: f.candidate for f in failures if is_fault(f.candidate)}
    judged = (
        _failed_earlier(each, faults[each.identity])
        if each.status == "ok" and each.identity in faults
        else each
        for each in kept.candidates
    )
    ranked = sorted(judged, key=lambda each: each.timing is None)
    return replace(kept, candidates=tuple(ranked), _known_failures=tuple(failures))


def _has_changed(before: Revision | None, now: Revision | None) -> bool:
    """False where it cannot be told: under another Python or kernelrig, every hash differs."""
    return before is not None and now is not None and before.maker == now.maker and before != now


def _failed_earlier(candidate: Candidate, fault: Candidate) -> Candidate:
    detail = f"in an earlier run, {fault.detail}"
    return replace(fault, plan=candidate.plan, config=candidate.config, detail=detail, cached=True)


class FailureIndex:
    """All that the problems of one op, on one model of device, have shown about each identity."""

    def __init__(self, problems: Sequence[ProblemResult]) -> None:
        self._probed: defaultdict[Identity, list[Coverage]] = defaultdict(list)
        self._faults: defaultdict[Identity, list[tuple[ProblemResult, str]]] = defaultdict(list)
        for problem in problems:
            earlier = (known.candidate for known in problem._known_failures)
            for each in (*earlier, *problem.candidates):
                if each.coverage:
                    self._probed[each.identity].append(each.coverage)
                elif is_fault(each):
                    self._faults[each.identity].append((problem, each.detail))

    def coverage(self, problem: ProblemResult, candidate: Candidate) -> Coverage | None:
        """What `candidate` may serve besides `problem`. None if it was never probed.

        A fault at another problem counts against every way in which that one differs, as any of
        them may be the cause.
        """
        if not (probed := self._probed[candidate.identity]):
            return None
        own = candidate.coverage or probed[-1]
        failed: dict[Difference, str] = {}
        for other, detail in self._faults[candidate.identity]:
            kinds = set(differences(problem.interface, problem.values, other.values))
            if "empty" in kinds:  # it says nothing of sizes above 0
                kinds.remove("sizes")
            failed |= dict.fromkeys(sorted(kinds), f"at {format_values(other.shape)}, {detail}")
        capped: dict[str, str] = {}
        one_signed: dict[str, str] = {}
        not_in_place: dict[str, str] = {}
        for coverage in (*probed, own):
            failed |= coverage.failed
            capped |= coverage.capped
            one_signed |= coverage.one_signed or {}
            not_in_place |= coverage.not_in_place or {}
        return Coverage(
            failed,
            own.pinned,
            capped,
            not_in_place or msgspec.UNSET,
            one_signed=one_signed or msgspec.UNSET,
        )
