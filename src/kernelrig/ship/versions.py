"""A results file outlives edits to its op. What ships under one name must be one function."""

import collections
import itertools
from collections.abc import Sequence

from kernelrig.abi.signature import digest_of
from kernelrig.errors import ArgumentError
from kernelrig.tune.results import ProblemResult

_NAMED = 5  # problems, in a message


def same_arguments(one: ProblemResult, other: ProblemResult) -> bool:
    return one.op == other.op and not _differing_arguments(one, other)


def check_arguments(problems: Sequence[ProblemResult]) -> None:
    first = problems[0]
    for other in problems:
        if names := _differing_arguments(first, other):
            raise ArgumentError(
                f"{first.op} was tuned with different arguments ({', '.join(names)}) at {first} "
                f"and at {other}: tune one version of it into a new results file"
            )


def check_reference(problems: Sequence[ProblemResult]) -> None:
    by_maker: dict[str, dict[str, list[ProblemResult]]] = collections.defaultdict(dict)
    for problem in problems:
        if revision := problem._revision:
            by_maker[revision.maker].setdefault(revision.fingerprint, []).append(problem)
    for one, *others in (groups.values() for groups in by_maker.values()):
        if others:
            raise ArgumentError(
                f"the inputs, reference or tolerance of {one[0].op} changed between its runs at "
                f"{_listed(one)} and at {_listed(others[0])}: tune the older ones again, or use a "
                "new results file"
            )


def _differing_arguments(one: ProblemResult, other: ProblemResult) -> list[str]:
    a, b = one.interface, other.interface
    pairs = (
        (mine, theirs)
        for mine, theirs in itertools.zip_longest(a.args, b.args)
        if digest_of(mine) != digest_of(theirs)  # unlike !=, this finds a default of NaN unchanged
    )
    names = {spec.name for pair in pairs for spec in pair if spec is not None}
    return sorted(names | (a.statics.keys() ^ b.statics.keys()))


def _listed(problems: Sequence[ProblemResult]) -> str:
    more = f" and {len(problems) - _NAMED} more" if len(problems) > _NAMED else ""
    return f"({'; '.join(map(str, problems[:_NAMED]))}{more})"
