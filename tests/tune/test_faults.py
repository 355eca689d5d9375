"""Nothing that a candidate does stops a run, or is blamed on another."""

import shlex
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from tune.runs import OPS, command, copy_of_ops, edit, is_gone, started, wait_until

import kernelrig as kr
from kernelrig import tune

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:nothing uses the tunable UNUSED "),
]

FAULTS = OPS / "faults.py"


@pytest.fixture(scope="module")
def run(best, tmp_path_factory):
    """Every fault in one run: the candidates by name, and the sizes that the reference saw."""
    log = tmp_path_factory.mktemp("faults") / "reference.log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFERENCE_LOG", str(log))
        (problem,) = tune.tune(kr.load_op(FAULTS), {"n": 1000}, device=best, timeout=3).problems
    return {str(each): each for each in problem.candidates}, log.read_text().split()


class TestOneRun:
    def test_each_fault_has_its_status(self, run, best):
        expected = {
            "faulty FAULT=syntax": ("compile_error", "faults.h"),
            "faulty FAULT=wrong": ("wrong", "y[7]"),
            "faulty FAULT=overrun": ("out_of_bounds", "after its end"),
            "faulty FAULT=wild": ("crashed", ""),
            "too_large BLOCK=65536": ("skipped", "65536"),
            "endless": ("timeout", "3 s"),
        }
        crash = "Internal Compiler" if best.info.backend == "cuda" else "the compiler crashed"
        expected["crashes_the_compiler"] = ("compile_error", crash)
        failures = {name: each for name, each in run[0].items() if each.status != "ok"}
        assert {n: each.status for n, each in failures.items()} == {
            name: status for name, (status, _) in expected.items()
        }
        for name, (_, words) in expected.items():
            assert words in failures[name].detail
            assert failures[name].time_us is None
            assert failures[name].reproduce.startswith("kernelrig bench ")

    def test_the_others_are_ranked_by_the_work_that_they_do(self, run):
        timed = [each for each in run[0].values() if each.time_us]
        assert [each.plan for each in timed] == ["sound"] * 6 + ["slow"] * 2
        assert [each.config["READS"] for each in timed[6:]] == [10_000, 100_000]
        assert timed[0].timing.cold
        assert [each.finalist for each in (timed[0], *timed[6:])] == [True, False, False]

    def test_configurations_that_run_the_same_code_are_tied(self, run):
        winner, *others = run[0].values()
        (twin,) = (each for each in others if each.identity == winner.identity)
        assert winner.tied
        assert twin.tied
        assert twin.time_us == winner.time_us
        assert not any(each.tied for each in others if each.plan != "sound")

    def test_the_reference_is_computed_once_though_workers_were_lost(self, run):
        assert run[1] == ["1000"] * 4  # for the problem's data, and for the audit's three sets

    def test_the_command_reproduces_a_failure(self, run):
        failure = run[0]["faulty FAULT=wrong"]
        again = command(*shlex.split(failure.reproduce)[1:], "--json")
        assert again.status == 1
        assert [(c["config"], c["status"], c["detail"]) for c in again.candidates] == [
            (failure.config, failure.status, failure.detail)
        ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("grid=kr.cdiv(n, BLOCK)", "grid=kr.cdiv(m, BLOCK)", "NameError"),
        ('"multiply", x, y, n,', '"multiply", x, y,', "3"),
        ('"multiply", x', '"multipli", x', "did you mean 'multiply'"),
        ("formulas.tripled(x)", "formulas.tripled(x, 1)", "TypeError"),
    ],
    ids=["plan", "arguments", "kernel name", "reference"],
)
def test_a_fault_of_the_op_is_reported_once_with_its_line(best, tmp_path, old, new, words):
    file = copy_of_ops(tmp_path) / "triple.py"
    edit(file, old, new)
    (line,) = (n for n, text in enumerate(file.read_text().splitlines(), 1) if new in text)
    done = command("check", file, "--shape=n=64", "--plan=multiplying", "--device", best.id)
    assert (done.status, done.stdout) == (2, "")
    assert done.stderr.count(f"error: {file}:{line}: ") == done.stderr.count(str(file)) == 1
    assert words in done.stderr.rpartition(f":{line}: ")[2]


def count_valid(results):
    """The candidates that were timed. Audits and probes are stored with no time."""
    try:
        with closing(sqlite3.connect(f"{results.as_uri()}?mode=ro", uri=True)) as db:
            query = """SELECT count(*) FROM facts WHERE json LIKE '{"status":"ok","timing"%'"""
            return db.execute(query).fetchone()[0]
    except sqlite3.OperationalError:  # not made yet
        return 0


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_stopping_a_run_in_an_endless_kernel(best, tmp_path, blow):
    results = tmp_path / "runs.db"
    words = ["tune", FAULTS, "--plan=sound", "--plan=endless", "--device", best.id]
    words += ["--shape=n=64", "--shape=n=1000", "--results", results]
    with started("-m", "kernelrig", *words, "--timeout=1000") as process:
        # Each problem has three distinct variants. The endless one runs after the fourth, or later.
        wait_until(lambda: count_valid(results) >= 4)
        finished = 0
        while finished != (finished := count_valid(results)):
            time.sleep(1.5)
        workers = psutil.Process(process.pid).children()
        process.send_signal(blow)
        stdout, stderr = process.communicate(timeout=2 if blow == signal.SIGINT else 10)
    assert workers
    wait_until(lambda: all(map(is_gone, workers)), seconds=5)
    if blow == signal.SIGINT:
        assert process.returncode == 130
        assert "Traceback" not in stderr
        assert "n=1000: interrupted" in stdout
        assert [line.split()[1] for line in stdout.splitlines()[2:4]] == ["sound", "sound"]
    else:
        resumed = command(*words, "--timeout=1", "--json")
        assert resumed.status == 0
        statuses = [each["status"] for each in resumed.candidates]
        assert statuses == [*["ok"] * 6, "skipped", *["ok"] * 6, "timeout"]
        repeated = [each["status"] for each in resumed.candidates if not each["cached"]]
        assert repeated == [*["ok"] * 2 * (6 - finished), "timeout"]  # two names for each variant
