"""Merging the runs of one problem."""

from collections.abc import Iterable

from kernelrig.abi.signature import digest_of
from kernelrig.tune.results import ProblemResult
from kernelrig.tune.storage.known_failures import carry_over


def record_key(result: ProblemResult) -> str:
    """Equal for the runs of one problem on one model of device, under one driver."""
    return digest_of(result.op, result.values, result.device.model)


def problem_key(result: ProblemResult) -> str:
    """Equal for the runs of one problem on one model of device, under any driver."""
    return digest_of(result.op, result.values, result.device.hardware)


def replaces(later: ProblemResult, earlier: ProblemResult) -> bool:
    """The later run counts, unless it was interrupted and the earlier was not."""
    return later._is_finished or not earlier._is_finished


def latest_by_size(results: Iterable[ProblemResult], size: str) -> list[ProblemResult]:
    """Of results that differ only in `size`: the one that counts for each value, in their order."""
    latest: dict[int, ProblemResult] = {}
    for result in results:
        value = int(result.values[size])
        if value not in latest or replaces(result, latest[value]):
            latest[value] = result
    return [latest[value] for value in sorted(latest)]


def merged(earlier: ProblemResult, later: ProblemResult) -> ProblemResult:
    """The one that counts, with the failures that both found."""
    return carry_over(earlier, later) if replaces(later, earlier) else carry_over(later, earlier)
