"""Reading a log file, plain or gzipped. The memory that it takes does not grow with the file."""

import functools
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO, TypeAlias

from kernelrig.errors import FormatError
from kernelrig.suites.gemm.workload import torch_profile
from kernelrig.suites.gemm.workload.call import Call, Outcome
from kernelrig.suites.gemm.workload.contents import BlasProblem, FusedProblem, SkippedLine, Workload
from kernelrig.suites.gemm.workload.formats import read_line, without_comment

_Record: TypeAlias = tuple[int, str, Outcome]  # its line's number, its text, and what it is

_MAX_LINE_CHARS = 1 << 20
_MAX_JOINED_CHARS = 1 << 13
_SHOWN_CHARS = 500
_MAX_SKIPPED = 1000
_TOO_LONG = f"the line has over {_MAX_LINE_CHARS} characters, and was not read"
_GZIP_MAGIC = b"\x1f\x8b"

_MORE_OPTIONS = re.compile(r"\s*(--[a-zA-Z]|-[a-zA-Z]\s)")
_MORE_KEYS = re.compile(r"\s+[\"']?\w+[\"']?:|\s*([}#]|$)")
_ITEM = re.compile(r"\s*- +(\{?)")
_ADDRESS_OR_TIME = re.compile(r"0[xX][0-9a-fA-F]+|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")


def read_workload(path: str | os.PathLike[str]) -> Workload:
    """Read a torch profile, or a log of cuBLASLt, hipBLASLt, rocBLAS or TunableOp.

    The formats of logs may be mixed in one file. Raises FormatError if the file cannot be read, or
    holds no record of any of them.
    """
    try:
        with Path(path).open("rb") as stored:
            data = (
                gzip.GzipFile(fileobj=stored) if stored.peek().startswith(_GZIP_MAGIC) else stored
            )
            with io.TextIOWrapper(data, "utf-8-sig", "replace", newline="") as file:
                workload = _merged(_records(str(path), file))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"the gzip file {path} is cut short or damaged: {error}") from None
    except OSError as error:
        raise FormatError(f"cannot read the workload {path}: {error.strerror}") from None
    has_skipped_record = any(each.reason != _TOO_LONG for each in workload.skipped)
    if not (workload.problems or workload.fused or has_skipped_record):
        raise FormatError(
            f"{path} holds no GEMM: expected UTF-8 text with hipblaslt-bench or rocblas-bench "
            "lines, a hipBLASLt or rocBLAS profile, TunableOp rows, the [Trace] lines of cuBLASLt "
            "or hipBLASLt, or a torch profile with its CPU events"
        )
    return workload


def _records(name: str, file: TextIO) -> Iterator[_Record]:
    """It never seeks, as the file may be a pipe."""
    head = file.read(_MAX_LINE_CHARS)
    if torch_profile.START.search(head):
        return torch_profile.records(name, head, file.read)
    parts = io.StringIO(head + file.readline(_MAX_LINE_CHARS + 1), newline=""), file
    readers = (iter(functools.partial(part.readline, _MAX_LINE_CHARS + 1), "") for part in parts)
    return (
        (number, line, outcome)
        for number, line in _joined_lines(_cut_lines(itertools.chain.from_iterable(readers)))
        for outcome in ([_TOO_LONG] if len(line) > _MAX_LINE_CHARS else read_line(line))
    )


def _cut_lines(pieces: Iterator[str]) -> Iterator[str]:
    """A line that is too long comes in several pieces. Only its first, and its ending, are kept."""
    for line in pieces:
        if len(line) > _MAX_LINE_CHARS and line[-1] not in "\r\n":
            line += next((piece[-1] for piece in pieces if piece[-1] in "\r\n"), "")
        yield line


def _merged(records: Iterable[_Record]) -> Workload:
    calls: dict[Call, list[int]] = {}  # how many, and the first line
    skipped: dict[tuple[str, int], tuple[int, str, int]] = {}  # the first line and text, how many
    for line, text, outcome in records:
        if not isinstance(outcome, str):
            tally = calls.setdefault(outcome[0], [0, line])
            tally[:] = tally[0] + outcome[1], min(tally[1], line)
            continue
        key = outcome, hash(_ADDRESS_OR_TIME.sub("", text.strip()))
        if len(skipped) >= _MAX_SKIPPED and key not in skipped:
            key = f"only the first {_MAX_SKIPPED} kinds of skipped record are listed", 0
        first, shown, count = skipped.get(key) or (line, text.strip()[:_SHOWN_CHARS], 0)
        skipped[key] = first, shown, count + 1
    ordered = sorted(calls.items(), key=lambda item: item[1][1])
    return Workload(
        tuple(
            BlasProblem(*call[:-1], count, line)
            for call, (count, line) in ordered
            if call.fusion is None
        ),
        tuple(
            SkippedLine(line, reason, text, count)
            for (reason, _), (line, text, count) in skipped.items()
        ),
        tuple(
            FusedProblem(*call[:-1], count, line, *call.fusion)
            for call, (count, line) in ordered
            if call.fusion is not None
        ),
    )


def _joined_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines with their numbers; a command or mapping that spans several comes as one.

    The bare carriage returns of progress bars end a line, but are not counted, as in grep.
    """
    held, held_number, number = "", 1, 1
    for line in lines:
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
    is_indented, has_keys = line[0] in " \t", _MORE_KEYS.match(line)
    if not (is_indented or has_keys) or not (item := _ITEM.match(held)):
        return None
    held, is_flow = without_comment(held).rstrip(), bool(item[1])
    open_braces, open_lists = (held.count(one) - held.count(other) for one, other in ("{}", "[]"))
    if is_flow and open_braces <= 0:
        return None
    if not is_flow and held.endswith((":", ": |", ": >")):
        indent, is_item = len(line) - len(line.lstrip()), line.lstrip().startswith("- ")
        if indent + is_item > item.end():  # a block of values, which no known key has
            return held
    return f"{held}, {line}" if has_keys or open_lists > 0 else None
