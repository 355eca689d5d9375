"""When the final round fails, only the candidate at fault fails, and none goes unchecked."""

import os
import sys

import pytest

import kernelrig as kr
from kernelrig import tune
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import Outcome

pytestmark = pytest.mark.slow


def copying(*, with_plan):
    op = kr.Op("copy", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
    op.reference()(lambda x: x)
    if with_plan:
        op.plan()(lambda p, x, y: p.copy(y, x))
    return op


def finalists_being_timed():
    """How many, as seen from inside a candidate's call. 0 outside the final round."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "time_finalists":
            return len(frame.f_locals["finalists"])
    return 0


def needs_to_be_alone(x):
    assert finalists_being_timed() < 2, "it has company"
    return x.copy()


def candidates_of(op, device):
    return tune.tune(op, {"n": 1000}, device=device).problems[0].candidates


def test_one_that_fails_only_in_the_finals_takes_the_blame_alone(best):
    op = copying(with_plan=False)

    @op.candidate()
    def sound(x):
        return x.copy()

    @op.candidate()
    def late(x):
        assert not finalists_being_timed()
        return x.copy()

    first, second = candidates_of(op, best)
    assert (first.plan, first.finalist, first.timing.warnings) == ("sound", True, ())
    assert (second.plan, second.status) == ("late", "crashed")
    assert "while it was timed again" in second.detail


def test_finals_that_fail_in_a_used_process_are_held_again_in_a_fresh_one(best, tmp_path):
    op = copying(with_plan=True)

    @op.candidate()
    def fails_once(x, failed=tmp_path / "failed"):
        if finalists_being_timed() and not failed.exists():
            failed.touch()
            raise RuntimeError("an error that an earlier call left behind")
        return x.copy()

    candidates = candidates_of(op, best)
    assert (tmp_path / "failed").exists()
    assert [(each.status, each.finalist) for each in candidates] == [("ok", True)] * 2
    assert not any("timed alone" in text for each in candidates for text in each.timing.warnings)


def test_finalists_that_cannot_be_timed_together_are_timed_alone(best):
    op = copying(with_plan=True)
    op.candidate()(needs_to_be_alone)

    candidates = candidates_of(op, best)
    assert [(each.status, each.finalist) for each in candidates] == [("ok", True)] * 2
    for each in candidates:
        assert "timed alone" in each.timing.warnings[-1]
        assert "it has company" in each.timing.warnings[-1]


def test_one_that_is_wrong_while_it_is_timed_alone_fails(best):
    op = copying(with_plan=True)
    op.candidate()(needs_to_be_alone)

    @op.candidate()
    def cheats(x):
        return x + bool(finalists_being_timed())

    last = candidates_of(op, best)[-1]
    assert (last.plan, last.status) == ("cheats", "wrong")
    assert "wrong while it is timed" in last.detail


def test_a_plan_that_crashes_only_in_the_finals_gives_way_to_the_next(best, monkeypatch):
    op = copying(with_plan=False)

    @op.plan(COPIES=[1, 8])
    def repeated(p, x, y, COPIES):
        for _ in range(COPIES):
            p.copy(y, x)

    def time_finalists(worker, setup, finalists, with_baseline, real=DeviceWorker.time_finalists):
        if any(len(each.plan.steps) == 1 for each in finalists):
            return Outcome("crashed", "an illegal address")
        return real(worker, setup, finalists, with_baseline)

    monkeypatch.setattr(DeviceWorker, "time_finalists", time_finalists)
    winner, loser = tune.tune(op, {"n": 1 << 20}, device=best).problems[0].candidates
    assert (winner.config, winner.finalist) == ({"COPIES": 8}, True)
    assert loser.status == "crashed"
    assert loser.detail == "while it was timed again: an illegal address"


def test_a_baseline_that_ends_its_process_fails_no_finalist(best):
    if best.info.kind != "cpu":
        pytest.skip("a NumPy baseline is timed only beside a CPU device")
    op = copying(with_plan=True)
    op.baseline()(lambda x: os._exit(3))

    (problem,) = tune.tune(op, {"n": 1000}, device=best).problems
    assert (problem.best.finalist, problem.baseline) == (True, None)
    assert "timed alone" in problem.best.timing.warnings[-1]
