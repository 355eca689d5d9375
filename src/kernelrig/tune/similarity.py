"""What an op's other problems can teach the search of a new one."""

import heapq
import math
from collections.abc import Iterable

from kernelrig.plan.terms import Value
from kernelrig.tune.results import ProblemResult
from kernelrig.tune.search import Times

_NEAREST = 4
_UNLIKE = math.log(16)  # two values that are not sizes count as sizes in this ratio


def nearest_times(problem: ProblemResult, others: Iterable[ProblemResult]) -> list[Times]:
    """Those of the most similar few of `others`, on the same model of device, the nearest first."""
    alike = (
        each
        for each in others
        if each.best and (each.op, each.device.hardware) == (problem.op, problem.device.hardware)
    )

    def distance(other: ProblemResult) -> float:
        return sum(_gap(value, other.values.get(name)) for name, value in problem.values.items())

    # What a guard skipped says nothing about another problem.
    return [
        {c._point: c.time_us for c in each.candidates if c.status != "skipped"}
        for each in heapq.nsmallest(_NEAREST, alike, key=distance)
    ]


def _gap(ours: Value, theirs: Value | None) -> float:
    if type(ours) is int and type(theirs) is int and min(ours, theirs) > 0:
        return abs(math.log(ours / theirs))
    return 0 if ours == theirs else _UNLIKE
