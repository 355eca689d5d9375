import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.errors import ArgumentError
from kernelrig.memory.device import device
from kernelrig.memory.rotation import plan_rotation

PROBLEMS = [[300, 100], [50, 200]]


def test_shared_mode_packs_each_problems_other_copies():
    rotation = plan_rotation(PROBLEMS, 1000, mode="shared", align=1)
    assert (rotation.size, rotation.largest_unit, rotation.copies) == (1300, 500, (3, 4))
    assert rotation.offsets(0) == ((0, 300), (500, 800), (900, 1200))
    assert rotation.offsets(1) == ((0, 300), (500, 550), (750, 800), (1000, 1050))
    assert rotation.capped == (False, False)


def test_fixed_mode_gives_each_copy_one_address():
    rotation = plan_rotation(PROBLEMS, 1000, mode="fixed", align=1)
    assert (rotation.size, rotation.largest_unit, rotation.copies) == (1750, 500, (3, 4))
    assert rotation.offsets(1) == ((0, 300), (500, 800), (1000, 1300), (1500, 1550))
    assert rotation.offsets(0) == rotation.offsets(1)[:3]


def test_the_default_alignment_is_256():
    assert plan_rotation([[1, 257]], 1000).offsets(0) == ((0, 256), (768, 1024))


def test_the_plan_says_which_problems_were_cut_short():
    rotation = plan_rotation(PROBLEMS, 1000, align=1, max_copies=3)
    assert (rotation.copies, rotation.capped) == ((3, 3), (False, True))


def test_an_empty_problem_has_one_copy():
    rotation = plan_rotation([[0, 0]], 1000)
    assert (rotation.size, rotation.copies) == (0, (1,))
    assert rotation.offsets(0) == rotation.allocate().views(0) == ((None, None),)


def test_sizes_past_4_gib():
    rotation = plan_rotation(np.full((1, 3), 1 << 30, np.int32), 7 << 30)
    assert (rotation.size, rotation.offsets(0)[2][2]) == (9 << 30, 8 << 30)


@pytest.mark.parametrize("mode", ["shared", "fixed"])
def test_copies_cost_nothing_until_they_are_listed(mode):
    rotation = plan_rotation([[1]], 1 << 60, mode=mode, align=1)
    assert rotation.size == rotation.copies[0] == 1 << 60
    with pytest.raises(ArgumentError, match="max_copies"):
        rotation.offsets(0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problems": []}, "a list of buffer sizes"),
        ({"problems": [1, 2]}, "a list of buffer sizes"),
        ({"problems": [[1], [1, 2]]}, "problem 1 has 2 buffers"),
        ({"problems": [[-1]]}, "at least 0"),
        ({"nbytes": 1e3}, "nbytes must be an integer"),
        ({"mode": "fixd"}, "did you mean 'fixed'"),
        ({"align": 3}, "power of two"),
        ({"max_copies": 0}, "at least 1"),
    ],
)
def test_bad_plans_are_refused(changes, message):
    with pytest.raises(ArgumentError, match=message):
        plan_rotation(**{"problems": PROBLEMS, "nbytes": 1000} | changes)


def test_an_unknown_problem_is_refused():
    with pytest.raises(ArgumentError, match=r"0\.\.1, got 2"):
        plan_rotation(PROBLEMS, 1000).offsets(2)


sizes = st.integers(0, 400) | st.just(0)
problem_sets = st.integers(1, 3).flatmap(
    lambda buffers: st.lists(st.tuples(*[sizes] * buffers), min_size=1, max_size=4)
)


@settings(derandomize=True, deadline=None)
@given(
    problem_sets,
    st.integers(0, 2000),
    st.sampled_from(["shared", "fixed"]),
    st.sampled_from([1, 16, 256]),
    st.none() | st.integers(1, 6),
)
def test_copies_are_aligned_apart_and_enough(problems, nbytes, mode, align, max_copies):
    rotation = plan_rotation(problems, nbytes, mode=mode, align=align, max_copies=max_copies)
    memory = rotation.allocate()
    addresses = {}
    for index, problem in enumerate(problems):
        total = sum(math.ceil(size / align) * align for size in problem)
        wanted = max(1, math.ceil(nbytes / total)) if total else 1
        views = memory.views(index)
        assert len(views) == rotation.copies[index] == min(wanted, max_copies or wanted)
        assert rotation.capped[index] == (len(views) < wanted)
        spans = []
        for copy, buffer in itertools.product(range(len(views)), range(len(problem))):
            view = views[copy][buffer]
            if not problem[buffer]:
                assert view is None
                continue
            assert (view.nbytes, view.ctypes.data % align) == (problem[buffer], 0)
            start = view.ctypes.data - memory.data.ctypes.data
            spans.append((start, start + view.nbytes))
            if mode == "fixed" or copy == 0:
                assert addresses.setdefault((copy, buffer), start) == start
        for (_, end), (start, _) in itertools.pairwise([*spans, (rotation.size, None)]):
            assert end <= start


def test_views_of_device_memory():
    rotation = plan_rotation(PROBLEMS, 2000)
    memory = rotation.allocate(device())
    for copy, (_, second) in enumerate(memory.views(1)):
        second.copy_from(np.full(200, copy, np.uint8))
    data = memory.data.numpy()
    assert [set(data[at : at + 200]) for _, at in rotation.offsets(1)] == [{0}, {1}, {2}, {3}]
