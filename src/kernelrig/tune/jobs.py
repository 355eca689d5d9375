"""What passes between a run and the workers that do its compiling and measuring."""

from dataclasses import dataclass

import msgspec

from kernelrig.abi.signature import Binary
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.errors import DeviceError
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.validation.fixture import Data
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Value
from kernelrig.tune.results import Status


@dataclass(frozen=True)
class Site:
    """A device, and the software that drives it."""

    info: DeviceInfo
    compiler: str
    environment: dict[str, str]


@dataclass(frozen=True)
class Variant:
    plan: Plan
    binaries: tuple[Binary, ...]


@dataclass(frozen=True)
class Setting:
    """A problem, and how its candidates are judged. `truth` is the op's `Truth`, pickled."""

    key: str
    truth: bytes
    values: dict[str, Value]
    data: Data
    reference_plan: Variant | None
    timeout_s: float
    timed: bool = False
    hot: bool = False
    guard_pages: bool = False
    unaligned: bool = False


class Outcome(msgspec.Struct, frozen=True):
    """`lasting` is False where the cause was not the candidate's, such as a lack of memory."""

    status: Status
    detail: str = ""
    timing: Timing | None = None
    lasting: bool = True
    timeout_s: float | None = None  # that it ran out of

    def holds_for(self, timeout_s: float) -> bool:
        return self.timeout_s is None or timeout_s <= self.timeout_s


class Final(msgspec.Struct, frozen=True):
    """The finalists and the baseline, timed in turns."""

    timings: tuple[Timing, ...]
    baseline: Timing | None


class StrayAccess(DeviceError):
    """A fault that only the guard pages brought about."""
