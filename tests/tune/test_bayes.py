"""The search that learns, on made-up times."""

import collections
import itertools
import statistics

import numpy as np
import pytest

from kernelrig.ops.user_code import UserFunction
from kernelrig.tune import bayes, space
from kernelrig.tune.bayes import Bayes
from kernelrig.tune.gaussian_process import Feature, Kernel, Posterior
from kernelrig.tune.search import Point, Sweep
from kernelrig.tune.space import Space


def cube(names, side=8, constraints=()):
    tunables = {name: range(1, side + 1) for name in names}
    return Space(tunables, [UserFunction.of(each, list(names)) for each in constraints], {})


def bowl(point, centre=6):
    return 10 + sum((value - centre) ** 2 for value in point.config.values())


def run(search, time_of, batches, size=16):
    """Each point that is tried, with its time."""
    times = {}
    for _ in range(batches):
        for point in list(itertools.islice(iter(search.ask, None), size)):
            assert point not in times
            times[point] = time_of(point)
            search.tell(point, times[point])
    return times


def test_four_batches_find_the_best_of_thousands():
    assert min(run(Bayes({"p": cube("ABCD")}, [], 0), bowl, 4).values()) == 10


def test_eight_batches_come_near_the_best_of_a_billion():
    spaces = {"p": cube("ABCDEFGHIJ")}
    learned, drawn = (run(kind(spaces, [], 0), bowl, 8) for kind in (Bayes, Sweep))
    assert min(learned.values()) <= 15 < min(drawn.values())


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("idle", ["D", "CD", "BCD"])
def test_many_configurations_may_share_one_time(idle, fails):
    """Those that come to the same plan and binaries do, to the last bit."""

    def time_of(point):
        used = {name: value for name, value in point.config.items() if name not in idle}
        return None if fails and used["A"] == 1 else bowl(Point.of("p", used))

    times = run(Bayes({"p": cube("ABCD")}, [], 0), time_of, 20, size=8)
    assert (len(times), min(filter(None, times.values()))) == (160, 10)


def test_a_seed_fixes_the_order():
    first, again, other = (list(run(Bayes({"p": cube("ABC")}, [], s), bowl, 2)) for s in (1, 1, 2))
    assert first == again != other


def test_it_learns_what_fails():
    def time_of(point):
        return bowl(point) if point.config["A"] > 5 else None

    times = list(run(Bayes({"p": cube("ABCD")}, [], 0), time_of, 5).values())
    assert times[32:].count(None) < 48 / 4  # at random, 5 in 8 would


def test_another_problem_guides_the_first_batch():
    spaces = {"p": cube("ABCDE")}
    other = run(Sweep(spaces, [], 1), lambda point: 100 * bowl(point), 4)
    other |= {Point.of("gone", {}): 1, Point.of("p", {"OLD": 1}): 1}
    guided, alone = (run(Bayes(spaces, [], 0, others), bowl, 1) for others in ([other], []))
    assert statistics.median(guided.values()) < statistics.median(alone.values()) / 2


def test_another_problem_that_misleads_is_outgrown():
    spaces = {"p": cube("ABC")}
    other = run(Bayes(spaces, [], 1), lambda point: bowl(point, centre=1), 4)
    assert min(run(Bayes(spaces, [], 0, [other]), bowl, 4).values()) == 10


def test_the_faster_plan_gets_most_tries_and_the_slower_some():
    search = Bayes({"slow": cube("ABCD"), "fast": cube("XYZ")}, [], 0)
    times = run(search, lambda point: bowl(point) * (5 if point.plan == "slow" else 1), 6)
    plans = collections.Counter(point.plan for point in list(times)[16:])
    assert plans["fast"] > 4 * plans["slow"] > 0


def test_guards_that_skip_do_not_make_a_plan_look_slow():
    search, asked = Bayes({"guarded": cube("ABC"), "plain": cube("ABC")}, [], 0), []
    for _ in range(40):
        asked.append((point := search.ask()).plan)
        is_skipped = point.plan == "guarded"
        search.tell(point, None if is_skipped else bowl(point), skipped=is_skipped)
    assert asked.count("guarded") >= 18


@pytest.mark.parametrize("is_exact", [True, False])
def test_it_ends_when_each_valid_point_has_been_given(monkeypatch, is_exact):
    for name in ("_SAMPLED", "_NEIGHBOURS", "_MAX_OWN"):
        monkeypatch.setattr(bayes, name, 12)
    if not is_exact:
        monkeypatch.setattr(space, "_MAX_CALLS", 1)
    tied = cube("ABC", 6, [lambda A, B: (A + B) % 3 == 0])
    assert tied.is_exact == is_exact
    tried = run(Bayes({"p": tied}, [], 0), bowl, 6)
    assert set(tried) == {Point.of("p", config) for config in tied}


def test_tunables_may_be_of_any_kind():
    tunables = {"T": ["a", 1, 2.5], "ON": [False, True], "ONE": [7], "SCALE": [0.5, -1, 2**63 - 1]}
    times = run(Bayes({"p": Space(tunables, [], {})}, [], 0), lambda p: len(str(p)), 9, size=3)
    assert len(times) == 18


def test_the_fit_finds_the_column_that_matters():
    points = np.random.default_rng(0).integers(5, size=(40, 2))
    kernel = Kernel([Feature(column, np.linspace(0, 1, 5)) for column in range(2)])
    targets = np.cos(2.0 * points[:, 0])
    kernel.fit(points, targets - targets.mean())
    ((along_first, along_second),) = kernel(np.array([[0, 0]]), np.array([[4, 0], [0, 4]]))
    assert along_first < 0.5 < 0.9 < along_second


def test_assuming_a_result_is_the_same_as_listing_it_as_pending():
    rng = np.random.default_rng(0)
    points, candidates = rng.integers(5, size=(2, 12, 3))
    kernel = Kernel([Feature(column, np.linspace(0, 1, 5)) for column in range(3)])
    targets = rng.normal(size=12)
    listed = Posterior(kernel, np.vstack([points, candidates[:2]]), targets, candidates)
    assumed = Posterior(kernel, points, targets, candidates)
    before = assumed.deviation
    assumed.assume_mean(0)
    assumed.assume_mean(1)
    assert assumed.deviation == pytest.approx(listed.deviation, rel=1e-3)
    assert assumed.mean == pytest.approx(listed.mean, abs=1e-4)
    assert (assumed.deviation[:2] < before[:2] / 1.5).all()
