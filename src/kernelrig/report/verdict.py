"""Whether a problem's winner changed its speed between two runs, or only the machine did.

An interval describes one run, and two runs differ by more than that. Before a difference counts:

1. The code must have changed. If the faster winner's plan and binaries were also timed in the
   slower run, something else moved the time. Only this rule can tell a process that takes one of
   two cores from a regression, as that doubles a time and leaves its interval narrow.
2. The near ends of the intervals are compared, each widened to its finalists' median width.
3. The ratio is divided by `_BETWEEN_RUNS`.
4. If the baseline was slower in the slower run too, the ratio is divided by that drift, up to
   `_MAX_DRIFT`.
"""

import statistics
from typing import Literal, TypeAlias

from kernelrig.measure.timing.result import Timing
from kernelrig.tune.results import Candidate, ProblemResult

Verdict: TypeAlias = Literal[
    "failing", "slower", "unclear", "same", "faster", "fixed", "added", "removed"
]

# An interval covers only the scatter within one run. Memory pages, clocks and other processes
# differ between runs, so a verdict needs this factor to spare. benchmarks/false_alarms.py tests it.
_BETWEEN_RUNS = {"gpu": 1.02, "cpu": 1.5}
# A threaded library on a busy CPU can stall tenfold or more, which says little of the kernel.
_MAX_DRIFT = 2.0


def judge(old: ProblemResult, new: ProblemResult, threshold: float) -> tuple[Verdict, str]:
    """The verdict, and its reason where the times do not speak for themselves."""
    if not new._is_finished:
        return "unclear", "the new run did not finish"
    before, after = old.best, new.best
    if not (after and after.timing):
        return ("failing", why_no_winner(new)) if before else ("same", "neither has a winner")
    if not old._is_finished:
        return "unclear", "the old run did not finish"
    if not (before and before.timing):
        return "fixed", ""
    if before.timing.cold != after.timing.cold:
        return "unclear", "only one was timed with a cold cache"
    if min(before.timing.interval_us[0], after.timing.interval_us[0]) <= 0:
        return "unclear", "a time is too short for the device's clock"

    limit, ratio = 1 + threshold, after.timing.time_us / before.timing.time_us
    # From here on the question is one-sided: is `slow` really slower than `fast`?
    fast, slow = (old, new) if ratio >= 1 else (new, old)
    quick, late = (before, after) if ratio >= 1 else (after, before)
    assert quick.timing is not None
    assert late.timing is not None
    same_device = old.device.model == new.device.model
    if same_device and _holds(slow, quick):
        if max(ratio, 1 / ratio) <= limit:
            return "same", ""
        return "unclear", "the faster winner's binary ran in both, so the code is not the cause"
    if late.timing.interval_us[1] / quick.timing.interval_us[0] <= limit:
        return "same", ""

    least = _bounds_us(slow, late.timing)[0] / _bounds_us(fast, quick.timing)[1]
    if least <= limit:
        return "unclear", "the intervals reach across the threshold"
    least /= max(_BETWEEN_RUNS[each.device.kind] for each in (old, new))
    if least <= limit:
        return "unclear", "runs on such a device differ by this much"
    if same_device and least / min(_drift(fast, slow), _MAX_DRIFT) <= limit:
        return "unclear", "the baseline moved with it"
    return "slower" if ratio > 1 else "faster", ""


def why_no_winner(problem: ProblemResult) -> str:
    return f"no valid candidate: {problem.tally or 'none was tried'}"


def _holds(problem: ProblemResult, candidate: Candidate) -> bool:
    """Whether that very plan, with those very binaries, was valid and timed on `problem`."""
    return candidate.plan_digest is not None and any(
        each.timing and each.identity == candidate.identity for each in problem.candidates
    )


def _bounds_us(problem: ProblemResult, winner: Timing) -> tuple[float, float]:
    """The winner's interval, widened to the finalists' median width: its own may be chance."""
    widths = [
        (each.timing.interval_us[1] - each.timing.interval_us[0]) / each.timing.time_us
        for each in problem.candidates
        if each.finalist and each.timing and each.timing.time_us > 0
    ]
    usual = 1 + statistics.median(widths or [0]) / 2
    low, high = winner.interval_us
    return min(low, winner.time_us / usual), max(high, winner.time_us * usual)


def _drift(fast: ProblemResult, slow: ProblemResult) -> float:
    """How much slower the baseline was in the slower run."""
    return slow.baseline_us / fast.baseline_us if slow.baseline_us and fast.baseline_us else 1
