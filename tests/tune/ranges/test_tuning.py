"""A range, from the command line to the shipped library."""

import json
import re
import shutil

import numpy as np
import pytest
from tune.runs import OPS, command, copy_of_ops, edit

import kernelrig as kr
from kernelrig.tune.workers.device_worker import DeviceWorker

pytestmark = pytest.mark.slow

STEPS, SIZES = OPS / "steps.py", {"n": range(10, 41)}


@pytest.fixture(scope="module")
def op():
    return kr.load_op(STEPS)


@pytest.fixture(scope="module")
def tuned(best, tmp_path_factory):
    """The file, and what the command printed."""
    path = tmp_path_factory.mktemp("range") / "runs.db"
    words = "--shape", "n=10..40", "--device", best.id, "--results", path
    finished = command("tune", STEPS, *words, "--json")
    assert finished.status == 0, finished.stderr
    return path, json.loads(finished.stdout)


def crossovers(found):
    return [(each.first, each.last, each.winner.plan) for each in found.intervals]


def test_it_finds_the_crossover_at_a_tile_edge_and_stores_it(tuned):
    """The two fastest plans cannot serve an interval: one needs multiples, one is wrong at 32."""
    path, document = tuned
    (printed,), (stored,) = document["ranges"], kr.tune.load_results(path).ranges
    assert crossovers(stored) == [(10, 24, "narrow"), (25, 40, "wide")]
    assert printed == stored.to_json()
    sizes = [problem["shape"]["n"] for problem in document["problems"]]
    assert sizes == sorted(set(sizes))
    assert {10, 16, 24, 32, 40} <= set(sizes)
    for problem in stored.problems:
        assert {"narrow", "wide"} <= {each.plan for each in problem.candidates if each.timing}


def test_a_report_lists_the_sizes_in_order(tuned):
    sizes = [int(n) for n in re.findall(r"(?m)^n=(\d+) ", command("report", tuned[0]).stdout)]
    expected = [problem["shape"]["n"] for problem in tuned[1]["problems"]]
    assert sizes[: len(expected)] == expected


def test_dispatch_follows_the_crossovers(best, tuned, tmp_path):
    """By nearness, 25 would go to the winner of 24."""
    steps = kr.load(kr.ship.ship(tuned[0], tmp_path / "ops.krig").files[0]).steps
    for n in range(10, 41):
        x = best.array(np.ones(n, np.float32))
        assert steps.explain(x).startswith("narrow: " if n <= 24 else "wide: "), n
        assert steps(x).numpy().tolist() == [2] * n
    assert steps.explain(best.zeros(29)).startswith("wide: in range n=")
    assert steps.explain(best.zeros(1000)).startswith("wide: nearest, tuned at n=40")


def test_with_fewer_variants_the_intervals_are_worked_out_again(best, tuned, tmp_path):
    shipment = kr.ship.ship(tuned[0], tmp_path / "ops.krig", max_variants=1)
    (plan,) = {each.candidate.plan for each in shipment.served}
    steps = kr.load(shipment.files[0]).steps
    assert all(steps.explain(best.zeros(n)).startswith(f"{plan}: in range") for n in (11, 39))


@pytest.mark.parametrize("limit", [{"max_variants": 1}, {"max_loss": 0.05}])
def test_a_variant_that_needs_multiples_does_not_displace_a_ranges_own(best, op, tmp_path, limit):
    """Only the ends are timed, and both are even."""
    path, shapes = tmp_path / "runs.db", [{"n": range(34, 41)}, {"n": 100}]
    results = kr.tune.tune(op, shapes, device=best, plan=["wide", "even"], results=path)
    assert [each.shape["n"] for each in results.problems] == [34, 40, 100]
    steps = kr.load(kr.ship.ship(path, tmp_path / "ops.krig", **limit).files[0]).steps
    assert steps.explain(best.zeros(37)).startswith("wide: in range")


def test_a_size_where_nothing_ran_does_not_hold_on_to_an_older_reference(best, tmp_path):
    path, file = tmp_path / "runs.db", copy_of_ops(tmp_path) / "steps.py"
    words = "--plan", "even", "--device", best.id, "--results", path
    assert command("tune", file, "--shape", "n=11", *words).status == 1
    edit(file, "op.reference()(lambda x: 2 * x)", "op.reference()(lambda x: x + x)")
    assert command("tune", file, "--shape", "n=12", *words).status == 0
    assert [str(each) for each in kr.ship.ship(path, tmp_path / "ops.krig").left_out] == ["n=11"]


