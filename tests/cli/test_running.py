import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tune.runs import OPS, command

from kernelrig.cli import parsing
from kernelrig.tune import results

TRIPLE, FAULTS = OPS / "triple.py", OPS / "faults.py"


def test_tune_prints_one_json_document(best):
    done = command(
        "tune", TRIPLE, "--shape", "n=96", "--shape", "n=1", "--device", best.id, "--json"
    )
    first, second = json.loads(done.stdout)["problems"]
    assert done.status == 0
    assert (first["shape"], second["shape"]) == ({"n": 96}, {"n": 1})
    assert first["best"] == first["candidates"][0]
    assert best.info.kind == "gpu" or first["baseline_us"] > 0  # where NumPy is no rival
    assert [each["status"] for each in second["candidates"]] == ["ok", "ok", "skipped", "skipped"]
    for each in done.candidates:
        assert each.keys() >= {"plan", "config", "status", "time_us", "detail", "cached"}
        assert (each["time_us"] is None) == (each["status"] != "ok")
        assert each["cached"] is False
    assert done.stderr.splitlines() == [
        "[1/2] n=96: up to 4 candidates",
        "[2/2] n=1: up to 4 candidates",
    ]


def test_bench_times_one_configuration_and_prints_plain_text(best):
    config = 'BLOCK=64,UNUSED="that, or; it"'
    done = command("bench", FAULTS, "--shape=n=64", "--config", config, "--device", best.id)
    title, header, row, *_warnings = done.stdout.splitlines()
    assert done.status == 0
    assert title == f"twice on {best.info.name} ({best.id})"
    assert "cold µs" in header
    assert f"sound {config}" in row
    assert "\x1b" not in done.stdout + done.stderr


def test_check_fails_if_any_candidate_does_and_says_how_to_see_it_again(best, tmp_path):
    words = [FAULTS, "--shape=n=64", "--config=FAULT=overrun", "--seed=3", "--device", best.id]
    done = command("check", *words)
    assert done.status == 1
    assert "out_of_bounds: faulty FAULT=overrun" in done.stdout
    again = command(*shlex.split(done.stdout.rpartition("$ kernelrig ")[2]))
    assert (again.status, again.stdout) == (1, done.stdout)


def test_check_times_nothing(best):
    done = command("check", TRIPLE, "--shape=n=96", "--plan=adding", "--device", best.id, "--json")
    assert done.status == 0
    assert [(each["status"], each["time_us"]) for each in done.candidates] == [
        ("ok", None),
        ("skipped", None),
    ]


def test_tune_fails_if_a_problem_has_no_valid_candidate(best):
    huge = f"--shape=n={best.info.memory_nbytes // 1024 * 128}"
    done = command("tune", TRIPLE, "--shape=n=1", huge, "--plan=adding", "--device", best.id)
    assert done.status == 1
    assert "n=1: every candidate was skipped: needs" in done.stdout
    assert f"too large for {best.id}" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gem", "did you mean 'gemm'"),
        ("missing.py", "there is no op file missing.py"),
        ("{op}:tripel", "did you mean 'triple'"),
        ("{op}", "needs a value for n. One --shape is one problem: --shape n=256"),
        ("{op} --shape N=64", "did you mean 'n'"),
        ("{op} --shape n", "expected NAME=VALUE"),
        ("{op} --shape n=1,n=2", "given twice"),
        ("{op} --shape n=-1", "-1"),
        ("{op} --shape n=many", "many"),
        ("{op} --shape n=64 --plan addin", "did you mean 'adding'"),
        ("{op} --shape n=64 --config BLOK=32", "did you mean 'BLOCK'"),
        ("{op} --shape n=64 --search randm", "did you mean 'random'"),
        ("{op} --shape n=64 --pattern randm", "did you mean 'random'"),
        ("{op} --shape n=64 --device cdua:0", "did you mean 'cuda'"),
        ("{op} --shape n=64 --budget 0", "budget must be above 0"),
        ("{op} --shape n=64 --timeout nan", "timeout must be above 0"),
        ("{op} --shape n=64 --seed -1", "a seed is 0 or more"),
        ("{op} --shape n=64 --results no/such/runs.db", "no/such does not exist"),
        ("{op} --shape n=64 --results .", "cannot use ."),
        ("{op} --select n<8", "--select picks from a --workload"),
        ("{op} --workload gemms.log", "use it with the op gemm"),
        ("gemm --workload gemms.log", "gemms.log"),
    ],
)
def test_bad_input_gets_one_line(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command("tune", *(word.format(op=TRIPLE) for word in words.split()))
    assert (done.status, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert message in line.removeprefix("error: ")


def test_what_an_op_prints_stays_out_of_the_json(best, tmp_path):
    (tmp_path / "noisy.py").write_text("""
import kernelrig as kr
print("loading")
op = kr.Op("one", args={"y": kr.Out("float32", 1)})
op.plan()(lambda p, y: print("tracing") or p.fill(y, 1))
op.reference()(lambda: print("judging") or [1])
""")
    done = command("check", tmp_path / "noisy.py", "--device", best.id, "--json")
    assert [each["status"] for each in done.candidates] == ["ok"]
    assert {"loading", "tracing"} <= set(done.stderr.splitlines())


def test_an_op_that_exits_does_not_pass(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    done = command("check", tmp_path / "script.py")
    assert done.status == 2
    assert "script.py:1: SystemExit: 0" in done.stderr


WORDS = st.text("abT_,; =<>'", min_size=1)
VALUES = st.integers() | st.floats(allow_nan=False) | WORDS


@settings(derandomize=True, max_examples=100)
@given(st.dictionaries(st.sampled_from(["m", "BLOCK", "x.stride0"]), VALUES))
def test_what_is_printed_can_be_given_back(values):
    assert parsing.parse_values([results.format_values(values)]) == values


def test_numbers_may_be_written_in_many_ways():
    values = parsing.parse_values(["a = 1e3 b=0x10;c=1_000", "d=0.5,T=float16"])
    assert values == {"a": 1000, "b": 16, "c": 1000, "d": 0.5, "T": "float16"}
