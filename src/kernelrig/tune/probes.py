"""Other problems on which to try a winner, before it is trusted with shapes that nobody tuned.

They are tiny, ragged, oddly laid out, and as near to the edges of the plan's guards as those allow.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.errors import ArgumentError
from kernelrig.plan.coverage import Difference, axis_orders, laid_out
from kernelrig.plan.executable import environment, failed_guard
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Value, Values, leaves, symbols_in

_MAX_ELEMENTS = 1 << 22
_TINY = (3, 5, 2, 7)
_SMALL = (37, 67, 19, 11)
_LARGE_SIDES = (1, 100_000, 512, 256, 64, 8)  # by the number of sizes
_POWERS = [1 << exponent for exponent in range(13)]


@dataclass(frozen=True)
class Probe:
    kind: Difference
    values: dict[str, Value]


def probes_for(interface: Interface, plan: Plan, tuned: Values, info: DeviceInfo) -> list[Probe]:
    found: list[Probe] = []
    for kind, values in _Prober(interface, plan, tuned, info).all():
        if values is not None and (values != tuned or kind == "unaligned"):
            found += [probe] if (probe := Probe(kind, values)) not in found else []
    return found


class _Prober:
    def __init__(self, interface: Interface, plan: Plan, tuned: Values, info: DeviceInfo) -> None:
        self._interface, self._plan, self._tuned, self._info = interface, plan, dict(tuned), info
        self._orders = axis_orders(interface, tuned)
        self._constants = {
            name: {
                leaf
                for guard in plan.guards
                if name in symbols_in(guard)
                for leaf in leaves(guard)
                if isinstance(leaf, int) and leaf > 0
            }
            for name in interface.sizes
        }

    def all(self) -> Iterator[tuple[Difference, dict[str, Value] | None]]:
        sizes = self._interface.sizes
        side = _LARGE_SIDES[min(len(sizes), len(_LARGE_SIDES) - 1)]
        small = self._spread(_SMALL)
        for targets in (self._spread([1]), self._spread(_TINY), small):
            yield "sizes", self._near(targets)
        yield "sizes", self._near(self._spread([side + odd for odd in (5, 35, 71, 3)]))
        for name in sizes:
            beyond = min(2 * int(self._tuned[name]) + 1, _MAX_ELEMENTS - 3)
            for size in (*sorted(self._constants[name])[-3:], beyond):
                yield (
                    "sizes",
                    self._near({**self._spread(_TINY if size > 4096 else _SMALL), name: size}),
                )
        base = self._near(small) or self._tuned
        for name in sizes:
            yield "empty", self._fitted({**base, name: 0})
        if self._interface.stride_symbols:
            yield "strides", self._fitted(base, padding=3)
            yield "strides", self._fitted(base, innermost=2)
            for array, order in self._orders.items():
                yield "strides", self._fitted(base, {**self._orders, array: order[::-1]})
        yield "unaligned", base
        for spec in self._interface.scalars:
            is_float, value = kind_of(dtype_of(spec.dtype)) == "float", float(base[spec.name])
            others = (value / 2 or 0.5, 0.0) if is_float else (int(value) + 1, int(value) - 1)
            for other in others:
                yield "scalars", self._fitted({**base, spec.name: other})

    def _spread(self, choices: Sequence[int]) -> dict[str, int]:
        return {name: choices[i % len(choices)] for i, name in enumerate(self._interface.sizes)}

    def _fitted(
        self, values: Values, orders: Mapping[str, Sequence[int]] | None = None, **layout: int
    ) -> dict[str, Value] | None:
        """`values` with the tightest strides that the guards accept, if any do."""
        for multiple in _POWERS[:8] if self._interface.stride_symbols else [1]:
            try:
                fitted = laid_out(
                    self._interface, values, orders or self._orders, multiple=multiple, **layout
                )
            except ArgumentError:
                return None
            if failed_guard(self._plan, environment(self._interface, fitted, self._info)) is None:
                return fitted
        return None

    def _near(self, targets: Mapping[str, int]) -> dict[str, Value] | None:
        """From the tuned problem, move each size as near to its target as the guards allow."""
        values = self._fitted({**self._tuned, **targets})
        if values is None:
            values = self._tuned
            for name, target in targets.items():
                moves = (
                    self._fitted({**values, name: size}) for size in self._around(name, target)
                )
                values = next(filter(None, moves), values)
            # Sizes that a guard ties together only move together.
            together = self._fitted(
                {**values, **dict.fromkeys(targets, max(targets.values(), default=1))}
            )
            values = together if together and values == self._tuned else values
        largest = max(spec.layout(values).size for spec in self._interface.arrays)
        tuned = max(spec.layout(self._tuned).size for spec in self._interface.arrays)
        return values if largest <= max(_MAX_ELEMENTS, tuned) else None

    def _around(self, name: str, target: int) -> list[int]:
        constants = self._constants[name]
        multiples = {-(-target // step) * step for step in (*_POWERS, *constants)}
        edges = {constant + step for constant in constants for step in (-1, 0, 1)}
        sizes = (multiples | edges | {target + 1}) - {0}
        return sorted(sizes, key=lambda size: (abs(math.log(size / target)), size))
