import pytest
from portable import source

import kernelrig as kr
from kernelrig.errors import OpError
from kernelrig.tune.plan_errors import PlanErrors
from kernelrig.tune.search import Point
from kernelrig.tune.space import Space

SPACE = Space({"A": range(40), "B": range(40)}, [], {})


def test_an_error_that_some_configurations_get_past_is_theirs():
    errors = PlanErrors({"tiled": SPACE, "naive": SPACE})
    points = [Point.of("tiled", config) for config in SPACE]
    errors.failed(points[0], "checking", OpError("first"))
    errors.passed(points[1], "checking")
    for point in points[2:]:
        errors.failed(point, "checking", OpError("later"))
    errors.conclude()
    errors.failed(Point.of("naive", {"A": 0, "B": 0}), "checking", OpError("another plan's"))
    with pytest.raises(OpError, match="another plan's"):
        errors.conclude()


def test_a_large_space_is_given_up_only_when_every_value_has_failed():
    errors = PlanErrors({"tiled": SPACE})
    for a in range(39):
        for b in range(20):
            errors.failed(Point.of("tiled", {"A": a, "B": 2 * b + a % 2}), "checking", OpError(a))
    with pytest.raises(OpError, match=r"^0$"):
        errors.failed(Point.of("tiled", {"A": 39, "B": 0}), "checking", OpError(39))


def choosy(values, how):
    """Only the value 0 of its tunable can be built."""
    text = "KERNEL one(GLOBAL float* y) { y[0] = 1; }"
    op = kr.Op("choosy", source(text), args={"y": kr.Out("float32", 1)})
    op.reference()(lambda: 1)

    @op.plan(V=values)
    def only(p, y, V):
        if V and how == "raises":
            raise ValueError("not this one")
        p.launch("one", y, *[y] * bool(V), grid=1, block=1)

    return op


@pytest.mark.parametrize("how", ["raises", "miscounts"])
@pytest.mark.parametrize("values", [range(40), range(39, -1, -1)], ids=["first", "last"])
def test_the_order_of_the_values_does_not_decide(best, values, how):
    (problem,) = kr.tune.check(choosy(values, how), {}, device=best).problems
    assert problem.tally == "1 ok, 39 compile_error"


@pytest.mark.parametrize("how", ["raises", "miscounts"])
def test_bench_goes_on_to_a_configuration_that_can_be_built(best, how):
    (problem,) = kr.tune.bench(choosy([2, 1, 0], how), {}, device=best).problems
    assert problem.best.config == {"V": 0}
