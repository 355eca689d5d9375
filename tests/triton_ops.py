"""Small Triton kernels, and ops around them. Importing this skips where Triton is absent."""

import collections

import pytest

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.ops.building import Build
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Tracer

triton = pytest.importorskip("triton")
tl = triton.language

Scaling = collections.namedtuple("Scaling", ["factor", "offset"])


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr = 512):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def negated(value):
    return -value


@triton.jit
def mixed(x, bias, flip, y, sizes, scaling, step, F: tl.constexpr, T: tl.constexpr):
    """Every kind of argument. `sizes` are the rows and columns."""
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = i < sizes[0] * sizes[1]
    value = tl.load(x + i * step, mask=inside).to(T) * scaling.factor + scaling.offset
    if bias is not None:
        value += tl.load(bias + i, mask=inside)
    tl.store(y + i, tl.where(flip, F(value), value), mask=inside)


@triton.jit
def copy_tiles(x, y, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """`x` and `y` are descriptors, or pointers from which it makes them."""
    if not isinstance(x, tl.tensor_descriptor):
        x = tl.make_tensor_descriptor(x, [m, n], [n, 1], [ROWS, COLUMNS])
        y = tl.make_tensor_descriptor(y, [m, n], [n, 1], [ROWS, COLUMNS])
    at = [tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS]
    y.store(at, x.load(at))


def matrix_op(plan, *constraints, dtype="float16", strides=None, static=None, **tunables):
    """From `x` to `y`, which is a copy unless it is given another reference."""
    args = {
        "x": kr.In(dtype, "m", "n", strides=strides),
        "alpha": kr.Scalar("float32", default=2.0),
        "y": kr.Out(dtype, "m", "n"),
    }
    op = kr.Op("op", args=args, static=static)
    op.plan(*constraints, **tunables)(plan)
    op.reference()(lambda x: x)
    return op


def traced(op, arch="sm_90", **statics):
    (algorithm,) = op._plans()
    device = PlanDevice(targets.backend_of(arch), arch, "gpu")
    return Tracer(op._interface, device).trace(algorithm, algorithm.completed({}), statics)


def built(op, arch="sm_90"):
    return Build(traced(op, arch)).result()


def plain_copy(p, x, y):
    p.launch(copy, x, y, x.size, grid=kr.cdiv(x.size, 512))


def every_kind(p, x, y, m, n, alpha):
    scaling = Scaling(alpha * 0.5, 3)
    grid = kr.cdiv(m * n, 256)
    p.launch(mixed, x, None, True, y, x.shape, scaling, 1, negated, T=tl.float32, grid=grid)


def host_descriptors(p, x, y, m, n, ROWS, COLUMNS):
    maps = [p.tensor_map(each, box=(ROWS, COLUMNS)) for each in (x, y)]
    p.launch(copy_tiles, *maps, m, n, grid=(kr.cdiv(m, ROWS), kr.cdiv(n, COLUMNS)))


def device_descriptors(p, x, y, m, n, ROWS, COLUMNS):
    p.require(x.aligned(16), y.aligned(16), n % 8 == 0)
    p.launch(copy_tiles, x, y, m, n, grid=(kr.cdiv(m, ROWS), kr.cdiv(n, COLUMNS)))
