"""What a plan may hand to `p`. Nothing is compiled."""

import numpy as np
import pytest

import kernelrig as kr
from kernelrig.abi.signature import digest_of
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Tracer


def traced(plan):
    args = {
        "x": kr.In("float32", "m", "n"),
        "bias": kr.In("float32", "n", optional=True),
        "y": kr.Out("float32", "m", "n"),
    }
    op = kr.Op("op", kr.Source(text="__global__ void k() {}"), args=args)
    op.plan()(plan)
    tracer = Tracer(op._interface, PlanDevice("cuda", "sm_90", "gpu"))
    return tracer.trace(op._plans()[0], {}, {"bias": "none"}).plan


@pytest.mark.parametrize(
    "operand",
    [
        lambda p, x, number: x[number(-1)],
        lambda p, x, number: x[:, number(-8) : number(-2)],
        lambda p, x, number: p.tensor_map(x, box=(number(8), number(32)), swizzle=number(128)),
    ],
)
def test_a_numpy_integer_gives_the_plan_that_an_int_does(operand):
    def digest_with(number):
        return digest_of(traced(lambda p, x: p.launch("k", operand(p, x, number), grid=1, block=1)))

    assert digest_with(np.int64) == digest_with(int)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda p: p.launch("k", 2**64, grid=1, block=1), "must fit in 64 bits"),
        (lambda p: p.call("run", (128, 1, 1)), r"as for a dim3: p\.struct\("),
        (lambda p, x, n: p.tensor_map(x, box=(8, n)), "last size of box= must be a plain number"),
        (lambda p: p.call(print), "p.call takes a host function's name"),
        (lambda p, bias: p.fill(bias, 1), "expected an argument, scratch or p.symbol.*got None"),
    ],
)
def test_a_mistake_is_named_with_its_line(plan, message):
    with pytest.raises(kr.OpError, match=rf"test_planner.py:\d+: .*{message}"):
        traced(plan)
