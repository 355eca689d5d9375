import pytest

import kernelrig as kr
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Tracer
from kernelrig.tune.ranges.tiles import tiles_of


def tiles(grid, guard=lambda m: True, number=lambda m, units: units):
    source = kr.Source(text='extern "C" __global__ void k(float* y, int number) {}')
    op = kr.Op("op", source, args={"y": kr.Out("float32", "m", "n")})

    @op.plan()
    def plan(p, y, m, n):
        p.require(guard(m))
        units = p.device.compute_units
        p.launch("k", y, number(m, units), grid=grid(m, n, units), block=32)

    trace = Tracer(op._interface, PlanDevice("cuda", "sm_90", "gpu")).trace(*op._plans(), {}, {})
    return tiles_of(trace.plan, "m", {"m": 1, "n": 256, "device.compute_units": 10}, 1, 200)


@pytest.mark.parametrize(
    ("grid", "guard", "edges"),
    [
        (lambda m, n, _: (kr.cdiv(m, 48), kr.cdiv(n, 7)), lambda m: True, [48, 96, 144, 192]),
        (lambda m, n, _: m // 64 + 1, lambda m: True, [63, 127, 191]),
        (lambda m, n, _: kr.cdiv(m * n, 20480), lambda m: m <= 100, [80, 100, 160]),
        (lambda m, n, _: kr.cdiv(kr.cdiv(m, 90), 2), lambda m: m % 4 == 0, [90, 180]),
        (lambda m, n, _: kr.cdiv(m, 128), lambda m: m > 8, [8, 128]),
        (lambda m, n, _: kr.cdiv(m, 256), lambda m: True, []),
        (lambda m, n, _: m, lambda m: m < 999, [*range(1, 200)]),
    ],
)
def test_edges_are_where_a_grid_grows_or_a_guard_turns(grid, guard, edges):
    found = tiles(grid, guard)
    assert [m for m in range(1, 200) if found.end_of_tile(m, 200) == m] == edges


def test_a_persistent_grid_has_the_waves_of_its_tiles():
    def count(m, n):
        return kr.cdiv(m, 16) * kr.cdiv(n, 64)

    plain = tiles(lambda m, n, units: count(m, n))
    persistent = tiles(lambda m, n, units: kr.minimum(count(m, n), units))
    for each in plain, persistent:
        assert [each.waves_at(m) for m in (1, 32, 33, 80, 81)] == [1, 1, 2, 2, 3]


def test_a_kernel_that_cuts_its_tiles_to_fit_the_device_has_waves_where_their_count_grows():
    fitted = tiles(lambda m, n, units: kr.minimum(m, units), number=kr.cdiv)
    assert [fitted.waves_at(m) for m in (1, 10, 11, 200)] == [1, 1, 2, 20]


def test_a_guard_on_multiples_of_the_size_is_noticed():
    assert tiles(lambda m, n, _: m, lambda m: m % 16 == 0).multiple == 16
    assert tiles(lambda m, n, _: m, lambda m: (m % 16 == 0) & (m % 6 == 0)).multiple == 48
    assert tiles(lambda m, n, _: m, lambda m: m * 24 % 64 == 0).multiple == 8
    assert tiles(lambda m, n, _: m, lambda m: m * 4096 % 64 == 0).multiple == 1
    assert tiles(lambda m, n, _: m, lambda m: kr.cdiv(m, 64) % 2 == 0).multiple == 2
    assert tiles(lambda m, n, _: m, lambda m: m <= 16).multiple == 1
