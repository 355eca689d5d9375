"""What `ship` and `inspect` print. The timed sizes of a range share a row for each interval."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from kernelrig.cli.output import print_table, say
from kernelrig.library.bundle import Interval, Row
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.terms import Values
from kernelrig.ship import Served, Shipment
from kernelrig.tune.results import format_values


class _Choice(NamedTuple):
    """A variant at one tuned problem. Only choices with an equal `key` may share a row."""

    key: Hashable
    values: Values
    interval: Interval | None

    def serves(self, size: str) -> Interval:
        if self.interval and self.interval.size == size:
            return self.interval
        return Interval(size, int(self.values[size]), int(self.values[size]))

    def apart_from(self, size: str) -> Hashable:
        return self.key, tuple(item for item in self.values.items() if item[0] != size)


class _Run(NamedTuple):
    """The indices of the choices that share a row, and the sizes that they serve together."""

    members: list[int]
    interval: Interval | None


def _runs(choices: Sequence[_Choice]) -> list[_Run]:
    """Joins those that differ in one size, and whose intervals meet. Sizes must come rising."""
    runs = [_Run([index], each.interval) for index, each in enumerate(choices)]
    for size in dict.fromkeys(each.interval.size for each in choices if each.interval):
        joined: list[_Run] = []
        latest: dict[Hashable, int] = {}  # an index into `joined`
        for run in runs:
            if run.interval and run.interval.size != size:
                joined.append(run)
                continue
            choice = choices[run.members[0]]
            own, alike = choice.serves(size), choice.apart_from(size)
            members = joined[latest[alike]].members if alike in latest else []
            if members and choices[members[-1]].serves(size).last + 1 == own.first:
                whole = Interval(size, choices[members[0]].serves(size).first, own.last)
                joined[latest[alike]] = _Run(members + run.members, whole)
            else:
                latest[alike] = len(joined)
                joined.append(run)
        runs = joined
    return runs


def _span(first: object, last: object) -> str:
    return str(first) if str(first) == str(last) else f"{first}..{last}"


def _tuned_at(problems: Sequence[Values]) -> str:
    first, last = problems[0], problems[-1]
    return format_values({name: _span(v, last[name]) for name, v in first.items()})


def _times(times_us: Sequence[float]) -> str:
    return _span(f"{min(times_us):.1f}", f"{max(times_us):.1f}")


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def _ratios(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return _span(_ratio(ordered[0]), _ratio(ordered[-1])) if ordered else ""


def _reach(coverage: Coverage | None, interval: Interval | None) -> str:
    if coverage is None or "sizes" in coverage.failed:
        return str(interval or "its own shape") + " only"
    limits = [*coverage.failed, *(f"another {name}" for name in coverage.pinned)]
    limits += [*coverage._scalar_failures(), *(coverage.not_in_place or ())]
    reach = f"{interval}, and other shapes" if interval else "other shapes too"
    return reach + (f", except: {', '.join(limits)}" if limits else "")


def print_shipment(shipment: Shipment) -> None:
    ops = dict.fromkeys(each.problem.op for each in shipment.served)
    by_op = {op: [each for each in shipment.served if each.problem.op == op] for op in ops}
    rows = [
        _shipped_row([served[index] for index in run.members], run.interval)
        for served in by_op.values()
        for run in _runs([*map(_shipped_choice, served)])
    ]
    numbers = ">µs", ">loss to winner", ">against baseline"
    print_table(["op", "problem", "device", "variant", *numbers, "serves"], rows)
    worst = max(each.loss for each in shipment.served)
    say(
        f"\nWrote {', '.join(map(str, shipment.files))}. Variants: {shipment.variants}; "
        f"binaries: {shipment.binaries}; greatest loss to a winner: {worst:.1%}"
    )
    for op, served in by_op.items():
        _say_where_the_baseline_won(op, served)


def _shipped_choice(served: Served) -> _Choice:
    problem, candidate = served.problem, served.candidate
    reach = _reach(candidate.coverage, None)
    key = problem.device.hardware, problem.label, str(candidate), reach, served.loses_to_baseline
    return _Choice(key, problem.shape, served._interval)


def _shipped_row(run: Sequence[Served], interval: Interval | None) -> Sequence[object]:
    problem, candidate = run[0].problem, run[0].candidate
    speedups = _ratios(each.speedup for each in run if each.speedup)
    return (
        problem.op,
        problem.label or _tuned_at([each.problem.shape for each in run]),
        problem.device.name,
        candidate,
        _times([each.candidate.time_us or 0 for each in run]),
        f"{max(each.loss for each in run):.1%}",
        f"slower: {speedups}" if run[0].loses_to_baseline else speedups,
        _reach(candidate.coverage, interval),
    )


def _say_where_the_baseline_won(op: str, served: Sequence[Served]) -> None:
    if lost := [each for each in served if each.loses_to_baseline]:
        compared = [each for each in served if each.speedup]
        worst = min(lost, key=lambda each: each.speedup or 0)
        say(
            f"{op} is slower than its baseline on {len(lost)} of {len(compared)} problem(s), "
            f"at worst {_ratio(worst.speedup or 0)} at {worst.problem}. "
            f"With lib.{op}.otherwise = f, such calls go to f.",
            "yellow",
        )


def print_inspected(document: Mapping[str, Any]) -> None:
    """`document` is what `kr.inspect` returns."""
    for op in document.get("ops", ()):
        say(op["name"], "bold")
        table = msgspec.convert(op["table"], list[Row])
        print_table(
            ["tuned at", "serves", "arch", "variant", "role", ">µs", ">baseline's lead"],
            [_inspected_row(op["variants"], rows, interval) for rows, interval in _joined(table)],
        )
        say("")
    numbers = ">registers", ">shared B", ">spilled B"
    print_table(
        ["kernel", "arch", *numbers, "parameters (@offset+size)", "hidden"],
        map(_kernel_row, document["kernels"]),
    )
    for signature in dict.fromkeys(f["signature"] for f in document.get("host_functions", ())):
        say(f"host code: {signature}")


def _joined(table: Sequence[Row]) -> Iterable[tuple[list[Row], Interval | None]]:
    """The rows of each interval's winner, and after them those of each of its fallbacks."""

    def key(row: Row) -> Hashable:
        return row.device, row.variant, bool(row.baseline_speedup)

    # A problem's fallbacks follow its other rows.
    winners, fallbacks = list[Row](), list[list[Row]]()
    for row in table:
        if row.fallback and winners:
            fallbacks[-1].append(row)
        else:
            winners.append(row)
            fallbacks.append([])
    for run in _runs([_Choice(key(row), row.values, row.interval or None) for row in winners]):
        yield [winners[index] for index in run.members], run.interval
        behind = [row for index in run.members for row in fallbacks[index]]
        for each in dict.fromkeys(map(key, behind)):
            yield [row for row in behind if key(row) == each], None


def _inspected_row(
    variants: Sequence[Mapping[str, Any]], rows: Sequence[Row], interval: Interval | None
) -> Sequence[object]:
    variant = variants[rows[0].variant]
    return (
        _tuned_at([row.values for row in rows]),
        interval,
        variant["arch"],
        f"{variant['plan']} {format_values(variant['config'])}",
        "fallback" if rows[0].fallback else "winner",
        _times([row.time_us for row in rows]),
        _ratios(row.baseline_speedup for row in rows if row.baseline_speedup),
    )


def _kernel_row(kernel: Mapping[str, Any]) -> Sequence[object]:
    counts = (kernel[name] for name in ("registers", "shared_nbytes", "spill_nbytes"))
    parameters = " ".join(f"{p['name'] or ''}@{p['offset']}+{p['size']}" for p in kernel["params"])
    return kernel["name"], kernel["arch"], *counts, parameters, len(kernel["hidden"]) or None
