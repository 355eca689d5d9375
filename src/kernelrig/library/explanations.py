"""The words for a choice, which generated C libraries use too."""

from collections.abc import Iterable
from typing import Literal

from kernelrig.library.bundle import Entry, Row
from kernelrig.plan.terms import Values

Match = Literal["exact", "in range", "nearest"]


def match_of(entry: Entry, row: Row, values: Values) -> Match:
    sizes = entry.interface.sizes
    if all(values[name] == row.values[name] for name in sizes):
        return "exact"
    is_inside = (row.bounds(n)[0] <= int(values[n]) <= row.bounds(n)[1] for n in sizes)
    return "in range" if all(is_inside) else "nearest"


def why(entry: Entry, row: Row, match: Match) -> str:
    how = f"in range {row.interval}" if match == "in range" else match
    sizes = {name: row.values[name] for name in entry.interface.sizes}
    return (
        f"{entry.variants[row.variant]}: {'fallback' if row.fallback else how}, "
        f"tuned at {spelled(sizes)} ({row.time_us:.4g} µs on {row.device})"
        f"{', with an older source or driver' if row.outdated else ''}"
    )


def loss(row: Row) -> str:
    return f"the baseline was {row.baseline_speedup:.2f}x as fast" if row.baseline_speedup else ""


def architectures(entry: Entry) -> str:
    return ", ".join(sorted({variant.arch for variant in entry.variants}))


def tuned_statics(entry: Entry, rows: Iterable[Row]) -> str:
    return "; ".join(sorted({spelled(entry.interface.statics_in(row.values)) for row in rows}))


def spelled(values: Values) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items())
