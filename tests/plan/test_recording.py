import collections
import json
import math
import signal
import subprocess
import sys

import pytest
import shipped

import kernelrig as kr
from kernelrig.plan import recording

COUNTING = """
import multiprocessing, os, signal, sys, threading
from kernelrig.plan import recording

def work(calls):
    for n in range(50):
        count = recording.requested().counter("op", {"n": n}, (), "served")
        for _ in range(calls):
            count()
"""


def totals(path):
    found = collections.Counter()
    for line in map(json.loads, path.read_text().splitlines()):
        found[line["shape"]["n"], line["outcome"]] += line["calls"]
    return found


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_RECORD", str(tmp_path / "calls.jsonl"))
    return tmp_path / "calls.jsonl"


@pytest.fixture
def even(log):
    return shipped.capped(1 << 30, lambda factor: factor != 0).build()


def test_each_outcome_is_counted_and_questions_are_not(best, even, log):
    x = best.zeros(8)
    for _ in range(5):
        even(x)
        assert even.supports(x)
    with pytest.raises(kr.NoVariantError):
        even(x, 0)
    even.otherwise = lambda x, factor: None
    for _ in range(3):
        even(x[:4], 0)
    recording.requested().flush()
    assert totals(log) == {(8, "served"): 5, (8, "refused"): 1, (4, "passed on"): 3}


def test_a_scalar_that_decides_nothing_makes_no_new_call(best, log):
    op, x = shipped.forgetful().build("slow"), best.zeros(8)
    for factor in (-math.inf, *range(99)):
        op(x, factor)
    recording.requested().flush()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["calls"] for line in lines] == [1, 1, 2, 4, 8, 16, 32, 36]
    assert {str((line["shape"], line["scalars"])) for line in lines} == {
        "({'n': 8}, {'factor': '-inf'})"
    }


def test_threads_and_forked_children_lose_and_repeat_nothing(log):
    script = """
work(7)
runs = [multiprocessing.get_context("fork").Process(target=work, args=(11,)) for _ in range(3)]
runs += [threading.Thread(target=work, args=(13,)) for _ in range(2)]
[run.start() for run in runs]
[run.join() for run in runs]
"""
    both = [subprocess.Popen([sys.executable, "-c", COUNTING + script]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert totals(log) == {(n, "served"): 2 * (7 + 3 * 11 + 2 * 13) for n in range(50)}


def test_a_killed_process_has_logged_half_of_each_count(log):
    log.write_text('{"op": "cut sho')
    script = COUNTING + "work(100); os.kill(os.getpid(), signal.SIGKILL)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    log.write_text(log.read_text().removeprefix('{"op": "cut sho\n'))
    assert totals(log) == {(n, "served"): 64 for n in range(50)}


def test_a_file_that_cannot_be_written_costs_one_warning(best, even, log):
    log.mkdir()
    with pytest.warns(RuntimeWarning, match="calls cannot be logged to .*calls.jsonl") as caught:
        assert [even(best.zeros(n)).shape for n in (1, 2)] == [(1,), (2,)]
    assert len(caught) == 1
