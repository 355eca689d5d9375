"""`--workload` and `kernelrig workload`, for the file that `KERNELRIG_RECORD` makes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

import msgspec

from kernelrig.cli.output import complain, print_json, print_table
from kernelrig.errors import ArgumentError, FormatError
from kernelrig.ops.op import Op, Problem
from kernelrig.plan.recording import Line
from kernelrig.suites.gemm.workload.selection import parse_test
from kernelrig.tune import recorded_calls
from kernelrig.tune.results import format_values

_SKIPPED_SHOWN = 10


def problems(op: Op, path: Path, select: Sequence[str]) -> list[Problem]:
    recording = recorded_calls.read(path)
    calls = {number: line for number, line in recording.calls.items() if line.op == op.name}
    if not calls:
        others = ", ".join(sorted({line.op for line in recording.calls.values()}))
        raise FormatError(f"{path} holds no call of {op.name}, only of: {others}")
    found, unfit = recorded_calls.problems_of(op, _selected(calls, select).items())
    _complain_of(path, recording.skipped | unfit)
    if not found:
        raise FormatError(f"no call of {op.name} in {path} fits the op as it is now")
    return found


def show(path: Path, select: Sequence[str], *, json: bool) -> None:
    recording = recorded_calls.read(path)
    calls = sorted(_selected(recording.calls, select).items(), key=lambda each: -each[1].calls)
    if json:
        listed = [msgspec.structs.asdict(line) | {"line": number} for number, line in calls]
        skipped = [{"line": number, "reason": why} for number, why in recording.skipped.items()]
        print_json({"problems": listed, "skipped": skipped})
        return
    print_table(
        [">line", "op", "problem", "outcome", ">calls"],
        [(n, c.op, format_values(c.shape | c.scalars), c.outcome, c.calls) for n, c in calls],
    )
    _complain_of(path, recording.skipped)


def _complain_of(path: Path, skipped: Mapping[int, str]) -> None:
    for number, reason in sorted(skipped.items())[:_SKIPPED_SHOWN]:
        complain(f"{path}:{number}: skipped: {reason}")
    if len(skipped) > _SKIPPED_SHOWN:
        complain(f"{path}: {len(skipped) - _SKIPPED_SHOWN} more lines were skipped")


def _selected(calls: Mapping[int, Line], select: Sequence[str]) -> dict[int, Line]:
    """A call fails a test of a size that its op does not have."""
    fields = {number: _fields(line) for number, line in calls.items()}
    types = {name: type(value) for each in fields.values() for name, value in each.items()}
    tests = [parse_test(test, types) for listed in select for test in listed.split(",")]

    def passes(number: int) -> bool:
        try:
            return all(test(SimpleNamespace(**fields[number])) for test in tests)
        except (AttributeError, TypeError):
            return False

    if not (passed := {number: line for number, line in calls.items() if passes(number)}):
        raise ArgumentError(f"none of the {len(calls)} recorded calls has {', '.join(select)}")
    return passed


def _fields(line: Line) -> dict[str, object]:
    """As `parse_test` names them."""
    values = {name.lower(): value for name, value in (line.shape | line.scalars).items()}
    return {"op": line.op, "calls": line.calls, "outcome": line.outcome.replace(" ", "_"), **values}
