"""A `pdl=True` launch does not start during the previous timed run, unless that is asked for."""

import pytest

import kernelrig as kr
from kernelrig.measure.timing.plan_timer import PlanTimer
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data

# Runs that may overlap do their spinning side by side.
SOURCE = kr.Source(
    text="""
extern "C" __global__ void spin(float* y) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (const long long start = clock64(); clock64() - start < 40000;) {}
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *y = 1;
}
"""
)
ONE = {"grid": 1, "block": 1}


@pytest.fixture
def hopper(cuda):
    return cuda if "pdl" in cuda._backend.launch_attributes else pytest.skip("needs sm_90")


@pytest.mark.parametrize("hot", [False, True])
def test_a_function_overlaps_only_within_a_run(hopper, hot):
    spin, y = kr.compile(SOURCE, device=hopper)["spin"], hopper.zeros(1)

    def launches(y, count, pdl):
        for _ in range(count):
            spin(y, **ONE, pdl=pdl)

    plain, early, pair = (
        kr.bench(launches, y, *how, hot=hot) for how in [(1, False), (1, True), (2, True)]
    )
    assert early.method.startswith("graph")
    assert early.time_us > 0.85 * plain.time_us
    assert pair.time_us < 1.6 * plain.time_us


def test_a_plan_overlaps_its_previous_run_if_asked(hopper):
    op = kr.Op("spin", SOURCE, args={"y": kr.Out("float32", 1)})
    op.reference()(lambda: 1)
    op.plan(PDL=[False, True])(lambda p, y, PDL: p.launch("spin", y, **ONE, pdl=PDL))
    fixture = Fixture(hopper, op._criteria, {}, Data())
    both = [op.build(config={"PDL": pdl})._executable(hopper, ())[0] for pdl in (False, True)]

    def ratio(overlap):
        (plain, early), _ = PlanTimer(fixture, overlap=overlap).time(both, StoppingRule(0.01, 0.01))
        return early.time_us / plain.time_us

    assert ratio(overlap=True) < 0.7 < 0.85 < ratio(overlap=False)
