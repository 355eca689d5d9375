"""The other data on which an audit tries a problem."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypeAlias

from kernelrig.abi.dtypes import kind_of
from kernelrig.errors import ArgumentError, DeviceMemoryError, OpError
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data

Kind: TypeAlias = Literal["other", "large", "ties"]

_LARGE, _LARGE_FOR_DOUBLES = 128, 1024  # exp overflows at 89, and at 710
_MODEST = 8  # for a reference that overflows at those
_KEPT_SHARE = 32  # a problem under this fraction of the memory keeps all its datasets there


class Datasets:
    """Each is made when it is first needed. It is None if it cannot be had for this op."""

    def __init__(self, main: Fixture) -> None:
        self.main = main
        self._has_room = main.nbytes < main.device.info.memory_nbytes // _KEPT_SHARE
        self._made: dict[Kind, Fixture | None] = {}

    def get(self, kind: Kind) -> Fixture | None:
        if kind not in self._made:
            if not self._has_room:  # it takes the memory of the last
                self._made = {name: None for name, made in self._made.items() if made is None}
            tries = (self._make(data, kind if self._has_room else "") for data in self._data(kind))
            self._made[kind] = next(filter(None, tries), None)
        return self._made[kind]

    def perturbed(self, fixture: Fixture) -> Fixture | None:
        """`fixture`, with inputs that differ only by rounding."""
        return self._make(replace(fixture.data, perturbed=True), "perturbed")

    def are_intact(self) -> bool:
        return all(each.is_intact() for each in (self.main, *self._made.values()) if each)

    def _make(self, data: Data, pool: str) -> Fixture | None:
        try:
            return self.main.with_data(data, f"audit {pool}")
        except (OpError, ArgumentError, DeviceMemoryError):  # such as data outside its domain
            self.main.device.pool(f"audit {pool}").reset()
            return None

    def _data(self, kind: Kind) -> Iterator[Data]:
        """What to try, in order, until the op's reference takes one."""
        main, data = self.main, self.main.data
        ours = [main.layouts[name].dtype for name in main.originals if name not in main.given]
        floats = [dtype for dtype in ours if kind_of(dtype) in ("float", "complex")]
        if kind == "other":
            yield replace(data, seed=data.seed + 1, narrowed=True)
            yield replace(data, seed=data.seed + 1)
        elif kind == "large" and floats:
            has_doubles = any(dtype.name in ("float64", "complex128") for dtype in floats)
            for scale in (_LARGE_FOR_DOUBLES if has_doubles else _LARGE, _MODEST):
                yield replace(data, scale=scale, may_overflow=True)
        elif kind == "ties" and ours and data.pattern != "integers":
            yield replace(data, pattern="integers", may_overflow=True)
