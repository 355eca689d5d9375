"""Logging the calls of a running program to the file that `KERNELRIG_RECORD` names.

The file has one JSON object to a line, and is only appended to. A call has a line when it is first
made, each time that its count doubles, and at exit, each with the calls since its last line. So the
file stays small with no thread to write it, and a killed process has logged half of each count.
"""

import atexit
import contextlib
import fcntl
import math
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from kernelrig.plan.terms import Value, Values

VARIABLE = "KERNELRIG_RECORD"

Outcome: TypeAlias = Literal["served", "passed on", "refused"]


class Line(msgspec.Struct, frozen=True, omit_defaults=True):
    """`shape` holds all that tells two problems apart.

    `scalars` are those that take no part in choosing a variant, as the first such call had them.
    """

    op: str
    shape: dict[str, Value]
    calls: int
    outcome: Outcome
    scalars: dict[str, Value] = {}


class _Count:
    def __init__(self, line: Line) -> None:
        self.line, self.total, self.written = line, 0, 0


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._counts: dict[object, _Count] = {}
        self._has_failed = False
        self._start_process()
        os.register_at_fork(after_in_child=self._start_process)
        atexit.register(self.flush)

    def _start_process(self) -> None:
        """A forked child must not log its parent's calls again, or wait for its parent's lock."""
        self._lock = threading.RLock()
        self._is_first_write = True
        for count in self._counts.values():
            count.total = count.written = 0

    def counter(
        self, op: str, values: Values, unkeyed: Collection[str], outcome: Outcome
    ) -> Callable[[], None]:
        """A function that counts one such call."""
        plain = {name: _for_json(value) for name, value in values.items()}
        scalars = {name: plain.pop(name) for name in unkeyed}
        count = self._counts.setdefault(
            (op, outcome, *plain.items()), _Count(Line(op, plain, 0, outcome, scalars))
        )

        def add_one() -> None:
            with self._lock:
                count.total += 1
                if count.total >= 2 * count.written:
                    self._write([count])

        return add_one

    def flush(self) -> None:
        with self._lock:
            if behind := [
                count for count in [*self._counts.values()] if count.total > count.written
            ]:
                self._write(behind)

    def _write(self, counts: Iterable[_Count]) -> None:
        if self._is_first_write:
            from multiprocessing import util  # its children end without running `atexit`

            util.Finalize(None, self.flush, exitpriority=0)
            self._is_first_write = False
        lines = []
        for count in counts:
            lines.append(msgspec.structs.replace(count.line, calls=count.total - count.written))
            count.written = count.total
        try:
            _append(self._path, msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:  # a full disk must not stop a server
            if not self._has_failed:
                self._has_failed = True
                text = f"{VARIABLE}: calls cannot be logged to {self._path}: {error.strerror}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)


def _append(path: Path, data: bytes) -> None:
    with path.open("a+b", buffering=0) as file:
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.lockf(file, fcntl.LOCK_EX)  # on NFS, appending alone is not atomic
        end = file.seek(0, os.SEEK_END)
        is_cut_short = end and os.pread(file.fileno(), 1, end - 1) != b"\n"
        rest = b"\n" + data if is_cut_short else data
        while rest:
            rest = rest[file.write(rest) :]


def _for_json(value: Value) -> Value:
    """JSON has no number for infinity or NaN."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


_recorders: dict[Path, Recorder] = {}


def requested() -> Recorder | None:
    """The recorder that the environment asks for, if any."""
    if not (name := os.environ.get(VARIABLE)):
        return None
    path = Path(name).expanduser().absolute()
    return _recorders.get(path) or _recorders.setdefault(path, Recorder(path))
