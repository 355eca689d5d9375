import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from tune.runs import OPS, command, started

from kernelrig.abi.signature import Binary
from kernelrig.errors import FormatError
from kernelrig.plan.model import Plan
from kernelrig.tune import load_results
from kernelrig.tune.storage.store import Store

SAMPLE = Path(__file__).parents[2] / "formats/samples/format1_small.db"  # of ops/triple.py


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(SAMPLE, tmp_path))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_a_file_of_format_1_is_read(file):
    (problem,) = load_results(file).problems
    assert (problem.op, problem.shape, problem.tally) == ("triple", {"n": 96}, "3 ok, 1 skipped")
    assert problem.best.time_us > 0
    assert problem.best.coverage is not None
    assert problem.environment["kernelrig"] == "0.1.0"
    with Store(file, writable=False) as store:
        (launch,) = store.get(problem.best.plan_digest, Plan).steps
        (kernel,) = store.get(problem.best.binaries[0], Binary).kernels
    assert launch.kernel == kernel.name
    assert file.read_bytes() == SAMPLE.read_bytes()


def make_foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE accounts (name TEXT)")


def overwrite_a_page(path):
    with path.open("r+b") as opened:
        opened.seek(2 * 4096)
        opened.write(b"\xff" * 4096)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "is not a results file"),
        (make_foreign, "is not a results file"),
        (lambda path: execute(path, "PRAGMA user_version = 3"), "format 3"),
        (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "is damaged"),
        (overwrite_a_page, "is damaged"),
        (lambda path: execute(path, "DROP TABLE problems"), "is damaged"),
    ],
    ids=["text", "another database", "newer", "cut short", "overwritten", "table lost"],
)
def test_a_file_that_cannot_be_used_is_left_as_it_was(file, spoil, words):
    spoil(file)
    before = file.read_bytes()
    done = command("tune", OPS / "triple.py", "--shape=n=64", "--results", file)
    assert done.status == 2
    assert str(file) in done.stderr
    assert words in done.stderr
    with pytest.raises(FormatError, match=words):
        load_results(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def test_a_changed_binary_is_not_handed_out(file):
    best = load_results(file).problems[0].best
    with Store(file, writable=False) as store:
        code = store.get(best.binaries[0], Binary).code
    file.write_bytes(file.read_bytes().replace(code[:64], code[:63] + bytes([code[63] ^ 1])))
    with Store(file, writable=False) as store, pytest.raises(FormatError, match="its hash"):
        store.get(best.binaries[0], Binary)


def test_a_write_that_finds_no_room_is_undone(file):
    """A limit on the size of files makes writes fail as a full disk does."""
    script = f"""
import resource
from kernelrig.abi.signature import Binary
from kernelrig.tune.storage.store import Store

resource.setrlimit({resource.RLIMIT_FSIZE}, [{file.stat().st_size + 8192}] * 2)
with Store({str(file)!r}, writable=True) as store:
    store.remember("small", 1)
    store.add(Binary("cuda", "sm_90", bytes(1 << 20), ()))
    store.commit()
"""
    with started("-c", script) as process:
        last_line = process.communicate()[1].splitlines()[-1]
    assert last_line.startswith(f"kernelrig.errors.Error: cannot use {file}: ")
    assert last_line.endswith("What it held is unchanged")
    assert file.read_bytes() == SAMPLE.read_bytes()


def test_a_writer_killed_in_mid_transaction_leaves_no_trace(file):
    script = f"""
import os, sqlite3
db = sqlite3.connect({str(file)!r})
db.execute("PRAGMA cache_size = 1")  # so that pages reach the file before the commit
db.execute("DELETE FROM problems")
db.execute("INSERT INTO objects VALUES ('x', randomblob(1000000))")
os.kill(os.getpid(), 9)
"""
    with started("-c", script) as process:
        process.wait()
    assert file.read_bytes() != SAMPLE.read_bytes()
    assert len(load_results(file).problems) == 1
    assert file.read_bytes() == SAMPLE.read_bytes()
