"""What passes between a run and its workers."""

from dataclasses import dataclass

import msgspec

from kernelrig.backends.protocol import DeviceInfo
from kernelrig.errors import CompileError, DeviceError
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.validation.fixture import Data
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

    `key` is a hash of all that an outcome depends on, apart from the candidate.
    """

    key: str
    pickled_criteria: bytes
    values: dict[str, Value]
    data: Data
    reference_plan: BuiltPlan | None
    timeout_s: float
    timed: bool = False
    hot: bool = False
    overlap: bool = False
    guard_pages: bool = False
    unaligned: bool = False


class Outcome(msgspec.Struct, frozen=True):
    """How a candidate did.

    It is not `repeatable` if the cause lay elsewhere, such as a lack of memory, and is then never
    stored. `timeout_s` is the deadline that it missed, if any.
    """

    status: Status
    detail: str = ""
    timing: Timing | None = None
    repeatable: bool = True
    timeout_s: float | None = None

    def holds_for(self, timeout_s: float) -> bool:
        """False for a timeout that this longer deadline might avoid."""
        return self.timeout_s is None or timeout_s <= self.timeout_s


class FinalTimes(msgspec.Struct, frozen=True):
    """The finalists and the baseline, timed in turns."""

    timings: tuple[Timing, ...]
    baseline: Timing | None


class CompileFailure(CompileError):
    """A compiler refused a unit, crashed or timed out. It is `cached` if an earlier run met it."""

    def __init__(self, outcome: Outcome, cached: bool = False) -> None:
        super().__init__(outcome, cached)
        self.outcome, self.cached = outcome, cached

    def __str__(self) -> str:
        return self.outcome.detail


class GuardPageFault(DeviceError):
    """The device faulted only once the buffers lay against unmapped memory."""
