"""Results, as text."""

import collections
from collections.abc import Sequence

from kernelrig.backends.protocol import Resources
from kernelrig.cli.output import print_table, say
from kernelrig.measure.resources import worst_of
from kernelrig.plan.coverage import Coverage
from kernelrig.tune import Candidate, Compiled, ProblemResult, RangeResult, Results
from kernelrig.tune.results import format_values

_RANKED = 10
_CAUSES = 20
_FIRST_LINES, _LAST_LINES = 20, 8
_RESOURCES = [">registers", ">spilled B", ">shared B", ">occupancy"]


def _number(value: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:.1f}" if value >= 10 else f"{value:.3g}"


def _times(candidate: Candidate) -> list[str | None]:
    assert candidate.timing is not None
    timing = candidate.timing
    low, high = timing.interval_us
    spread = (
        f"{50 * (high - low) / timing.time_us:.1f}%"
        if timing.samples > 1 and timing.time_us
        else None
    )
    roofline = f"{timing.roofline_fraction:.0%}" if timing.roofline_fraction else None
    return [_number(timing.time_us), spread, _number(timing.tflops), _number(timing.gbps), roofline]


def _resources(kernels: Sequence[Resources]) -> list[object]:
    *counts, occupancy = worst_of(kernels).values()
    return [*counts, None if occupancy is None else f"{occupancy:.0%}"]


def _tally(problem: ProblemResult) -> str:
    cached = sum(candidate.cached for candidate in problem.candidates)
    return f"{problem.tally} ({cached} cached)" if cached else problem.tally


def _in_order(results: Results) -> list[ProblemResult]:
    """By op, with the sizes of a range rising. A results file has them as they were tuned."""
    ops = list(dict.fromkeys(problem.op for problem in results.problems))
    in_ranges = [id(problem) for each in results.ranges for problem in each.problems]
    places = {key: place for place, key in enumerate(in_ranges)}
    return sorted(results.problems, key=lambda p: (ops.index(p.op), places.get(id(p), -1)))


def print_results(results: Results, *, timed: bool) -> None:
    ordered = _in_order(results)
    for model in dict.fromkeys(problem.device.model for problem in results.problems):
        problems = [problem for problem in ordered if problem.device.model == model]
        ops = ", ".join(dict.fromkeys(problem.op for problem in problems))
        say(f"{ops} on {problems[0].device.name} ({problems[0].device.id})", "bold")
        if timed:
            _print_winners(problems)
        else:
            print_table(["problem", "candidates"], [(p, _tally(p)) for p in problems])
        for each in results.ranges:
            if each.problems[0].device.model == model:
                _print_intervals(each)
        _print_kernels(problems, timed=timed)
        _print_remarks(problems)


def _print_winners(problems: Sequence[ProblemResult]) -> None:
    is_cold = all(p.best.timing.cold for p in problems if p.best and p.best.timing)
    times = [">cold µs" if is_cold else ">µs", ">±", ">TFLOP/s", ">GB/s", ">roofline"]
    rows: list[list[object]] = []
    for problem in problems:
        best, baseline_us = problem.best, problem.baseline_us
        if best is None:
            verdict = "not finished" if problem.note else "no valid candidate"
            rows.append([problem, verdict, *[None] * 7, _tally(problem)])
            continue
        speedup = f"{baseline_us / best.time_us:.2f}x" if baseline_us and best.time_us else None
        ties = sum(candidate.tied for candidate in problem.candidates[1:])
        name = f"{best} (tied with {ties})" if ties else best
        rows.append([problem, name, *_times(best), _number(baseline_us), speedup, _tally(problem)])
    headers = ["problem", "validated winner", *times, ">baseline µs", ">speedup", "candidates"]
    if len({problem.op for problem in problems}) > 1:
        headers = ["op", *headers]
        rows = [[problem.op, *row] for problem, row in zip(problems, rows, strict=True)]
    print_table(headers, rows)
    ranked = [each for each in problems[0].candidates[:_RANKED] if each.timing]
    if len(problems) == 1 and len(ranked) > 1:
        say("")
        places = ("=1" if each.tied else rank for rank, each in enumerate(ranked, 1))
        rows = [
            [place, each, *_times(each), *_resources(each.kernels)]
            for place, each in zip(places, ranked, strict=True)
        ]
        print_table([">rank", "candidate", ">µs", *times[1:], *_RESOURCES], rows)
    won = [(p, p.best.time_us or 0) for p in problems if p.best]
    if len(won) > 1:
        line = f"\nWeighted by calls: {sum(p.calls * time_us for p, time_us in won):,.1f} µs"
        if all(p.baseline_us for p, _ in won):
            line += f"; baseline {sum(p.calls * (p.baseline_us or 0) for p, _ in won):,.1f} µs"
        say(line)


def _print_intervals(found: RangeResult) -> None:
    say(f"\nCrossovers for {found}", "bold")
    rows = [
        [f"{each.first}..{each.last}", each.winner, ", ".join(map(str, each.timed))]
        for each in found.intervals
    ]
    print_table([found.size, "variant", "timed at"], rows)
    if found.note:
        say(f"{found}: {found.note}", "yellow")


