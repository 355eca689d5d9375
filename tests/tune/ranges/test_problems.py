"""Which problems a range has, as it is given and as it is found among results."""

from types import SimpleNamespace

import pytest

import kernelrig as kr
from kernelrig.tune.ranges.problems import RangeRecord, problem_or_range
from kernelrig.tune.ranges.summary import ranges_in

GEMM = kr.suites.builtin("gemm")


def result(m, of=None, **shape):
    shape = {"n": 8, "k": 8, **shape}
    record = of and RangeRecord(problem_or_range(GEMM, {"m": of, **shape}).sizes, "", {})
    values = GEMM.problem({"m": m, **shape}).values
    return SimpleNamespace(interface=GEMM._interface, values=values, _range=record)


def found(*results):
    return [(s.first, s.last, [p.values["m"] for p in ps]) for s, ps in ranges_in(results)]


def test_ranges_that_overlap_are_one_and_others_stay_apart():
    assert found(
        result(100, range(50, 101)),
        result(1, range(1, 65), T="float32"),  # the default
        result(200, range(200, 301)),
        result(7),
        result(150),
        result(8, n=16),
    ) == [(1, 100, [1, 7, 100]), (200, 300, [200])]


def test_strides_may_follow_the_size_but_not_the_layout():
    by_columns = {"a.stride0": 1}
    results = result(1, range(1, 65), **by_columns), result(64, **by_columns), result(32)
    assert found(*results) == [(1, 64, [1, 64])]


@pytest.mark.parametrize(("given", "m"), [(range(5, 6), 5), (range(2), 1), (range(1), 0)])
def test_a_range_with_one_size_to_time_is_that_problem(given, m):
    assert problem_or_range(GEMM, {"m": given, "n": 8, "k": 8}).shape["m"] == m


def test_size_0_is_left_out():
    assert problem_or_range(GEMM, {"m": range(9), "n": 8, "k": 8}).sizes.first == 1
