"""Bayesian optimisation: try next what could be fastest, by a model of the results so far.

Each plan has a Gaussian process of its speed, in which a failure counts as a speed of 0. The
results of other problems are in it too, with the problem as one more column, so the fit decides
how far to trust them.
"""

import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from kernelrig.plan.terms import Value
from kernelrig.tune.gaussian_process import Feature, Floats, Kernel, Posterior
from kernelrig.tune.search import Point, Sweep, Times
from kernelrig.tune.space import Config, Rows, Space

Row: TypeAlias = tuple[int, ...]  # a configuration, as the index of each tunable's value
Speeds: TypeAlias = dict[Row, float]

# How many deviations above its mean a configuration is rated. Taking these in turn gives each
# batch both safe guesses and bold ones.
_OPTIMISM = tuple(np.linspace(0.5, 3, 8).tolist())
_FIRST_RESULTS = 8  # before which configurations are drawn at random
# Taken off a rating for each value such as 48, since 32 and 64 tend to be faster. It is in standard
# deviations of the speed, and is divided by the number of results, so that they soon outweigh it.
_UNEVEN_PENALTY = 20
_REFIT_GROWTH = 1 / 8  # of the number of results, after which the model is fitted again
# These bound the cost of a suggestion, whatever the size of the space and the length of the run.
_SAMPLED = 4096  # configurations that are rated
_PARENTS, _NEIGHBOURS = 8, 128  # in a larger space, so many near each of the fastest are rated too
_MAX_OWN, _MAX_OTHERS = 160, 96  # results in the model, of this problem and of the others
_MAX_PENDING = 64


class Bayes(Sweep):
    """`others` are the results of the op's other problems, the most similar first."""

    learns = True

    def __init__(
        self,
        spaces: Mapping[str, Space],
        first: Sequence[Point],
        seed: int,
        others: Sequence[Times] = (),
    ) -> None:
        super().__init__(spaces, first, seed)
        self._plans = {
            name: _PlanSearch(space, seed, (_of_plan(name, times) for times in others))
            for name, space in spaces.items()
        }
        self._open = dict(self._plans)  # those with configurations left

    def ask(self) -> Point | None:
        # BLAS threads would fight the compilers for the cores, and disturb a CPU's timings.
        with _thread_pools().limit(limits=1, user_api="blas"):
            point = super().ask()
        if point is not None:  # it may be one of `first`
            self._plans[point.plan].mark_pending(point.config)
        return point

    def _suggestions(self) -> Iterator[Point]:
        while self._open:
            name = min(self._open, key=self._turn)
            if (config := self._open[name].suggest()) is None:
                del self._open[name]
            else:
                yield Point.of(name, config)

    def _turn(self, name: str) -> float:
        """The plan with the lowest value goes next. Faster plans get more of the tries.

        A slow plan may only have been unlucky, so it still gets about the square root of the
        number of tries that the fastest gets.
        """
        plan, best = self._plans[name], max(each.best_speed for each in self._plans.values())
        return plan.tries / ((plan.best_speed / (best or 1)) ** 4 + 1 / (1 + plan.evaluations))

    def tell(self, point: Point, time_us: float | None, *, skipped: bool = False) -> None:
        self._plans[point.plan].tell(point.config, _speed(time_us), skipped)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _speed(time_us: float | None) -> float:
    return 0 if time_us is None else 1 / max(time_us, 1e-3)


def _of_plan(name: str, times: Times) -> list[tuple[Config, float]]:
    return [(point.config, _speed(us)) for point, us in times.items() if point.plan == name]


