"""What validation concludes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from kernelrig.abi.dtypes import HostArray
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.memory.array import DeviceArray

Judge: TypeAlias = Literal["reference", "validator"]


@dataclass(frozen=True)
class Mismatch:
    """The outputs that failed, and the data on which they did."""

    fixture: Fixture
    outputs: Mapping[str, HostArray]
    found_by: Judge

    @classmethod
    def of(cls, fixture: Fixture, run: Mapping[str, DeviceArray], found_by: Judge) -> "Mismatch":
        """`run` has the bytes of each output, which the next run will overwrite."""
        return cls(fixture, {n: fixture.view(n, data).numpy() for n, data in run.items()}, found_by)


@dataclass(frozen=True)
class Verdict:
    status: Literal["ok", "wrong", "out_of_bounds"]
    detail: str = ""
    rough_us: float | None = None  # its fastest run, if any was timed
    warnings: tuple[str, ...] = ()
    mismatch: Mismatch | None = field(default=None, compare=False, repr=False)

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"

    def because(self, cause: str) -> "Verdict":
        return replace(self, detail=f"{cause}: {self.detail}")


OK = Verdict("ok")
