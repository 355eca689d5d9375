"""Sharing a run's time budget among its problems."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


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
        self.after_screening_s = 0.0  # what the last problem's finals and probes took

    def is_spent(self) -> bool:
        return self._clock() >= self._ends

    def part(self, fraction: float) -> "Budget":
        """A budget of its own, with that fraction of the time that is left."""
        part, now = Budget(None, self._clock), self._clock()
        part._ends = now + (self._ends - now) * fraction
        return part

    def share(self, problems_left: int) -> Share:
        """That of the next problem. Up to half of it is kept for the rounds after screening."""
        now = self._clock()
        share_s = (self._ends - now) / problems_left
        return Share(now + max(share_s - self.after_screening_s, share_s / 2), self._ends)
