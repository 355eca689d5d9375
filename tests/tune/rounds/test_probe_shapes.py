"""The probes must reach the calls on which a kernel with a forgotten guard goes wrong."""

import math
from types import SimpleNamespace

import pytest

import kernelrig as kr
from kernelrig.plan.executable import DEVICE_FACTS, environment, failed_guard
from kernelrig.plan.model import Plan
from kernelrig.plan.symbolic import term_of
from kernelrig.tune.rounds.allowed_problems import AllowedProblems
from kernelrig.tune.rounds.probe_shapes import probes_for

INFO = SimpleNamespace(**dict.fromkeys(DEVICE_FACTS, 32))
m, n, ldx, ldy, radius, gain = kr.symbols("m n ldx ldy radius gain")
ROWS = {
    "x": kr.In("float32", m, n, strides=(ldx, 1)),
    "radius": kr.Scalar("int32", default=2),
    "gain": kr.Scalar("float32", default=1.0),
    "y": kr.Out("float32", m, n, strides=(ldy, 1)),
}


def probes(*guards, args=ROWS, **tuned):
    """By kind. Each must keep the guards."""
    interface = kr.Op("probed", args=args)._interface
    plan, values = Plan(tuple(map(term_of, guards)), (), ()), interface.complete(tuned)
    found = {}
    for probe in probes_for(AllowedProblems(interface, plan, values, INFO)):
        assert failed_guard(plan, environment(interface, probe.values, INFO)) is None
        found.setdefault(probe.kind, []).append(SimpleNamespace(**probe.values))
    return found


FAULTS = {  # the guards that were written, the kind of probe, and where the kernel goes wrong
    "ragged": ((), "sizes", lambda p: p.n % 4),
    "one row": ((), "sizes", lambda p: p.m == 1),
    "whole tiles": ((), "sizes", lambda p: p.m % 64 == p.n % 64 == 0),
    "a row in shared memory": ((), "sizes", lambda p: 4 * p.n > 48 << 10),
    "more rows than a block": ((), "sizes", lambda p: p.m > 1024),
    "tall": ((), "sizes", lambda p: p.m > p.n),
    "a loose multiple": ((n % 4 == 0, n >= 64, n <= 1024), "sizes", lambda p: p.n % 8),
    "the upper edge": ((n <= 300,), "sizes", lambda p: p.n == 300),
    "the edge of a strict bound": ((n < 300,), "sizes", lambda p: p.n == 299),
    "the lower edge": ((n > 100,), "sizes", lambda p: p.n == 101),
    "no rows": ((), "empty", lambda p: p.m == 0),
    "one stride for both": ((ldx >= n,), "strides", lambda p: p.ldx != p.ldy),
    "padding in whole tiles": ((), "strides", lambda p: p.n > 256 and p.ldx > p.n),
    "padding in a vector path": ((), "strides", lambda p: p.n % 4 == 0 and p.ldx % 4),
    "a coarse pitch": ((ldx % 256 == 0,), "strides", lambda p: p.ldx >= p.n + 256),
    "unaligned whole tiles": ((), "unaligned", lambda p: min(p.m, p.n) > 256),
    "an unaligned vector path": ((), "unaligned", lambda p: p.n % 4 == 0),
    "a fixed halo": ((), "scalars", lambda p: p.radius > 8),
    "the edge of a scalar": ((radius <= 30,), "scalars", lambda p: p.radius == 30),
    "an ignored scalar": ((gain >= 1,), "scalars", lambda p: p.gain != 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_probe_reaches_the_fault(fault):
    guards, kind, goes_wrong = FAULTS[fault]
    assert any(map(goes_wrong, probes(*guards, m=8, n=256)[kind]))


def test_an_edge_out_of_reach_makes_no_sum_of_millions_of_terms():
    problem = {"m": 8192, "n": 8192}
    assert probes(n <= 2**30, **problem)["sizes"] == probes(**problem)["sizes"]
    assert max(p.n for p in probes(n <= 2**20, **problem)["sizes"]) == 2**20


def test_a_faint_scalar_is_probed_where_its_effect_shows():
    assert max(p.gain for p in probes(m=8, n=256, gain=1e-5)["scalars"]) > 0.5


def test_sizes_that_a_guard_ties_move_together():
    found = probes(m == n, m=64, n=64)
    assert {1, 67} <= {p.n for p in found["sizes"]}
    assert max(p.n for p in found["sizes"]) > 512
    assert [p.n for p in found["empty"]] == [0]


def test_a_guard_on_the_size_of_an_absent_array_costs_no_probe():
    j, units = kr.symbols("j units")
    args = {**ROWS, "z": kr.In("float32", j, optional=True), "units": kr.Scalar("int32", default=4)}
    problem = {"args": args, "m": 64, "n": 64, "z": None}
    assert probes(m == n, j * units <= n, **problem) == probes(m == n, **problem)


def test_an_axis_of_one_element_does_not_hide_the_layout():
    columns = {"y": kr.Out("float32", m, n, strides=(1, ldy))}
    assert any(p.m > 1 and p.ldy == p.m for p in probes(args=columns, m=1, n=256)["sizes"])


def test_probes_are_few_and_no_larger_than_four_million_elements_or_the_problem():
    cube = {"y": kr.Out("float32", m, n, radius, 64), "radius": kr.Scalar("int32")}
    for side in (16, 4096):
        found = [p for kind in probes(args=cube, m=side, n=side, radius=3).values() for p in kind]
        largest = max(math.prod((p.m, p.n, p.radius, 64)) for p in found)
        assert largest <= max(1 << 22, side * side * 3 * 64)
        assert len(found) < 25
