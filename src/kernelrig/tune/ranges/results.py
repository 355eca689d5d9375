"""What a run found for a range."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from kernelrig.plan.terms import Value

if TYPE_CHECKING:
    from kernelrig.tune.results import Candidate, ProblemResult


class RangeInterval(msgspec.Struct, frozen=True):
    """The sizes from `first` to `last` go to one variant. `timed` has it at each timed size."""

    first: int
    last: int
    timed: dict[int, Candidate]

    @property
    def winner(self) -> Candidate:
        return self.timed[max(self.timed)]

    def to_json(self) -> dict[str, Any]:
        return {
            "first": self.first,
            "last": self.last,
            "plan": self.winner.plan,
            "config": self.winner.config,
            "timed": [{"size": size, "time_us": c.time_us} for size, c in self.timed.items()],
        }


class RangeResult(msgspec.Struct, frozen=True):
    """A range of `size` on one model of device. `shape` has the values that do not vary.

    `problems` are the sizes that were timed, in order. The `intervals` meet at the crossovers.
    """

    size: str
    first: int
    last: int
    shape: dict[str, Value]
    problems: tuple[ProblemResult, ...]
    intervals: tuple[RangeInterval, ...]

    @property
    def note(self) -> str | None:
        """It says so if a budget ended the range while there was more worth timing."""
        if not any(each._range and each._range.is_cut_short for each in self.problems):
            return None
        timed = sum(each.best is not None for each in self.problems)
        return (
            f"the budget cut this range short, at {timed} size(s), so its crossovers may be off. "
            "With --results, the same command adds more"
        )

    def __str__(self) -> str:
        others = (f",{name}={value}" for name, value in self.shape.items())
        return f"{self.size}={self.first}..{self.last}{''.join(others)}"

    def __repr__(self) -> str:
        return f"<RangeResult {self.problems[0].op} {self}: {len(self.intervals)} interval(s)>"

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.problems[0].op,
            "size": self.size,
            "first": self.first,
            "last": self.last,
            "shape": self.shape,
            "device": self.problems[0].device.name,
            "note": self.note,
            "intervals": [interval.to_json() for interval in self.intervals],
        }
