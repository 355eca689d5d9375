"""The results file: SQLite, with MessagePack for binaries and plans, and JSON for the rest."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers.source import PathLike
from kernelrig.errors import ArgumentError, Error, FormatError
from kernelrig.plan.model import Plan
from kernelrig.tune import history
from kernelrig.tune.results import ProblemResult, Results

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"krig")
_BUSY_S = 60
_TABLES = (
    "CREATE TABLE objects (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",  # binaries and plans
    "CREATE TABLE facts (key TEXT PRIMARY KEY, json TEXT NOT NULL)",  # what need not be redone
    "CREATE TABLE problems (key TEXT PRIMARY KEY, finished INTEGER NOT NULL, json TEXT NOT NULL)",
)

Record = TypeVar("Record")
Stored = TypeVar("Stored", Binary, Plan)


class Store:
    """Writes gather in memory until `commit`, so that the file is locked only for moments."""

    def __init__(self, path: PathLike | None, *, writable: bool) -> None:
        """Without a path it is a temporary file, which SQLite removes."""
        self._name = "the temporary results file" if path is None else str(path)
        if path is not None and not (Path(path).parent if writable else Path(path)).exists():
            raise ArgumentError(f"{Path(path).parent if writable else path} does not exist")
        self._objects: dict[str, bytes] = {}
        self._facts: dict[str, str] = {}
        # A reader too may need to write, to roll back what a killed run left half done.
        uri = "" if path is None else f"{Path(path).resolve().as_uri()}?mode=rw{'c' * writable}"
        with self._translated():
            self._db = sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)
        try:
            with self._transaction("IMMEDIATE" if writable else "DEFERRED"):
                self._check_format(writable)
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
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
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

    def _check_format(self, writable: bool) -> None:
        application, version, objects = (
            self._db.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_schema",
            )
        )
        if writable and not (application or version or objects):
            self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _TABLES:
                self._db.execute(table)
        elif application != _APPLICATION_ID:
            raise FormatError(f"{self._name} is not a results file")
        elif version > FORMAT_VERSION:
            raise FormatError(
                f"{self._name} has format {version}, and this kernelrig reads up to "
                f"{FORMAT_VERSION}: upgrade kernelrig"
            )
        elif (found := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise FormatError(f"{self._name} is damaged: {' '.join(found.split())}")
        elif set(_TABLES) - {sql for (sql,) in self._db.execute("SELECT sql FROM sqlite_schema")}:
            raise FormatError(f"{self._name} is damaged: a table is missing or altered")

    def commit(self) -> None:
        if self._objects or self._facts:
            with self._transaction("IMMEDIATE"):
                self._db.executemany(
                    "INSERT OR IGNORE INTO objects VALUES (?, ?)", self._objects.items()
                )
                self._db.executemany(
                    "INSERT OR REPLACE INTO facts VALUES (?, ?)", self._facts.items()
                )
            self._objects, self._facts = {}, {}

    def add(self, value: Binary | Plan) -> str:
        """Keep a binary or a plan, and return its hash."""
        digest = digest_of(value)
        self._objects[digest] = msgspec.msgpack.encode(value)
        return digest

    def get(self, digest: str, kind: type[Stored]) -> Stored:
        with self._translated():
            query = "SELECT CAST(data AS BLOB) FROM objects WHERE digest = ?"
            data = (
                self._objects.get(digest)
                or (self._db.execute(query, [digest]).fetchone() or [b""])[0]
            )
            value = msgspec.msgpack.decode(data, type=kind)
        if digest_of(value) != digest:
            raise FormatError(f"{self._name} is damaged: a {kind.__name__} does not have its hash")
        return value

    def remember(self, key: str, fact: object) -> None:
        self._facts[key] = msgspec.json.encode(fact).decode()

    def recall(self, key: str, kind: type[Record]) -> Record | None:
        with self._translated():
            query = "SELECT json FROM facts WHERE key = ?"
            text = self._facts.get(key) or (self._db.execute(query, [key]).fetchone() or [None])[0]
            return None if text is None else msgspec.json.decode(text, type=kind)

    def record(self, result: ProblemResult) -> ProblemResult:
        """Replace the problem's earlier result, unless that was finished and this one is not.

        Either way, the faults that both found are kept. Returns `result`, as stored if it was.
        """
        self.commit()
        key = history.key_of(result)
        with self._transaction("IMMEDIATE"):
            row = self._db.execute("SELECT json FROM problems WHERE key = ?", [key]).fetchone()
            earlier = msgspec.json.decode(row[0], type=ProblemResult) if row else None
            stored, is_replaced = history.combined(earlier, result)
            self._db.execute(
                "INSERT INTO problems VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET "
                "finished = excluded.finished, json = excluded.json",
                (key, stored.note is None, msgspec.json.encode(stored).decode()),
            )
        return stored if is_replaced else result

    def results(self) -> Results:
        with self._translated():
            rows = self._db.execute("SELECT json FROM problems ORDER BY rowid")
            return Results(tuple(msgspec.json.decode(text, type=ProblemResult) for (text,) in rows))


def load_results(path: PathLike) -> Results:
    """The latest result for each problem and model of device in a results file."""
    with Store(path, writable=False) as store:
        return store.results()
