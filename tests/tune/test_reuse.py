"""What a results file spares, and what it must not."""

import json

import pytest
from tune.runs import OPS, command, copy_of_ops, edit, started

from kernelrig.tune import load_results
from kernelrig.tune.rounds import coverage

pytestmark = pytest.mark.slow

MULTIPLYING, ADDING = {"multiplying 32", "multiplying 64"}, {"adding 32", "adding 64"}


def test_an_edit_invalidates_what_it_touches_and_nothing_else(best, tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "probe", lambda *others: others[-1])
    folder = copy_of_ops(tmp_path)

    def redone(file=None, old=None, new=None, status="ok"):
        if file:
            edit(folder / file, old, new)
        words = ["--shape=n=64", "--device", best.id, "--results", tmp_path / "runs.db", "--json"]
        candidates = command("tune", folder / "triple.py", *words).candidates
        fresh = [each for each in candidates if not each["cached"]]
        assert len(candidates) == 4
        assert all(each["status"] == status for each in fresh)
        return {f"{each['plan']} {each['config']['BLOCK']}" for each in fresh}

    assert redone() == MULTIPLYING | ADDING
    edit(folder / "triple.py", "import formulas", "# Every line moves.\n\nimport formulas")
    edit(folder / "formulas.py", "3 * x", "3 * x  # as before")
    assert redone("triple.py", "return x * 3", "return x * 3.0") == set()  # the baseline
    assert redone("add.h", "x[ID] + x[ID] +", "2 * x[ID] + 1e-30f +") == ADDING
    assert redone("triple.py", "n // BLOCK,", "n // BLOCK + 1 if BLOCK == 64 else n // BLOCK,") == {
        "adding 64"
    }
    assert redone("triple.py", "rtol=1e-5", "rtol=1e-4") == MULTIPLYING | ADDING
    assert redone("factor.h", "3", "4", status="wrong") == MULTIPLYING
    assert redone("formulas.py", "3 * x", "5 * x", status="wrong") == MULTIPLYING | ADDING


def test_two_runs_share_a_file(best, tmp_path):
    results = tmp_path / "runs.db"
    words = ["-m", "kernelrig", "tune", OPS / "triple.py", "--plan=multiplying", "--json"]
    words += ["--device", best.id, "--results", results]
    with started(*words, "--shape=n=64") as first, started(*words, "--shape=n=96") as second:
        outputs = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0)
    stored = sorted(load_results(results).problems, key=lambda problem: problem.shape["n"])
    assert [[json.loads(json.dumps(problem.to_json()))] for problem in stored] == [
        json.loads(output)["problems"] for output in outputs
    ]
