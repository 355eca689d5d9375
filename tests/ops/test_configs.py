import random

import numpy as np
import pytest

import kernelrig as kr
from kernelrig.ops.planner import PlanDevice
from kernelrig.suites.starter import init
from kernelrig.tune.op_target import OpTarget

LISTED = [{"BLOCK": 64, "ITEMS": 4}, {"ITEMS": 1, "BLOCK": 128}, {"BLOCK": 32, "ITEMS": 1}]


@pytest.fixture
def op(tmp_path):
    """The starter, with a plan named `listed`."""
    op = kr.load_op(init("axpy", tmp_path)[0])

    @op.plan(kr.configs(LISTED))
    def listed(p, x, y, alpha, out, n, BLOCK, ITEMS):
        p.launch("axpy_kernel", x, y, alpha, out, n, grid=kr.cdiv(n, BLOCK * ITEMS), block=BLOCK)

    return op


def space_of(op, *constraints, **tunables):
    op.plan(*constraints, **tunables)(lambda p: None)
    return OpTarget(op, PlanDevice("cuda", "sm_90", "gpu"), ["<lambda>"], {}).spaces({})["<lambda>"]


def test_only_the_listed_configurations_are_tried(op, best):
    (problem,) = kr.tune.check(op, {"n": 1000}, plan="listed", device=best).problems
    assert [each.status for each in problem.candidates] == ["ok"] * 3
    assert all(each.config in LISTED for each in problem.candidates)


def test_a_build_completes_its_configuration_from_the_list(op, best):
    x = best.array(np.ones(10, np.float32))
    assert "'BLOCK': 64, 'ITEMS': 4" in op.build("listed").explain(x, x)
    assert "'BLOCK': 32, 'ITEMS': 1" in op.build("listed", {"BLOCK": 32}).explain(x, x)


def test_a_list_combines_with_tunables_and_constraints(op):
    space = space_of(op, kr.configs(LISTED), lambda BLOCK, U: BLOCK * U <= 128, U=[1, 4])
    assert sorted((c["BLOCK"], c["U"]) for c in space) == [(32, 1), (32, 4), (64, 1), (128, 1)]


def test_a_sparse_list_of_many_tunables_is_not_searched_for(op):
    rng = random.Random(0)
    listed = [{name: rng.randrange(9) for name in "ABCDEFGHIJKL"} for _ in range(200)]
    space = space_of(op, kr.configs(listed))
    assert (space.size, space.is_exact) == (200, True)
    assert all(config in listed for config in space)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([], "no configurations"),
        ({"BLOCK": [1, 2]}, "a list of dicts"),
        (7, "a list of dicts"),
        ([64, 128], "a dict or a triton.Config"),
        ([{"A": 1}, {"A": 2, "B": 3}], "lacks B"),
        ([{"A": [1, 2]}], r"one number or string.*A=CHOICES\[A\]"),
        ([{"A": None}, {"A": "None"}], "rename the string"),
        ([{3: 1}], "name of a tunable"),
    ],
)
def test_a_bad_list_is_refused(listed, message):
    with pytest.raises(kr.ArgumentError, match=message):
        kr.configs(listed)


def test_a_tunable_is_listed_once(op):
    with pytest.raises(kr.ArgumentError, match="'BLOCK' is both in kr"):
        op.plan(kr.configs(LISTED), BLOCK=[1])
    with pytest.raises(kr.ArgumentError, match=r"one kr\.configs"):
        op.plan(kr.configs(LISTED), kr.configs([{"A": 1}]))


def test_a_function_is_not_given_the_spelling_of_none(op):
    with pytest.raises(kr.ArgumentError, match="A: a candidate's tunable is a number or string"):
        op.candidate(kr.configs([{"A": None}]))
