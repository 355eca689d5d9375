"""What a run found. These are also the records of a results file."""

import collections
import html
import re
from typing import Any, Literal, TypeAlias

import msgspec

from kernelrig import _extras
from kernelrig.backends.protocol import DeviceInfo, Resources
from kernelrig.measure.resources import worst_of
from kernelrig.measure.timing.result import Timing
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.ranges.problems import RangeRecord
from kernelrig.tune.ranges.results import RangeResult
from kernelrig.tune.search import Point

Status: TypeAlias = Literal[
    "ok", "skipped", "compile_error", "wrong", "out_of_bounds", "crashed", "timeout"
]
Identity: TypeAlias = tuple[str | None, tuple[str, ...]]  # the hashes of a plan and its binaries


class Candidate(msgspec.Struct, frozen=True):
    """One configuration of one plan, on one problem. An `@op.candidate` is not one that `can_ship`.

    `tied` says that its interval overlaps the winner's. `reproduce` is a command, for a failure.
    `plan_digest` and `binaries` are the hashes of what ran. Only a probed one has `coverage`.
    `warnings` tell of doubts, such as a failure on large values, that do not fail it.
    `kernels` are the registers, spills, shared memory and occupancy of each that it launches.
    """

    plan: str
    config: dict[str, Value]
    status: Status
    detail: str = ""
    timing: Timing | None = None
    cached: bool = False
    finalist: bool = False
    tied: bool = False
    coverage: Coverage | None = None
    reproduce: str | None = None
    plan_digest: str | None = None
    binaries: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    kernels: tuple[Resources, ...] = ()
    _is_audited: bool = msgspec.field(default=False, name="audited")
    _source_digest: str | None = msgspec.field(default=None, name="source")
    can_ship: bool = True

    def _features(self) -> tuple[str, ...]:
        return () if self.can_ship else ("python functions",)

    @property
    def time_us(self) -> float | None:
        return self.timing.time_us if self.timing else None

    @property
    def identity(self) -> Identity:
        """Equal for configurations that run the same plan on the same binaries."""
        return self.plan_digest, self.binaries

    @property
    def _point(self) -> Point:
        return Point.of(self.plan, self.config)

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "skipped")

    def __str__(self) -> str:
        return f"{self.plan} {format_values(self.config)}".rstrip()

    def __repr__(self) -> str:
        return f"<Candidate {self}: {f'{self.time_us:.2f} µs' if self.timing else self.status}>"

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self)
        del document["plan_digest"], document["source"], document["audited"]
        return document | {"time_us": self.time_us}


class Revision(msgspec.Struct, frozen=True):
    """What decided between right and wrong in a run.

    `fingerprint` is a hash of the op's inputs, reference and tolerance, and `kernels` one of its
    reference plan. They can be compared only within one `maker`: a Python and a kernelrig.
    """

    maker: str
    fingerprint: str
    kernels: str


class KnownFailure(msgspec.Struct, frozen=True):
    """A candidate that misbehaved, or failed a probe, in a run that has since been replaced."""

    candidate: Candidate
    revision: Revision | None


class ProblemResult(msgspec.Struct, frozen=True):
    """One problem on one model of device. `candidates` are ranked, so the first may be `best`.

    `values` are `shape` with all defaults. `note` says why it was not reached or not finished.
    If a budget ended its search early, that left at most `untried` candidates.
    """

    interface: Interface
    shape: dict[str, Value]
    values: dict[str, Value]
    device: DeviceInfo
    environment: dict[str, str]
    candidates: tuple[Candidate, ...] = ()
    baseline: Timing | None = None
    label: str | None = None
    calls: int = 1
    flops: float | None = None
    nbytes: int = 0
    note: str | None = None
    untried: int = 0
    _revision: Revision | None = msgspec.field(default=None, name="revision")
    _known_failures: tuple[KnownFailure, ...] = msgspec.field(default=(), name="suspects")
    # For each plan that suited the device, a hash of its source. Format 1 has none.
    _source_digests: dict[str, str] | None = msgspec.field(default=None, name="sources")
    # For the same plans, hashes of the function and of the files that `p.kernel` named.
    _dependencies: dict[str, dict[str, str]] = msgspec.field(default={}, name="dependencies")
    _range: RangeRecord | None = msgspec.field(default=None, name="range")

    @property
    def _is_finished(self) -> bool:
        """Whether it went through every round, even if its search was cut short."""
        return self.note is None or self.untried > 0

    def _cut_short(self, untried: int) -> "ProblemResult":
        """With the note that the budget left so many candidates untried, if it left any."""
        tried = len(self.candidates)
        note = f"the budget cut its search short, at {tried:,} of {tried + untried:,} candidates"
        return msgspec.structs.replace(self, note=note if untried else None, untried=untried)

    @property
    def _date(self) -> str:
        """When its run began, in UTC, as text that sorts by time."""
        return self.environment.get("date", "")

    @property
    def op(self) -> str:
        return self.interface.name

    @property
    def best(self) -> Candidate | None:
        return next((each for each in self.candidates[:1] if each.timing is not None), None)

    def _shippable(self) -> "ProblemResult":
        """Without the `@op.candidate` functions."""
        plans = tuple(each for each in self.candidates if each.can_ship)
        return msgspec.structs.replace(self, candidates=plans)

    @property
    def baseline_us(self) -> float | None:
        return self.baseline.time_us if self.baseline else None

    @property
    def tally(self) -> str:
        """As in "8 ok, 1 wrong"."""
        counts = collections.Counter(candidate.status for candidate in self.candidates)
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def __str__(self) -> str:
        return self.label or format_values(self.shape)

    def __repr__(self) -> str:
        return f"<ProblemResult {self.op} {self}: {self.best!r} of {self.tally or 'none'}>"

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "shape": self.shape,
            "label": self.label,
            "calls": self.calls,
            "device": self.device.name,
            "best": self.best.to_json() if self.best else None,
            "baseline_us": self.baseline_us,
            "note": self.note,
            "untried": self.untried,
            "candidates": [candidate.to_json() for candidate in self.candidates],
        }


