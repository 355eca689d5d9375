"""Reading a log file into its distinct problems, and the lines that are none."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import msgspec

from kernelrig.errors import ArgumentError, FormatError
from kernelrig.suites.gemm.workload.call import Call
from kernelrig.suites.gemm.workload.formats import read_line
from kernelrig.suites.gemm.workload.selection import parse_test

_MAX_LINE_CHARS = 1 << 20
_MAX_JOINED_CHARS = 1 << 13
_SHOWN_CHARS = 500

_MORE_OPTIONS = re.compile(r"\s*(--[a-zA-Z]|-[a-zA-Z]\s)")
_MORE_KEYS = re.compile(r"\s+[\"']?\w+[\"']?:|\s*([}#]|$)")


@dataclasses.dataclass(frozen=True, slots=True)
class BlasProblem:
    """D = alpha * op(A) * op(B) + beta * C in the log's own terms: column-major, in elements.

    `stride_*` lead from one matrix of a batch to the next, and are 0 where there is no next.
    `calls` counts all repeats; `line` is where the first stands.
    """

    m: int
    n: int
    k: int
    batch: int
    trans_a: str
    trans_b: str
    dtype: str
    out_dtype: str
    lda: int
    ldb: int
    ldc: int
    ldd: int
    stride_a: int
    stride_b: int
    stride_c: int
    stride_d: int
    alpha: float
    beta: float
    calls: int
    line: int


@dataclasses.dataclass(frozen=True, slots=True)
class SkippedLine:
    """A record that is no supported GEMM. `count` lines read alike; `line` is the first."""

    line: int
    reason: str
    text: str
    count: int


@dataclasses.dataclass(frozen=True)
class Workload:
    """The contents of a log, in order of first appearance."""

    problems: tuple[BlasProblem, ...]
    skipped: tuple[SkippedLine, ...]

    def select(self, *tests: str) -> "Workload":
        """The problems that pass all `tests`, such as "n<=8" or "dtype=bfloat16,trans_a=T"."""
        types = {field.name: field.type for field in dataclasses.fields(BlasProblem)}
        checks = [parse_test(test, types) for listed in tests for test in listed.split(",")]
        passed = tuple(each for each in self.problems if all(check(each) for check in checks))
        if self.problems and not passed:
            raise ArgumentError(
                f"none of the workload's {len(self.problems)} problems has {', '.join(tests)}: "
                "tests are in the log's own terms, as `kernelrig workload` lists them"
            )
        return Workload(passed, self.skipped)

    def to_json(self) -> dict[str, Any]:
        """The document that `kernelrig workload --json` prints."""
        return {
            "problems": msgspec.to_builtins(list(self.problems)),
            "skipped": msgspec.to_builtins(list(self.skipped)),
        }


def read_workload(path: str | os.PathLike[str]) -> Workload:
    """Read a log of hipBLASLt, rocBLAS or TunableOp. The formats may be mixed in one file.

    Raises FormatError if the file cannot be read, or holds no record of any of them.
    """
    problems: dict[Call, list[int]] = {}  # calls, first line
    skipped: dict[tuple[str, str], list[int]] = {}
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            for number, line in _joined_lines(file):
                for outcome in read_line(line):
                    if isinstance(outcome, str):
                        skipped.setdefault((outcome, line.strip()), [0, number])[0] += 1
                    else:
                        problems.setdefault(outcome[0], [0, number])[0] += outcome[1]
    except OSError as error:
        raise FormatError(f"cannot read the workload {path}: {error.strerror}") from None
    if not problems and not skipped:
        raise FormatError(
            f"{path} holds no GEMM: expected UTF-8 text with hipblaslt-bench or rocblas-bench "
            "lines, a hipBLASLt or rocBLAS profile, or TunableOp rows"
        )
    return Workload(
        tuple(BlasProblem(*call, calls, line) for call, (calls, line) in problems.items()),
        tuple(
            SkippedLine(line, reason, text[:_SHOWN_CHARS], count)
            for (reason, text), (count, line) in skipped.items()
        ),
    )


def _joined_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """The lines with their numbers; a command or mapping that spans several comes as one.

    The bare carriage returns of progress bars end a line, but are not counted, as in grep.
    """
    held, held_number, number = "", 1, 1
    for line in iter(functools.partial(file.readline, _MAX_LINE_CHARS + 1), ""):
        if len(line) > _MAX_LINE_CHARS:
            raise FormatError(
                f"{file.name}, line {number}: a line of a workload may have "
                f"{_MAX_LINE_CHARS} characters, this one has more"
            )
        if line[0] in " \t\r\n-#" and (joined := _join(held, line)):
            held = joined
        else:
            yield held_number, held
            held, held_number = line, number
        number += line[-1] == "\n"
    yield held_number, held


def _join(held: str, line: str) -> str | None:
    """Both as one line, if `line` continues `held`."""
    if len(held) > _MAX_JOINED_CHARS:
        return None
    if _MORE_OPTIONS.match(line):
        return held.partition(" #")[0].rstrip().removesuffix("\\") + " " + line
    if _MORE_KEYS.match(line) and held.lstrip().startswith("- ") and "}" not in held:
        return held.partition(" #")[0].rstrip() + ", " + line
    return None
