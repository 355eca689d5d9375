"""What passes between a run and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import msgspec

from kernelrig.abi.dtypes import HostArray
from kernelrig.backends.protocol import DeviceInfo, Resources
from kernelrig.errors import CompileError, DeviceError
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.validation.inputs import Data
from kernelrig.ops.building import BuiltPlan
from kernelrig.plan.terms import Value
from kernelrig.tune.results import Status


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's device, and the software that drives it."""

    device: DeviceInfo
    default_compiler_version: str
    environment: dict[str, str]


@dataclass(frozen=True)
class ProblemSetup:
    """A problem, and how its candidates are judged.

    `key` is a hash of all that an outcome depends on, apart from the candidate. `criteria_key`
    leaves out the problem and its timing too: it is what a probe depends on.
    """

    key: str
    criteria_key: str
    pickled_criteria: bytes
    values: dict[str, Value]
    data: Data
    reference_plan: BuiltPlan | None
    timeout_s: float
    timed: bool = False
    hot: bool = False
    overlap: bool = False
    guard_pages: bool = False
    is_probe: bool = False
    dump_folder: Path | None = None
    sanitizer: Path | None = None
    has_torch_functions: bool = False


@dataclass(frozen=True)
class Prepared:
    """The reference's results, unless they are huge; and the time that the op's functions took."""

    answers: Mapping[str, HostArray] | None
    reference_s: float


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a candidate did.

    It is not `repeatable` if the cause lay elsewhere, such as a lack of memory, and is then never
    stored. `timeout_s` is the deadline that it missed, if any.
    """

    status: Status
    detail: str = ""
    timing: Timing | None = None
    repeatable: bool = True
    timeout_s: float | None = None
    warnings: tuple[str, ...] = ()
    audited: bool = False
    run_us: float | None = None  # a rough time, where validation took one
    kernels: tuple[Resources, ...] = ()

    def holds_for(self, timeout_s: float) -> bool:
        """False for a timeout that this longer deadline might avoid."""
        return self.timeout_s is None or timeout_s <= self.timeout_s


class ProbeResult(msgspec.Struct, frozen=True):
    """There is no `outcome` if the op's inputs or reference failed, or missed their deadline."""

    RUNS: ClassVar[int] = 5  # two to validate, and one for each poison

    outcome: Outcome | None
    seconds: float = 0.0  # of the op's functions and the plan's runs
    reference_timeout_s: float | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.status not in ("ok", "skipped")

    def holds_for(self, timeout_s: float) -> bool:
        if self.outcome is not None:
            return self.outcome.holds_for(timeout_s)
        return self.reference_timeout_s is None or timeout_s <= self.reference_timeout_s


class FinalTimes(msgspec.Struct, frozen=True):
    """The finalists and the baseline, timed in turns. `checks` judge what timed runs wrote."""

    timings: tuple[Timing, ...]
    baseline: Timing | None
    checks: tuple[Outcome, ...]


class CompileFailure(CompileError):
    """A compiler refused a unit, crashed or timed out. It is `cached` if an earlier run met it."""

    def __init__(self, outcome: Outcome, cached: bool = False) -> None:
        super().__init__(outcome, cached)
        self.outcome, self.cached = outcome, cached

    def __str__(self) -> str:
        return self.outcome.detail


class GuardPageFault(DeviceError):
    """The device faulted only once the buffers lay against unmapped memory."""
