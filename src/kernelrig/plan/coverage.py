"""Which calls a variant has been shown to get right, beyond the problem that it was tuned on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from kernelrig.plan.executable import FULL_ALIGNMENT, alignment_symbol
from kernelrig.plan.interface import ArraySpec, Interface
from kernelrig.plan.terms import Value, Values, evaluate, solve

Difference: TypeAlias = Literal["sizes", "empty", "strides", "unaligned", "scalars"]


class Coverage(msgspec.Struct, frozen=True):
    """`failed` says what went wrong in each kind of probe. None could change a `pinned` size."""

    failed: dict[Difference, str]
    pinned: tuple[str, ...] = ()


def refusal(
    interface: Interface, tuned: Values, coverage: Coverage | None, env: Values
) -> str | None:
    """Why a variant that was tuned on `tuned` may not serve `env`, or None if it may."""
    for difference in _differences(interface, tuned, env):
        if coverage is None:
            return "it was not probed"
        if difference in coverage.failed:
            return f"it failed the probe of {difference}: {coverage.failed[difference]}"
    for name in coverage.pinned if coverage else ():
        if env[name] != tuned[name]:
            return f"no probe could try another {name}"
    return None


def _differences(interface: Interface, tuned: Values, env: Values) -> Iterator[Difference]:
    resized = [name for name in interface.sizes if env[name] != tuned[name]]
    if resized:
        yield "sizes"
    if any(env[name] == 0 for name in resized):
        yield "empty"
    if interface.stride_symbols:
        usual = laid_out(interface, env, axis_orders(interface, tuned)) if resized else tuned
        if any(env[name] != usual[name] for name in interface.stride_symbols):
            yield "strides"
    if any(env[alignment_symbol(spec.name)] != FULL_ALIGNMENT for spec in interface.arrays):
        yield "unaligned"
    if any(env[spec.name] != tuned[spec.name] for spec in interface.scalars):
        yield "scalars"


def axis_orders(interface: Interface, values: Values) -> dict[str, list[int]]:
    """For each array, its axes from the innermost outwards."""

    def order(spec: ArraySpec) -> list[int]:
        layout = spec.layout(values)
        backwards = reversed(range(len(layout.shape)))
        return sorted(backwards, key=lambda axis: layout.strides[axis] or 2**63)

    return {spec.name: order(spec) for spec in interface.arrays}


def laid_out(
    interface: Interface,
    values: Values,
    orders: Mapping[str, Sequence[int]],
    *,
    multiple: int = 1,
    padding: int = 0,
    innermost: int = 1,
) -> dict[str, Value]:
    """`values` with new strides: rows are padded, then rounded up to a `multiple`."""
    names = (*interface.sizes, *interface.statics, *(spec.name for spec in interface.scalars))
    result = {name: values[name] for name in names}
    for spec in interface.arrays:
        stride = innermost
        for axis in orders[spec.name]:
            solve(spec.strides[axis], stride, result)
            reach = evaluate(spec.strides[axis], result) * evaluate(spec.shape[axis], result)
            stride = -(-(max(reach, stride) + padding) // multiple) * multiple
    return interface.complete(result)
