"""What all the problems of an op, on one model of device, have shown about each variant."""

from collections import defaultdict
from collections.abc import Sequence

from kernelrig.plan.coverage import Coverage, Difference, differences
from kernelrig.ship.choice import Identity
from kernelrig.tune.results import Candidate, ProblemResult, assignments


class Evidence:
    """A fault that one problem brought to light counts against the variant in all of them."""

    def __init__(self, problems: Sequence[ProblemResult]) -> None:
        self._probed: defaultdict[Identity, list[Coverage]] = defaultdict(list)
        self._faults: defaultdict[Identity, list[tuple[ProblemResult, str]]] = defaultdict(list)
        for problem in problems:
            for each in (*(known.candidate for known in problem._suspects), *problem.candidates):
                if each.coverage:
                    self._probed[each.identity].append(each.coverage)
                elif each._is_faulty:
                    self._faults[each.identity].append((problem, each.detail))

    def coverage(self, problem: ProblemResult, candidate: Candidate) -> Coverage | None:
        """What `candidate` may serve besides `problem`. None if it was never probed."""
        if not (probed := self._probed[candidate.identity]):
            return None
        own = candidate.coverage or probed[-1]
        failed: dict[Difference, str] = {}
        for other, detail in self._faults[candidate.identity]:
            if kinds := [*differences(problem.interface, problem.values, other.values)]:
                failed["empty" if "empty" in kinds else kinds[0]] = (
                    f"at {assignments(other.shape)}, {detail}"
                )
        capped: dict[str, str] = {}
        for coverage in (*probed, own):
            failed |= coverage.failed
            capped |= coverage.capped
        return Coverage(failed, own.pinned, capped)
