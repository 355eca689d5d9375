"""What a variant's probes found, as requirements on a call."""

import math
from collections.abc import Callable, Iterator

from kernelrig.plan.coverage import (
    Coverage,
    Difference,
    axis_orders,
    broadcast_axes,
    in_place_name,
    larger_scalar,
    other_sign,
)
from kernelrig.plan.executable import FULL_ALIGNMENT
from kernelrig.plan.lowering.binding import Binding, settle_strides, solve, solve_all
from kernelrig.plan.lowering.code import Code
from kernelrig.plan.lowering.expressions import UNDEFINED, Expression, every, lift, maximum
from kernelrig.plan.lowering.scope import Scope
from kernelrig.plan.terms import Term, Values


def coverage_code(binding: Binding, tuned: Values, coverage: Coverage | None) -> Code:
    """A variant that was not probed serves only the problem that it was tuned on."""
    if coverage and not any(
        (coverage.failed, coverage.pinned, coverage._scalar_failures(), coverage.not_in_place)
    ):
        return Code()
    likeness = _Likeness(binding, tuned, coverage is None or "sizes" in coverage.failed)
    for difference, is_absent in likeness.tests.items():
        if coverage is None:
            likeness.require(is_absent(), "it was not probed")
        elif (detail := coverage.failed.get(difference)) is not None:
            likeness.require(is_absent(), f"it failed the probe of {difference}: {detail}")
    if coverage is not None:
        for condition, reason in _limits(binding, likeness, coverage):
            likeness.require(condition, reason)
    return likeness.scope.code


def _limits(
    binding: Binding, likeness: "_Likeness", coverage: Coverage
) -> Iterator[tuple[Expression, str]]:
    interface, tuned = binding.interface, likeness.tuned
    for output in interface.outputs:
        for source in interface.inputs:
            pair = in_place_name(output.name, source.name)
            if (detail := (coverage.not_in_place or {}).get(pair)) is not None:
                taken = binding.arrays[output.name].in_place_of & 1 << interface.slots[source.name]
                yield ~taken, f"it cannot write {pair}: {detail}"
    for name in coverage.pinned:
        reason = f"it was validated only at {name}={tuned[name]}"
        yield likeness.is_as_tuned(name), f"{reason}, as no probe could try another {name}"
    for name, detail in coverage.capped.items():
        scalar = likeness.scope.scalars[name]
        most = 2 * abs(float(scalar.raw_of(tuned[name]) if scalar.is_float else tuned[name]))
        is_larger = (scalar.real > most) | (scalar.real < -most)
        yield ~is_larger, f"it failed the probe of {larger_scalar(name)}: {detail}"
    for name, detail in (coverage.one_signed or {}).items():
        value = likeness.scope.scalars[name].real
        is_other = value > 0.0 if float(tuned[name]) < 0 else value < 0.0
        yield ~is_other, f"it failed the probe of {other_sign(name)}: {detail}"


class _Likeness:
    """`coverage.differences` as code: each of the `tests` holds if a call lacks that difference."""

    def __init__(self, binding: Binding, tuned: Values, keeps_its_sizes: bool) -> None:
        self._binding, self._interface = binding, binding.interface
        self._keeps_its_sizes = keeps_its_sizes
        self.scope, self.tuned = binding.scope.sequel(), tuned
        self.require = self.scope.code.require
        self.tests: dict[Difference, Callable[[], Expression]] = {
            "sizes": self._has_same_sizes,
            "empty": self._has_no_new_empty_axis,
            "strides": self._has_usual_strides,
            "broadcast": self._has_no_new_broadcast,
            "unaligned": self._is_aligned,
            "scalars": lambda: every(map(self.is_as_tuned, self.scope.scalars)),
        }

    def is_as_tuned(self, name: str) -> Expression:
        if (scalar := self.scope.scalars.get(name)) is None:
            return self.scope.values[name].equals(int(self.tuned[name]))
        value = scalar.raw_of(self.tuned[name])
        return (
            scalar.raw.differs_from(scalar.raw) if math.isnan(value) else scalar.raw.equals(value)
        )

    def _has_same_sizes(self) -> Expression:
        return every(map(self.is_as_tuned, self._interface.sizes))

    def _has_no_new_empty_axis(self) -> Expression:
        return every(self.scope.values[n] > 0 for n in self._interface.sizes if self.tuned[n])

    def _is_aligned(self) -> Expression:
        return every(a.alignment.equals(FULL_ALIGNMENT) for a in self._binding.arrays.values())

    def _has_no_new_broadcast(self) -> Expression:
        if not self._interface.stride_symbols:
            return lift(1)
        evaluate, probed = self.scope.evaluate, broadcast_axes(self._interface, self.tuned)
        return every(
            ~self._binding.arrays[spec.name].span_nbytes
            | (evaluate(size) <= 1)
            | (evaluate(stride) > 0)
            for spec in self._interface.present(self.tuned)
            for axis, (size, stride) in enumerate(zip(spec.shape, spec.strides, strict=True))
            if (spec.name, axis) not in probed
        )

    def _has_usual_strides(self) -> Expression:
        names = self._interface.stride_symbols
        as_tuned = every(map(self.is_as_tuned, names))
        if self._keeps_its_sizes or not names:
            return as_tuned
        usual, same_sizes = self._usual_strides(), self._has_same_sizes()
        as_usual = every(self.scope.values[name].equals(usual.values[name]) for name in names)
        return as_tuned.only_if(same_sizes).or_else(as_usual)

    def _without_strides(self) -> Scope:
        unknown = dict.fromkeys(self._interface.stride_symbols, lift(UNDEFINED))
        return Scope(self.scope.code, self.scope.values | unknown, self.scope.scalars)

    def _usual_strides(self) -> Scope:
        """`with_strides` as code: dense at the call's sizes, in the tuned order of axes."""
        interface, dense, bound = self._interface, self._without_strides(), self._without_strides()
        specs, orders = interface.present(self.tuned), axis_orders(interface, self.tuned)
        present = {spec.name: lift(spec in specs) for spec in interface.arrays}
        for spec in specs:
            stride = lift(1)
            for axis in orders[spec.name]:
                solve(dense, spec.strides[axis], stride)
                reach = dense.evaluate(spec.strides[axis]) * dense.evaluate(spec.shape[axis])
                stride = maximum(reach, stride)
        # Binding again gives the strides that a call would: it ignores axes of one element.
        equations: list[tuple[Term, Expression]] = [
            (term, dense.evaluate(term).only_if(dense.evaluate(size) > 1))
            for spec in specs
            for size, term in zip(spec.shape, spec.strides, strict=True)
        ]
        solve_all(bound, equations)
        settle_strides(bound, interface, present)
        return bound
