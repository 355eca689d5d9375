"""From words on a command line to ops, shapes and configurations."""

import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kernelrig import suites
from kernelrig.cli import logs, recordings
from kernelrig.cli.output import prints_to_stderr
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.loading import load_op
from kernelrig.ops.op import Op, Problem
from kernelrig.plan.terms import Value
from kernelrig.tune import recorded_calls
from kernelrig.tune.api import Shape
from kernelrig.tune.ranges.problems import problem_or_range


def op_named(word: str) -> Op:
    """A built-in's name, a Python file, or `file.py:name`."""
    if word in suites.BUILTINS and not Path(word).is_file():
        return suites.builtin(word)
    with prints_to_stderr():
        if Path(word).is_file():
            return _loaded(word)
        path, _, name = word.rpartition(":")
        if path:
            return _loaded(path, name)
        if Path(word).suffix:
            return _loaded(word)
    files = sorted(str(file) for file in Path().glob("*.py"))
    raise unknown("op", word, [*suites.BUILTINS, *files])


def _loaded(path: str, name: str | None = None) -> Op:
    """The file, and any package that parses `sys.argv` on import, sees none of our arguments."""
    ours, sys.argv = sys.argv, [path]
    try:
        return load_op(path, name)
    finally:
        sys.argv = ours


def parse_values(texts: Sequence[str]) -> dict[str, Value]:
    """`m=64,n=64,T=float16`. Spaces may stand for the commas, and "quotes" may hold either."""
    values: dict[str, Value] = {}
    for text in texts:
        for item in re.findall(r'[^,;\s=]+\s*=\s*(?:"[^"]*"|[^,;\s]*)|[^,;\s]+', text):
            name, equals, value = map(str.strip, item.partition("="))
            if not (name and equals and value):
                raise ArgumentError(
                    f"expected NAME=VALUE, as in m=64,n=1000, got {item!r} in {text!r}"
                )
            if name in values:
                raise ArgumentError(f"{name} is given twice in {text!r}")
            values[name] = _value(value)
    return values


def _value(text: str) -> Value:
    if quoted := re.fullmatch(r'"([^"]*)"', text):
        return quoted[1]
    for base in (10, 0):
        with contextlib.suppress(ValueError):
            return int(text, base)
    with contextlib.suppress(ValueError):
        number = float(text)
        return int(number) if re.fullmatch(r"\d+e\d+", text.lower()) and number < 2**63 else number
    return text


def _size(name: str, value: Value) -> Value | range:
    """`1..8192` is a range that includes both ends."""
    if not isinstance(value, str):
        return value
    first, _, last = (_value(part) for part in value.partition(".."))
    if not (isinstance(first, int) and isinstance(last, int)):
        raise ArgumentError(
            f"{name} is a whole number, or to tune for a range, like {name}=1..8192; got {value!r}"
        )
    return range(first, last + 1)


def _problem(op: Op, given: dict[str, Value]) -> Shape:
    interface = op._interface
    numbers = [*interface.sizes, *(name for name, each in interface.statics.items() if not each)]
    shape = {name: _size(name, v) if name in numbers else v for name, v in given.items()}
    try:
        problem = problem_or_range(op, shape)
        return problem if isinstance(problem, Problem) else shape
    except ArgumentError as error:
        sizes = interface.sizes
        if set(sizes) <= set(shape):
            raise
        example = ",".join(f"{name}=256" for name in sizes)
        raise ArgumentError(f"{error}. One --shape is one problem: --shape {example}") from None


def problems(
    op: Op, shapes: Sequence[str], workload: Path | None, select: Sequence[str]
) -> list[Shape]:
    found = [_problem(op, parse_values([shape])) for shape in shapes]
    if workload is None:
        if select:
            raise ArgumentError("--select picks from a --workload")
        return found or [_problem(op, {})]
    if recorded_calls.is_recording(workload):
        return [*found, *recordings.problems(op, workload, select)]
    return [*found, *logs.problems(op, workload, select)]