class _PlanSearch:
    def __init__(
        self, space: Space, seed: int, others: Iterator[Sequence[tuple[Config, float]]]
    ) -> None:
        self._space, self._rng = space, np.random.default_rng(seed)
        self._indices = {
            name: {value: index for index, value in enumerate(values)}
            for name, values in space.tunables.items()
        }
        self._speeds: Speeds = {}
        self._pending: dict[Row, None] = {}  # in the order in which they were asked for
        self._others = self._kept(others)
        self._kernel = Kernel(_features([*space.tunables.values()], 1 + len(self._others)))
        self._rated: Iterator[Row] = iter(())
        self._refit_at = 0.0  # a number of results
        self._optimism = itertools.cycle(_OPTIMISM)
        self._shuffled = map(self._row, space.shuffled(random.Random(seed)))
        self.best_speed, self.evaluations = 0.0, 0

    @property
    def tries(self) -> int:
        return len(self._speeds) + len(self._pending)

    def mark_pending(self, config: Config) -> None:
        if self._is_new(row := self._row(config)):
            self._pending[row] = None

    def tell(self, config: Config, speed: float, skipped: bool) -> None:
        self._pending.pop(row := self._row(config), None)
        self._speeds[row] = speed
        self.best_speed = max(self.best_speed, speed)
        self.evaluations += not skipped

    def suggest(self) -> Config | None:
        row = next(self._rated, None) if len(self._speeds) < self._refit_at else None
        if row is None:
            self._refit_at = len(self._speeds) * (1 + _REFIT_GROWTH) + 1
            self._rated = itertools.islice(self._best_rated(), _MAX_PENDING)
            # A sample may hold nothing that is new and valid, though the space does.
            row = next(itertools.chain(self._rated, filter(self._is_new, self._shuffled)), None)
        if row is None:
            return None
        self._pending[row] = None
        return self._config(row)

    def _best_rated(self) -> Iterator[Row]:
        """Each is chosen as if those before it had been timed, so that a batch spreads out."""
        problems = [_thinned(self._speeds, _MAX_OWN), *self._others]
        candidates = self._candidates(problems)
        posterior = self._posterior(problems, candidates)
        noise = self._rng.gumbel(size=len(candidates))
        expected = noise if posterior is None else posterior.mean + 1e-3 * noise  # for ties
        penalty = _UNEVEN_PENALTY / max(sum(map(len, problems)), _FIRST_RESULTS)
        for column, values in enumerate(self._space.tunables.values()):
            expected -= penalty * np.array([*map(_is_uneven, values)])[candidates[:, column]]
        while True:
            ratings = expected + (next(self._optimism) * posterior.deviation if posterior else 0)
            while True:
                if ratings[index := int(ratings.argmax())] == -np.inf:
                    return
                ratings[index] = expected[index] = -np.inf
                row = tuple(candidates[index, :-1].tolist())
                if self._is_new(row) and (self._space.is_exact or self._config(row) in self._space):
                    break
            yield row
            if posterior:
                posterior.assume_mean(index)

    def _candidates(self, problems: Sequence[Speeds]) -> Rows:
        """The rows to rate. A last column has the number of the problem, which for ours is 0."""
        rows = [self._space.sample(self._rng, _SAMPLED)]
        if self._space.size > _SAMPLED:
            for parent in _fastest_first(next(filter(None, problems), {}))[:_PARENTS]:
                rows.append(self._space.near(np.array(parent), self._rng, _NEIGHBOURS))
        return np.pad(np.concatenate(rows), ((0, 0), (0, 1)))

    def _posterior(self, problems: Sequence[Speeds], candidates: Rows) -> Posterior | None:
        """None while there is too little to learn from."""
        points = [(*row, number) for number, speeds in enumerate(problems) for row in speeds]
        targets = np.concatenate([_relative(speeds) for speeds in problems])
        if len(points) < _FIRST_RESULTS or not targets.std():
            return None
        targets = (targets - targets.mean()) / targets.std()
        self._kernel.fit(np.array(points), targets)
        pending = [(*row, 0) for row in self._pending][-_MAX_PENDING:]
        return Posterior(self._kernel, np.array(points + pending), targets, candidates)

    def _kept(self, others: Iterator[Sequence[tuple[Config, float]]]) -> list[Speeds]:
        """The results of the first few problems, as far as this one's space has them."""
        kept, room = [], _MAX_OTHERS
        for results in others:
            speeds = {self._row(each): speed for each, speed in results if each in self._space}
            if speeds:
                kept.append(_thinned(speeds, room))
                if not (room := room - len(kept[-1])):
                    break
        return kept

    def _is_new(self, row: Row) -> bool:
        return row not in self._speeds and row not in self._pending

    def _row(self, config: Config) -> Row:
        return tuple(indices[config[name]] for name, indices in self._indices.items())

    def _config(self, row: Row) -> Config:
        tunables = self._space.tunables.items()
        return {name: values[index] for (name, values), index in zip(tunables, row, strict=True)}


def _relative(speeds: Speeds) -> Floats:
    best = max(speeds.values(), default=0) or 1
    return np.array([speed / best for speed in speeds.values()])


def _fastest_first(speeds: Speeds) -> list[Row]:
    return sorted(speeds, key=speeds.__getitem__, reverse=True)


def _thinned(speeds: Speeds, count: int) -> Speeds:
    """At most `count`: half are the fastest, and half are spread evenly over the rest."""
    if len(speeds) <= count:
        return speeds
    ranked, half = _fastest_first(speeds), count // 2
    spread = np.linspace(half, len(ranked) - 1, count - half).astype(int).tolist()
    return {ranked[place]: speeds[ranked[place]] for place in (*range(half), *spread)}


def _features(tunables: Sequence[Sequence[Value]], problems: int) -> list[Feature]:
    """Values differ by being unequal; numbers also by rank, and by being a power of two or not."""
    features = [Feature(len(tunables), np.arange(problems, dtype=float))]
    for column, values in enumerate(tunables):
        features.append(Feature(column, np.arange(len(values), dtype=float)))
        if len(values) > 1 and not any(isinstance(value, str) for value in values):
            ranks = np.argsort(np.argsort(values))
            features.append(Feature(column, ranks / ranks.max()))
            powers = np.array([_is_power_of_two(value) for value in values], float)
            if powers.std():
                features.append(Feature(column, powers))
    return features


def _is_power_of_two(value: Value) -> bool:
    """0 counts as one."""
    return isinstance(value, int) and not value & (value - 1)


def _is_uneven(value: Value) -> bool:
    """Whether it is a size such as 48. Small counts, such as 3 stages, are not uneven."""
    return isinstance(value, int) and value > 8 and not _is_power_of_two(value)
