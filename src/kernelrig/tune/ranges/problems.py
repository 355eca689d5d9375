"""A range of problems: as a user gives it, and as a results file keeps it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from kernelrig.abi.signature import digest_of
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.op import Op, Problem
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.ranges.tiles import Tiles


class SizeRange(msgspec.Struct, frozen=True):
    """`size` goes from `first` to `last`, both included. `shape` has the other given values."""

    size: str
    first: int
    last: int
    shape: dict[str, Value]

    def is_aligned_with(self, interface: Interface, values: Values) -> bool:
        """Whether a problem differs from these only in `size`, and in the strides that follow."""
        try:
            own = interface.complete({**self.shape, self.size: values.get(self.size)})
        except ArgumentError:
            return False
        return digest_of(own) == digest_of(dict(values))  # unlike ==, this finds NaN unchanged

    def holds(self, interface: Interface, values: Values) -> bool:
        is_aligned = self.is_aligned_with(interface, values)
        return is_aligned and self.first <= int(values[self.size]) <= self.last


class RangeRecord(msgspec.Struct, frozen=True):
    """What a problem's result keeps of the range that chose it. `tiles` go by plan digest.

    It `is_cut_short` at the last size that a run timed before its budget ended the range.
    """

    sizes: SizeRange
    setup_key: str
    tiles: dict[str, Tiles]
    is_cut_short: bool = False

    def _features(self) -> Iterator[str]:
        yield "ranges"


@dataclass(frozen=True)
class ProblemRange:
    op: Op
    sizes: SizeRange

    def at(self, size: int) -> Problem:
        return self.op.problem({**self.sizes.shape, self.sizes.size: size})


def problem_or_range(op: Op, shape: Mapping[str, object]) -> Problem | ProblemRange:
    """A range if one of the sizes is a `range`. Size 0 is left out, as it has nothing to time."""
    ranges = {name: value for name, value in shape.items() if isinstance(value, range)}
    if not ranges:
        return op.problem(shape)
    (name, sizes), *others = ranges.items()
    if others:
        raise ArgumentError(
            f"one size of a shape may be a range, got {' and '.join(ranges)}: "
            f"give a shape for each value of {others[0][0]} that matters"
        )
    if name in op._names() and name not in op._interface.sizes:
        raise ArgumentError(f"{name} cannot be a range: only a size that is not static can")
    if name not in op._interface.sizes:
        raise unknown(f"size of {op.name}", name, op._interface.sizes)
    if sizes.step != 1:
        raise ArgumentError(f"a range covers every size, so its step is 1, got {sizes.step}")
    if not sizes:
        raise ArgumentError(f"the range {name}={sizes.start}..{sizes.stop - 1} is empty")
    first, last = sizes[0] or 1, sizes[-1]
    ends = [op.problem({**shape, name: size}) for size in (min(first, last), last)]
    if first >= last:
        return ends[-1]
    fixed = op._interface.checked({key: value for key, value in shape.items() if key != name})
    return ProblemRange(op, SizeRange(name, first, last, fixed))
