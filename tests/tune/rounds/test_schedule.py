"""The policy of screening and the sharing of a budget, on a fake clock."""

import math

import pytest

from kernelrig.tune.budget import Budget, Share
from kernelrig.tune.rounds.schedule import Capacity, Schedule

GPU, CPU = Capacity("gpu", devices=2, compilers=4), Capacity("cpu", devices=1, compilers=2)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make(clock):
    return lambda capacity=GPU, **more: Schedule(capacity, Share(10, 100), clock=clock, **more)


def finish(schedule, plan, time_us):
    schedule.admit()
    schedule.record(plan, time_us, ran=True, valid=time_us is not None)


def test_what_one_problem_saves_goes_to_the_others(clock):
    budget = Budget(90, clock)
    assert budget.share(3) == Share(30, 90)
    clock.now = 10
    assert budget.share(2) == Share(50, 90)
    clock.now = 90
    assert budget.is_spent()


@pytest.mark.parametrize(("later_rounds_s", "ends"), [(5, 25), (29, 15)])
def test_up_to_half_of_a_share_is_kept_for_the_later_rounds(clock, later_rounds_s, ends):
    budget = Budget(90, clock)
    budget.after_screening_s = later_rounds_s
    assert budget.share(3).ends == ends


@pytest.mark.parametrize(("now", "finals_s", "count"), [(0, 5, 3), (88, 5, 2), (99, 0, 0)])
def test_what_is_left_goes_to_as_many_as_it_can_help(clock, now, finals_s, count):
    budget = Budget(100, clock)
    clock.now, budget.after_screening_s = now, finals_s
    assert budget.worthwhile_shares(3) == count


def test_without_a_budget_there_is_no_end(clock):
    assert Budget(None, clock).share(3) == Share(math.inf, math.inf)


def test_only_candidates_that_can_run_count_towards_the_limit(make):
    schedule = make(limit=2)
    for step in (schedule.admit, schedule.reject, schedule.reject):
        step()
    assert schedule.is_open()
    schedule.admit()
    assert not schedule.is_open()
    schedule.reject(was_admitted=True)
    assert schedule.is_open()


@pytest.mark.parametrize(("limit", "is_open"), [(1, False), (None, True)])
def test_only_a_limited_search_gives_up_on_finding_candidates(make, limit, is_open):
    schedule = make(limit=limit)
    for _ in range(20_001):
        schedule.reject()
    assert schedule.is_open() == is_open


def test_the_queue_is_deep_unless_the_search_learns(make):
    assert [make().batch_size(waiting) for waiting in (0, 60, 99)] == [66, 6, 0]
    assert make(learns=True).batch_size(0) == 6


def test_a_cpu_compiles_and_times_in_whole_batches(make):
    assert [make(CPU).batch_size(waiting) for waiting in (0, 1)] == [17, 0]


def test_a_candidate_waits_at_the_device_only_once_there_is_a_time_to_beat(make):
    schedule = make()
    assert (schedule.device_slots(), schedule.cutoff_us()) == (2, math.inf)
    finish(schedule, "tiled", 100)
    assert (schedule.device_slots(), schedule.cutoff_us()) == (3, pytest.approx(115))


def test_each_plan_runs_once_and_then_the_fastest_goes_first(make):
    schedule = make(first_plan="won before")
    finish(schedule, "slow", 9)
    finish(schedule, "fast", 2)
    plans = ["running", "slow", "fast", "untried", "won before"]
    assert sorted(plans, key=lambda plan: schedule.priority(plan, ["running"])) == plans[::-1]


def test_it_ends_with_its_share_once_it_can_choose(make, clock):
    schedule = make()
    finish(schedule, "tiled", 5)
    assert not schedule.check_deadline(["tiled"])
    clock.now = 11
    assert schedule.check_deadline(["tiled"])
    assert not schedule.is_open()


@pytest.mark.parametrize(("time_us", "waiting"), [(None, "tiled"), (5, "slow to compile")])
def test_it_overruns_its_share_until_it_can_choose_but_not_the_budget(
    make, clock, time_us, waiting
):
    schedule = make()
    finish(schedule, "tiled", time_us)
    clock.now = 99
    assert not schedule.check_deadline([waiting])
    assert schedule.is_open()
    clock.now = 101
    assert schedule.check_deadline([waiting])


def test_even_past_the_budget_one_candidate_runs(make, clock):
    schedule, clock.now = make(), 101
    assert not schedule.check_deadline([])
    assert schedule.is_open()
    schedule.admit()
    assert not schedule.check_deadline(["tiled"])
    assert not schedule.is_open()
