"""Other problems on which to try a winner, before it is trusted with shapes that nobody tuned.

They are tiny, ragged, oddly laid out, and as near to the edges of the plan's guards as those allow.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.errors import ArgumentError
from kernelrig.memory.strides import same_layout
from kernelrig.plan.coverage import Difference, in_place_pairs
from kernelrig.plan.interface import ArraySpec
from kernelrig.plan.terms import Value, Values, evaluate, symbols_in
from kernelrig.tune.rounds.allowed_problems import MAX_ELEMENTS, AllowedProblems, Found

SIZE_LIMITS = tuple(64 * 4**step for step in range(9))  # the last is MAX_ELEMENTS
_ODD = (5, 35, 71, 3)
_TINY = (3, 5, 2, 7)
_SMALL = (37, 67, 19, 11)
_LONG = 12_301  # more floats than 48 KiB of shared memory holds
_LARGE_SIDES = (1, 102_400, 512, 256, 64, 8)  # by the number of sizes
_SMALL_SCALAR = 0.1  # what a smaller one multiplies may vanish within the tolerance


@dataclass(frozen=True)
class Probe:
    kind: Difference | Literal["in place"]
    values: dict[str, Value]
    amplified: str | None = None  # a small scalar that is far larger here
    in_place: tuple[str, str] | None = None  # an output, and the input whose memory it takes
    negated: str | None = None  # a scalar that has the other sign here


def probes_for(allowed: AllowedProblems, limit: int = SIZE_LIMITS[-1]) -> list[Probe]:
    """Those of "sizes" come first. No size is much above `limit`, unless a guard asks for it."""
    found: list[Probe] = []
    chooser, tuned = _Chooser(allowed, limit), allowed.tuned
    for kind, tries in chooser.by_kind().items():
        for values in filter(None, tries):
            if (values != tuned or kind == "unaligned") and Probe(kind, values) not in found:
                found.append(Probe(kind, values))
    return [*found, *chooser.amplified(), *chooser.negated(), *chooser.in_place()]


class _Chooser:
    def __init__(self, allowed: AllowedProblems, limit: int) -> None:
        self._allowed, self._limit, self._fitted = allowed, limit, allowed.fitted
        self._interface, self._tuned = allowed.interface, allowed.tuned
        self._orders = allowed.orders
        self._small = self._near(_SMALL) or self._tuned
        # A kernel's fast path may need whole tiles, or round sizes. Small probes would miss it.
        side = min(_LARGE_SIDES[min(len(self._interface.sizes), len(_LARGE_SIDES) - 1)], limit)
        self._ragged = self._near([side + odd for odd in _ODD]) or self._small
        self._whole = self._near([side]) or self._tuned

    def _near(self, sizes: Sequence[int], exceptions: Mapping[str, int] | None = None) -> Found:
        return self._allowed.near({**self._allowed.spread(sizes), **(exceptions or {})})

    def by_kind(self) -> dict[Difference, Iterable[Found]]:
        ragged, whole = self._ragged, self._whole
        tiny = [self._near(sizes) for sizes in ([1], _TINY)]
        return {
            "sizes": [*tiny, self._small, ragged, whole, *self._extremes()],
            "empty": self._empty(self._small),
            "strides": self._strides(ragged, whole) if self._interface.stride_symbols else (),
            "broadcast": self._broadcasts(ragged),
            "unaligned": [ragged, whole],
            "scalars": self._scalars(ragged),
        }

    def in_place(self) -> Iterator[Probe]:
        """Each output in the place of each input that could have its type and layout."""
        specs = {spec.name: spec for spec in self._interface.arrays}
        for pair in in_place_pairs(self._interface, self._tuned):
            output, source = (specs[name] for name in pair)
            tries = [self._matched(output, source, base) for base in (self._ragged, self._whole)]
            found: list[dict[str, Value]] = []
            for values in filter(None, [*tries, self._tuned]):
                ours, theirs = output.layout(values), source.layout(values)
                is_alike = ours.shape == theirs.shape and values not in found
                if is_alike and same_layout(ours.shape, ours.strides, theirs.strides):
                    found.append(values)
            yield from (Probe("in place", values, in_place=pair) for values in found)

    def _matched(self, output: ArraySpec, source: ArraySpec, base: Values) -> Found:
        """`base`, with sizes changed so that the two arrays may have one shape."""
        values = dict(base)
        for ours, theirs in zip(output.shape, source.shape, strict=True):
            free, other = (theirs, ours) if theirs in self._interface.sizes else (ours, theirs)
            if isinstance(free, str) and free in self._interface.sizes:
                values[free] = evaluate(other, values)
        fitted = self._fitted(values, {**self._orders, source.name: self._orders[output.name]})
        return fitted if self._allowed.is_affordable(fitted) else None

    def amplified(self) -> Iterator[Probe]:
        for spec in self._interface.scalars:
            if 0 < abs(value := cast(float, self._small[spec.name])) < _SMALL_SCALAR:
                larger = (math.copysign(size, value) for size in (0.75, _SMALL_SCALAR))
                tries = (self._fitted({**self._small, spec.name: other}) for other in larger)
                if values := next(filter(self._allowed.is_affordable, tries), None):
                    yield Probe("scalars", values, spec.name)

    def negated(self) -> Iterator[Probe]:
        for spec in self._interface.scalars:
            if kind_of(dtype_of(spec.dtype)) == "float":
                other = -cast(float, self._small[spec.name]) or -0.5
                if values := self._fitted({**self._small, spec.name: other}):
                    yield Probe("scalars", values, negated=spec.name)

    def _extremes(self) -> Iterator[Found]:
        """One size at a time: at the guards' largest numbers, and beyond the tuned one.

        An edge out of reach gets no probe in its place. Tensor cores truncate as they add, so at
        millions of terms a right product fails, and would be barred from every other size.
        """
        for name in self._interface.sizes:
            edges = (each for each in self._allowed.constants(name)[-3:] if each <= MAX_ELEMENTS)
            beyond = min(2 * int(self._tuned[name]) + 1, MAX_ELEMENTS - 3)
            for size in (*edges, beyond, max(beyond, _LONG)):
                size = min(size, self._limit + 1)
                yield self._near(_TINY if size > 4096 else _SMALL, {name: size})

    def _empty(self, base: Values) -> Iterator[Found]:
        all_empty = {**base, **self._allowed.spread([0])}
        for name in self._interface.sizes:
            yield self._fitted({**base, name: 0}) or self._fitted(all_empty)

    def _strides(self, ragged: Values, whole: Values) -> Iterator[Found]:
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

    def _broadcasts(self, base: Values) -> Iterator[Found]:
        """A stride of 0, on one axis of one input at a time."""
        for spec in (spec for spec in self._interface.present(base) if spec.role == "in"):
            for term in spec.strides:
                free = [name for name in symbols_in(term) if name in self._interface.stride_symbols]
                with contextlib.suppress(ArgumentError):  # an output has that stride too
                    values = self._interface.complete({**base, **dict.fromkeys(free, 0)})
                    if values != base and self._allowed.meets_guards(values):
                        yield values

    def _scalars(self, base: Values) -> Iterator[Found]:
        for spec in self._interface.scalars:
            value = cast(float, base[spec.name])
            choices: list[tuple[float, ...]]  # of each, the first that the guards allow
            if kind_of(dtype_of(spec.dtype)) == "float":
                choices = [(value / 2 or 0.5, value * 1.5), (0.0,)]
            else:
                choices = [(value + 1,), (value - 1,), (4 * value + 3,)]
            edges = self._allowed.constants(spec.name)[-3:]
            choices += [(edge, edge - 1, edge + 1) for edge in edges]
            for others in choices:
                tries = (self._fitted({**base, spec.name: other}) for other in others)
                yield next(filter(self._allowed.is_affordable, tries), None)