class Results(msgspec.Struct, frozen=True):
    """The sizes that were timed for the `ranges` are among the `problems` too."""

    problems: tuple[ProblemResult, ...]
    interrupted: bool = False
    ranges: tuple[RangeResult, ...] = ()

    def __repr__(self) -> str:
        count = sum(len(problem.candidates) for problem in self.problems)
        return f"<Results: {len(self.problems)} problem(s), {count} candidate(s)>"

    def _repr_html_(self) -> str:
        """For notebooks: a row for each problem."""
        rows = [("op", "problem", "device", "winner", "µs", "baseline µs", "candidates")]
        for p in self.problems:
            times = (p.best and p.best.time_us, p.baseline_us)
            time_us, baseline_us = (f"{each:,.2f}" if each else "" for each in times)
            winner = str(p.best or p.note or "")
            rows.append((p.op, str(p), p.device.name, winner, time_us, baseline_us, p.tally))
        head, *body = (
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th", *["td"] * len(self.problems)], rows, strict=True)
        )
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        table = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{table}<thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"

    def to_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document = {"problems": [problem.to_json() for problem in self.problems]}
        return document | ({"ranges": [r.to_json() for r in self.ranges]} if self.ranges else {})

    def rows(self) -> list[dict[str, Any]]:
        """One flat record for each candidate. Sizes and tunables have columns of their own."""
        rows = [
            {
                "op": problem.op,
                "problem": str(problem),
                "device": problem.device.name,
                **{f"shape.{name}": value for name, value in problem.shape.items()},
                "plan": candidate.plan,
                **{f"config.{name}": value for name, value in candidate.config.items()},
                "status": candidate.status,
                "best": candidate is problem.best,
                "time_us": candidate.time_us,
                "low_us": candidate.timing and candidate.timing.interval_us[0],
                "high_us": candidate.timing and candidate.timing.interval_us[1],
                "samples": candidate.timing and candidate.timing.samples,
                "cold": candidate.timing and candidate.timing.cold,
                "finalist": candidate.finalist,
                "can_ship": candidate.can_ship,
                "tflops": candidate.timing and candidate.timing.tflops,
                "gbps": candidate.timing and candidate.timing.gbps,
                "baseline_us": problem.baseline_us,
                **worst_of(candidate.kernels),
                "kernels": msgspec.json.encode(candidate.kernels).decode(),
                "detail": candidate.detail,
                "warnings": "\n".join(candidate.warnings),
            }
            for problem in self.problems
            for candidate in problem.candidates
        ]
        columns = _columns(rows)
        return [{column: row.get(column) for column in columns} for row in rows]

    def to_dataframe(self) -> Any:
        """`rows` as a pandas DataFrame. Integers stay integers where some rows lack them."""
        pandas, rows = _extras.require("pandas", "report"), self.rows()
        frame = pandas.DataFrame(rows)
        for column in frame:
            if {type(row[column]) for row in rows} == {int, type(None)}:
                frame[column] = pandas.array([row[column] for row in rows])
        return frame


def _columns(rows: list[dict[str, Any]]) -> list[str]:
    """Sizes and tunables that only later rows have join the others of their kind."""
    columns = dict.fromkeys(column for row in rows for column in row)
    kinds = ["op", "problem", "device", "shape", "plan", "config"]
    ranks = {kind: rank for rank, kind in enumerate(kinds)}
    return sorted(columns, key=lambda column: ranks.get(column.partition(".")[0], len(kinds)))


def format_values(values: Values) -> str:
    """As `--shape` and `--config` take them."""
    return ",".join(f"{name}={_quoted(str(value))}" for name, value in values.items())


def _quoted(text: str) -> str:
    return f'"{text}"' if re.search(r"[,;\s]|^$", text) else text
