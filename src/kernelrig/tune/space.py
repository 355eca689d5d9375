"""The configurations of a plan that meet its constraints, without building them all."""

import functools
import math
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from kernelrig.ops.user_code import UserFunction
from kernelrig.plan.terms import Value, Values

Config: TypeAlias = dict[str, Value]
Rows: TypeAlias = npt.NDArray[np.intp]  # configurations, as the index of each tunable's value

_MAX_ROWS = 4_000_000  # in the table of one group
_MAX_CALLS = 200_000  # of one constraint, ahead of the search
_LONG_ROWS = 512
_CHUNK_ROWS = 4096  # that are turned into dicts at a time
# Rejections in a row, after which drawing at random gives up; and then going in order.
_MAX_REJECTIONS, _MAX_REJECTIONS_IN_ORDER = 200_000, 2_000_000


@dataclass(frozen=True)
class _Group:
    """Tunables that constraints tie together. A row holds the index of a value for each."""

    names: tuple[str, ...]
    rows: npt.NDArray[np.uint32]

    def times(self, other: "_Group") -> "_Group":
        left = np.repeat(self.rows, len(other.rows), axis=0)
        right = np.tile(other.rows, (len(self.rows), 1))
        return _Group(self.names + other.names, np.hstack([left, right]))


_NOTHING = _Group((), np.zeros((1, 0), np.uint32))


