import statistics

import pytest
from tune.runs import OPS

import kernelrig as kr
from kernelrig import tune
from kernelrig.ops.user_code import UserFunction
from kernelrig.tune.bayes import Bayes
from kernelrig.tune.search import Point, Sweep, Tpe
from kernelrig.tune.space import Space

SPACES = {
    "tiled": Space({"A": [1, 2, 4], "B": ["x", "y"]}, [UserFunction(lambda A: A != 2, ("A",))], {}),
    "naive": Space({}, [], {}),
}
POINTS = {Point.of(name, config) for name, space in SPACES.items() for config in space}


def drain(search):
    points = []
    for point in iter(search.ask, None):
        points.append(point)
        search.tell(point, None if len(points) % 3 == 0 else len(points))
    return points


@pytest.mark.parametrize(("kind", "seed"), [(Sweep, None), (Sweep, 1), (Bayes, 1), (Tpe, 1)])
def test_a_search_gives_each_point_once_and_favourites_first(kind, seed):
    if kind is Tpe:
        pytest.importorskip("optuna")
    favourite, pruned = (Point.of("tiled", {"A": a, "B": "y"}) for a in (4, 2))
    points = drain(kind(SPACES, [pruned, Point.of("gone", {}), favourite], seed))
    assert points[0] == favourite
    assert len(points) == len(POINTS) == 5
    assert set(points) == POINTS


@pytest.mark.parametrize("kind", [Sweep, Bayes])
def test_a_small_plan_is_not_lost_beside_a_large_one(kind):
    search = kind({"huge": Space({"A": range(10**5)}, [], {}), "naive": SPACES["naive"]}, [], 0)
    assert [search.ask().plan for _ in range(3)] == ["huge", "naive", "huge"]


def test_tpe_closes_in_on_the_best():
    pytest.importorskip("optuna")

    def later_times(kind):
        search, times = kind({"p": Space({n: range(32) for n in "ABC"}, [], {})}, [], 0), []
        for _ in range(50):
            point = search.ask()
            times.append(1 + sum((value - 20) ** 2 for value in point.config.values()))
            search.tell(point, times[-1])
        return statistics.median(times[25:])

    assert later_times(Tpe) < later_times(Sweep) / 2


@pytest.fixture
def huge():
    """A trillion configurations of one binary. All fail their guard where n is 1."""
    op = kr.Op(
        "huge", OPS / "add.h", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    )

    @op.plan(BLOCK=range(1, 101), **{f"T{index}": range(10) for index in range(10)})
    def adding(p, x, y, n, BLOCK):
        p.require(n > 1)
        p.launch("add", x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)

    op.reference()(lambda x: 3 * x)
    return op


@pytest.mark.filterwarnings("ignore:nothing uses the tunable T")
def test_a_seed_fixes_a_random_sample(huge, best):
    results = tune.tune(
        huge, [{"n": 64}], device=best, search="random", max_candidates=5, seed=7, timeout=1e9
    )
    search = Sweep({"adding": Space(huge._plans()[0].tunables, [], {})}, [], 7)
    assert {Point.of(each.plan, each.config) for each in results.problems[0].candidates} == {
        search.ask() for _ in range(5)
    }


@pytest.mark.parametrize("n", [64, 1], ids=["valid", "all skipped"])
@pytest.mark.filterwarnings("ignore:nothing uses the tunable T")
def test_a_budget_ends_a_search_of_a_trillion(huge, best, n):
    first, second = tune.tune(huge, [{"n": n}, {"n": 128}], device=best, budget=0.01).problems
    assert first.candidates
    assert (first.best is not None) == (n == 64)
    assert (second.candidates, second.note) == ((), "not reached within the budget")
