"""A results file outlives edits to its op. What ships under one name must be one function."""

import itertools
from collections.abc import Iterable, Sequence

from kernelrig.errors import ArgumentError
from kernelrig.tune.results import ProblemResult, Revision

_NAMED = 5  # problems, in a message


def check_one(problems: Sequence[ProblemResult]) -> None:
    """Raise ArgumentError unless all were tuned with the same arguments and the same reference."""
    first = problems[0]
    for other in problems:
        if names := _differing_arguments(first, other):
            raise ArgumentError(
                f"{first.op} was tuned with different arguments ({', '.join(names)}) at {first} "
                f"and at {other}: tune one version of it into a new results file"
            )
    for one, another in itertools.combinations(_by_revision(problems), 2):
        if one[0]._contradicts(another[0]):
            raise ArgumentError(
                f"the inputs, reference or tolerance of {first.op} changed between its runs at "
                f"{_listed(one)} and at {_listed(another)}: tune the older ones again, or use a "
                "new results file"
            )


def agreeing(
    results: Iterable[ProblemResult], problems: Sequence[ProblemResult]
) -> list[ProblemResult]:
    """Those of `results` whose verdicts are about the same version of the op as `problems`."""
    samples = [group[0] for group in _by_revision(problems)]
    return [
        result
        for result in results
        if result.op == samples[0].op
        and not _differing_arguments(result, samples[0])
        and not any(map(result._contradicts, samples))
    ]


def _differing_arguments(one: ProblemResult, other: ProblemResult) -> list[str]:
    a, b = one.interface, other.interface
    pairs = (pair for pair in itertools.zip_longest(a.args, b.args) if pair[0] != pair[1])
    names = {spec.name for pair in pairs for spec in pair if spec is not None}
    return sorted(names | (a.statics.keys() ^ b.statics.keys()))


def _by_revision(problems: Sequence[ProblemResult]) -> list[list[ProblemResult]]:
    groups: dict[Revision | None, list[ProblemResult]] = {}
    for problem in problems:
        groups.setdefault(problem._revision, []).append(problem)
    return list(groups.values())


def _listed(problems: Sequence[ProblemResult]) -> str:
    more = f" and {len(problems) - _NAMED} more" if len(problems) > _NAMED else ""
    return f"({'; '.join(map(str, problems[:_NAMED]))}{more})"
