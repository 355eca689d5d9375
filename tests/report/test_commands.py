"""`kernelrig report` and `kernelrig compare`."""

import json
import sys

import pytest

from kernelrig.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kernelrig", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_report_prints_or_writes(run, make, tmp_path):
    results = make.file(make.problem(make.ok(10), baseline_us=25))
    assert "2.50x" in run("report", results)[1]
    assert json.loads(run("report", results, "--json")[1])["problems"][0]["baseline_us"] == 25
    assert run("report", results, "-o", tmp_path / "a.csv") == (0, f"Wrote {tmp_path}/a.csv\n", "")


def test_a_hot_time_among_cold_ones_is_pointed_out(run, make):
    cold, hot = make.problem(make.ok(5), n=1), make.problem(make.ok(1, cold=False), n=2)
    assert "n=2: its time is not a cold one" in run("report", make.file(cold, hot))[1]
    assert "not a cold one" not in run("report", make.file(hot, name="hot.db"))[1]


def test_compare_exits_with_its_verdict(run, make):
    old, new = (make.file(make.problem(make.ok(us)), name=f"{us}.db") for us in (100, 120))
    status, out, _ = run("compare", old, new)
    assert status == 1
    assert out.splitlines()[1].split() == [
        "total",
        "n=1024",
        "100.00",
        "120.00",
        "+20.0%",
        "slower",
    ]
    assert run("compare", new, old)[0] == run("compare", old, old)[0] == 0
    statuses = [run("compare", old, new, "--threshold", t)[0] for t in ("30%", "0.3", "3%", "0.03")]
    assert statuses == [0, 0, 1, 1]
    assert "| +20.0% | slower |" in run("compare", old, new, "--markdown")[1]


def test_a_warning_stays_out_of_the_json(run, make):
    old = make.file(make.problem(make.ok(1), device=make.cpu), name="cpu.db")
    status, out, err = run("compare", old, make.file(make.problem(make.ok(1))), "--json")
    assert (status, json.loads(out)["problems"][0]["verdict"]) == (0, "same")
    assert "the devices differ" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report missing.db", "missing.db does not exist"),
        ("report notes.txt", "not a results file"),
        ("report runs.db -o nowhere/a.csv", "nowhere/a.csv"),
        ("report runs.db -o a.csv --json", "either"),
        ("compare runs.db notes.txt", "not a results file"),
        ("compare runs.db runs.db --threshold 5", "write 5%"),
        ("compare runs.db runs.db --threshold much", "like 3% or 0.03"),
        ("compare runs.db runs.db --json --markdown", "either"),
    ],
)
def test_bad_input_is_named(run, make, tmp_path, monkeypatch, line, message):
    make.file(make.problem(make.ok(1)))
    (tmp_path / "notes.txt").write_text("These are not results.")
    monkeypatch.chdir(tmp_path)
    status, out, err = run(*line.split())
    assert (status, out) == (2, "")
    assert message in err


def test_a_report_of_several_ops_names_the_op_of_each_row(run, make):
    results = make.file(make.problem(make.ok(10)), make.problem(make.ok(20), op="other"))
    _title, *table = run("report", results)[1].splitlines()[:4]
    assert [line.split()[0] for line in table] == ["op", "total", "other"]


def test_a_report_keeps_the_rows_of_an_op_together(run, make):
    tuned = [("total", 8), ("other", 4), ("total", 2)]
    results = make.file(*(make.problem(make.ok(10), op=op, n=n) for op, n in tuned))
    rows = [line.split()[:2] for line in run("report", results)[1].splitlines()[2:5]]
    assert rows == [["total", "n=8"], ["total", "n=2"], ["other", "n=4"]]


def test_help_has_a_short_option(run):
    assert run("report", "-h") == run("report", "--help")