def test_a_winner_that_may_serve_only_its_own_size_leaves_its_interval_to_the_next(
    best, op, tuned, tmp_path
):
    """A problem that is tuned by itself joins the range that it lies in."""
    path = shutil.copy(tuned[0], tmp_path)
    kr.tune.tune(op, {"n": 20}, device=best, plan=["faulty", "narrow"], results=path)
    steps = kr.load(kr.ship.ship(path, tmp_path / "ops.krig").files[0]).steps
    assert steps.explain(best.zeros(20)).startswith("faulty: exact")
    assert re.match(r"narrow: in range \S+ tuned at n=20 ", steps.explain(best.zeros(19)))


def test_a_second_run_has_nothing_left_to_do(best, op, tuned, tmp_path, monkeypatch):
    path = shutil.copy(tuned[0], tmp_path)
    before = kr.ship.ship(path, tmp_path / "ops.krig").files[0].read_bytes()
    monkeypatch.setattr(DeviceWorker, "_prepared_for", None)
    again = kr.tune.tune(op, SIZES, device=best, results=path)
    assert json.loads(json.dumps(again.to_json()["ranges"])) == tuned[1]["ranges"]
    assert kr.ship.ship(path, tmp_path / "ops.krig").files[0].read_bytes() == before


def test_a_run_that_was_cut_short_resumes(best, op, tmp_path):
    def interrupt(progress):
        if progress.index == 2:
            raise KeyboardInterrupt

    options = {"device": best, "plan": ["narrow", "wide"], "results": tmp_path / "runs.db"}
    spent = kr.tune.tune(op, SIZES, budget=0.001, **options)
    first, last = spent.problems
    assert first.best
    assert (first.shape["n"], len(first.candidates) + first.untried) == (10, 2)
    assert (last.shape["n"], last.note) == (40, "not reached within the budget")
    assert "the budget cut this range short, at 1 size(s)" in spent.ranges[0].note
    assert kr.tune.load_results(options["results"]).ranges[0].note == spent.ranges[0].note
    stopped = kr.tune.tune(op, SIZES, progress=interrupt, **options)
    assert stopped.interrupted
    assert [p.shape["n"] for p in stopped.problems if p.best] == [10, 40]
    (found,) = kr.tune.tune(op, SIZES, **options).ranges
    assert crossovers(found) == [(10, 24, "narrow"), (25, 40, "wide")]
    assert all(each.cached for each in found.problems[-1].candidates)
    assert found.note is kr.tune.load_results(options["results"]).ranges[0].note is None


def test_without_a_results_file_it_prints_the_crossovers(best):
    plans = "--plan", "narrow", "--plan", "wide"
    printed = command("tune", STEPS, "--shape", "n=23..25", "--device", best.id, *plans).stdout
    lines = printed.partition("Crossovers for n=23..25\n")[2].splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["23..24", "narrow"], ["25..25", "wide"]]


@pytest.mark.parametrize(
    ("verb", "shape", "message"),
    [
        ("tune", "m=1..8,n=1..8,k=8", "one size of a shape may be a range, got m and n"),
        ("tune", "m=9..8,n=8,k=8", "the range m=9..8 is empty"),
        ("tune", "m=-1..8,n=8,k=8", "m is a whole number from 0 up, got -1"),
        ("tune", f"m=1..{2**63},n=8,k=8", "m is a whole number from 0 up"),
        *(
            ("tune", f"m={each},n=8,k=8", "like m=1..8192")
            for each in ("1-8", "1...8", "1..", "1:8")
        ),
        ("tune", "m=1..8", "needs a value for k, n"),
        ("check", "m=1..8,n=8,k=8", "only tune takes a range"),
        ("bench", "m=1..8,n=8,k=8", "only tune takes a range"),
    ],
)
def test_a_bad_range_is_refused_with_its_cause(verb, shape, message):
    finished = command(verb, "gemm", "--shape", shape)
    assert finished.status == 2
    assert message in finished.stderr


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"m": range(8, 65, 8)}, "its step is 1, got 8"),
        ({"m": 8, "alpha": range(3)}, "alpha cannot be a range"),
        ({"m": 8, "mm": range(1, 3)}, "did you mean 'm'"),
    ],
)
def test_a_bad_python_range_is_refused(shape, message):
    with pytest.raises(kr.ArgumentError, match=message):
        kr.tune.tune(kr.suites.builtin("gemm"), {"n": 8, "k": 8, **shape})


def test_ranges_may_share_a_size_with_each_other_and_with_a_problem(best, op):
    shapes = [{"n": range(23, 25)}, {"n": range(24, 26)}, {"n": 23}]
    results = kr.tune.tune(op, shapes, device=best, plan=["narrow", "wide"])
    (found,) = results.ranges
    assert [problem.shape["n"] for problem in found.problems] == [23, 24, 25]
    assert crossovers(found) == [(23, 24, "narrow"), (25, 25, "wide")]
