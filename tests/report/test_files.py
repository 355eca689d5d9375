import csv
import json
import sys

import pytest

from kernelrig import ArgumentError, Error
from kernelrig.report import write
from kernelrig.tune import Results

LOG = 'k.cu(3): error: "x" <undefined>,\r\n  µ = y;\n'


def test_csv_keeps_text_and_defuses_formulas(make, tmp_path):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1"]
    failures = [make.failed(detail=text, config={"WARPS": text}) for text in (*formulas, LOG)]
    results = make.file(make.problem(make.ok(2.5, config={"SHIFT": -1}), *failures, label="=A1"))
    (path,) = write(results, tmp_path / "out.csv")
    with path.open(newline="", encoding="utf-8") as file:
        best, *rows = csv.DictReader(file)
    assert (best["problem"], best["time_us"], best["config.SHIFT"]) == ("'=A1", "2.5", "-1")
    assert list(best)[4:8] == ["plan", "config.SHIFT", "config.WARPS", "status"]
    for column in ("detail", "config.WARPS"):
        assert [row[column] for row in rows] == [*(f"'{text}" for text in formulas), LOG]


def test_json_is_the_document_that_tune_prints(make, tmp_path):
    problem = make.problem(make.ok(2.5), make.failed(detail=LOG))
    (path,) = write(make.file(problem), tmp_path / "out.JSON")
    assert json.loads(path.read_bytes()) == json.loads(json.dumps(Results((problem,)).to_json()))


def test_t4_has_one_search_space_in_milliseconds(make, tmp_path):
    statuses = ["skipped", "compile_error", "wrong", "out_of_bounds", "crashed", "timeout"]
    failures = [make.failed(status, plan="other", config={"WARPS": 2}) for status in statuses]
    (path,) = write(make.file(make.problem(make.ok(2500), *failures)), tmp_path / "out.t4.json")
    document = json.loads(path.read_bytes())
    best, *others = document["results"]
    assert (path.name, document["metadata"]["timeunit"]) == ("out.t4.json", "milliseconds")
    assert best == {
        "configuration": {"op.plan": "tiled", "BLOCK": 64, "WARPS": None},
        "times": {"runtimes": [2.5]},
        "invalidity": "correct",
        "correctness": 1,
        "objectives": ["time"],
        "measurements": [{"name": "time", "value": 2.5, "unit": "ms"}],
    }
    kinds = ["constraints", "compile", "correctness", "correctness", "runtime", "timeout"]
    assert [(each["invalidity"], each["correctness"]) for each in others] == [(k, 0) for k in kinds]


def test_t4_gives_each_problem_a_file(make, tmp_path):
    results = make.file(*(make.problem(make.ok(1), n=n) for n in range(10)))
    paths = write(results, tmp_path / "out.t4.json")
    assert [paths[0].name, paths[-1].name] == ["out.01.t4.json", "out.10.t4.json"]
    assert [json.loads(path.read_bytes())["metadata"]["shape"]["n"] for path in paths] == [
        *range(10)
    ]


def test_what_cannot_be_written_is_refused(make, tmp_path):
    results = make.file(make.problem(make.ok(1)), name="runs.json")
    before = results.read_bytes()
    with pytest.raises(ArgumentError, match=r"did you mean '\.html'"):
        write(results, tmp_path / "out.htm")
    with pytest.raises(ArgumentError, match="would replace"):
        write(results, results)
    with pytest.raises(ArgumentError, match="no results yet"):
        write(make.file(), tmp_path / "out.html")
    assert results.read_bytes() == before


def test_only_the_page_needs_the_extra(make, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    results = make.file(make.problem(make.ok(1)))
    with pytest.raises(Error, match=r"pip install .*\[report\]"):
        write(results, tmp_path / "out.html")
    assert write(results, tmp_path / "out.csv")[0].exists()


def test_a_notebook_gets_a_table_of_text(make):
    results = Results((make.problem(make.ok(2.5), make.failed(), label="<b>"), make.problem()))
    table = results._repr_html_()
    assert "<td>&lt;b&gt;</td>" in table
    assert "<td>2.50</td><td></td><td>1 ok, 1 wrong</td>" in table
    assert repr(results) == "<Results: 2 problem(s), 2 candidate(s)>"
    assert repr(results.problems[0].best) == "<Candidate tiled BLOCK=64: 2.50 µs>"


def test_rows_say_how_each_time_was_taken_and_keep_their_integers(make):
    hot = make.problem(make.ok(1, cold=False, config={"WARPS": 4}), make.failed(), op="other")
    results = Results((make.problem(make.ok(2)), hot))
    taken = [(row["cold"], row["samples"], row["finalist"]) for row in results.rows()]
    assert taken == [(True, 16, True), (False, 16, True), (None, None, False)]
    frame = results.to_dataframe()
    assert list(frame)[4:8] == ["plan", "config.BLOCK", "config.WARPS", "status"]
    assert [str(value) for value in frame["config.WARPS"]] == ["<NA>", "4", "<NA>"]
