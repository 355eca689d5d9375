"""What screening spends on a plan."""

import kernelrig as kr
from kernelrig.measure.timing.plan_timer import PlanTimer
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data

# It takes about 100 µs, and gives the number of its runs so far.
SOURCE = kr.Source(
    text="""
__device__ int runs;
extern "C" __global__ void count(float* y) {
    for (const long long start = clock64(); clock64() - start < 200000;) {}
    *y = ++runs;
}
"""
)


def test_one_that_is_too_slow_to_win_runs_once(cuda):
    op = kr.Op("count", SOURCE, args={"y": kr.Out("float32", 1)})
    op.reference()(lambda: 1)
    op.plan()(lambda p, y: p.launch("count", y, grid=1, block=1))
    count, y = op.build(), cuda.zeros(1)
    count(out=y)
    timer = PlanTimer(Fixture(cuda, op._criteria, {}, Data()))
    timing = timer.screen(count._executable(cuda, ())[0], StoppingRule(0.01, 0.01), cutoff_us=20)
    assert timing.samples == 1
    assert timing.time_us > 20
    count(out=y)
    assert y.numpy().tolist() == [3]
