"""The tables of a results file in each format, and its problem records as rows.

Its application id is `krig`, and its `user_version` is the format.

- `problems`: JSON, with `Infinity` and `NaN`, and its checksum: a problem, its ranked candidates,
  any range that chose it, the faults of earlier runs, the device and the environment.
- `objects`: binaries and plans as MessagePack, by the SHA-256 of their bytes.
- `facts`: JSON of what need not be done again, by a hash of all that it depends on.
- `features`: the features that the file uses.
"""

import json
import sqlite3

import msgspec

from kernelrig import _features
from kernelrig.abi.signature import digest_of
from kernelrig.errors import FormatError
from kernelrig.tune.results import ProblemResult
from kernelrig.tune.storage import format1, history

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"krig")

_OBJECTS = "CREATE TABLE objects (digest TEXT PRIMARY KEY, data BLOB NOT NULL)"
_FACTS = "CREATE TABLE facts (key TEXT PRIMARY KEY, json TEXT NOT NULL)"
_FEATURES = "CREATE TABLE features (name TEXT PRIMARY KEY)"
_PROBLEMS_1 = (
    "CREATE TABLE problems (key TEXT PRIMARY KEY, finished INTEGER NOT NULL, json TEXT NOT NULL)"
)
# A problem has a row for its last finished run, and one for an interrupted run after that.
_PROBLEMS = (
    "CREATE TABLE problems (key TEXT NOT NULL, finished INTEGER NOT NULL, json TEXT NOT NULL, "
    "sequence INTEGER NOT NULL, checksum TEXT NOT NULL, PRIMARY KEY (key, finished))"
)
_TABLES = {1: (_OBJECTS, _FACTS, _PROBLEMS_1), 2: (_OBJECTS, _FACTS, _PROBLEMS, _FEATURES)}


class Record(msgspec.Struct, frozen=True):
    """`sequence` rises with each record that a file is given."""

    result: ProblemResult
    sequence: int


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def is_blank(db: sqlite3.Connection) -> bool:
    queries = ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    return not any(db.execute(query).fetchone()[0] for query in queries)


def create(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for table in _TABLES[FORMAT_VERSION]:
        db.execute(table)


def check_readable(db: sqlite3.Connection, name: str) -> None:
    """Refuse a foreign file, and one that a later kernelrig has written to."""
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise FormatError(f"{name} is not a results file")
    if (found := version(db)) > FORMAT_VERSION:
        raise FormatError(
            f"{name} has format {found}, and this kernelrig reads up to {FORMAT_VERSION}: "
            "upgrade kernelrig"
        )
    if found > 1:
        _features.check_known(
            (str(row[0]) for row in db.execute("SELECT name FROM features")), name
        )


def check_intact(db: sqlite3.Connection, name: str) -> None:
    if (found := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise FormatError(f"{name} is damaged: {' '.join(found.split())}")
    tables = {sql for (sql,) in db.execute("SELECT sql FROM sqlite_master")}
    if version(db) not in _TABLES or not tables.issuperset(_TABLES[version(db)]):
        raise FormatError(f"{name} is damaged: a table is missing or altered")


def upgrade(db: sqlite3.Connection) -> None:
    """Bring a file to the current format, within the transaction of its first write."""
    if version(db) == FORMAT_VERSION:
        return
    records = read_records(db)
    for statement in ("DROP TABLE problems", _PROBLEMS, _FEATURES):
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for record in records:
        write_record(db, record)


def write_record(db: sqlite3.Connection, record: Record) -> None:
    # Unlike msgspec, the standard library can write infinities and NaN.
    text = json.dumps(msgspec.to_builtins(record.result), separators=(",", ":"))
    row = history.record_key(record.result), int(record.result._is_finished), text, record.sequence
    db.execute(
        "INSERT INTO problems VALUES (?, ?, ?, ?, ?) ON CONFLICT (key, finished) DO UPDATE SET "
        "json = excluded.json, sequence = excluded.sequence, checksum = excluded.checksum",
        (*row, digest_of(*row)),
    )


def read_records(db: sqlite3.Connection, key: str | None = None) -> list[Record]:
    """Those with `key`, or all, in the order in which their problems were first stored.

    Raises ValueError for a damaged one.
    """
    if version(db) == 1:
        return _read_format1(db)
    chosen, parameters = ("", []) if key is None else ("WHERE key = ?", [key])
    records = []
    for *row, checksum in db.execute(f"SELECT * FROM problems {chosen} ORDER BY rowid", parameters):
        if digest_of(*row) != checksum:
            raise ValueError("a problem's record does not match its checksum")
        records.append(Record(msgspec.convert(json.loads(row[2]), ProblemResult), row[3]))
    return records


def _read_format1(db: sqlite3.Connection) -> list[Record]:
    rows = db.execute("SELECT key, json FROM problems ORDER BY rowid")
    parsed = [(key, json.loads(text)) for key, text in rows]
    try:
        format1.migrate(parsed)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a problem's record is malformed: {error!r}") from None
    results = [msgspec.convert(document, ProblemResult) for _, document in parsed]
    # A row kept its place when its problem was run again, so only the dates give their order.
    by_age = sorted(range(len(results)), key=lambda index: results[index]._date)
    sequences = {index: sequence for sequence, index in enumerate(by_age)}
    return [Record(result, sequences[index]) for index, result in enumerate(results)]
