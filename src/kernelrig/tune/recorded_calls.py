"""Reading the file that `KERNELRIG_RECORD` makes, as problems of an op."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kernelrig.errors import ArgumentError, FormatError
from kernelrig.ops.op import Op, Problem
from kernelrig.plan.recording import Line

MAX_LINE_CHARS = 1 << 16
_KEYS = (re.compile(rb'"op"\s*:'), re.compile(rb'"shape"\s*:'), re.compile(rb'"outcome"\s*:'))


class Recording(msgspec.Struct, frozen=True):
    """`calls` has each distinct call and outcome once, under the number of its first line."""

    calls: dict[int, Line]
    skipped: dict[int, str]


def is_recording(path: Path) -> bool:
    if not path.is_file():  # reading the start of a pipe would consume it
        return False
    with path.open("rb") as file:
        start = file.read(MAX_LINE_CHARS)
    return all(key.search(start) for key in _KEYS)


def read(path: Path) -> Recording:
    calls, skipped, first_numbers = dict[int, Line](), dict[int, str](), dict[object, int]()
    for number, text in _numbered_lines(path):
        try:
            line = msgspec.json.decode(text, type=Line)
        except (msgspec.DecodeError, RecursionError) as error:
            skipped[number] = f"not a recorded call ({error})"
            continue
        if not 0 < line.calls < 2**63:
            skipped[number] = f"calls is a count from 1 up, got {line.calls}"
            continue
        first = first_numbers.setdefault((line.op, line.outcome, _key(line)), number)
        calls[first] = line if first == number else _added(calls[first], line)
    if not calls:
        why = "".join(f"; line {number}: {reason}" for number, reason in [*skipped.items()][:1])
        raise FormatError(
            f"{path} holds no recorded call: expected a JSON object on each line{why}"
        )
    return Recording(calls, skipped)


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(functools.partial(file.readline, MAX_LINE_CHARS + 1), "")
        for number, text in enumerate(lines, 1):
            if len(text) > MAX_LINE_CHARS:
                raise FormatError(f"{path}:{number}: a line may have {MAX_LINE_CHARS} characters")
            if text.strip():
                yield number, text


def _key(line: Line) -> object:
    return frozenset(line.shape.items())


def _added(first: Line, other: Line) -> Line:
    return replace(first, calls=first.calls + other.calls)


def problems_of(op: Op, calls: Iterable[tuple[int, Line]]) -> tuple[list[Problem], dict[int, str]]:
    """The problems of numbered lines, the most called first; and why each other line is none."""
    merged: dict[object, tuple[int, Line]] = {}
    for number, line in calls:
        first = merged.get(_key(line))
        merged[_key(line)] = (first[0], _added(first[1], line)) if first else (number, line)
    problems, skipped = [], {}
    scalars = {spec.name for spec in op._interface.scalars}
    for number, line in sorted(merged.values(), key=lambda each: -each[1].calls):
        values = {
            name: float(value) if name in scalars and value in ("inf", "-inf", "nan") else value
            for name, value in (line.shape | line.scalars).items()
        }
        try:
            problems.append(op.problem(values, calls=line.calls))
        except ArgumentError as error:
            skipped[number] = str(error)
    return problems, skipped
