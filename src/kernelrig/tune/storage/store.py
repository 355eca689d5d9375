"""The results file: SQLite, with MessagePack for binaries and plans, and JSON for the rest."""

import contextlib
import functools
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from kernelrig import _features
from kernelrig.abi.signature import Binary
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, Error, FormatError
from kernelrig.plan.model import Plan
from kernelrig.tune.ranges.summary import results_of
from kernelrig.tune.results import ProblemResult, Results
from kernelrig.tune.storage import history, schema

_BUSY_S = 60

Fact = TypeVar("Fact")
Stored = TypeVar("Stored", Binary, Plan)


def _digest_of_stored(data: bytes) -> str:
    """Equal to `digest_of` the decoded object, which is hashed as an array (0x91) of one."""
    return hashlib.sha256(b"\x91" + data).hexdigest()


class Store:
    """Writes gather in memory until `commit`, so that the file is locked only for moments."""

    def __init__(self, path: PathLike | None, *, writable: bool) -> None:
        """Without a path it is a temporary file, which SQLite removes."""
        self._name = "the temporary results file" if path is None else str(path)
        if path is not None and not (Path(path).parent if writable else Path(path)).exists():
            raise ArgumentError(f"{Path(path).parent if writable else path} does not exist")
        self._objects: dict[str, bytes] = {}
        self._facts: dict[str, str] = {}
        self._features: set[str] = set()
        # A reader too may need to write, to roll back what a killed run left half done.
        uri = "" if path is None else f"{Path(path).resolve().as_uri()}?mode=rw{'c' * writable}"
        with self._translated():
            self._db = sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)
        try:
            with self._transaction("IMMEDIATE" if writable else "DEFERRED"):
                if writable and schema.is_blank(self._db):
                    schema.create(self._db)
                schema.check_readable(self._db, self._name)
                schema.check_intact(self._db, self._name)
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise FormatError(f"{self._name} is damaged: {error}") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise FormatError(f"{self._name} is not a results file") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise FormatError(f"{self._name} is damaged: {error}") from None
            raise Error(f"cannot use {self._name}: {error}. What it held is unchanged") from None

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._translated(), self._db:
            self._db.execute(f"BEGIN {kind}")
            yield

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """One transaction, for the format's version, all that has gathered, and the block."""
        db = self._db
        with self._transaction("IMMEDIATE"):
            schema.check_readable(db, self._name)  # another kernelrig may share the file
            schema.upgrade(db)
            db.executemany("INSERT OR IGNORE INTO features VALUES (?)", zip(self._features))
            db.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", self._objects.items())
            db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", self._facts.items())
            yield
        self._objects, self._facts, self._features = {}, {}, set()

    def commit(self) -> None:
        if self._objects or self._facts:
            with self._writing():
                pass

    def add(self, value: Binary | Plan) -> str:
        """Keep a binary or a plan, and return its hash."""
        data = msgspec.msgpack.encode(value, order="deterministic")
        self._objects[digest := _digest_of_stored(data)] = data
        self._features |= _features.used_by(value)
        return digest

    def get(self, digest: str, kind: type[Stored]) -> Stored:
        with self._translated():
            query = "SELECT CAST(data AS BLOB) FROM objects WHERE digest = ?"
            data = (
                self._objects.get(digest)
                or (self._db.execute(query, [digest]).fetchone() or [b""])[0]
            )
            if _digest_of_stored(data) != digest:
                raise ValueError(f"a {kind.__name__} does not have its hash")
            return msgspec.msgpack.decode(data, type=kind)

    def remember(self, key: str, fact: object) -> None:
        """Keep something that need not be worked out again, by a hash of all that it depends on."""
        self._facts[key] = msgspec.json.encode(fact).decode()

    def recall(self, key: str, kind: type[Fact]) -> Fact | None:
        with self._translated():
            query = "SELECT json FROM facts WHERE key = ?"
            text = self._facts.get(key) or (self._db.execute(query, [key]).fetchone() or [None])[0]
            return None if text is None else msgspec.json.decode(text, type=kind)

    def record(self, result: ProblemResult) -> ProblemResult:
        """Store a run of a problem. Returns it with the failures of the runs that it replaces."""
        key, db = history.record_key(result), self._db
        candidates = (each.coverage if each.can_ship else each for each in result.candidates)
        self._features |= _features.used_by((result.interface, result._range, *candidates))
        with self._writing():
            for earlier in schema.read_records(db, key):
                if history.replaces(result, earlier.result):
                    result = history.merged(earlier.result, result)
            (last,) = db.execute("SELECT ifnull(max(sequence), 0) FROM problems").fetchone()
            db.execute("DELETE FROM problems WHERE key = ? AND NOT finished", [key])
            schema.write_record(db, schema.Record(result, last + 1))
        return result

    def _records(self) -> list[schema.Record]:
        with self._transaction("DEFERRED"):
            schema.check_readable(self._db, self._name)
            return schema.read_records(self._db)

    def records(self) -> list[ProblemResult]:
        """Every stored run, finished or not, from the oldest to the latest."""
        return [each.result for each in sorted(self._records(), key=lambda each: each.sequence)]

    def results(self) -> Results:
        """One result for each problem, model of device and driver."""
        runs: dict[str, list[ProblemResult]] = {}
        for each in self._records():
            runs.setdefault(history.record_key(each.result), []).append(each.result)
        return results_of([functools.reduce(history.merged, each) for each in runs.values()])


def load_results(path: PathLike) -> Results:
    """The latest result for each problem and model of device in a results file."""
    with Store(path, writable=False) as store:
        return store.results()
