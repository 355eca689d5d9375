"""Which variants to keep, when every winner would be too many."""

import math
from collections.abc import Sequence

import numpy as np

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
        distinct = list(dict.fromkeys(pool))
        chosen, worst = _greedy(losses, weights, distinct, max_variants, max_loss or 0.0)
        if worst <= (max_loss if max_loss is not None else math.inf) and worst < math.inf:
            return set(chosen)
    what = f"{max_variants} variants of {problems[0].op} on {problems[0].device.name}"
    if worst == math.inf:
        raise ArgumentError(f"no {what} were found that serve all its problems: allow more")
    raise ArgumentError(f"the best {what} lose {worst:.1%} on a problem: allow more, or more loss")


def _greedy(
    losses: Sequence[dict[Identity, float]],
    weights: Sequence[float],
    pool: Sequence[Identity],
    max_variants: int | None,
    max_loss: float,
) -> tuple[list[Identity], float]:
    """The chosen, and the worst loss that they leave: infinite if a problem is not served.

    Each step takes the variant that serves the most problems that had none; then the one that
    leaves the fewest over a loss that was set; then the one that saves the most time.
    """
    places = {identity: place for place, identity in enumerate(pool)}
    # A row for each variant in the pool, on each problem where it was timed.
    offers = np.array(
        [
            (places[identity], problem, lost)
            for problem, row in enumerate(losses)
            for identity, lost in row.items()
            if identity in places
        ],
        [("variant", np.intp), ("problem", np.intp), ("loss", np.float64)],
    )
    chosen: list[Identity] = []
    least, weight = np.full(len(losses), math.inf), np.array(weights)
    while len(chosen) != max_variants and least.max() > max_loss and offers.size:
        variant, problem, after = offers["variant"], offers["problem"], offers["loss"]
        is_new = np.isinf(least[problem])
        before = np.where(is_new, 0.0, least[problem])
        limit = max_loss or math.inf
        changes = (
            (after - before) * weight[problem],
            (after > limit).astype(float) - (before > limit),
            -is_new.astype(float),
        )
        useful = np.flatnonzero(np.bincount(variant))
        best = useful[np.lexsort([np.bincount(variant, each)[useful] for each in changes])[0]]
        chosen.append(pool[best])
        least[problem[variant == best]] = after[variant == best]
        offers = offers[after < least[problem]]
    return chosen, float(least.max())
