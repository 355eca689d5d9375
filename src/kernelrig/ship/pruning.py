"""Which variants to keep, when every winner would be too many."""

import math
from collections.abc import Sequence

from kernelrig.errors import ArgumentError
from kernelrig.tune.results import Candidate, Identity, ProblemResult


def loss(problem: ProblemResult, candidate: Candidate) -> float:
    """How much slower than the winner it is, as a fraction."""
    best_us = problem.candidates[0].time_us
    return max((candidate.time_us or 0) / best_us - 1, 0.0) if best_us else 0.0


def choose(
    problems: Sequence[ProblemResult], max_variants: int | None, max_loss: float | None
) -> set[Identity]:
    """Few variants that between them serve all the problems of one op on one model of device.

    Only a probed variant can serve untuned shapes, and only an audited one without a warning is
    beyond doubt. So the others are taken only if need be.
    """
    losses = [
        {c.identity: loss(p, c) for c in reversed(p.candidates) if c.timing} for p in problems
    ]
    trusted = [(p, c) for p in problems for c in p.candidates if not c.warnings or c is p.best]
    probed = [c.identity for p, c in trusted if c.coverage or c is p.best]
    audited = [c.identity for _, c in trusted if c._is_audited]
    weights = [p.calls * (p.candidates[0].time_us or 1) for p in problems]
    for pool in (probed, probed + audited, [each for row in losses for each in row]):
        chosen = _greedy(losses, weights, list(dict.fromkeys(pool)), max_variants, max_loss or 0.0)
        worst = max(_least(row, chosen) for row in losses)
        if worst <= (max_loss if max_loss is not None else math.inf) and worst < math.inf:
            return set(chosen)
    what = f"{max_variants} variants of {problems[0].op} on {problems[0].device.name}"
    if worst == math.inf:
        raise ArgumentError(f"no {what} were found that serve all its problems: allow more")
    raise ArgumentError(f"the best {what} lose {worst:.1%} on a problem: allow more, or more loss")


def _least(row: dict[Identity, float], chosen: Sequence[Identity]) -> float:
    return min((row.get(each, math.inf) for each in chosen), default=math.inf)


def _greedy(
    losses: Sequence[dict[Identity, float]],
    weights: Sequence[float],
    pool: Sequence[Identity],
    max_variants: int | None,
    max_loss: float,
) -> list[Identity]:
    chosen: list[Identity] = []
    now = [math.inf] * len(losses)

    def after(each: Identity) -> list[float]:
        return [min(least, row.get(each, math.inf)) for least, row in zip(now, losses, strict=True)]

    def cost(each: Identity) -> tuple[int, int, float]:
        """Problems not served, then problems over a loss that was set, then time lost."""
        served = [
            (lost, weight)
            for lost, weight in zip(after(each), weights, strict=True)
            if lost < math.inf
        ]
        over = sum(lost > max_loss for lost, _ in served) if max_loss else 0
        return len(losses) - len(served), over, sum(lost * weight for lost, weight in served)

    while len(chosen) != max_variants and max(now) > max_loss:
        useful = [each for each in pool if after(each) != now]
        if not useful:
            break
        chosen.append(min(useful, key=cost))
        now = after(chosen[-1])
    return chosen
