"""An op whose plans take the time that they say, so that its crossover is known: n=24."""

from portable import source

import kernelrig as kr

SOURCE = source("""
KERNEL twice(GLOBAL const float* x, GLOBAL float* y, int n, int turns, int wrong_at) {
    unsigned odd = 2 * ID + 1;
    for (int i = 0; i < (ID == 0) * turns; ++i) odd = odd * odd + 2;
    if (ID < n && odd != (unsigned)n << 31) y[ID] = (n == wrong_at ? 3 : 2) * x[ID];
}
""")
TURNS = 50_000

op = kr.Op("steps", SOURCE, args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
op.reference()(lambda x: 2 * x)
op.baseline()(lambda x: 2 * x)


def launch(p, x, y, tile, cost, wrong_at=-1):
    p.launch("twice", x, y, x.size, cost * TURNS, wrong_at, grid=kr.cdiv(x.size, tile), block=tile)


@op.plan()
def narrow(p, x, y, n):
    launch(p, x, y, 24, 3 + 157 * (n > 24))


@op.plan()
def wide(p, x, y):
    launch(p, x, y, 128, 22)


@op.plan()
def faulty(p, x, y):
    launch(p, x, y, 128, 0, wrong_at=32)


@op.plan()
def even(p, x, y, n):
    p.require(n % 2 == 0)
    launch(p, x, y, 128, 0)