def _print_kernels(problems: Sequence[ProblemResult], *, timed: bool) -> None:
    """Those of each winner; or, if nothing was timed, of the first few candidates."""
    listed = [
        (problem, each)
        for problem in problems
        for each in problem.candidates
        if (each is problem.best or not timed) and _says_anything(each.kernels)
    ]
    rows = [
        [problem if problems[1:] else None, each, kernel.name, *_resources([kernel])]
        for problem, each in listed[:_RANKED]
        for kernel in each.kernels
    ]
    if rows:
        say("")
        print_table(["problem", "winner" if timed else "candidate", "kernel", *_RESOURCES], rows)
    if listed[_RANKED:]:
        say(f"And {len(listed) - _RANKED} more, which --json lists.", "dim")


def _says_anything(kernels: Sequence[Resources]) -> bool:
    """On OpenCL the only figure is shared memory, and that is often 0."""
    return any(worst_of(kernels).values())


def _what_ships(problem: ProblemResult) -> str:
    plan = problem._shippable().best
    instead = f". The best plan is {plan}, at {_number(plan.time_us)} µs" if plan else ""
    return f"the winner is a Python function, which cannot ship{instead}"


def _print_remarks(problems: Sequence[ProblemResult]) -> None:
    causes: dict[tuple[str, str], list[Candidate]] = collections.defaultdict(list)
    any_cold = any(p.best.timing.cold for p in problems if p.best and p.best.timing)
    for problem in problems:
        remarks = [problem.note] if problem.note else []
        if (best := problem.best) and best.timing:
            remarks += best.timing.warnings
            unaudited = sum(bool(c.timing) and not c._is_audited for c in problem.candidates)
            if best.warnings and unaudited:
                remarks.append(
                    f"the winner has a warning, and {unaudited} slower candidates were not "
                    "audited: `check` shows whether one of them has none"
                )
            if not best.can_ship:
                remarks.append(_what_ships(problem))
            if any_cold and not best.timing.cold:
                remarks.append(f"its time is not a cold one: {best.timing.reason}")
            plan = problem._shippable().best
            coverage = (plan and plan.coverage) or Coverage({})
            who = "the winner" if plan is best else plan
            failed = [*coverage.failed.items(), *coverage._scalar_failures().items()]
            for detail, kind in {detail: kind for kind, detail in reversed(failed)}.items():
                remarks.append(
                    f"{who} failed a probe ({kind}), and will not serve such calls: {detail}"
                )
        elif problem.candidates and all(each.status == "skipped" for each in problem.candidates):
            remarks.append(f"every candidate was skipped: {problem.candidates[0].detail}")
        for remark in remarks:
            say(f"{problem}: {remark}", "yellow")
        for candidate in problem.candidates:
            for text in candidate.warnings:
                causes["warning", text].append(candidate)
            if candidate.failed or candidate.reproduce:
                causes[candidate.status, candidate.detail].append(candidate)
    for (status, detail), (first, *others) in causes.items():
        _print_cause(status, str(first), len(others))
        _print_detail(detail)
        for candidate in (first, *others):
            if candidate.reproduce:
                say(f"  $ {candidate.reproduce}", "dim")


def _print_cause(status: str, first: str, others: int) -> None:
    title = f"\n{status}: {first}" + (f", and {others} more alike" if others else "")
    say(title, "yellow" if status == "warning" else "red")


def _print_detail(detail: str) -> None:
    """A long log keeps both ends: a C++ compiler gives the cause first, and Triton last."""
    lines = detail.splitlines()
    if len(middle := lines[_FIRST_LINES:-_LAST_LINES]) > _LAST_LINES:
        lines[_FIRST_LINES:-_LAST_LINES] = [f"... {len(middle)} more lines, which --json has ..."]
    say("\n".join(f"  {line}" for line in lines))


def _name(entry: Compiled) -> str:
    return f"{entry.plan} {format_values(entry.config)}".rstrip()


def print_compiled(entries: Sequence[Compiled]) -> None:
    print_table(
        ["arch", "statics", "candidate", "status", *_RESOURCES],
        [
            (
                entry.arch,
                format_values(entry.statics),
                _name(entry),
                entry.status,
                *_resources(entry.kernels),
            )
            for entry in entries
        ],
    )
    causes: dict[str, list[Compiled]] = collections.defaultdict(list)
    for entry in entries:
        if entry.status not in ("ok", "skipped"):
            causes[entry.detail].append(entry)
    for detail, (first, *others) in list(causes.items())[:_CAUSES]:
        where = f"{first.arch} {format_values(first.statics)}".rstrip()
        _print_cause(first.status, f"{_name(first)} for {where}", len(others))
        _print_detail(detail)
    if len(causes) > _CAUSES:
        say(f"\nAnd {len(causes) - _CAUSES} more causes, which --json lists.", "dim")
