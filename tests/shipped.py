"""Ops that the tests of shipping and of libraries tune."""

import functools
import tempfile
from pathlib import Path

from portable import source

import kernelrig as kr

SOURCE = source("""
KERNEL careful(GLOBAL const float* x, GLOBAL float* y, float factor, int n, int delay) {
    unsigned odd = 2 * ID + 1;
    for (int i = 0; i < (ID < 1024) * delay; ++i) odd = odd * odd + 2;
    if (ID < n && odd != (unsigned)n << 31) y[ID] = factor * x[ID];
}
KERNEL careless(GLOBAL const float* x, GLOBAL float* y, float factor) { y[ID] = factor * x[ID]; }
""")
SLOW = 10_000  # turns of a loop: enough to decide which plan wins


def _op(name, *shape):
    args = {
        "x": kr.In("float32", *shape),
        "factor": kr.Scalar("float32", default=2.0),
        "y": kr.Out("float32", *shape),
    }
    op = kr.Op(name, SOURCE, args=args)
    op.reference()(lambda x, factor: factor * x)
    return op


def _careful(p, x, y, factor, delay=0):
    p.launch("careful", x, y, factor, x.size, delay, grid=kr.cdiv(x.size, 64), block=64)


def forgetful():
    """Its fast plan lacks the guard `n % 64 == 0`."""
    op = _op("forgetful", "n")

    @op.plan()
    def fast(p, x, y, factor, n):
        p.launch("careless", x, y, factor, grid=n // 64, block=64)

    @op.plan()
    def slow(p, x, y, factor):
        _careful(p, x, y, factor, SLOW)

    return op


def capped(most, guard=lambda factor: True):
    """Its plan lacks the guard `n <= most`."""
    op = _op("capped", "n")

    @op.plan()
    def only(p, x, y, factor, n):
        p.require(guard(factor))
        _careful(p, x[: kr.minimum(n, most)], y, factor)

    return op


def scale():
    """A plan for tall problems, one for square ones, and a slow one, through scratch, for all."""
    op = _op("scale", "m", "n")

    @op.plan()
    def tall(p, x, y, factor, m, n):
        p.require(m >= n, n <= 100)
        _careful(p, x, y, factor)

    @op.plan()
    def square(p, x, y, factor, n):
        p.require(n >= 32, factor != 0)
        _careful(p, x, y, factor, 1)

    @op.plan()
    def general(p, x, y, factor):
        staged = p.scratch("float32", *x.shape)
        _careful(p, x, staged, factor, SLOW)
        p.copy(y, staged)

    return op


_folder = tempfile.TemporaryDirectory(prefix="kernelrig-shipped")


@functools.cache
def results(device):
    """A results file with both ops. Tuning is slow, so all tests share it."""
    path = Path(_folder.name, f"{device.id}.db")
    both = scale()
    problems = [both.problem({"m": 1024, "n": 16}), both.problem({"m": 128, "n": 128})]
    kr.tune.tune(both, [*problems, forgetful().problem({"n": 4096})], device=device, results=path)
    return path


@functools.cache
def library(device):
    return kr.load(kr.ship.ship(results(device), Path(_folder.name, f"{device.id}.krig")).files[0])
