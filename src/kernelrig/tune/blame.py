"""Telling a fault in an op's file from a fault in some of its configurations."""

import collections
from typing import Literal, TypeAlias

from kernelrig.errors import OpError

Stage: TypeAlias = Literal["tracing", "fitting"]  # the second: a launch to its compiled kernel

_FAULTS_TO_GIVE_UP = 16


class Blame:
    """A fault that no configuration of a plan gets past is the op's, and ends the run, once."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, Stage], OpError] = {}
        self._counts: collections.Counter[tuple[str, Stage]] = collections.Counter()
        self._passed: set[tuple[str, Stage]] = set()

    def passed(self, plan: str, stage: Stage) -> None:
        self._passed.add((plan, stage))

    def failed(self, plan: str, stage: Stage, fault: OpError) -> None:
        first = self._first.setdefault((plan, stage), fault)
        self._counts[plan, stage] += 1
        if self._counts[plan, stage] == _FAULTS_TO_GIVE_UP and (plan, stage) not in self._passed:
            raise first

    def conclude(self) -> None:
        for place, fault in self._first.items():
            if place not in self._passed:
                raise fault
