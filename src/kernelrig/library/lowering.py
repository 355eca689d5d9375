"""A bundle's op as the table that the C runtime selects from."""

from kernelrig.library.bundle import Entry
from kernelrig.plan.interface import Interface
from kernelrig.plan.lowering.binding import Binding
from kernelrig.plan.lowering.ops import Choice, LoweredOp, Problem, lower_op
from kernelrig.plan.terms import Values


def lower_entry(binding: Binding, entry: Entry) -> LoweredOp:
    interface, index_bits = entry.interface, [0] * len(entry.variants)
    for row in entry.rows:
        index_bits[row.variant] = max(index_bits[row.variant], _index_bits(interface, row.values))
    variants = [
        Choice(str(variant), variant.plan.guards, bits)
        for variant, bits in zip(entry.variants, index_bits, strict=True)
    ]
    rows = [
        Problem(
            row.variant,
            row.values,
            {name: row.bounds(name) for name in interface.sizes},
            row.coverage,
            is_fallback=row.fallback,
            is_outdated=bool(row.outdated),
            is_slower_than_baseline=bool(row.baseline_speedup),
        )
        for row in entry.rows
    ]
    return lower_op(binding, variants, rows, entry.keyed)


def _index_bits(interface: Interface, values: Values) -> int:
    """31 or 32 if an array reaches past what a signed, or an unsigned, index can; else 0."""
    layouts = (spec.layout(values) for spec in interface.present(values))
    count = max(max(each.size, each.span_nbytes // each.dtype.itemsize) for each in layouts)
    return 32 if count > 2**32 else 31 if count > 2**31 else 0
