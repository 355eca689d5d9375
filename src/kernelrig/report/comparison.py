"""Two runs, matched problem by problem."""

import collections
import functools
import math
import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernelrig.backends.protocol import DeviceInfo
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError
from kernelrig.report.verdict import Verdict, judge, why_no_winner
from kernelrig.tune.ranges.problems import SizeRange
from kernelrig.tune.ranges.summary import ranges_in
from kernelrig.tune.results import ProblemResult, Results
from kernelrig.tune.storage.store import load_results

DEFAULT_THRESHOLD = 0.05
_WORST_FIRST = typing.get_args(Verdict)


@dataclass(frozen=True)
class Change:
    """What became of one problem. `old` is None if it was added, and `new` if it was removed."""

    old: ProblemResult | None
    new: ProblemResult | None
    verdict: Verdict
    reason: str

    @property
    def problem(self) -> ProblemResult:
        problem = self.new or self.old
        assert problem is not None
        return problem

    @property
    def old_us(self) -> float | None:
        return self.old.best.time_us if self.old and self.old.best else None

    @property
    def new_us(self) -> float | None:
        return self.new.best.time_us if self.new and self.new.best else None

    @property
    def ratio(self) -> float | None:
        """The new time over the old."""
        return self.new_us / self.old_us if self.new_us and self.old_us else None

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.problem.op,
            "shape": self.problem.shape,
            "label": self.problem.label,
            "device": self.problem.device.name,
            "verdict": self.verdict,
            "reason": self.reason,
            "old_us": self.old_us,
            "new_us": self.new_us,
            "ratio": self.ratio,
        }


@dataclass(frozen=True)
class Comparison:
    """`changes` come worst first."""

    changes: tuple[Change, ...]
    threshold: float
    warnings: tuple[str, ...]

    @property
    def regressed(self) -> bool:
        return any(change.verdict in ("slower", "failing") for change in self.changes)

    def __str__(self) -> str:
        counts = collections.Counter(change.verdict for change in self.changes)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        head = "Regression" if self.regressed else "No regression"
        return f"{head} at a threshold of {100 * self.threshold:g}%: {tally}"

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {
            "regressed": self.regressed,
            "threshold": self.threshold,
            "warnings": list(self.warnings),
            "problems": [change.to_json() for change in self.changes],
        }

    def to_markdown(self) -> str:
        """For a pull request."""
        lines = [f"**{self}**", ""]
        for warning in self.warnings:
            lines += [f"> Warning: {_code(warning)}", ""]
        lines += [
            "| op | problem | old µs | new µs | change | verdict | why |",
            "|---|---|--:|--:|--:|---|---|",
        ]
        for op, problem, *rest in rows(self):
            names = (_code(text).replace("|", r"\|") for text in (op, problem))
            lines.append(f"| {' | '.join((*names, *rest))} |")
        return "\n".join(lines)

    _repr_markdown_ = to_markdown  # for notebooks


def rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    """Of the table. Only the first two cells of each hold a user's words."""
    several = len({change.problem.device.model for change in comparison.changes}) > 1
    for change in comparison.changes:
        problem = change.problem
        name = f"{problem} on {problem.device.name}" if several else str(problem)
        times = ("" if us is None else f"{us:,.2f}" for us in (change.old_us, change.new_us))
        percent = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
        yield problem.op, name, *times, percent, change.verdict, change.reason


def _code(text: str) -> str:
    """A code span: unlike backslashes, it also keeps GitHub from making links and mentions."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def compare(
    old: Results | PathLike, new: Results | PathLike, *, threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    """Set the winners in `new` against those in `old`. Each is a results file, or `Results`.

    A time is slower if it exceeds the old one by the fraction `threshold`, beyond doubt.
    """
    if not 0 <= threshold < math.inf:
        raise ArgumentError(f"the threshold is a finite fraction from 0 up, got {threshold}")
    before, after = (
        each if isinstance(each, Results) else load_results(each) for each in (old, new)
    )
    found = _changes(_comparable(before, after), _comparable(after, before), threshold)
    changes = sorted(found, key=lambda each: _WORST_FIRST.index(each.verdict))
    pairs = [(each.old.device, each.new.device) for each in changes if each.old and each.new]
    warnings = [
        f"the devices differ: {_described(first)} before, and {_described(second)} now"
        for first, second in pairs
        if first.model != second.model
    ]
    if not pairs:
        raise ArgumentError(
            "nothing can be compared, as no problem is in both runs: "
            f"the old one has {len(before.problems)}, and the new one {len(after.problems)}"
        )
    return Comparison(tuple(changes), threshold, tuple(dict.fromkeys(warnings)))


def _comparable(run: Results, other: Results) -> list[ProblemResult]:
    """The problems of `run`, less the sizes that only it chose within a range that both tuned.

    Which sizes a range gets depends on the times, so those were neither added nor removed.
    """
    own_models = {problem.device.model for problem in run.problems}

    @functools.cache
    def counterparts(op: str, model: object) -> tuple[set[object], list[SizeRange]]:
        """The keys and ranges that `other` has on that model, or else on one that `run` lacks."""
        of_op = [each for each in other.problems if each.op == op]
        alike = [each for each in of_op if each.device.model == model]
        alike = alike or [each for each in of_op if each.device.model not in own_models]
        return set(map(_key, alike)), [sizes for sizes, _ in ranges_in(alike)]

    def is_own_choice(problem: ProblemResult) -> bool:
        if problem._range is None or problem.best is None:
            return False
        keys, ranges = counterparts(problem.op, problem.device.model)
        is_covered = any(sizes.holds(problem.interface, problem.values) for sizes in ranges)
        return is_covered and _key(problem) not in keys

    return [problem for problem in run.problems if not is_own_choice(problem)]


def _changes(
    old: Sequence[ProblemResult], new: Sequence[ProblemResult], threshold: float
) -> Iterator[Change]:
    """A problem meets itself on the same model of device if it can, and else on any."""
    waiting = collections.defaultdict(list)
    for problem in old:
        waiting[_key(problem)].append(problem)
    known = {(_key(problem), problem.device.model) for problem in old}
    for problem in sorted(new, key=lambda p: (_key(p), p.device.model) not in known):
        if earlier := waiting[_key(problem)]:
            match = next((p for p in earlier if p.device.model == problem.device.model), earlier[0])
            earlier.remove(match)
            yield Change(match, problem, *judge(match, problem, threshold))
        else:
            reason = "only in the new run" + ("" if problem.best else f"; {why_no_winner(problem)}")
            yield Change(None, problem, "added", reason)
    for problems in waiting.values():
        yield from (Change(problem, None, "removed", "only in the old run") for problem in problems)


def _key(problem: ProblemResult) -> tuple[object, ...]:
    return problem.op, frozenset(problem.shape.items())


def _described(device: DeviceInfo) -> str:
    return f"{device.name} ({device.backend}, {device.compute_units} units, driver {device.driver})"
