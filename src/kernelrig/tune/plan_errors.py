"""Telling an error in a plan's function from one that only some of its configurations meet.

An exception that every configuration meets ends the run. A large space is given up sooner: when
every value of each tunable has failed, and 4,096 configurations have raised or 256 have launches
that do not fit their kernels.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from kernelrig.errors import OpError
from kernelrig.plan.terms import Value
from kernelrig.tune.search import Point
from kernelrig.tune.space import Space

Stage: TypeAlias = Literal["tracing", "checking"]  # the second: a step against its compiled kernel

# In a larger space, this many errors and no success are taken to speak for the rest. Checking
# needs a compilation for each, so it gives up sooner.
_ENOUGH: dict[Stage, int] = {"tracing": 4096, "checking": 256}


@dataclass
class _Errors:
    first: OpError
    untried: set[tuple[str, Value]]  # each value of a tunable that no failure has had
    count: int = 0


class PlanErrors:
    """An error that no configuration of a plan gets past is the op's, and ends the run."""

    def __init__(self, spaces: Mapping[str, Space]) -> None:
        self._spaces = spaces
        self._errors: dict[tuple[str, Stage], _Errors] = {}
        self._passed: collections.defaultdict[Stage, set[str]] = collections.defaultdict(set)

    def passed(self, point: Point, stage: Stage) -> None:
        self._passed[stage].add(point.plan)

    def failed(self, point: Point, stage: Stage, error: OpError) -> None:
        """Raises the plan's first error once many configurations, with every value, have failed."""
        if point.plan in self._passed[stage]:
            return
        if (errors := self._errors.get((point.plan, stage))) is None:
            untried = self._spaces[point.plan].used_values()
            errors = self._errors[point.plan, stage] = _Errors(error, untried)
        errors.count += 1
        errors.untried.difference_update(point.items)
        if errors.count >= _ENOUGH[stage] and not errors.untried:
            raise errors.first

    def conclude(self) -> None:
        """Every configuration has been tried: raise an error that none of a plan's got past."""
        for (plan, stage), errors in self._errors.items():
            if plan not in self._passed[stage]:
                raise errors.first
