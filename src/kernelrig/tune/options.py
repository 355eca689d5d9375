"""The options of a run, and the progress that it reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelrig.errors import ArgumentError, unknown
from kernelrig.measure.validation import patterns
from kernelrig.measure.validation.inputs import Data
from kernelrig.ops.op import Problem
from kernelrig.plan.terms import Value
from kernelrig.tune.bayes import Bayes
from kernelrig.tune.results import Candidate
from kernelrig.tune.search import NAMES, Point, Sweep, Times, Tpe
from kernelrig.tune.space import Space

DEFAULT_TIMEOUT_S = 30.0
DEFAULT_SAMPLES = 100  # for a search that samples, with no other limit


@dataclass(frozen=True)
class Progress:
    """Sent as each problem starts, with no `candidate`, and as each of its candidates ends."""

    problem: Problem
    index: int
    problems: int
    done: int
    total: int  # at most
    candidate: Candidate | None


@dataclass(frozen=True)
class Options:
    timed: bool
    probed: bool = False
    only_first: bool = False
    plans: Sequence[str] = ()
    config: Mapping[str, Value] = field(default_factory=dict)
    search: str = "exhaustive"
    budget_s: float | None = None
    max_candidates: int | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
    data: Data = field(default_factory=Data)
    hot: bool = False
    overlap: bool = False
    guard_pages: bool = False
    sanitize: bool = False
    dump_folder: Path | None = None
    progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        patterns.check_name(self.data.pattern)
        if self.search not in NAMES:
            raise unknown("search", self.search, NAMES)
        limits = {
            "budget": self.budget_s,
            "timeout": self.timeout_s,
            "max_candidates": self.max_candidates,
        }
        for name, limit in limits.items():
            if limit is not None and not 0 < limit <= 1e9:
                raise ArgumentError(f"{name} must be above 0 and at most 1e9, got {limit}")
        if self.data.seed < 0:
            raise ArgumentError(f"a seed is 0 or more, got {self.data.seed}")

    @property
    def limit(self) -> int | None:
        """How many candidates of a problem may be tried."""
        if self.only_first:
            return 1
        unbounded = self.search != "exhaustive" and self.budget_s is None
        return self.max_candidates or (DEFAULT_SAMPLES if unbounded else None)

    @property
    def is_bayesian(self) -> bool:
        """A budget may end an exhaustive search early, so that one too tries the likely first."""
        return self.search == "bayes" or (self.search == "exhaustive" and bool(self.budget_s))

    def search_of(
        self, spaces: Mapping[str, Space], first: Sequence[Point], others: Sequence[Times] = ()
    ) -> Sweep:
        """`others` are the results of similar problems, the nearest first."""
        if self.is_bayesian:
            return Bayes(spaces, first, self.data.seed, others)
        if self.search == "tpe":
            return Tpe(spaces, first, self.data.seed)
        if self.only_first or not self.timed:
            return Sweep(spaces, (), None)
        # Shuffled, a sweep soon has a good time, and need not time those that are far behind it.
        # But drawing at random may miss the last few of a space whose size is only a bound.
        is_partial = self.limit or self.budget_s
        shuffles = is_partial or all(space.is_exact for space in spaces.values())
        return Sweep(spaces, first, self.data.seed if shuffles else None)


def names_of(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()
