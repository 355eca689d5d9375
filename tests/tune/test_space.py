import itertools
import random
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.ops.user_code import UserFunction
from kernelrig.tune import space
from kernelrig.tune.space import Space

TUNABLES = st.dictionaries(
    st.sampled_from("ABCDE"), st.lists(st.integers(1, 12), min_size=1, max_size=4, unique=True)
)


def space_of(tunables, *constraints, **fixed):
    return Space(
        tunables, [UserFunction.of(each, [*tunables, *fixed]) for each in constraints], fixed
    )


def sum_is_no_multiple(names, divisor):
    return UserFunction(lambda **values: sum(values.values()) % divisor, tuple(names))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(TUNABLES, st.data(), st.sampled_from([1, 6, 10**6]), st.sampled_from([2, 512]))
def test_a_space_is_what_brute_force_finds(tunables, data, max_rows, long_rows):
    names = st.lists(st.sampled_from([*tunables, "n"]), unique=True, max_size=3)
    constraints = data.draw(
        st.lists(st.builds(sum_is_no_multiple, names, st.integers(2, 4)), max_size=3)
    )
    everything = [
        dict(zip(tunables, v, strict=True)) for v in itertools.product(*tunables.values())
    ]
    valid = [each for each in everything if all(c({"n": 5, **each}) for c in constraints)]
    with mock.patch.multiple(space, _MAX_ROWS=max_rows, _LONG_ROWS=long_rows, _CHUNK_ROWS=3):
        built = Space(tunables, constraints, {"n": 5})
        listed, shuffled = list(built), list(built.shuffled(random.Random(0)))
    # As text, so that the order of the names counts too.
    assert sorted(map(str, listed)) == sorted(map(str, shuffled)) == sorted(map(str, valid))
    assert [each for each in everything if each in built] == valid
    assert built.size == len(valid) if built.is_exact else built.size >= len(valid)


def test_the_first_configuration_has_the_first_values():
    assert next(iter(space_of({"A": [4, 2], "B": ["y", "x", "z"]}))) == {"A": 4, "B": "y"}


def test_a_constraint_is_asked_once_for_each_combination_of_its_own_tunables():
    asked = []
    tunables = {name: range(1, 11) for name in "ABCDEFG"}
    built = space_of(tunables, lambda A, B: asked.append((A, B)) or A % B == 0)
    assert len(asked) == 100
    assert built.size == 27 * 10**5
    assert sum(1 for _ in built) == built.size


def test_a_space_of_a_trillion_is_sampled_without_being_built():
    tunables = {f"T{index}": range(10) for index in range(12)}
    built = space_of(tunables, lambda **values: sum(values.values()) % 7 == 0)
    first, again, other = (
        list(itertools.islice(built.shuffled(random.Random(seed)), 300)) for seed in (1, 1, 2)
    )
    assert built.size == 10**12
    assert first == again != other
    assert len(set(map(str, first))) == 300
    assert all(sum(config.values()) % 7 == 0 for config in first)
    assert all({config[name] for config in first} == set(range(10)) for name in tunables)


def test_sampling_gives_up_on_a_huge_space_that_is_empty():
    built = space_of({f"T{index}": range(10) for index in range(12)}, lambda **_: False)
    with (
        mock.patch.multiple(space, _MAX_REJECTIONS=100, _MAX_REJECTIONS_IN_ORDER=1000),
        pytest.warns(RuntimeWarning, match=r"stopped early: .* T0, T1, .*1,000 conf.*kr\.configs"),
    ):
        assert list(built.shuffled(random.Random(0))) == []


@pytest.mark.filterwarnings("error")
def test_what_sampling_misses_is_found_in_order():
    with mock.patch.multiple(space, _MAX_CALLS=1, _MAX_REJECTIONS=500):
        built = space_of(dict.fromkeys("ABC", range(1, 21)), lambda A, B, C: A * B * C == 60)
        found = list(built.shuffled(random.Random(0)))
    assert not built.is_exact
    # The first was drawn at random, and the last ones came in order.
    places = [list(built).index(each) for each in found]
    assert places[0] > 0
    assert places[-10:] == sorted(places[-10:])
    assert sorted(map(str, found)) == sorted(map(str, built))
