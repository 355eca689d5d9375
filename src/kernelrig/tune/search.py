"""Which configuration to try next. A search knows nothing of devices."""

import collections
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelrig import _extras
from kernelrig.plan.terms import Value
from kernelrig.tune.space import Config, Space

NAMES = ("exhaustive", "random", "bayes", "tpe")


@dataclass(frozen=True)
class Point:
    plan: str
    items: tuple[tuple[str, Value], ...]

    @classmethod
    def of(cls, plan: str, config: Config) -> "Point":
        return cls(plan, tuple(config.items()))

    @property
    def config(self) -> Config:
        return dict(self.items)

    def is_in(self, spaces: Mapping[str, Space]) -> bool:
        return self.plan in spaces and self.config in spaces[self.plan]


Times: TypeAlias = Mapping[Point, float | None]  # of one problem, in µs; None for a failure


class Sweep:
    """The points in `first`, then the plans in turns: each in order, or shuffled by a seed."""

    learns = False  # whether what it is told changes what it asks

    def __init__(self, spaces: Mapping[str, Space], first: Sequence[Point], seed: int | None):
        self._seen: set[Point] = set()
        self._first = collections.deque(point for point in first if point.is_in(spaces))
        self._spaces, self._seed = spaces, seed
        self._rest = self._suggestions()

    def ask(self) -> Point | None:
        """A point that has not been given before, or None when there are no more."""
        for point in itertools.chain(iter(self._pop_first, None), self._rest):
            if point not in self._seen:
                self._seen.add(point)
                return point
        return None

    def _pop_first(self) -> Point | None:
        return self._first.popleft() if self._first else None

    def _suggestions(self) -> Iterator[Point]:
        seed = self._seed
        turns = collections.deque(
            (name, iter(space) if seed is None else space.shuffled(random.Random(seed)))
            for name, space in self._spaces.items()
        )
        while turns:
            name, configs = turns.popleft()
            if (config := next(configs, None)) is not None:
                turns.append((name, configs))
                yield Point.of(name, config)

    def tell(self, point: Point, time_us: float | None, *, skipped: bool = False) -> None:
        """`time_us` is None for a failure, and if a guard `skipped` it."""


class Tpe(Sweep):
    """Optuna's tree-structured Parzen estimator. If it keeps repeating itself, a random point."""

    learns = True
    _TRIES = 8

    def __init__(self, spaces: Mapping[str, Space], first: Sequence[Point], seed: int) -> None:
        super().__init__(spaces, first, seed)
        self._optuna = optuna = _extras.require("optuna", "tpe")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))

    def _distributions(self, plan: str) -> dict[str, Any]:
        """Numbers go by their rank, so that 64 lies between 32 and 128."""
        kinds = self._optuna.distributions
        found = {"plan": kinds.CategoricalDistribution(list(self._spaces))}
        for name, values in self._spaces[plan].tunables.items():
            if any(isinstance(value, str) for value in values):
                found[f"{plan}.{name}"] = kinds.CategoricalDistribution(range(len(values)))
            else:
                found[f"{plan}.{name}"] = kinds.IntDistribution(0, len(values) - 1)
        return found

    def _ranked(self, plan: str) -> dict[str, list[Value]]:
        tunables = self._spaces[plan].tunables.items()
        return {n: sorted(values, key=lambda v: (isinstance(v, str), v)) for n, values in tunables}

    def ask(self) -> Point | None:
        for _ in range(0 if self._first else self._TRIES):
            trial = self._study.ask()
            plan = trial.suggest_categorical("plan", list(self._spaces))
            kinds, config = self._distributions(plan), {}
            for name, values in self._ranked(plan).items():
                key = f"{plan}.{name}"
                if hasattr(kinds[key], "choices"):
                    config[name] = values[trial.suggest_categorical(key, kinds[key].choices)]
                else:
                    config[name] = values[trial.suggest_int(key, 0, len(values) - 1)]
            # `tell` adds the finished trial, as it does for points that came from elsewhere.
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
            if (point := Point.of(plan, config)) not in self._seen and config in self._spaces[plan]:
                self._seen.add(point)
                return point
        return super().ask()

    def tell(self, point: Point, time_us: float | None, *, skipped: bool = False) -> None:
        ranked = self._ranked(point.plan)
        params = {f"{point.plan}.{name}": ranked[name].index(value) for name, value in point.items}
        self._study.add_trial(
            self._optuna.trial.create_trial(
                params={"plan": point.plan, **params},
                distributions=self._distributions(point.plan),
                value=math.inf if time_us is None else time_us,
            )
        )