class Space:
    """A product of independent groups, each a table of its valid combinations.

    A constraint is called once for each combination of just the tunables that it names. One whose
    table would be too large is left over, and is asked as configurations are drawn.
    """

    def __init__(
        self,
        tunables: Mapping[str, Sequence[Value]],
        constraints: Sequence[UserFunction],
        fixed: Mapping[str, object],
    ) -> None:
        self.tunables, self._constraints, self._fixed = tunables, constraints, fixed
        self._groups = [
            _Group((name,), np.arange(len(values), dtype=np.uint32)[:, None])
            for name, values in tunables.items()
        ]
        self._left_over = [each for each in constraints if not self._apply(each)]
        self.size = math.prod(len(group.rows) for group in self._groups)
        self.is_exact = not self._left_over  # or else `size` is only an upper bound

    def _apply(self, constraint: UserFunction) -> bool:
        names = [name for name in constraint.names if name in self.tunables]
        touched = [group for group in self._groups if set(group.names) & set(names)]
        counts = [len(self.tunables[name]) for name in names]
        rows = math.prod(len(group.rows) for group in touched)
        if (
            rows > _MAX_ROWS
            or min(rows, math.prod(counts)) > _MAX_CALLS
            or math.prod(counts) >= 2**63
        ):
            return False
        merged = functools.reduce(_Group.times, touched, _NOTHING)
        columns = merged.rows[:, [merged.names.index(name) for name in names]]
        codes = np.ravel_multi_index(tuple(columns.T), counts) if names else np.zeros(1, int)
        _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
        verdicts = np.array(
            [
                bool(constraint({**self._fixed, **self._named(names, row)}))
                for row in columns[firsts].tolist()
            ],
            bool,
        )
        kept = _Group(merged.names, merged.rows[verdicts[inverse]])
        self._groups = [*(g for g in self._groups if not set(g.names) & set(names)), kept]
        return True

    def _named(self, names: Sequence[str], row: Sequence[int]) -> Config:
        return {name: self.tunables[name][index] for name, index in zip(names, row, strict=True)}

    def used_values(self) -> set[tuple[str, Value]]:
        """Each tunable's name, with each of its values that the constraints leave in the tables."""
        return {
            (name, self.tunables[name][index])
            for group in self._groups
            for name, column in zip(group.names, group.rows.T, strict=True)
            for index in np.unique(column).tolist()
        }

    def __contains__(self, config: Values) -> bool:
        listed = config.keys() == self.tunables.keys()
        return (
            listed
            and all(config[n] in self.tunables[n] for n in config)
            and self._meets(self._constraints, config)
        )

    def _meets(self, constraints: Sequence[UserFunction], config: Values) -> bool:
        return all(constraint({**self._fixed, **config}) for constraint in constraints)

    def __iter__(self) -> Iterator[Config]:
        configs = self._combinations()
        return configs if self.is_exact else (c for c in configs if self._meets(self._left_over, c))

    def _combinations(self) -> Iterator[Config]:
        """Most are made by merging just two dicts: a row of a long table, and all the rest."""
        inner, outer = _NOTHING, sorted(self._groups, key=lambda group: len(group.rows))
        while outer and len(inner.rows) < _LONG_ROWS:  # the largest first, so this stays small
            inner = inner.times(outer.pop())
        for first in range(0, len(inner.rows) if self.size else 0, _CHUNK_ROWS):
            rows = inner.rows[first : first + _CHUNK_ROWS].tolist()
            table = [self._named(inner.names, row) for row in rows]
            for index in range(self.size // len(inner.rows)):
                yield from map(self._at(index, outer).__or__, table)

    def _at(self, index: int, groups: Sequence[_Group]) -> Config:
        config: Config = dict.fromkeys(self.tunables, 0)  # for the declared order
        for group in groups:
            index, row = divmod(index, len(group.rows))
            config |= self._named(group.names, group.rows[row].tolist())
        return config

    def shuffled(self, rng: random.Random) -> Iterator[Config]:
        """Each configuration once, in random order: a Fisher-Yates shuffle that is never stored.

        Where draws find nothing for long, the rest come in order.
        """
        moved: dict[int, int] = {}
        drawn: set[tuple[Value, ...]] = set()
        rejections = 0
        for position in range(self.size):
            chosen = rng.randrange(position, self.size)
            index = moved.get(chosen, chosen)
            moved[chosen] = moved.pop(position, position)
            if self._meets(self._left_over, config := self._at(index, self._groups)):
                rejections = 0
                if not self.is_exact:
                    drawn.add(tuple(config.values()))
                yield config
            elif (rejections := rejections + 1) > _MAX_REJECTIONS:
                yield from (each for each in self._in_order() if tuple(each.values()) not in drawn)
                return

    def _in_order(self) -> Iterator[Config]:
        """Like iterating, but it gives up with a warning where that could take hours."""
        rejections = 0
        for config in self._combinations():
            if self._meets(self._left_over, config):
                rejections = 0
                yield config
            elif (rejections := rejections + 1) > _MAX_REJECTIONS_IN_ORDER:
                names = (n for n in self.tunables if any(n in c.names for c in self._left_over))
                warnings.warn(
                    f"the search stopped early: the constraints on {', '.join(names)} refused "
                    f"{_MAX_REJECTIONS_IN_ORDER:,} configurations in a row, of {self.size:,}. "
                    "Give those tunables fewer values, put constraints that name only two or three "
                    "of them first, or list the valid configurations with kr.configs",
                    RuntimeWarning,
                    stacklevel=1,
                )
                return

    def sample(self, rng: np.random.Generator, count: int) -> Rows:
        """All of the tables' combinations, or if they are more than `count`, so many at random.

        As with `near`, some may repeat, and some may fail a constraint that was left over.
        """
        rows = np.empty((min(self.size, count), len(self.tunables)), np.intp)
        rest = np.arange(len(rows))
        for group in self._groups:
            if self.size <= count:
                rest, chosen = np.divmod(rest, len(group.rows))
            else:
                chosen = rng.integers(len(group.rows), size=count)
            rows[:, self._columns(group)] = group.rows[chosen]
        return rows

    def near(self, row: Rows, rng: np.random.Generator, count: int) -> Rows:
        """For each group, the `count` rows that differ least from `row`, and only in that group."""
        found = []
        for group in self._groups:
            columns = self._columns(group)
            changes = (group.rows != row[columns]).sum(axis=1) + rng.random(len(group.rows))
            chosen = np.argpartition(changes, min(count, len(changes) - 1))[:count]
            found.append(rows := np.tile(row, (len(chosen), 1)))
            rows[:, columns] = group.rows[chosen]
        return np.concatenate(found)

    def _columns(self, group: _Group) -> list[int]:
        return [list(self.tunables).index(name) for name in group.names]
