"""Which calls a variant has been shown to get right, beyond the problem that it was tuned on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from kernelrig.plan.executable import FULL_ALIGNMENT, alignment_symbol
from kernelrig.plan.interface import ArraySpec, Interface
from kernelrig.plan.terms import Value, Values, evaluate, same_value, solve

Difference: TypeAlias = Literal["sizes", "empty", "strides", "broadcast", "unaligned", "scalars"]


class Coverage(msgspec.Struct, frozen=True):
    """What a variant's probes found.

    `failed` says what went wrong, for each kind of probe that failed. `pinned` are the sizes and
    scalars that passed only at their tuned value. `capped` says what went wrong when a small scalar
    was made far larger; such a scalar is served up to twice its tuned value. `one_signed` says what
    went wrong when a scalar had the other sign, and `not_in_place` why an output may not take the
    memory of an input. `timed_out` lists those of all these failures that a longer timeout may
    undo; a bundle does not have it.
    """

    failed: dict[Difference, str]
    pinned: tuple[str, ...] = ()
    capped: dict[str, str] = {}
    not_in_place: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    timed_out: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    one_signed: dict[str, str] | msgspec.UnsetType = msgspec.UNSET

    def _scalar_failures(self) -> dict[str, str]:
        """Those that bar only some values of one scalar, by the name of the probe."""
        larger = {larger_scalar(name): detail for name, detail in self.capped.items()}
        return larger | {other_sign(name): text for name, text in (self.one_signed or {}).items()}

    def _features(self) -> Iterator[str]:
        if "broadcast" in self.failed:
            yield "broadcast probes"
        if self.not_in_place:
            yield "in-place probes"
        if self.one_signed:
            yield "sign probes"


def larger_scalar(name: str) -> str:
    return f"a larger {name}"


def other_sign(name: str) -> str:
    return f"the other sign of {name}"


def in_place_name(output: str, source: str) -> str:
    """The key in `Coverage.not_in_place`, and in the values of a call that does this."""
    return f"{output} in place of {source}"


def in_place_pairs(interface: Interface, values: Values) -> list[tuple[str, str]]:
    """Each output, with each input that could have the same type and shape."""

    def could_match(output: ArraySpec, source: ArraySpec) -> bool:
        if len(output.shape) != len(source.shape):
            return False
        axes = zip(output.shape, source.shape, strict=True)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in axes)
        return not differ and output.layout(values).dtype == source.layout(values).dtype

    sources = [spec for spec in interface.present(values) if spec.role == "in"]
    return [(o.name, s.name) for o in interface.outputs for s in sources if could_match(o, s)]


def differences(interface: Interface, tuned: Values, env: Values) -> Iterator[Difference]:
    """The ways in which a call differs from the tuned problem, in the order of `Difference`."""
    resized = [name for name in interface.sizes if env[name] != tuned[name]]
    if resized:
        yield "sizes"
    if any(env[name] == 0 for name in resized):
        yield "empty"
    if interface.stride_symbols:
        usual = with_strides(interface, env, axis_orders(interface, tuned)) if resized else tuned
        if any(env[name] != usual[name] for name in interface.stride_symbols):
            yield "strides"
        if not broadcast_axes(interface, env) <= broadcast_axes(interface, tuned):
            yield "broadcast"
    alignments = (env.get(alignment_symbol(a.name), FULL_ALIGNMENT) for a in interface.arrays)
    if any(alignment != FULL_ALIGNMENT for alignment in alignments):
        yield "unaligned"
    if not all(same_value(env[spec.name], tuned[spec.name]) for spec in interface.scalars):
        yield "scalars"


def broadcast_axes(interface: Interface, values: Values) -> set[tuple[str, int]]:
    layouts = {spec.name: spec.layout(values) for spec in interface.present(values)}
    return {
        (name, axis)
        for name, layout in layouts.items()
        for axis, (size, stride) in enumerate(zip(layout.shape, layout.strides, strict=True))
        if layout.size and size > 1 and stride == 0
    }


def axis_orders(interface: Interface, values: Values) -> dict[str, list[int]]:
    """For each array, its axes from the innermost outwards."""

    def order(spec: ArraySpec) -> list[int]:
        layout = spec.layout(values)
        backwards = reversed(range(len(layout.shape)))
        # An axis of one element ties with the next: then a declared stride of 1 is the inner one.
        return sorted(backwards, key=lambda i: (layout.strides[i] or 2**63, spec.strides[i] != 1))

    return {spec.name: order(spec) for spec in interface.present(values)}


def with_strides(
    interface: Interface,
    values: Values,
    orders: Mapping[str, Sequence[int]],
    *,
    multiple: int = 1,
    paddings: Mapping[str, int] | None = None,
    innermost: int = 1,
) -> dict[str, Value]:
    """`values` with new strides: rows take whole `multiple`s, and `paddings` more by array."""
    names = (*interface.sizes, *interface.statics, *(spec.name for spec in interface.scalars))
    result = {name: values[name] for name in names}
    for spec in interface.present(values):
        stride, padding = innermost, (paddings or {}).get(spec.name, 0)
        for axis in orders[spec.name]:
            solve(spec.strides[axis], stride, result)
            reach = evaluate(spec.strides[axis], result) * evaluate(spec.shape[axis], result)
            stride = (-(-max(reach, stride) // multiple) + padding) * multiple
    return interface.complete(result)
