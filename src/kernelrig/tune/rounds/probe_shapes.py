"""Other problems on which to try a winner, before it is trusted with shapes that nobody tuned.

They are tiny, ragged, oddly laid out, and as near to the edges of the plan's guards as those allow.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.errors import ArgumentError
from kernelrig.plan.coverage import Difference, axis_orders, with_strides
from kernelrig.plan.executable import environment, failed_guard
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Value, Values, leaves, symbols_in

_MAX_ELEMENTS = 1 << 22
_TINY = (3, 5, 2, 7)
_SMALL = (37, 67, 19, 11)
_LONG = 12_301  # more floats than 48 KiB of shared memory holds
_LARGE_SIDES = (1, 102_400, 512, 256, 64, 8)  # by the number of sizes
_FAINT = 0.1  # what a smaller scalar multiplies may vanish within the tolerance
_POWERS = [1 << exponent for exponent in range(13)]

_Try: TypeAlias = dict[str, Value] | None  # None: the guards allow no such problem


@dataclass(frozen=True)
class Probe:
    kind: Difference
    values: dict[str, Value]
    amplified: str | None = None  # a faint scalar that is far larger here


def probes_for(interface: Interface, plan: Plan, tuned: Values, info: DeviceInfo) -> list[Probe]:
    """Those of "sizes" come first."""
    found: list[Probe] = []
    prober = _Prober(interface, plan, tuned, info)
    for kind, tries in prober.by_kind().items():
        for values in filter(None, tries):
            if (values != tuned or kind == "unaligned") and Probe(kind, values) not in found:
                found.append(Probe(kind, values))
    return [*found, *prober.amplified()]


class _Prober:
    def __init__(self, interface: Interface, plan: Plan, tuned: Values, info: DeviceInfo) -> None:
        self._interface, self._plan, self._tuned, self._info = interface, plan, dict(tuned), info
        self._orders = axis_orders(interface, tuned)
        self._max_elements = max(_MAX_ELEMENTS, self._elements(tuned))
        pitches = {c for name in interface.stride_symbols for c in self._constants(name)}
        self._multiples = sorted({*_POWERS[:8], *(c for c in pitches if c <= _POWERS[-1])})
        self._small = self._near(self._spread(_SMALL)) or self._tuned

    def by_kind(self) -> dict[Difference, Iterable[_Try]]:
        sizes = self._interface.sizes
        side = _LARGE_SIDES[min(len(sizes), len(_LARGE_SIDES) - 1)]
        small = self._small
        # A kernel's fast path may need whole tiles, or round sizes. Small probes would miss it.
        ragged = self._near(self._spread([side + odd for odd in (5, 35, 71, 3)])) or small
        whole = self._near(self._spread([side])) or self._tuned
        tiny = [self._near(self._spread(choices)) for choices in ([1], _TINY)]
        return {
            "sizes": [*tiny, small, ragged, whole, *self._extremes()],
            "empty": self._empty(small),
            "strides": self._strides(ragged, whole) if self._interface.stride_symbols else (),
            "unaligned": [ragged, whole],
            "scalars": self._scalars(ragged),
        }

    def amplified(self) -> Iterator[Probe]:
        for spec in self._interface.scalars:
            if 0 < abs(value := cast(float, self._small[spec.name])) < _FAINT:
                louder = (math.copysign(size, value) for size in (0.75, _FAINT))
                tries = (self._fitted({**self._small, spec.name: other}) for other in louder)
                if values := next(filter(self._is_affordable, tries), None):
                    yield Probe("scalars", values, spec.name)

    def _extremes(self) -> Iterator[_Try]:
        """One size at a time: at the guards' largest numbers, and beyond the tuned one."""
        for name in self._interface.sizes:
            beyond = min(2 * int(self._tuned[name]) + 1, _MAX_ELEMENTS - 3)
            for size in (*self._constants(name)[-3:], beyond, max(beyond, _LONG)):
                yield self._near({**self._spread(_TINY if size > 4096 else _SMALL), name: size})

    def _empty(self, base: Values) -> Iterator[_Try]:
        for name in self._interface.sizes:
            yield self._fitted({**base, name: 0}) or self._fitted({**base, **self._spread([0])})

    def _strides(self, ragged: Values, whole: Values) -> Iterator[_Try]:
        # Each array has its own padding, so that one's stride cannot pass for another's.
        paddings = {array: 2 * place + 1 for place, array in enumerate(self._orders)}
        for base in (ragged, whole):
            if together := self._fitted(base, paddings=paddings):
                yield together
            else:
                yield self._fitted(base, paddings=dict.fromkeys(paddings, 1))
                yield from (self._fitted(base, paddings={array: 1}) for array in paddings)
        yield self._fitted(ragged, innermost=2)
        for array, order in self._orders.items():
            yield self._fitted(ragged, {**self._orders, array: order[::-1]})

    def _scalars(self, base: Values) -> Iterator[_Try]:
        for spec in self._interface.scalars:
            value = cast(float, base[spec.name])
            choices: list[tuple[float, ...]]  # of each, the first that the guards allow
            if kind_of(dtype_of(spec.dtype)) == "float":
                choices = [(value / 2 or 0.5, value * 1.5), (0.0,)]
            else:
                choices = [(value + 1,), (value - 1,), (4 * value + 3,)]
            choices += [(edge, edge - 1, edge + 1) for edge in self._constants(spec.name)[-3:]]
            for others in choices:
                tries = (self._fitted({**base, spec.name: other}) for other in others)
                yield next(filter(self._is_affordable, tries), None)

    def _constants(self, name: str) -> list[int]:
        """The positive integers in the guards that mention `name`, in order."""
        guards = (guard for guard in self._plan.guards if name in symbols_in(guard))
        return sorted({n for guard in guards for n in leaves(guard) if type(n) is int and n > 0})

    def _spread(self, choices: Sequence[int]) -> dict[str, int]:
        return {name: choices[i % len(choices)] for i, name in enumerate(self._interface.sizes)}

    def _elements(self, values: Values) -> int:
        return max(spec.layout(values).size for spec in self._interface.present(values))

    def _is_affordable(self, values: _Try) -> bool:
        return values is not None and self._elements(values) <= self._max_elements

    def _fitted(
        self, values: Values, orders: Mapping[str, Sequence[int]] | None = None, **layout: Any
    ) -> _Try:
        """`values` with the tightest strides that the guards accept, if any do."""
        for multiple in self._multiples if self._interface.stride_symbols else [1]:
            try:
                fitted = with_strides(
                    self._interface, values, orders or self._orders, multiple=multiple, **layout
                )
            except ArgumentError:
                return None
            if failed_guard(self._plan, environment(self._interface, fitted, self._info)) is None:
                return fitted
        return None

    def _near(self, targets: Mapping[str, int]) -> _Try:
        """From the tuned problem, move each size as near to its target as the guards allow."""
        values = self._fitted({**self._tuned, **targets})
        if values is None:
            values = self._tuned
            for name, target in targets.items():
                moves = (
                    self._fitted({**values, name: size}) for size in self._around(name, target)
                )
                values = next(filter(None, moves), values)
            if targets and values == self._tuned:  # sizes that a guard ties only move together
                values = self._fitted({**values, **self._spread([max(targets.values())])}) or values
        return values if self._is_affordable(values) else None

    def _around(self, name: str, target: int) -> list[int]:
        constants = self._constants(name)
        multiples = {-(-target // step) * step for step in (*_POWERS, *constants)}
        edges = {constant + step for constant in constants for step in (-1, 0, 1)}
        sizes = (multiples | edges | {target + 1}) - {0}
        return sorted(sizes, key=lambda size: (abs(math.log(size / target)), size))
