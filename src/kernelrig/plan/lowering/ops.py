"""An op's variants, and the problems that they were tuned on, as a `kr_op`."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from kernelrig.plan.coverage import Coverage
from kernelrig.plan.lowering.binding import Binding
from kernelrig.plan.lowering.code import Code
from kernelrig.plan.lowering.coverage import coverage_code
from kernelrig.plan.lowering.encoding import Item, encode
from kernelrig.plan.lowering.scope import static_code
from kernelrig.plan.terms import Term, Values, show


class Choice(msgspec.Struct, frozen=True):
    """A variant, as far as selection looks at it before it is loaded.

    It has run on an array of over 2 ** `index_bits` elements, unless that is 0.
    """

    name: str
    guards: Sequence[Term]
    index_bits: int


class Problem(msgspec.Struct, frozen=True):
    """One on which a variant was tuned. A size is at no distance from the values in its `bounds`.

    For a variant that was not tuned, `values` has only the statics, and there are no `bounds`.
    """

    variant: int
    values: Values
    bounds: Mapping[str, tuple[int, int]]
    coverage: Coverage | None
    is_fallback: bool = False
    is_outdated: bool = False
    is_slower_than_baseline: bool = False


@dataclass(frozen=True)
class LoweredOp:
    table: bytes
    register_count: int
    variant_of_row: tuple[int, ...]


def lower_op(
    binding: Binding, variants: Sequence[Choice], rows: Sequence[Problem], keyed: Collection[str]
) -> LoweredOp:
    """`keyed` names the scalars whose values take part in the choice."""
    interface, scope = binding.interface, binding.scope
    scalars = {
        name: scalar
        for name, scalar in scope.scalars.items()
        if name in {*keyed, *interface.layout_symbols}
    }
    guards = [_guard_code(binding, variant.guards) for variant in variants]
    coverages = [coverage_code(binding, row.values, row.coverage) for row in rows]
    tuned_statics: dict[tuple[int, ...], int] = {}

    def row_table(row: Problem, coverage: Code) -> Item:
        statics = tuple(static_code(interface, n, row.values[n]) for n in interface.statics)
        intervals: list[Item] = [(a, b, _log(a), _log(b)) for a, b in row.bounds.values()]
        others: list[Item] = [
            int(row.values[n]) for n in interface.stride_symbols if n in row.values
        ]
        others += [
            scalar.raw_of(row.values[name])
            for name, scalar in scalars.items()
            if name in row.values
        ]
        return (
            *(row.variant, tuned_statics.setdefault(statics, len(tuned_statics))),
            *(row.is_fallback, row.is_outdated, row.coverage is not None),
            *(row.is_slower_than_baseline, intervals, others, coverage.table()),
        )

    def registers(names: Collection[str]) -> list[Item]:
        return [scope.code.register(scope.values[name]) for name in names]

    row_tables = [*map(row_table, rows, coverages)]
    others = registers(interface.stride_symbols)
    others += [scope.code.register(scalar.raw) for scalar in scalars.values()]
    register_count = max(code.register_count for code in (scope.code, *guards, *coverages))
    table: Item = (
        *(register_count, len(interface.slots), *binding.table()),
        *(registers(interface.statics), registers(interface.sizes), others),
        [list(statics) for statics in tuned_statics],
        [(code.table(), v.index_bits, v.name) for v, code in zip(variants, guards, strict=True)],
        row_tables,
    )
    return LoweredOp(encode(table), register_count, tuple(row.variant for row in rows))


def _guard_code(binding: Binding, guards: Sequence[Term]) -> Code:
    scope = binding.scope.sequel()
    for guard in guards:
        value = scope.evaluate(guard)
        reason = f"needs {show(guard)}" if guard else "a p.require is false"
        scope.code.require(value.differs_from(0) if value.is_real else value, reason)
    return scope.code


def _log(size: int) -> float:
    return math.log2(size or 0.5)
