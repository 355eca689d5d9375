"""What stands when a problem has been run more than once."""

from collections.abc import Iterator

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.tune.results import Candidate, ProblemResult, Suspect


def key_of(result: ProblemResult) -> str:
    """Equal for the runs of one problem on one model of device."""
    return digest_of(result.op, result.values, result.device.model)


def combined(earlier: ProblemResult | None, later: ProblemResult) -> tuple[ProblemResult, bool]:
    """What stands, and whether it is `later`: that is, unless only `earlier` was finished."""
    if earlier is None:
        return later, True
    if earlier.note is None and later.note is not None:
        return _merged(earlier, later), False
    return _merged(later, earlier), True


def _merged(kept: ProblemResult, dropped: ProblemResult) -> ProblemResult:
    """`kept`, with the faults that `dropped` knew of. Code that was wrong cannot be its winner."""
    known = {
        (each.candidate.identity, each.candidate._is_faulty, each.revision): each
        for each in (*kept._suspects, *_suspects_of(dropped))
    }
    passed = {each.identity for each in kept.candidates if each.status == "ok"}
    probed = {each.identity for each in kept.candidates if each.coverage}

    def is_cleared(suspect: Suspect) -> bool:
        """Passing on other data proves nothing. Passing under a corrected reference does."""
        retried = passed if suspect.candidate._is_faulty else probed
        return suspect.revision != kept._revision and suspect.candidate.identity in retried

    suspects = tuple(each for each in known.values() if not is_cleared(each))
    faults = {s.candidate.identity: s.candidate for s in suspects if s.candidate._is_faulty}
    judged = (
        _convicted(each, faults[each.identity])
        if each.status == "ok" and each.identity in faults
        else each
        for each in kept.candidates
    )
    ranked = sorted(judged, key=lambda each: each.timing is None)
    return replace(kept, candidates=tuple(ranked), _suspects=suspects)


def _suspects_of(result: ProblemResult) -> Iterator[Suspect]:
    for each in result.candidates:
        if each._is_faulty or (each.coverage and (each.coverage.failed or each.coverage.capped)):
            yield Suspect(each, result._revision)
    yield from result._suspects  # last, so that a verdict keeps its first wording


def _convicted(candidate: Candidate, fault: Candidate) -> Candidate:
    detail = f"in an earlier run, {fault.detail}"
    return replace(fault, plan=candidate.plan, config=candidate.config, detail=detail, cached=True)
