"""An op is edited between runs into one file. A bundle must not mix its versions."""

import pytest
from msgspec.structs import replace
from portable import source

import kernelrig as kr
from kernelrig.ship import ship
from kernelrig.tune.storage.store import Store

pytestmark = pytest.mark.slow

SOURCE = source("KERNEL add(GLOBAL float* x, float step, int n) { if (ID < n) x[ID] += step; }")


def adding(step, expected=None, default=1.0):
    args = {"x": kr.InOut("float32", "n"), "unused": kr.Scalar("float32", default=default)}
    op = kr.Op("add", SOURCE, args=args)
    total = step if expected is None else expected
    op.reference()(lambda x: x + total)

    @op.plan()
    def only(p, x, n):
        p.launch("add", x, step, n, grid=kr.cdiv(n, 64), block=64)

    return op


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs.db"


def test_winners_of_two_references_are_refused_until_all_are_tuned_again(best, runs, tmp_path):
    both = [adding(1.0).problem({"n": 64}), adding(2.0).problem({"n": 4096})]
    kr.tune.tune(both[0].op, both, device=best, results=runs)
    with pytest.raises(kr.ArgumentError, match=r"reference .* at \(n=64\) and at \(n=4096\)"):
        ship(runs, tmp_path / "ops.krig")
    kr.tune.tune(adding(2.0), {"n": 64}, device=best, results=runs)
    lib = kr.load(ship(runs, tmp_path / "ops.krig").files[0])
    assert {lib.add(best.zeros(n)).numpy().mean() for n in (64, 4096)} == {2}


def test_a_mistaken_reference_leaves_no_blame_once_its_problems_pass(best, runs, tmp_path):
    mistaken, shapes = adding(1.0, expected=5.0), [{"n": 64}, {"n": 128}]
    problems = [*map(mistaken.problem, shapes), adding(1.0).problem({"n": 64})]
    kr.tune.tune(mistaken, problems, device=best, results=runs)
    with pytest.raises(kr.ArgumentError, match=r"at \(n=64\) and at \(n=128\)"):
        ship(runs, tmp_path / "ops.krig")
    kr.tune.tune(adding(1.0), {"n": 128}, device=best, results=runs)
    assert kr.load(ship(runs, tmp_path / "ops.krig").files[0]).add.supports(best.zeros(65))


def test_a_later_file_overrides_a_winner_even_with_none(best, runs, tmp_path):
    kr.tune.tune(adding(1.0), {"n": 64}, device=best, results=runs)
    kr.tune.tune(adding(1.0, expected=1.5), {"n": 64}, device=best, results=tmp_path / "new.db")
    with pytest.raises(kr.ArgumentError, match="has a valid winner"):
        ship([runs, tmp_path / "new.db"], tmp_path / "ops.krig")


def test_passing_on_easier_data_does_not_clear_a_fault(best, runs):
    op = adding(1.0)
    op.reference()(lambda x: x.clip(max=2) + 1)
    assert kr.tune.tune(op, {"n": 64}, device=best, pattern="zeros").problems[0].best
    (first,) = kr.tune.tune(op, {"n": 64}, device=best, pattern="integers", results=runs).problems
    for _ in range(2):
        again = kr.tune.tune(op, {"n": 64}, device=best, pattern="zeros", results=runs)
        assert (
            again.problems[0].candidates[0].detail
            == f"in an earlier run, {first.candidates[0].detail}"
        )
    assert kr.tune.load_results(runs).problems[0].best is None


def test_a_changed_argument_is_named(best, runs, tmp_path):
    both = [adding(1.0, default=default).problem({"n": 64}) for default in (1.0, 0.5)]
    kr.tune.tune(both[0].op, both, device=best, results=runs)
    with pytest.raises(kr.ArgumentError, match=r"different arguments \(unused\)"):
        ship(runs, tmp_path / "ops.krig")


def test_runs_under_another_python_ship_together(best, runs, tmp_path):
    results = kr.tune.tune(adding(1.0), [{"n": 64}, {"n": 128}], device=best, results=runs)
    problem = results.problems[0]
    foreign = replace(problem._revision, maker="another", fingerprint="of other bytecode")
    with Store(runs, writable=True) as store:
        store.record(replace(problem, _revision=foreign))
    assert len(ship(runs, tmp_path / "ops.krig").served) == 2
    with pytest.raises(kr.ArgumentError, match="only a results file holds binaries"):
        ship(results, tmp_path / "ops.krig")
