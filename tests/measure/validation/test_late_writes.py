"""A `pdl=True` kernel that does not wait is caught, and one that does is not."""

import compiling
import pytest

import kernelrig as kr
from kernelrig.measure import support_kernels
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.inputs import Data
from kernelrig.measure.validation.validator import validate

SOURCE = kr.Source(
    text="""
enum { WAITS, NEVER_WAITS, READS_FIRST, WRITES_FIRST, READS_WEIGHT_FIRST };

extern "C" __global__ void step(const volatile float* x, const volatile float* w, volatile float* y,
                                int n, int order) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float value, weight;
    if (order == READS_FIRST) value = x[i];
    if (order == READS_WEIGHT_FIRST) weight = w[i];
    if (order == WRITES_FIRST) y[i] = 0;
    if (order != NEVER_WAITS) asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
    if (order != READS_FIRST) value = x[i];
    if (order != READS_WEIGHT_FIRST) weight = w[i];
    y[i] = value + weight + (order == WRITES_FIRST ? y[i] : 0);
}
"""
)
WAITS, NEVER_WAITS, READS_FIRST, WRITES_FIRST, READS_WEIGHT_FIRST = range(5)


def chain(orders, pdl=True):
    """An op that adds `w` to `x` once in each step."""
    args = {"x": kr.In("float32", "n"), "w": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("chain", SOURCE, args=args)
    op.reference()(lambda x, w: x + len(orders) * w)

    @op.plan()
    def plan(p, x, w, y, n):
        arrays = [x, *(p.scratch("float32", n) for _ in orders[1:]), y]
        for source, target, order in zip(arrays, arrays[1:], orders, strict=False):
            p.launch("step", source, w, target, n, order, grid=kr.cdiv(n, 256), block=256, pdl=pdl)

    return op


@pytest.fixture
def verdict_on(cuda):
    if "pdl" not in cuda._backend.launch_attributes:
        pytest.skip("needs sm_90")

    def verdict(op, n):
        fixture = Fixture(cuda, op._criteria, op.problem({"n": n}).values, Data())
        return validate(fixture, op.build()._executable(cuda, ())[0])

    return verdict


@pytest.mark.parametrize("n", [3, 1 << 22])
@pytest.mark.parametrize("orders", [[WAITS], [WAITS] * 4, [WAITS, READS_WEIGHT_FIRST]])
def test_a_kernel_that_waits_passes(verdict_on, orders, n):
    verdict = verdict_on(chain(orders), n)
    assert verdict.status == "ok", verdict.detail


@pytest.mark.parametrize("n", [3, 1 << 22])
@pytest.mark.parametrize("order", [NEVER_WAITS, READS_FIRST, WRITES_FIRST, READS_WEIGHT_FIRST])
def test_a_first_step_that_does_not_wait_is_caught(verdict_on, order, n):
    verdict = verdict_on(chain([order]), n)
    assert verdict.status == "wrong"
    assert "griddepcontrol.wait" in verdict.detail
    assert verdict_on(chain([order], pdl=False), n).status == "ok"


@pytest.mark.parametrize("position", [1, 2, 3])
def test_so_is_a_later_one(verdict_on, position):
    orders = [NEVER_WAITS if index == position else WAITS for index in range(4)]
    verdict = verdict_on(chain(orders), 3)
    assert verdict.status == "wrong"
    assert "pdl=True" in verdict.detail


def test_the_kernels_compile():
    compiling.build(kr.Source(support_kernels.FOLDER / "late_writes.h"), arch="sm_90")
    compiling.build(SOURCE, arch="sm_90")
