"""The choice of sizes and crossovers, on times that are computed."""

import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tune.ranges import cost_models

from kernelrig.tune.ranges.crossovers import Sample, crossover, intervals
from kernelrig.tune.ranges.survey import MAX_SIZES, Survey, contenders, searched_sizes
from kernelrig.tune.ranges.tiles import Tiles

WEIGHTS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
ROWS = [*(round(8192 ** (step / 119)) for step in range(120)), 17, 22, 129]


def tiles_of(period):
    return Tiles(((period, period),))


@pytest.mark.parametrize("softness", [0, 0.5])
@pytest.mark.parametrize(("n", "k"), WEIGHTS)
def test_after_32_visits_any_size_is_nearly_as_fast_as_if_it_were_tuned(n, k, softness):
    space, rng = cost_models.kernels(seed=0), random.Random(0)

    def time_us(kernel, m):
        return kernel.time_us(m, n, k, softness)

    def measured_us(kernel, m):
        return time_us(kernel, m) * rng.gauss(1, 0.005)

    table, _ = cost_models.tune(space, measured_us, lambda x: cost_models.tiles(x, n), 8192, 32)
    losses = [
        time_us(kernel, m) / min(time_us(each, m) for each in cost_models.admitted(space, m))
        for m in ROWS
        for (first, last), kernel in table.items()
        if first <= m <= last
    ]
    assert len(losses) == len(ROWS)
    assert statistics.geometric_mean(losses) <= 1.03
    assert max(losses) <= 1.15


def surveyed(first, last, times_at, tiles_of, baseline_at=lambda size: None, earlier=()):
    survey, samples, visits = Survey(first, last, tiles_of, earlier), {}, []
    while visit := survey.ask():
        visits.append(visit)
        times = times_at(visit.size)
        if times:
            winner = min(times, key=times.get)
            samples[visit.size] = Sample(visit.size, winner, times, baseline_at(visit.size))
        survey.tell(visit, times, samples.get(visit.size))
    return [samples[size] for size in sorted(samples)], visits


def test_a_crossover_lands_on_the_tile_edge_where_a_time_jumps():
    samples, visits = surveyed(1, 100, lambda m: {24: 1 if m <= 24 else 9, 1000: 4}, tiles_of)
    served = zip(intervals(samples, tiles_of), samples, strict=True)
    assert max(last for (_, last), sample in served if sample.winner == 24) == 24
    assert [each.size for each in visits if not each.is_search] == [24, 25]


@pytest.mark.parametrize("multiple", [3, 4, 48, 128])
def test_where_all_need_multiples_no_other_size_is_visited(multiple):
    def times_at(m):
        return {24: 1 if m <= 50 * multiple else 9, 1000: 4} if m % multiple == 0 else {}

    def needing_multiples(period):
        return Tiles(((period - 1, period),), multiple=multiple)

    _, visits = surveyed(multiple, 100 * multiple, times_at, needing_multiples)
    assert {each.size % multiple for each in visits} == {0}
    assert sum(each.is_search for each in visits) >= 8
    assert not all(each.is_search for each in visits)


def test_winners_that_hardly_differ_add_no_size_within_a_tile():
    def times_at(m):
        return {64: m + 0.1, 128: m + (0.2 if m < 64 else 0)}

    _, visits = surveyed(32, 64, times_at, tiles_of)
    assert [each.size for each in visits] == [32, 64]


def test_smooth_times_cross_where_their_lines_do():
    def times_at(size):
        return {"quick to start": 2 * size, "quick to go on": 700 + size}

    low, high = (Sample(s, min(t := times_at(s), key=t.get), t) for s in (512, 1024))
    assert crossover(low, high, lambda _: Tiles()) == pytest.approx(700, rel=0.03)


def test_a_variant_without_a_time_above_serves_no_further_than_its_tile():
    low, high = Sample(17, 24, {24: 1.0}), Sample(64, 64, {64: 5.0})
    assert crossover(low, high, tiles_of) == 24


def test_one_variant_needs_no_more_sizes_unless_the_baseline_overtakes_it():
    def sizes(baseline_at):
        samples, _ = surveyed(1, 1024, lambda m: {8: m}, tiles_of, baseline_at)
        return {each.size for each in samples}

    assert sizes(lambda m: 2 * m) == set(searched_sizes(1, 1024))
    assert {296, 304} <= sizes(lambda m: 2 * m if m <= 300 else m / 2)


def test_a_size_where_no_neighbour_can_run_is_searched_once():
    _, visits = surveyed(
        16, 32, lambda m: {} if m == 24 else {24: 1 if m < 24 else 9, 1000: 4}, tiles_of
    )
    assert [(each.size, each.is_search) for each in visits[2:]] == [(24, False), (24, True)]


def test_a_new_variant_must_be_clearly_faster_than_those_that_have_won():
    times_us = {"known": 100, "slow but known": 300, "a little faster": 99, "faster": 95}
    assert contenders(times_us, {"known", "slow but known"}) == times_us.keys() - {
        "a little faster"
    }
    assert contenders(times_us, ()) == times_us.keys()


@pytest.mark.parametrize("earlier", [(), (1, 1024, 32, 256)])
def test_sizes_that_all_take_the_same_time_are_searched_last(earlier):
    _, visits = surveyed(1, 1024, lambda m: {8: max(m, 32)}, tiles_of, earlier=earlier)
    order = [each.size for each in visits]
    assert set(order[:7]) == {1, 32, 64, 128, 256, 512, 1024}
    assert set(order[7:]) == {2, 4, 8, 16}


def test_the_first_searches_are_spread_over_the_range():
    assert searched_sizes(1, 8192)[:5] == [1, 8192, 128, 16, 1024]
    assert searched_sizes(100, 120) == [100, 120]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 100), st.integers(1, 100) | st.integers(1, 2**62), st.integers(0, 99))
def test_whatever_the_times_it_ends_and_serves_each_size_once(first, length, seed):
    def times_at(size):
        rng = random.Random(seed + size)
        return {period: rng.choice([0, 1, 1.5, 3]) for period in rng.sample([1, 6, 64], 2)}

    samples, _ = surveyed(first, first + length, times_at, tiles_of)
    firsts, lasts = zip(*intervals(samples, tiles_of), strict=True)
    assert len(samples) <= MAX_SIZES
    assert [*firsts, first + length + 1] == [first, *(last + 1 for last in lasts)]
    assert all(a <= each.size <= b for a, each, b in zip(firsts, samples, lasts, strict=True))
