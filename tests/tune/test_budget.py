"""Runs whose budget cuts a search short. The tests move the clock, so load cannot matter."""

import functools
import time

import pytest
from tune.runs import OPS

import kernelrig as kr
from kernelrig.cli import tables
from kernelrig.tune import run, similarity
from kernelrig.tune.budget import Budget
from kernelrig.tune.ranges.survey import Visit
from kernelrig.tune.ranges.tuning import RangeTuner
from kernelrig.tune.rounds import schedule, screening
from kernelrig.tune.search import Point
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.hardware_lock import HardwareBusy

pytestmark = pytest.mark.slow

HOUR = 3600


@pytest.fixture(scope="module")
def op():
    """One binary, and 39 configurations where n is 128; otherwise 2."""
    arrays = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("many", OPS / "add.h", args=arrays)

    @op.plan(lambda BLOCK, n: n == 128 or BLOCK <= 2, BLOCK=range(1, 40))
    def adding(p, x, y, n, BLOCK):
        p.launch("add", x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)

    op.reference()(lambda x: 3 * x)
    return op


@pytest.fixture
def tune(op, best, monkeypatch):
    """Tunes with a budget of so many hours, of which each candidate that runs takes one."""
    ran = []

    def clock():
        return time.monotonic() + HOUR * len(ran)

    def count(event):
        if event.candidate and not event.candidate.cached:
            ran.append(event.candidate)

    class Narrow(schedule.Schedule):
        def batch_size(self, waiting):
            return min(super().batch_size(waiting), max(2 - waiting, 0))  # whatever the cores

    monkeypatch.setattr(run, "Budget", functools.partial(Budget, clock=clock))
    monkeypatch.setattr(screening, "Schedule", functools.partial(Narrow, clock=clock))
    return lambda sizes, hours, **more: kr.tune.tune(
        op, [{"n": n} for n in sizes], device=best, budget=hours * HOUR, progress=count, **more
    )


def test_what_later_problems_leave_goes_to_a_search_that_was_cut(tune):
    first, second = tune([128, 64], 50).problems  # the first one's share is 25
    assert sorted(each.config["BLOCK"] for each in first.candidates) == list(range(1, 40))
    assert not any(each.cached for each in first.candidates)
    assert first.best.finalist
    assert (first.note, first.untried, second.note, second.untried) == (None, 0, None, 0)


def test_a_cut_is_reported_and_stored_and_a_rerun_goes_on_from_it(tune, tmp_path, capsys):
    results = tune([128], 4, results=tmp_path / "runs.db")
    (cut,) = results.problems
    tried = len(cut.candidates)
    assert 4 <= tried < 10
    assert cut.to_json()["untried"] == 39 - tried
    tables.print_results(results, timed=True)
    said = f"n=128: the budget cut its search short, at {tried} of 39 candidates"
    assert said in capsys.readouterr().out
    assert kr.tune.load_results(tmp_path / "runs.db").problems[0].note == cut.note
    assert kr.ship.ship(tmp_path / "runs.db", tmp_path / "ops.krig").served

    (again,) = tune([128], 4, results=tmp_path / "runs.db").problems
    assert sum(each.cached for each in again.candidates) == tried
    assert len(again.candidates) >= tried + 4


def test_a_range_says_that_it_was_cut(tune, capsys):
    results = tune([range(1, 128)], 1)
    assert "cut this range short" in results.to_json()["ranges"][0]["note"]
    tables.print_results(results, timed=True)
    assert "n=1..127: the budget cut this range short" in capsys.readouterr().out


def test_a_cut_search_is_still_reported_after_a_range_comes_back_to_its_size(tune, monkeypatch):
    visits = [Visit(128, (), is_search=True), Visit(128, (), is_search=False)]
    monkeypatch.setattr(RangeTuner, "_visits", lambda _: iter(visits))
    (cut,) = tune([range(127, 129)], 20).problems
    assert cut.untried == 39 - len(cut.candidates) > 0
    assert f"at {len(cut.candidates)} of 39 candidates" in cut.note


def test_a_problem_that_loses_its_device_before_the_finals_is_still_ranked(best, monkeypatch):
    def busy(*_):
        raise HardwareBusy("another run holds it")

    monkeypatch.setattr(DeviceWorker, "audit", busy)
    steps = kr.load_op(OPS / "steps.py")
    for n, fastest in (24, "narrow"), (25, "wide"):
        (problem,) = kr.tune.tune(steps, {"n": n}, device=best, plan=["narrow", "wide"]).problems
        assert (problem.best.plan, problem.note) == (fastest, "another run holds it")


def test_reaching_the_limit_is_no_cut_and_the_nearest_problem_teaches(tune):
    results = tune([64, 128, 1024], 50, search="bayes", max_candidates=3).problems
    assert [(len(p.candidates), p.note) for p in results] == [(2, None), (3, None), (2, None)]
    nearest, farther = similarity.nearest_times(results[0], results[:0:-1])
    assert nearest == {Point.of(c.plan, c.config): c.time_us for c in results[1].candidates}
    assert len(farther) == 2
