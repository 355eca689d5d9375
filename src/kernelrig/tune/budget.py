"""Sharing a run's time budget among its problems."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

_LEAST_WORTHWHILE = 0.02  # of the budget


@dataclass(frozen=True)
class Share:
    """Two times on the clock: when a problem's screening should end, and when it must."""

    ends: float
    budget_ends: float


class Budget:
    """Each problem gets an equal share of what is left, so what one saves goes to the others."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._ends = clock() + (seconds or math.inf)
        self._least_s = _LEAST_WORTHWHILE * (seconds or 0)
        self.after_screening_s = 0.0  # what the last problem's finals and probes took

    def is_spent(self) -> bool:
        return self._clock() >= self._ends

    def worthwhile_shares(self, wanted: int) -> int:
        """Into how many shares, up to `wanted`, the rest divides so that each outlasts finals."""
        left_s, least_s = self._ends - self._clock(), max(self.after_screening_s, self._least_s)
        return sum(left_s > count * least_s for count in range(1, wanted + 1))

    def part(self, fraction: float) -> "Budget":
        """A budget of its own, with that fraction of the time that is left."""
        part, now = Budget(None, self._clock), self._clock()
        part._ends = now + (self._ends - now) * fraction
        return part

    def share(self, problems_left: int) -> Share:
        """The next problem's share. Up to half of it is kept for the rounds after screening."""
        now = self._clock()
        share_s = (self._ends - now) / problems_left
        return Share(now + max(share_s - self.after_screening_s, share_s / 2), self._ends)
