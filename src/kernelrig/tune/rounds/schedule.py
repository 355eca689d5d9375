"""The policy of screening: how many candidates start, which runs next, and when it is over.

It knows only plans' names, times and a clock, so it runs no code and touches no device.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from kernelrig.tune.budget import Share

MARGINS = {"gpu": 1.15, "cpu": 1.4}  # a candidate that takes this times the best cannot win
_MAX_LATE_REJECTIONS = 500  # past the budget, in search of a first candidate that can run
_MAX_REJECTIONS = 20_000  # in search of a number of candidates, which might never be found


@dataclass(frozen=True)
class Capacity:
    kind: Literal["cpu", "gpu"]
    devices: int
    compilers: int


class Schedule:
    """A candidate is admitted once it has been traced and its guards hold, and else rejected.

    `limit` is the most to admit. A search that `learns` needs its results soon, so few wait.
    `first_plan` runs before the others: it won the last problem. `functions` are the names of the
    `@op.candidate` functions.
    """

    def __init__(
        self,
        capacity: Capacity,
        share: Share,
        *,
        limit: int | None = None,
        learns: bool = False,
        first_plan: str | None = None,
        functions: Collection[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._capacity, self._share, self._clock = capacity, share, clock
        self._limit, self._learns, self._first_plan = limit, learns, first_plan
        self._functions = functions
        self._admitted = self._rejected = 0
        self._best_us: dict[str, float] = {}  # of each plan that has had a result
        self._is_closed = self._has_run = self._has_valid = False
        self.is_overdue = False  # it was closed because its time was up

    def admit(self) -> None:
        self._admitted += 1

    def reject(self, *, was_admitted: bool = False) -> None:
        """A candidate that cannot run does not count towards the limit."""
        self._rejected += 1
        self._admitted -= was_admitted

    def record(self, plan: str, time_us: float | None, *, ran: bool, valid: bool) -> None:
        """An admitted candidate has ended. One that did not compile has not `ran`."""
        self._best_us[plan] = min(self._best_us.get(plan, math.inf), time_us or math.inf)
        self._has_run |= ran
        self._has_valid |= valid

    def close(self) -> None:
        self._is_closed = True

    def is_open(self) -> bool:
        """Whether more candidates may be admitted."""
        if self._limit and (self._admitted >= self._limit or self._rejected > _MAX_REJECTIONS):
            return False
        return not self._is_closed

    def batch_size(self, waiting: int) -> int:
        """How many to draw now, when so many are `waiting` for a compiler or a device."""
        capacity = self._capacity
        if capacity.kind == "cpu" and waiting:
            return 0  # compiling and timing take turns there, so each gets a whole batch
        # A deep queue keeps the compilers busy, even while the device computes the reference.
        depth = 1 if self._learns else 8 if capacity.kind == "cpu" else 16
        return max(capacity.compilers * depth + capacity.devices - waiting, 0)

    def device_slots(self) -> int:
        """One for each device; and once there is a time to beat, one more, so that none idles."""
        return self._capacity.devices + self._has_run

    def cutoff_us(self, plan: str | None = None) -> float:
        """A candidate that is plainly slower than this need not be timed well.

        The best plan will ship however fast a function is, and each function gets a good time.
        """
        rivals = {plan} if plan in self._functions else self._best_us.keys() - self._functions
        times_us = (time_us for name, time_us in self._best_us.items() if name in rivals)
        return min(times_us, default=math.inf) * MARGINS[self._capacity.kind]

    def priority(self, plan: str, running: Collection[str]) -> float:
        """The lowest runs next. Each plan gets one run, and after that the fastest goes first."""
        if plan in self._best_us:
            return self._best_us[plan]
        return math.inf if plan in running else -(plan == self._first_plan)

    def check_deadline(self, waiting_plans: Iterable[str]) -> bool:
        """Close if time is up. Returns whether the candidates that wait are to be dropped.

        The share may be overrun, up to the whole budget, until a candidate is valid and each
        waiting plan has had a result: the best plan is often the slowest to compile.
        """
        can_choose = self._has_valid and all(plan in self._best_us for plan in waiting_plans)
        if self._clock() <= (self._share.ends if can_choose else self._share.budget_ends):
            return False
        if self._admitted or self._rejected > _MAX_LATE_REJECTIONS:
            self.is_overdue |= self.is_open()
            self.close()
        return self._has_run
