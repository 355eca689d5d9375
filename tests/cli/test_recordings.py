import json
import math

import pytest
import shipped

import kernelrig as kr
from kernelrig.cli import parsing, running
from kernelrig.plan import recording


def line(n, calls=1, outcome="served", op="capped", **more):
    shape = {"n": n, **more}
    return json.dumps({"op": op, "shape": shape, "calls": calls, "outcome": outcome})


@pytest.fixture
def read(tmp_path):
    def read(text, *select):
        (tmp_path / "calls.jsonl").write_bytes(text.encode())
        found = parsing.problems(shipped.capped(64), (), tmp_path / "calls.jsonl", select)
        return [(problem.values["n"], problem.calls) for problem in found]

    return read


LINES = [line(8), line(9, 2, "refused"), line(8, 4), line(7, op="other"), line(9, 5, "passed on")]


def test_what_a_program_called_comes_back_as_problems(best, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_RECORD", str(path := tmp_path / "calls.jsonl"))
    args = {
        "x": kr.In("T", "*rows", "n", strides=("pitch", 1)),
        "bias": kr.In("T", "n", optional=True),
        "low": kr.Scalar("float32", default=0.0),
        "y": kr.Out("T", "*rows", "n"),
    }
    op = kr.Op("clear", shipped.SOURCE, args=args, static={"T": ["float32", "int32"]})
    op.plan()(lambda p, y: p.fill(y, 0))
    built = op.build()
    built(best.zeros((2, 8), "int32")[:, :4], best.zeros(4, "int32"), 0.1)
    for _ in range(3):
        built(best.zeros((2, 3, 5)), low=-math.inf)
    recording.requested().flush()
    assert [(problem.shape, problem.calls) for problem in parsing.problems(op, (), path, ())] == [
        ({"rows": 6, "n": 5, "T": "float32", "bias": "none", "low": -math.inf}, 3),
        ({"rows": 2, "n": 4, "T": "int32", "low": 0.1, "pitch": 8}, 1),
    ]


@pytest.mark.parametrize(
    "text",
    ["\n".join(LINES), "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n", "calls\n " + " \r".join(LINES)],
)
def test_counts_add_up_however_the_file_was_saved(read, text):
    assert read(text) == [(9, 7), (8, 5)]


@pytest.mark.parametrize(
    ("test", "expected"),
    [("N<9", [(8, 5)]), ("outcome=passed_on", [(9, 5)]), ("calls>=3,outcome!=served", [(9, 5)])],
)
def test_select(read, test, expected):
    assert read("\n".join(LINES), test) == expected


def test_a_line_that_does_not_fit_is_named_and_skipped(read, capsys):
    deep = line(1)[:-1] + ', "more": ' + "[" * 30_000 + "]" * 30_000 + "}"
    assert read("\n".join([line(8), line(9)[:20], line(9, m=2), line(5, -1), deep])) == [(8, 1)]
    said = " ".join(capsys.readouterr().err.split())
    for part in [":2: skipped: not a", ":3: skipped: unknown size", ":4: skipped: calls", ":5: "]:
        assert part in said


@pytest.mark.parametrize(
    ("text", "select", "message"),
    [
        (line(8, op="other"), [], "no call of capped, only of: other"),
        (line(-8), [], "fits the op as it is now"),
        (line(8).replace(",", ",\n"), [], "a JSON object on each line; line 1"),
        (line(8) + "\n" + " " * 70_000, [], ":2: a line may have 65536"),
        (line(8), ["n>8"], "none of the 1 recorded calls has n>8"),
    ],
    ids=["another op", "unfit", "indented", "long", "none selected"],
)
def test_a_file_with_no_problem_says_why(read, text, select, message):
    with pytest.raises(kr.Error, match=message):
        read(text, *select)


def test_the_workload_command_lists_each_call_and_outcome(tmp_path, capsys):
    (tmp_path / "calls.jsonl").write_text("\n".join(LINES))
    running.show_workload(tmp_path / "calls.jsonl", ["n>7"], json=True)
    listed = json.loads(capsys.readouterr().out)["problems"]
    assert [(each["shape"], each["outcome"], each["calls"]) for each in listed] == [
        ({"n": 8}, "served", 5),
        ({"n": 9}, "passed on", 5),
        ({"n": 9}, "refused", 2),
    ]
