"""Gaussian process regression over discrete points. A point is a row of indices.

The covariance of two points is exp(-sum of weight * distance), with a weight for each `Feature`.
Each is fitted to the data, so a tunable that does not matter stops keeping points apart.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from kernelrig.tune.space import Rows

Floats: TypeAlias = npt.NDArray[np.floating]

# The medians of the log-normal priors, and their width. Targets have a variance of 1.
_WEIGHT = 0.5  # divided by the root of the number of columns
_NOISE = 0.03
_PRIOR_WIDTH = 1.5
_FIT_STEPS = 10
_LEAST_VARIANCE = 1e-6
# Equal times would fit a noise of 0. Covariances in float32 are positive definite only with some.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Feature:
    """A position for each index in one column. A distance is their difference, up to 1."""

    column: int
    positions: Floats

    def distances(self, left: Rows, right: Rows) -> Floats:
        return np.minimum(abs(self.positions[left, None] - self.positions[right]), 1)


class Kernel:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        columns = len({feature.column for feature in features})
        self._prior = np.log([*[_WEIGHT / math.sqrt(columns)] * len(features), _NOISE])
        self._logs = self._prior  # of the weights, and then of the noise

    @property
    def noise(self) -> float:
        return math.exp(self._logs[-1])

    def __call__(self, left: Rows, right: Rows) -> Floats:
        """The covariances. It is quickest with the many points on the left."""
        total = np.zeros((len(left), len(right)), np.float32)
        weighted = zip(self._features, np.exp(self._logs[:-1]), strict=True)
        for column, group in itertools.groupby(weighted, lambda pair: pair[0].column):
            # Few indices are distinct, so each gets a row of a table that the points look up.
            is_used = np.bincount(left[:, column]) > 0
            used, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
            table = sum(weight * each.distances(used, right[:, column]) for each, weight in group)
            total -= np.asarray(table, np.float32).take(places[left[:, column]], axis=0)
        return np.exp(total, out=total)

    def fit(self, points: Rows, targets: Floats) -> None:
        """Climb the posterior of the weights and the noise by RMSprop, from the last fit."""
        count = len(points)
        distances = np.stack(
            [f.distances(points[:, f.column], points[:, f.column]).ravel() for f in self._features]
        )
        for step in range(_FIT_STEPS):
            weights, noise = np.exp(self._logs[:-1]), self.noise
            covariance = np.exp(-weights @ distances).reshape(count, count)
            inverse = np.linalg.inv(covariance + noise * np.eye(count))
            solved = inverse @ targets
            variance = targets @ solved / count  # the likeliest, for these weights
            by_covariance = (np.outer(solved, solved) / variance - inverse) / 2
            by_weights = -weights * (distances @ (by_covariance * covariance).ravel())
            gradient = np.append(by_weights, noise * np.trace(by_covariance))
            gradient -= (self._logs - self._prior) / _PRIOR_WIDTH**2
            if not step:
                squares = gradient**2
            squares = 0.8 * squares + 0.2 * gradient**2
            self._logs = self._logs + 0.4 * 0.9**step * gradient / (np.sqrt(squares) + 0.3)
            self._logs[-1] = max(self._logs[-1], math.log(_LEAST_NOISE))


class Posterior:
    """The `mean` and `deviation` at each of some `candidates`, given `targets` at `points`.

    Points beyond the last target are taken as observed at their mean.
    """

    def __init__(self, kernel: Kernel, points: Rows, targets: Floats, candidates: Rows) -> None:
        self._kernel, self._candidates = kernel, candidates
        covariance = kernel(points, points) + kernel.noise * np.eye(len(points))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        whitened = whitening[: len(targets), : len(targets)] @ targets
        # The posterior covariance of the candidates is their prior one, less `factor @ factor.T`.
        self._factor = kernel(candidates, points) @ whitening.T.astype(np.float32)
        self._variance = 1 - np.einsum("ij,ij->i", self._factor, self._factor)
        self._scale = math.sqrt(np.mean(whitened**2))
        self._updates = np.empty((0, len(candidates)), np.float32)  # more columns of `factor`
        self.mean = self._factor[:, : len(targets)] @ whitened.astype(np.float32)

    @property
    def deviation(self) -> Floats:
        return np.asarray(self._scale * np.sqrt(np.maximum(self._variance, _LEAST_VARIANCE)))

    def assume_mean(self, index: int) -> None:
        """Take a candidate as observed at its mean, which lowers the deviation of those near it."""
        covariance = self._kernel(self._candidates, self._candidates[[index]])[:, 0]
        covariance -= self._factor @ self._factor[index] + self._updates[:, index] @ self._updates
        update = covariance / math.sqrt(max(covariance[index], 0) + self._kernel.noise)
        self._updates = np.vstack([self._updates, update])
        self._variance -= update**2
